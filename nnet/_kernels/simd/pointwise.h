/* The load and store stage of every kernel. Its options are tested once per strip of pixels, which
 * stays in registers, so one routine serves all their combinations. */

#define STRIP (REGISTERS / 4)
#define EACH_PIXEL UNROLL for (int i = 0; i < pixels; i++)

#define PREFETCH_FLOATS 1024

/* A strip's pixels lie apart, in an order that the processor's own prefetcher follows badly. */
INLINE void fetch_strip(const float *first, ptrdiff_t pitch, ptrdiff_t ahead, const int pixels) {
    EACH_PIXEL __builtin_prefetch((const void *)((uintptr_t)first + 4 * (i + ahead) * pitch));
}

INLINE void rescale(vec *v, const float *scale, const float *shift, ptrdiff_t channel,
                    const int pixels, int lanes) {
    if (!scale && !shift) return;
    vec factor = scale ? load_some(scale + channel, lanes) : splat(1);
    vec offset = shift ? load_some(shift + channel, lanes) : splat(0);
    EACH_PIXEL v[i] = v[i] * factor + offset;
}

INLINE void read_operand(vec *v, const Operand *operand, ptrdiff_t pixel, ptrdiff_t pixel_step,
                         ptrdiff_t channel, ptrdiff_t ahead, const int pixels, int lanes) {
    const float *data = operand->data + pixel * operand->pitch + channel;
    EACH_PIXEL v[i] = load_some(data + i * pixel_step * operand->pitch, lanes);
    if (ahead) fetch_strip(data, pixel_step * operand->pitch, ahead, pixels);
    rescale(v, operand->scale, operand->shift, channel, pixels, lanes);
}

/* Replaces v by the activation or, if `derivative`, by its slope. */
INLINE void activate(vec *v, ActivationKind kind, const int derivative, const int pixels) {
    if (kind == RELU) {
        EACH_PIXEL v[i] = derivative ? slope(RELU, v[i]) : activation(RELU, v[i]);
    } else if (kind == LEAKY) {
        EACH_PIXEL v[i] = derivative ? slope(LEAKY, v[i]) : activation(LEAKY, v[i]);
    } else {
        vec spilled[STRIP];
        EACH_PIXEL spilled[i] = v[i];
        (derivative ? slope_any : activate_any)(kind, spilled, pixels);
        EACH_PIXEL v[i] = spilled[i];
    }
}

INLINE void strip(const Pipeline *p, const Span *s, ptrdiff_t first, ptrdiff_t offset,
                  ptrdiff_t ahead, const int pixels, int lanes) {
    const ptrdiff_t pixel = s->first_pixel + first * s->pixel_step;
    const ptrdiff_t channel = s->first_channel + offset;
    vec v[STRIP], other[STRIP];

    const float *source = s->source + first * s->source_pitch + offset;
    EACH_PIXEL v[i] = load_some(source + i * s->source_pitch, lanes);
    if (s->source_is_far) fetch_strip(source, s->source_pitch, ahead, pixels);
    rescale(v, p->scale, p->shift, channel, pixels, lanes);
    if (p->addend.data) {
        read_operand(other, &p->addend, pixel, s->pixel_step, channel, ahead, pixels, lanes);
        EACH_PIXEL v[i] += other[i];
    }
    if (p->gate.data) {
        read_operand(other, &p->gate, pixel, s->pixel_step, channel, ahead, pixels, lanes);
        activate(other, p->activation, 1, pixels);
        EACH_PIXEL v[i] *= other[i];
    } else if (p->activation != LINEAR) {
        activate(v, p->activation, 0, pixels);
    }
    if (s->result) {
        float *result = s->result + first * s->result_pitch + offset;
        EACH_PIXEL store_some(result + i * s->result_pitch, v[i], lanes);
        if (s->result_is_far) fetch_strip(result, s->result_pitch, ahead, pixels);
    }
    if (s->sums) {
        float *pivots = s->sums + channel, *sums = pivots + s->sums_pitch;
        float *products = sums + s->sums_pitch;
        const int starts = s->starts_sums && first == 0;
        /* A variance is taken about the first pixel, so that a large mean cannot drown it. */
        if (starts) store_some(pivots, p->for_variance ? v[0] : splat(0), lanes);
        if (p->partner.data) {
            if (p->partner.data == p->gate.data) ahead = 0;
            read_operand(other, &p->partner, pixel, s->pixel_step, channel, ahead, pixels, lanes);
        } else {
            vec pivot = load_some(pivots, lanes);
            EACH_PIXEL other[i] = v[i] -= pivot;
        }
        vec sum = splat(0), product = splat(0);
        EACH_PIXEL sum += v[i], product += v[i] * other[i];
        store_some(sums, starts ? sum : sum + load_some(sums, lanes), lanes);
        store_some(products, starts ? product : product + load_some(products, lanes), lanes);
    }
}

INLINE void strips(const Pipeline *p, const Span *s, ptrdiff_t first, ptrdiff_t ahead,
                   const int pixels) {
    ptrdiff_t offset = 0;
    for (; offset + LANES <= s->channels; offset += LANES)
        strip(p, s, first, offset, ahead, pixels, LANES);
    if (offset < s->channels) strip(p, s, first, offset, ahead, pixels, s->channels - offset);
}

static void pointwise(const Pipeline *restrict p, const Span *restrict s) {
    ptrdiff_t first = 0, ahead = STRIP; /* pixels */
    while (ahead * s->channels < PREFETCH_FLOATS) ahead *= 2;
    for (; first + STRIP <= s->pixels; first += STRIP) strips(p, s, first, ahead, STRIP);
    for (; first + 2 <= s->pixels; first += 2) strips(p, s, first, ahead, 2);
    if (first < s->pixels) strips(p, s, first, ahead, 1);
}
