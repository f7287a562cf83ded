// A loop of products whose factors pass through shared memory in stages. It needs sm_90a.
//
// A stage has 64 terms of both factors, in rows of 128 bytes whose chunks of 16 are swizzled, as `wgmma` reads them. A row
// is the terms of one line, or else one term of 64 lines.

//: factor
// The tile of step `k` starts at `offset + k * step`.
struct factor {
    const void* values;
    int length, offset, stride, step;
};

//: copy_chunk
// Starts to copy eight halves, from `line` and `term` on. Those outside the buffer, or past the last step, are zeros.
// A chunk that `is_whole` starts at a multiple of eight, and lies all inside the buffer or all outside.
template <bool along_terms, int terms>
__device__ __forceinline__ void copy_chunk(
    unsigned to, const dream::factor& from, bool is_whole, int steps, int first, int line, int term) {
    const unsigned step = first + term / terms, within = term % terms, stride = from.stride;
    const unsigned at = from.offset + step * from.step + (along_terms ? line * stride + within : within * stride + line);
    const unsigned length = step < (unsigned)steps ? from.length : 0;
    const unsigned short* const values = (const unsigned short*)from.values;
    if (is_whole || (at % 8 == 0 && length - at - 1 >= 7)) {
        asm volatile("{ .reg .pred is_outside; setp.ge.u32 is_outside, %2, %3;"
                     "cp.async.cg.shared.global [%0], [%1], 16, is_outside; }"
                     :: "r"(to), "l"(values + at), "r"(at), "r"(length) : "memory");
    } else {
#pragma unroll 1
        for (unsigned k = 0; k < 8; ++k) {
            const unsigned short half = at + k < length ? values[at + k] : 0;
            asm volatile("st.shared.u16 [%0], %1;" :: "r"(to + 2 * k), "h"(half) : "memory");
        }
    }
}

//: swizzled
__device__ __forceinline__ unsigned swizzled(unsigned row, unsigned chunk) { return 128 * row + 16 * (chunk ^ row % 8); }

//: stream_products
// `multiply` starts the products of the stage whose factors lie at the two addresses, as one group.
template <bool left_along_terms, bool right_along_terms, int bands, int columns, int terms, int stages, int threads,
          typename F>
__device__ __forceinline__ void stream_products(
    void* memory, unsigned thread, int steps, const dream::factor left, const dream::factor right, F multiply) {
    static_assert(8 * columns % threads == 0, "the threads share the right factor evenly");
    constexpr int lefts = threads / 2 * bands * 128, stage = lefts + columns * 128;
    const unsigned start = ((unsigned)__cvta_generic_to_shared(memory) + 1023) & ~1023u;
    const unsigned lane = thread % 32, warp = thread / 32 % 4;
    // The compiler keeps a descriptor in its own registers only if it sees that a warp agrees on it.
    const unsigned own = __shfl_sync(0xffffffffu, thread / 128, 0) * bands * 8192;
    steps = ::max(steps, 0);
    const int rounds = (steps + (64u / terms - 1)) / (64 / terms);
    const bool are_whole = (left.length | left.offset | left.stride | left.step | right.length | right.offset | right.stride | right.step) % 8 == 0;
    auto copy_all = [&](int first, unsigned to, bool is_whole) {
#pragma unroll
        for (int k = 0; k < 4 * bands; ++k) {
            const unsigned row = left_along_terms ? lane / 8 + k % 4 * 4 : lane / 2 + k % 4 * 16;
            const unsigned chunk = left_along_terms ? lane % 8 : lane % 2;
            const unsigned place = left_along_terms ? dream::swizzled(16 * warp + row, chunk) : dream::swizzled(row, 2 * warp + chunk);
            dream::copy_chunk<left_along_terms, terms>(
                to + own + k / 4 * 8192 + place, left, is_whole, steps, first,
                k / 4 * 16 + (left_along_terms ? row : 8 * chunk), left_along_terms ? 8 * chunk : row);
        }
#pragma unroll
        for (int k = 0; k < 8 * columns / threads; ++k) {
            const unsigned rows = k * (threads / 8), row = rows % 64 + thread / 8, chunk = thread % 8;
            dream::copy_chunk<right_along_terms, terms>(
                to + lefts + 128 * rows + dream::swizzled(thread / 8, chunk), right, is_whole, steps, first,
                rows / 64 * 64 + (right_along_terms ? row : 8 * chunk), right_along_terms ? 8 * chunk : row);
        }
    };
    auto copy = [&](int round, unsigned to) {
        if (round < rounds) {
            if (are_whole) copy_all(round * (64 / terms), to, true);
            else copy_all(round * (64 / terms), to, false);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };
    // Two stages are being multiplied while the others fill.
    constexpr int ahead = stages - 2;
    __syncthreads();
#pragma unroll
    for (int round = 0; round < ahead; ++round) copy(round, start + round * stage);
    unsigned ready = 0, vacant = ahead;
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
        asm volatile("cp.async.wait_group %0;" :: "n"(ahead - 1) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        multiply(start + ready * stage + own, start + ready * stage + lefts);
        copy(round + ahead, start + vacant * stage);
        asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
        ready = ready + 1 == stages ? 0 : ready + 1;
        vacant = vacant + 1 == stages ? 0 : vacant + 1;
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}
