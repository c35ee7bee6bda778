/* Rounds the operands of a product to pairs of 16-bit integers.
 *
 * Each row of a and each column of b is scaled to the Euclidean length LENGTH. So no element
 * exceeds LENGTH and, by the Cauchy-Schwarz inequality, no sum of products exceeds its square,
 * about 2^30, however long it is. A line's scale follows its last pair. It is NaN if any element is
 * not finite. */

#define LENGTH 32700.0f
#define LEAST_SCALE 0x1p-125f /* a line of zeros has it too */

/* Beyond these bounds, a sum of squares is taken again with the elements brought nearer to 1. */
#define LEAST_SQUARES 0x1p-90f
#define MOST_SQUARES 0x1p100f
#define NEARER 0x1p72f

INLINE vec nearing_factor(vec squares) {
    vec unless_large = choose(squares < LEAST_SQUARES, splat(NEARER), splat(1));
    return choose(squares > MOST_SQUARES, splat(1 / NEARER), unless_large);
}

INLINE vec plus_square(vec sum, vec x) {
#if LANES == 16
    return _mm512_fmadd_ps(x, x, sum);
#else
    return _mm256_fmadd_ps(x, x, sum);
#endif
}

INLINE int any_lane(ivec mask) {
#if LANES == 16
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#else
    return _mm256_movemask_ps((__m256)mask) != 0;
#endif
}

INLINE ivec is_out_of_range(vec squares) {
    return (squares < LEAST_SQUARES) | (squares > MOST_SQUARES);
}

INLINE vec scale_for(vec squares, vec unit) {
    vec scale = at_least(square_root(squares) * unit, LEAST_SCALE);
    return scale + (scale - scale); /* infinity becomes NaN */
}

/* ---- Rows: the sum runs along the vectors. ---- */

#define ROWS_TOGETHER 4
#define EACH_ROW UNROLL for (int i = 0; i < ROWS_TOGETHER; i++)

/* The totals of four vectors, repeated in each four lanes. */
INLINE vec totals_of(const vec v[ROWS_TOGETHER]) {
#if LANES == 16
    vec ab = _mm512_unpacklo_ps(v[0], v[1]) + _mm512_unpackhi_ps(v[0], v[1]);
    vec cd = _mm512_unpacklo_ps(v[2], v[3]) + _mm512_unpackhi_ps(v[2], v[3]);
    vec all = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xee);
    all += _mm512_shuffle_f32x4(all, all, 0x4e);
    return all + _mm512_shuffle_f32x4(all, all, 0xb1);
#else
    vec ab = _mm256_unpacklo_ps(v[0], v[1]) + _mm256_unpackhi_ps(v[0], v[1]);
    vec cd = _mm256_unpacklo_ps(v[2], v[3]) + _mm256_unpackhi_ps(v[2], v[3]);
    vec all = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xee);
    return all + _mm256_permute2f128_ps(all, all, 1);
#endif
}

/* The elements of two vectors in order, rounded to 16 bits. */
INLINE vec rounded_in_order(vec first, vec second) {
#if LANES == 16
    __m512i mixed = _mm512_packs_epi32(_mm512_cvtps_epi32(first), _mm512_cvtps_epi32(second));
    return (vec)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), mixed);
#else
    __m256i mixed = _mm256_packs_epi32(_mm256_cvtps_epi32(first), _mm256_cvtps_epi32(second));
    return (vec)_mm256_permute4x64_epi64(mixed, 0xd8);
#endif
}

/* Puts the runs of four rows side by side, times their factors. Returns their sums of squares. */
INLINE vec gather_rows(const Rounding *r, ptrdiff_t first, float *gathered, ptrdiff_t pitch) {
    const float *rows[ROWS_TOGETHER];
    vec squares[ROWS_TOGETHER];
    const float *factors = r->factors;
    EACH_ROW rows[i] = r->source + r->rows[least(first + i, r->row_count - 1)];
    EACH_ROW squares[i] = splat(0);
    for (ptrdiff_t run = 0; run < r->run_count; run++) {
        const ptrdiff_t start = r->runs[run];
        EACH_VECTOR(r->run_length,
            vec factor = load_some(factors + at, lanes);
            EACH_ROW {
                vec value = load_some(rows[i] + start + at, lanes) * factor;
                store(gathered + i * pitch + at, value);
                squares[i] = plus_square(squares[i], value);
            });
        factors += r->run_length, gathered += r->run_length;
    }
    EACH_ROW gathered[i * pitch] = 0; /* completes an odd row's last pair */
    return totals_of(squares);
}

