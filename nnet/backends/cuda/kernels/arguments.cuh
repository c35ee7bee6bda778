// The structs that kernels take by value. arguments.py reads its layouts from this file, so keep to
// plain fields. A field that the host leaves out is zero or null.

// For dividing numbers below 2^31 by multiplying.
struct Divisor {
    unsigned value, multiplier, shift;
};

// Channel c of pixel p is data[p * pitch + c].
struct Image {
    float *data;
    long long pitch;
};

struct Affine {
    Image image;
    float *scale, *shift;
};

// As nnet.ir.operations.Stage. Without a `curve`, the activation has these two slopes and a ceiling.
struct Stage {
    float *scale, *shift;
    Affine addend, gate, partner;
    int curve;
    float below, above, ceiling;
};

struct Load {
    Image image;
    Stage stage;
};

// Each block's sums go to a part of their own, (2, channels), counted from `first_part`.
struct Store {
    Image image;
    Stage stage;
    double *sums;
    int channels, first_part, for_variance;
};

// A window's walk down or across its source.
struct Axis {
    Divisor cells, taps;
    // Tap t of cell i reads origin + i * stride + t * dilation, if that is within `length`,
    int origin, stride, dilation, length;
    // and weighs it by first_tap + t * tap_step, of the filter's `size`.
    int first_tap, tap_step, size;
    // The cell's result lies at first_cell + i * cell_step, of `extent`.
    int first_cell, cell_step, extent;
};

struct Window {
    Axis down, across;
};

// A block takes `span` pixels and `lanes` packs of channels. So many `blocks` cover the channels.
struct Sweep {
    int pixels, channels, span, lanes;
    Divisor blocks;
};

// One group's matrix product. A block sums a `stretch` of the depth; where there are several, their
// results lie `part_floats` apart. `inputs` counts the channels of each tap.
struct Product {
    int rows, columns, depth, stretch;
    Divisor inputs, column_tiles;
    long long part_floats;
};

// As nnet.ir.operations.UpdateRule. The rests are one minus the momenta.
struct Rule {
    int adam, decoupled, nesterov;
    float decay, momentum, rest, energy_rest, epsilon, clip_norm, rate;
};

// Places in a program's counters and scalars, as in nnet.ir.operations.
enum { SEED, STEP, FIRST_POSITION };
enum { RATE, LOSS };
