// Subgroup operations. `lanes` has a bit for each thread of the warp that takes part, and all of those
// must make the call.

//: local_index
__device__ __forceinline__ unsigned local_index() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

//: lane
__device__ __forceinline__ unsigned lane() {
    unsigned lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

//: stays
// Takes the threads that leave a loop out of its lanes.
__device__ __forceinline__ bool stays(unsigned& lanes, bool condition) {
    lanes = __ballot_sync(lanes, condition);
    return condition;
}

//: lane_before
// The nearest of `lanes` below this thread's, or -1.
__device__ __forceinline__ int lane_before(unsigned lanes) {
    return 31 - __clz(lanes & ((1u << dream::lane()) - 1u));
}

//: scan
// Combines this thread's value with those of all lower lanes. Each round doubles a thread's reach.
template <typename T, typename Combine> __device__ __forceinline__ T scan(unsigned lanes, T x, Combine combine) {
    if (lanes == 0xffffffffu) {
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            const T lower = __shfl_up_sync(0xffffffffu, x, distance);
            if (dream::lane() >= distance) x = combine(lower, x);
        }
        return x;
    }
    int next = dream::lane_before(lanes);
#pragma unroll 1
    for (int reach = 1; reach < __popc(lanes); reach *= 2) {
        const int source = next < 0 ? dream::lane() : next;
        const T lower = __shfl_sync(lanes, x, source);
        if (next >= 0) x = combine(lower, x);
        next = __shfl_sync(lanes, next, source);
    }
    return x;
}

//: reduce
template <typename T, typename Combine> __device__ __forceinline__ T reduce(unsigned lanes, T x, Combine combine) {
    if (lanes != 0xffffffffu) return __shfl_sync(lanes, dream::scan(lanes, x, combine), 31 - __clz(lanes));
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) x = combine(x, __shfl_xor_sync(0xffffffffu, x, distance));
    return x;
}

//: plus
struct plus {
    __device__ __forceinline__ int operator()(int x, int y) const { return dream::add(x, y); }
    template <typename T> __device__ __forceinline__ T operator()(T x, T y) const { return x + y; }
};

//: subgroup_add
template <typename T> __device__ __forceinline__ T subgroup_add(unsigned lanes, T x) {
    return dream::reduce(lanes, x, dream::plus());
}
#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ int subgroup_add(unsigned lanes, int x) { return __reduce_add_sync(lanes, x); }
__device__ __forceinline__ unsigned subgroup_add(unsigned lanes, unsigned x) { return __reduce_add_sync(lanes, x); }
#endif

//: subgroup_min
template <typename T> __device__ __forceinline__ T subgroup_min(unsigned lanes, T x) {
    return dream::reduce(lanes, x, [](T x, T y) { return dream::min(x, y); });
}
#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ int subgroup_min(unsigned lanes, int x) { return __reduce_min_sync(lanes, x); }
__device__ __forceinline__ unsigned subgroup_min(unsigned lanes, unsigned x) { return __reduce_min_sync(lanes, x); }
#endif

//: subgroup_max
template <typename T> __device__ __forceinline__ T subgroup_max(unsigned lanes, T x) {
    return dream::reduce(lanes, x, [](T x, T y) { return dream::max(x, y); });
}
#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ int subgroup_max(unsigned lanes, int x) { return __reduce_max_sync(lanes, x); }
__device__ __forceinline__ unsigned subgroup_max(unsigned lanes, unsigned x) { return __reduce_max_sync(lanes, x); }
#endif

//: subgroup_prefix_add
template <typename T> __device__ __forceinline__ T subgroup_prefix_add(unsigned lanes, T x) {
    const int before = dream::lane_before(lanes);
    const T sum = __shfl_sync(lanes, dream::scan(lanes, x, dream::plus()), before < 0 ? dream::lane() : before);
    return before < 0 ? T(0) : sum;
}

//: subgroup_first
template <typename T> __device__ __forceinline__ T subgroup_first(unsigned lanes, T x) {
    return __shfl_sync(lanes, x, __ffs(lanes) - 1);
}