static float scale_with_care(const float *row, ptrdiff_t columns, float rough_squares) {
    vec factor = nearing_factor(splat(rough_squares)), squares = splat(0);
    EACH_VECTOR(columns, squares = plus_square(squares, load_some(row + at, lanes) * factor));
    return scale_for(splat(sum_of_lanes(squares)), 1 / LENGTH / factor)[0];
}

/* Turns the sums of squares of up to LANES gathered rows into their scales. */
INLINE vec scales_of_rows(vec squares, int count, const float *rows, ptrdiff_t pitch,
                          ptrdiff_t columns) {
    squares = first_lanes(squares, count, 1);
    vec scales = scale_for(squares, splat(1 / LENGTH));
    ivec needs_care = is_out_of_range(squares);
    if (any_lane(needs_care))
        for (int i = 0; i < count; i++)
            if (needs_care[i]) scales[i] = scale_with_care(rows + i * pitch, columns, squares[i]);
    return scales;
}

/* Row m becomes result[m * result_pitch + k]. It is written in whole vectors.
 *
 * Rows are taken in batches, so that the processor has other work while it finds a scale. */
static void round_rows(const Rounding *rounding) {
    enum { BATCH_FLOATS = 3072, MOST_ROWS = 64 };
    const Rounding r = *rounding;
    const ptrdiff_t columns = r.run_count * r.run_length, pairs = (columns + 1) / 2;
    const ptrdiff_t pitch = (columns + 2 * LANES - 1) / (2 * LANES) * (2 * LANES) + LANES;
    const ptrdiff_t fitting = least(MOST_ROWS, BATCH_FLOATS / pitch) / ROWS_TOGETHER;
    const ptrdiff_t batch = (fitting ? fitting : 1) * ROWS_TOGETHER;
    float gathered[ROWS_TOGETHER * (MOST_ROUNDED_COLUMNS + LANES)] __attribute__((aligned(64)));
    float scales[MOST_ROWS + LANES], inverses[MOST_ROWS + LANES];
    for (ptrdiff_t first = 0; first < r.row_count; first += batch) {
        const ptrdiff_t count = least(batch, r.row_count - first);
        for (ptrdiff_t row = 0; row < count; row += ROWS_TOGETHER)
            store(scales + row, gather_rows(&r, first + row, gathered + row * pitch, pitch));
        for (ptrdiff_t row = 0; row < count; row += LANES) {
            vec found = scales_of_rows(load(scales + row), least(LANES, count - row),
                                       gathered + row * pitch, pitch, columns);
            store(scales + row, found), store(inverses + row, 1 / found);
        }
        for (ptrdiff_t row = 0; row < count; row++) {
            const float *values = gathered + row * pitch, inverse = inverses[row];
            float *result = r.result + (first + row) * r.result_pitch;
            for (ptrdiff_t at = 0; at < pairs; at += LANES, values += 2 * LANES)
                store(result + at,
                      rounded_in_order(load(values) * inverse, load(values + LANES) * inverse));
            result[pairs] = scales[row];
        }
    }
}

/* ---- Columns: the sum runs from row to row. ---- */

#define EACH_OF_STRIP UNROLL for (int n = 0; n < vectors; n++)

/* A lane of each, times the inverse scale and rounded to 16 bits, in each lane.
 *
 * Behind batch norm and pooling, a gradient is a few spikes on a faint, even background. Rounding
 * to the nearest would drop that background, and the error would add up over the pixels. A dither,
 * which moves the threshold from row to row, keeps it on average. */
INLINE vec rounded_together(vec first, vec second, vec inverse, ptrdiff_t row, const int dithers) {
    const float dither = (int32_t)((uint32_t)(row / 2) * 0x9e3779b9u) * 0x1p-32f; /* golden ratio */
    vec low = dithers ? opaque(first * inverse + dither) + ROUNDER : first * inverse + ROUNDER;
    vec high = dithers ? opaque(second * inverse - dither) + ROUNDER : second * inverse + ROUNDER;
#if LANES == 16
    return (vec)((uvec)high << 16 | ((uvec)low & 0xffff));
#else
    return (vec)_mm256_blend_epi16((__m256i)low, (__m256i)((uvec)high << 16), 0xaa);
#endif
}

INLINE vec weighed(const Rounding *r, const float *source, ptrdiff_t row, const int has_factors) {
    vec value = load(source + r->rows[row]);
    return has_factors ? opaque(value * r->factors[row]) : value;
}

