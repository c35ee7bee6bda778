"""A forward pass that stops, so that a caller can supply the gradient to go back with."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnet._support.arrays import Array, Shape, assign, placed_like
from nnet.ir import operations as op
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor
from nnet.models.graph import INPUT, Trace

if TYPE_CHECKING:
    from nnet.models.runner import Executor


class Request(NamedTuple):
    """All that tapes differ in. Numbers are nodes'."""

    shape: Shape
    training: bool
    ends: tuple[int, ...]
    kept: tuple[int, ...]  # whose outputs and gradients are wanted too
    frozen: tuple[bool, ...]
    edition: int


class Tape:
    """It has memory of its own, so several can wait for their backward passes at once."""

    def __init__(self, executor: Executor, request: Request) -> None:
        self.request, backend, graph = request, executor.backend, executor.graph
        self._clock = backend.clock(graph.seed)
        counters, scalars = Tensor.of(self._clock.counters), Tensor.of(self._clock.scalars)
        recorder = Recorder(counters, executor.dtype, request.training, accumulate=True)
        recorder.in_network = True
        x = executor.input(request.shape[0], request.shape[1:])
        trace = Trace(graph, recorder, x, (*request.ends, *request.kept))
        self.outputs = {n: trace.outputs[n] for n in (*request.ends, *request.kept)}
        nodes = (graph.nodes[number] for number in trace.outputs if number != INPUT)
        self.parameters = [p for node in nodes for _, p in node.layer._named_parameters()]
        observed = Counter(
            {p: n for p, n in recorder.contributions.items() if p.role == "statistic"}
        )

        # To the planner the pause makes the seeds, so nothing that needs them moves ahead of it.
        self._seeds = {n: recorder.tensor(self.outputs[n].shape) for n in request.ends}
        recorder.emit(op.Call(_pause, tuple(self.outputs.values()), tuple(self._seeds.values())))
        trace.record_gradients(self._seeds)
        self.gradients = {n: trace.gradients.get(n) for n in request.kept}
        keep = [
            *self.outputs.values(),
            *self._seeds.values(),
            *filter(None, self.gradients.values()),
        ]
        (operations,), _ = executor.lay_out([recorder], keep)
        pause = [getattr(o, "function", None) for o in operations].index(_pause)
        following = executor.buffers.update(op.UpdateRule(), observed, counters, scalars)
        self._forward = backend.bind([*operations[:pause], *[following] * bool(observed)])
        self._backward = backend.bind(operations[pause + 1 :])
        self._feed = backend.feed(x.array)

    def forward(self, x: Array, step: int) -> dict[int, Array]:
        """Each step draws other random numbers."""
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
