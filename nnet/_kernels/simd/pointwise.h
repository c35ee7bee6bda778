/* The load and store stage of every kernel. Its options are tested once per strip, which stays in
 * registers, so one routine serves all their combinations. */

#define STRIP_PIXELS (REGISTERS / 4)
#define STRIP_VECTORS (LANES == 16 ? 1 : 2) /* of each pixel; a cache line, if registers allow */
#define PREFETCH_FLOATS 1024

/* Some channels of some pixels. Its sizes are constants wherever it is inlined. */
typedef struct {
    int pixels, vectors;
    int lanes; /* fewer than LANES only with one vector */
    ptrdiff_t first_pixel, pixel_step, first_channel;
} Strip;

#define EACH_PIXEL UNROLL for (int i = 0; i < strip.pixels; i++)
#define EACH_COLUMN UNROLL for (int n = 0; n < strip.vectors; n++)
#define AT(values) values[n * strip.pixels + i]

/* A strip's pixels lie apart, in an order that the processor's own prefetcher follows badly. */
INLINE void fetch_strip(const float *first, ptrdiff_t pitch, ptrdiff_t ahead, const Strip strip) {
    EACH_PIXEL __builtin_prefetch((const void *)((uintptr_t)first + 4 * (i + ahead) * pitch));
}

/* A column of the strip's scales or shifts. */
INLINE vec factors(const float *all, float otherwise, const Strip strip, int n) {
    const ptrdiff_t channel = strip.first_channel + n * LANES;
    return opaque(all ? load_some(all + channel, strip.lanes) : splat(otherwise));
}

INLINE const float *find_strip(const Operand *operand, const Strip strip) {
    return operand->data + strip.first_pixel * operand->pitch + strip.first_channel;
}

INLINE void read_column(vec *column, const Operand *operand, const Strip strip, int n) {
    const float *data = find_strip(operand, strip) + n * LANES;
    vec scale = factors(operand->scale, 1, strip, n), shift = factors(operand->shift, 0, strip, n);
    EACH_PIXEL column[i] =
        load_some(data + i * strip.pixel_step * operand->pitch, strip.lanes) * scale + shift;
}

INLINE void fetch_operand(const Operand *operand, ptrdiff_t ahead, const Strip strip) {
    fetch_strip(find_strip(operand, strip), strip.pixel_step * operand->pitch, ahead, strip);
}

INLINE void activate(vec *v, ActivationKind kind, const Strip strip) {
    vec spilled[STRIP_PIXELS * STRIP_VECTORS];
    if (kind == RELU) {
        EACH_COLUMN EACH_PIXEL AT(v) = activation(RELU, AT(v));
    } else if (kind == LEAKY) {
        EACH_COLUMN EACH_PIXEL AT(v) = activation(LEAKY, AT(v));
    } else if (kind != LINEAR) {
        EACH_COLUMN EACH_PIXEL AT(spilled) = AT(v);
        activate_any(kind, spilled, strip.pixels * strip.vectors);
        EACH_COLUMN EACH_PIXEL AT(v) = AT(spilled);
    }
}

INLINE void multiply_by_slopes(vec *v, const Pipeline *p, const Strip strip) {
    vec gates[STRIP_PIXELS], spilled[STRIP_PIXELS * STRIP_VECTORS];
    if (p->activation == RELU) {
        EACH_COLUMN {
            read_column(gates, &p->gate, strip, n);
            EACH_PIXEL AT(v) = opaque(AT(v) * slope(RELU, gates[i]));
        }
    } else if (p->activation == LEAKY) {
        EACH_COLUMN {
            read_column(gates, &p->gate, strip, n);
            EACH_PIXEL AT(v) = opaque(AT(v) * slope(LEAKY, gates[i]));
        }
    } else {
        EACH_COLUMN read_column(spilled + n * strip.pixels, &p->gate, strip, n);
        slope_any(p->activation, spilled, strip.pixels * strip.vectors);
        EACH_COLUMN EACH_PIXEL AT(v) = opaque(AT(v) * AT(spilled));
    }
}

