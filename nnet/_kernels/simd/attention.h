/* Attention's softmax. Queries lie along the vectors, so no sum has to cross lanes. */

static void hide_later_keys(const Scores *s) {
    for (ptrdiff_t key = s->lead < 0 ? 0 : s->lead + 1; key < s->keys; key++)
        for (ptrdiff_t query = 0; query < least(s->queries, key - s->lead); query++)
            s->data[key * s->pitch + query] = -__builtin_inff();
}

/* Turns scores into weights, e^(score - peak), and adds those to the totals. Where these keys raise
 * a query's peak, all that earlier keys gave must be multiplied by its correction. */
static void weigh_scores(const Scores *scores, float *totals, float *corrections) {
    const Scores s = *scores;
    hide_later_keys(&s);
    for (ptrdiff_t at = 0; at < s.queries; at += LANES) {
        float *column = s.data + at;
        vec before = load(s.peaks + at), peak = before, total = splat(0);
        for (ptrdiff_t key = 0; key < s.keys; key++) {
            vec score = load(column + key * s.pitch);
            peak = choose(score > peak, score, peak);
        }
        for (ptrdiff_t key = 0; key < s.keys; key++) {
            vec weight = quick_exponential(load(column + key * s.pitch) - peak);
            store(column + key * s.pitch, weight);
            total += weight;
        }
        vec correction = exponential(before - peak);
        store(s.peaks + at, peak);
        store(corrections + at, correction);
        store(totals + at, load(totals + at) * correction + total);
    }
}

/* Turns scores into their shares, and the gradient by the shares into that by the scores. */
static void score_gradients(const Scores *scores, const float *inverse_totals, const float *by_mean,
                            float *by_weight) {
    const Scores s = *scores;
    hide_later_keys(&s);
    for (ptrdiff_t at = 0; at < s.queries; at += LANES) {
        vec peak = load(s.peaks + at), inverse = load(inverse_totals + at);
        vec mean = load(by_mean + at);
        for (ptrdiff_t place = at; place < s.keys * s.pitch; place += s.pitch) {
            vec share = quick_exponential(load(s.data + place) - peak) * inverse;
            store(s.data + place, share);
            store(by_weight + place, share * (load(by_weight + place) - mean));
        }
    }
}
