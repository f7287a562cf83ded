// Tiles of 16 by 16 on tensor cores, in PTX. They need sm_75.

//: pair_half
__device__ __forceinline__ dream::half pair_half(unsigned pair, int which) {
    dream::half low, high;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(low.bits), "=h"(high.bits) : "r"(pair));
    return which == 0 ? low : high;
}

//: pair_narrow
__device__ __forceinline__ unsigned pair_narrow(float low, float high) {
#if __CUDA_ARCH__ >= 800
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return dream::pack_halves(dream::to_half(low), dream::to_half(high));
#endif
}

//: pair_add
__device__ __forceinline__ unsigned pair_add(unsigned x, unsigned y) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
}

//: pair_subtract
__device__ __forceinline__ unsigned pair_subtract(unsigned x, unsigned y) {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
}

//: pair_multiply
__device__ __forceinline__ unsigned pair_multiply(unsigned x, unsigned y) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
}

//: pair_float
__device__ __forceinline__ float pair_float(unsigned pair, int which) {
    return dream::to_float(dream::pair_half(pair, which));
}

//: pair_min
__device__ __forceinline__ unsigned pair_min(unsigned x, unsigned y) {
#if __CUDA_ARCH__ >= 800
    asm("min.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
#else
    return dream::pair_narrow(fminf(dream::pair_float(x, 0), dream::pair_float(y, 0)),
                              fminf(dream::pair_float(x, 1), dream::pair_float(y, 1)));
#endif
}

//: pair_max
__device__ __forceinline__ unsigned pair_max(unsigned x, unsigned y) {
#if __CUDA_ARCH__ >= 800
    asm("max.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
#else
    return dream::pair_narrow(fmaxf(dream::pair_float(x, 0), dream::pair_float(y, 0)),
                              fmaxf(dream::pair_float(x, 1), dream::pair_float(y, 1)));
#endif
}

//: half_tile
// A tile is four blocks of 8 by 8, down its left side and then its right. Of each, lane 4g + t holds
// cells 2t and 2t + 1 of row g; or of column g, in the right operand of a product.
struct half_tile {
    unsigned pairs[4];
};

//: float_tile
// Held as the left operand of a product is.
struct float_tile {
    float cells[8];
};

//: tile_line
// Where line `line` of a tile's block starts. A line is a row, or a column if `by_columns`.
template <bool by_columns, int cell_bytes, typename T>
__device__ __forceinline__ char* tile_line(const T* corner, int stride, int block, int line) {
    const int lines = by_columns ? block / 2 : block % 2, along = by_columns ? block % 2 : block / 2;
    return (char*)(corner + (8 * lines + line) * stride) + 8 * along * cell_bytes;
}

//: tile_transpose
__device__ __forceinline__ unsigned tile_transpose(unsigned block) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(block));
    return block;
}

//: load_half_tile
template <bool by_columns, bool is_right, typename T>
__device__ __forceinline__ dream::half_tile load_half_tile(const T* corner, int stride) {
    const int lane = threadIdx.x % 32;
    dream::half_tile tile;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const unsigned pair = ((const unsigned*)dream::tile_line<by_columns, 2>(corner, stride, i, lane / 4))[lane % 4];
        tile.pairs[i] = by_columns == is_right ? pair : dream::tile_transpose(pair);
    }
    return tile;
}

//: load_shared_half_tile
template <bool by_columns, bool is_right, typename T>
__device__ __forceinline__ dream::half_tile load_shared_half_tile(const T* corner, int stride) {
    const int lane = threadIdx.x % 32;
    const unsigned line = __cvta_generic_to_shared(dream::tile_line<by_columns, 2>(corner, stride, lane / 8, lane % 8));
    unsigned a, b, c, d;
    if (by_columns == is_right) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(line) : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(line) : "memory");
    }
    return {{a, b, c, d}};
}

//: store_half_tile
template <bool by_columns, bool is_right, typename T>
__device__ __forceinline__ void store_half_tile(T* corner, int stride, dream::half_tile tile) {
    const int lane = threadIdx.x % 32;
    unsigned* const p = tile.pairs;
#pragma unroll
    for (int i = 0; i < 4; ++i) p[i] = by_columns == is_right ? p[i] : dream::tile_transpose(p[i]);
    // Four lanes trade pairs until each has a whole line of one block, so that memory gets whole sectors.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int bit = 1 << i / 2, low = bit == 1 ? i % 2 * 2 : i % 2;
        const unsigned got = __shfl_xor_sync(0xffffffffu, lane & bit ? p[low] : p[low + bit], bit);
        p[low] = lane & bit ? got : p[low];
        p[low + bit] = lane & bit ? p[low + bit] : got;
    }
    *(uint4*)dream::tile_line<by_columns, 2>(corner, stride, lane % 4, lane / 4) = {p[0], p[1], p[2], p[3]};
}

