// Each has the name of its primitive. Signed integers wrap, which in C++ only unsigned ones do.

//: add
__device__ __forceinline__ int add(int x, int y) { return (unsigned)x + (unsigned)y; }

//: subtract
__device__ __forceinline__ int subtract(int x, int y) { return (unsigned)x - (unsigned)y; }

//: multiply
__device__ __forceinline__ int multiply(int x, int y) { return (unsigned)x * (unsigned)y; }

//: shift_left
__device__ __forceinline__ int shift_left(int x, int count) { return (unsigned)x << count; }

//: negate
__device__ __forceinline__ int negate(int x) { return 0u - (unsigned)x; }

//: long_negate
__device__ __forceinline__ long long long_negate(long long x) { return 0ull - (unsigned long long)x; }

//: abs
__device__ __forceinline__ int abs(int x) { return x < 0 ? dream::negate(x) : x; }
__device__ __forceinline__ long long abs(long long x) { return x < 0 ? dream::long_negate(x) : x; }
__device__ __forceinline__ float abs(float x) { return fabsf(x); }
__device__ __forceinline__ double abs(double x) { return fabs(x); }

//: min
// Of floats, it passes over NaN.
template <typename T> __device__ __forceinline__ T min(T x, T y) { return ::min(x, y); }

//: max
// Of floats, it passes over NaN.
template <typename T> __device__ __forceinline__ T max(T x, T y) { return ::max(x, y); }

//: fma
template <typename T> __device__ __forceinline__ T fma(T x, T y, T z) { return ::fma(x, y, z); }

//: floor
template <typename T> __device__ __forceinline__ T floor(T x) { return ::floor(x); }

//: ceil
template <typename T> __device__ __forceinline__ T ceil(T x) { return ::ceil(x); }

//: round
// Ties go to even.
template <typename T> __device__ __forceinline__ T round(T x) { return ::rint(x); }

//: trunc
template <typename T> __device__ __forceinline__ T trunc(T x) { return ::trunc(x); }

//: sqrt
__device__ __forceinline__ double sqrt(double x) { return ::sqrt(x); }
// Within one unit in the last place.
__device__ __forceinline__ float sqrt(float x) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

//: divide
// Within two units in the last place, as on other GPUs. Rounding correctly would take a branch and a call.
__device__ __forceinline__ float divide(float x, float y) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

//: fast_exp2
__device__ __forceinline__ float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

//: fast_log2
__device__ __forceinline__ float fast_log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

//: fast_reciprocal
__device__ __forceinline__ float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

//: rsqrt
__device__ __forceinline__ float rsqrt(float x) { return rsqrtf(x); }

//: exp2
__device__ __forceinline__ float exp2(float x) { return exp2f(x); }
