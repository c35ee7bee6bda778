/* The register tile behind every convolution, in all three passes, and every dense layer. */

#define TILE_VECTORS (REGISTERS / 8)
#define PANEL (TILE_VECTORS * LANES)

/* What a tile multiplies, and with which instructions. */
typedef enum { FLOATS, PAIRS, PAIRS_BY_VNNI, BYTES, BYTES_BY_VNNI } Arithmetic;

INLINE int is_of_bytes(const Arithmetic arithmetic) { return arithmetic >= BYTES; }

typedef struct {
    uintptr_t address; /* not a pointer, since it may run past the end */
    ptrdiff_t step;
    Lookahead *lookahead;
} Prefetcher;

INLINE void fetch_piece(uintptr_t address) {
    UNROLL for (int line = 0; line < 4; line++)
        __builtin_prefetch((const void *)(address + 64 * line), 0, 2);
}

/* A few cache lines at a time, so that memory works while the multipliers do. */
INLINE void fetch_some(Prefetcher *ahead) {
    if (ahead->step) {
        fetch_piece(ahead->address);
        ahead->address += ahead->step;
    }
    Lookahead *far = ahead->lookahead;
    if (far->position < far->count * WHOLE_PIECE) {
        fetch_piece((uintptr_t)far->pieces[(size_t)far->position / WHOLE_PIECE]);
        far->position += far->pace;
    }
}

/* A place in a, whose tables count floats or bytes. */
INLINE const float *moved_by(const float *start, ptrdiff_t distance, const Arithmetic arithmetic) {
    return is_of_bytes(arithmetic) ? (const float *)((const char *)start + distance)
                                   : start + distance;
}

INLINE vec splat_element(const float *row, ptrdiff_t step, const Arithmetic arithmetic) {
    if (arithmetic == FLOATS) return splat(row[step]);
    int32_t integers;
    memcpy(&integers, (const char *)row + step * (is_of_bytes(arithmetic) ? 1 : 4), 4);
    return (vec)((ivec){0} + integers);
}

/* *sum += a * b. For integers, each lane of the sum is an int32 that gains two or four products. */
INLINE void add_terms(vec *sum, vec a, vec b, const Arithmetic arithmetic) {
    if (arithmetic == FLOATS) add_product(sum, a, b);
#if LANES == 8
    vec terms;
    if (arithmetic == PAIRS)
        __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                         : "+x"(*sum), "=&x"(terms) : "x"(a), "x"(b));
