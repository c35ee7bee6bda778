/* A narrow tensor holds bfloat16, the upper half of each float. Mixed precision makes them. */

#if LANES > 4
#define HAS_NARROW 1

/* The nearest bfloat16: adding x to 2^16 x rounds its low bits away. Where that overflows, x stays
 * as it is, and the store cuts it short. */
INLINE vec narrowed(vec x) {
#if LANES == 16
    vec near = _mm512_fnmadd_ps(x, splat(0x1p16f), _mm512_fmadd_ps(x, splat(0x1p16f), x));
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(near - near, splat(0), _CMP_EQ_OQ), x, near);
#else
    vec near = _mm256_fnmadd_ps(x, splat(0x1p16f), _mm256_fmadd_ps(x, splat(0x1p16f), x));
    return _mm256_blendv_ps(x, near, (__m256)(near - near == 0));
#endif
}

INLINE vec load_narrow(const void *p, int lanes) {
#if LANES == 16
    __m256i halves =
        lanes == LANES ? _mm256_loadu_si256(p) : _mm256_maskz_loadu_epi16((1u << lanes) - 1, p);
    return (vec)((uvec)_mm512_cvtepu16_epi32(halves) << 16);
#else
    __m128i halves = {0};
    memcpy(&halves, p, 2 * lanes);
    return (vec)((uvec)_mm256_cvtepu16_epi32(halves) << 16);
#endif
}

/* Stores the upper half of each float. */
INLINE void store_narrow(void *p, vec v, int lanes) {
#if LANES == 16
    __m256i halves = _mm512_cvtepi32_epi16((__m512i)((uvec)v >> 16));
    if (lanes == LANES)
        _mm256_storeu_si256(p, halves);
    else
        _mm256_mask_storeu_epi16(p, (1u << lanes) - 1, halves);
#else
    __m256i words = (__m256i)((uvec)v >> 16);
    __m128i halves =
        _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    memcpy(p, &halves, 2 * lanes);
#endif
}

#else /* these processors have no mixed precision */
#define HAS_NARROW 0
INLINE vec narrowed(vec x) { return x; }
INLINE vec load_narrow(const void *p, int lanes) { __builtin_trap(); }
INLINE void store_narrow(void *p, vec v, int lanes) { __builtin_trap(); }
#endif
