/* The transforms of Winograd's F(m x m, r x r), on squares of vectors of channels.
 *
 *     y  = A' [(G w G') . (B' x B)] A          dw = G' [(A dy A') . (B' x B)] G
 *
 * The matrices evaluate and interpolate polynomials at n = m + r - 1 points, the last of them at
 * infinity. Rows of B' hold the coefficients of the products of (x - point) that omit one point. */

typedef const float Matrix[8][8];

/* Four points: 0, 1, -1. */
static Matrix B4 = {{-1, 0, 1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}};
static Matrix G4_3 = {{-1, 0, 0}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0, 0, 1}};
static Matrix A4_2 = {{1, 0}, {1, 1}, {1, -1}, {0, 1}};

/* Six points: 0, P, -P, Q, -Q. These round less than the customary 1 and 2, at the same cost. */
#define P 0.75
#define Q 1.5
#define AT_0 (1 / (P * P * Q * Q))
#define AT_P (1 / (2 * P * P * (P * P - Q * Q)))
#define AT_Q (1 / (2 * Q * Q * (Q * Q - P * P)))
#define POWERS(x, f) {f, f * (x), f * (x) * (x), f * (x) * (x) * (x), f * (x) * (x) * (x) * (x)}
#define FINITE_POINTS(at_0, at_p, at_q) \
    POWERS(0, at_0), POWERS(P, at_p), POWERS(-P, at_p), POWERS(Q, at_q), POWERS(-Q, at_q)

static Matrix B6 = {
    {P * P * Q * Q, 0, -(P * P + Q * Q), 0, 1, 0},
    {0, -P * Q * Q, -Q * Q, P, 1, 0},
    {0, P * Q * Q, -Q * Q, -P, 1, 0},
    {0, -Q * P * P, -P * P, Q, 1, 0},
    {0, Q * P * P, -P * P, -Q, 1, 0},
    {0, P * P * Q * Q, 0, -(P * P + Q * Q), 0, 1},
};
static Matrix G6_3 = {FINITE_POINTS(AT_0, AT_P, AT_Q), {0, 0, 1}};
static Matrix G6_5 = {FINITE_POINTS(AT_0, AT_P, AT_Q), {0, 0, 0, 0, 1}};
static Matrix A6_4 = {FINITE_POINTS(1, 1, 1), {0, 0, 0, 1}};
static Matrix A6_2 = {FINITE_POINTS(1, 1, 1), {0, 1}};

/* Eight points: 0, 1, -1, 2, -2, 1/2, -1/2. They round too much for tiles wider than 4. */
#define SEVEN_POINTS(at_0, at_1, at_2, at_half)                                   \
    POWERS(0, at_0), POWERS(1, at_1), POWERS(-1, at_1), POWERS(2, at_2), POWERS(-2, at_2), \
    POWERS(0.5, at_half), POWERS(-0.5, at_half)

static Matrix B8 = {
    {-1, 0, 5.25, 0, -5.25, 0, 1, 0},
    {0, 1, 1, -4.25, -4.25, 1, 1, 0},
    {0, -1, 1, 4.25, -4.25, -1, 1, 0},
    {0, 0.5, 0.25, -2.5, -1.25, 2, 1, 0},
    {0, -0.5, 0.25, 2.5, -1.25, -2, 1, 0},
    {0, 2, 4, -2.5, -5, 0.5, 1, 0},
    {0, -2, 4, 2.5, -5, -0.5, 1, 0},
    {0, -1, 0, 5.25, 0, -5.25, 0, 1},
};
static Matrix G8_5 = {SEVEN_POINTS(-1, -2.0 / 9, 1.0 / 90, 32.0 / 45), {0, 0, 0, 0, 1}};
static Matrix A8_4 = {SEVEN_POINTS(1, 1, 1, 1), {0, 0, 0, 1}};

/* Seven points, for mixed precision: U, -U, V, -V, W, -W. Spread so, they round least. */
#define U 0.25
#define V 0.8125
#define W 2.0
#define AT_PAIR(x, y, z) (1 / (2 * x * (x * x - y * y) * (x * x - z * z)))
#define OMITTING(x, y, z) /* (t + x) (t^2 - y^2) (t^2 - z^2), and minus that for -x */ \
    {x * y * y * z * z, y * y * z * z, -x * (y * y + z * z), -(y * y + z * z), x, 1}, \
    {x * y * y * z * z, -y * y * z * z, -x * (y * y + z * z), y * y + z * z, x, -1}
#define THREE_PAIRS(at_u, at_v, at_w) \
    POWERS(U, at_u), POWERS(-U, at_u), POWERS(V, at_v), POWERS(-V, at_v), POWERS(W, at_w), \
    POWERS(-W, at_w)

static Matrix B7 = {
    OMITTING(U, V, W), OMITTING(V, U, W), OMITTING(W, U, V),
    {-U * U * V * V * W * W, 0, U * U * V * V + U * U * W * W + V * V * W * W, 0,
     -(U * U + V * V + W * W), 0, 1},
};
static Matrix G7_3 = {THREE_PAIRS(AT_PAIR(U, V, W), AT_PAIR(V, U, W), AT_PAIR(W, U, V)), {0, 0, 1}};
static Matrix A7_5 = {THREE_PAIRS(1, 1, 1), {0, 0, 0, 0, 1}};

