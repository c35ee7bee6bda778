// What the hardware offers. The tests' emulator has a twin of everything under __CUDACC__.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)

enum { WARP = 32, THREADS = 256 };  // the usual block has so many threads

// V neighbouring channels, moved by one instruction.
template <int V> struct alignas(4 * V) Pack {
    float lanes[V];
    DEVICE float &operator[](int i) { return lanes[i]; }
    DEVICE float operator[](int i) const { return lanes[i]; }
};

template <int V> DEVICE Pack<V> load(const float *from) {
    return *reinterpret_cast<const Pack<V> *>(from);
}

template <int V> DEVICE void store(float *to, Pack<V> pack) {
    *reinterpret_cast<Pack<V> *>(to) = pack;
}

template <int V> DEVICE Pack<V> filled(float value) {
    Pack<V> pack;
    EACH(i, V) pack[i] = value;
    return pack;
}

#ifdef __CUDACC__
DEVICE void *shared_memory() {
    extern __shared__ __align__(16) unsigned char memory[];
    return memory;
}
#endif

#if __CUDA_ARCH__ < 800
template <int V> DEVICE void start_copy(float *to, const float *from, bool present) {
    store(to, present ? load<V>(from) : filled<V>(0));
}
DEVICE void group_copies() {}
template <int PENDING> DEVICE void await_copies() {}

#elif defined(__CUDACC__)
// Starts to copy V floats, or zeros, into shared memory. `from` must be valid either way.
template <int V> DEVICE void start_copy(float *to, const float *from, bool present) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :
                 : "r"(unsigned(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(from)),
                   "n"(4 * V), "r"(present ? 4 * V : 0)
                 : "memory");
}

DEVICE void group_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's copies but the latest PENDING groups.
template <int PENDING> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

DEVICE unsigned round_to_tf32(float value) {
    unsigned bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits;
}

// A warp's C (16x8) += A (16x8) * B (8x8). As CUTLASS's SM80_16x8x8_F32TF32TF32F32_TN lays them
// out, lane 4g + t holds:
//   a = A[g][t], A[g + 8][t], A[g][t + 4], A[g + 8][t + 4]
//   b = B[t][g], B[t + 4][g]
//   c = C[g][2t], C[g][2t + 1], C[g + 8][2t], C[g + 8][2t + 1]
DEVICE void multiply_tf32(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif

DEVICE long long global_thread() { return (long long)blockIdx.x * THREADS + threadIdx.x; }

// Adds up the values of threads that are a multiple of `lanes` apart, in a fixed order, for the
// first `lanes` threads. It takes over the shared memory, and needs N doubles of it for each thread.
template <int N> DEVICE void sum_block(double (&values)[N], int lanes) {
    double *own = static_cast<double *>(shared_memory()) + threadIdx.x;
    __syncthreads();
    EACH(i, N) own[i * blockDim.x] = values[i];
    for (int half = blockDim.x / 2; half >= lanes; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) {
            EACH(i, N) own[i * blockDim.x] = values[i] += own[i * blockDim.x + half];
        }
    }
}
