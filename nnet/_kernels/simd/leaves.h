/* The leaf routines: all code that is compiled once per instruction set.
 *
 * A leaf never starts a thread or allocates. Pitches and offsets count floats. Scratch memory is
 * padded to whole vectors, so only the leaves that touch tensors need handle ragged channels. */
#ifndef NNET_LEAVES_H
#define NNET_LEAVES_H

#include <stddef.h>
#include <stdint.h>

/* Memory that a task will need after its products, fetched into cache while they run. */
enum { PIECE_FLOATS = 64, MOST_PIECES = 2048, WHOLE_PIECE = 256 };
typedef struct {
    const float *pieces[MOST_PIECES];
    ptrdiff_t count;
    ptrdiff_t position, pace; /* in 256ths of a piece; the pace is for four rounds of a tile */
} Lookahead;

/* c[c_rows[m] + n] (+)= sum over k of a[a_rows[m] + a_steps[k]] * b[k * b_pitch + n]
 *
 * The two tables into `a` carry all geometry, so windows are never copied into a matrix. Each sum
 * runs in the order of k, so cutting the rows or the columns leaves the bits as they are. */
typedef struct {
    const float *a;
    const ptrdiff_t *a_rows, *a_steps;
    const float *b;
    ptrdiff_t b_pitch;
    float *c;
    const ptrdiff_t *c_rows;
    ptrdiff_t rows, depth, columns;
    int accumulate;
    const float *upcoming; /* the next product's operand, fetched meanwhile */
    ptrdiff_t upcoming_floats;
    Lookahead *lookahead;
} Product;

typedef enum {
    LINEAR, RELU, LEAKY, RELU6, RAMP, LOGISTIC, TANH, ELU, SWISH, MISH, GELU
} ActivationKind;

/* The names of nnet.ir.activations for these, up to a NULL. */
static const char *const ACTIVATION_NAMES[] __attribute__((unused)) = {
    [LINEAR] = "linear", [RELU] = "relu", [LEAKY] = "leaky", [RELU6] = "relu6", [RAMP] = "ramp",
    [LOGISTIC] = "logistic", [TANH] = "tanh", [ELU] = "elu", [SWISH] = "swish", [MISH] = "mish",
    [GELU] = "gelu", NULL
};

/* data * scale + shift, with a scale and a shift per channel. Any pointer may be NULL. */
typedef struct {
    const float *data;
    ptrdiff_t pitch;
    const float *scale, *shift;
} Operand;

/* Pointwise work, as nnet.ir.operations.Stage describes it. */
typedef struct {
    const float *scale, *shift;
    Operand addend;
    ActivationKind activation;
    Operand gate;
    Operand partner;
    int for_variance;
} Pipeline;

/* A run of pixels that goes through a pipeline. */
typedef struct {
    const float *source;
    ptrdiff_t source_pitch;
    float *result; /* NULL if only the sums are wanted */
    ptrdiff_t result_pitch;
    ptrdiff_t pixels, channels;
    ptrdiff_t first_pixel, pixel_step, first_channel; /* where the run lies in the operands */
    float *sums; /* NULL, or three rows: a pivot, the sum about it, the sum of products about it */
    ptrdiff_t sums_pitch;
    int starts_sums;
    int source_is_far, result_is_far; /* in a tensor, not in scratch, and so worth prefetching */
} Span;

/* The window of cell m is patch[patch_cells[m] + taps[t]]; its pixel is band[band_cells[m]]. */
typedef struct {
    const float *patch;
    const ptrdiff_t *patch_cells, *taps;
    float *band;
    const ptrdiff_t *band_cells;
    ptrdiff_t cells, tap_count, channels;
} Windows;

/* Which cell of its window each maximum came from: a byte each or, if `wide`, an int32. */
typedef struct {
    void *data;
    ptrdiff_t pitch;
    int wide;
} Winners;

/* A matrix in a tensor, and the scratch that it is copied to. */
typedef struct {
    const float *source;
    ptrdiff_t source_pitch;
    float *result;
    ptrdiff_t result_pitch;
    ptrdiff_t rows, columns; /* of the source */
} Block;

/* Squares of vectors: element (i, j) of square s is data[squares[s] + i * row + j * column]. */
typedef struct {
    float *data;
    const ptrdiff_t *squares;
    ptrdiff_t row, column;
} Squares;

typedef enum { F2X3, F4X3, F2X5, F4X5 } WinogradKind;
typedef enum { INPUT, FILTER, OUTPUT, OUTPUT_GRADIENT, FILTER_GRADIENT } TransformKind;

/* One optimizer step over `count` parameters. */
typedef struct {
    float *value;
    const float *gradient;
    float *velocity, *second_moment; /* running means of the gradient and, for Adam, of its square */
    ptrdiff_t count;
    float rate, gradient_scale, decay, shrink, momentum;
    float energy_momentum, energy_scale, epsilon;
    int nesterov;
} Update;

typedef struct {
    const char *name;
    int lanes; /* floats in a vector */
    int panel; /* columns of the widest register tile */
    void (*multiply)(const Product *);
    void (*copy)(const Block *);
    void (*transpose)(const Block *);
    void (*pointwise)(const Pipeline *, const Span *);
    void (*weigh_windows)(const Windows *, const float *weights, ptrdiff_t pitch);
    void (*sum_windows)(const Windows *);
    void (*correlate_windows)(const Windows *, float *sums, ptrdiff_t pitch);
    void (*max_windows)(const Windows *, const Winners *);
    void (*spread)(const Block *, const Winners *, int tap);
    void (*transform)(WinogradKind, TransformKind, const Squares *source, const Squares *result,
                      ptrdiff_t count, ptrdiff_t channels);
    void (*dropout)(const float *x, float *y, ptrdiff_t count, uint32_t first, uint64_t key,
                    uint32_t threshold, float scale);
    void (*sgd)(const Update *);
    void (*adam)(const Update *);
    double (*sum_of_squares)(const float *, ptrdiff_t count);
    double (*spin)(ptrdiff_t rounds);
} Leaves;

extern const Leaves nnet_baseline;
#if defined(__x86_64__)
extern const Leaves nnet_avx2, nnet_avx512;
#endif

#endif
