/* Work on whole rows: scaling, normalising and blending them. A result may replace its source. */

/* Row i is multiplied by factors[i * factor_step]. */
static void scale_rows(const Block *block, const float *factors, ptrdiff_t factor_step) {
    const Block b = *block;
    for (ptrdiff_t row = 0; row < b.rows; row++) {
        const float *x = b.source + row * b.source_pitch, factor = factors[row * factor_step];
        float *y = b.result + row * b.result_pitch;
        EACH_VECTOR(b.columns, store_some(y + at, load_some(x + at, lanes) * factor, lanes));
    }
}

static void add_row(const float *x, float *sums, ptrdiff_t count) {
    EACH_VECTOR(count, store_some(
        sums + at, load_some(sums + at, lanes) + load_some(x + at, lanes), lanes));
}

#define SUMMED_AT_ONCE 2048 /* so that a long sum rounds like several short ones */

/* The means over a row of a - pivot, and of (a - pivot) * (b - pivot). */
INLINE void row_means(const float *a, const float *b, float pivot, ptrdiff_t count, float *mean,
                      float *mean_product) {
    double total = 0, products = 0;
    for (ptrdiff_t first = 0; first < count; first += SUMMED_AT_ONCE) {
        vec sum = splat(0), product = splat(0);
        EACH_VECTOR(least(SUMMED_AT_ONCE, count - first),
            vec v = first_lanes(load_some(a + first + at, lanes) - pivot, lanes, 0);
            sum += v;
            product += v * (load_some(b + first + at, lanes) - pivot));
        total += sum_of_lanes(sum), products += sum_of_lanes(product);
    }
    *mean = (float)total / count, *mean_product = (float)products / count;
}

static void standardize(const Block *block, float epsilon, float *inverse_deviations) {
    const Block b = *block;
    for (ptrdiff_t row = 0; row < b.rows; row++) {
        const float *x = b.source + row * b.source_pitch;
        float *y = b.result + row * b.result_pitch, mean, rest, squares;
        row_means(x, x, 0, b.columns, &mean, &squares);
        row_means(x, x, mean, b.columns, &rest, &squares); /* `rest` is the mean's rounding */
        float variance = squares - rest * rest;
        float inverse = 1 / __builtin_sqrtf((variance < 0 ? 0 : variance) + epsilon);
        inverse_deviations[row] = inverse;
        EACH_VECTOR(b.columns, store(y + at, (load_some(x + at, lanes) - mean - rest) * inverse));
    }
}

/* From the gradient of y, whose rows lie side by side, to that of x. */
static void standardize_gradient(const Block *block, const float *y,
                                 const float *inverse_deviations) {
    const Block b = *block;
    for (ptrdiff_t row = 0; row < b.rows; row++, y += b.columns) {
        const float *dy = b.source + row * b.source_pitch, inverse = inverse_deviations[row];
        float *dx = b.result + row * b.result_pitch, mean, along;
        row_means(dy, y, 0, b.columns, &mean, &along);
        EACH_VECTOR(b.columns,
            vec centred = load_some(dy + at, lanes) - mean;
            store(dx + at, (centred - load_some(y + at, lanes) * along) * inverse));
    }
}

static void softmax(const Block *block, float coldness) {
    const Block b = *block;
    const float lowest = -__builtin_inff();
    for (ptrdiff_t row = 0; row < b.rows; row++) {
        const float *x = b.source + row * b.source_pitch;
        float *y = b.result + row * b.result_pitch;
        vec peaks = splat(lowest);
        EACH_VECTOR(b.columns,
            peaks = maximum(peaks, first_lanes(load_some(x + at, lanes), lanes, lowest)));
        const float peak = largest_lane(peaks);
        double total = 0;
        for (ptrdiff_t first = 0; first < b.columns; first += SUMMED_AT_ONCE) {
            vec sum = splat(0);
            EACH_VECTOR(least(SUMMED_AT_ONCE, b.columns - first),
                vec power = exponential((load_some(x + first + at, lanes) - peak) * coldness);
                store_some(y + first + at, power, lanes);
                sum += first_lanes(power, lanes, 0));
            total += sum_of_lanes(sum);
        }
        const float share = 1 / (float)total;
        EACH_VECTOR(b.columns, store_some(y + at, load_some(y + at, lanes) * share, lanes));
    }
}

static void blend(const Blend *whole) {
    const Blend b = *whole;
    for (ptrdiff_t m = 0; m < b.count; m++) {
        const ptrdiff_t first = b.starts[m], stop = b.starts[m + 1];
        for (ptrdiff_t at = 0; at < b.floats; at += LANES) {
            vec sum = splat(0);
            for (ptrdiff_t n = first; n < stop; n++) {
                const float *source = b.source + (b.sources[n] - b.first_source) * b.pitch;
                sum += b.weights[n] * load(source + at);
            }
            store(b.result + m * b.pitch + at, sum);
        }
    }
}
