//! A vector of each of a warp's threads, held as NVIDIA's tensor cores hold the rows of a matrix.
//!
//! Four neighbouring threads, a *quad*, share their four vectors. A thread's *fragment* of 16 columns has 16 cells:
//! cell `8 * h + 2 * row + e` of the quad's thread `t` is column `8 * h + 2 * t + e` of the vector of its thread `row`.

use super::pairs::{half_of, halves, pack_pairs};
use crate::emit::{Emit, joined};
use dreamc_ir::{Binary, Builder, Builtin, Op, PairOp, Scalar, Tile, TileRole, Value, WarpOp};

pub(super) const SIDE: u32 = 16;
pub(super) const THREADS: u32 = 32;
/// The tiles that the vectors of a warp fill, from top to bottom.
pub(super) const BANDS: usize = 2;

pub(super) type Fragment = Vec<Value>;
/// From what has been reduced so far, and one more cell.
pub(super) type Reduction = fn(&mut Builder, Value, Value) -> Value;

pub(super) fn tile(scalar: Scalar, role: TileRole) -> Tile {
    Tile { scalar, rows: SIDE as u16, columns: SIDE as u16, role: Some(role) }
}

/// The row of a fragment's cell.
pub(super) fn row_of(cell: usize) -> usize {
    cell / 2 % 4
}

pub(super) fn lane(b: &mut Builder) -> Value {
    b.signed_builtin(Builtin::SubgroupInvocationId)
}

/// The number of this thread's quad, and the first of its columns.
pub(super) fn quad_and_column(b: &mut Builder) -> [Value; 2] {
    let lane = lane(b);
    let place = b.and(lane, 3);
    [b.shr(lane, 2), b.mul(place, 2)]
}

/// `value` as the thread has it whose lane differs from this one's in `bit`.
pub(super) fn across(b: &mut Builder, value: Value, bit: u32) -> Value {
    let lane = lane(b);
    let other = b.binary_with(Binary::Xor, lane, bit.into());
    b.value(Op::Warp(WarpOp::Shuffle), &[value, other], b.ty(value))
}

/// Runs `movement` on each word of `values`, which are of one type, since only words move between threads.
fn by_words(
    b: &mut Builder,
    values: [Value; 4],
    movement: fn(&mut Builder, [Value; 4]) -> [Value; 4],
) -> [Value; 4] {
    match b.scalar_of(values[0]) {
        Scalar::I32 | Scalar::U32 | Scalar::F32 => movement(b, values),
        Scalar::F16 => {
            let words = values.map(|value| pack_pairs(b, &[value; 2])[0]);
            movement(b, words).map(|word| half_of(b, word, 0))
        }
        scalar @ (Scalar::I64 | Scalar::U64 | Scalar::F64) => {
            let words = values.map(|value| crate::emit::halves(b, value));
            let [low, high] = [0, 1].map(|half| movement(b, words.map(|words| words[half])));
            std::array::from_fn(|k| joined(b, [low[k], high[k]], scalar))
        }
        scalar => {
            let words = values.map(|value| b.convert(value, Scalar::U32));
            movement(b, words)
                .map(|word| if scalar == Scalar::Bool { b.unequal(word, 0) } else { b.convert(word, scalar) })
        }
    }
}

/// `value` as each thread of the quad has it.
pub(super) fn of_rows(b: &mut Builder, value: Value) -> [Value; 4] {
    if b.constant(value).is_some() || b.body.params.contains(&value) {
        return [value; 4];
    }
    by_words(b, [value; 4], |b, words| {
        let lane = lane(b);
        let first = b.and(lane, !3);
        [0, 1, 2, 3].map(|row| {
            let from = b.add(first, row);
            b.value(Op::Warp(WarpOp::Shuffle), &[words[0], from], b.ty(words[0]))
        })
    })
}

/// Thread `t` of a quad gets value `t` of each of its threads.
pub(super) fn transposed(b: &mut Builder, values: [Value; 4]) -> [Value; 4] {
    by_words(b, values, |b, mut words| {
        for (bit, pairs) in [(1, [[0, 1], [2, 3]]), (2, [[0, 2], [1, 3]])] {
            let lane = lane(b);
            let side = b.and(lane, bit);
            let is_upper = b.unequal(side, 0);
            for [low, high] in pairs {
                let given = b.select(is_upper, words[low], words[high]);
                let got = across(b, given, bit);
                words[low] = b.select(is_upper, got, words[low]);
                words[high] = b.select(is_upper, words[high], got);
            }
        }
        words
    })
}

/// From 16 lanes of the threads' own vectors to their fragment, and back.
pub(super) fn exchange(b: &mut Builder, values: &[Value]) -> Fragment {
    if b.scalar_of(values[0]) == Scalar::F16 {
        let words = pack_pairs(b, values);
        let words: Vec<Value> = words.as_chunks().0.iter().flat_map(|&quad| transposed(b, quad)).collect();
        return halves(b, &words);
    }
    let mut moved = values.to_vec();
    for first in [0, 1, 8, 9] {
        let cells = [0, 2, 4, 6].map(|k| first + k);
        cells
            .into_iter()
            .zip(transposed(b, cells.map(|cell| values[cell])))
            .for_each(|(cell, value)| moved[cell] = value);
    }
    moved
}

/// F32s as words.
pub(super) fn narrow(b: &mut Builder, cells: &[Value]) -> Vec<Value> {
    cells.chunks(2).map(|pair| b.value(Op::Pair(PairOp::Narrow), pair, Scalar::U32)).collect()
}

pub(super) fn times_rows(b: &mut Builder, cells: &[Value], factors: [Value; 4]) -> Fragment {
    cells.iter().enumerate().map(|(cell, &value)| b.mul(value, factors[row_of(cell)])).collect()
}

/// `rows`, each with its `cells` taken in by `step`.
pub(super) fn reduced(b: &mut Builder, mut rows: [Value; 4], cells: &[Value], step: Reduction) -> [Value; 4] {
    for (cell, &value) in cells.iter().enumerate() {
        rows[row_of(cell)] = step(b, rows[row_of(cell)], value);
    }
    rows
}

/// An F16 tile from the four words that a thread has of it.
pub(super) fn pack(b: &mut Builder, words: &[Value], role: TileRole) -> Value {
    b.value(Op::Warp(WarpOp::Pack), words, tile(Scalar::F16, role))
}

pub(super) fn unpack_sum(b: &mut Builder, sum: Value) -> Vec<Value> {
    b.emit(Op::Warp(WarpOp::Unpack), &[sum], WarpOp::cells(tile(Scalar::F32, TileRole::Sum))).into_vec()
}

/// The tile of each band, from the eight words of a fragment.
pub(super) fn left_tiles(b: &mut Builder, words: &[Value]) -> [Value; BANDS] {
    std::array::from_fn(|band| pack(b, &[0, 1, 4, 5].map(|pair| words[2 * band + pair]), TileRole::Left))
}

/// The fragment that the F32 tile of each band holds.
pub(super) fn fragment_of(b: &mut Builder, sums: [Value; BANDS]) -> Fragment {
    let [upper, lower] = sums.map(|sum| unpack_sum(b, sum));
    [&upper[..4], &lower[..4], &upper[4..], &lower[4..]].concat()
}
