//! The names that an exported function or a field cannot have. All other names have a prefix.

use crate::Language;

/// Beside those of C++, which all but WGSL share here.
const GLSL: &str = "\
    active atomic_uint attribute buffer cast centroid coherent common discard external filter fixed flat half highp \
    in inout input interface invariant layout lowp mediump noinline noperspective out output partition patch precise \
    precision readonly resource sample shared smooth subroutine superp uniform varying writeonly";
const HLSL: &str = "\
    asm_fragment cbuffer centroid column_major compile discard dword fxgroup globallycoherent groupshared in indices \
    inout interface line lineadj linear matrix nointerpolation noperspective out packoffset pass payload pixelfragment \
    point precise primitives row_major sample sampler shared snorm stateblock string tbuffer technique texture \
    triangle triangleadj uniform unorm vector vertexfragment vertices";
const MSL: &str =
    "constant device fragment kernel metal object_data ray_data sampler thread threadgroup vertex";

/// With sizes after them, as in `float3x3` or `sampler2DArray`, these are types.
const TYPES: &str = "\
    bool bvec char dmat double dvec float fvec half hvec iimage image int isampler ivec long longlong mat sampler short \
    texture uchar uimage uint ulong ulonglong usampler ushort uvec vec";

/// The functions that exported code calls, and those that every compiler of C++ declares.
const CALLED: &str = "\
    abs acos asin atan ceil cos exp exp2 floor fma log log2 main max min pow round rsqrt sin sqrt tan trunc \
    asfloat asint asuint bitCount ceilf cosf countbits exp2f expf f16tof32 f32tof16 fabs fabsf floatBitsToInt \
    floatBitsToUint floorf fmaf fmax fmaxf fmin fminf intBitsToFloat inversesqrt log2f logf mad packHalf2x16 rint \
    rintf roundEven rsqrtf sinf sqrtf texelFetch textureQueryLevels textureSize truncf uintBitsToFloat unpackHalf2x16";

fn is_among(words: &str, name: &str) -> bool {
    words.split(' ').any(|word| word == name)
}

impl Language {
    pub(crate) fn is_keyword(self, name: &str) -> bool {
        let own = match self {
            Self::Wgsl => return naga::keywords::wgsl::RESERVED.contains(&name),
            Self::Glsl => GLSL,
            Self::Hlsl => HLSL,
            Self::Msl => MSL,
            Self::Cuda => "",
        };
        let stem = name.split(|c: char| c.is_ascii_digit()).next().unwrap_or(name);
        let is_type = stem != name && is_among(TYPES, stem) || is_among("half uchar uint ulong ushort", name);
        is_type || is_among(own, name) || name.starts_with("gl_") || dreamc_cuda::may_be_taken(name)
    }

    /// A function of this name would hide one of the language's from the whole shader.
    pub(crate) fn is_predeclared(self, name: &str) -> bool {
        let is_builtin = match self {
            Self::Wgsl => naga::keywords::wgsl::BUILTIN_IDENTIFIERS.contains(&name),
            _ => is_among(CALLED, name),
        };
        is_builtin || self.is_keyword(name) || name.starts_with('_') || name.contains("__")
    }
}
