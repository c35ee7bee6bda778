"""Sums the gradients across ranks, a bucket at a time, while the backward pass goes on."""

from collections.abc import Callable
from functools import partial

from nnet.backends.base import Reducer
from nnet.engine.weights import Block
from nnet.ir import operations as op

BUCKET_FLOATS = 1 << 19  # at least


def with_reductions(
    operations: list[op.Operation], block: Block, reducer: Reducer
) -> list[op.Operation]:
    """Starts each bucket's sum after the last operation that writes to it.

    Buckets are cut from the buffer's end, where the last layers' weights lie, and start in that
    order, so all ranks agree even if their operations differ.
    """
    last_write = {
        id(tensor.root.memory): position
        for position, operation in enumerate(operations)
        for tensor in operation.writes
    }
    calls: list[list[Callable[[], object]]] = [[] for _ in operations]
    written = [
        (*bounds, last_write[id(parameter.grad)])
        for parameter, bounds in block.ranges.items()
        if id(parameter.grad) in last_write
    ]
    ready, stop = 0, None
    while written:
        start, end, position = written.pop()
        ready, stop = max(ready, position), stop or end
        if stop - start >= BUCKET_FLOATS or not written or written[-1][1] != start:
            calls[ready].append(partial(reducer.start, block.gradients[start:stop]))
            stop = None
    result, has_started = [], False
    for operation, after in zip(operations, calls, strict=True):
        has_started |= bool(after)
        is_long = isinstance(operation, op.InputGradient | op.FilterGradient)
        polls = (
            [reducer.poll] if has_started and reducer.needs_polling and (after or is_long) else []
        )
        result += [operation, *(op.Call(call, (), ()) for call in (*after, *polls))]
    return result
