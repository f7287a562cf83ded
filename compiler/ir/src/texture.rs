//! Textures.
//!
//! A texture is a buffer of F32s, with plain data that says how its texels lie there. The library reads and filters it
//! as it would any buffer, so derivatives, tapes and the CPU device need to know no more. The operations here let a
//! plan bring in an *image*: the same texels as a device's texture hardware holds them.

use crate::{Scalar, Shape, Type};

/// `texture` is the buffer of texels. After a plan has chosen, it is an I32 constant in place of that: the position
/// of the buffer among the parameters of the shader's function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TextureOp {
    /// `() -> Bool`: whether `Sample` may run. It is false in all that is differentiable, and a plan settles the rest.
    Filters,
    /// `(texture, layer: I32, level: I32, x: I32, y: I32) -> F32, F32, F32, F32`: what the image adds to the buffer's
    /// numbers for a texel, which must exist. That is zero, unless a plan takes the texels from the image alone,
    /// and makes the buffer read as zero. Either way the sum is the texel, and its derivative is the buffer's.
    Load,
    /// `(texture, layer: I32, level: F32, u: F32, v: F32) -> F32, F32, F32, F32`: the hardware's linear filter, between
    /// texels and between levels. Past an edge it repeats the texture if it `wraps`, and otherwise that edge.
    Sample { wraps: bool },
}

impl TextureOp {
    pub(crate) fn fits(self, args: &[Type], results: &[Type]) -> bool {
        let coordinate = match self {
            Self::Filters => return args.is_empty() && results == [Type::BOOL],
            Self::Load => Type::I32,
            Self::Sample { .. } => Type::F32,
        };
        args.split_first().is_some_and(|(&texture, place)| {
            (texture == Type::I32 || texture.as_buffer().is_some())
                && place == [Type::I32, coordinate, coordinate, coordinate]
                && results == [Type::F32; 4]
        })
    }
}

/// Which of the library's structs a [`Bundle::Texture`](crate::Bundle::Texture) is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextureKind {
    /// A `GpuTexture`. Its plain data are six I32s: its width, height, levels, layers, channels and format.
    Sampled,
    /// A `GpuStorageTexture`, which never has an image. Its plain data are its width and height.
    Storage,
}

impl Shape {
    /// Whether it is the library's `GpuSampler`, for which other hosts have types of their own.
    pub fn is_sampler(&self) -> bool {
        let wanted = ["filter", "address"].map(|name| (name.to_owned(), Self::Scalar(Scalar::I32)));
        matches!(self, Self::Struct { name, fields } if name == "GpuSampler" && *fields == wanted)
    }
}