#endif
#if defined(VNNI_PREFIX)
    if (arithmetic == PAIRS_BY_VNNI)
        __asm__ volatile(VNNI_PREFIX "vpdpwssd %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
    if (arithmetic == BYTES_BY_VNNI)
        __asm__ volatile(VNNI_PREFIX "vpdpbusd %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
#endif
}

/* Two steps of bytes without VNNI. Their products are added in 16 bits, which takes five
 * instructions in place of six, and the weights are small enough for that. */
INLINE void two_steps_of_bytes(vec sum[8][TILE_VECTORS], const float *a[8], const ptrdiff_t *step,
                               const float *b, ptrdiff_t b_pitch, const int rows,
                               const int vectors) {
#if LANES == 8
    const vec ones = (vec)_mm256_set1_epi16(1);
    UNROLL for (int m = 0; m < rows; m++) {
        vec first = splat_element(a[m], step[0], BYTES), second = splat_element(a[m], step[1], BYTES);
        UNROLL for (int n = 0; n < vectors; n++) {
            vec terms, more;
            __asm__ volatile("vpmaddubsw %5, %3, %1\n\tvpmaddubsw %6, %4, %2\n\t"
                             "vpaddw %2, %1, %1\n\tvpmaddwd %7, %1, %1\n\tvpaddd %1, %0, %0"
                             : "+x"(sum[m][n]), "=&x"(terms), "=&x"(more)
                             : "x"(first), "x"(second), "m"(*(const unaligned_vec *)(b + n * LANES)),
                               "m"(*(const unaligned_vec *)(b + b_pitch + n * LANES)), "x"(ones));
        }
    }
#endif
}

/* The steps that one round of a tile takes. The depth is a multiple of it. */
INLINE int steps_in_a_round(const Arithmetic arithmetic) { return arithmetic == BYTES ? 2 : 1; }

INLINE void tile_round(vec sum[8][TILE_VECTORS], const float *a[8], const ptrdiff_t *step,
                       const float *b, ptrdiff_t b_pitch, const Arithmetic arithmetic,
                       const int rows, const int vectors) {
    if (arithmetic == BYTES) {
        two_steps_of_bytes(sum, a, step, b, b_pitch, rows, vectors);
        return;
    }
    const ptrdiff_t offset = *step;
    vec column[TILE_VECTORS];
    UNROLL for (int n = 0; n < vectors; n++) column[n] = load(b + n * LANES);
    UNROLL for (int m = 0; m < rows; m++) {
        vec factor = splat_element(a[m], offset, arithmetic);
        UNROLL for (int n = 0; n < vectors; n++)
            add_terms(&sum[m][n], factor, column[n], arithmetic);
    }
}

/* Turns sums of integers into floats. The two scales are applied in turn, since their own product
 * could be too small for a float. */
INLINE void scale_sums(vec sum[8][TILE_VECTORS], const float *a[8], ptrdiff_t step, const float *b,
                       const int rows, const int vectors) {
    UNROLL for (int m = 0; m < rows; m++) {
        vec row_scale = splat(a[m][step]);
        UNROLL for (int n = 0; n < vectors; n++) {
            vec whole = __builtin_convertvector((ivec)sum[m][n], vec);
            sum[m][n] = opaque(whole * load(b + n * LANES) * row_scale);
        }
    }
}

/* Likewise for bytes, whose zero is taken off first. */
INLINE void scale_byte_sums(vec sum[8][TILE_VECTORS], const ByteScale *row_scales, const float *b,
                            ptrdiff_t b_pitch, const int rows, const int vectors) {
    UNROLL for (int m = 0; m < rows; m++) {
        vec row_scale = splat(row_scales[m].step), minus_zero = splat(-row_scales[m].zero);
        UNROLL for (int n = 0; n < vectors; n++) {
            vec whole = __builtin_convertvector((ivec)sum[m][n], vec);
            add_product(&whole, minus_zero, load(b + b_pitch + n * LANES));
            sum[m][n] = opaque(whole * load(b + n * LANES) * row_scale);
        }
    }
}

INLINE void deliver(vec sum[8][TILE_VECTORS], const Product *p, ptrdiff_t row, ptrdiff_t column,
                    const int rows, const int vectors) {
#define EACH_SUM(...) UNROLL for (int m = 0; m < rows; m++) { \
        float *line = p->c + p->c_rows[row + m] + column; \
        UNROLL for (int n = 0; n < vectors; n++) __VA_ARGS__; \
    }
    /* Added last, so that a long sum rounds like several short ones. */
    if (p->accumulate) EACH_SUM(sum[m][n] += load(line + n * LANES))
    if (!p->outlet) {
        EACH_SUM(store(line + n * LANES, sum[m][n]))
        return;
    }
    vec strip[STRIP_SIZE];
    UNROLL for (int i = 0; i < rows * vectors; i++) strip[i] = sum[i / vectors][i % vectors];
    let_out(strip, p->outlet, row, column, rows, vectors);
}

