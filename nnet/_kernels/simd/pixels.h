/* Leaves for images. A vector is one pixel's four channels, which every processor has, so these are
 * compiled once. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#define LANES 4
#include "vector.h"

INLINE void weigh_taps(const float *line, ptrdiff_t pitch, const ptrdiff_t *firsts,
                       const float *weights, ptrdiff_t taps, float range, float *pixels,
                       ptrdiff_t width) {
    for (ptrdiff_t x = 0; x < width; x++, weights += taps) {
        const float *first = line + firsts[x] * pitch;
        vec sum = weights[0] * load(first);
        for (ptrdiff_t t = 1; t < taps; t++) sum += weights[t] * load(first + t * pitch);
        store(pixels + LANES * x, sum / range);
    }
}

/* pixels[x] = sum over t of weights[x, t] * line[firsts[x] + t] / range */
static void weigh_columns(const float *line, ptrdiff_t pitch, const ptrdiff_t *firsts,
                          const float *weights, ptrdiff_t taps, float range, float *pixels,
                          ptrdiff_t width) {
    switch (taps) {
    case 1: weigh_taps(line, pitch, firsts, weights, 1, range, pixels, width); break;
    case 2: weigh_taps(line, pitch, firsts, weights, 2, range, pixels, width); break;
    case 3: weigh_taps(line, pitch, firsts, weights, 3, range, pixels, width); break;
    case 4: weigh_taps(line, pitch, firsts, weights, 4, range, pixels, width); break;
    default: weigh_taps(line, pitch, firsts, weights, taps, range, pixels, width);
    }
}

/* sum += weight * four bytes */
INLINE void add_bytes(float *sum, float weight, const uint8_t *bytes) {
#if defined(__x86_64__)
    int32_t word;
    memcpy(&word, bytes, sizeof word);
    __m128i zero = _mm_setzero_si128();
    ivec wide = (ivec)_mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128(word), zero), zero);
#else
    ivec wide = load_bytes(bytes, LANES);
#endif
    store(sum, load(sum) + weight * __builtin_convertvector(wide, vec));
}

INLINE void transpose_pixels(vec v[4]) {
    UNROLL for (int round = 0; round < 2; round++) {
        vec a = v[0], b = v[1], c = v[2], d = v[3];
        v[0] = SHUFFLE(a, c, ZIP_LOW), v[1] = SHUFFLE(a, c, ZIP_HIGH);
        v[2] = SHUFFLE(b, d, ZIP_LOW), v[3] = SHUFFLE(b, d, ZIP_HIGH);
    }
}

#if defined(__x86_64__)
INLINE vec smaller(vec a, vec b) { return _mm_min_ps(a, b); }
INLINE vec larger(vec a, vec b) { return _mm_max_ps(a, b); }
#else
INLINE vec smaller(vec a, vec b) { return choose(a < b, a, b); }
INLINE vec larger(vec a, vec b) { return choose(a > b, a, b); }
#endif

INLINE vec clipped(vec v) { return smaller(splat(1), larger(splat(0), v)); }

/* Turns the hue by a share of the circle, and multiplies saturation and value. It takes four pixels
 * at a time, so the row needs room past its end. */
static void distort_colours(float *pixels, ptrdiff_t width, float hue, float saturation,
                            float exposure) {
    for (float *p = pixels; p < pixels + LANES * width; p += 4 * LANES) {
        vec v[4] = {load(p), load(p + 4), load(p + 8), load(p + 12)};
        transpose_pixels(v);
        vec r = v[0], g = v[1], b = v[2];
        vec value = larger(r, larger(g, b)), chroma = value - smaller(r, smaller(g, b));
        vec sixths = choose(r == value, g - b,
                            choose(g == value, b - r + 2 * chroma, r - g + 4 * chroma));
        sixths = sixths / larger(chroma, splat(1e-30f)) + 6 * hue + 12;
        UNROLL for (int c = 0; c < 3; c++) {
            /* A channel is full within a sixth of its own hue, and gone beyond two sixths. */
            vec k = sixths + (float)(5 - 2 * c);
            k -= 6 * __builtin_convertvector(__builtin_convertvector(k * (1.f / 6), ivec), vec);
            v[c] = clipped(exposure * (value - saturation * chroma * clipped(smaller(k, 4 - k))));
        }
        transpose_pixels(v);
        UNROLL for (int i = 0; i < 4; i++) store(p + LANES * i, v[i]);
    }
}
