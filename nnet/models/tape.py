"""A graph's forward pass that waits for the gradients of some of its outputs."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nnet._support.arrays import Array, Shape, placed_like
from nnet.engine.compiler import Compiler
from nnet.engine.optimizer import statistics_update
from nnet.engine.tape import Tape
from nnet.engine.weights import Block
from nnet.models.graph import Graph
from nnet.models.trace import GraphTrace


class GraphTape:
    """A pass to the nodes `ends`, and back to those that are `kept`."""

    def __init__(
        self,
        compiler: Compiler,
        graph: Graph,
        weights: Block,
        shape: Shape,
        training: bool,
        ends: Sequence[int],
        kept: Sequence[int],
    ) -> None:
        self._clock, self._ends, self._kept = compiler.backend.clock(graph.seed), ends, kept
        x = compiler.input(shape)
        recorder = compiler.recorder(self._clock, training, accumulate=True, in_network=True)
        trace = GraphTrace(graph, recorder, x, numbers := [*ends, *kept])
        self._outputs = dict(zip(numbers, trace.tensors(numbers), strict=True))
        observed = {p: n for p, n in recorder.contributions.items() if p.role == "statistic"}
        following = [statistics_update(weights, observed, self._clock)] if observed else []
        backward = partial(trace.record_gradients, ends, kept)
        self._tape = Tape(
            compiler, recorder, trace.tensors(numbers), len(ends), backward, following
        )
        self._feed = compiler.backend.feed(x.array)

    def forward(self, x: Array, step: int) -> dict[int, Array]:
        """Runs the forward program. `step` selects its random numbers."""
        self._clock.start_step(step, 0.0, False)
        self._feed(x)
        self._tape.forward()
        return {n: placed_like(tensor.array.copy(), x) for n, tensor in self._outputs.items()}

    def backward(self, seeds: dict[int, Array]) -> dict[int, Array]:
        self._tape.backward([seeds[number] for number in self._ends])
        like = next(iter(seeds.values()))
        return {
            n: placed_like(
                t.array.copy() if t else np.zeros(self._outputs[n].shape, np.float32), like
            )
            for n, t in zip(self._kept, self._tape.gradients, strict=True)
        }
