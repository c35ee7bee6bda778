"""Runs a graph: has the engine compile it for each shape and mode, and keeps those programs."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnet._support.arrays import Array, assign, on_host
from nnet._support.threads import after_fork
from nnet.backends.base import Backend, PendingLoss
from nnet.backends.commons import Commons
from nnet.engine.compiler import Compiler
from nnet.engine.optimizer import Optimizer
from nnet.engine.prediction import CompiledPrediction
from nnet.engine.step import CompiledStep, StepShape, Team
from nnet.engine.weights import Weights
from nnet.ir.parameter import Parameter
from nnet.ir.tensor import Tensor
from nnet.models import trace
from nnet.models.edits import Edits
from nnet.models.graph import Graph
from nnet.models.tape import GraphTape

KEPT_PREDICTIONS = 512  # they share their memory, so each holds only its tables
IDLE_TAPES = 3


class BorrowedTape(NamedTuple):
    tape: GraphTape
    parameters: list[Parameter]  # that its forward pass reads
    key: object  # another request with this key can use it again


class Runner:
    """Owns a graph's weights and programs. It serves one caller at a time, and others wait."""

    def __init__(
        self, graph: Graph, backend: Backend, dtype: DTypeLike = np.float32, fused: bool = True
    ) -> None:
        self.graph, self.backend = graph, backend
        self.compiler = Compiler(backend, np.dtype(dtype), fused)  # for predictions
        self.training_compiler = self.compiler
        with backend.active():
            self._weights = Weights(graph.parameters(), dtype, backend)
            self.clock = backend.clock(graph.seed)
        self.lock = threading.RLock()
        self.team: Team | None = None
        self.edits: Edits | None = None  # set where a user holds the layers
        self.forwards = 0  # made on tapes in training mode; each draws new random numbers
        # Each is kept with the set of weights that it is bound to.
        self._predictions: dict[object, tuple[CompiledPrediction, Array]] = {}
        self._commons = Commons(backend.empty)
        self._step: tuple[object, CompiledStep] | None = None
        self._tapes: deque[BorrowedTape] = deque(maxlen=IDLE_TAPES)
        self._edition = 0  # counts `forget_programs`, so that a tape from before is not used again
        self._filters_are_stale = self._has_trained = False
        self._moves = Weights.moves
        after_fork(self, Runner.reset_lock_after_fork)

    def reset_lock_after_fork(self) -> None:
        """A forked child inherits the lock, but not the thread that held it."""
        self.lock, self._filters_are_stale = threading.RLock(), True

    @property
    def weights(self) -> Weights:
        """Its block, into which it first gathers any parameters that other models share."""
        if self._weights.is_shared:
            with self.lock, self.backend.active():
                self._weights.gather()
        return self._weights

    def join(self, team: Team | None) -> None:
        """From now on, a training step is given this rank's images, and needs all the others."""
        self.forget_programs()
        self.team = team

    def set_precisions(self, training: str, prediction: str) -> None:
        if (training, prediction) != (self.training_compiler.precision, self.compiler.precision):
            self.training_compiler = replace(self.compiler, precision=training)
            self.compiler = replace(self.compiler, precision=prediction)
            self.forget_programs()

    def compiler_for(self, training: bool) -> Compiler:
        return self.training_compiler if training else self.compiler

    def parameters_changed(self) -> None:
        self.backend.synchronize()
        self._filters_are_stale = True

    def forget_programs(self) -> None:
        """Call this when a layer's settings change, since programs have them compiled in."""
        with self.lock:
            self.backend.synchronize()
            self._predictions, self._step = {}, None
            self._commons = Commons(self.backend.empty)
            self._tapes.clear()
            self._edition += 1

    def follow_edits(self) -> None:
        have_moved = self._weights.is_shared and self._moves != Weights.moves
        if (self.edits and self.edits.were_made()) or have_moved:
            self._moves = Weights.moves
            self.forget_programs()

    def prediction(self, images: int, ends: Sequence[int] = ()) -> CompiledPrediction:
        """The program that gives these nodes' outputs, or else the graph's, for so many images."""
        self.follow_edits()
        values = self._weights.values
        kept = self._predictions.pop(key := (id(values), images, *ends), None)
        if kept is None:
            function = partial(trace.outputs_of, self.graph, ends or self.graph.outputs)
            shape = images, *self.graph.input_shape[1:]
            with self.backend.active():
                made = CompiledPrediction(self.compiler, self.clock, self._commons, function, shape)
            kept = made, values
        self._predictions[key] = kept
        if len(self._predictions) > KEPT_PREDICTIONS:
            del self._predictions[next(iter(self._predictions))]
        return kept[0]

    def predict(self, x: Array, ends: Sequence[int] = ()) -> list[Array]:
        with self.lock, self.backend.active():
            prediction = self.prediction(len(x), ends)
            if self._filters_are_stale or self._weights.lent or self._weights.is_shared:
                for stale, _ in self._predictions.values():
                    stale.program.refresh()
                self._filters_are_stale = False
            return prediction(x)

    def step(self, shape: StepShape, optimizer: Optimizer) -> CompiledStep:
        """The program of a training step. Its images may have another size than the graph's."""
        key = shape, optimizer, [(p.frozen, p.rate) for p in self.weights.ranges]
        self.follow_edits()
        if self._step is None or self._step[0] != key:
            self.backend.synchronize()
            self._step = None  # frees its arena before the next is made
            function = partial(trace.losses_of, self.graph)
            with self.backend.active():
                step = CompiledStep(
                    self.training_compiler,
                    self.clock,
                    function,
                    shape,
                    self.weights,
                    optimizer,
                    self.team,
                )
            untouched = 0 if self._has_trained else self.training_bytes(optimizer)
            self.backend.check_room(step.nbytes + untouched, "a training step")
            self._step, self._has_trained = (key, step), True
        return self._step[1]

    def training_bytes(self, optimizer: Optimizer) -> int:
        """The size of the gradients and the moments, which cost nothing until they are written."""
        return self.weights.values.nbytes * (1 + optimizer.moments_used)

    def start_step(
        self,
        x: Array,
        targets: Array,
        optimizer: Optimizer,
        subdivisions: int,
        step: int,
        rate: float,
        chained: bool = False,
    ) -> PendingLoss:
        """See CompiledStep.start."""
        with self.lock, self.backend.active():
            compiled = self.step(StepShape(x.shape, targets.shape[1:], subdivisions), optimizer)
            self._filters_are_stale = True
            return compiled.start(x, targets, step, rate, chained)

    def forward(
        self, x: Array, training: bool, ends: Sequence[int], kept: Sequence[int]
    ) -> tuple[BorrowedTape, dict[int, Array]]:
        """The outputs of `ends` and `kept`, and a tape to give to `backward` or `release`."""
        frozen = tuple(parameter.frozen for parameter in self.weights.ranges)
        ends, kept = tuple(dict.fromkeys(ends)), tuple(kept)
        with self.lock, self.backend.active():
            self.follow_edits()
            key = x.shape, training, ends, kept, frozen, self._edition
            if borrowed := next((idle for idle in list(self._tapes) if idle.key == key), None):
                self._tapes.remove(borrowed)
            else:
                graph, compiler = self.graph, self.compiler_for(training)
                tape = GraphTape(compiler, graph, self.weights, x.shape, training, ends, kept)
                borrowed = BorrowedTape(
                    tape, graph.parameters_in(graph.needed_by(ends + kept)), key
                )
            outputs = borrowed.tape.forward(x, self.forwards)
            self.forwards += training
            return borrowed, outputs

    def backward(self, borrowed: BorrowedTape, seeds: dict[int, Array]) -> dict[int, Array]:
        with self.lock, self.backend.active():
            gradients = borrowed.tape.backward(seeds)
            self.release(borrowed)
            return gradients

    def release(self, borrowed: BorrowedTape) -> None:
        with self.lock:
            self._tapes.append(borrowed)

    def inspect(self, x: Array, targets: Array | None) -> list[tuple[Array, Array | None]]:
        """Each node's output in training mode and, given targets, its gradient. Nothing learns."""

        def holding(array: Array) -> Tensor:
            assign((tensor := self.compiler.input(array.shape)).array, array)
            return tensor

        with self.lock, self.backend.active():
            recorder = self.training_compiler.recorder(self.clock, training=True, in_network=True)
            traced = trace.GraphTrace(self.graph, recorder, holding(x))
            numbers = range(len(self.graph.nodes))
            gradients: list[Tensor | None] = [None] * len(numbers)
            if targets is not None:
                scalars = Tensor.of(self.backend.zeros(2, np.float64))
                gradients = traced.record_losses(holding(targets), scalars, 1 / len(x), numbers)
            pairs = list(zip(traced.tensors(numbers), gradients, strict=True))
            self.training_compiler.compile(recorder, [t for pair in pairs for t in pair if t])()
            return [(on_host(y.array), on_host(dy.array) if dy else None) for y, dy in pairs]
