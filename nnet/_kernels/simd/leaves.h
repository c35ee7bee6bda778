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

typedef enum {
    LINEAR, RELU, LEAKY, RELU6, RAMP, LOGISTIC, TANH, ELU, SWISH, MISH, GELU,
    GELU_EXACT, HARDSIGMOID, HARDSWISH
} ActivationKind;

/* The names of nnet.ir.activations for these, up to a NULL. */
static const char *const ACTIVATION_NAMES[] __attribute__((unused)) = {
    [LINEAR] = "linear", [RELU] = "relu", [LEAKY] = "leaky", [RELU6] = "relu6", [RAMP] = "ramp",
    [LOGISTIC] = "logistic", [TANH] = "tanh", [ELU] = "elu", [SWISH] = "swish", [MISH] = "mish",
    [GELU] = "gelu", [GELU_EXACT] = "gelu_exact", [HARDSIGMOID] = "hardsigmoid",
    [HARDSWISH] = "hardswish", NULL
};

/* data * scale + shift, with a scale and a shift per channel. Any pointer may be NULL. */
typedef struct {
    const float *data;
    ptrdiff_t pitch;
    const float *scale, *shift;
    int is_narrow; /* the data is bfloat16, which its pitch then counts */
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
    int source_is_narrow, result_is_narrow;
} Span;

/* The way out for sums that are stored straight from their registers, and never lie in scratch. The
 * span has whole vectors of float32, and the pipeline neither a gate nor sums. */
typedef struct {
    const Pipeline *pipeline;
    Span span;
} Outlet;

/* A byte q stands for (q - zero) * step. */
typedef struct {
    float step, zero;
} ByteScale;

/* c[c_rows[m] + n] (+)= sum over k of a[a_rows[m] + a_steps[k]] * b[k * b_pitch + n]
 *
 * The two tables into `a` carry all geometry, so windows are never copied into a matrix. Each sum
 * runs in the order of k, so cutting the rows or the columns leaves the bits as they are.
 *
 * To `multiply_pairs`, each element of a and b is two 16-bit integers, as a Rounding makes them,
 * and those at k = depth are the scales of a's rows and of b's columns.
 *
 * To `multiply_bytes`, each is four bytes, unsigned in a and signed in b, and a's tables count
 * bytes. At k = depth, b has its columns' scales, and after those their sums. */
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
    const ByteScale *row_scales; /* for `multiply_bytes` */
    const Outlet *outlet;        /* if not NULL, it takes the sums in place of c */
} Product;

/* A matrix of floats, to be rounded to pairs of 16-bit integers along the axis that a product sums.
 * Row m starts at source[rows[m]], and is made of the runs that start at runs[n] from there. */
enum { MOST_ROUNDED_COLUMNS = 2048 }; /* for `round_rows` */
typedef struct {
    const float *source;
    const ptrdiff_t *rows, *runs;
    ptrdiff_t row_count, run_count, run_length;
    const float *factors; /* multiply the terms of each sum first; `round_columns` takes NULL too */
    float *result;
    ptrdiff_t result_pitch;
    int dithers; /* for `round_columns` without factors */
} Rounding;

/* A matrix of floats, each times its column's factor, to be rounded to unsigned bytes. */
enum { BYTES_PAST_A_ROW = 64 }; /* may be written too */
typedef struct {
    const float *source;
    ptrdiff_t source_pitch, rows, columns;
    const float *factors;
    uint8_t *result;
    ptrdiff_t result_pitch; /* in bytes */
    ByteScale *scales;      /* one for each row or, if `shares_scale`, one for all */
    int shares_scale;
} Quantizing;

typedef enum {
    ADD, SUBTRACT, MULTIPLY, MULTIPLY_ADD, DIVIDE, POWER, MAXIMUM, MINIMUM, LESS, LESS_EQUAL, EQUAL,
    NOT_EQUAL, WHERE, NEGATIVE, ABSOLUTE, FLOOR, SQUARE_ROOT, EXP, LOG, SINE, COSINE, SOFTPLUS,
    ACTIVATION, SLOPE
} Opcode;

