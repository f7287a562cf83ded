// Vectors as they lie in memory, and atomics.

//: vec2
template <typename T> struct alignas(2 * sizeof(T)) vec2 {
    T x, y;
};

//: vec3
// Only in a struct, whose next field may follow at once. In an array it takes the room of a vec4.
template <typename T> struct vec3 {
    T x, y, z;
};

//: vec4
template <typename T> struct alignas(4 * sizeof(T)) vec4 {
    T x, y, z, w;
};

//: aligned
// Lets the compiler join neighbouring loads.
template <typename T> __device__ __forceinline__ T* aligned(T* at) { return (T*)__builtin_assume_aligned(at, 16); }

//: atomic_load
template <typename T> __device__ __forceinline__ T atomic_load(const T* at) { return *(const volatile T*)at; }

//: atomic_store
template <typename T> __device__ __forceinline__ void atomic_store(T* at, T x) { *(volatile T*)at = x; }

//: atomic_add
template <typename T> __device__ __forceinline__ T atomic_add(T* at, T x) { return atomicAdd(at, x); }

//: atomic_subtract
template <typename T> __device__ __forceinline__ T atomic_subtract(T* at, T x) {
    return atomicAdd(at, (T)(0ull - (unsigned long long)x));
}

//: atomic_min
template <typename T> __device__ __forceinline__ T atomic_min(T* at, T x) { return atomicMin(at, x); }

//: atomic_max
template <typename T> __device__ __forceinline__ T atomic_max(T* at, T x) { return atomicMax(at, x); }

//: rank
// The greater, the more a minimum or a maximum prefers the float with these bits. A NaN comes last.
template <bool least> __device__ __forceinline__ unsigned rank(unsigned bits) {
    unsigned rising = bits ^ (bits >> 31 ? 0xffffffffu : 0x80000000u);
    return (bits & 0x7fffffffu) > 0x7f800000u ? 0u : least ? ~rising : rising;
}

//: atomic_pick
// Against a number, a float without a sign compares as its bits do, and one with a sign as their reverse does.
template <bool least> __device__ __forceinline__ float atomic_pick(float* at, float x) {
    unsigned bits = __float_as_uint(x), found = *(const volatile unsigned*)at;
    while (dream::rank<least>(bits) > dream::rank<least>(found)) {
        if (dream::rank<least>(found) != 0u) {
            if (bits >> 31) found = least ? atomicMax((unsigned*)at, bits) : atomicMin((unsigned*)at, bits);
            else found = least ? atomicMin((int*)at, (int)bits) : atomicMax((int*)at, (int)bits);
            break;
        }
        unsigned expected = found;
        found = atomicCAS((unsigned*)at, expected, bits);
        if (found == expected) break;
    }
    return __uint_as_float(found);
}

//: atomic_and
template <typename T> __device__ __forceinline__ T atomic_and(T* at, T x) { return atomicAnd(at, x); }

//: atomic_or
template <typename T> __device__ __forceinline__ T atomic_or(T* at, T x) { return atomicOr(at, x); }

//: atomic_xor
template <typename T> __device__ __forceinline__ T atomic_xor(T* at, T x) { return atomicXor(at, x); }

//: atomic_exchange
template <typename T> __device__ __forceinline__ T atomic_exchange(T* at, T x) { return atomicExch(at, x); }

//: atomic_exchange_double
__device__ __forceinline__ double atomic_exchange_double(double* at, double x) {
    return __longlong_as_double(atomicExch((unsigned long long*)at, __double_as_longlong(x)));
}

//: atomic_compare_exchange
template <typename T> __device__ __forceinline__ T atomic_compare_exchange(T* at, T expected, T x) {
    return atomicCAS(at, expected, x);
}

//: sample
// `texture` is a cudaTextureObject_t.
__device__ __forceinline__ dream::vec4<float> sample(unsigned long long texture, float u, float v, float level) {
    dream::vec4<float> texel;
    asm("tex.level.2d.v4.f32.f32 {%0, %1, %2, %3}, [%4, {%5, %6}], %7;"
        : "=f"(texel.x), "=f"(texel.y), "=f"(texel.z), "=f"(texel.w)
        : "l"(texture), "f"(u), "f"(v), "f"(level));
    return texel;
}

//: sample_layer
__device__ __forceinline__ dream::vec4<float> sample_layer(
    unsigned long long texture, int layer, float u, float v, float level
) {
    dream::vec4<float> texel;
    asm("tex.level.a2d.v4.f32.f32 {%0, %1, %2, %3}, [%4, {%5, %6, %7, %7}], %8;"
        : "=f"(texel.x), "=f"(texel.y), "=f"(texel.z), "=f"(texel.w)
        : "l"(texture), "r"(layer), "f"(u), "f"(v), "f"(level));
    return texel;
}
