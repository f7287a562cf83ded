//! The intermediate representation that host code and shaders share. Internal to dreamc, with no
//! stable API.
//!
//! # Values are flat
//!
//! A [`Value`] is one [`Scalar`], a heap object, a buffer or a [`Place`]. Lowering splits structs,
//! tuples, vectors, matrices and unions into several values, their *leaves*, so a function has many
//! parameters and many results. A fixed array is one place for each leaf of its element: `[Body; 4]`
//! with `Body { mass: float, trail: [float; 8] }` is a place of 4 floats and a place of 32. The nested form
//! survives where bytes are shared with a device, as a [`Shape`]. Only the cooperative types stay whole, as a
//! [`Vector`] or a [`Tile`].
//!
//! # Places
//!
//! A place names a run of cells. Places come from parameters and from [`Op::Local`], [`Op::Table`],
//! [`Op::Slice`], [`Op::Global`], [`Op::Field`] and [`Op::Element`]. They may be passed to calls, but are never
//! yielded, returned or stored, so each has one origin that a pass can find. A `ref` parameter is a
//! place, a fixed array is passed as a place, and one is returned by filling the caller's place.
//!
//! # Control flow is structured
//!
//! A [`Region`] is a list of instructions that yields values. A value is visible after its
//! definition, in the same region and those nested in it. Constants are visible everywhere. Lowering
//! keeps variables in [`Op::Local`]s and leaves [`Op::Block`]s early through [`Op::Exit`]; the
//! `structurize` pass removes those two, and no later stage meets them.
//!
//! # Faults
//!
//! Where an operation can *fault* (an index out of range, an integer division by zero), host code
//! panics, and a shader takes the defined result stated with the operation.

mod builder;
mod bundle;
mod constant;
mod cooperative;
mod effects;
mod evaluate;
mod export;
mod function;
mod layout;
mod module;
mod op;
mod primitive;
mod rewrite;
mod stage;
mod text;
mod texture;
mod types;
mod vector;
mod verify;
mod warp;
mod words;

pub use builder::Builder;
pub use bundle::Bundle;
pub use constant::{Constant, Table};
pub use cooperative::{LayerOp, LayerShape, Order, Tile, TileOp, TileRole, VectorOp};
pub use effects::{Effects, Placement};
pub use export::Export;
pub use function::{
    Function, Inst, Region, Value, ValueData, Values, any_inst, count_insts, used_values, walk,
};
pub use layout::{Dimension, HeapField, HeapLayout, Leaf, Packing, Shape, Variant, VariantField};
pub use module::{
    Assertion, AssertionKind, Derivatives, Differentiability, FunctionId, Global, GlobalId, HeapLayoutId,
    LayerParam, Module, ReadonlyParam, Role, Shader, ShaderParam, ShaderParamKind, ShapeId, Target,
    TextureParam,
};
pub use op::{AtomicOp, Axis, Barrier, Builtin, Differentiation, Label, Mode, Op, SubgroupOp};
pub use primitive::{Binary, Compare, Unary};
pub use rewrite::{Replacement, Substitution, rewrite, rewrite_function, settle, substitute};
pub use stage::Stage;
pub use text::ParseError;
pub use texture::{TextureKind, TextureOp};
pub use types::{Item, Place, Scalar, Type};
pub use vector::{LaneOp, Vector};
pub use verify::{VerifyError, verify_at, verify_function, verify_module};
pub use warp::{PairOp, Stream, WarpOp};
