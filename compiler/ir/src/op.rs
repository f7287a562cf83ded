//! The operations, each with its meaning. Signatures read `(operands) -> results`.

use crate::{
    Binary, Compare, FunctionId, GlobalId, HeapLayoutId, LaneOp, LayerOp, LayerShape, PairOp, Role, Scalar,
    Table, TextureOp, TileOp, Unary, VectorOp, WarpOp,
};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    // Arithmetic, on scalars or on the lanes of vectors.
    Unary(Unary),
    Binary(Binary),
    /// Objects and buffers may be compared for identity, on the host.
    Compare(Compare),
    /// `(x, y, z) -> x * y + z`, fused where the device can.
    Fma,
    /// `(components...) -> length`, of F32s or F64s, even where their squares are out of range. Gone
    /// once differentiation is over.
    Norm,
    /// `(condition, if_true, if_false) -> scalar`.
    Select,
    /// Any scalar to any number. Integers wrap; floats round to nearest, ties to even; a float
    /// becomes an integer by truncating and saturating, with 0 for NaN; `Bool` gives 0 or 1.
    Convert(Scalar),
    /// Between numbers of one size.
    Bitcast(Scalar),
    /// `(low: F16, high: F16) -> U32` of their bits.
    PackHalves,
    Pair(PairOp),

    // Places. A *cell index* is an I32 that is in range or -1: a constant, a result of `Index`, or
    // something that the pass which made it knows to be in range.
    /// `() -> place`. Scalar cells hold nothing in particular until stored; counted ones are empty.
    Local,
    /// `() -> place` that holds these scalars, and is never written.
    Table(Table),
    /// `(base, index) -> base * len + index`, a cell index. `base` is 0, or the `Index` of the
    /// enclosing array. Faults, giving -1, unless `base >= 0` and `0 <= index < len`.
    Index {
        len: u32,
    },
    /// `(place, row) -> place`: row number `row` of a place cut into rows of the result's length.
    /// `row` is in range or -1, which gives a place that reads as zero and drops writes.
    Slice,
    /// `(place, cell index) -> item`. Cell -1 reads as zero.
    Load,
    /// `(place, cell index, item)`. A write to cell -1 is dropped.
    Store,

    // Control flow.
    /// `(condition) -> results`: runs the first region or the second, and takes what it yields.
    If,
    /// `(carried...) -> carried...`: runs its region at least once. The region takes the carried
    /// values and yields `(again, carried...)`.
    Loop,
    /// `(count, carried...) -> carried...`: runs its region `count` times, or not at all if the I32
    /// `count` is not positive. The region takes `(step, carried...)`, with `step` rising from 0,
    /// and yields the carried values.
    Repeat,
    /// Runs its region, which takes and yields nothing. Only before `structurize`.
    Block(Label),
    /// Continues after the enclosing `Block` with this label. It is the last instruction of its
    /// region, whose yielded values (constants will do) are then ignored. Only before `structurize`.
    Exit(Label),
    /// `() -> results`: runs its region and takes what it yields. It marks the extent of
    /// `GpuDiff.detach`, where anything may be called; `Unary::Detach` is what drops derivatives.
    /// Gone once differentiable functions are checked.
    Detached,
    /// `() -> Bool`: printing and assertions, with their arguments, stand under an `If` on it. It is true on
    /// the host and under `--checked`. In any other shader it is false for printing, and an assertion becomes
    /// a test that writes a report, unless the shader is exported or the library's. Gone before planning.
    Debugging,
    /// `() -> Bool`: true in host code, false in a shader, also under `--checked`. The first region of
    /// an `If` on it may use host-only operations in any function.
    OnHost,

    // Calls.
    Call(FunctionId),
    /// Calls a derivative of a function; see [`Differentiation`]. Gone once differentiation is over.
    Differentiate(Box<Differentiation>),
    /// `() -> U64`, for `CallIndirect`.
    FunctionAddress(FunctionId),
    /// `(address, arguments...) -> results`.
    CallIndirect,
    /// Calls the runtime's function of this name. Arguments are lent and results are owned.
    Host(Arc<str>),

    // The heap.
    /// `(length: I32) -> object`, all zero. Faults if the length is negative.
    New(HeapLayoutId),
    /// `() -> object`: a string literal, as UTF-16. Never written to.
    Text(Arc<str>),
    /// `(object) -> I32`.
    Length,
    /// `(object) -> place`: a field of element 0. Faults on the empty object, which is what a
    /// zero-filled variable of class type holds. The object lives as long as the place is in use.
    Field {
        layout: HeapLayoutId,
        field: u32,
    },
    /// `(object, index: I32) -> place`: a field of an element. Faults outside the object's length.
    Element {
        layout: HeapLayoutId,
        field: u32,
    },
    /// `() -> place`. Globals start as zero.
    Global(GlobalId),
    /// `(object or buffer)`. Inserted after all other passes, for host code.
    Retain,
    /// `(object or buffer)`. Inserted after all other passes, for host code.
    Release,

    // Device memory. `leaf` counts the leaves of the buffer's `Shape`. `element` is any I32: outside
    // the buffer the access faults, reading zero and dropping writes. `cell` is a cell index within
    // that leaf of one element, 0 unless the element holds fixed arrays. A plan sets `in_range` where
    // it has proved that `element` needs no check in the threads that reach the access. A pass that runs the
    // access in other threads too must send them to element 0, or withdraw the proof.
    /// `() -> buffer` of `len` elements, shared by a workgroup and zero at its start. Each call site,
    /// after inlining, is one array; `clear_workgroup_arrays` clears one in a loop for each step.
    WorkgroupArray {
        len: u32,
    },
    /// `(buffer) -> I32`: the logical length. On the host too.
    BufferLength,
    /// `(buffer, element, cell) -> scalar`.
    BufferLoad {
        leaf: u32,
        in_range: bool,
    },
    /// `(buffer, element, cell, scalar)`.
    BufferStore {
        leaf: u32,
        in_range: bool,
    },
    /// `(buffer, element, cell, operand) -> previous`; `CompareExchange` takes `expected, operand`.
    /// On integers of 32 and 64 bits, `Add` and `Exchange` on F32 and F64, and `Min` and `Max` on F32. Those two
    /// put -0 below 0, leave the cell as it is for a NaN, and replace a NaN in the cell by any number.
    Atomic {
        op: AtomicOp,
        leaf: u32,
        in_range: bool,
    },
    /// `(values, gradients)`: does nothing, but requires two distinct buffers of equal length.
    PairBuffers,
    Texture(TextureOp),

    // Cooperative operations.
    Lanes(LaneOp),
    Layer(LayerOp, LayerShape),
    Tile(TileOp),
    Vector(VectorOp),
    Warp(WarpOp),

    // Threads.
    Builtin(Builtin),
    Barrier(Barrier),
    Subgroup(SubgroupOp),
}

