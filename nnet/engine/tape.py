"""A forward pass that stops, so that a caller can supply the gradient to go back with."""

from collections.abc import Callable, Sequence

import numpy as np

from nnet._support.arrays import Array, Shape, assign, placed_like
from nnet.backends.base import Clock
from nnet.engine.compiler import Compiler
from nnet.engine.optimizer import statistics_update
from nnet.engine.weights import Block
from nnet.ir import operations as op
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor

Numbered = dict[int, Tensor]
# Records the operations from an input to some outputs. It also returns a function that, from the
# gradients of some of those outputs, records the gradients that the caller wants.
TapeFunction = Callable[
    [Recorder, Tensor], tuple[Numbered, Callable[[Numbered], dict[int, Tensor | None]]]
]


class Tape:
    """A forward and a backward program. Each tape has its own memory, so several can wait at once.

    `seeded` numbers the outputs whose gradients the caller will give.
    """

    def __init__(
        self,
        compiler: Compiler,
        clock: Clock,
        function: TapeFunction,
        shape: Shape,
        training: bool,
        seeded: Sequence[int],
        weights: Block,
    ) -> None:
        self._clock, backend = clock, compiler.backend
        x, recorder = compiler.input(shape), compiler.recorder(clock, training, accumulate=True)
        self.outputs, record_backward = function(recorder, x)
        observed = {p: n for p, n in recorder.contributions.items() if p.role == "statistic"}

        # To the planner the pause makes the seeds, so nothing that needs them moves ahead of it.
        self._seeds = {n: recorder.tensor(self.outputs[n].shape) for n in seeded}
        recorder.emit(op.Call(_pause, tuple(self.outputs.values()), tuple(self._seeds.values())))
        self.gradients = record_backward(self._seeds)
        keep = [
            *self.outputs.values(),
            *self._seeds.values(),
            *filter(None, self.gradients.values()),
        ]
        (operations,), _ = compiler.plan([recorder], keep)
        pause = [getattr(o, "function", None) for o in operations].index(_pause)
        following = [statistics_update(weights, observed, clock)] if observed else []
        self._forward = backend.bind([*operations[:pause], *following])
        self._backward = backend.bind(operations[pause + 1 :])
        self._feed = backend.feed(x.array)

    def forward(self, x: Array, step: int) -> dict[int, Array]:
        """Runs the forward program. `step` selects its random numbers."""
        self._clock.start_step(step, 0.0, False)
        self._feed(x)
        self._forward()
        return {n: placed_like(tensor.array.copy(), x) for n, tensor in self.outputs.items()}

    def backward(self, seeds: dict[int, Array]) -> dict[int, Array]:
        for number, tensor in self._seeds.items():
            assign(tensor.array, seeds[number])
        self._backward()
        like = next(iter(seeds.values()))
        return {
            n: placed_like(
                t.array.copy() if t else np.zeros(self.outputs[n].shape, np.float32), like
            )
            for n, t in self.gradients.items()
        }


def _pause(*_: Array) -> None:
    raise AssertionError("a tape runs what lies before and after this")
