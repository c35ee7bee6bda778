/* Optimizer steps, on some parameters that lie side by side. */

INLINE void sgd_vector(const Update *u, ptrdiff_t i, int lanes) {
    vec value = load_some(u->value + i, lanes);
    vec gradient = load_some(u->gradient + i, lanes) * u->gradient_scale + u->decay * value;
    vec velocity = u->momentum * load_some(u->velocity + i, lanes) + gradient;
    store_some(u->velocity + i, velocity, lanes);
    if (u->nesterov) velocity = u->momentum * velocity + gradient;
    store_some(u->value + i, value - u->rate * velocity, lanes);
}

static void sgd(const Update *restrict u) { EACH_VECTOR(u->count, sgd_vector(u, at, lanes)); }

INLINE void adam_vector(const Update *u, ptrdiff_t i, int lanes) {
    vec value = load_some(u->value + i, lanes);
    vec gradient = load_some(u->gradient + i, lanes) * u->gradient_scale + u->decay * value;
    vec velocity = gradient + u->momentum * (load_some(u->velocity + i, lanes) - gradient);
    vec second_moment = u->energy_momentum * load_some(u->second_moment + i, lanes) +
                        (1 - u->energy_momentum) * gradient * gradient;
    store_some(u->velocity + i, velocity, lanes);
    store_some(u->second_moment + i, second_moment, lanes);
    vec direction = velocity / (square_root(second_moment * u->energy_scale) + u->epsilon);
    store_some(u->value + i, value * u->shrink - u->rate * direction, lanes);
}

static void adam(const Update *restrict u) { EACH_VECTOR(u->count, adam_vector(u, at, lanes)); }

static double sum_of_squares(const float *x, ptrdiff_t count) {
    vec sum = splat(0);
    EACH_VECTOR(count, sum += load_some(x + at, lanes) * load_some(x + at, lanes));
    double total = 0;
    for (int i = 0; i < LANES; i++) total += sum[i];
    return total;
}
