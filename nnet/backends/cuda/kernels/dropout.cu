// Dropout, with the random bits of nnet._support.random, and so the CPU's masks.
#include "arguments.cuh"
#include "machine.cuh"

DEVICE unsigned long long absorb(unsigned long long state, unsigned long long part) {
    state += part + 0x9E3779B97F4A7C15ull;
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ull;
    state = (state ^ (state >> 27)) * 0x94D049BB133111EBull;
    return state ^ (state >> 31);
}

DEVICE unsigned scramble(unsigned x) {
    x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
    x = (x ^ (x >> 13)) * 0xC2B2AE35u;
    return x ^ (x >> 16);
}

// So many `blocks` share each image's `count` elements.
__global__ void dropout(const float *x, int count, int blocks, const long long *counters, int use,
                        int layer, unsigned threshold, float scale, float *result) {
    long long image = blockIdx.x / blocks;
    unsigned long long key = absorb(absorb(absorb(0, use), counters[SEED]), counters[STEP]);
    key = absorb(absorb(key, layer), counters[FIRST_POSITION] + image);
    for (unsigned i = blockIdx.x % blocks * THREADS + threadIdx.x; i < count; i += blocks * THREADS) {
        unsigned bits = scramble(scramble(i + unsigned(key)) ^ unsigned(key >> 32));
        result[image * count + i] = x[image * count + i] * (bits >= threshold ? scale : 0);
    }
}
