/* Activations and their slopes. All are finite for every finite input, and pass a NaN on. */

INLINE vec logistic(vec x) {
    vec e = exponential(-magnitude(x));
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

#define FAR_OUT 9.0f /* deviations, beyond which a normal distribution has less than 1e-18 */

/* The share of a standard normal distribution above x, for x from 0 to FAR_OUT, to within 1e-7. The
 * polynomial is the minimax one for that share times max(1, x). */
INLINE vec normal_tail(vec x) {
    return power_of_two(POLYNOMIAL(x, -1, -1.15110604, -0.459198281, -0.0525336135, 0.00712686574,
                                   -1.91703993e-4, -1.61293653e-4, 3.37377789e-5, -2.33494597e-6));
}

INLINE vec normal_density(vec x) { return power_of_two(-0.721347520f * x * x - 1.32574806f); }

INLINE vec hard_sigmoid(vec x) { return at_most(at_least(x + 3, 0), 6) * (1.0f / 6); }

INLINE vec activation(ActivationKind kind, vec x) {
    vec distance = at_most(magnitude(x), FAR_OUT);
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
    case GELU_EXACT: return at_least(x, 0) - distance * normal_tail(distance);
    case HARDSIGMOID: return hard_sigmoid(x);
    case HARDSWISH: return x * hard_sigmoid(x);
    default: return x;
    }
}

INLINE vec slope(ActivationKind kind, vec x) {
    vec y, e, distance = at_most(magnitude(x), FAR_OUT);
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
    case GELU_EXACT:
        y = normal_tail(distance) - distance * normal_density(distance);
        return choose(x < 0, y, 1 - y);
    case HARDSIGMOID: return choose((x > -3) & (x < 3), splat(1.0f / 6), splat(0));
    case HARDSWISH:
        return choose(x > -3, choose(x < 3, x * (1.0f / 3) + 0.5f, splat(1)), splat(0));
    default: return splat(1);
    }
}

/* A loop for each kind that is common, so that nothing is tested between vectors. */
#define EACH_OF_KIND(function) \
    switch (kind) { \
    case SWISH: for (int i = 0; i < count; i++) x[i] = function(SWISH, x[i]); break; \
    case GELU_EXACT: for (int i = 0; i < count; i++) x[i] = function(GELU_EXACT, x[i]); break; \
    case HARDSWISH: for (int i = 0; i < count; i++) x[i] = function(HARDSWISH, x[i]); break; \
    default: for (int i = 0; i < count; i++) x[i] = function(kind, x[i]); \
    }

/* Out of line, so that their many constants do not crowd the registers of the common cases. */
static __attribute__((noinline)) void activate_any(ActivationKind kind, vec *x, int count) {
    EACH_OF_KIND(activation)
}

static __attribute__((noinline)) void slope_any(ActivationKind kind, vec *x, int count) {
    EACH_OF_KIND(slope)
}
