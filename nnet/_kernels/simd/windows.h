/* Sliding windows in which each channel keeps to itself: depthwise convolution and pooling. */

#define EACH_CELL UNROLL for (int i = 0; i < cells; i++)

INLINE void weigh_cells(const Windows *w, const float *weights, ptrdiff_t pitch,
                        const Outlet *outlet, ptrdiff_t first, ptrdiff_t channel, const int cells,
                        const int vectors) {
#define EACH_WEIGHED EACH_CELL UNROLL for (int n = 0; n < vectors; n++)
    const float *window[8];
    vec sum[STRIP_SIZE], weight[MOST_VECTORS];
    EACH_CELL window[i] = w->patch + w->patch_cells[first + i] + channel;
    EACH_CELL __asm__("" : "+r"(window[i]));
    EACH_WEIGHED sum[i * vectors + n] = splat(0);
    for (ptrdiff_t tap = 0; tap < w->tap_count; tap++) {
        const ptrdiff_t offset = w->taps[tap];
        UNROLL for (int n = 0; n < vectors; n++)
            weight[n] = weights ? load(weights + tap * pitch + channel + n * LANES) : splat(1);
        EACH_WEIGHED sum[i * vectors + n] += weight[n] * load(window[i] + offset + n * LANES);
    }
    if (outlet)
        let_out(sum, outlet, first, channel, cells, vectors);
    else
        EACH_WEIGHED
            store(w->band + w->band_cells[first + i] + channel + n * LANES, sum[i * vectors + n]);
}

/* Pairs of vectors, so that a whole cache line is taken at a time. */
INLINE void weigh_channels(const Windows *w, const float *weights, ptrdiff_t pitch,
                           const Outlet *outlet, ptrdiff_t first, const int cells) {
    ptrdiff_t channel = 0;
    for (; channel + LANES < w->channels; channel += 2 * LANES)
        weigh_cells(w, weights, pitch, outlet, first, channel, cells, 2);
    if (channel < w->channels) weigh_cells(w, weights, pitch, outlet, first, channel, cells, 1);
}

/* band[cell] = sum over taps of weights[tap] * window[tap]. Without weights, a plain sum. An outlet
 * takes the place of the band. */
static void weigh_windows(const Windows *restrict w, const float *weights, ptrdiff_t pitch,
                          const Outlet *restrict outlet) {
    enum { CELLS = REGISTERS == 32 ? 8 : 6 };
    ptrdiff_t first = 0;
    for (; first + CELLS <= w->cells; first += CELLS)
        weigh_channels(w, weights, pitch, outlet, first, CELLS);
    for (; first + 2 <= w->cells; first += 2) weigh_channels(w, weights, pitch, outlet, first, 2);
    if (first < w->cells) weigh_channels(w, weights, pitch, outlet, first, 1);
}

#define SHORT_SUM 256 /* taps that float32 adds in turn to within 1e-5 */

/* band[cell] = the window's sum. A long one is added in parts, with Kahan's compensation. */
static void sum_windows(const Windows *restrict w) {
    if (w->tap_count <= SHORT_SUM) {
        weigh_windows(w, NULL, 0, NULL);
        return;
    }
    for (ptrdiff_t cell = 0; cell < w->cells; cell++)
        for (ptrdiff_t channel = 0; channel < w->channels; channel += LANES) {
            const float *window = w->patch + w->patch_cells[cell] + channel;
            vec sum = splat(0), lost = splat(0);
            for (ptrdiff_t first = 0; first < w->tap_count; first += SHORT_SUM / 4) {
                vec part = splat(0);
                for (ptrdiff_t tap = first; tap < least(first + SHORT_SUM / 4, w->tap_count); tap++)
                    part += load(window + w->taps[tap]);
                vec before = sum, addend = part + lost;
                sum += addend;
                lost = addend - (sum - before);
                lost = choose(lost - lost == 0, lost, splat(0)); /* an infinite sum stays so */
            }
            store(w->band + w->band_cells[cell] + channel, sum);
        }
}

