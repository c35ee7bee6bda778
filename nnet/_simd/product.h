/* The register tile behind every convolution, in all three passes, and every dense layer. */

#define TILE_VECTORS (REGISTERS / 8)
#define PANEL (TILE_VECTORS * LANES)

typedef struct {
    uintptr_t address; /* not a pointer, since it may run past the end */
    ptrdiff_t step;
} Prefetcher;

/* `rows` x `vectors` sums stay in registers while k runs. */
INLINE void tile(const Product *p, ptrdiff_t row, Prefetcher *ahead, const int rows,
                 const int vectors) {
    vec sum[8][TILE_VECTORS];
    const float *a[8], *b = p->b;
    float *c = p->c;
    UNROLL for (int m = 0; m < rows; m++) {
        a[m] = p->a + p->a_rows[row + m];
        /* Hides the common base, or the compiler would add it again for every k. */
        __asm__("" : "+r"(a[m]));
        UNROLL for (int n = 0; n < vectors; n++)
            sum[m][n] = p->accumulate ? load(c + p->c_rows[row + m] + n * LANES) : splat(0);
    }
    const ptrdiff_t b_pitch = p->b_pitch;
    for (const ptrdiff_t *step = p->a_steps, *end = step + p->depth; step < end; step++) {
        vec column[TILE_VECTORS];
        UNROLL for (int n = 0; n < vectors; n++) column[n] = load(b + n * LANES);
        UNROLL for (int m = 0; m < rows; m++) {
            vec factor = splat(a[m][*step]);
            UNROLL for (int n = 0; n < vectors; n++) sum[m][n] += factor * column[n];
        }
        b += b_pitch;
        if (vectors > 1) { /* a narrower tile has no load to spare */
            __builtin_prefetch((const void *)ahead->address, 0, 2);
            ahead->address += ahead->step;
        }
    }
    UNROLL for (int m = 0; m < rows; m++) {
        float *line = c + p->c_rows[row + m];
        UNROLL for (int n = 0; n < vectors; n++) store(line + n * LANES, sum[m][n]);
    }
}

INLINE void tiles(const Product *p, Prefetcher *ahead, const int vectors) {
    const int tall = vectors == TILE_VECTORS ? 6 : 8;
    ptrdiff_t row = 0, left = p->rows;
    /* Two tiles of 4 rows keep the multipliers busier than one of 6 and one of 2. */
    for (; left >= tall && (tall == 8 || left != 8); row += tall, left -= tall)
        tile(p, row, ahead, tall, vectors);
    for (; left >= 4; row += 4, left -= 4) tile(p, row, ahead, 4, vectors);
    if (left == 3) tile(p, row, ahead, 3, vectors);
    if (left == 2) tile(p, row, ahead, 2, vectors);
    if (left == 1) tile(p, row, ahead, 1, vectors);
}

static void multiply(const Product *restrict p) {
    /* The upcoming memory is fetched evenly over all rounds, a cache line each at most. */
    ptrdiff_t rounds = (p->rows + 5) / 6 * p->depth;
    Prefetcher ahead = {(uintptr_t)p->b, 0};
    if (p->upcoming_floats && rounds)
        ahead = (Prefetcher){(uintptr_t)p->upcoming,
                             least(64, (4 * p->upcoming_floats + rounds - 1) / rounds)};

    switch ((p->columns + LANES - 1) / LANES) {
    case 1: tiles(p, &ahead, 1); break;
    case 2: tiles(p, &ahead, 2); break;
#if TILE_VECTORS == 4
    case 3: tiles(p, &ahead, 3); break;
    case 4: tiles(p, &ahead, 4); break;
#endif
    }
}

/* Multiply-adds on registers alone, to measure the peak. Returns the operations done. */
static double spin(ptrdiff_t rounds) {
    enum { CHAINS = REGISTERS * 3 / 4 };
    volatile float unknown = 0.5f;
    vec sum[CHAINS], factor = splat(unknown);
    UNROLL for (int i = 0; i < CHAINS; i++) sum[i] = splat(unknown);
    for (ptrdiff_t round = 0; round < rounds; round++) {
        UNROLL for (int i = 0; i < CHAINS; i++) sum[i] = sum[i] * factor + factor;
    }
    UNROLL for (int i = 1; i < CHAINS; i++) sum[0] += sum[i];
    UNROLL for (int i = 0; i < LANES; i++) unknown = sum[0][i];
    return 2.0 * LANES * CHAINS * rounds;
}
