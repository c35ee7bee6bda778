// Stages on their own, and the second halves of sums that several blocks share.
#include "stage.cuh"

template <int V>
__global__ void __launch_bounds__(THREADS, 2) pointwise(Image source, Sweep sweep, Store result) {
    Region region = region_of<V>(sweep);
    store_region<V, 3>(result, region,
                       [&](int pixel) { return load<V>(address(source, pixel, region.channel)); });
}

// Stores the sum of `count` images that follow each other.
template <int V>
__global__ void __launch_bounds__(THREADS) add_images(Image first, int count, Sweep sweep, Store result) {
    Region region = region_of<V>(sweep);
    store_region<V, 1>(result, region, [&](int pixel) {
        Pack<V> sum = filled<V>(0);
        const float *from = address(first, pixel, region.channel);
#pragma unroll 8
        for (int n = 0; n < count; n++) {
            Pack<V> part = load<V>(from + n * first.pitch * sweep.pixels);
            EACH(i, V) sum[i] += part[i];
        }
        return sum;
    });
}

// Sums the columns of (count, width) parts. A block takes `lanes` of them.
__global__ void __launch_bounds__(THREADS)
    add_sums(const double *parts, int count, int width, int lanes, double *sums) {
    int column = blockIdx.x * lanes + threadIdx.x % lanes;
    double sum[1] = {};
    if (column < width) {
#pragma unroll 8
        for (int n = threadIdx.x / lanes; n < count; n += THREADS / lanes)
            sum[0] += parts[(long long)n * width + column];
    }
    sum_block(sum, lanes);
    if (column < width && threadIdx.x < lanes) sums[column] = sum[0];
}
