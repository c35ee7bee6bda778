// Pointwise work on the way out of a kernel or into one: batch norm, add, activation and sums.
#include "activations.cuh"

struct Division {
    int quotient, remainder;
};

DEVICE Division divide(int number, const Divisor &by) {
    int quotient = (__umulhi(number, by.multiplier) + number) >> by.shift;
    return {quotient, number - quotient * int(by.value)};
}

DEVICE float *address(const Image &image, int pixel, int channel) {
    return image.data + pixel * image.pitch + channel;
}

template <int V> struct Rescaling {
    Pack<V> scale, shift;

    DEVICE Rescaling(const float *scales, const float *shifts, int channel)
        : scale(scales ? load<V>(scales + channel) : filled<V>(1)),
          shift(shifts ? load<V>(shifts + channel) : filled<V>(0)) {}

    DEVICE float operator()(const Pack<V> &pack, int i) const { return pack[i] * scale[i] + shift[i]; }
};

template <int V> struct Operands {
    Pack<V> addend, gate, partner;
};

// A stage, for one thread's channels. Fetching is apart from applying, so that loads can overlap.
template <int V> struct Staging {
    const Stage &stage;
    int channel;
    Rescaling<V> own, addend, gate, partner;

    DEVICE Staging(const Stage &stage, int channel)
        : stage(stage), channel(channel), own(stage.scale, stage.shift, channel),
          addend(stage.addend.scale, stage.addend.shift, channel),
          gate(stage.gate.scale, stage.gate.shift, channel),
          partner(stage.partner.scale, stage.partner.shift, channel) {}

    DEVICE Pack<V> fetch(const Image &image, int pixel) const {
        return image.data ? load<V>(address(image, pixel, channel)) : filled<V>(0);
    }

    DEVICE Operands<V> operands(int pixel) const {
        return {fetch(stage.addend.image, pixel), fetch(stage.gate.image, pixel),
                fetch(stage.partner.image, pixel)};
    }

    DEVICE Pack<V> apply(Pack<V> values, const Operands<V> &operands) const {
        EACH(i, V) values[i] = own(values, i) + addend(operands.addend, i);
        if (stage.gate.image.data) {
            EACH(i, V) values[i] *= slope(stage, gate(operands.gate, i));
        } else {
            EACH(i, V) values[i] = activate(stage, values[i]);
        }
        return values;
    }

    DEVICE Pack<V> read(const Image &image, int pixel) const {
        return apply(load<V>(address(image, pixel, channel)), operands(pixel));
    }
};

// One thread's share of a stage's sums. For a variance they are taken about its first value, so
// floats suffice beside a large mean; doubles are slow on most cards.
template <int V> struct Sums {
    Pack<V> pivot = filled<V>(0), values = filled<V>(0), products = filled<V>(0);
    int count = 0;

    DEVICE void add(const Store &result, const Staging<V> &staging, const Pack<V> &pack,
                    const Operands<V> &operands) {
        if (result.for_variance && !count++) pivot = pack;
        EACH(i, V) {
            float value = pack[i] - pivot[i];
            values[i] += value;
            products[i] +=
                value * (result.stage.partner.image.data ? staging.partner(operands.partner, i) : value);
        }
    }

    DEVICE void total(double (&totals)[2 * V]) const {
        EACH(i, V) {
            totals[i] = values[i] + double(count) * pivot[i];
            totals[V + i] = products[i] + (values[i] + totals[i]) * pivot[i];
        }
    }
};

// What a block stores: some cells, of `lanes` packs of channels. `part` numbers its cells' sums.
struct Region {
    int first, end;
    int channel, channel_end;  // of this thread's pack, and of all that there are
    int lanes, part;
};

template <int V> DEVICE Region region_of(const Sweep &sweep, int number = blockIdx.x) {
    Division block = divide(number, sweep.blocks);
    int first = block.quotient * sweep.span, lane = threadIdx.x & (sweep.lanes - 1);
    return {first, first + min(sweep.span, sweep.pixels - first),
            (block.remainder * sweep.lanes + lane) * V, sweep.channels, sweep.lanes, block.quotient};
}

struct InOrder {
    DEVICE int operator()(int cell) const { return cell; }
};

// Stores value_of(cell) at pixel_of(cell), through the stage. Each thread has AHEAD cells' loads in
// flight. All of a block's threads must call this.
template <int V, int AHEAD, class Value, class Pixel = InOrder>
DEVICE void store_region(const Store &result, const Region &region, Value value_of,
                         Pixel pixel_of = Pixel()) {
    Sums<V> sums;
    bool active = region.channel < region.channel_end;
    if (active) {
        Staging<V> staging(result.stage, region.channel);
        int step = blockDim.x / region.lanes;
#pragma unroll 1
        for (int cell = region.first + threadIdx.x / region.lanes; cell < region.end;
             cell += AHEAD * step) {
            int pixels[AHEAD] = {};
            Pack<V> values[AHEAD] = {};
            Operands<V> operands[AHEAD] = {};
            EACH(n, AHEAD) if (cell + n * step < region.end) {
                pixels[n] = pixel_of(cell + n * step);
                values[n] = value_of(cell + n * step);
                operands[n] = staging.operands(pixels[n]);
            }
            EACH(n, AHEAD) if (cell + n * step < region.end) {
                Pack<V> pack = staging.apply(values[n], operands[n]);
                if (result.image.data) store(address(result.image, pixels[n], region.channel), pack);
                if (result.sums) sums.add(result, staging, pack, operands[n]);
            }
        }
    }
    if (!result.sums) return;
    double totals[2 * V];
    sums.total(totals);
    sum_block(totals, region.lanes);
    if (active && threadIdx.x < region.lanes) {
        double *part = result.sums + 2LL * (result.first_part + region.part) * result.channels;
        EACH(i, 2 * V) part[i / V * result.channels + region.channel + i % V] = totals[i];
    }
}
