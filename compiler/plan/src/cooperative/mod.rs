//! Chooses, for one device, how layers and tiles run, and writes the code for it.
//!
//! Whatever the hardware will not run becomes ordinary arithmetic before the other passes, which then
//! treat its loads and sums like any others. Layers that run on tiles wait until the shader has been
//! regrouped, since their gradients stay on chip across all of a launched thread's work.

mod alignment;
mod cell_order;
mod converge;
mod gradient_tiles;
mod layer_loops;
mod layer_tiles;
mod layer_warps;
mod masks;
mod octets;
mod staging;
mod tile_cells;
mod tile_grid;
mod warp;
mod warpgroups;
mod weights;

use crate::emit::{Emit, any_inst, rewrite_all};
use crate::kernel::{Context, Kernel};
pub use cell_order::CellOrder;
use dreamc_diagnostics::Span;
use dreamc_ir::{Builder, Function, Inst, LayerOp, Op, Scalar, Shader, Shape, TileOp, Value, walk};
use dreamc_passes::Uniformity;
use rustc_hash::FxHashMap;
use serde::Serialize;
pub(crate) use staging::Staging;

/// How a cooperative operation runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Path {
    /// The device's cooperative vectors.
    Vectors,
    /// The device's cooperative matrices.
    Matrices,
    Ordinary,
}

/// The path that one operation of a shader takes.
#[derive(Clone, Debug)]
pub struct Choice {
    pub op: Op,
    pub span: Span,
    pub path: Path,
}

/// Lowers all but the layers that hardware will run. Gives the memory for those that run on tiles.
pub(crate) fn lower_early(kernel: &mut Kernel, context: &mut Context, shader: &Shader) -> Option<Staging> {
    let has_tiles = any_inst(kernel.b.insts(), |inst| matches!(inst.op, Op::Tile(_)));
    let folds = if has_tiles { lower_tiles(kernel, context, shader) } else { FxHashMap::default() };
    let body = kernel.b.insts().clone();
    context.takes_vectors = crate::vectors::suit(context.profile, &body);
    let mut on_tiles = Vec::new();
    walk(&body, &mut |inst| {
        if preferred_path(context, &kernel.b, inst) == Some(Path::Matrices) {
            on_tiles.push(inst);
        }
    });
    let staging = Staging::plan(context, &kernel.b, shader, &body, &on_tiles);
    rewrite_all(&mut kernel.b, |b, inst| {
        let path = match preferred_path(context, b, inst)? {
            Path::Matrices if staging.is_none() => Path::Ordinary,
            path => path,
        };
        context.choices.push(Choice { op: inst.op.clone(), span: inst.span, path });
        (path == Path::Ordinary).then(|| layer_loops::expand(b, context, inst))
    });
    context.reserved_workgroup_bytes += staging.as_ref().map_or(0, Staging::bytes);
    if context.profile.dialect().tiles_from_words {
        let needs_halves = context.choices.iter().any(|choice| choice.path == Path::Vectors);
        octets::widen(kernel, context, !needs_halves, folds);
    }
    staging
}

/// Lowers the layers that run on tiles, in a shader that has been regrouped.
pub(crate) fn lower_late(kernel: &mut Kernel, context: &mut Context, staging: &Staging) {
    let body = std::mem::take(kernel.b.insts());
    let stage = staging.declare(kernel, context);
    let weights = weights::Weights::copy(kernel, context, &stage);
    let b = &mut kernel.b;
    b.barrier();
    b.insts().extend(body);
    let runs_on_tiles =
        |function: &Function, inst: &Inst| preferred_path(context, function, inst) == Some(Path::Matrices);
    converge::converge(b, &stage, &runs_on_tiles);
    let mut gradients = gradient_tiles::Gradients::default();
    if staging.on_warps {
        layer_warps::lower(b, &stage, &weights, &mut gradients, &runs_on_tiles);
    } else {
        rewrite_all(b, |b, inst| match inst.op {
            Op::Layer(LayerOp::Accumulate, shape) if runs_on_tiles(b, inst) => {
                let factors = gradient_tiles::Factors::own(b, staging.side, shape, inst);
                gradients.accumulate(b, &stage, shape, inst, factors);
                crate::emit::removed()
            }
            Op::Layer(op, shape) if runs_on_tiles(b, inst) => {
                Some(layer_tiles::product(b, &stage, &weights, op, shape, inst))
            }
            _ => None,
        });
        masks::read_off_activations(b);
    }
    gradients.finish(kernel, &stage);
    context.profile.cell_order.into_iter().for_each(|order| order.apply(&mut kernel.b));
    as_function(&mut kernel.b, dreamc_passes::promote);
}

