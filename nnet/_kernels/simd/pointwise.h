/* The load and store stage of every kernel. Its options are tested once per strip, which stays in
 * registers, so one routine serves all their combinations. */

#define STRIP_PIXELS (REGISTERS / 4)
#define STRIP_VECTORS (LANES == 16 ? 1 : 2) /* of each pixel; a cache line, if registers allow */
#define MOST_VECTORS 4 /* in a strip's pixel, where that is a row of a product's tile */
#define STRIP_SIZE (8 * MOST_VECTORS)
#define PREFETCH_FLOATS 1024

/* Some channels of some pixels. Its sizes are constants wherever it is inlined. */
typedef struct {
    int pixels, vectors, may_be_narrow;
    int lanes; /* fewer than LANES only with one vector */
    ptrdiff_t offset, channel; /* its first, in the span and in the tensors */
} Strip;

#define EACH_PIXEL UNROLL for (int i = 0; i < strip.pixels; i++)
#define EACH_COLUMN UNROLL for (int n = 0; n < strip.vectors; n++)
#define AT(values) values[i * strip.vectors + n]

/* A place in a run of pixels. These are bytes, and no pointers, since they may pass the end. */
typedef struct {
    uintptr_t address, pitch;
    uintptr_t ahead; /* of the pixel to prefetch: the processor follows a strip's order badly */
    int is_narrow;
} Cursor;

typedef struct {
    Cursor source, addend, gate, partner, result;
} Cursors;

INLINE Cursor cursor_at(const float *first, int is_narrow, ptrdiff_t pitch,
                        ptrdiff_t pixels_ahead) {
    pitch *= is_narrow ? 2 : 4;
    return (Cursor){(uintptr_t)first, pitch, pitch * pixels_ahead, is_narrow};
}

INLINE Cursor cursor_in(const Operand *operand, const Span *s, ptrdiff_t pixels_ahead) {
    const int is_narrow = operand->is_narrow;
    Cursor cursor =
        cursor_at(operand->data, is_narrow, s->pixel_step * operand->pitch, pixels_ahead);
    cursor.address += (is_narrow ? 2 : 4) * (s->first_pixel * operand->pitch + s->first_channel);
    return cursor;
}

/* The cursor's pixel, whose elements have so many bytes. It then moves to the next. */
INLINE void *next_pixel(Cursor *cursor, const Strip strip, int is_first, const int bytes) {
    cursor->address += is_first ? bytes * (uintptr_t)strip.offset : cursor->pitch;
    __asm__("" : "+r"(cursor->address)); /* or the compiler keeps every address on the stack */
    __builtin_prefetch((const void *)(cursor->address + cursor->ahead));
    return (void *)cursor->address;
}

/* Runs the statements for each vector of the strip, with what lies at the cursor as `stored`. */
#define EACH_STORED(start, ...) do { \
    Cursor cursor = start; \
    if (strip.may_be_narrow && cursor.is_narrow) EACH_PIXEL { \
        const uint16_t *pixel = next_pixel(&cursor, strip, i == 0, 2); \
        EACH_COLUMN { vec stored = load_narrow(pixel + n * LANES, strip.lanes); __VA_ARGS__; } \
    } else EACH_PIXEL { \
        const float *pixel = next_pixel(&cursor, strip, i == 0, 4); \
        EACH_COLUMN { vec stored = load_some(pixel + n * LANES, strip.lanes); __VA_ARGS__; } \
    } \
} while (0)

/* A narrow result leaves v rounded, so that its sums are those of what was stored. */
INLINE void write_result(vec *v, Cursor cursor, const Strip strip) {
    if (strip.may_be_narrow && cursor.is_narrow) EACH_PIXEL {
        uint16_t *pixel = next_pixel(&cursor, strip, i == 0, 2);
        EACH_COLUMN store_narrow(pixel + n * LANES, AT(v) = narrowed(AT(v)), strip.lanes);
    } else EACH_PIXEL {
        float *pixel = next_pixel(&cursor, strip, i == 0, 4);
        EACH_COLUMN store_some(pixel + n * LANES, AT(v), strip.lanes);
    }
}

INLINE void read_factors(vec *factors, const float *all, float otherwise, const Strip strip) {
    EACH_COLUMN factors[n] = splat(otherwise);
    if (all) EACH_COLUMN factors[n] = load_some(all + strip.channel + n * LANES, strip.lanes);
    EACH_COLUMN factors[n] = opaque(factors[n]);
}

