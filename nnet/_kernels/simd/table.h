/* Builds one instruction set's leaves. The includer defines LEAVES, NAME, LANES and REGISTERS. */
#include "vector.h"

#include "functions.h"
#include "narrow.h"

#include "activations.h"
#include "attention.h"
#include "draws.h"
#include "formulas.h"
#include "pack.h"
#include "pointwise.h"
#include "product.h"
#if LANES > 4
#include "rounding.h"

#include "quantizing.h"
#endif
#include "rows.h"
#include "tiles.h"
#include "update.h"
#include "windows.h"
#include "winograd.h"

const Leaves LEAVES = {
    .name = NAME,
    .lanes = LANES,
    .panel = PANEL,
    .multiply = multiply,
#if LANES == 8
    .multiply_pairs = multiply_pairs,
    .multiply_bytes = multiply_bytes,
#endif
#if defined(VNNI_PREFIX)
    .multiply_pairs_by_vnni = multiply_pairs_by_vnni,
    .multiply_bytes_by_vnni = multiply_bytes_by_vnni,
#endif
#if LANES > 4
    .quantize = quantize,
    .round_rows = round_rows,
    .round_columns = round_columns,
    .add_squares = add_squares,
#endif
    .copy = copy,
    .transpose = transpose,
    .pointwise = pointwise,
    .interpret = interpret,
    .read_tile = read_tile,
    .write_tile = write_tile,
    .fold_rows = fold_rows,
    .fold_columns = fold_columns,
    .scale_rows = scale_rows,
    .add_row = add_row,
    .standardize = standardize,
    .standardize_gradient = standardize_gradient,
    .softmax = softmax,
    .weigh_scores = weigh_scores,
    .score_gradients = score_gradients,
    .blend = blend,
    .weigh_windows = weigh_windows,
    .sum_windows = sum_windows,
    .correlate_windows = correlate_windows,
    .max_windows = max_windows,
    .spread = spread,
    .transform = transform,
    .dropout = dropout,
    .uniform = uniform,
    .sgd = sgd,
    .adam = adam,
    .sum_of_squares = sum_of_squares,
    .spin = spin,
};
