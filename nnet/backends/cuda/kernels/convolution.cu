// All three passes of a convolution, as tiled matrix products that gather their operands on the fly.
//
// `Patches` has a row for each cell of the window, and a column for each tap and channel.
//   forward          result = patches of x * filters
//   input gradient   result = patches of dy * transposed filters, once for each phase of the stride
//   filter gradient  result = transposed patches of x * dy
#include "windows.cuh"

enum Pass { FORWARD, INPUT_GRADIENT, FILTER_GRADIENT };

constexpr int DEPTH = 16;   // summed in each round
constexpr int BUFFERS = 3;  // rounds in shared memory: one is multiplied while the others arrive

// A matrix is contiguous along its rows. It copies V elements, or zeros from beyond its edges.
struct Patches {
    Image image;
    const Window &window;
    const Divisor &inputs;
    int rows, columns;

    template <int V> DEVICE void copy(float *to, int row, int column) const {
        Corner corner = corner_of(window, min(row, rows - 1));
        Division channel = divide(column, inputs), tap = divide(channel.quotient, window.across.taps);
        int y = corner.y + tap.quotient * window.down.dilation;
        int x = corner.x + tap.remainder * window.across.dilation;
        bool present = row < rows && column < columns && is_inside(window, y, x);
        int pixel = present ? source_pixel(window, corner.image, y, x) : 0;
        start_copy<V>(to, address(image, pixel, channel.remainder), present);
    }
};

struct Plain {
    Image image;
    int rows, columns;

    template <int V> DEVICE void copy(float *to, int row, int column) const {
        bool present = row < rows && column < columns;
        start_copy<V>(to, present ? address(image, row, column) : image.data, present);
    }
};

// A row for each of the convolution's inputs, and a column for each tap and output.
struct TransposedFilters {
    Image image;
    const Window &window;
    const Divisor &outputs;
    int rows, columns;

    template <int V> DEVICE void copy(float *to, int row, int column) const {
        Division channel = divide(column, outputs), tap = divide(channel.quotient, window.across.taps);
        bool present = row < rows && column < columns;
        int line = present ? filter_tap(window, tap.quotient, tap.remainder) * rows + row : 0;
        start_copy<V>(to, address(image, line, channel.remainder), present);
    }
};

// One round of an operand, in shared memory: SIDE by DEPTH, lying as it does in its matrix. The
// padding puts the elements that a warp reads together into different banks.
template <int SIDE, bool DEPTH_LAST> struct Tile {
    static constexpr int LINES = DEPTH_LAST ? SIDE : DEPTH, WIDTH = DEPTH_LAST ? DEPTH : SIDE;
    static constexpr int PITCH = WIDTH + (DEPTH_LAST ? 4 : 8), FLOATS = LINES * PITCH;
    float *floats;

    DEVICE float operator()(int i, int k) const {
        return floats[DEPTH_LAST ? i * PITCH + k : k * PITCH + i];
    }

    template <int V, int BLOCK, class Matrix>
    DEVICE void fill(const Matrix &matrix, int first, int first_k) const {
        constexpr int ACROSS = WIDTH / V, STEP = BLOCK / ACROSS;
        static_assert(BLOCK % ACROSS == 0 && LINES % STEP == 0, "threads must cover the tile");
        int column = threadIdx.x % ACROSS * V;
        EACH(n, LINES / STEP) {
            int line = n * STEP + threadIdx.x / ACROSS;
            matrix.template copy<V>(floats + line * PITCH + column,
                                    line + (DEPTH_LAST ? first : first_k),
                                    column + (DEPTH_LAST ? first_k : first));
        }
    }
};