/* Runs the statements for each vector of the strip, with the operand's as `value`. */
#define EACH_OF_OPERAND(operand, start, ...) do { \
    vec scale[MOST_VECTORS], shift[MOST_VECTORS]; \
    read_factors(scale, (operand).scale, 1, strip); \
    read_factors(shift, (operand).shift, 0, strip); \
    EACH_STORED(start, vec value = stored * scale[n] + shift[n]; __VA_ARGS__); \
} while (0)

INLINE void activate(vec *v, ActivationKind kind, const Strip strip) {
    vec spilled[STRIP_SIZE];
    if (kind == LINEAR) return;
    if (kind == RELU) {
        EACH_PIXEL EACH_COLUMN AT(v) = activation(RELU, AT(v));
    } else if (kind == LEAKY) {
        EACH_PIXEL EACH_COLUMN AT(v) = activation(LEAKY, AT(v));
    } else {
        EACH_PIXEL EACH_COLUMN AT(spilled) = AT(v);
        activate_any(kind, spilled, strip.pixels * strip.vectors);
        EACH_PIXEL EACH_COLUMN AT(v) = AT(spilled);
    }
}

INLINE void multiply_by_slopes(vec *v, const Pipeline *p, const Cursors *at, const Strip strip) {
    vec slopes[STRIP_SIZE];
    if (p->activation == RELU) {
        EACH_OF_OPERAND(p->gate, at->gate, AT(v) = opaque(AT(v) * slope(RELU, value)));
    } else if (p->activation == LEAKY) {
        EACH_OF_OPERAND(p->gate, at->gate, AT(v) = opaque(AT(v) * slope(LEAKY, value)));
    } else {
        EACH_OF_OPERAND(p->gate, at->gate, AT(slopes) = value);
        slope_any(p->activation, slopes, strip.pixels * strip.vectors);
        EACH_PIXEL EACH_COLUMN AT(v) = opaque(AT(v) * AT(slopes));
    }
}

INLINE void add_to_row(float *row, const vec *sums, int starts, const Strip strip) {
    EACH_COLUMN {
        float *total = row + n * LANES;
        store_some(total, starts ? sums[n] : sums[n] + load_some(total, strip.lanes), strip.lanes);
    }
}

INLINE void add_to_sums(vec *v, const Pipeline *p, const Span *s, const Cursors *at, int starts,
                        const Strip strip) {
    float *pivots = s->sums + strip.channel;
    vec sums[MOST_VECTORS] = {0}, products[MOST_VECTORS] = {0};
    /* A variance is taken about the first pixel, so that a large mean cannot drown it. */
    if (starts)
        EACH_COLUMN store_some(pivots + n * LANES, p->for_variance ? v[n] : splat(0), strip.lanes);
    if (!p->partner.data) EACH_COLUMN {
        vec pivot = load_some(pivots + n * LANES, strip.lanes);
        EACH_PIXEL AT(v) -= pivot;
    }
    EACH_PIXEL EACH_COLUMN sums[n] += AT(v);
    add_to_row(pivots + s->sums_pitch, sums, starts, strip);
    if (p->partner.data)
        EACH_OF_OPERAND(p->partner, at->partner, add_product(products + n, AT(v), value));
    else
        EACH_PIXEL EACH_COLUMN add_product(products + n, AT(v), AT(v));
    add_to_row(pivots + 2 * s->sums_pitch, products, starts, strip);
}

/* The parts of a pipeline that a copy of the routine is compiled for. */
enum { MAY_ADD = 1, MAY_GATE = 2, MAY_SUM = 4, MAY_DO_ALL = 7, MAY_BE_NARROW = 8 * HAS_NARROW };

INLINE void work_on(vec *v, const Pipeline *p, const Span *s, const Cursors *at, int starts_sums,
                    const int parts, const Strip strip) {
    if (p->scale || p->shift) {
        vec scale[MOST_VECTORS], shift[MOST_VECTORS];
        read_factors(scale, p->scale, 1, strip), read_factors(shift, p->shift, 0, strip);
        EACH_PIXEL EACH_COLUMN AT(v) = AT(v) * scale[n] + shift[n];
    }
    if (parts & MAY_ADD && p->addend.data) EACH_OF_OPERAND(p->addend, at->addend, AT(v) += value);
    if (parts & MAY_GATE && p->gate.data)
        multiply_by_slopes(v, p, at, strip);
    else
        activate(v, p->activation, strip);
    if (s->result) write_result(v, at->result, strip);
    if (parts & MAY_SUM && s->sums) add_to_sums(v, p, s, at, starts_sums, strip);
}

