//! What plans use to keep F16s two to a word, and to hand the words to NVIDIA's tensor cores.

use crate::{Binary, Order, Scalar, Tile, Type};

/// On *words*: U32s that each hold the bits of two F16s, the first in the low half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PairOp {
    /// `(word) -> F16`: half 0 or 1.
    Half(u32),
    /// `(F32, F32) -> word`, each rounded as by `Convert`.
    Narrow,
    /// `(word, word) -> word`: add, subtract, multiply, min or max of each half.
    Each(Binary),
}

/// A tile is 16 by 16, and each of a warp's 32 threads holds eight of its cells, as F32s
/// or as four words. Pair `i` of lane `4 * g + t` is in row `8 * (i % 2) + g`, from column
/// `8 * (i / 2) + 2 * t` on. In a `Right` tile it is in column `8 * (i / 2) + g`, from row
/// `8 * (i % 2) + 2 * t` on. A plan ends by putting the pairs in its device's own order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WarpOp {
    /// `(cells...) -> tile`.
    Pack,
    /// `(tile) -> cells...`.
    Unpack,
    /// `(scalar of 32 bits, lane: I32) -> scalar`. The whole warp reaches it.
    Shuffle,
    /// `(Bool) -> Bool`. The whole warp reaches it.
    Any,
    /// `(array, element, lefts..., sums...) -> sums...`: a `MultiplyAdd` with F32 sums, on grids of
    /// `bands` rows of tiles. Four neighbouring warps reach it together and share the right operand,
    /// which starts at `element` of a workgroup array of words. Its lines run as `order` says, and
    /// chunk `o` (of eight F16s) of line `l` is `o * pitch + l` chunks further on. CUDA only.
    GroupProduct { order: Order, bands: u32, pitch: u32 },
    /// `(array, steps, left..., right..., sums...) -> sums...`: a loop of `MultiplyAdd`s with F32 sums, which the whole
    /// workgroup reaches. Each factor is `(buffer, length, offset, stride, step)`, and is loaded from `offset + k * step`
    /// at step `k`. The right one is the same for all warps. The workgroup array is its own. CUDA only.
    StreamedProduct(Stream),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    pub left: Order,
    pub right: Order,
    /// The rows of the grid of sums.
    pub bands: u32,
    /// Of one step.
    pub terms: u32,
    pub stages: u32,
}

impl Stream {
    /// Of a stage. The columns of the sums are a multiple of it too.
    pub const TERMS: u32 = 64;

    /// Those of its array, with room to align the stages.
    pub fn bytes(self, threads: u32, columns: u32) -> u64 {
        let lines = threads / 2 * self.bands + columns;
        u64::from(self.stages * lines * Self::TERMS * 2) + 1024
    }
}

impl PairOp {
    pub(crate) fn fits(self, args: &[Type], results: &[Type]) -> bool {
        match self {
            Self::Half(half) => half < 2 && args == [Type::U32] && results == [Scalar::F16.into()],
            Self::Narrow => args == [Type::F32; 2] && results == [Type::U32],
            Self::Each(_) => args == [Type::U32; 2] && results == [Type::U32],
        }
    }
}

impl WarpOp {
    /// The types of a thread's share of `tile`.
    pub fn cells(tile: Tile) -> &'static [Type] {
        if tile.scalar == Scalar::F16 { &[Type::U32; 4] } else { &[Type::F32; 8] }
    }

    pub(crate) fn fits(self, args: &[Type], results: &[Type]) -> Option<bool> {
        Some(match (self, args, results) {
            (Self::Pack, cells, [tile]) | (Self::Unpack, [tile], cells) => {
                Self::cells(tile.as_tile()?) == cells
            }
            (Self::Shuffle, [x, Type::I32], [result]) => x.as_scalar()?.bytes() == 4 && x == result,
            (Self::GroupProduct { bands, .. }, [array, Type::I32, tiles @ ..], sums) => {
                let lefts = tiles.strip_suffix(sums)?;
                let is_grid = |tiles: &[Type], scalar: Scalar| {
                    tiles.len().is_multiple_of(bands as usize)
                        && tiles.iter().all(|ty| ty.as_tile().is_some_and(|tile| tile.scalar == scalar))
                };
                array.as_buffer().is_some() && is_grid(lefts, Scalar::F16) && is_grid(sums, Scalar::F32)
            }
            (Self::StreamedProduct(_), [array, Type::I32, rest @ ..], sums) => {
                let is_factor = |it: &[Type]| it[0].as_buffer().is_some() && it[1..] == [Type::I32; 4];
                let factors = rest.strip_suffix(sums)?;
                array.as_buffer().is_some() && factors.len() == 10 && factors.chunks(5).all(is_factor)
            }
            (Self::Any, [Type::BOOL], [Type::BOOL]) => true,
            _ => false,
        })
    }
}