/* The names of nnet.ir.formulas for these, up to a NULL. The last two go by ACTIVATION_NAMES. */
static const char *const OPCODE_NAMES[] __attribute__((unused)) = {
    [ADD] = "add", [SUBTRACT] = "subtract", [MULTIPLY] = "multiply",
    [MULTIPLY_ADD] = "multiply_add", [DIVIDE] = "divide", [POWER] = "power", [MAXIMUM] = "maximum",
    [MINIMUM] = "minimum", [LESS] = "less", [LESS_EQUAL] = "less_equal", [EQUAL] = "equal",
    [NOT_EQUAL] = "not_equal", [WHERE] = "where", [NEGATIVE] = "negative", [ABSOLUTE] = "abs",
    [FLOOR] = "floor", [SQUARE_ROOT] = "sqrt", [EXP] = "exp", [LOG] = "log", [SINE] = "sin",
    [COSINE] = "cos", [SOFTPLUS] = "softplus", NULL
};

/* One step of a formula. Its result and operands are numbers of registers. */
typedef struct {
    ptrdiff_t opcode, activation, result, operands[3];
} Instruction;

/* A run of whole vectors or, if `is_uniform`, one vector that stands for all of them. */
typedef struct {
    float *data;
    int is_uniform;
} Register;

/* Some rows and columns of a tensor, with any strides. In a register, they lie side by side. */
typedef struct {
    float *data;
    ptrdiff_t row_stride, column_stride, rows, columns;
} Tile;

/* Attention's scores, a row for each key, with the queries along the vectors. */
typedef struct {
    float *data;
    ptrdiff_t pitch, keys, queries;
    ptrdiff_t lead; /* query i sees the keys up to i + lead */
    float *peaks;   /* each query's largest score */
} Scores;

/* result[m] = sum of weights[n] * source[sources[n] - first_source], for n from starts[m] up to
 * starts[m + 1]. Each item is a run of whole vectors in scratch, `pitch` floats from the next. */
typedef struct {
    const float *source;
    float *result;
    ptrdiff_t pitch, floats, count, first_source;
    const ptrdiff_t *starts, *sources;
    const float *weights;
} Blend;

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

typedef enum { F2X3, F4X3, F2X5, F4X5, F5X3 } WinogradKind;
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

typedef void (*Multiplier)(const Product *);

typedef struct {
    const char *name;
    int lanes; /* floats in a vector */
    int panel; /* columns of the widest register tile */
    Multiplier multiply;
    Multiplier multiply_pairs, multiply_pairs_by_vnni; /* any of these four may be NULL */
    Multiplier multiply_bytes, multiply_bytes_by_vnni;
    void (*quantize)(const Quantizing *);
    void (*round_rows)(const Rounding *);
    void (*round_columns)(const Rounding *);
    void (*add_squares)(const Block *, int of_rows);
    void (*copy)(const Block *);
    void (*transpose)(const Block *);
    void (*pointwise)(const Pipeline *, const Span *);
    void (*interpret)(const Instruction *, ptrdiff_t count, const Register *, ptrdiff_t floats);
    void (*read_tile)(const Tile *, float *values);
    void (*write_tile)(const Tile *, const float *values);
    void (*fold_rows)(const Tile *, int by_maximum, double *totals);
    void (*fold_columns)(const Tile *, int by_maximum, double *totals);
    void (*scale_rows)(const Block *, const float *factors, ptrdiff_t factor_step);
    void (*add_row)(const float *x, float *sums, ptrdiff_t count);
    void (*standardize)(const Block *, float epsilon, float *inverse_deviations);
    void (*standardize_gradient)(const Block *, const float *y, const float *inverse_deviations);
    void (*softmax)(const Block *, float coldness);
    void (*weigh_scores)(const Scores *, float *totals, float *corrections);
    void (*score_gradients)(const Scores *, const float *inverse_totals, const float *by_mean,
                            float *by_weight);
    void (*blend)(const Blend *);
    void (*weigh_windows)(const Windows *, const float *weights, ptrdiff_t pitch, const Outlet *);
    void (*sum_windows)(const Windows *);
    void (*correlate_windows)(const Windows *, float *sums, ptrdiff_t pitch);
    void (*max_windows)(const Windows *, const Winners *);
    void (*spread)(const Block *, const Winners *, int tap);
    void (*transform)(WinogradKind, TransformKind, const Squares *source, const Squares *result,
                      ptrdiff_t count, ptrdiff_t channels);
    void (*dropout)(const float *x, float *y, ptrdiff_t count, uint32_t first, uint64_t key,
                    uint32_t threshold, float scale);
    void (*uniform)(float *y, ptrdiff_t count, uint32_t first, uint64_t key);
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