/// For a layer operation, the fastest path that the device has for its types.
fn preferred_path(context: &Context, function: &Function, inst: &Inst) -> Option<Path> {
    let Op::Layer(op, shape) = inst.op else { return None };
    // A value of the last vector.
    let last = if op == LayerOp::Accumulate { 1 + shape.outputs + shape.inputs } else { 2 };
    let takes = |scalar: Scalar| function.ty(inst.args[last as usize]) == scalar.into();
    let half_weights = shape.packed && *context.element(function, inst.args[0]) == Shape::Scalar(Scalar::F16);
    // F32s are scaled into F16's range, which suits derivatives, but not a sum that has a bias.
    let is_linear = function.constant(inst.args[1]).is_some();
    let fits_tiles = match op {
        LayerOp::Accumulate => takes(Scalar::F16),
        _ => half_weights && (takes(Scalar::F16) || takes(Scalar::F32) && is_linear),
    };
    Some(if crate::vectors::takes(context, function, inst) {
        Path::Vectors
    } else if context.profile.tile_side.is_some() && fits_tiles {
        Path::Matrices
    } else {
        Path::Ordinary
    })
}

/// Gives the workgroup arrays that must be folded.
fn lower_tiles(
    kernel: &mut Kernel,
    context: &mut Context,
    shader: &Shader,
) -> FxHashMap<Value, warpgroups::Fold> {
    let mut operations = Vec::new();
    // Where the operands are the same throughout a workgroup, it has one tile and not one a subgroup.
    let per_subgroup = as_function(&mut kernel.b, |function| {
        let uniformity = Uniformity::of(function, shader.workgroup_size);
        let mut differs = false;
        walk(&function.body.insts, &mut |inst| {
            if let Op::Tile(op) = inst.op {
                let mut scalars = inst.args.iter().filter(|&&arg| function.ty(arg).as_scalar().is_some());
                differs |= scalars.any(|&arg| !uniformity.is_uniform(arg));
                operations.extend(
                    matches!(op, TileOp::MultiplyAdd | TileOp::ScaledProduct).then_some((op, inst.span)),
                );
            }
        });
        differs
    });
    let mut shared = FxHashMap::default();
    let path = match tile_grid::Hardware::of(context, &mut kernel.b, shader) {
        Some(hardware) => {
            let threads: u32 = shader.workgroup_size.iter().product();
            if warpgroups::are_usable(context.profile, threads) {
                shared = as_function(&mut kernel.b, |function| {
                    warpgroups::shared_operands(context, function, hardware.spare_bytes)
                });
            }
            tile_grid::lower(kernel, context, hardware, per_subgroup, &shared);
            Path::Matrices
        }
        None => {
            tile_cells::lower(&mut kernel.b, context, per_subgroup);
            Path::Ordinary
        }
    };
    context.choices.extend(operations.into_iter().map(|(op, span)| Choice { op: Op::Tile(op), span, path }));
    shared.into_values().map(|operand| (operand.array, operand.fold)).collect()
}

/// Shows the builder's function, with the instructions so far as its body, to `inspect`.
fn as_function<T>(b: &mut Builder, inspect: impl FnOnce(&mut Function) -> T) -> T {
    b.body.insts = std::mem::take(b.insts());
    let result = inspect(b);
    *b.insts() = std::mem::take(&mut b.body.insts);
    result
}
