//! What each instruction does to buffers and workgroup arrays.

use dreamc_ir::{
    Binary, Builder, Function, Inst, LayerOp, Op, TileOp, Unary, Value, any_inst, rewrite_function, walk,
};
use dreamc_passes::{Places, prune, written_buffers};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Load,
    Store,
    /// An atomic operation.
    Update,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Access {
    pub buffer: Value,
    /// Unless it may touch any.
    pub leaf: Option<u32>,
    /// The cell within the leaf, if that is one known number.
    pub cell: Option<i128>,
    pub column: Option<Column>,
    pub kind: Kind,
}

/// An element that is `offset` more than a multiple of `width`, as `3 * i + 1` is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Column {
    width: i128,
    offset: i128,
}

/// What is known of a function's buffers and indices.
#[derive(Default)]
pub(super) struct Addresses {
    pub places: Places,
    columns: FxHashMap<Value, Column>,
}

impl Addresses {
    pub fn of(function: &Function) -> Self {
        let mut columns = FxHashMap::<Value, Column>::default();
        walk(&function.body.insts, &mut |inst| {
            let Some(number) = inst.args.get(1).and_then(|&arg| function.integer(arg)) else { return };
            let column = match (&inst.op, columns.get(&inst.args[0])) {
                (Op::Binary(Binary::Multiply), _) if number > 1 => Column { width: number, offset: 0 },
                (Op::Binary(Binary::Add), Some(&Column { width, offset })) => {
                    Column { width, offset: (offset + number).rem_euclid(width) }
                }
                _ => return,
            };
            columns.insert(inst.results[0], column);
        });
        Self { places: Places::of(function, &function.body.insts), columns }
    }
}

impl Access {
    pub fn overlaps(&self, other: &Self) -> bool {
        let may_agree = |own: Option<i128>, other| own.zip(other).is_none_or(|(own, other)| own == other);
        self.buffer == other.buffer
            && may_agree(self.leaf.map(Into::into), other.leaf.map(Into::into))
            && may_agree(self.cell, other.cell)
            && self
                .column
                .zip(other.column)
                .is_none_or(|(own, other)| own.width != other.width || own == other)
    }

    pub fn writes(&self) -> bool {
        self.kind != Kind::Load
    }
}

/// Those of `inst` itself. A call only reads: the shader is refused otherwise.
pub(super) fn accesses(function: &Function, addresses: &Addresses, inst: &Inst) -> Vec<Access> {
    let (kind, leaf) = match inst.op {
        Op::BufferLoad { leaf, .. } => (Kind::Load, Some(leaf)),
        Op::BufferStore { leaf, .. } => (Kind::Store, Some(leaf)),
        Op::Atomic { leaf, .. } => (Kind::Update, Some(leaf)),
        Op::Tile(TileOp::Store(_)) => (Kind::Store, None),
        Op::Tile(TileOp::AddTo(_)) | Op::Layer(LayerOp::Accumulate, _) => (Kind::Update, None),
        Op::Tile(TileOp::Load(_)) | Op::Layer(..) | Op::Call(_) | Op::Differentiate(_) => (Kind::Load, None),
        _ => return Vec::new(),
    };
    // A whole vector's cell counts rows.
    let is_scalar =
        |_: &u32| function.ty(*inst.args.get(3).unwrap_or_else(|| &inst.results[0])).as_scalar().is_some();
    let cell = leaf.filter(is_scalar).and_then(|_| function.integer(inst.args[2]));
    let column = leaf.and_then(|_| addresses.columns.get(&inst.args[1]).copied());
    let is_buffer =
        |&&arg: &&Value| function.ty(arg).as_buffer().is_some() && function.constant(arg).is_none();
    inst.args
        .iter()
        .filter(is_buffer)
        .map(|&buffer| Access { buffer: addresses.places.root(buffer), leaf, cell, column, kind })
        .collect()
}

/// Each kind of access in `insts` once, nested ones included.
pub(super) fn all_accesses(function: &Function, addresses: &Addresses, insts: &[Inst]) -> Vec<Access> {
    let mut all = Vec::new();
    walk(insts, &mut |inst| {
        accesses(function, addresses, inst).into_iter().for_each(|it| include(&mut all, it))
    });
    all
}

pub(super) fn include<T: PartialEq>(set: &mut Vec<T>, item: T) {
    if !set.contains(&item) {
        set.push(item);
    }
}

pub(crate) fn has_barriers(insts: &[Inst]) -> bool {
    any_inst(insts, |inst| matches!(inst.op, Op::Barrier(_)))
}

/// Each workgroup array, with its length.
pub(super) fn workgroup_arrays(function: &Function) -> Vec<(Value, u32)> {
    let mut arrays = Vec::new();
    walk(&function.body.insts, &mut |inst| {
        if let Op::WorkgroupArray { len } = inst.op {
            arrays.push((inst.results[0], len));
        }
    });
    arrays
}

/// Writing to a detached buffer writes a constant to the buffer itself.
pub(super) fn write_to_roots(function: &mut Function) {
    let places = Places::of(function, &function.body.insts);
    detach_writes(function, &places, |buffer| places.root(buffer) != buffer);
}

/// A finished shader, with no printing, in which no derivative reaches memory.
pub(super) fn writing_constants(shader: &Function) -> Function {
    let mut function = shader.clone();
    let (mut body, places) = (std::mem::take(&mut function.body), Places::of(shader, &shader.body.insts));
    prune(shader, &mut body, &places, |inst| {
        written_buffers(shader, inst).next().is_some() || matches!(inst.op, Op::Barrier(_))
    });
    function.body = body;
    detach_writes(&mut function, &places, |_| true);
    rewrite_function(&mut function, |b, inst| {
        let reads = matches!(inst.op, Op::BufferLoad { .. } | Op::Tile(TileOp::Load(_)) | Op::Layer(..));
        let &result = inst.results.first().filter(|&&result| reads && b.ty(result).is_float())?;
        let read = b.value(inst.op.clone(), &inst.args, b.ty(result));
        Some([b.unary(Unary::Detach, read)][..].into())
    });
    function
}

fn detach_writes(function: &mut Function, places: &Places, is_detached: impl Fn(Value) -> bool) {
    let detached = |b: &mut Builder, value: Value| match b.ty(value).is_float() {
        true => b.unary(Unary::Detach, value),
        false => places.root(value),
    };
    rewrite_function(function, |b, inst| {
        written_buffers(b, inst).find(|&buffer| is_detached(buffer))?;
        let args: Vec<Value> = inst.args.iter().map(|&arg| detached(b, arg)).collect();
        let found = b.emit(inst.op.clone(), &args, &b.types(&inst.results));
        Some(found.into_iter().map(|it| detached(b, it)).collect())
    });
}
