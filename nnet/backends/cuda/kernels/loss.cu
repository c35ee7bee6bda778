// Softmax and its cross-entropy. A block is one warp.
#include "arguments.cuh"
#include "machine.cuh"

// Both of a pair of lanes add the same two numbers, so all lanes end with the same bits.
DEVICE float sum_warp(float value) {
    for (int gap = WARP / 2; gap; gap /= 2) value += __shfl_xor_sync(~0u, value, gap);
    return value;
}

// Gives the log probabilities of a row. A NaN in it reaches them all, through the sum.
struct LogSoftmax {
    float temperature, largest = __uint_as_float(0xFF800000), log_sum = 0;

    DEVICE LogSoftmax(const float *row, int classes, float temperature) : temperature(temperature) {
        for (int i = threadIdx.x; i < classes; i += WARP) largest = fmaxf(largest, row[i]);
        for (int gap = WARP / 2; gap; gap /= 2)
            largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, gap));
        float sum = 0;
        for (int i = threadIdx.x; i < classes; i += WARP) sum += expf((*this)(row[i]));
        log_sum = logf(sum_warp(sum));
    }

    DEVICE float operator()(float x) const { return (x - largest) / temperature - log_sum; }
};

// A block for each row.
__global__ void softmax(const float *x, int classes, float temperature, float *result) {
    long long start = (long long)blockIdx.x * classes;
    LogSoftmax log_p(x + start, classes, temperature);
    for (int i = threadIdx.x; i < classes; i += WARP) result[start + i] = expf(log_p(x[start + i]));
}

// A block for each image.
__global__ void softmax_loss(const float *x, const float *targets, int groups, int classes,
                             float temperature, float weight, float *losses, float *gradient) {
    float loss = 0;
    for (int group = 0; group < groups; group++) {
        long long start = ((long long)blockIdx.x * groups + group) * classes, end = start + classes;
        LogSoftmax log_p(x + start, classes, temperature);
        float mass = 0;
        for (long long i = start + threadIdx.x; i < end; i += WARP) mass += targets[i];
        mass = sum_warp(mass);
        for (long long i = start + threadIdx.x; i < end; i += WARP) {
            loss -= targets[i] * log_p(x[i]);
            gradient[i] = (expf(log_p(x[i])) * mass - targets[i]) * weight;
        }
    }
    loss = sum_warp(loss);
    if (threadIdx.x == 0) losses[blockIdx.x] = loss;
}

__global__ void add_loss(const float *losses, int images, double weight, double *scalars) {
    double sum[1] = {};
    for (int i = threadIdx.x; i < images; i += WARP) sum[0] += losses[i];
    sum_block(sum, 1);
    if (threadIdx.x == 0) scalars[LOSS] += weight * sum[0];
}