INLINE void correlate_taps(const Windows *w, float *sums, ptrdiff_t pitch, ptrdiff_t first,
                           const int taps) {
    for (ptrdiff_t channel = 0; channel < w->channels; channel += LANES) {
        const float *tap[9];
        vec sum[9];
        UNROLL for (int i = 0; i < taps; i++)
            tap[i] = w->patch + w->taps[first + i] + channel, sum[i] = splat(0);
        for (ptrdiff_t cell = 0; cell < w->cells; cell++) {
            vec gradient = load(w->band + w->band_cells[cell] + channel);
            UNROLL for (int i = 0; i < taps; i++)
                sum[i] += gradient * load(tap[i] + w->patch_cells[cell]);
        }
        UNROLL for (int i = 0; i < taps; i++) {
            float *total = sums + (first + i) * pitch + channel;
            store(total, load(total) + sum[i]);
        }
    }
}

#define CELLS_AT_ONCE 2048 /* so that a long sum rounds like several short ones */

/* sums[tap] += sum over cells of band[cell] * window[tap] */
static void correlate_windows(const Windows *restrict whole, float *sums, ptrdiff_t pitch) {
    Windows w = *whole;
    for (ptrdiff_t cell = 0; cell < whole->cells; cell += CELLS_AT_ONCE) {
        w.patch_cells = whole->patch_cells + cell, w.band_cells = whole->band_cells + cell;
        w.cells = least(CELLS_AT_ONCE, whole->cells - cell);
        ptrdiff_t first = 0;
        for (; first + 9 <= w.tap_count; first += 9) correlate_taps(&w, sums, pitch, first, 9);
        for (; first + 3 <= w.tap_count; first += 3) correlate_taps(&w, sums, pitch, first, 3);
        for (; first < w.tap_count; first++) correlate_taps(&w, sums, pitch, first, 1);
    }
}

INLINE void max_cells(const Windows *w, const Winners *winners, ptrdiff_t first,
                      const int notes_winners, const int cells) {
    for (ptrdiff_t channel = 0; channel < w->channels; channel += LANES) {
        const float *window[4];
        vec best[4], winner[4];
        EACH_CELL {
            window[i] = w->patch + w->patch_cells[first + i] + channel;
            best[i] = load(window[i] + w->taps[0]), winner[i] = splat(0);
        }
        for (int tap = 1; tap < w->tap_count; tap++) EACH_CELL {
            vec value = load(window[i] + w->taps[tap]);
            ivec wins = (value > best[i]) | (value != value);
            best[i] = choose(wins, value, best[i]);
            winner[i] = choose(wins, (vec)((ivec){0} + tap), winner[i]);
        }
        EACH_CELL store(w->band + w->band_cells[first + i] + channel, best[i]);
        if (!notes_winners) continue;
        int lanes = least(LANES, w->channels - channel);
        EACH_CELL {
            ptrdiff_t at = (first + i) * winners->pitch + channel;
            if (winners->wide)
                store_some((float *)winners->data + at, winner[i], lanes);
            else
                store_bytes((uint8_t *)winners->data + at, (ivec)winner[i], lanes);
        }
    }
}

INLINE void max_all_cells(const Windows *w, const Winners *winners, const int notes_winners) {
    ptrdiff_t first = 0;
    for (; first + 4 <= w->cells; first += 4) max_cells(w, winners, first, notes_winners, 4);
    for (; first < w->cells; first++) max_cells(w, winners, first, notes_winners, 1);
}

/* band[cell] = the window's first maximum, or a NaN if it holds one. */
static void max_windows(const Windows *restrict w, const Winners *restrict winners) {
    if (winners->data)
        max_all_cells(w, winners, 1);
    else
        max_all_cells(w, winners, 0);
}

INLINE void spread_vector(const Block *b, const Winners *winners, int tap, ptrdiff_t channel,
                          int lanes) {
    for (ptrdiff_t row = 0; row < b->rows; row++) {
        vec share = load(b->source + row * b->source_pitch + channel);
        if (winners->data) {
            ptrdiff_t at = row * winners->pitch + channel;
            ivec winner = winners->wide ? (ivec)load_some((float *)winners->data + at, lanes)
                                        : load_bytes((uint8_t *)winners->data + at, lanes);
            share = choose(winner == tap, share, splat(0));
        }
        float *result = b->result + row * b->result_pitch + channel;
        store(result, load(result) + share);
    }
}

/* result += source, where `tap` won or, without winners, everywhere. Both sides are scratch. */
static void spread(const Block *block, const Winners *chosen, int tap) {
    const Block b = *block;
    const Winners winners = *chosen;
    ptrdiff_t channel = 0;
    for (; channel + LANES <= b.columns; channel += LANES)
        spread_vector(&b, &winners, tap, channel, LANES);
    if (channel < b.columns) spread_vector(&b, &winners, tap, channel, b.columns - channel);
}
