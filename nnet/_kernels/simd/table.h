/* Builds one instruction set's leaves. The includer defines LEAVES, NAME, LANES and REGISTERS. */
#include "vector.h"

#include "activations.h"
#include "dropout.h"
#include "pack.h"
#include "pointwise.h"
#include "product.h"
#include "update.h"
#include "windows.h"
#include "winograd.h"

const Leaves LEAVES = {
    .name = NAME,
    .lanes = LANES,
    .panel = PANEL,
    .multiply = multiply,
    .copy = copy,
    .transpose = transpose,
    .pointwise = pointwise,
    .weigh_windows = weigh_windows,
    .sum_windows = sum_windows,
    .correlate_windows = correlate_windows,
    .max_windows = max_windows,
    .spread = spread,
    .transform = transform,
    .dropout = dropout,
    .sgd = sgd,
    .adam = adam,
    .sum_of_squares = sum_of_squares,
    .spin = spin,
};
