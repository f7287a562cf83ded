// All pairs of bodies, staged through shared memory. Each pair counts twice in the total, so a body's gradient is twice
// that of its own potential, and no thread adds to another's.

constexpr int THREADS = 128;

// The slope of the field at this thread's body, and then the field.
template <bool has_slope> __device__ float4 field(const float4* bodies, int count, float4 own) {
    __shared__ float4 staged[THREADS];
    float4 sums = {};
    for (int first = 0; first < count; first += THREADS) {
        __syncthreads();
        staged[threadIdx.x] = first + threadIdx.x < count ? bodies[first + threadIdx.x] : float4{};
        __syncthreads();
#pragma unroll 16
        for (const float4& other : staged) {
            const float3 way = {other.x - own.x, other.y - own.y, other.z - own.z};
            const float nearness = rsqrtf(way.x * way.x + way.y * way.y + way.z * way.z + 0.01f);
            sums.w += other.w * nearness;
            if (has_slope) {
                const float pull = other.w * nearness * (nearness * nearness);
                sums = {sums.x + pull * way.x, sums.y + pull * way.y, sums.z + pull * way.z, sums.w};
            }
        }
    }
    return sums;
}

extern "C" __global__ void potentials(const float4* bodies, float* out, int count) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    const float4 own = bodies[min(i, count - 1)], sums = field<false>(bodies, count, own);
    if (i < count) out[i] = own.w * sums.w;
}

extern "C" __global__ void gradient(const float4* bodies, float4* out, int count) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    const float4 own = bodies[min(i, count - 1)], sums = field<true>(bodies, count, own);
    if (i < count) out[i] = {2 * own.w * sums.x, 2 * own.w * sums.y, 2 * own.w * sums.z, 2 * sums.w};
}