impl Op {
    /// `(0, steps)`: faults if a count of steps has wrapped past the largest I32. No array is so long.
    pub const CHECK_STEPS: Op = Op::Index { len: 1 << 31 };

    /// Whether it computes a number from its operands alone.
    pub fn is_arithmetic(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Unary(_)
                | Binary(_)
                | Compare(_)
                | Fma
                | Norm
                | Select
                | Convert(_)
                | Bitcast(_)
                | PackHalves
                | Pair(_)
        )
    }

    /// Whether it is an atomic `Min` or `Max`.
    pub fn is_atomic_extreme(&self) -> bool {
        matches!(self, Op::Atomic { op: AtomicOp::Min | AtomicOp::Max, .. })
    }

    /// Says whether an access to a buffer is proved to be in range. Any other operation stays as it is.
    pub fn set_in_range(&mut self, is_proved: bool) {
        if let Op::BufferLoad { in_range, .. }
        | Op::BufferStore { in_range, .. }
        | Op::Atomic { in_range, .. } = self
        {
            *in_range = is_proved;
        }
    }

    /// Whether it runs other code, which may read and write the places that it is handed.
    pub fn is_call(&self) -> bool {
        matches!(self, Op::Call(_) | Op::Differentiate(_) | Op::CallIndirect | Op::Host(_))
    }
}

/// Names a `Block` among those that enclose an `Exit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// After the function's own arguments comes a *shadow* for each parameter that is not
    /// `Role::Constant`: the tangent of an input, or the place that receives an output's tangent.
    /// After the function's own results comes a tangent for each float result.
    Forward,
    /// After the function's own arguments comes a shadow for each place or buffer that is not
    /// `Role::Constant`, then a seed for each float result. The shadow of an input place is
    /// overwritten with its gradient, that of a buffer is added to, and that of an output holds its
    /// seed and is left as it was. After the function's own results comes the gradient of each
    /// scalar input.
    Backward,
}

/// A shadow has its parameter's type, except that a buffer's may have F32 leaves for F16 ones. The
/// empty buffer as a shadow freezes a buffer. Input places are left as they were.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Differentiation {
    pub function: FunctionId,
    pub mode: Mode,
    /// One for each parameter of the function.
    pub roles: Vec<Role>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    Add,
    Subtract,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
    CompareExchange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    X,
    Y,
    Z,
}

impl Axis {
    pub const ALL: [Axis; 3] = [Axis::X, Axis::Y, Axis::Z];
}

/// `() -> I32`, but U32 for the subgroup's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    GlobalId(Axis),
    LocalId(Axis),
    WorkgroupId(Axis),
    WorkgroupCount(Axis),
    LocalIndex,
    SubgroupSize,
    SubgroupInvocationId,
    SubgroupId,
}

impl Builtin {
    pub fn scalar(self) -> Scalar {
        match self {
            Self::SubgroupSize | Self::SubgroupInvocationId | Self::SubgroupId => Scalar::U32,
            _ => Scalar::I32,
        }
    }
}

/// Each orders workgroup arrays, and `Storage` orders buffers too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Barrier {
    Workgroup,
    Storage,
    /// `(Bool) -> I32`: `Workgroup`, which also counts the threads whose operand holds.
    Vote,
    /// Waits for the subgroup alone. Made by plans.
    Subgroup,
    /// The same without the wait, for lanes that cannot part. Made by plans.
    Lanes,
}

/// Each works over the threads of a subgroup that reach it together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SubgroupOp {
    /// `(number) -> number`, as are the next three.
    Add,
    Min,
    Max,
    /// The sum over lower lanes.
    PrefixAdd,
    /// `(Bool) -> Bool`, as is the next.
    All,
    Any,
    /// `(Bool) -> U32, U32, U32, U32`: a bit for each lane.
    Ballot,
    /// `(number, lane: U32) -> number`. `lane` may differ between threads.
    Shuffle,
    /// `(number) -> number`: the value in the lowest active lane.
    BroadcastFirst,
}
