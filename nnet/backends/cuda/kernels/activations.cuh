// The activations that can be applied inside a kernel, and their slopes.
#include "arguments.cuh"
#include "machine.cuh"

enum Curve { LINES, LOGISTIC, TANH, ELU, SWISH, MISH, GELU };

DEVICE float logistic(float x) {
    float e = expf(-fabsf(x));
    return (x < 0 ? e : 1) / (1 + e);
}

DEVICE float logistic_slope(float x) {
    float e = expf(-fabsf(x));
    return e / ((1 + e) * (1 + e));
}

// Beyond this, mish and gelu are straight, and their formulas would overflow.
DEVICE float clipped(float x) { return x > 20 ? 20 : x < -80 ? -80 : x; }

// tanh(softplus x) = n / (n + 2)
DEVICE float mish_term(float x) {
    float e = expf(clipped(x));
    return e * (e + 2);
}

DEVICE float gelu_argument(float x) { return 2 * x * (0.797885f + 0.035677f * x * x); }

// These two are called, not inlined, so that unrolled loops stay small.
__device__ __noinline__ float curve_value(int curve, float x) {
    switch (curve) {
    case LOGISTIC: return logistic(x);
    case TANH: return tanhf(x);
    case ELU: return x < 0 ? expm1f(x) : x;
    case SWISH: return x * logistic(x);
    case MISH: return x < -80 ? 0 : x * (mish_term(x) / (mish_term(x) + 2));
    default: return x * logistic(gelu_argument(clipped(x)));
    }
}

__device__ __noinline__ float curve_slope(int curve, float x) {
    float near = clipped(x);
    switch (curve) {
    case LOGISTIC: return logistic_slope(x);
    case TANH: return 4 * logistic_slope(2 * x);
    case ELU: return x < 0 ? expf(x) : 1;
    case SWISH: return logistic(x) + x * logistic_slope(x);
    case MISH: {
        float n = mish_term(x), rest = 2 / (n + 2);
        return n / (n + 2) + near * rest * (2 - rest) * logistic(x);
    }
    default:
        float u = gelu_argument(near);
        return logistic(u) + near * logistic_slope(u) * 2 * (0.797885f + 0.107031f * near * near);
    }
}

// Comparisons are arranged so that a NaN passes.
DEVICE float activate(const Stage &stage, float x) {
    if (stage.curve != LINES) return curve_value(stage.curve, x);
    x *= x < 0 ? stage.below : stage.above;
    return x > stage.ceiling ? stage.ceiling : x;
}

DEVICE float slope(const Stage &stage, float x) {
    if (stage.curve != LINES) return curve_slope(stage.curve, x);
    return x > 0 ? (x < stage.ceiling ? stage.above : 0) : stage.below;
}
