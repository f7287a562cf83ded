//! Metal's tiles can be loaded, stored and multiplied, but neither added nor scaled. Those two go cell by
//! cell, through workgroup memory.

use crate::emit::{Emit, one, rewrite_all};
use crate::kernel::{Context, Kernel};
use dreamc_ir::{Barrier, Builder, Builtin, Inst, Op, Order, Scalar, Target, Tile, TileOp, Value, walk};

fn added_or_scaled(b: &Builder, inst: &Inst) -> Option<Tile> {
    matches!(inst.op, Op::Tile(TileOp::Add | TileOp::Scale)).then(|| b.ty(inst.results[0]).as_tile())?
}

/// For a launched workgroup of `threads`, in subgroups of one known size.
pub(crate) fn simdgroup_arithmetic(kernel: &mut Kernel, context: &mut Context, threads: u32) {
    let (Some(Target::Metal), Some(side)) = (context.profile.target, context.profile.tile_side) else {
        return;
    };
    let (lanes, cells) = (context.profile.subgroup_sizes.0, side * side);
    let (body, mut scalars) = (kernel.b.insts().clone(), Vec::new());
    walk(&body, &mut |inst| scalars.extend(added_or_scaled(&kernel.b, inst).map(|tile| tile.scalar)));
    for scalar in [Scalar::F16, Scalar::F32].into_iter().filter(|scalar| scalars.contains(scalar)) {
        let (array, start, lane) = kernel.prepend(|b| {
            let len = threads.div_ceil(lanes) * 2 * cells;
            let array = b.value(Op::WorkgroupArray { len }, &[], context.buffer_of(scalar));
            b.suggest_name(array, "tile_operands");
            let [subgroup, lane] = [Builtin::SubgroupId, Builtin::SubgroupInvocationId].map(|builtin| {
                let unsigned = b.builtin(builtin);
                b.bitcast(unsigned, Scalar::I32)
            });
            (array, b.mul(subgroup, 2 * cells), lane)
        });
        kernel.trusted.insert(array);
        rewrite_all(&mut kernel.b, |b, inst| {
            let tile = added_or_scaled(b, inst).filter(|tile| tile.scalar == scalar)?;
            one(Operands { array, start, lane, lanes }.compute(b, inst, tile))
        });
    }
}

/// A subgroup's room for two tiles.
struct Operands {
    array: Value,
    start: Value,
    lane: Value,
    lanes: u32,
}

impl Operands {
    fn compute(&self, b: &mut Builder, inst: &Inst, tile: Tile) -> Value {
        let wait = |b: &mut Builder| _ = b.emit(Op::Barrier(Barrier::Subgroup), &[], &[]);
        let (adds, stride) = (inst.op == Op::Tile(TileOp::Add), b.i32(tile.columns.into()));
        let starts = [self.start, b.add(self.start, tile.cells())];
        wait(b);
        for (&operand, start) in inst.args[..1 + usize::from(adds)].iter().zip(starts) {
            b.emit(Op::Tile(TileOp::Store(Order::RowMajor)), &[self.array, start, stride, operand], &[]);
        }
        wait(b);
        let cells = b.i32(tile.cells() as i32);
        b.share(self.lane, self.lanes, cells, |b, cell| {
            let [first, second] = starts.map(|start| {
                let element = b.add(start, cell);
                b.word(self.array, element)
            });
            let x = b.read(first, tile.scalar);
            let y = if adds { b.read(second, tile.scalar) } else { inst.args[1] };
            let result = if adds { b.add(x, y) } else { b.mul(x, y) };
            b.write(first, result);
        });
        wait(b);
        b.value(Op::Tile(TileOp::Load(Order::RowMajor)), &[self.array, self.start, stride], tile)
    }
}