INLINE void add_to_sums(vec *v, const Pipeline *p, const Span *s, int starts, const Strip strip) {
    const int lanes = strip.lanes;
    EACH_COLUMN {
        float *pivots = s->sums + strip.first_channel + n * LANES, *sums = pivots + s->sums_pitch;
        float *products = sums + s->sums_pitch;
        vec partners[STRIP_PIXELS], sum = splat(0), product = splat(0);
        /* A variance is taken about the first pixel, so that a large mean cannot drown it. */
        if (starts) store_some(pivots, p->for_variance ? v[n * strip.pixels] : splat(0), lanes);
        if (p->partner.data) {
            read_column(partners, &p->partner, strip, n);
        } else {
            vec pivot = load_some(pivots, lanes);
            EACH_PIXEL partners[i] = AT(v) -= pivot;
        }
        EACH_PIXEL sum += AT(v), add_product(&product, AT(v), partners[i]);
        store_some(sums, starts ? sum : sum + load_some(sums, lanes), lanes);
        store_some(products, starts ? product : product + load_some(products, lanes), lanes);
    }
}

/* The parts of a pipeline that a copy of the routine is compiled for. */
enum { MAY_ADD = 1, MAY_GATE = 2, MAY_SUM = 4 };

INLINE void one_strip(const Pipeline *p, const Span *s, ptrdiff_t first, ptrdiff_t offset,
                      ptrdiff_t ahead, const int parts, const int pixels, const int vectors,
                      int lanes) {
    const Strip strip = {pixels, vectors, lanes, s->first_pixel + first * s->pixel_step,
                         s->pixel_step, s->first_channel + offset};
    vec v[STRIP_PIXELS * STRIP_VECTORS], addends[STRIP_PIXELS];

    const float *source = s->source + first * s->source_pitch + offset;
    EACH_COLUMN EACH_PIXEL AT(v) = load_some(source + i * s->source_pitch + n * LANES, lanes);
    if (s->source_is_far) fetch_strip(source, s->source_pitch, ahead, strip);
    if (p->scale || p->shift) EACH_COLUMN {
        vec scale = factors(p->scale, 1, strip, n), shift = factors(p->shift, 0, strip, n);
        EACH_PIXEL AT(v) = AT(v) * scale + shift;
    }
    if (parts & MAY_ADD && p->addend.data) {
        EACH_COLUMN {
            read_column(addends, &p->addend, strip, n);
            EACH_PIXEL AT(v) += addends[i];
        }
        fetch_operand(&p->addend, ahead, strip);
    }
    if (parts & MAY_GATE && p->gate.data) {
        fetch_operand(&p->gate, ahead, strip);
        multiply_by_slopes(v, p, strip);
    } else {
        activate(v, p->activation, strip);
    }
    if (s->result) {
        float *result = s->result + first * s->result_pitch + offset;
        EACH_PIXEL EACH_COLUMN store_some(result + i * s->result_pitch + n * LANES, AT(v), lanes);
        if (s->result_is_far) fetch_strip(result, s->result_pitch, ahead, strip);
    }
    if (parts & MAY_SUM && s->sums) {
        if (p->partner.data && p->partner.data != p->gate.data)
            fetch_operand(&p->partner, ahead, strip);
        add_to_sums(v, p, s, s->starts_sums && first == 0, strip);
    }
}

INLINE void strips(const Pipeline *p, const Span *s, ptrdiff_t first, ptrdiff_t ahead,
                   const int parts, const int pixels) {
    ptrdiff_t offset = 0;
    for (; offset + STRIP_VECTORS * LANES <= s->channels; offset += STRIP_VECTORS * LANES)
        one_strip(p, s, first, offset, ahead, parts, pixels, STRIP_VECTORS, LANES);
    if (STRIP_VECTORS > 1 && offset + LANES <= s->channels)
        one_strip(p, s, first, offset, ahead, parts, pixels, 1, LANES), offset += LANES;
    if (offset < s->channels)
        one_strip(p, s, first, offset, ahead, parts, pixels, 1, s->channels - offset);
}

static void pointwise(const Pipeline *restrict p, const Span *restrict s) {
    const int all = MAY_ADD | MAY_GATE | MAY_SUM;
    ptrdiff_t first = 0, ahead = STRIP_PIXELS;
    while (ahead * s->channels < PREFETCH_FLOATS) ahead *= 2;
#define WHOLE_STRIPS(parts) \
    for (; first + STRIP_PIXELS <= s->pixels; first += STRIP_PIXELS) \
        strips(p, s, first, ahead, parts, STRIP_PIXELS)
    if (p->gate.data || (s->sums && p->addend.data)) WHOLE_STRIPS(all);
    else if (s->sums) WHOLE_STRIPS(MAY_SUM);
    else if (p->addend.data) WHOLE_STRIPS(MAY_ADD);
    else WHOLE_STRIPS(0);
    for (; first + 2 <= s->pixels; first += 2) strips(p, s, first, ahead, all, 2);
    if (first < s->pixels) strips(p, s, first, ahead, all, 1);
}
