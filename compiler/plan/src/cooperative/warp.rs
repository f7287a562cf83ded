//! A vector of each of a warp's threads, held as NVIDIA's tensor cores hold the rows of a matrix.
//!
//! Four neighbouring threads, a *quad*, share their four vectors: of every eight columns, thread `t`
//! of the quad has columns `2t` and `2t + 1` of all four. In such a *spread*, a thread's cell
//! `8 * octet + 2 * row + e` is column `8 * octet + 2 * t + e` of the vector of the quad's thread `row`.
//! So a thread has as many cells as its own vector has values, rounded up to eight.

use super::octets::{half_of, halves, pack_pairs};
use super::staging::Scaling;
use crate::emit::Emit;
use dreamc_ir::{Binary, Builder, Builtin, Op, PairOp, Scalar, Tile, TileRole, Value, WarpOp};

pub(super) const SIDE: u32 = 16;
/// The tiles that the vectors of a warp fill, from top to bottom.
pub(super) const BANDS: usize = 2;

pub(super) fn tile(scalar: Scalar, role: TileRole) -> Tile {
    Tile { scalar, rows: SIDE as u16, columns: SIDE as u16, role: Some(role) }
}

/// The row of a spread's cell.
pub(super) fn row_of(cell: usize) -> usize {
    cell / 2 % 4
}

pub(super) fn lane(b: &mut Builder) -> Value {
    let lane = b.builtin(Builtin::SubgroupInvocationId);
    b.bitcast(lane, Scalar::I32)
}

/// The first of this thread's two columns in an octet.
pub(super) fn first_column(b: &mut Builder) -> Value {
    let lane = lane(b);
    let place = b.and(lane, 3);
    b.mul(place, 2)
}

/// `value` as the thread has it whose lane differs from this one's in `bit`.
fn across(b: &mut Builder, value: Value, bit: u32) -> Value {
    let lane = lane(b);
    let other = b.binary_with(Binary::Xor, lane, bit.into());
    b.value(Op::Warp(WarpOp::Shuffle), &[value, other], b.ty(value))
}

/// The largest of `value` over each run of `threads`, a power of two.
pub(super) fn greatest_among(b: &mut Builder, value: Value, threads: u32) -> Value {
    (0..threads.ilog2()).fold(value, |peak, step| {
        let other = across(b, peak, 1 << step);
        b.greatest(peak, other)
    })
}

/// `value` as each thread of the quad has it, unless it is too wide.
pub(super) fn of_rows(b: &mut Builder, value: Value) -> Option<[Value; 4]> {
    let scalar = b.scalar_of(value);
    let carried = match scalar {
        Scalar::Bool => b.convert(value, Scalar::U32),
        Scalar::F16 => pack_pairs(b, &[value; 2])[0],
        _ => Some(value).filter(|_| scalar.bytes() == 4)?,
    };
    let lane = lane(b);
    let first = b.and(lane, !3);
    Some([0, 1, 2, 3].map(|row| {
        let from = b.add(first, row);
        let got = b.value(Op::Warp(WarpOp::Shuffle), &[carried, from], b.ty(carried));
        match scalar {
            Scalar::Bool => b.unequal(got, 0),
            Scalar::F16 => half_of(b, got, 0),
            _ => got,
        }
    }))
}

/// Thread `t` of a quad gets value `t` of each of its threads.
fn transpose(b: &mut Builder, values: &mut [Value]) {
    for (bit, pairs) in [(1, [[0, 1], [2, 3]]), (2, [[0, 2], [1, 3]])] {
        let lane = lane(b);
        let side = b.and(lane, bit);
        let is_upper = b.unequal(side, 0);
        for [low, high] in pairs {
            let given = b.select(is_upper, values[low], values[high]);
            let got = across(b, given, bit);
            values[low] = b.select(is_upper, got, values[low]);
            values[high] = b.select(is_upper, values[high], got);
        }
    }
}

/// From the threads' own vectors to their spread, and back. `None` unless they are of 16 or 32 bits.
pub(super) fn exchange(b: &mut Builder, values: &[Value]) -> Option<Vec<Value>> {
    let scalar = b.scalar_of(values[0]);
    let mut values = values.to_vec();
    values.resize(values.len().next_multiple_of(8), b.zero(scalar));
    if scalar == Scalar::F16 {
        let mut words = pack_pairs(b, &values);
        words.chunks_mut(4).for_each(|quad| transpose(b, quad));
        return Some(halves(b, &words));
    }
    (scalar.bytes() == 4).then(|| {
        for (octet, e) in (0..values.len()).step_by(8).flat_map(|octet| [(octet, 0), (octet, 1)]) {
            let cells = [0, 2, 4, 6].map(|k| octet + k + e);
            let mut quad = cells.map(|cell| values[cell]);
            transpose(b, &mut quad);
            cells.into_iter().zip(quad).for_each(|(cell, value)| values[cell] = value);
        }
        values
    })
}

/// F32 cells as F16s.
pub(super) fn narrow(b: &mut Builder, cells: &[Value]) -> Vec<Value> {
    let words: Vec<Value> =
        cells.chunks(2).map(|pair| b.value(Op::Pair(PairOp::Narrow), pair, Scalar::U32)).collect();
    halves(b, &words)
}

/// A spread of `len` columns, then a column of `next`, then zeros up to whole tiles. Until then its
/// spare cells may hold anything.
pub(super) fn padded(b: &mut Builder, mut cells: Vec<Value>, len: u32, next: Option<f64>) -> Vec<Value> {
    let zero = b.number_like(cells[0], 0.0);
    cells.resize((len + u32::from(next.is_some())).next_multiple_of(SIDE) as usize, zero);
    let (next, first) = (b.number_like(zero, next.unwrap_or(0.0)), first_column(b));
    for (cell, value) in (0..).zip(cells.iter_mut().skip(len as usize / 8 * 8).take(8)) {
        let column = b.add(first, cell % 2);
        let (is_next, is_real) = (b.equal(column, len % 8), b.less(column, len % 8));
        let spare = b.select(is_next, next, zero);
        *value = b.select(is_real, *value, spare);
    }
    cells
}

/// A scale for each row of a padded spread of F32s.
pub(super) fn row_scalings(b: &mut Builder, cells: &[Value]) -> [Scaling; 4] {
    [0, 1, 2, 3].map(|row| {
        let own: Vec<Value> =
            (0..cells.len()).filter(|&cell| row_of(cell) == row).map(|cell| cells[cell]).collect();
        let peak = Scaling::peak(b, &own);
        let peak = greatest_among(b, peak, 4);
        Scaling::of(b, peak)
    })
}

/// The tile of each band, from the eight words of a spread that hold one tile's width.
pub(super) fn left_tiles(b: &mut Builder, words: &[Value]) -> [Value; BANDS] {
    std::array::from_fn(|band| {
        let pairs = [0, 1, 4, 5].map(|pair| words[2 * band + pair]);
        b.value(Op::Warp(WarpOp::Pack), &pairs, tile(Scalar::F16, TileRole::Left))
    })
}

/// The sixteen cells of a spread that the F32 tile of each band holds.
pub(super) fn cells_of(b: &mut Builder, sums: [Value; BANDS]) -> Vec<Value> {
    let cells = WarpOp::cells(tile(Scalar::F32, TileRole::Sum));
    let [upper, lower] = sums.map(|sum| b.emit(Op::Warp(WarpOp::Unpack), &[sum], cells));
    [&upper[..4], &lower[..4], &upper[4..], &lower[4..]].concat()
}
