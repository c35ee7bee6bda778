/* What the processor and the compiler offer. */
#ifndef NNET_MACHINE_H
#define NNET_MACHINE_H

#include "leaves.h"

#ifdef _OPENMP
#include <omp.h>
#define HAS_OPENMP 1
static inline int thread_number(void) { return omp_get_thread_num(); }
#else
#define HAS_OPENMP 0
static inline int thread_number(void) { return 0; }
#endif

/* Products of integers. All is zero where an instruction set has none. */
typedef struct {
    Multiplier multiply_pairs, multiply_bytes;
    float pair_speed, byte_speed; /* as multiples of float32's */
    int sums_bytes_in_16_bits;    /* four terms at a time, which limits the weights */
} Integers;

typedef struct {
    const char *name;
    const Leaves *leaves;
    Integers integers;
} InstructionSet;

#if defined(__x86_64__)
#include <cpuid.h>

/* A bit of CPUID's list of extended features, for those that older compilers cannot name. */
enum { EAX, EBX, ECX };
static inline int has_feature(unsigned page, int word, int bit) {
    unsigned words[4] = {0};
    __get_cpuid_count(7, page, words, words + 1, words + 2, words + 3);
    return words[word] >> bit & 1;
}

/* Before Skylake, which brought CLFLUSHOPT, and Zen 3, which brought VAES, only one of a core's
 * units multiplied 16-bit integers. */
static inline int multiplies_pairs_quickly(void) {
    return __builtin_cpu_is("intel") ? has_feature(0, EBX, 23) : has_feature(0, ECX, 9);
}

static inline Integers by_vnni(const Leaves *leaves) {
    return (Integers){leaves->multiply_pairs_by_vnni, leaves->multiply_bytes_by_vnni, 2, 4, 0};
}

static inline Integers by_avx2(void) {
    const int is_quick = multiplies_pairs_quickly();
    return (Integers){nnet_avx2.multiply_pairs, nnet_avx2.multiply_bytes, is_quick ? 1.5f : 1,
                      is_quick ? 2.1f : 1.3f, 1};
}
#endif

/* Fills `found` with the instruction sets that can run here, best first, and counts them. */
static inline int supported_sets(InstructionSet found[4]) {
    const Integers none = {0};
    int count = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
        Integers integers = has_feature(0, ECX, 11) ? by_vnni(&nnet_avx512) : none;
        found[count++] = (InstructionSet){"avx512", &nnet_avx512, integers};
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (has_feature(1, EAX, 4) && nnet_avx2.multiply_pairs_by_vnni)
            found[count++] = (InstructionSet){"avxvnni", &nnet_avx2, by_vnni(&nnet_avx2)};
        found[count++] = (InstructionSet){"avx2", &nnet_avx2, by_avx2()};
    }
#endif
    found[count++] = (InstructionSet){nnet_baseline.name, &nnet_baseline, none};
    return count;
}

/* A range of tasks in one word: its first in the low half, and its end in the high half. Its owner
 * takes from the front and other threads from the back. Returns the task, or -1 if none is left. */
static inline ptrdiff_t take_task(uint64_t *range, int from_front) {
    uint64_t seen = __atomic_load_n(range, __ATOMIC_RELAXED), left;
    do {
        if ((uint32_t)seen == seen >> 32) return -1;
        left = from_front ? seen + 1 : seen - ((uint64_t)1 << 32);
    } while (!__atomic_compare_exchange_n(range, &seen, left, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return from_front ? (uint32_t)seen : left >> 32;
}

/* Denormal numbers can cost a hundred cycles each, and decaying momenta are full of them. */
#if defined(__x86_64__)
#include <xmmintrin.h>
#define FLUSH_BITS 0x8040
static inline uint64_t float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
#define FLUSH_BITS (1 << 24)
static inline uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#define FLUSH_BITS 0
static inline uint64_t float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) { (void)mode; }
#endif

/* Makes this thread treat denormals as zero, and returns the mode to restore. */
static inline uint64_t flush_denormals(void) {
    uint64_t mode = float_mode();
    set_float_mode(mode | FLUSH_BITS);
    return mode;
}

#endif
