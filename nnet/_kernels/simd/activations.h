/* Activations and their slopes. All are finite for every finite input, and pass a NaN on. */

/* Far down, the quotient is denormal, and so becomes zero. */
INLINE vec logistic(vec x) { return 1 / (1 + quick_exponential(at_most(-x, 88))); }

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

/* x times the share of a standard normal distribution below x, and the slope of that. The share and
 * the slope are minimax quotients of polynomials, which float32 evaluates to within 4e-7. */
INLINE vec exact_gelu(vec x) {
    vec near = at_most(x, 5.5f), s = near * near;
    vec above = POLYNOMIAL(s, 0.398942235, 0.0338527892, 0.0046772698, 0.000168827176,
                           6.35213254e-6, 2.27493223e-8);
    vec below = POLYNOMIAL(s, 1, 0.251522277, 0.0286459543, 0.0018844533, 7.36480068e-5,
                           1.19750376e-6);
    return choose(x < -5.5f, splat(0), x * at_most(0.5f + near * above / below, 1));
}

INLINE vec exact_gelu_slope(vec x) {
    vec near = at_most(x, 6), s = near * near;
    vec above = POLYNOMIAL(s, 0.797884533, -0.0307434358, 0.014209173, 2.41844481e-5, 3.58505685e-5,
                           1.90884977e-7);
    vec below = POLYNOMIAL(s, 1, 0.294805702, 0.0410647018, 0.003528763, 0.000193519952,
                           8.88747417e-6);
    return choose(x < -6, splat(0), 0.5f + near * above / below);
}

INLINE vec hard_sigmoid(vec x) { return at_most(at_least(x + 3, 0), 6) * (1.0f / 6); }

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
    case GELU_EXACT: return exact_gelu(x);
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
    case GELU_EXACT: return exact_gelu_slope(x);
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
