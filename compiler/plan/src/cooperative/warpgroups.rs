//! Products that four warps do together, as Hopper's tensor cores do them fastest.
//!
//! The warps share the right operand, which the hardware reads from workgroup memory by itself. It
//! needs the same chunk of neighbouring lines side by side, so such an array is stored *interleaved*.

use super::warp::SIDE;
use crate::Profile;
use crate::emit::Emit;
use crate::pass_builder::Context;
use dreamc_ir::{Builder, Effects, Function, Inst, Op, Order, Scalar, TileOp, Value, Values, WarpOp, walk};
use rustc_hash::{FxHashMap, FxHashSet};

/// Of the sums or of the left operand, all of which are in registers at once.
const MOST_TILES: u32 = 16;

/// A workgroup of more than two warpgroups would leave a thread too few registers.
pub(super) fn are_usable(profile: &Profile, threads: u32) -> bool {
    profile.warpgroups && matches!(threads, 128 | 256)
}

/// Chunk `o` of line `l` is at `o * pitch + l`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Interleaving {
    /// The chunks of a line.
    width: u32,
    pitch: u32,
}

impl Interleaving {
    pub fn new(pitch: u32, width: u32) -> Self {
        Self { width, pitch }
    }

    pub fn chunks(self) -> u32 {
        self.width * self.pitch
    }

    pub fn position(self, b: &mut Builder, line: Value, chunk: Value) -> Value {
        let start = b.mul(chunk, self.pitch);
        b.add(start, line)
    }

    /// Where chunk `first + more` of the `len` that the array had has gone, or -1 if there is none.
    pub fn moved(self, b: &mut Builder, (first, more): (Value, i32), len: u32) -> Value {
        let (number, lines) = (b.add(first, more), len.div_ceil(self.width) as i32);
        let is_inside = b.below(number, len);
        // Whole lines stay apart, since hardware adds a constant to an address for nothing. So many are
        // left in that what is divided is not negative.
        let apart = (more / self.width as i32).clamp(0, lines) - lines;
        let rest = b.add(first, more - apart * self.width as i32);
        let (line, chunk) = b.split(rest, self.width);
        let position = self.position(b, line, chunk);
        let position = b.add(position, apart);
        b.keep_if(is_inside, position, -1)
    }

    /// `left * right + sums`, on grids of tiles. `right` is an interleaved array and the element of its first cell.
    pub fn product(
        self,
        b: &mut Builder,
        order: Order,
        right: [Value; 2],
        bands: usize,
        [left, sums]: [&[Value]; 2],
    ) -> Values {
        let op = WarpOp::GroupProduct { order, bands: bands as u32, pitch: self.pitch };
        b.emit(Op::Warp(op), &[&right, left, sums].concat(), &b.types(sums))
    }
}

/// A load of a right operand that the product can do itself.
#[derive(Clone, Copy)]
pub(super) struct Shared {
    pub array: Value,
    pub order: Order,
    pub interleaving: Interleaving,
    /// Of its first cell, once the array is interleaved.
    pub element: u32,
}

/// The shader's tiles that are only such loads, from arrays that give no other tiles. Folding those may
/// take up to `spare_bytes` more.
pub(super) fn shared_operands(
    context: &Context,
    function: &Function,
    spare_bytes: u64,
) -> FxHashMap<Value, Shared> {
    let insts = &function.body.insts;
    let arrays = super::chunks::wide_arrays(context, function, insts);
    let (mut found, mut refused) = (FxHashMap::default(), FxHashSet::default());
    let mut interleavings = FxHashMap::default();
    walk(insts, &mut |inst| {
        if let (Op::Tile(TileOp::Load(order)), Some(&len)) =
            (&inst.op, inst.args.first().and_then(|it| arrays.get(it)))
        {
            let load = shared_load(function, inst, *order, len);
            match load.filter(|load| {
                *interleavings.entry(load.array).or_insert(load.interleaving) == load.interleaving
            }) {
                Some(load) => _ = found.insert(inst.results[0], load),
                None => _ = refused.insert(inst.args[0]),
            }
        }
    });
    refuse_other_uses(function, insts, &found, &mut refused);
    found.retain(|_, load| !refused.contains(&load.array));
    let growth = interleavings
        .iter()
        .map(|(array, interleaving)| u64::from(16 * interleaving.chunks() - 2 * arrays[array]));
    if growth.sum::<u64>() <= spare_bytes { found } else { FxHashMap::default() }
}

fn shared_load(function: &Function, load: &Inst, order: Order, len: u32) -> Option<Shared> {
    let tile = function.ty(load.results[0]).as_tile()?;
    let stored = if order == Order::RowMajor { tile } else { tile.transposed() };
    let [lines, along] = [stored.rows, stored.columns].map(u32::from);
    let [offset, stride] = [1, 2].map(|k| {
        function
            .integer(load.args[k])
            .and_then(|it| u32::try_from(it).ok())
            .filter(|&it| it % 8 == 0 && it < len)
    });
    let (offset, stride) = (offset?, stride.filter(|&stride| stride >= along)?);
    let end = u64::from(offset) + u64::from(lines - 1) * u64::from(stride) + u64::from(along);
    let fits =
        lines % SIDE == 0 && along % SIDE == 0 && offset % stride + along <= stride && end <= len.into();
    // An odd pitch puts the chunks of a line, which neighbouring threads write, in different banks.
    let interleaving = Interleaving::new(len.div_ceil(stride) | 1, stride / 8);
    let element = offset % stride / 8 * interleaving.pitch + offset / stride;
    fits.then_some(Shared { array: load.args[0], order, interleaving, element })
}

/// A load may serve only products that follow it before anything could change its array.
fn refuse_other_uses(
    function: &Function,
    insts: &[Inst],
    loads: &FxHashMap<Value, Shared>,
    refused: &mut FxHashSet<Value>,
) {
    let mut current = FxHashSet::default();
    let tiles = |value: Value| {
        let tile = function.ty(value).as_tile().filter(|tile| u32::from(tile.rows) % SIDE == 0)?;
        (tile.cells() <= MOST_TILES * SIDE * SIDE).then_some(tile.scalar)
    };
    for inst in insts {
        let takes_shared = inst.op == Op::Tile(TileOp::MultiplyAdd)
            && current.contains(&inst.args[1])
            && [inst.args[0], inst.args[2]].map(tiles) == [Some(Scalar::F16), Some(Scalar::F32)];
        let operands = inst.args.iter().enumerate().filter(|&(position, _)| !takes_shared || position != 1);
        let others =
            operands.map(|(_, arg)| arg).chain(inst.regions.iter().flat_map(|region| &region.yields));
        refused.extend(others.filter_map(|value| Some(loads.get(value)?.array)));
        inst.regions.iter().for_each(|region| refuse_other_uses(function, &region.insts, loads, refused));
        if !inst.regions.is_empty() || function.effects(inst).contains(Effects::WRITES_BUFFER) {
            current.clear();
        }
        current.extend(inst.results.iter().copied().filter(|result| loads.contains_key(result)));
    }
}
