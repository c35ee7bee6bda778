/* Moves tiles of any strides into and out of a formula's registers, and reduces them. */

/* It may write up to a vector past the tile's end. */
static void read_tile(const Tile *tile, float *values) {
    const Tile t = *tile;
    if (t.row_stride == 1 && t.rows > 1 && t.column_stride > 1 && t.columns % LANES == 0) {
        transpose(&(Block){t.data, t.column_stride, values, t.columns, t.columns, t.rows});
        return;
    }
    for (ptrdiff_t row = 0; row < t.rows; row++, values += t.columns) {
        const float *line = t.data + row * t.row_stride;
        if (t.column_stride == 1)
            EACH_VECTOR(t.columns, store(values + at, load_some(line + at, lanes)));
        else if (t.column_stride == 0)
            for (ptrdiff_t at = 0; at < t.columns; at += LANES) store(values + at, splat(*line));
        else
            for (ptrdiff_t at = 0; at < t.columns; at++) values[at] = line[at * t.column_stride];
    }
}

static void write_tile(const Tile *tile, const float *values) {
    const Tile t = *tile;
    for (ptrdiff_t row = 0; row < t.rows; row++, values += t.columns) {
        float *line = t.data + row * t.row_stride;
        if (t.column_stride == 1)
            EACH_VECTOR(t.columns, store_some(line + at, load_some(values + at, lanes), lanes));
        else
            for (ptrdiff_t at = 0; at < t.columns; at++) line[at * t.column_stride] = values[at];
    }
}

INLINE vec folded(vec a, vec b, int by_maximum) { return by_maximum ? maximum(a, b) : a + b; }

INLINE void fold_into(double *total, float part, int by_maximum) {
    if (!by_maximum)
        *total += part;
    else if (part > *total || part != part)
        *total = part;
}

/* Adds each row to its total, or keeps the largest. The tile's columns are contiguous. */
static void fold_rows(const Tile *tile, int by_maximum, double *totals) {
    const Tile t = *tile;
    const float nothing = by_maximum ? -__builtin_inff() : 0;
    for (ptrdiff_t row = 0; row < t.rows; row++) {
        const float *line = t.data + row * t.row_stride;
        vec part = splat(nothing);
        EACH_VECTOR(t.columns, part = folded(
            part, first_lanes(load_some(line + at, lanes), lanes, nothing), by_maximum));
        fold_into(totals + row, by_maximum ? largest_lane(part) : sum_of_lanes(part), by_maximum);
    }
}

#define ROWS_AT_ONCE 32 /* in float32, before they join the total */

INLINE void fold_vector(const Tile *t, ptrdiff_t at, int lanes, int by_maximum, double *totals) {
    for (ptrdiff_t first = 0; first < t->rows; first += ROWS_AT_ONCE) {
        vec part = load_some(t->data + first * t->row_stride + at, lanes);
        for (ptrdiff_t row = first + 1; row < least(first + ROWS_AT_ONCE, t->rows); row++)
            part = folded(part, load_some(t->data + row * t->row_stride + at, lanes), by_maximum);
        float parts[LANES];
        store(parts, part);
        for (int i = 0; i < lanes; i++) fold_into(totals + at + i, parts[i], by_maximum);
    }
}

static void fold_columns(const Tile *tile, int by_maximum, double *totals) {
    const Tile t = *tile;
    if (by_maximum)
        EACH_VECTOR(t.columns, fold_vector(&t, at, lanes, 1, totals));
    else
        EACH_VECTOR(t.columns, fold_vector(&t, at, lanes, 0, totals));
}
