/* Copies of filters into the layout that the tile reads. Rows are padded with zeros to vectors. */

static void copy(const Block *block) {
    const Block b = *block;
    const ptrdiff_t whole = b.columns / LANES * LANES;
    for (ptrdiff_t row = 0; row < b.rows; row++) {
        const float *source = b.source + row * b.source_pitch;
        float *result = b.result + row * b.result_pitch;
        for (ptrdiff_t i = 0; i < whole; i += LANES) store(result + i, load(source + i));
        if (whole < b.columns) store(result + whole, load_some(source + whole, b.columns - whole));
    }
}

/* Interleaving the two halves of a square's rows, log2(LANES) times, transposes it. */
INLINE void transpose_square(const Block *b, ptrdiff_t row, ptrdiff_t column, int rows,
                             int columns) {
    vec v[LANES], zipped[LANES];
    const float *source = b->source + row * b->source_pitch + column;
    UNROLL for (int i = 0; i < LANES; i++)
        v[i] = i < rows ? load_some(source + i * b->source_pitch, columns) : splat(0);
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = SHUFFLE(v[i], v[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = SHUFFLE(v[i], v[i + LANES / 2], ZIP_HIGH);
        }
        UNROLL for (int i = 0; i < LANES; i++) v[i] = zipped[i];
    }
    float *result = b->result + column * b->result_pitch + row;
    UNROLL for (int i = 0; i < LANES; i++)
        if (i < columns) store(result + i * b->result_pitch, v[i]);
}

static void transpose(const Block *block) {
    const Block b = *block;
    for (ptrdiff_t row = 0; row < b.rows; row += LANES)
        for (ptrdiff_t column = 0; column < b.columns; column += LANES) {
            int rows = least(LANES, b.rows - row), columns = least(LANES, b.columns - column);
            if (rows == LANES && columns == LANES)
                transpose_square(&b, row, column, LANES, LANES);
            else
                transpose_square(&b, row, column, rows, columns);
        }
}
