//! The names that an exported function or a field cannot have. All other names have a prefix.

use crate::Language;

/// Beside those of C++, which all but WGSL share here. GLSL takes `x.length` for a method.
const GLSL_KEYWORDS: &str = "\
    active atomic_uint attribute buffer cast centroid coherent common discard external filter fixed flat highp \
    in inout input interface invariant layout length lowp mediump noinline noperspective out output partition patch \
    precise precision readonly resource sample shared smooth subroutine superp uniform varying writeonly VULKAN";
const HLSL_KEYWORDS: &str = "\
    Buffer ByteAddressBuffer ConstantBuffer SamplerComparisonState SamplerState StructuredBuffer \
    asm_fragment cbuffer centroid column_major compile discard fxgroup globallycoherent groupshared in indices \
    inout interface line lineadj linear matrix nointerpolation noperspective out packoffset pass payload pixelfragment \
    point precise primitives row_major sample shared snorm stateblock string tbuffer technique texture \
    triangle triangleadj uniform unorm vector vertexfragment vertices";
const MSL_KEYWORDS: &str =
    "constant device fragment kernel metal object_data ray_data thread threadgroup vertex";

/// Each is a type by itself or with sizes after it, as in `float3x3` or `min16float`.
const TYPES: &str = "dword half longlong sampler uchar uint ulong ulonglong ushort";
/// These only with sizes, or with a kind of texture, as in `textureCube`.
const SIZED_TYPES: &str = "\
    RWTexture Texture bool bvec char dim dmat double dvec float fvec hvec iimage image int isampler itexture ivec \
    long mat min short texture uimage usampler utexture uvec vec";
const TEXTURE_KINDS: [&str; 4] = ["Buffer", "Cube", "CubeArray", "Shadow"];

/// Of the headers that Metal's and CUDA's compilers include by themselves.
const MACROS: &str = "BIG_ENDIAN BUFSIZ EOF HUGE_VAL INFINITY LITTLE_ENDIAN MAXFLOAT NAN NULL RAND_MAX";
const MACRO_PREFIXES: [&str; 9] = ["CUDA", "DBL_", "FLT_", "FP_", "GL_", "HALF_", "INT_", "M_", "gl_"];

/// What all four have. In C, each may also end in `f` or `l`.
const MATHS: &str = "\
    abs acos acosh asin asinh atan atan2 atanh ceil cos cosh exp exp2 floor fma frexp isinf isnan ldexp log log2 main \
    max min modf pow round sin sinh sqrt tan tanh trunc";
/// What the three shading languages have.
const GEOMETRY: &str = "\
    all any clamp cross determinant distance dot faceforward fwidth length normalize reflect refract sign smoothstep \
    step transpose";
const GLSL_FUNCTIONS: &str = "\
    barrier bitCount bitfieldExtract bitfieldInsert bitfieldReverse dFdx dFdy degrees equal findLSB findMSB \
    floatBitsToInt floatBitsToUint fract greaterThan greaterThanEqual imageLoad imageSize imageStore intBitsToFloat \
    inverse inversesqrt lessThan lessThanEqual matrixCompMult mix mod noise1 noise2 noise3 noise4 notEqual outerProduct \
    packHalf2x16 packSnorm2x16 packSnorm4x8 packUnorm2x16 packUnorm4x8 radians roundEven texelFetch texture \
    textureGather textureGrad textureLod textureOffset textureProj textureQueryLevels textureQueryLod textureSize \
    uintBitsToFloat unpackHalf2x16 unpackSnorm2x16 unpackSnorm4x8 unpackUnorm2x16 unpackUnorm4x8";
const HLSL_FUNCTIONS: &str = "\
    abort asdouble asfloat asint asuint clip countbits ddx ddy degrees dst f16tof32 f32tof16 firstbithigh firstbitlow \
    fmod frac isfinite lerp lit log10 mad mul noise printf radians rcp reversebits rsqrt saturate select sincos";
const MSL_FUNCTIONS: &str =
    "as_type dfdx dfdy fmod fract mix popcount powr rint rsqrt saturate select sincos";
const CUDA_FUNCTIONS: &str = "\
    abort cbrt clock copysign cospi div erf erfc erfinv exit exp10 expm1 fabs fdim fmax fmin fmod free gamma hypot \
    index j0 j1 jn lgamma log10 log1p logb malloc memcpy memset nan nextafter norm normcdf printf rand random \
    remainder remove rint rnorm rsqrt saturate select signal sincos sinpi tgamma time y0 y1 yn";

fn is_among(words: &str, name: &str) -> bool {
    words.split(' ').any(|word| word == name)
}

fn is_type(name: &str) -> bool {
    let before_kind = TEXTURE_KINDS.iter().find_map(|kind| name.strip_suffix(kind));
    let stem = before_kind.or(name.split(|c: char| c.is_ascii_digit()).next()).unwrap_or(name);
    is_among(TYPES, stem) || stem != name && is_among(SIZED_TYPES, stem)
}

impl Language {
    pub(crate) fn is_keyword(self, name: &str) -> bool {
        let own = match self {
            Self::Wgsl => return naga::keywords::wgsl::RESERVED.contains(&name),
            Self::Glsl => GLSL_KEYWORDS,
            Self::Hlsl => HLSL_KEYWORDS,
            Self::Msl => MSL_KEYWORDS,
            Self::Cuda => "",
        };
        let is_macro = is_among(MACROS, name) || MACRO_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        is_among(own, name) || is_type(name) || is_macro || dreamc_cuda::is_reserved(name)
    }

    /// A function of this name would take the place of one of the language's, in the caller's code too.
    pub(crate) fn is_predeclared(self, name: &str) -> bool {
        let is_in = |lists: &[&str], name| lists.iter().any(|words| is_among(words, name));
        let is_builtin = match self {
            Self::Wgsl => naga::keywords::wgsl::BUILTIN_IDENTIFIERS.contains(&name),
            Self::Glsl => is_in(&[MATHS, GEOMETRY, GLSL_FUNCTIONS], name),
            Self::Hlsl => is_in(&[MATHS, GEOMETRY, HLSL_FUNCTIONS], name),
            Self::Msl => is_in(&[MATHS, GEOMETRY, MSL_FUNCTIONS], name),
            Self::Cuda => {
                let mut stems = [name].into_iter().chain(name.strip_suffix(['f', 'l']));
                stems.any(|stem| is_in(&[MATHS, CUDA_FUNCTIONS], stem))
            }
        };
        is_builtin || self.is_keyword(name) || name.starts_with('_') || name.contains("__")
    }
}
