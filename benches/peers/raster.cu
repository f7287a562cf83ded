// The rasteriser of raster.dream, and its reverse by the method of Kerbl et al. and gsplat. The forward pass notes each
// pixel's last splat. The reverse walks back from there, recovers the transmittance by dividing, and sums over each warp.
constexpr int TILE = 16, BATCH = TILE * TILE;

struct alignas(16) Splat {
    float a, b, c, opacity, red, green, blue, x, y;
};

struct Batch {
    int ids[BATCH];
    float4 shapes[BATCH], colours[BATCH];
    float2 centres[BATCH];

    __device__ void stage(int at, int id, const Splat& it) {
        ids[at] = id;
        shapes[at] = {it.a, it.b, it.c, it.opacity};
        colours[at] = {it.red, it.green, it.blue, 0};
        centres[at] = {it.x, it.y};
    }
};

struct Pixel {
    int lane = threadIdx.y * TILE + threadIdx.x, tile = blockIdx.y * gridDim.x + blockIdx.x;
    int column = blockIdx.x * TILE + threadIdx.x, row = blockIdx.y * TILE + threadIdx.y;
    int index = row * gridDim.x * TILE + column;
    float x = column + 0.5f, y = row + 0.5f;
};

__device__ float bell(float4 shape, float dx, float dy) {
    return __expf(-0.5f * (shape.x * dx * dx + shape.z * dy * dy) - shape.y * dx * dy);
}

extern "C" __global__ void __launch_bounds__(BATCH)
forward(const Splat* __restrict__ splats, const int* __restrict__ order, const int* __restrict__ starts, float4* picture, int* ends) {
    __shared__ Batch batch;
    const Pixel pixel;
    float4 sum = {0, 0, 0, 1};
    int end = starts[pixel.tile + 1], own_end = starts[pixel.tile];
    bool is_opaque = false;
    for (int first = own_end; first < end && !__syncthreads_and(is_opaque); first += BATCH) {
        if (first + pixel.lane < end) {
            int id = order[first + pixel.lane];
            batch.stage(pixel.lane, id, splats[id]);
        }
        __syncthreads();
        for (int k = 0, count = min(BATCH, end - first); k < count && !is_opaque; k++) {
            float4 shape = batch.shapes[k];
            float alpha = fminf(0.99f, shape.w * bell(shape, batch.centres[k].x - pixel.x, batch.centres[k].y - pixel.y));
            if (alpha < 1.0f / 255) continue;
            float4 colour = batch.colours[k];
            float share = alpha * sum.w;
            sum = {sum.x + colour.x * share, sum.y + colour.y * share, sum.z + colour.z * share, sum.w * (1 - alpha)};
            own_end = first + k + 1;
            is_opaque = sum.w < 1e-4f;
        }
    }
    picture[pixel.index] = sum;
    ends[pixel.index] = own_end;
}

extern "C" __global__ void __launch_bounds__(BATCH)
reverse(const Splat* __restrict__ splats, const int* __restrict__ order, const int* __restrict__ starts, const float4* __restrict__ picture,
        const int* __restrict__ ends, const float4* __restrict__ seeds, Splat* slopes) {
    __shared__ Batch batch;
    const Pixel pixel;
    const float4 seed = seeds[pixel.index];
    const int start = starts[pixel.tile], own_end = ends[pixel.index], warp_end = __reduce_max_sync(~0u, own_end);
    float through = picture[pixel.index].w, behind = through * seed.w;
    for (int last = starts[pixel.tile + 1] - 1; last >= start; last -= BATCH) {
        if (__syncthreads_and(own_end <= last + 1 - BATCH)) continue;
        if (last - pixel.lane >= start) {
            int id = order[last - pixel.lane];
            batch.stage(pixel.lane, id, splats[id]);
        }
        __syncthreads();
        for (int k = max(0, last + 1 - warp_end), count = min(BATCH, last + 1 - start); k < count; k++) {
            float4 shape = batch.shapes[k];
            float dx = batch.centres[k].x - pixel.x, dy = batch.centres[k].y - pixel.y, height = bell(shape, dx, dy);
            float alpha = fminf(0.99f, shape.w * height);
            bool counts = last - k < own_end && alpha >= 1.0f / 255;
            if (!__any_sync(~0u, counts)) continue;
            float terms[9] = {};
            if (counts) {
                float4 colour = batch.colours[k];
                float undo = __fdividef(1, 1 - alpha), lit = colour.x * seed.x + colour.y * seed.y + colour.z * seed.z;
                through *= undo;
                float share = alpha * through, along_alpha = lit * through - behind * undo;
                behind += lit * share;
                terms[4] = share * seed.x, terms[5] = share * seed.y, terms[6] = share * seed.z;
                if (alpha < 0.99f) {
                    float along_power = -alpha * along_alpha;
                    terms[0] = 0.5f * along_power * dx * dx, terms[1] = along_power * dx * dy, terms[2] = 0.5f * along_power * dy * dy;
                    terms[3] = height * along_alpha;
                    terms[7] = along_power * (shape.x * dx + shape.y * dy), terms[8] = along_power * (shape.y * dx + shape.z * dy);
                }
            }
#pragma unroll
            for (int term = 0; term < 9; term++) {
#pragma unroll
                for (int apart = 16; apart > 0; apart /= 2) terms[term] += __shfl_xor_sync(~0u, terms[term], apart);
            }
            if (pixel.lane % 32 == 0) {
#pragma unroll
                for (int term = 0; term < 9; term++) atomicAdd(&slopes[batch.ids[k]].a + term, terms[term]);
            }
        }
    }
}