/* Row `i` of the matrix, or of its transpose, times x. The matrix is known when this is compiled,
 * so its zeros cost nothing. The sum runs backwards because most rows end in a one. */
INLINE vec row_times(Matrix matrix, const int transposed, const int i, const vec *x,
                     const int size) {
    vec sum = splat(-0.0f); /* adding to minus zero changes nothing, and compilers know it */
    UNROLL for (int j = size - 1; j >= 0; j--) {
        const float factor = transposed ? matrix[j][i] : matrix[i][j];
        if (factor != 0) sum += factor * x[j];
    }
    return sum;
}

/* The terms of row `i` times x that have this parity. */
INLINE vec half_row_times(Matrix matrix, const int i, const int parity, const vec *x,
                          const int size) {
    vec sum = splat(-0.0f);
    UNROLL for (int j = size - 1; j >= 0; j--)
        if (j % 2 == parity && matrix[i][j] != 0) sum += matrix[i][j] * x[j];
    return sum;
}

/* y = M x, or M' x. With seven points, no row has zeros; but the rows of a pair of points differ
 * only in the signs of their odd columns, and so can share their work. */
INLINE void matrix_times(Matrix matrix, const int transposed, const int in, const int out,
                         const vec *x, vec *y) {
    const int points = transposed ? in : out;
    if (points != 7) {
        UNROLL for (int i = 0; i < out; i++) y[i] = row_times(matrix, transposed, i, x, in);
    } else if (transposed) {
        const vec sums[3] = {x[0] + x[1], x[2] + x[3], x[4] + x[5]};
        const vec differences[3] = {x[0] - x[1], x[2] - x[3], x[4] - x[5]};
        UNROLL for (int i = 0; i < out; i++) {
            y[i] = i == out - 1 ? x[6] : splat(-0.0f);
            UNROLL for (int pair = 0; pair < 3; pair++)
                y[i] += matrix[2 * pair][i] * (i % 2 ? differences : sums)[pair];
        }
    } else {
        UNROLL for (int i = 0; i < 6; i += 2) {
            vec even = half_row_times(matrix, i, 0, x, in);
            vec odd = half_row_times(matrix, i, 1, x, in);
            y[i] = even + odd, y[i + 1] = even - odd;
        }
        y[6] = row_times(matrix, 0, 6, x, in);
    }
}

/* result = M source M', from squares of side `in` to squares of side `out`. */
INLINE void sandwich(Matrix matrix, const int transposed, const int in, const int out,
                     const Squares source, const Squares result, ptrdiff_t count,
                     ptrdiff_t channels) {
    for (ptrdiff_t square = 0; square < count; square++)
        for (ptrdiff_t channel = 0; channel < channels; channel += LANES) {
            const float *from = source.data + source.squares[square] + channel;
            float *to = result.data + result.squares[square] + channel;
            vec line[8], made[8], half[8][8];
            UNROLL for (int j = 0; j < in; j++, from += source.column) {
                __asm__("" : "+r"(from)); /* or all addresses are precomputed and spilled */
                UNROLL for (int i = 0; i < in; i++) line[i] = load(from + i * source.row);
                matrix_times(matrix, transposed, in, out, line, made);
                UNROLL for (int i = 0; i < out; i++) half[i][j] = made[i];
            }
            UNROLL for (int i = 0; i < out; i++, to += result.row) {
                __asm__("" : "+r"(to));
                matrix_times(matrix, transposed, in, out, half[i], made);
                UNROLL for (int j = 0; j < out; j++) store(to + j * result.column, made[j]);
            }
        }
}

INLINE void transform_with(Matrix b, Matrix g, Matrix a, const int m, const int r,
                           TransformKind kind, const Squares *source, const Squares *result,
                           ptrdiff_t count, ptrdiff_t channels) {
    const int n = m + r - 1;
    switch (kind) {
    case INPUT: sandwich(b, 0, n, n, *source, *result, count, channels); break;
    case FILTER: sandwich(g, 0, r, n, *source, *result, count, channels); break;
    case OUTPUT: sandwich(a, 1, n, m, *source, *result, count, channels); break;
    case OUTPUT_GRADIENT: sandwich(a, 0, m, n, *source, *result, count, channels); break;
    case FILTER_GRADIENT: sandwich(g, 1, n, r, *source, *result, count, channels); break;
    }
}

static void transform(WinogradKind algorithm, TransformKind kind, const Squares *source,
                      const Squares *result, ptrdiff_t count, ptrdiff_t channels) {
    switch (algorithm) {
    case F2X3: transform_with(B4, G4_3, A4_2, 2, 3, kind, source, result, count, channels); break;
    case F4X3: transform_with(B6, G6_3, A6_4, 4, 3, kind, source, result, count, channels); break;
    case F2X5: transform_with(B6, G6_5, A6_2, 2, 5, kind, source, result, count, channels); break;
    case F5X3: transform_with(B7, G7_3, A7_5, 5, 3, kind, source, result, count, channels); break;
    case F4X5: transform_with(B8, G8_5, A8_4, 4, 5, kind, source, result, count, channels); break;
    }
}
