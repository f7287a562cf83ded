//! What the language that a device takes its shaders in can say. The steps of a plan ask this, and never name a target.

use crate::Profile;
use dreamc_ir::{Target, TileRole};

#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    /// Whether its minimum and maximum are sure to pass over NaN.
    pub extremes_skip_nan: bool,
    /// Whether its compiler keeps infinities and NaN in mind when it compares floats.
    pub compares_non_finite: bool,
    /// Whether it adds floats atomically in workgroup memory.
    pub workgroup_float_atomics: bool,
    /// Whether it adds doubles atomically. The others exchange their bits.
    pub double_atomics: bool,
    /// Whether one of its barriers counts votes.
    pub votes: bool,
    /// Whether a barrier may stand wherever the threads are together, with no proof of that for its compiler.
    pub free_barriers: bool,
    /// Whether an array among a shader's immediate arguments takes any index.
    pub indexes_immediates: bool,
    /// Whether it loads a tile of F16s from an array of words.
    pub tiles_from_words: bool,
    /// Whether it adds and scales tiles, and loads them from arrays of vectors.
    pub tile_arithmetic: bool,
    /// Whether it makes a tile of one role into one of another, or of the same role and another scalar.
    pub converts_tiles: fn(Option<TileRole>, Option<TileRole>) -> bool,
}

/// What every language has.
const PLAIN: Dialect = Dialect {
    extremes_skip_nan: false,
    compares_non_finite: false,
    workgroup_float_atomics: false,
    double_atomics: false,
    votes: false,
    free_barriers: false,
    indexes_immediates: false,
    tiles_from_words: false,
    tile_arithmetic: false,
    converts_tiles: |_, _| false,
};

const SPIR_V: Dialect = Dialect {
    extremes_skip_nan: true,
    compares_non_finite: true,
    free_barriers: true,
    tiles_from_words: true,
    tile_arithmetic: true,
    converts_tiles: |from, to| from == to,
    ..PLAIN
};

const CUDA: Dialect = Dialect {
    workgroup_float_atomics: true,
    double_atomics: true,
    votes: true,
    indexes_immediates: true,
    // A left operand is held as a sum is.
    converts_tiles: |from, to| (from == Some(TileRole::Right)) == (to == Some(TileRole::Right)),
    ..SPIR_V
};

impl Profile {
    /// Whether a shader can load single texels from an image.
    pub fn loads_images(&self) -> bool {
        !matches!(self.target, None | Some(Target::Cuda))
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self.target {
            None => {
                Dialect { extremes_skip_nan: true, compares_non_finite: true, double_atomics: true, ..PLAIN }
            }
            Some(Target::Vulkan) => SPIR_V,
            Some(Target::Cuda) => CUDA,
            // A browser may hand its shaders to Metal or Direct3D.
            Some(_) => PLAIN,
        }
    }
}
