/* Vectors of LANES numbers, and the few operations that C's operators do not cover. */

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4)));

/* Inlined with constant sizes and unrolled, a loop over an array becomes code on registers. */
#define INLINE static inline __attribute__((always_inline))
#if defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

#if LANES == 16
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif LANES == 8
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LANE_NUMBERS 0, 1, 2, 3
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#endif

#if defined(__clang__)
#define SHUFFLE(a, b, order) __builtin_shufflevector(a, b, order)
#else
#define SHUFFLE(a, b, order) __builtin_shuffle(a, b, (ivec){order})
#endif

INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec load(const float *p) { return *(const unaligned_vec *)p; }
INLINE void store(float *p, vec v) { *(unaligned_vec *)p = v; }

/* *sum += a * b. Left to itself, gcc reorders a run of these until sums spill out of registers. */
INLINE void add_product(vec *sum, vec a, vec b) {
#if LANES > 4
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
#else
    *sum += a * b;
#endif
}

INLINE vec choose(ivec mask, vec yes, vec no) {
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

/* Both let a NaN through. */
#if LANES == 16
INLINE vec at_least(vec x, float floor) { return _mm512_max_ps(splat(floor), x); }
INLINE vec at_most(vec x, float ceiling) { return _mm512_min_ps(splat(ceiling), x); }
#elif LANES == 8
INLINE vec at_least(vec x, float floor) { return _mm256_max_ps(splat(floor), x); }
INLINE vec at_most(vec x, float ceiling) { return _mm256_min_ps(splat(ceiling), x); }
#else
INLINE vec at_least(vec x, float floor) { return choose(x < floor, splat(floor), x); }
INLINE vec at_most(vec x, float ceiling) { return choose(x > ceiling, splat(ceiling), x); }
#endif

/* x, of which the compiler then knows nothing. It can neither drop nor fuse arithmetic across this,
 * so all inlined copies of a routine round alike. */
INLINE vec opaque(vec x) {
#if defined(__x86_64__)
    __asm__("" : "+v"(x));
#elif defined(__aarch64__)
    __asm__("" : "+w"(x));
#else
    __asm__("" : "+m"(x));
#endif
    return x;
}

/* The first `lanes` floats, and zeros. Memory past them is not touched. */
INLINE vec load_some(const float *p, int lanes) {
    if (lanes == LANES) return load(p);
#if LANES == 16
    return _mm512_maskz_loadu_ps((1u << lanes) - 1, p);
#elif LANES == 8
    return _mm256_maskload_ps(p, (__m256i)((ivec){LANE_NUMBERS} < lanes));
#else
    return (vec){p[0], lanes > 1 ? p[1] : 0, lanes > 2 ? p[2] : 0, 0};
#endif
}

INLINE void store_some(float *p, vec v, int lanes) {
    if (lanes == LANES) {
        store(p, v);
        return;
    }
#if LANES == 16
    _mm512_mask_storeu_ps(p, (1u << lanes) - 1, v);
#elif LANES == 8
    _mm256_maskstore_ps(p, (__m256i)((ivec){LANE_NUMBERS} < lanes), v);
#else
    p[0] = v[0];
    if (lanes > 1) p[1] = v[1];
    if (lanes > 2) p[2] = v[2];
#endif
}

INLINE ivec load_bytes(const uint8_t *p, int lanes) {
#if LANES == 16
    return (ivec)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((1u << lanes) - 1, p));
#else
#if LANES == 8
    if (lanes == LANES) return (ivec)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p));
#endif
    ivec v = {0};
    for (int i = 0; i < lanes; i++) v[i] = p[i];
    return v;
#endif
}

INLINE void store_bytes(uint8_t *p, ivec v, int lanes) {
#if LANES == 16
    _mm_mask_storeu_epi8(p, (1u << lanes) - 1, _mm512_cvtepi32_epi8((__m512i)v));
#else
#if LANES == 8
    if (lanes == LANES) {
        __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v),
                                        _mm256_extracti128_si256((__m256i)v, 1));
        _mm_storel_epi64((__m128i *)p, _mm_packus_epi16(words, words));
        return;
    }
#endif
    for (int i = 0; i < lanes; i++) p[i] = (uint8_t)v[i];
#endif
}

INLINE vec square_root(vec v) {
    UNROLL for (int i = 0; i < LANES; i++) v[i] = __builtin_sqrtf(v[i]);
    return v;
}

INLINE vec magnitude(vec v) { return (vec)((ivec)v & INT32_MAX); }

/* Both give a NaN if either is one. */
INLINE vec maximum(vec a, vec b) { return choose((a > b) | (a != a), a, b); }
INLINE vec minimum(vec a, vec b) { return choose((a < b) | (a != a), a, b); }

/* The first `lanes` of v, and then `rest`. */
INLINE vec first_lanes(vec v, int lanes, float rest) {
    return lanes == LANES ? v : choose((ivec){LANE_NUMBERS} < lanes, v, splat(rest));
}

/* Adding the two halves, log2(LANES) times, leaves the total in every lane. */
INLINE float sum_of_lanes(vec v) {
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++)
        v = SHUFFLE(v, v, ZIP_LOW) + SHUFFLE(v, v, ZIP_HIGH);
    return v[0];
}

INLINE float largest_lane(vec v) {
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++)
        v = maximum(SHUFFLE(v, v, ZIP_LOW), SHUFFLE(v, v, ZIP_HIGH));
    return v[0];
}

/* Runs the statements for each vector of `count` floats, which starts at `at` and has `lanes`. */
#define EACH_VECTOR(count, ...) do { \
    ptrdiff_t at = 0; \
    for (; at + LANES <= (count); at += LANES) { const int lanes = LANES; __VA_ARGS__; } \
    if (at < (count)) { const int lanes = (count) - at; __VA_ARGS__; } \
} while (0)
