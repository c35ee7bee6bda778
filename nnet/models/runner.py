"""Turns a graph into programs, once for each batch size and mode, and runs them."""

import math
import threading
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnet._support.arrays import Array, Shape, assign, on_host, placed_like
from nnet._support.ranks import Ranks
from nnet._support.threads import after_fork
from nnet.backends.base import Backend, Feed, Loss, Program, Reducer
from nnet.engine.buckets import with_reductions
from nnet.engine.fuse import fuse, prune
from nnet.engine.memory import Layout
from nnet.engine.tape import Request, Tape
from nnet.engine.weights import Buffers
from nnet.ir import operations as op
from nnet.ir.parameter import Parameter
from nnet.ir.recorder import Recorder, Sharing
from nnet.ir.tensor import Tensor
from nnet.models.edits import Edits
from nnet.models.graph import Graph, Trace

CACHED_INFERENCES = 3  # batch sizes
IDLE_TAPES = 3
STEADY_BATCH = 4  # with more images than this, packing filters again costs too little to keep them


@dataclass(frozen=True)
class Inference:
    program: Program
    feed: Feed
    outputs: list[Tensor]


@dataclass(frozen=True)
class Pass:
    """Forward and backward through one subdivision of the batch."""

    program: Program
    feed_images: Feed
    feed_targets: Feed
    images: slice
    position: int  # of its first image, in the batch of all ranks


@dataclass
class Training:
    """`counted` names the parameters whose updates are counted, and `missed` the earlier steps
    that `update` takes each to have sat out."""

    key: object
    passes: list[Pass]
    contributions: Counter[Parameter]
    counted: list[str]
    update: Program
    missed: dict[str, int]

    @property
    def nbytes(self) -> int:
        return sum(program.nbytes for program in {part.program for part in self.passes})


@dataclass(frozen=True)
class Team:
    """Ranks that cut each `batch` as one process with all their subdivisions would."""

    ranks: Ranks
    reducer: Reducer
    batch: int
    shares_norm: bool


class _Kind(NamedTuple):
    """All that passes differ in."""

    images: int
    accumulates: bool  # whether gradients are already there to add to
    reduces: bool
    shared: int  # the images that batch norm sees on all ranks, or 0 for this pass's alone


