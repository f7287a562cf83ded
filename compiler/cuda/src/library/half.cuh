// float16, in PTX: NVRTC comes without cuda_fp16.h.

//: half
struct half {
    unsigned short bits;
};

//: to_float
__device__ __forceinline__ float to_float(dream::half x) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
    return result;
}

//: to_half
__device__ __forceinline__ dream::half to_half(float x) {
    dream::half result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
    return result;
}

//: pack_halves
__device__ __forceinline__ unsigned pack_halves(dream::half low, dream::half high) {
    unsigned result;
    asm("mov.b32 %0, {%1, %2};" : "=r"(result) : "h"(low.bits), "h"(high.bits));
    return result;
}

//: half_negate
__device__ __forceinline__ dream::half half_negate(dream::half x) {
    asm("neg.f16 %0, %0;" : "+h"(x.bits));
    return x;
}

//: half_abs
__device__ __forceinline__ dream::half half_abs(dream::half x) {
    asm("abs.f16 %0, %0;" : "+h"(x.bits));
    return x;
}

//: half_add
__device__ __forceinline__ dream::half half_add(dream::half x, dream::half y) {
    asm("add.rn.f16 %0, %0, %1;" : "+h"(x.bits) : "h"(y.bits));
    return x;
}

//: half_subtract
__device__ __forceinline__ dream::half half_subtract(dream::half x, dream::half y) {
    asm("sub.rn.f16 %0, %0, %1;" : "+h"(x.bits) : "h"(y.bits));
    return x;
}

//: half_multiply
__device__ __forceinline__ dream::half half_multiply(dream::half x, dream::half y) {
    asm("mul.rn.f16 %0, %0, %1;" : "+h"(x.bits) : "h"(y.bits));
    return x;
}

//: half_fma
__device__ __forceinline__ dream::half half_fma(dream::half x, dream::half y, dream::half z) {
    asm("fma.rn.f16 %0, %0, %1, %2;" : "+h"(x.bits) : "h"(y.bits), "h"(z.bits));
    return x;
}

//: half_min
__device__ __forceinline__ dream::half half_min(dream::half x, dream::half y) {
#if __CUDA_ARCH__ >= 800
    asm("min.f16 %0, %0, %1;" : "+h"(x.bits) : "h"(y.bits));
    return x;
#else
    return dream::to_half(fminf(dream::to_float(x), dream::to_float(y)));
#endif
}

//: half_max
__device__ __forceinline__ dream::half half_max(dream::half x, dream::half y) {
#if __CUDA_ARCH__ >= 800
    asm("max.f16 %0, %0, %1;" : "+h"(x.bits) : "h"(y.bits));
    return x;
#else
    return dream::to_half(fmaxf(dream::to_float(x), dream::to_float(y)));
#endif
}