//: float_tile_cell
template <bool by_columns, typename T>
__device__ __forceinline__ float* float_tile_cell(const T* corner, int stride, int cell) {
    const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2 + cell % 2;
    const int line = by_columns ? column : row, along = by_columns ? row : column;
    return (float*)dream::tile_line<by_columns, 4>(corner, stride, cell / 2, line) + along;
}

//: load_float_tile
template <bool by_columns, typename T>
__device__ __forceinline__ dream::float_tile load_float_tile(const T* corner, int stride) {
    dream::float_tile tile;
#pragma unroll
    for (int i = 0; i < 8; ++i) tile.cells[i] = *dream::float_tile_cell<by_columns>(corner, stride, i);
    return tile;
}

//: store_float_tile
template <bool by_columns, typename T>
__device__ __forceinline__ void store_float_tile(T* corner, int stride, dream::float_tile tile) {
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
        float* const first = dream::float_tile_cell<by_columns>(corner, stride, i);
        if (by_columns) {
            *first = tile.cells[i];
            *dream::float_tile_cell<by_columns>(corner, stride, i + 1) = tile.cells[i + 1];
        } else {
            *(float2*)first = {tile.cells[i], tile.cells[i + 1]};
        }
    }
}

//: float_side_multiply_add
// One side of a tile, eight columns wide. A loop over the two would double the time that a network takes to compile.
template <int side>
__device__ __forceinline__ void float_side_multiply_add(dream::half_tile left, dream::half_tile right, dream::float_tile& sum) {
    const unsigned *a = left.pairs, *b = right.pairs + 2 * side;
    float* const c = sum.cells + 4 * side;
    asm volatile(
#if __CUDA_ARCH__ >= 800
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
#else
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
#endif
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

//: float_tile_multiply_add
__device__ __forceinline__ dream::float_tile float_tile_multiply_add(
    dream::half_tile left, dream::half_tile right, dream::float_tile sum) {
    dream::float_side_multiply_add<0>(left, right, sum);
    dream::float_side_multiply_add<1>(left, right, sum);
    return sum;
}

//: half_tile_multiply_add
__device__ __forceinline__ dream::half_tile half_tile_multiply_add(
    dream::half_tile left, dream::half_tile right, dream::half_tile sum) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        const unsigned *a = left.pairs, *b = right.pairs + 2 * side;
        unsigned* const c = sum.pairs + 2 * side;
        asm volatile(
#if __CUDA_ARCH__ >= 800
            "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};"
#else
            "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3}, {%6}, {%0,%1};"
            "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0,%1}, {%4,%5}, {%7}, {%0,%1};"
#endif
            : "+r"(c[0]), "+r"(c[1])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    }
    return sum;
}

//: half_tile_add
__device__ __forceinline__ dream::half_tile half_tile_add(dream::half_tile x, dream::half_tile y) {
#pragma unroll
    for (int i = 0; i < 4; ++i) x.pairs[i] = dream::pair_add(x.pairs[i], y.pairs[i]);
    return x;
}

//: float_tile_add
__device__ __forceinline__ dream::float_tile float_tile_add(dream::float_tile x, dream::float_tile y) {
#pragma unroll
    for (int i = 0; i < 8; ++i) x.cells[i] += y.cells[i];
    return x;
}

//: half_tile_scale
__device__ __forceinline__ dream::half_tile half_tile_scale(dream::half_tile x, dream::half factor) {
#pragma unroll
    for (int i = 0; i < 4; ++i) x.pairs[i] = dream::pair_multiply(x.pairs[i], dream::pack_halves(factor, factor));
    return x;
}

//: float_tile_scale
__device__ __forceinline__ dream::float_tile float_tile_scale(dream::float_tile x, float factor) {
#pragma unroll
    for (int i = 0; i < 8; ++i) x.cells[i] *= factor;
    return x;
}

//: to_half_tile
__device__ __forceinline__ dream::half_tile to_half_tile(dream::float_tile x) {
    dream::half_tile tile;
#pragma unroll
    for (int i = 0; i < 4; ++i) tile.pairs[i] = dream::pair_narrow(x.cells[2 * i], x.cells[2 * i + 1]);
    return tile;
}

//: to_float_tile
__device__ __forceinline__ dream::float_tile to_float_tile(dream::half_tile x) {
    dream::float_tile tile;
#pragma unroll
    for (int i = 0; i < 8; ++i) tile.cells[i] = dream::pair_float(x.pairs[i / 2], i % 2);
    return tile;
}