class Executor:
    """Its memory serves one caller at a time; others wait."""

    def __init__(
        self, graph: Graph, backend: Backend, dtype: DTypeLike = np.float32, fused: bool = True
    ) -> None:
        self.graph, self.backend, self.dtype, self.fused = graph, backend, np.dtype(dtype), fused
        with backend.active():
            self.buffers = Buffers(graph.parameters(), dtype, backend)
            self.clock = backend.clock(graph.seed)
        self.lock = threading.RLock()
        self._inferences: dict[object, Inference] = {}
        self._tapes: deque[Tape] = deque(maxlen=IDLE_TAPES)
        self.edition = 0  # of the layers' settings; a tape of an earlier one is not used again
        self.forwards = 0  # made on tapes, in training mode
        self._training: Training | None = None
        self._changed = self._has_trained = False
        self.team: Team | None = None
        self.edits: Edits | None = None  # where a user holds the layers
        after_fork(self, Executor._take_over)

    def _take_over(self) -> None:
        """From a thread that was using it at a fork, and that the child does not have."""
        self.lock, self._changed = threading.RLock(), True

    def join(self, team: Team | None) -> None:
        """From now on, a training step is given this rank's images, and needs all the others."""
        self.settings_changed()
        self.team = team

    def parameters_changed(self) -> None:
        self.backend.synchronize()
        self._changed = True

    def settings_changed(self) -> None:
        """Forgets the programs, into which layers' settings are compiled."""
        with self.lock:
            self.backend.synchronize()
            self._inferences, self._training = {}, None
            self._tapes.clear()
            self.edition += 1

    def follow_edits(self) -> None:
        if self.edits and self.edits.were_made():
            self.settings_changed()

    def show_average(self, shown: bool) -> None:
        """Puts the weights' moving average, if there is one, in their place, or them back."""
        buffers = self.buffers
        if buffers.shadow is not None and shown != buffers.shows_average:
            with self.lock, self.backend.active():
                buffers.values[...], buffers.shadow[...] = buffers.shadow, buffers.values.copy()
            self.parameters_changed()
        buffers.shows_average = shown

    @contextmanager
    def average_shown(self) -> Iterator[None]:
        before = self.buffers.shows_average
        self.show_average(True)
        try:
            yield
        finally:
            self.show_average(before)

    def predict(self, x: Array, ends: Sequence[int] = ()) -> list[Array]:
        """These nodes' outputs or else the graph's, on x's device."""
        with self.lock, self.backend.active():
            inference = self.inference(len(x), ends)
            if self._changed or self.buffers.lent:
                for stale in self._inferences.values():
                    stale.program.refresh()
                self._changed = False
            inference.feed(x)
            inference.program()
            return [placed_like(output.array.copy(), x) for output in inference.outputs]

    def forward(
        self, x: Array, training: bool, ends: Sequence[int], kept: Sequence[int]
    ) -> tuple[Tape, dict[int, Array]]:
        """The tape is the caller's until it is given to `backward` or `release`."""
        frozen = tuple(parameter.frozen for parameter in self.buffers.parameters.values())
        nodes = tuple(dict.fromkeys(ends)), tuple(kept)
        with self.lock, self.backend.active():
            self.follow_edits()
            request = Request(x.shape, training, *nodes, frozen, self.edition)
            if tape := next((idle for idle in list(self._tapes) if idle.request == request), None):
                self._tapes.remove(tape)
            tape = tape or Tape(self, request)
            outputs = tape.forward(x, self.forwards)
            self.forwards += training
            return tape, outputs

    def backward(self, tape: Tape, seeds: dict[int, Array]) -> dict[int, Array]:
        with self.lock, self.backend.active():
            gradients = tape.backward(seeds)
            self.release(tape)
            return gradients

    def release(self, tape: Tape) -> None:
        with self.lock:
            self._tapes.append(tape)

    def train(
        self,
        x: Array,
        targets: Array,
        rule: op.UpdateRule,
        subdivisions: int,
        step: int,
        rate: float,
    ) -> float:
        """One update, unless the loss, which it returns, is not finite."""
        with self.lock:
            return self.start_training(x, targets, rule, subdivisions, step, rate, False)()

    def start_training(
        self,
        x: Array,
        targets: Array,
        rule: op.UpdateRule,
        subdivisions: int,
        step: int,
        rate: float,
        chained: bool,
    ) -> Loss:
        """`train`, without waiting for a GPU. The caller may change its arrays at once. A step that
        is `chained` to one whose loss is not finite has that loss too."""
        with self.lock, self.backend.active():
            training = self.training(x.shape, targets.shape[1:], rule, subdivisions)
            if (missed := self.buffers.missed(training.counted, step)) != training.missed:
                self.backend.synchronize()
                training.update = self._bind_update(rule, training.contributions, missed)
                training.missed = missed
            self.clock.start_step(step, rate, chained)
            for part in training.passes:
                if part.position:
                    self.clock.start_pass(part.position)
                part.feed_images(x[part.images])
                part.feed_targets(targets[part.images])
                part.program()
            if self.team:
                self.team.reducer.start(self.clock.scalars[op.LOSS :])
                self.team.reducer.finish()
            self._changed = True
            training.update()
            self.buffers.updates.update(training.counted)
            return partial(self._read_loss, self.clock.loss(), training.counted)

    def _read_loss(self, pending: Loss, counted: list[str]) -> float:
        if not math.isfinite(loss := pending()):  # and so there was no update
            self.buffers.updates.subtract(counted)
        return loss

    def inspect(self, x: Array, targets: Array | None) -> list[tuple[Array, Array | None]]:
        """Each node's output in training mode and, given targets, its gradient. Nothing learns."""
        with self.lock, self.backend.active():
            recorder = self._recorder(training=True)
            trace = Trace(self.graph, recorder, self._holding(x))
            if targets is not None:
                scalars = Tensor.of(self.backend.zeros(2, np.float64))
                trace.record_backward(self._holding(targets), scalars, 1 / len(x))
            pairs = [
                (trace.outputs[n], trace.gradients.get(n)) for n in range(len(self.graph.nodes))
            ]
            keep = [tensor for pair in pairs for tensor in pair if tensor]
            self._compile(recorder, keep)()
            return [(on_host(y.array), on_host(dy.array) if dy else None) for y, dy in pairs]

    def inference(self, images: int, ends: Sequence[int] = ()) -> Inference:
        self.follow_edits()
        inference = self._inferences.pop(key := (images, *ends), None)
        if inference is None:
            with self.backend.active():
                inference = self._plan_inference(images, ends or self.graph.outputs)
        self._inferences[key] = inference
        if len(self._inferences) > CACHED_INFERENCES:
            del self._inferences[next(iter(self._inferences))]
        return inference

    def training(
        self, shape: Shape, target_shape: Shape, rule: op.UpdateRule, subdivisions: int
    ) -> Training:
        """For images of this shape, which may have another size than the graph's."""
        self.follow_edits()
        learning = [(p.frozen, p.rate) for p in self.buffers.parameters.values()]
        key = shape, target_shape, rule, subdivisions, learning
        if self._training is None or self._training.key != key:
            self.backend.synchronize()
            self._training = None  # frees its arena before the next is made
            with self.backend.active():
                passes, contributions = self._plan_training(shape, target_shape, subdivisions)
                counted = [
                    name
                    for name, p in self.buffers.parameters.items()
                    if p in contributions and p.role != "statistic" and rule.method != "sgd"
                ]
                update = self._bind_update(rule, contributions, {})
            training = Training(key, passes, contributions, counted, update, {})
            state = self.buffers.training_bytes(rule) * (not self._has_trained)
            self.backend.check_room(training.nbytes + state, "a training step")
            self._training, self._has_trained = training, True
        return self._training

    def _plan_inference(self, images: int, ends: Sequence[int]) -> Inference:
        x = self.input(images, self.graph.input_shape[1:])
        recorder = self._recorder(training=False)
        trace = Trace(self.graph, recorder, x)
        outputs = [trace.outputs[number] for number in ends]
        program = self._compile(recorder, outputs, steady=images <= STEADY_BATCH)
        self.backend.check_room(program.nbytes + x.nbytes, "a prediction")
        return Inference(program, self.backend.feed(x.array), outputs)

    def _plan_training(
        self, shape: Shape, target_shape: Shape, subdivisions: int
    ) -> tuple[list[Pass], Counter[Parameter]]:
        team, recorders, feeds, input_bytes = self.team, {}, {}, 0
        size, batch = (team.ranks.size, team.batch) if team else (1, shape[0])
        parts = np.array_split(np.arange(batch), size * subdivisions)
        first = team.ranks.rank * subdivisions if team else 0
        own = [part for part in parts[first : first + subdivisions] if len(part)]
        kinds = [
            _Kind(
                images=len(part),
                accumulates=number > 0,
                reduces=bool(team) and number == len(own) - 1,
                shared=sum(map(len, parts[number::subdivisions]))
                if team and team.shares_norm
                else 0,
            )
            for number, part in enumerate(own)
        ]
        for kind in dict.fromkeys(kinds):
            x = self.input(kind.images, shape[1:])
            targets = self.input(kind.images, target_shape)
            recorder = recorders[kind] = self._recorder(True, kind.accumulates)
            recorder.continues, recorder.is_step = kind.accumulates, True
            if team and kind.shared:
                recorder.sharing = Sharing(kind.shared, team.ranks.sums("statistics"))
            trace = Trace(self.graph, recorder, x)
            trace.record_backward(targets, Tensor.of(self.clock.scalars), 1 / batch)
            feeds[kind] = self.backend.feed(x.array), self.backend.feed(targets.array)
            input_bytes += x.nbytes
        lists, arena_bytes = self.lay_out(list(recorders.values()), ())
        programs = {}
        for kind, operations in zip(recorders, lists, strict=True):
            if team and kind.reduces:
                operations = with_reductions(operations, self.buffers, team.reducer)
            programs[kind] = self.backend.bind(operations)
        programs[kinds[0]].nbytes += arena_bytes + input_bytes
        offset = int(own[0][0])
        passes = [
            Pass(
                programs[kind],
                *feeds[kind],
                slice(part[0] - offset, part[-1] + 1 - offset),
                int(part[0]),
            )
            for kind, part in zip(kinds, own, strict=True)
        ]
        contributions: Counter[Parameter] = Counter()
        for kind in kinds * size:
            contributions.update(recorders[kind].contributions)
        return passes, contributions

    def _bind_update(
        self, rule: op.UpdateRule, contributions: Counter[Parameter], missed: dict[str, int]
    ) -> Program:
        clock = Tensor.of(self.clock.counters), Tensor.of(self.clock.scalars)
        return self.backend.bind([self.buffers.update(rule, contributions, *clock, missed)])

    def input(self, images: int, shape: Shape) -> Tensor:
        tensor = Tensor((images, *shape), self.dtype)
        tensor.memory = self.backend.empty(tensor.size, self.dtype).reshape(tensor.shape)
        return tensor

    def _holding(self, array: Array) -> Tensor:
        tensor = self.input(len(array), array.shape[1:])
        assign(tensor.array, array)
        return tensor

    def _recorder(self, training: bool, accumulate: bool = False) -> Recorder:
        recorder = Recorder(Tensor.of(self.clock.counters), self.dtype, training, accumulate)
        recorder.in_network = True
        return recorder

    def _compile(
        self, recorder: Recorder, keep: Collection[Tensor], steady: bool = False
    ) -> Program:
        (operations,), arena_bytes = self.lay_out([recorder], keep)
        program = self.backend.bind(operations, steady)
        program.nbytes += arena_bytes
        return program

    def lay_out(
        self, recorders: Sequence[Recorder], keep: Collection[Tensor]
    ) -> tuple[list[list[op.Operation]], int]:
        """Lists of operations that share an arena, and so must take turns; and its size."""
        lists = [prune(recorder.operations, keep) for recorder in recorders]
        if self.fused:
            lists = [fuse(operations, keep, self.backend.plain_readers) for operations in lists]
        layouts = [Layout(operations, keep) for operations in lists]
        arena = self.backend.empty(max(layout.nbytes for layout in layouts), np.uint8)
        for layout in layouts:
            layout.place(arena)
        return lists, arena.nbytes