INLINE void one_strip(const Pipeline *p, const Span *s, const Cursors *at, int starts_sums,
                      const int parts, const Strip strip) {
    vec v[STRIP_SIZE];
    EACH_STORED(at->source, AT(v) = stored);
    work_on(v, p, s, at, starts_sums, parts, strip);
}

/* Stores a strip that another leaf holds in registers. It starts at this pixel and channel of the
 * outlet's span. */
INLINE void let_out(vec *v, const Outlet *outlet, ptrdiff_t pixel, ptrdiff_t offset,
                    const int pixels, const int vectors) {
    const Pipeline *p = outlet->pipeline;
    const Span *s = &outlet->span;
    Cursors at = {
        .addend = cursor_in(&p->addend, s, pixels),
        .result = cursor_at(s->result, 0, s->result_pitch, pixels),
    };
    at.addend.address += pixel * at.addend.pitch;
    at.result.address += pixel * at.result.pitch;
    work_on(v, p, s, &at, 0, MAY_ADD,
            (Strip){pixels, vectors, 0, LANES, offset, s->first_channel + offset});
}

/* Does the span's pixels from `first` on, so many at a time, and returns the first that is left. */
INLINE ptrdiff_t strips(const Pipeline *p, const Span *s, Cursors *at, ptrdiff_t first,
                        const int parts, const int pixels) {
#define STRIP_OF(vectors, lanes) \
    one_strip(p, s, at, s->starts_sums && first == 0, parts, \
              (Strip){pixels, vectors, parts & MAY_BE_NARROW, lanes, offset, s->first_channel + offset})
    for (; first + pixels <= s->pixels; first += pixels) {
        ptrdiff_t offset = 0;
        for (; offset + STRIP_VECTORS * LANES <= s->channels; offset += STRIP_VECTORS * LANES)
            STRIP_OF(STRIP_VECTORS, LANES);
        if (STRIP_VECTORS > 1 && offset + LANES <= s->channels) STRIP_OF(1, LANES), offset += LANES;
        if (offset < s->channels) STRIP_OF(1, s->channels - offset);
        at->source.address += pixels * at->source.pitch;
        at->result.address += pixels * at->result.pitch;
        at->addend.address += pixels * at->addend.pitch;
        at->gate.address += pixels * at->gate.pitch;
        at->partner.address += pixels * at->partner.pitch;
    }
    return first;
}

INLINE void whole_span(const Pipeline *p, const Span *s, const int narrow) {
    ptrdiff_t first, ahead = STRIP_PIXELS;
    while (ahead * s->channels < PREFETCH_FLOATS) ahead *= 2;
    Cursors at = {
        cursor_at(s->source, s->source_is_narrow, s->source_pitch, s->source_is_far ? ahead : 0),
        cursor_in(&p->addend, s, ahead),
        cursor_in(&p->gate, s, ahead),
        cursor_in(&p->partner, s, ahead),
        cursor_at(s->result, s->result_is_narrow, s->result_pitch, s->result_is_far ? ahead : 0),
    };
    if (p->gate.data || (s->sums && p->addend.data))
        first = strips(p, s, &at, 0, narrow | MAY_DO_ALL, STRIP_PIXELS);
    else if (s->sums)
        first = strips(p, s, &at, 0, narrow | MAY_SUM, STRIP_PIXELS);
    else if (p->addend.data)
        first = strips(p, s, &at, 0, narrow | MAY_ADD, STRIP_PIXELS);
    else
        first = strips(p, s, &at, 0, narrow, STRIP_PIXELS);
    first = strips(p, s, &at, first, narrow | MAY_DO_ALL, 2);
    strips(p, s, &at, first, narrow | MAY_DO_ALL, 1);
}

__attribute__((noinline))
static void narrow_span(const Pipeline *restrict p, const Span *restrict s) {
    whole_span(p, s, MAY_BE_NARROW);
}

static void pointwise(const Pipeline *restrict p, const Span *restrict s) {
    const int has_narrow_operand = p->addend.is_narrow | p->gate.is_narrow | p->partner.is_narrow;
    if (HAS_NARROW && (s->source_is_narrow | s->result_is_narrow | has_narrow_operand))
        narrow_span(p, s);
    else
        whole_span(p, s, 0);
}
