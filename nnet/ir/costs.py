"""The arithmetic in an operation, as its plainest algorithm would need it."""

import math

from nnet.ir import operations as op


def flops_of(operation: op.Operation) -> int:
    match operation:
        case op.Convolve(_, filters, op.Store(pixels)) if pixels:
            pass
        case op.InputGradient(op.Load(pixels), filters) | op.FilterGradient(
            _, op.Load(pixels), filters
        ):
            pass
        case op.Multiply(a, _, result):
            return 2 * result.size * a.shape[-1]
        case op.Attend(inputs) | op.AttendGradient(inputs):
            products = (inputs.q.shape[3] + inputs.v.shape[3]) * (
                1 if isinstance(operation, op.Attend) else 2
            )
            return 2 * math.prod(inputs.q.shape[:3]) * inputs.k.shape[2] * products
        case _:
            return 0
    return 2 * filters.size * math.prod(pixels.shape[:-1])
