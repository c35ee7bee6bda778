// Batch norm's and biases' arithmetic, with a thread for each channel. nnet.ir.operations defines it.
#include "machine.cuh"

DEVICE void put(float *to, float value, int accumulate) { *to = accumulate ? *to + value : value; }

__global__ void moments(int channels, const double *sums, double count, float *mean, float *variance,
                        float *mean_total, float *variance_total, int accumulate) {
    long long c = global_thread();
    if (c >= channels) return;
    double average = sums[c] / count, spread = sums[channels + c] / count - average * average;
    mean[c] = average;
    variance[c] = spread < 0 ? 0 : spread;
    put(mean_total + c, mean[c], accumulate);
    put(variance_total + c, variance[c], accumulate);
}

__global__ void normalize(int channels, const float *gain, const float *bias, const float *mean,
                          const float *variance, float epsilon, float *scale, float *shift,
                          float *minus_mean, float *inverse_deviation) {
    long long c = global_thread();
    if (c >= channels) return;
    float inverse = 1 / sqrtf(variance[c] + epsilon), factor = gain[c] * inverse, average = mean[c];
    shift[c] = bias[c] - average * factor;
    scale[c] = factor;
    minus_mean[c] = -average;
    inverse_deviation[c] = inverse;
}

__global__ void normalize_gradient(int channels, const double *sums, double count, const float *scale,
                                   const float *minus_mean, const float *inverse_deviation,
                                   float *x_scale, float *x_shift, float *gain_gradient,
                                   float *bias_gradient, int accumulate) {
    long long c = global_thread();
    if (c >= channels) return;
    double sum = sums[c], product = sums[channels + c], inverse = inverse_deviation[c];
    float factor = -scale[c] * product / count * inverse * inverse;
    x_shift[c] = -scale[c] * sum / count + double(factor) * minus_mean[c];
    x_scale[c] = factor;
    put(gain_gradient + c, product * inverse, accumulate);
    put(bias_gradient + c, sum, accumulate);
}

__global__ void bias_gradient(int channels, const double *sums, float *result, int accumulate) {
    long long c = global_thread();
    if (c < channels) put(result + c, sums[c], accumulate);
}
