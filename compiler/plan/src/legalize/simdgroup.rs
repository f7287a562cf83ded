//! What Metal's tiles cannot do. They are loaded and stored only through a pointer to their own scalar, so
//! workgroup arrays of words become arrays of scalars. And they are multiplied, but neither added nor
//! scaled, so those two go cell by cell through workgroup memory.

use crate::Profile;
use crate::emit::{Address, Emit, one, removed, rewrite_all};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{
    Barrier, Builder, Builtin, Inst, Op, Order, PairOp, Scalar, Shape, Tile, TileOp, Value, walk,
};
use rustc_hash::FxHashMap;

/// For a launched workgroup of `threads`, in subgroups of one known size.
pub(crate) fn simdgroup_tiles(kernel: &mut PassBuilder, context: &mut Context, threads: u32) {
    if operand_cells(context.profile, threads) > 0 {
        flatten_arrays(kernel, context);
        add_and_scale(kernel, context, threads);
    }
}

/// The workgroup memory that adding or scaling tiles of this scalar takes.
pub(crate) fn simdgroup_bytes(profile: &Profile, threads: u32, scalar: Scalar) -> u64 {
    u64::from(operand_cells(profile, threads) * scalar.bytes())
}

/// Two tiles for each subgroup, or 0 where tiles need no help.
fn operand_cells(profile: &Profile, threads: u32) -> u32 {
    let side = profile.tile_side.filter(|_| !profile.dialect().tile_arithmetic);
    side.map_or(0, |side| threads.div_ceil(profile.subgroup_sizes.0) * 2 * side * side)
}

/// An element of such an array is four F32s, or four words of two F16s.
fn flatten_arrays(kernel: &mut PassBuilder, context: &mut Context) {
    let (body, mut tiled) = (kernel.b.insts().clone(), FxHashMap::default());
    walk(&body, &mut |inst| {
        if let Op::Tile(TileOp::Load(_) | TileOp::Store(_)) = inst.op
            && let Shape::Vector(word, 4) = *context.element(&kernel.b, inst.args[0])
        {
            tiled.insert(inst.args[0], if word == Scalar::U32 { Scalar::F16 } else { word });
        }
    });
    let mut flat = FxHashMap::default();
    rewrite_all(&mut kernel.b, |b, inst| {
        if let Op::WorkgroupArray { len } = inst.op {
            let &scalar = tiled.get(&inst.results[0])?;
            let array = b.value(
                Op::WorkgroupArray { len: len * 16 / scalar.bytes() },
                &[],
                context.buffer_of(scalar),
            );
            flat.insert(array, scalar);
            kernel.trusted.insert(array);
            return one(array);
        }
        let &scalar = flat.get(inst.args.first()?)?;
        let per_word = 4 / scalar.bytes();
        let first = b.mul(inst.args[1], 4 * per_word);
        let cells = |b: &mut Builder, leaf: u32| -> Vec<Address> {
            let elements: Vec<Value> = (0..per_word).map(|k| b.add(first, leaf * per_word + k)).collect();
            elements.into_iter().map(|element| b.word(inst.args[0], element)).collect()
        };
        match inst.op {
            Op::BufferLoad { leaf, .. } => {
                let parts: Vec<Value> = cells(b, leaf).into_iter().map(|at| b.read(at, scalar)).collect();
                one(if per_word == 1 { parts[0] } else { b.value(Op::PackHalves, &parts, Scalar::U32) })
            }
            Op::BufferStore { leaf, .. } => {
                for (half, at) in (0..).zip(cells(b, leaf)) {
                    let word = inst.args[3];
                    let part = if per_word == 1 {
                        word
                    } else {
                        b.value(Op::Pair(PairOp::Half(half)), &[word], scalar)
                    };
                    b.write(at, part);
                }
                removed()
            }
            _ => {
                let mut args = inst.args.clone();
                (args[1], args[2]) = (first, b.mul(args[2], 4 * per_word));
                let types = b.types(&inst.results);
                Some(b.emit(inst.op.clone(), &args, &types))
            }
        }
    });
}

fn added_or_scaled(b: &Builder, inst: &Inst) -> Option<Tile> {
    matches!(inst.op, Op::Tile(TileOp::Add | TileOp::Scale)).then(|| b.ty(inst.results[0]).as_tile())?
}

fn add_and_scale(kernel: &mut PassBuilder, context: &mut Context, threads: u32) {
    let (lanes, len) = (context.profile.subgroup_sizes.0, operand_cells(context.profile, threads));
    let (body, mut scalars) = (kernel.b.insts().clone(), Vec::new());
    walk(&body, &mut |inst| scalars.extend(added_or_scaled(&kernel.b, inst).map(|tile| tile.scalar)));
    for scalar in [Scalar::F16, Scalar::F32].into_iter().filter(|scalar| scalars.contains(scalar)) {
        let (array, start, lane) = kernel.prepend(|b| {
            let array = b.value(Op::WorkgroupArray { len }, &[], context.buffer_of(scalar));
            b.suggest_name(array, "tile_operands");
            let [subgroup, lane] =
                [Builtin::SubgroupId, Builtin::SubgroupInvocationId].map(|builtin| b.signed_builtin(builtin));
            (array, b.mul(subgroup, len / threads.div_ceil(lanes)), lane)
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