// A warp's share of the result: M by N fragments of 16 by 8, held as tensor cores hold them.
template <int M, int N, bool TF32> struct Fragments {
    int top, left;
    int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    float sums[M][N][4] = {};

    template <class A, class B> DEVICE void add_product(const A &a, const B &b) {
        if constexpr (TF32) {
#if __CUDA_ARCH__ >= 800
            EACH(half, DEPTH / 8) {
                int k = 8 * half + t;
                unsigned columns[N][2], rows[4];
                EACH(n, N) EACH(i, 2) columns[n][i] = round_to_tf32(b(left + 8 * n + g, k + 4 * i));
                EACH(m, M) {
                    EACH(i, 4) rows[i] = round_to_tf32(a(top + 16 * m + g + i % 2 * 8, k + i / 2 * 4));
                    EACH(n, N) multiply_tf32(sums[m][n], rows, columns[n]);
                }
            }
#endif
        } else {
#pragma unroll 4
            for (int k = 0; k < DEPTH; k++) {
                float columns[N][2], rows[2];
                EACH(n, N) EACH(i, 2) columns[n][i] = b(left + 8 * n + 2 * t + i, k);
                EACH(m, M) {
                    EACH(i, 2) rows[i] = a(top + 16 * m + g + 8 * i, k);
                    EACH(n, N) EACH(i, 4) sums[m][n][i] += rows[i / 2] * columns[n][i % 2];
                }
            }
        }
    }

    DEVICE void write(float *tile, int pitch) const {
        EACH(m, M) EACH(n, N) EACH(i, 2) {
            float *to = tile + (top + 16 * m + g + 8 * i) * pitch + left + 8 * n + 2 * t;
            store<2>(to, {{sums[m][n][2 * i], sums[m][n][2 * i + 1]}});
        }
    }
};

// The grid's x counts tiles, y stretches of the depth, and z groups. `other` is the filters or dy.
// There are two rows of warps.
template <Pass PASS, int ROWS, int COLUMNS, int BLOCK, int V, bool TF32>
__global__ void __launch_bounds__(BLOCK, 2)
    convolution(Image source, Image other, Window window, Product product, Store result) {
    using A = Tile<ROWS, PASS != FILTER_GRADIENT>;
    using B = Tile<COLUMNS, PASS == INPUT_GRADIENT>;
    constexpr int WARP_COLUMNS = COLUMNS / (BLOCK / WARP / 2), PITCH = COLUMNS + 8;
    float *shared = static_cast<float *>(shared_memory());

    Division tile = divide(blockIdx.x, product.column_tiles);
    int top = tile.quotient * ROWS, left = tile.remainder * COLUMNS, warp = threadIdx.x / WARP;
    int first_input = blockIdx.z * product.inputs.value, first_output = blockIdx.z * product.columns;
    source.data += first_input;
    other.data += PASS == INPUT_GRADIENT ? first_input : first_output;
    Patches patches{source, window, product.inputs,
                    PASS == FILTER_GRADIENT ? product.depth : product.rows,
                    PASS == FILTER_GRADIENT ? product.rows : product.depth};

    Fragments<ROWS / 32, WARP_COLUMNS / 8, TF32> fragments{warp % 2 * (ROWS / 2), warp / 2 * WARP_COLUMNS};
    int first_k = blockIdx.y * product.stretch;
    int rounds = (min(product.stretch, product.depth - first_k) + DEPTH - 1) / DEPTH;
#pragma unroll 1
    for (int round = 1 - BUFFERS; round < rounds; round++) {
        // After the barrier this round is whole, and nobody reads the last round's buffer.
        await_copies<BUFFERS - 2>();
        __syncthreads();
        if (int next = round + BUFFERS - 1; next < rounds) {
            float *buffer = shared + next % BUFFERS * (A::FLOATS + B::FLOATS);
            int k = first_k + next * DEPTH;
            A{buffer}.template fill<V, BLOCK>(patches, top, k);
            B b{buffer + A::FLOATS};
            if constexpr (PASS == INPUT_GRADIENT) {
                TransposedFilters filters{other, window, product.inputs, product.columns, product.depth};
                b.template fill<V, BLOCK>(filters, left, k);
            } else {
                b.template fill<V, BLOCK>(Plain{other, product.depth, product.columns}, left, k);
            }
        }
        group_copies();
        if (round >= 0) {
            float *buffer = shared + round % BUFFERS * (A::FLOATS + B::FLOATS);
            fragments.add_product(A{buffer}, B{buffer + A::FLOATS});
        }
    }

    // The result passes through shared memory, so that each thread stores whole packs.
    __syncthreads();
    fragments.write(shared, PITCH);
    __syncthreads();
    int column = threadIdx.x % (COLUMNS / V) * V;
    Region region{top, min(top + ROWS, product.rows), first_output + left + column,
                  first_output + product.columns, COLUMNS / V, tile.quotient};
    result.image.data += blockIdx.y * product.part_floats;
    store_region<V, 2>(
        result, region, [&](int row) { return load<V>(shared + (row - top) * PITCH + column); },
        [&](int row) { return PASS == INPUT_GRADIENT ? result_pixel(window, row) : row; });
}
