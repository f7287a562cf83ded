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
            (Self::Any, [Type::BOOL], [Type::BOOL]) => true,
            _ => false,
        })
    }
}