/* `rows` x `vectors` sums stay in registers while k runs. */
INLINE void tile(const Product *p, ptrdiff_t row, ptrdiff_t column, Prefetcher *ahead,
                 const Arithmetic arithmetic, const int rows, const int vectors) {
    vec sum[8][TILE_VECTORS];
    const float *a[8], *b = p->b + column;
    UNROLL for (int m = 0; m < rows; m++) {
        a[m] = moved_by(p->a, p->a_rows[row + m], arithmetic);
        /* Hides the common base, or the compiler would add it again for every k. */
        __asm__("" : "+r"(a[m]));
        UNROLL for (int n = 0; n < vectors; n++) sum[m][n] = splat(0);
    }
    const ptrdiff_t b_pitch = p->b_pitch, taken = steps_in_a_round(arithmetic);
    const ptrdiff_t *step = p->a_steps, *end = step + p->depth;
    for (; end - step >= 4; step += 4) {
        UNROLL for (int k = 0; k < 4; k += taken, b += taken * b_pitch) {
            __asm__("" : "+r"(b)); /* keeps the rounds apart, or their loads would spill */
            tile_round(sum, a, step + k, b, b_pitch, arithmetic, rows, vectors);
        }
        fetch_some(ahead);
    }
    for (; step < end; step += taken, b += taken * b_pitch)
        tile_round(sum, a, step, b, b_pitch, arithmetic, rows, vectors);
    if (is_of_bytes(arithmetic))
        scale_byte_sums(sum, p->row_scales + row, b, b_pitch, rows, vectors);
    else if (arithmetic != FLOATS)
        scale_sums(sum, a, *end, b, rows, vectors);
    deliver(sum, p, row, column, rows, vectors);
}

/* Without VNNI, products need registers of their own on their way to the sums. */
INLINE int tile_rows(const Arithmetic arithmetic, const int vectors) {
    return vectors < TILE_VECTORS ? 8 : arithmetic == PAIRS || arithmetic == BYTES ? 4 : 6;
}

INLINE void tiles(const Product *p, ptrdiff_t column, Prefetcher *ahead,
                  const Arithmetic arithmetic, const int vectors) {
    const int tall = tile_rows(arithmetic, vectors);
    ptrdiff_t row = 0, left = p->rows;
    /* Two tiles of 4 rows keep the multipliers busier than one of 6 and one of 2. */
    for (; tall > 4 && left >= tall && (tall == 8 || left != 8); row += tall, left -= tall)
        tile(p, row, column, ahead, arithmetic, tall, vectors);
    for (; left >= 4; row += 4, left -= 4) tile(p, row, column, ahead, arithmetic, 4, vectors);
    if (left == 3) tile(p, row, column, ahead, arithmetic, 3, vectors);
    if (left == 2) tile(p, row, column, ahead, arithmetic, 2, vectors);
    if (left == 1) tile(p, row, column, ahead, arithmetic, 1, vectors);
}

INLINE void multiply_with(const Product *whole, const Arithmetic arithmetic) {
    const Product p = *whole;
    Prefetcher ahead = {(uintptr_t)p.upcoming, 0, p.lookahead};
    if (p.upcoming_floats) {
        const int tall = tile_rows(arithmetic, TILE_VECTORS);
        ptrdiff_t tile_count = (p.columns + PANEL - 1) / PANEL * ((p.rows + tall - 1) / tall);
        ptrdiff_t fours = tile_count * (p.depth / 4) + 1;
        ahead.step = 4 * least(PIECE_FLOATS, (p.upcoming_floats + fours - 1) / fours);
    }
    for (ptrdiff_t column = 0; column < p.columns; column += PANEL)
        switch ((least(p.columns - column, PANEL) + LANES - 1) / LANES) {
        case 1: tiles(&p, column, &ahead, arithmetic, 1); break;
        case 2: tiles(&p, column, &ahead, arithmetic, 2); break;
#if TILE_VECTORS == 4
        case 3: tiles(&p, column, &ahead, arithmetic, 3); break;
        case 4: tiles(&p, column, &ahead, arithmetic, 4); break;
#endif
        }
}

static void multiply(const Product *p) { multiply_with(p, FLOATS); }
#if LANES == 8
static void multiply_pairs(const Product *p) { multiply_with(p, PAIRS); }
static void multiply_bytes(const Product *p) { multiply_with(p, BYTES); }
#endif
#if defined(VNNI_PREFIX)
static void multiply_pairs_by_vnni(const Product *p) { multiply_with(p, PAIRS_BY_VNNI); }
static void multiply_bytes_by_vnni(const Product *p) { multiply_with(p, BYTES_BY_VNNI); }
#endif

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
