"""Collects the operations of a program, and knows the mode that it is recorded in."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnet._support.arrays import Array, Shape, assign, on_host, placed_like
from nnet.ir import operations as op
from nnet.ir.formulas import Term, formula_of, input_terms
from nnet.ir.parameter import Parameter, momentum_of, value_of
from nnet.ir.tensor import Tensor

# Of (value, observation, momentum): (observation - value) * momentum + value
FOLLOWING = (*input_terms(3), Term("subtract", (1, 0)), Term("multiply_add", (3, 2, 0)))


class Sharing(NamedTuple):
    """For batch norm across ranks: the images in all their passes and in this one, and a sum in
    place."""

    images: int
    own_images: int
    add_up: Callable[[Array], object]


@dataclass(eq=False)
class Recorder:
    """Functions record everything that they could compute; the engine drops what nobody needs,
    such as the gradient of a network's input."""

    counters: Tensor  # the seed, the step and the position in the batch, once the program runs
    dtype: np.dtype  # of a tensor for which a function names no other
    training: bool
    # Gradients add to what the parameters hold. Otherwise the first one replaces it, which saves
    # clearing them.
    accumulate: bool = False
    alone: bool = False  # a layer is called on its own, and gives even frozen parameters gradients
    in_network: bool = False  # observations add up in `grad`, and the network moves its statistics
    is_step: bool = False  # an update of the network's parameters follows
    continues_step: bool = False  # earlier passes of this step have observed statistics too
    sharing: Sharing | None = None
    wanted: Collection[Parameter] | None = None  # if given, no other parameter changes

    # Whose operations come next.
    node: int = 0
    backward: bool = False

    operations: list[op.Operation] = field(default_factory=list)
    contributions: dict[Parameter, int] = field(default_factory=dict)  # to each gradient
    _after_pass: list[op.Operation] = field(default_factory=list)

    def emit(self, operation: op.Operation) -> None:
        vars(operation)["origin"] = self.node, self.backward  # it is frozen, but still new
        if not operation.writes or any(tensor.size for tensor in operation.writes):
            self.operations.append(operation)

    def end_pass(self) -> None:
        """Records the changes to parameters that had to wait until all had been read."""
        for operation in self._after_pass:
            self.emit(operation)
        self._after_pass = []

    def tensor(self, shape: Shape, dtype: DTypeLike | None = None) -> Tensor:
        return Tensor(shape, self.dtype if dtype is None else dtype)

    def constant(self, value: ArrayLike, shape: Shape = ()) -> Tensor:
        return Tensor.of(placed_like(np.full(shape, value, self.dtype), self.counters.array))

    # Parameters

    def value(self, parameter: Parameter) -> Tensor:
        own = Tensor.of(value_of(parameter))
        if not self._needs_cast(parameter):
            return own
        return self.call(lambda values, cast: assign(cast, values), [own], own.shape)

    def changes(self, parameter: Parameter) -> bool:
        """Whether the program gives the parameter a gradient, or a statistic its observation."""
        is_held = parameter.frozen and not (self.alone and parameter.role != "statistic")
        return not is_held and (self.wanted is None or parameter in self.wanted)

    def gradient(self, parameter: Parameter) -> tuple[Tensor, bool]:
        """Where a contribution to the gradient goes, or a statistic's observation, and whether it
        must add to what is there."""
        own = self.tensor(parameter.shape)
        if not self.changes(parameter):
            return own, False  # nothing needs it, so the engine drops it
        if parameter.role == "statistic" and not self.in_network:
            value = Tensor.of(value_of(parameter))
            inputs = value, own, self.constant(momentum_of(parameter))
            self._after_pass.append(op.Map(FOLLOWING, inputs, value.shape, value))
            return own, False
        total = Tensor.of(parameter.grad)
        if self._needs_cast(parameter):
            self._after_pass.append(op.Map(formula_of("add", 2), (total, own), own.shape, total))
            return own, False
        earlier = self.contributions.get(parameter, 0)
        self.contributions[parameter] = earlier + 1
        is_new = parameter.role == "statistic" and not self.continues_step
        return total, (self.accumulate and not is_new) or earlier > 0

    def gradient_pair(self, first: Parameter, second: Parameter) -> tuple[Tensor, Tensor, bool]:
        """Like `gradient`, for an operation that writes two, and adds to both or to neither."""
        pairs = self.gradient(first), self.gradient(second)
        accumulate = any(adds for _, adds in pairs)
        for gradient, adds in pairs:
            if accumulate and not adds:
                self.emit(op.Call(partial(assign, values=0), (), (gradient,)))
        return pairs[0][0], pairs[1][0], accumulate

    def _needs_cast(self, parameter: Parameter) -> bool:
        """Kernels take float32 only, while the reference takes any mixture."""
        return self.dtype == np.float32 and value_of(parameter).dtype != np.float32

    # Common operations

    def pointwise(self, x: Tensor, stage: op.Stage) -> Tensor:
        y = self.tensor(x.shape)
        self.emit(op.Pointwise(x, op.Store(y, stage)))
        return y

    def map(self, function: str | None, *inputs: Tensor, result: Tensor | None = None) -> Tensor:
        """Records a function of nnet.ir.formulas or, for None, a copy. The inputs broadcast."""
        result = result or self.tensor(np.broadcast_shapes(*(x.shape for x in inputs)))
        if result.size:
            self.emit(op.Map(formula_of(function, len(inputs)), inputs, result.shape, result))
        return result

    def copy(self, x: Tensor, result: Tensor) -> Tensor:
        """Records a copy that the engine may spare, by having x made in the result's place."""
        if x.shape == result.shape and x.has_even_pixels and result.has_even_pixels and x.size:
            self.emit(op.Pointwise(x, op.Store(result)))
            return result
        return self.map(None, x, result=result)

    def channel_sums(
        self,
        x: Tensor,
        partner: op.Affine | None = None,
        for_variance: bool = False,
        by_image: bool = False,
    ) -> Tensor:
        sums = self.tensor((2, *x.shape[:by_image], x.shape[-1]), np.float64)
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
