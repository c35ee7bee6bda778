/* Rounds the source of a product to unsigned bytes.
 *
 * The 256 levels run from the least value to the largest, and one of them is exactly zero. The step
 * between them is NaN if any value is not finite. */

/* Extremes are found on the bits of the floats, which lets a NaN through. As signed integers, those
 * of positive floats are in order; as unsigned ones, those of negative floats are, and come last. */
typedef struct {
    vec highest, lowest;
} Extremes;

#if LANES == 16
INLINE vec higher(vec a, vec b) { return (vec)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE vec lower(vec a, vec b) { return (vec)_mm512_max_epu32((__m512i)a, (__m512i)b); }
#else
INLINE vec higher(vec a, vec b) { return (vec)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE vec lower(vec a, vec b) { return (vec)_mm256_max_epu32((__m256i)a, (__m256i)b); }
#endif

INLINE Extremes of_zeros(void) { return (Extremes){splat(0), splat(-0.0f)}; }

INLINE Extremes of_both(Extremes a, Extremes b) {
    return (Extremes){higher(a.highest, b.highest), lower(a.lowest, b.lowest)};
}

#if LANES == 16
#define ON_VECTORS(name) _mm512_##name
#else
#define ON_VECTORS(name) _mm256_##name
#endif
#define OF_EACH(operation, a, b, ...) (Extremes){ \
    ON_VECTORS(operation)((a).highest, (b).highest, ##__VA_ARGS__), \
    ON_VECTORS(operation)((a).lowest, (b).lowest, ##__VA_ARGS__)}

/* The extremes of four rows, from those of their lanes. They are repeated in each four lanes. */
INLINE Extremes across_lanes(const Extremes e[ROWS_TOGETHER]) {
    Extremes ab = of_both(OF_EACH(unpacklo_ps, e[0], e[1]), OF_EACH(unpackhi_ps, e[0], e[1]));
    Extremes cd = of_both(OF_EACH(unpacklo_ps, e[2], e[3]), OF_EACH(unpackhi_ps, e[2], e[3]));
    Extremes all = of_both(OF_EACH(shuffle_ps, ab, cd, 0x44), OF_EACH(shuffle_ps, ab, cd, 0xee));
#if LANES == 16
    all = of_both(all, OF_EACH(shuffle_f32x4, all, all, 0x4e));
    return of_both(all, OF_EACH(shuffle_f32x4, all, all, 0xb1));
#else
    return of_both(all, OF_EACH(permute2f128_ps, all, all, 1));
#endif
}

/* Widens the extremes by four rows. The last row stands in for any that are missing. */
INLINE void take_in_rows(const Quantizing *q, ptrdiff_t first, Extremes e[ROWS_TOGETHER]) {
    const float *rows[ROWS_TOGETHER];
    EACH_ROW rows[i] = q->source + least(first + i, q->rows - 1) * q->source_pitch;
    EACH_VECTOR(q->columns,
        vec factor = load_some(q->factors + at, lanes);
        EACH_ROW {
            vec value = load_some(rows[i] + at, lanes) * factor;
            e[i] = of_both(e[i], (Extremes){value, value});
        });
}

typedef struct {
    vec step, inverse, zero;
} Levels;

INLINE Levels levels_between(Extremes e) {
    vec span = opaque(e.highest * (1 / 255.0f)) - opaque(e.lowest * (1 / 255.0f));
    vec step = at_least(span, LEAST_SCALE), inverse = 1 / step;
    vec zero = opaque(ROUNDER - opaque(e.lowest * inverse)) - ROUNDER;
    return (Levels){step + (step - step), inverse, zero}; /* infinity becomes NaN */
}

/* The elements of four vectors in order, rounded to bytes. */
INLINE vec bytes_in_order(const vec v[4]) {
#define WHOLE(i) ON_VECTORS(cvtps_epi32)(v[i])
    __auto_type mixed = ON_VECTORS(packus_epi16)(ON_VECTORS(packs_epi32)(WHOLE(0), WHOLE(1)),
                                                 ON_VECTORS(packs_epi32)(WHOLE(2), WHOLE(3)));
#if LANES == 16
    const ivec order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (vec)_mm512_permutexvar_epi32((__m512i)order, mixed);
#else
    return (vec)_mm256_permutevar8x32_epi32(mixed, (__m256i)(ivec){0, 4, 1, 5, 2, 6, 3, 7});
#endif
}

INLINE vec quantized(const float *values, const float *factors, ptrdiff_t count, vec inverse,
                     vec zero) {
    vec levels[4];
    UNROLL for (int i = 0; i < 4; i++) {
        const ptrdiff_t at = i * LANES, lanes = least(LANES, count - at);
        levels[i] = zero;
        if (lanes > 0)
            add_product(levels + i, load_some(values + at, lanes) * load_some(factors + at, lanes),
                        inverse);
    }
    return bytes_in_order(levels);
}

INLINE void write_bytes(const Quantizing *q, ptrdiff_t row, float inverse, float zero) {
    const float *values = q->source + row * q->source_pitch;
    uint8_t *result = q->result + row * q->result_pitch;
    ptrdiff_t at = 0;
    for (vec bytes; at < q->columns; at += 4 * LANES) {
        if (at + 4 * LANES <= q->columns)
            bytes = quantized(values + at, q->factors + at, 4 * LANES, splat(inverse), splat(zero));
        else
            bytes = quantized(values + at, q->factors + at, q->columns - at, splat(inverse),
                              splat(zero));
        memcpy(result + at, &bytes, sizeof(bytes));
    }
}

INLINE void quantize_together(const Quantizing *q) {
    Extremes e[ROWS_TOGETHER];
    EACH_ROW e[i] = of_zeros();
    for (ptrdiff_t first = 0; first < q->rows; first += ROWS_TOGETHER) take_in_rows(q, first, e);
    const Extremes all = of_both(of_both(e[0], e[1]), of_both(e[2], e[3]));
    EACH_ROW e[i] = all;
    const Levels levels = levels_between(across_lanes(e));
    q->scales[0] = (ByteScale){levels.step[0], levels.zero[0]};
    for (ptrdiff_t row = 0; row < q->rows; row++)
        write_bytes(q, row, levels.inverse[0], levels.zero[0]);
}

INLINE Levels levels_of_rows(const Quantizing *q, ptrdiff_t first) {
    Extremes e[ROWS_TOGETHER];
    EACH_ROW e[i] = of_zeros();
    take_in_rows(q, first, e);
    return levels_between(across_lanes(e));
}

/* Rows are written while the next ones' levels are still being divided out. */
INLINE void quantize_apart(const Quantizing *q) {
    Levels next = levels_of_rows(q, 0);
    for (ptrdiff_t first = 0; first < q->rows; first += ROWS_TOGETHER) {
        const Levels levels = next;
        if (first + ROWS_TOGETHER < q->rows) next = levels_of_rows(q, first + ROWS_TOGETHER);
        for (int i = 0; i < least(ROWS_TOGETHER, q->rows - first); i++) {
            q->scales[first + i] = (ByteScale){levels.step[i], levels.zero[i]};
            write_bytes(q, first + i, levels.inverse[i], levels.zero[i]);
        }
    }
}

/* The rows are written in order, so what runs past one may lie in the next. */
static void quantize(const Quantizing *quantizing) {
    const Quantizing q = *quantizing;
    if (q.shares_scale)
        quantize_together(&q);
    else
        quantize_apart(&q);
}
