"""What a layer sees while it is asked for its operations."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnet._support.arrays import Array, Shape, assign, on_host, placed_like
from nnet.ir import operations as op
from nnet.ir.parameter import Parameter, value_of
from nnet.ir.tensor import Tensor

# From the gradient of a layer's output to those of its inputs.
Backward = Callable[[Tensor], tuple[Tensor, ...]]


class Sharing(NamedTuple):
    """For batch norm across ranks: the images in all their passes, and a sum in place."""

    images: int
    add_up: Callable[[Array], object]


@dataclass(eq=False)
class Recorder:
    """Collects operations. A layer records everything that it could compute; the engine drops
    what nobody needs, such as the gradient of a network's input."""

    counters: Tensor  # the seed, the step and the position in the batch, once the program runs
    dtype: np.dtype  # of a tensor for which a layer names no other
    training: bool
    # Gradients add to what the parameters hold. Otherwise the first one replaces it, which saves
    # clearing them.
    accumulate: bool = False
    in_network: bool = True  # False for a layer that is called on its own
    is_step: bool = False  # an update of the network's parameters follows
    continues_step: bool = False  # earlier passes of this step have observed statistics too
    sharing: Sharing | None = None

    # Whose operations come next.
    node: int = 0
    stream: int = 0  # keeps the layer's random numbers apart from other layers'
    backward: bool = False

    operations: list[op.Operation] = field(default_factory=list)
    contributions: dict[Parameter, int] = field(default_factory=dict)  # to each gradient

    def emit(self, operation: op.Operation) -> None:
        self.operations.append(replace(operation, origin=(self.node, self.backward)))

    def tensor(self, shape: Shape, dtype: DTypeLike | None = None) -> Tensor:
        return Tensor(shape, self.dtype if dtype is None else dtype)

    def constant(self, value: ArrayLike, channels: int) -> Tensor:
        return Tensor.of(placed_like(np.full(channels, value, self.dtype), self.counters.array))

    def value(self, parameter: Parameter) -> Tensor:
        return Tensor.of(value_of(parameter))

    def gradient(self, parameter: Parameter) -> tuple[Tensor, bool]:
        """Where a contribution to the gradient goes, and whether it must add to what is there."""
        if parameter.frozen and self.in_network:
            return self.tensor(parameter.shape), False  # nothing needs it, so the engine drops it
        earlier = self.contributions.get(parameter, 0)
        self.contributions[parameter] = earlier + 1
        is_new = parameter.role == "statistic" and not self.continues_step
        return Tensor.of(parameter.grad), (self.accumulate and not is_new) or earlier > 0

    def gradient_pair(self, first: Parameter, second: Parameter) -> tuple[Tensor, Tensor, bool]:
        """Like `gradient`, for an operation that writes two, and adds to both or to neither."""
        pairs = self.gradient(first), self.gradient(second)
        accumulate = any(adds for _, adds in pairs)
        for gradient, adds in pairs:
            if accumulate and not adds and gradient.memory is not None:
                self.emit(op.Call(partial(assign, values=0), (), (gradient,)))
        return pairs[0][0], pairs[1][0], accumulate

    def pointwise(self, x: Tensor, stage: op.Stage) -> Tensor:
        y = self.tensor(x.shape)
        self.emit(op.Pointwise(x, op.Store(y, stage)))
        return y

    def scaled(self, x: Tensor, factor: float) -> Tensor:
        if factor == 1:
            return x
        return self.pointwise(x, op.Stage(scale=self.constant(factor, x.shape[-1])))

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return self.pointwise(a, op.Stage(addend=op.Affine(b)))

    def channel_sums(
        self, x: Tensor, partner: op.Affine | None = None, for_variance: bool = False
    ) -> Tensor:
        sums = self.tensor((2, x.shape[-1]), np.float64)
        stage = op.Stage(sums=sums, partner=partner, for_variance=for_variance)
        self.emit(op.Pointwise(x, op.Store(None, stage)))
        return sums

    def across_ranks(self, sums: Tensor) -> Tensor:
        if (sharing := self.sharing) is None:
            return sums

        def add_up(own: Array, total: Array) -> None:
            sharing.add_up(values := np.array(on_host(own)))
            assign(total, values)

        total = self.tensor(sums.shape, sums.dtype)
        self.emit(op.Call(add_up, (sums,), (total,)))
        return total

    def call(self, function: Callable[..., object], inputs: list[Tensor], shape: Shape) -> Tensor:
        """Records function(*input arrays, result array)."""
        result = self.tensor(shape)
        self.emit(op.Call(function, tuple(inputs), (result,)))
        return result
