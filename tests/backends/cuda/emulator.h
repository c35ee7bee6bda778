// Lets a C++ compiler build the kernels: CUDA's built-ins, and a twin of each PTX instruction.
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)

struct Dimensions {
    unsigned x, y, z;
};

extern "C" {
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
void sync_warp();
float *warp_exchange();  // 192 floats; calls alternate between two such
void *shared_memory();
void defer_copy(float *to, const float *from, int floats, bool present);
void close_copy_group();
void finish_copy_groups(int pending);
}

#ifdef __CUDA_ARCH__
#define expf __builtin_expf
#define expm1f __builtin_expm1f
#define fabsf __builtin_fabsf
#define fmaxf __builtin_fmaxf
#define log1pf __builtin_log1pf
#define logf __builtin_logf
#define sqrt __builtin_sqrt
#define sqrtf __builtin_sqrtf
#define tanhf __builtin_tanhf

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

inline float __shfl_xor_sync(unsigned, float value, int mask) {
    float *lanes = warp_exchange();
    lanes[threadIdx.x % 32] = value;
    sync_warp();
    return lanes[threadIdx.x % 32 ^ mask];
}

#if __CUDA_ARCH__ >= 800
template <int V> void start_copy(float *to, const float *from, bool present) {
    defer_copy(to, from, V, present);
}
inline void group_copies() { close_copy_group(); }
template <int PENDING> void await_copies() { finish_copy_groups(PENDING); }

inline unsigned round_to_tf32(float value) {
    return value != value ? 0x7FFFFFFF : __builtin_bit_cast(unsigned, value) + 0x1000 & ~0x1FFF;
}

// The strides are those of ALayout, BLayout and CLayout in CUTLASS's
// MMA_Traits<SM80_16x8x8_F32TF32TF32F32_TN>, which index column-major (M, K), (N, K) and (M, N).
inline void multiply_tf32(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    float *A = warp_exchange(), *B = A + 128;
    int minor = threadIdx.x % 4, major = threadIdx.x % 32 / 4;
    for (int v = 0; v < 4; v++)
        A[16 * minor + major + 8 * (v % 2) + 64 * (v / 2)] = __uint_as_float(a[v] & ~0x1FFF);
    for (int v = 0; v < 2; v++) B[8 * minor + major + 32 * v] = __uint_as_float(b[v] & ~0x1FFF);
    sync_warp();
    for (int v = 0; v < 4; v++) {
        int index = 32 * minor + major + 16 * (v % 2) + 8 * (v / 2);
        float sum = c[v];
        for (int k = 0; k < 8; k++) sum += A[index % 16 + 16 * k] * B[index / 16 + 8 * k];
        c[v] = sum;
    }
}
#endif

// Tells Python a kernel's parameters, as the compiler names them, and calls it with their values.
template <class T> const char *type_name() { return __PRETTY_FUNCTION__; }

template <class... Parameters> int describe(void (*)(Parameters...), const char **names, int *sizes) {
    int count = 0;
    ((names[count] = type_name<Parameters>(), sizes[count++] = sizeof(Parameters)), ...);
    return count;
}

template <class... Parameters> void call(void (*kernel)(Parameters...), void **values) {
    struct InOrder {  // braces fix the order in which arguments are worked out
        InOrder(void (*kernel)(Parameters...), Parameters... arguments) { kernel(arguments...); }
    };
    InOrder{kernel, *static_cast<Parameters *>(*values++)...};
}
#endif
