//! How Dream spells what people bring from HLSL, Slang, GLSL, WGSL, Metal, CUDA, Warp and Python.
//!
//! These are asked only about a word that is already an error. The functions that `GpuMath` has under their usual
//! names need no row. A test compiles every spelling.

/// Where a word stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Type,
    /// A function or a value.
    Name,
    /// After a `.`. The spelling is offered for any type that has the member which it uses.
    Member,
    Attribute,
    /// It starts a declaration.
    Declaration,
}

/// Foreign words, Dream's spelling, and what else to know. `#` stands for a size, and `%` for a second one.
type Row = (&'static str, &'static str, &'static str);

const BY_ROWS: &str = "its name gives the rows, then the columns";

#[rustfmt::skip]
const TYPES: &[Row] = &[
    ("f32 float32 float32_t single", "float", ""),
    ("f64 float64 float64_t", "double", ""),
    ("f16 half __half float16_t min16float", "float16", ""),
    ("i32 int32 int32_t", "int", ""),
    ("u32 uint32 uint32_t unsigned dword", "uint", ""),
    ("i64 int64 int64_t", "long", ""),
    ("u64 uint64 uint64_t", "ulong", ""),
    ("u8 uint8 uint8_t uchar", "byte", ""),
    ("i8 int8 int8_t", "sbyte", ""),
    ("size_t", "int", ""),
    ("boolean", "bool", ""),
    ("str String", "string", ""),
    ("float# vec# vec#f make_float# Vector#", "GpuVec#", ""),
    ("half# vec#h f16vec# __half#", "GpuHVec#", ""),
    ("double# dvec# vec#d make_double#", "GpuDVec#", ""),
    ("int# ivec# vec#i make_int#", "GpuIVec#", ""),
    ("uint# uvec# vec#u vec#ui make_uint#", "GpuUVec#", ""),
    ("bool# bvec#", "GpuBVec#", ""),
    ("mat#", "GpuMat#", ""),
    ("dmat#", "GpuDMat#", ""),
    ("float#x% mat%x# mat%x#f mat#% mat#%f", "GpuMat#x%", BY_ROWS),
    ("half#x% mat%x#h mat#%h", "GpuHMat#x%", BY_ROWS),
    ("double#x% dmat%x# mat#%d", "GpuDMat#x%", BY_ROWS),
    ("quat quatf quaternion Quaternion", "GpuQuat", ""),
    ("StructuredBuffer RWStructuredBuffer RWBuffer ByteAddressBuffer RWByteAddressBuffer", "GpuBuffer<float>", ""),
    ("RWTensor TensorView DiffTensorView ndarray", "GpuBuffer<float>", ""),
    ("Texture2D sampler2D texture2d texture_2d cudaTextureObject_t", "GpuTexture", ""),
    ("RWTexture2D image2D texture_storage_2d", "GpuStorageTexture<GpuVec4>", ""),
    ("SamplerState", "GpuSampler", ""),
    ("array", "[float; 8]", "a shader's array of any length is a `GpuBuffer<float>`"),
    ("atomic", "int", "`GpuAtomic` works on the plain elements of any buffer"),
    ("list Vec", "List<float>", "it needs `import system.collections;`"),
    ("Optional optional", "Option<float>", ""),
    ("DifferentialPair diffPair", "GpuDiffPair<float>", ""),
    ("CoopVec", "GpuCoopVec<float16, 16>", ""),
];

const NEAR_ZERO: &str = "it loses digits where `x` is near 0";

#[rustfmt::skip]
const NAMES: &[Row] = &[
    ("lerp", "GpuMath.mix(a, b, t)", ""),
    ("frac", "GpuMath.fract(x)", ""),
    ("mad", "GpuMath.fma(a, b, c)", ""),
    ("inversesqrt inverseSqrt", "GpuMath.rsqrt(x)", ""),
    ("fabs", "GpuMath.abs(x)", ""),
    ("fmin minimum", "GpuMath.min(a, b)", ""),
    ("fmax maximum", "GpuMath.max(a, b)", ""),
    ("clip", "GpuMath.clamp(x, a, b)", ""),
    ("power", "GpuMath.pow(a, b)", ""),
    ("ln", "GpuMath.log(x)", ""),
    ("arcsin", "GpuMath.asin(x)", ""),
    ("arccos", "GpuMath.acos(x)", ""),
    ("arctan", "GpuMath.atan(x)", ""),
    ("arctan2", "GpuMath.atan2(y, x)", ""),
    ("rint roundEven nearbyint", "GpuMath.round(x)", ""),
    ("isnan isNan", "GpuMath.is_nan(x)", ""),
    ("isinf isInf", "x.is_infinite()", ""),
    ("isfinite", "!x.is_nan() && !x.is_infinite()", ""),
    ("fmod", "a % b", ""),
    ("mod", "a - b * GpuMath.floor(a / b)", "`a % b` has the sign of `a`"),
    ("trunc", "x - (x % 1.0)", "`(int)x` also drops the fraction"),
    ("rcp", "1.0 / x", ""),
    ("log10", "GpuMath.log(x) / GpuMath.log(10.0)", "on the host there is `Math.log10`"),
    ("cbrt", "GpuMath.sign(x) * GpuMath.pow(GpuMath.abs(x), 1.0 / 3.0)", ""),
    ("cot", "1.0 / GpuMath.tan(x)", ""),
    ("sinc", "x == 0.0 ? 1.0 : GpuMath.sin(x) / x", "NumPy's takes `x * GpuMath.PI`"),
    ("exp10", "GpuMath.pow(10.0, x)", ""),
    ("log1p", "GpuMath.log(1.0 + x)", NEAR_ZERO),
    ("expm1", "GpuMath.exp(x) - 1.0", NEAR_ZERO),
    ("asinh", "GpuMath.log(x + GpuMath.sqrt(x * x + 1.0))", "it loses digits unless `x` is well above 0"),
    ("acosh", "GpuMath.log(x + GpuMath.sqrt(x * x - 1.0))", ""),
    ("atanh", "0.5 * GpuMath.log((1.0 + x) / (1.0 - x))", NEAR_ZERO),
    ("erfc", "1.0 - GpuMath.erf(x)", "it loses digits where `x` is large"),
    ("sincos", "(GpuMath.sin(x), GpuMath.cos(x))", ""),
    ("hypot", "GpuVec2(a, b).length()", "on the host there is `Math.hypot`"),
    ("radians deg2rad", "x * GpuMath.PI / 180.0", ""),
    ("degrees rad2deg", "x * 180.0 / GpuMath.PI", ""),
    ("pi M_PI", "GpuMath.PI", ""),
    ("select", "GpuMath.select(u < v, u, v)", "the condition comes first; for one `bool`, write `c ? a : b`"),
    ("where", "GpuMath.select(u < v, u, v)", ""),
    ("asuint floatBitsToUint __float_as_uint", "GpuMath.float_to_bits(x)", ""),
    ("asfloat uintBitsToFloat __uint_as_float", "GpuMath.bits_to_float(bits)", ""),
    ("asint floatBitsToInt __float_as_int bitcast", "GpuMath.bit_cast<int, float>(x)", ""),
    ("intBitsToFloat __int_as_float", "GpuMath.bit_cast<float, int>(i)", ""),

    ("dot", "u.dot(v)", ""),
    ("cross", "u.cross(v)", ""),
    ("length norm magnitude", "v.length()", ""),
    ("length_sq lengthSquared", "v.dot(v)", ""),
    ("distance", "(u - v).length()", ""),
    ("normalize normalized", "v.normalize()", ""),
    ("mul matmul", "m * v", "a matrix multiplies a vector or another matrix with `*`"),
    ("cw_mul", "u * v", ""),
    ("outer outerProduct", "u.outer(v)", ""),
    ("transpose", "m.transpose()", ""),
    ("inverse inv", "m.inverse()", ""),
    ("determinant det", "m.determinant()", ""),
    ("trace", "m.trace()", ""),
    ("svd svd2 svd3", "m.svd()", ""),
    ("eigh eig3", "m.symmetric_eigen()", ""),
    ("identity eye", "GpuMat3.identity()", ""),
    ("any", "(u < v).any()", ""),
    ("all", "(u < v).all()", ""),
    ("lessThan", "u < v", ""),
    ("greaterThan", "u > v", ""),
    ("equal", "u.equal(v)", ""),
    ("notEqual", "u.not_equal(v)", ""),

    ("SV_DispatchThreadID gl_GlobalInvocationID global_invocation_id thread_position_in_grid", "global_id()", ""),
    ("tid", "global_id().x", ""),
    ("SV_GroupThreadID gl_LocalInvocationID local_invocation_id threadIdx", "local_id()", ""),
    ("SV_GroupID gl_WorkGroupID blockIdx", "workgroup_id()", ""),
    ("SV_GroupIndex gl_LocalInvocationIndex local_invocation_index", "local_index()", ""),
    ("gl_NumWorkGroups num_workgroups gridDim", "workgroup_count()", ""),
    ("blockDim gl_WorkGroupSize", "global_id()", "that is the position in the grid, and a workgroup has the size in `@compute`"),
    ("barrier workgroupBarrier __syncthreads threadgroup_barrier GroupMemoryBarrierWithGroupSync", "workgroup_barrier()", ""),
    ("storageBarrier DeviceMemoryBarrierWithGroupSync AllMemoryBarrierWithGroupSync", "storage_barrier()", ""),
    ("__syncthreads_or", "workgroup_any(condition)", ""),
    ("__syncthreads_and", "workgroup_all(condition)", ""),
    ("__syncthreads_count", "workgroup_votes(condition)", ""),
    ("workgroupUniformLoad", "workgroup_uniform_load(tile, i)", ""),
    ("atomicAdd InterlockedAdd atomic_add", "GpuAtomic.add(buffer, i, n)", "for floats it is `GpuAtomic.add_float`"),
    ("atomicSub atomic_sub", "GpuAtomic.sub(buffer, i, n)", ""),
    ("atomicMin InterlockedMin atomic_min", "GpuAtomic.min(buffer, i, n)", ""),
    ("atomicMax InterlockedMax atomic_max", "GpuAtomic.max(buffer, i, n)", ""),
    ("atomicAnd InterlockedAnd", "GpuAtomic.and(buffer, i, n)", ""),
    ("atomicOr InterlockedOr", "GpuAtomic.or(buffer, i, n)", ""),
    ("atomicXor InterlockedXor", "GpuAtomic.xor(buffer, i, n)", ""),
    ("atomicExch atomicExchange InterlockedExchange atomic_exch", "GpuAtomic.exchange(buffer, i, n)", ""),
    ("atomicCAS atomicCompSwap atomicCompareExchangeWeak InterlockedCompareExchange atomic_cas", "GpuAtomic.compare_exchange(buffer, i, expected, n)", ""),
    ("WaveActiveSum subgroupAdd simd_sum", "subgroup_add(x)", ""),
    ("WaveActiveMin subgroupMin simd_min", "subgroup_min(x)", ""),
    ("WaveActiveMax subgroupMax simd_max", "subgroup_max(x)", ""),
    ("WavePrefixSum subgroupExclusiveAdd", "subgroup_prefix_add(x)", ""),
    ("WaveActiveAnyTrue subgroupAny __any_sync", "subgroup_any(condition)", ""),
    ("WaveActiveAllTrue subgroupAll __all_sync", "subgroup_all(condition)", ""),
    ("WaveActiveBallot subgroupBallot __ballot_sync", "subgroup_ballot(condition)", ""),
    ("WaveActiveCountBits", "subgroup_count(condition)", ""),
    ("WaveReadLaneAt subgroupShuffle __shfl_sync __shfl_xor_sync __shfl_down_sync __shfl_up_sync", "subgroup_shuffle(x, lane)", ""),
    ("subgroupBroadcast", "subgroup_broadcast(x, lane)", ""),
    ("WaveIsFirstLane subgroupElect", "subgroup_elect()", ""),
    ("WaveGetLaneCount gl_SubgroupSize warpSize", "subgroup_size()", ""),
    ("WaveGetLaneIndex gl_SubgroupInvocationID", "subgroup_invocation_id()", ""),
    ("textureSample textureSampleLevel textureLod tex2D", "texture.sample_level(sampler, uv, 0)", ""),
    ("arrayLength GetDimensions", "buffer.length", ""),

    ("fwd_diff jvp", "GpuDiff.forward(f, GpuDiffPair(x, 1.0))", ""),
    ("bwd_diff grad vjp", "GpuDiff.backward(f, ref pair, 1.0)", ""),
    ("detach no_diff stop_gradient", "GpuDiff.detach(x)", ""),

    ("range", "for (let i in 0..n) { }", ""),
    ("enumerate", "for (let i in 0..list.length) { }", ""),
    ("len", "list.length", ""),
    ("print println printf puts", "System.println($\"x is {x}\")", ""),
    ("assert", "Assert.is_true(condition)", "it needs `import system.testing;`"),
    ("True", "true", ""),
    ("False", "false", ""),
    ("not", "!condition", ""),
    ("self", "this", ""),
    ("pass", "{ }", ""),
];

#[rustfmt::skip]
const MEMBERS: &[Row] = &[
    ("append add Add push_back emplace_back", "list.push(x)", ""),
    ("extend AddRange", "list.push_all(list)", ""),
    ("pop_back", "list.pop()", ""),
    ("len size count Length Count shape numel", "list.length", ""),
    ("empty", "list.is_empty()", ""),
    ("index find indexOf", "list.index_of(x)", ""),
    ("copy", "list.clone()", ""),
    ("strip", "text.trim()", ""),
    ("upper", "text.to_upper()", ""),
    ("lower", "text.to_lower()", ""),
    ("splitlines", "text.lines()", ""),
    ("Sample SampleLevel", "texture.sample_level(sampler, uv, 0)", ""),
    ("T", "m.transpose()", ""),
    ("p getPrimal", "pair.value()", ""),
    ("d getDifferential grad", "pair.derivative()", ""),
];

#[rustfmt::skip]
const ATTRIBUTES: &[Row] = &[
    ("@numthreads @workgroup_size @kernel @shader", "@compute(64)", "its arguments are the size of a workgroup"),
    ("@Differentiable @BackwardDifferentiable @ForwardDifferentiable @func", "@differentiable", ""),
    ("@ForceInline", "@inline", ""),
];

#[rustfmt::skip]
const DECLARATIONS: &[Row] = &[
    ("__global__ numthreads layout uniform cbuffer StructuredBuffer RWStructuredBuffer ConstantBuffer kernel group binding builtin wp", "@compute(64) fun name(out: GpuBuffer<float>, scale: float): void { }", "a shader takes its buffers and values as parameters"),
    ("__device__ __host__ __forceinline__ inline", "fun name(x: float): float { return x; }", "any function can run in a shader"),
    ("template", "fun name<T>(x: T): T { return x; }", ""),
    ("Differentiable BackwardDifferentiable ForwardDifferentiable", "@differentiable fun name(x: float): float { return x; }", ""),
    ("groupshared __shared__ threadgroup", "fun name(): void { let tile = workgroup_array<float>(64); }", ""),
    ("typedef using alias", "type Real = float;", ""),
    ("inout out", "fun name(ref x: float): void { }", "the call repeats `ref`"),
];

/// Modules whose functions are the names above, as in `wp.dot` or `np.linalg.inv`.
pub const MODULES: [&str; 9] = ["wp", "ti", "np", "jnp", "jax", "torch", "math", "glm", "std"];

pub struct Spelling {
    pub foreign: String,
    pub dream: String,
    note: &'static str,
}

impl Spelling {
    pub fn help(&self) -> String {
        let separator = if self.note.is_empty() { "" } else { "; " };
        format!("in Dream, write `{}`{separator}{}", self.dream, self.note)
    }
}

/// Each word for `place`, with each of its sizes.
pub fn spellings(place: Place) -> impl Iterator<Item = Spelling> {
    let rows = match place {
        Place::Type => TYPES,
        Place::Name => NAMES,
        Place::Member => MEMBERS,
        Place::Attribute => ATTRIBUTES,
        Place::Declaration => DECLARATIONS,
    };
    rows.iter().flat_map(|&(words, dream, note)| {
        words.split(' ').flat_map(move |word| {
            let sizes = move |mark| if word.contains(mark) { &["2", "3", "4"][..] } else { &[""] };
            let pairs = sizes('#')
                .iter()
                .flat_map(move |&first| sizes('%').iter().map(move |&second| (first, second)));
            pairs.map(move |(first, second)| {
                let sized = |text: &str| text.replace('#', first).replace('%', second);
                let (dream, note) = match first {
                    "" => (dream.into(), note),
                    _ if first == second => (sized(&dream.replace("x%", "")), ""),
                    _ => (sized(dream), note),
                };
                Spelling { foreign: sized(word), dream, note }
            })
        })
    })
}

pub fn spelling(place: Place, word: &str) -> Option<Spelling> {
    spellings(place).find(|spelling| spelling.foreign == word)
}
