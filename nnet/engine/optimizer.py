"""The optimizer: what it remembers of each parameter, and the program that makes its step.

A cfg's training and the classes of nnet.optim both use it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from nnet._support.arrays import Array, assign
from nnet.backends.base import Backend, Clock, Program
from nnet.engine.weights import Block
from nnet.ir import operations as op
from nnet.ir.parameter import Parameter, momentum_of
from nnet.ir.tensor import Tensor


class Moments(NamedTuple):
    velocity: Array
    second_moment: Array  # SGD never writes to it, so its pages cost nothing


class Optimizer:
    def __init__(self, rule: op.UpdateRule) -> None:
        self.rule = rule
        self.moments: dict[Parameter, Moments] = {}  # flat
        # Adam corrects for each parameter's own count, which is lower if it was once frozen.
        self.updates: Counter[Parameter] = Counter()
        self._of_blocks: WeakKeyDictionary[Block, Moments] = WeakKeyDictionary()

    @property
    def moments_used(self) -> int:
        return 1 if self.rule.method == "sgd" else 2

    def forget(self) -> None:
        self.updates.clear()
        for moments in self.moments.values():
            for array in moments[: self.moments_used]:
                assign(array, 0)

    def take_up(self, parameter: Parameter, moments: Sequence[Array]) -> None:
        """Takes stored moments. They are not read until a block needs them."""
        if parameter in self.moments:
            for array, values in zip(self.moments[parameter], moments, strict=False):
                assign(array, values.reshape(-1))
        else:
            self.moments[parameter] = Moments(moments[0].reshape(-1), moments[-1].reshape(-1))

    def moments_of(self, block: Block, backend: Backend) -> Moments:
        """The moments of a block, laid out like its values. Its parameters bring theirs along."""
        if block not in self._of_blocks:
            with backend.active():
                flat = Moments(
                    *(backend.zeros(block.values.size, block.values.dtype) for _ in "12")
                )
            for parameter in block.ranges:
                own = Moments(*(block.part(array, parameter).reshape(-1) for array in flat))
                earlier = self.moments.get(parameter, ())[: self.moments_used]
                for array, values in zip(own, earlier, strict=False):
                    assign(array, values[: array.size])
                self.moments[parameter] = own
            self._of_blocks[block] = flat
        return self._of_blocks[block]


class BoundUpdate:
    """An optimizer's step for some parameters of some blocks, as one program.

    `contributions` names them. For a running statistic, it also counts the observations whose total
    is in the gradient.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        blocks: Sequence[Block],
        contributions: Mapping[Parameter, int],
        backend: Backend,
        clock: Clock,
    ) -> None:
        self._optimizer, self._blocks, self._contributions = optimizer, blocks, contributions
        self._backend, self._clock = backend, clock
        is_adam = optimizer.rule.method != "sgd"
        self._counted = [p for p in contributions if is_adam and p.role != "statistic"]
        self._missed: dict[Parameter, int] = {}  # the steps that each sat out, if any
        self.program = self._bind()

    def __call__(self, step: int) -> None:
        """Starts the update. The clock must have been told of this step."""
        updates = self._optimizer.updates
        missed = {p: step - updates[p] for p in self._counted if updates[p] != step}
        if missed != self._missed:
            self._backend.synchronize()
            self._missed = missed
            self.program = self._bind()
        self.program()
        updates.update(self._counted)

    def uncount(self) -> None:
        """Takes back the count of a step that changed nothing, since its loss was not finite."""
        self._optimizer.updates.subtract(self._counted)

    def _bind(self) -> Program:
        rule, updates = self._optimizer.rule, list[op.Operation]()
        for block in self._blocks:
            moments = self._optimizer.moments_of(block, self._backend)
            segments = _segments(block, self._contributions, rule, self._missed)
            updates.append(
                _update(block.values, block.gradients, moments, segments, rule, self._clock)
            )
        return self._backend.bind(updates)


def statistics_update(
    block: Block, observations: Mapping[Parameter, int], clock: Clock
) -> op.Update:
    """The operation that moves running statistics toward what a forward pass has observed."""
    rule, unused = op.UpdateRule(), Moments(block.values, block.values)
    segments = _segments(block, observations, rule, {})
    return _update(block.values, block.gradients, unused, segments, rule, clock)


def average_update(average: Array, values: Array, rate: float, clock: Clock) -> op.Update:
    """The operation that moves an average this share of the way toward the values."""
    whole, rule = op.Segment(0, average.size, observations=1, rate=rate), op.UpdateRule()
    return _update(average, values, Moments(average, average), [whole], rule, clock)


def _update(
    values: Array,
    gradients: Array,
    moments: Moments,
    segments: Sequence[op.Segment],
    rule: op.UpdateRule,
    clock: Clock,
) -> op.Update:
    tensors = Tensor.of(values), Tensor.of(gradients), Tensor.of(moments[0]), Tensor.of(moments[1])
    return op.Update(
        *tensors, tuple(segments), rule, Tensor.of(clock.counters), Tensor.of(clock.scalars)
    )


def _segments(
    block: Block,
    contributions: Mapping[Parameter, int],
    rule: op.UpdateRule,
    missed: Mapping[Parameter, int],
) -> list[op.Segment]:
    """The ranges to update. Neighbours that are treated alike become one."""
    segments: list[op.Segment] = []
    for parameter, (start, stop) in block.ranges.items():
        if parameter not in contributions:
            continue
        if parameter.role == "statistic":
            count, rate = contributions[parameter], momentum_of(parameter)
            segment = op.Segment(start, stop, observations=count, rate=rate)
        else:
            # Darknet's Adam, like PyTorch's, decays biases and scales too.
            decay = rule.decay if parameter.role == "weight" or rule.method == "adam" else 0.0
            rate = float(parameter.rate)
            segment = op.Segment(start, stop, decay, rate=rate, missed=missed.get(parameter, 0))
        if segments and segments[-1].stop == start and segments[-1][2:] == segment[2:]:
            segment = segment._replace(start=segments.pop().start)
        segments.append(segment)
    return segments
