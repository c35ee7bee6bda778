/* Activations and their slopes. All are finite for every finite input, and pass a NaN on. */

INLINE vec logistic(vec x) {
    vec e = exponential(choose(x < 0, x, -x));
    return choose(x < 0, e, splat(1)) / (1 + e);
}

INLINE vec hyperbolic_tangent(vec x) {
    vec e = exponential_minus_one(2 * at_most(x, 20));
    return e / (e + 2);
}

/* tanh(ln(1 + e)) */
INLINE vec mish_factor(vec e) {
    vec n = e * (e + 2);
    return n / (n + 2);
}

/* (1 + tanh(u)) / 2 = logistic(2u) */
INLINE vec gelu_factor(vec x) { return logistic(x * (2 * 0.797885f + 2 * 0.035677f * x * x)); }

/* The share of a standard normal distribution below x, to within 1e-7, and its density there. The
 * formula is Abramowitz and Stegun's 26.2.17. */
INLINE vec normal_share(vec x, vec *density) {
    vec t = 1 / (1 + 0.2316419f * magnitude(x));
    vec series = ((1.330274429f * t - 1.821255978f) * t + 1.781477937f) * t - 0.356563782f;
    *density = exponential(-0.5f * x * x - 0.918938533f); /* ln sqrt(2 pi) */
    vec tail = *density * ((series * t + 0.319381530f) * t);
    return choose(x < 0, tail, 1 - tail);
}

INLINE vec hard_sigmoid(vec x) { return at_most(at_least(x + 3, 0), 6) * (1.0f / 6); }

INLINE vec activation(ActivationKind kind, vec x) {
    vec density;
    switch (kind) {
    case RELU: return at_least(x, 0);
    case LEAKY: return choose(x < 0, 0.1f * x, x);
    case RELU6: return at_most(at_least(x, 0), 6);
    case RAMP: return at_most(at_least(x, 0) + 0.1f * x, __FLT_MAX__);
    case LOGISTIC: return logistic(x);
    case TANH: return hyperbolic_tangent(x);
    case ELU: return choose(x < 0, exponential_minus_one(at_most(x, 0)), x);
    case SWISH: return x * logistic(x);
    case MISH: return x * mish_factor(exponential(at_most(x, 20)));
    case GELU: return x * gelu_factor(x);
    case GELU_EXACT: return x * normal_share(x, &density);
    case HARDSIGMOID: return hard_sigmoid(x);
    case HARDSWISH: return x * hard_sigmoid(x);
    default: return x;
    }
}

INLINE vec slope(ActivationKind kind, vec x) {
    vec y, e;
    switch (kind) {
    case RELU: return choose(x > 0, splat(1), splat(0));
    case LEAKY: return choose(x > 0, splat(1), splat(0.1f));
    case RELU6: return choose((x > 0) & (x < 6), splat(1), splat(0));
    case RAMP: return choose(x > 0, splat(1.1f), splat(0.1f));
    case LOGISTIC: y = logistic(x); return y * (1 - y);
    case TANH: y = hyperbolic_tangent(x); return 1 - y * y;
    case ELU: return exponential(at_most(x, 0));
    case SWISH: y = logistic(x); return y + x * (y * (1 - y));
    case MISH:
        x = at_most(x, 20), e = exponential(x), y = mish_factor(e);
        return y + x * ((1 - y * y) * e / (1 + e));
    case GELU:
        x = at_most(at_least(x, -20), 20), y = gelu_factor(x);
        return y + x * y * (1 - y) * (2 * 0.797885f + 6 * 0.035677f * x * x);
    case GELU_EXACT: y = normal_share(x, &e); return y + x * e;
    case HARDSIGMOID: return choose((x > -3) & (x < 3), splat(1.0f / 6), splat(0));
    case HARDSWISH:
        return choose(x > -3, choose(x < 3, x * (1.0f / 3) + 0.5f, splat(1)), splat(0));
    default: return splat(1);
    }
}

/* Out of line, so that their many constants do not crowd the registers of the common cases. */
static __attribute__((noinline)) void activate_any(ActivationKind kind, vec *x, int count) {
    for (int i = 0; i < count; i++) x[i] = activation(kind, x[i]);
}

static __attribute__((noinline)) void slope_any(ActivationKind kind, vec *x, int count) {
    for (int i = 0; i < count; i++) x[i] = slope(kind, x[i]);
}
