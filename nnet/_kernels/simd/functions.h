/* The elementary functions, to within a few units of the last place. All pass a NaN on. */

/* terms[0] + terms[1] * x + ... */
#define POLYNOMIAL(x, ...) \
    polynomial(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

INLINE vec polynomial(vec x, const float *terms, const int count) {
    vec sum = splat(terms[count - 1]);
    UNROLL for (int i = count - 2; i >= 0; i--) sum = sum * x + terms[i];
    return sum;
}

#define ROUNDER 12582912.0f /* 1.5 * 2^23: adding it leaves an integer in the low bits */

/* e^x, for x <= 88, in fewer steps than `exponential`. Its relative error is (2 + |x|) / 1e7. */
INLINE vec quick_exponential(vec x) {
    x = at_least(x * 1.44269504f, -127);
    vec rounded = x + ROUNDER, r = x - (rounded - ROUNDER);
    vec y = POLYNOMIAL(r, 1, 0.693146978, 0.24022242, 0.0555073375, 0.00967151667, 0.00132647387);
    return y * (vec)(((uvec)rounded + 127) << 23);
}

/* Splits e^x, for x <= 88, into power * (1 + fraction), where power is 2^n or, far down, zero. */
INLINE vec split_exp(vec x, vec *power) {
    x = at_least(x, -88);
    vec rounded = x * 1.44269504f + ROUNDER, n = rounded - ROUNDER;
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

/* For any x. The last power of e is kept apart, since 2^128 is no float. */
INLINE vec unbounded_exponential(vec x) {
    ivec is_large = x > 88;
    vec e = exponential(choose(is_large, at_most(x, 89) - 1, x));
    return choose(is_large, e * 2.71828183f, e);
}

/* ln((1 + s) / (1 - s)), for |s| <= 1/3. */
INLINE vec log_of_ratio(vec s) {
    vec square = s * s, series = splat(2.0f / 15);
    UNROLL for (int n = 13; n > 1; n -= 2) series = series * square + 2.0f / n;
    return series * square * s + 2 * s;
}

INLINE vec logarithm(vec x) {
    /* x = m * 2^n, with m between the square roots of 1/2 and of 2. */
    ivec n = (ivec)((uvec)x - 0x3F3504F3) >> 23;
    vec m = (vec)((uvec)x - ((uvec)n << 23));
    vec y = __builtin_convertvector(n, vec) * 0.693147181f + log_of_ratio((m - 1) / (m + 1));
    y = choose(x < __FLT_MIN__, splat(-__builtin_inff()), y);
    return choose(x < 0, splat(__builtin_nanf("")), choose(x <= __FLT_MAX__, y, x));
}

INLINE vec softplus(vec x) {
    vec e = exponential(-magnitude(x));
    return at_least(x, 0) + log_of_ratio(e / (2 + e));
}

INLINE vec round_down(vec x) {
    ivec has_fraction = magnitude(x) < 8388608.0f; /* 2^23 */
    ivec whole = __builtin_convertvector(choose(has_fraction, x, splat(0)), ivec);
    vec toward_zero = __builtin_convertvector(whole, vec);
    return choose(has_fraction, choose(toward_zero > x, toward_zero - 1, toward_zero), x);
}

INLINE vec raised(vec base, vec exponent) {
    vec y = unbounded_exponential(exponent * logarithm(magnitude(base))), half = exponent * 0.5f;
    vec if_negative = choose(round_down(half) == half, y, -y);
    if_negative = choose(round_down(exponent) == exponent, if_negative, splat(__builtin_nanf("")));
    return choose((exponent == 0) | (base == 1), splat(1), choose(base < 0, if_negative, y));
}

#define LARGEST_ANGLE 8192.0f /* that three parts of pi reduce accurately */

/* sin(x + quarters * pi / 2) */
INLINE vec sine(vec x, const int quarters) {
    vec rounded = x * 0.636619772f + ROUNDER, n = rounded - ROUNDER;
    vec r = x - n * 1.5703125f - n * 4.83751297e-4f - n * 7.54978995e-8f, s = r * r;
    vec odd = (((s * (1.0f / 362880) - 1.0f / 5040) * s + 1.0f / 120) * s - 1.0f / 6) * s * r + r;
    vec even = (s * (-1.0f / 3628800) + 1.0f / 40320) * s - 1.0f / 720;
    even = ((even * s + 1.0f / 24) * s - 0.5f) * s + 1;
    uvec quadrant = (uvec)rounded + quarters;
    vec y = (vec)((uvec)choose((quadrant & 1) == 0, odd, even) ^ (quadrant & 2) << 30);
    if (sum_of_lanes(choose(magnitude(x) > LARGEST_ANGLE, splat(1), splat(0))) == 0) return y;
    for (int i = 0; i < LANES; i++)
        if (__builtin_fabsf(x[i]) > LARGEST_ANGLE)
            y[i] = quarters ? __builtin_cosf(x[i]) : __builtin_sinf(x[i]);
    return y;
}