/* The sums of squares of a strip of columns, each after a factor of its own, if it has any. */
INLINE void square_columns(const Rounding *r, const float *source, const vec *nearer, vec *squares,
                           const int has_factors, const int vectors) {
    vec odd[4];
    ptrdiff_t row = 0;
    EACH_OF_STRIP squares[n] = odd[n] = splat(0);
#define ADD_ROW(row, sums) EACH_OF_STRIP { \
        vec value = weighed(r, source + n * LANES, row, has_factors); \
        if (nearer) value *= nearer[n]; \
        sums[n] = plus_square(sums[n], value); \
    }
    for (; row + 1 < r->row_count; row += 2) {
        ADD_ROW(row, squares)
        ADD_ROW(row + 1, odd)
    }
    if (row < r->row_count) ADD_ROW(row, squares)
    EACH_OF_STRIP squares[n] += odd[n];
}

INLINE void round_strip(const Rounding *r, const float *source, float *result,
                        const int has_factors, const int dithers, const int vectors) {
    vec squares[4], scales[4], inverses[4], nearer[4];
    ivec needs_care = {0};
    square_columns(r, source, NULL, squares, has_factors, vectors);
    EACH_OF_STRIP needs_care |= is_out_of_range(squares[n]);
    EACH_OF_STRIP scales[n] = scale_for(squares[n], splat(1 / LENGTH));
    if (any_lane(needs_care)) {
        EACH_OF_STRIP nearer[n] = nearing_factor(squares[n]);
        square_columns(r, source, nearer, squares, has_factors, vectors);
        EACH_OF_STRIP scales[n] = scale_for(squares[n], 1 / LENGTH / nearer[n]);
    }
    EACH_OF_STRIP inverses[n] = 1 / scales[n];
    ptrdiff_t row = 0;
    for (; row + 1 < r->row_count; row += 2, result += r->result_pitch) EACH_OF_STRIP {
        vec first = weighed(r, source + n * LANES, row, has_factors);
        vec second = weighed(r, source + n * LANES, row + 1, has_factors);
        store(result + n * LANES, rounded_together(first, second, inverses[n], row, dithers));
    }
    if (row < r->row_count) {
        EACH_OF_STRIP {
            vec last = weighed(r, source + n * LANES, row, has_factors);
            store(result + n * LANES, rounded_together(last, splat(0), inverses[n], row, dithers));
        }
        result += r->result_pitch;
    }
    EACH_OF_STRIP store(result + n * LANES, scales[n]);
}

INLINE void round_strips(const Rounding *r, const int has_factors, const int dithers) {
    for (ptrdiff_t run = 0; run < r->run_count; run++) {
        const float *source = r->source + r->runs[run];
        float *result = r->result + run * r->run_length;
        ptrdiff_t at = 0;
        for (; at + 3 * LANES < r->run_length; at += 4 * LANES)
            round_strip(r, source + at, result + at, has_factors, dithers, 4);
        for (; at + LANES < r->run_length; at += 2 * LANES)
            round_strip(r, source + at, result + at, has_factors, dithers, 2);
        if (at < r->run_length)
            round_strip(r, source + at, result + at, has_factors, dithers, 1);
    }
}

/* Rows 2k and 2k + 1 become result[k * result_pitch + n]. Both sides are scratch: each run is read
 * and written in whole vectors. */
static void round_columns(const Rounding *rounding) {
    const Rounding r = *rounding;
    if (r.factors)
        round_strips(&r, 1, 0);
    else if (r.dithers)
        round_strips(&r, 0, 1);
    else
        round_strips(&r, 0, 0);
}

/* ---- The sizes of filters, from which the factors come. ---- */

/* Adds the squares of each row, or of each column, to its place in the result's first row. */
static void add_squares(const Block *block, int of_rows) {
    const Block b = *block;
    for (ptrdiff_t first = 0; first < b.rows; first += ROWS_TOGETHER) {
        const float *rows[ROWS_TOGETHER];
        const int count = least(ROWS_TOGETHER, b.rows - first);
        vec squares[ROWS_TOGETHER] = {0};
        EACH_ROW rows[i] = b.source + (first + least(i, count - 1)) * b.source_pitch;
        if (of_rows) {
            EACH_VECTOR(b.columns, EACH_ROW {
                vec value = load_some(rows[i] + at, lanes);
                squares[i] = plus_square(squares[i], value);
            });
            float *totals = b.result + first;
            store_some(totals, load_some(totals, count) + totals_of(squares), count);
            continue;
        }
        EACH_VECTOR(b.columns,
            vec sum = load_some(b.result + at, lanes);
            EACH_ROW if (i < count) {
                vec value = load_some(rows[i] + at, lanes);
                sum = plus_square(sum, value);
            }
            store_some(b.result + at, sum, lanes));
    }
}
