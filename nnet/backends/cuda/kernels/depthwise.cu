// Convolutions with one filter for each channel.
#include "windows.cuh"

// Forward, or one phase of the input's gradient.
template <int V>
__global__ void __launch_bounds__(THREADS)
    depthwise(Image source, Image filters, Window window, Sweep sweep, Store result) {
    Region region = region_of<V>(sweep);
    auto weigh = [&](int cell) {
        Pack<V> sum = filled<V>(0);
        visit_taps(window, cell, [&](int pixel, int tap) {
            Pack<V> x = load<V>(address(source, pixel, region.channel));
            Pack<V> weight = load<V>(address(filters, tap, region.channel));
            EACH(i, V) sum[i] += x[i] * weight[i];
        });
        return sum;
    };
    store_region<V, 1>(result, region, weigh, [&](int cell) { return result_pixel(window, cell); });
}

// Neighbouring blocks take the taps of one region, which they then find in the cache. `parts` is
// (regions, taps, channels).
template <int V>
__global__ void __launch_bounds__(THREADS)
    depthwise_gradient(Image source, Image gradient, Window window, Sweep sweep, Image parts) {
    Division column = divide(blockIdx.x, window.across.taps);
    Division row = divide(column.quotient, window.down.taps);
    Region region = region_of<V>(sweep, row.quotient);
    bool active = region.channel < region.channel_end;
    Pack<V> sum = filled<V>(0);
#pragma unroll 4
    for (int cell = region.first + threadIdx.x / region.lanes; cell < region.end;
         cell += THREADS / region.lanes) {
        Corner corner = corner_of(window, cell);
        int y = corner.y + row.remainder * window.down.dilation;
        int x = corner.x + column.remainder * window.across.dilation;
        if (!active || !is_inside(window, y, x)) continue;
        Pack<V> value = load<V>(address(source, source_pixel(window, corner.image, y, x), region.channel));
        Pack<V> weight = load<V>(address(gradient, cell, region.channel));
        EACH(i, V) sum[i] += value[i] * weight[i];
    }
    double totals[V];
    EACH(i, V) totals[i] = sum[i];
    sum_block(totals, region.lanes);
    EACH(i, V) sum[i] = totals[i];
    int line = (region.part * window.down.size + row.remainder) * window.across.size + column.remainder;
    if (active && threadIdx.x < region.lanes) store(address(parts, line, region.channel), sum);
}
