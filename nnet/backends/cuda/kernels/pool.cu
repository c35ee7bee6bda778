// The maximum, mean or sum of each window, and their gradients. Windows are never dilated.
#include "windows.cuh"

enum Reduction { MAX, MEAN, SUM };

// Each maximum's tap: in bytes, in ints for windows of more than 256, or not kept at all.
struct Winners {
    unsigned char *bytes;
    int *ints;

    DEVICE int get(long long index) const { return bytes ? bytes[index] : ints[index]; }

    DEVICE void set(long long index, int tap) const {
        if (bytes) bytes[index] = tap;
        if (ints) ints[index] = tap;
    }
};

template <Reduction REDUCTION, int V>
__global__ void __launch_bounds__(THREADS)
    pool(Load source, Window window, unsigned char *bytes, int *ints, Sweep sweep, Store result) {
    Region region = region_of<V>(sweep);
    Staging<V> loading(source.stage, min(region.channel, sweep.channels - V));
    store_region<V, 1>(result, region, [&](int cell) {
        Pack<V> total = filled<V>(REDUCTION == MAX ? __uint_as_float(0xFF800000) : 0);
        double sum[V] = {};  // a window may be a whole map
        int taps[V] = {}, count = 0;
        visit_taps(window, cell, [&](int pixel, int tap) {
            Pack<V> x = loading.read(source.image, pixel);
            count++;
            EACH(i, V) {
                if (REDUCTION != MAX) sum[i] += x[i];
                else if (x[i] > total[i] || x[i] != x[i]) total[i] = x[i], taps[i] = tap;
            }
        });
        long long index = (long long)cell * sweep.channels + region.channel;
        EACH(i, V) {
            if (REDUCTION == MAX) Winners{bytes, ints}.set(index + i, taps[i]);
            else total[i] = REDUCTION == MEAN ? float(sum[i]) / count : float(sum[i]);
        }
        return total;
    });
}

// The cells whose windows hold a place, and how much of a cell's window lies inside.
DEVICE int first_holding(const Axis &axis, int place) {
    return max(0, place - axis.origin - axis.size + axis.stride) / axis.stride;
}

DEVICE int last_holding(const Axis &axis, int place) {
    return min(int(axis.cells.value) - 1, (place - axis.origin) / axis.stride);
}

DEVICE int start_of(const Axis &axis, int cell) { return axis.origin + cell * axis.stride; }

DEVICE int overlap(const Axis &axis, int cell) {
    return min(start_of(axis, cell) + axis.size, axis.length) - max(start_of(axis, cell), 0);
}

// Each pixel gathers from the windows that hold it, so no two threads add to one place.
template <Reduction REDUCTION, int V>
__global__ void __launch_bounds__(THREADS)
    unpool(Load source, Window window, unsigned char *bytes, int *ints, Sweep sweep, Store result) {
    const Axis &down = window.down, &across = window.across;
    Region region = region_of<V>(sweep);
    Staging<V> loading(source.stage, min(region.channel, sweep.channels - V));
    store_region<V, 1>(result, region, [&](int pixel) {
        int x = pixel % across.length, y = pixel / across.length % down.length;
        int image = pixel / across.length / down.length;
        int left = first_holding(across, x), right = last_holding(across, x);
        Pack<V> total = filled<V>(0);
        for (int row = first_holding(down, y), last = last_holding(down, y); row <= last; row++) {
            for (int column = left; column <= right; column++) {
                int cell = (image * down.extent + row) * across.extent + column;
                int tap = filter_tap(window, y - start_of(down, row), x - start_of(across, column));
                long long index = (long long)cell * sweep.channels + region.channel;
                Pack<V> dy = loading.read(source.image, cell);
                EACH(i, V) {
                    if (REDUCTION == MEAN) dy[i] /= overlap(down, row) * overlap(across, column);
                    if (REDUCTION != MAX || Winners{bytes, ints}.get(index + i) == tap) total[i] += dy[i];
                }
            }
        }
        return total;
    });
}
