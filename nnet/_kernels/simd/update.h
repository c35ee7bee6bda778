/* Optimizer steps. The arrays are parts of the flat buffers, which are padded to whole vectors. */

static void sgd(const Update *restrict u) {
    for (ptrdiff_t i = 0; i < u->count; i += LANES) {
        vec value = load(u->value + i);
        vec gradient = load(u->gradient + i) * u->gradient_scale + u->decay * value;
        vec velocity = u->momentum * load(u->velocity + i) + gradient;
        store(u->velocity + i, velocity);
        if (u->nesterov) velocity = u->momentum * velocity + gradient;
        store(u->value + i, value - u->rate * velocity);
    }
}

static void adam(const Update *restrict u) {
    for (ptrdiff_t i = 0; i < u->count; i += LANES) {
        vec value = load(u->value + i);
        vec gradient = load(u->gradient + i) * u->gradient_scale + u->decay * value;
        vec velocity = gradient + u->momentum * (load(u->velocity + i) - gradient);
        vec second_moment = u->energy_momentum * load(u->second_moment + i) +
                     (1 - u->energy_momentum) * gradient * gradient;
        store(u->velocity + i, velocity);
        store(u->second_moment + i, second_moment);
        vec direction = velocity / (square_root(second_moment * u->energy_scale) + u->epsilon);
        store(u->value + i, value * u->shrink - u->rate * direction);
    }
}

static double sum_of_squares(const float *x, ptrdiff_t count) {
    vec sum = splat(0);
    for (ptrdiff_t i = 0; i < count; i += LANES) sum += load(x + i) * load(x + i);
    double total = 0;
    for (int i = 0; i < LANES; i++) total += sum[i];
    return total;
}
