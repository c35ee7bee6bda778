/* Activations and their slopes. All are finite for every finite input, and pass a NaN on. */

/* Splits e^x, for x <= 88, into power * (1 + fraction), where power is 2^n or, far down, zero. */
INLINE vec split_exp(vec x, vec *power) {
    const float rounder = 12582912.0f; /* 1.5 * 2^23: adding it leaves an integer in the low bits */
    x = at_least(x, -88);
    vec rounded = x * 1.44269504f + rounder, n = rounded - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts */
    *power = (vec)(((uvec)rounded + 127) << 23);
    vec series = r * (1.0f / 5040) + 1.0f / 720;
    series = (((series * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f;
    return series * r * r + r;
}

INLINE vec exponential(vec x) {
    vec power, fraction = split_exp(x, &power);
    return power * fraction + power;
}

INLINE vec exponential_minus_one(vec x) {
    vec power, fraction = split_exp(x, &power);
    return power * fraction + (power - 1);
}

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

INLINE vec activation(ActivationKind kind, vec x) {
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
