"""A function of arrays, traced and compiled once for each kind of call, with its programs kept."""

from __future__ import annotations

import numbers
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from nnet._support.arrays import Array, Shape, assign, device_of, module_of, placed_like
from nnet._support.errors import Error
from nnet._support.threads import after_fork
from nnet.engine.compiler import Compiler
from nnet.engine.tape import Tape
from nnet.ir.parameter import Parameter, value_of
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.base import LayerBase, NetworkBase
from nnet.layers.building import Seeds
from nnet.layers.guards import WeightsAtForward, check_would_be_trained
from nnet.layers.tracing import LayerTrace
from nnet.layers.watch import Watch
from nnet.ops.dispatch import leaves
from nnet.ops.gradients import record_gradients
from nnet.ops.value import Kind, Value, array_of, as_value, check_exact, kind_of, numbers_in

MOST_PROGRAMS = 16
KEPT_BYTES = 256 << 20  # or else the room for three of the largest program
FIXED_KINDS = bool, np.bool_, str, type(None), LayerBase, NetworkBase, Parameter

Name = int | str  # of an argument: its place, or its keyword
Counters = tuple[int, int, int]  # the seed, the step, and the position in the batch


class Input(NamedTuple):
    shape: Shape
    kind: Kind


@dataclass(frozen=True)
class Arguments:
    """Those of a call. The `fixed` ones are compiled into the program."""

    arrays: dict[Name, Array]
    fixed: dict[Name, Any]

    @classmethod
    def of(
        cls, by_place: Sequence[Any], by_name: Mapping[str, Any], fixes_numbers: bool = False
    ) -> Arguments:
        kinds = (*FIXED_KINDS, numbers.Real, tuple) if fixes_numbers else FIXED_KINDS
        given = dict[Name, Any]([*enumerate(by_place), *by_name.items()])
        fixed = {name: x for name, x in given.items() if isinstance(x, kinds)}
        if any(
            isinstance(part, module_of(part).ndarray)
            for x in fixed.values()
            if isinstance(x, tuple)
            for part in leaves(x)
        ):
            raise Error("pass each array as an argument of its own, not in a tuple")
        return cls({name: numbers_in(x) for name, x in given.items() if name not in fixed}, fixed)

    @property
    def inputs(self) -> dict[Name, Input]:
        return {name: Input(array.shape, kind_of(array)) for name, array in self.arrays.items()}

    @property
    def key(self) -> Hashable:
        return *self.inputs.items(), *((name, _key_of(x)) for name, x in self.fixed.items())

    @property
    def device(self) -> str:
        return max(map(device_of, self.arrays.values()), default="cpu")


def _key_of(x: Any) -> Any:
    if isinstance(x, tuple):
        return tuple(map(_key_of, x))
    return (type(x), x) if isinstance(x, numbers.Real | np.bool_ | str | None) else id(x)


class Mode(NamedTuple):
    """`wanted` gives the only parameters that may change. It is asked again after any layer has
    been built."""

    training: bool
    gradients: Literal["none", "on request", "of the first result"] = "none"
    wanted: Callable[[], Collection[Parameter]] | None = None


class Recording:
    """One trace of a function."""

    def __init__(
        self,
        function: Callable[..., Any],
        trace: LayerTrace,
        inputs: Mapping[Name, Input],
        fixed: Mapping[Name, Any],
        make: Callable[[Shape], Tensor],
    ) -> None:
        self.trace = trace
        self.fixed = fixed  # their ids are in a program's key, and so must stay theirs
        with trace.active():
            self.inputs = {
                name: Value(make(shape), kind=kind) for name, (shape, kind) in inputs.items()
            }
            given = {**fixed, **self.inputs}
            by_place = [given[place] for place in sorted(n for n in given if isinstance(n, int))]
            found = function(*by_place, **{n: x for n, x in given.items() if isinstance(n, str)})
            self.is_tuple = isinstance(found, tuple | list)
            results = list(found) if self.is_tuple else [found]
            if not results or any(isinstance(r, tuple | list | dict | None) for r in results):
                raise Error(f"expected a value or a tuple of values as the result, not {found!r}")
            self.results = [as_value(result) for result in results]


class Program:
    def __init__(self, compiler: Compiler, recording: Recording, mode: Mode, key: Hashable) -> None:
        trace, recorder = recording.trace, recording.trace.recorder
        self.key, self.recording, self.backend = key, recording, compiler.backend
        results = [result.tensor for result in recording.results]
        with trace.active():
            if mode.gradients == "on request":
                self.tape = Tape(
                    compiler, recorder, results, len(results), self._back, repeatable=True
                )
                self._run, self.nbytes = self.tape.forward, self.tape.nbytes
            else:
                if mode.gradients != "none":
                    record_gradients([(loss := self._loss(), as_value(np.ones(loss.shape)))])
                self._run = compiler.compile(recorder, results)
                self.nbytes = self._run.nbytes
        self.nbytes += sum(x.tensor.nbytes for x in recording.inputs.values())
        self.backend.check_room(self.nbytes, "this call")
        self._feeds = {
            n: compiler.performer.feed(x.tensor.array.reshape(x.shape or 1))
            for n, x in recording.inputs.items()
        }
        self._bound_to = [(p, value_of(p), p.frozen) for p in trace.parameters]
        self.watch = Watch(trace.layers.values())
        recorder.operations = []

    def _loss(self) -> Value:
        if (loss := self.recording.results[0]).size != 1 or loss.kind != "f":
            raise Error(
                f"backprop differentiates the first result, which must be one float, not "
                f"{loss.dtype} of shape {loss.shape}; take its mean"
            )
        return loss

    def _back(self, seeds: list[Tensor]) -> list[Tensor | None]:
        pairs = zip(self.recording.results, map(Value, seeds), strict=True)
        found = record_gradients(pairs, list(self.recording.inputs.values()))
        return [None if gradient is None else gradient.tensor for gradient in found]

    @property
    def is_current(self) -> bool:
        """Whether the parameters lie where they did, and the same ones are frozen."""
        return all(
            value_of(p) is array and p.frozen == frozen for p, array, frozen in self._bound_to
        )

    def __call__(self, arguments: Arguments, counters: Counters) -> Any:
        assign(self.recording.trace.recorder.counters.array, np.array(counters))
        for name, array in arguments.arrays.items():
            check_exact(array)
            if array.size:
                self._feeds[name](array.reshape(array.shape or 1))
        self._run()
        results = [_returned(array_of(result), arguments) for result in self.recording.results]
        return tuple(results) if self.recording.is_tuple else results[0]


def _returned(array: Array, arguments: Arguments) -> Any:
    """On the arguments' device. One number on the host is a NumPy scalar."""
    array = placed_like(array, max(arguments.arrays.values(), key=device_of, default=np.zeros(0)))
    return array[()] if isinstance(array, np.ndarray) else array


class Programs:
    """The programs of one function. One that is in use is not in the list, so several threads, or
    several passes that wait for their gradients, each get their own."""

    def __init__(
        self, function: Callable[..., Any], name: str, seeds: Seeds, alone: bool = False
    ) -> None:
        self._function, self._name, self.seeds, self._alone = function, name, seeds, alone
        self._idle: list[Program] = []  # the most recently used last
        self._lock = threading.RLock()
        self.traces = 0
        after_fork(self, Programs.reset_lock_after_fork)

    def reset_lock_after_fork(self) -> None:
        self._lock = threading.RLock()

    def record(
        self,
        compiler: Compiler,
        inputs: Mapping[Name, Input],
        fixed: Mapping[Name, Any],
        mode: Mode,
        runs: bool = True,
    ) -> Recording:
        """The inputs get memory only if the trace `runs`."""
        with self._lock, compiler.backend.active():
            counters = Tensor.of(compiler.backend.zeros(3, np.int64))
            recorder = Recorder(
                counters, compiler.dtype, mode.training, accumulate=True, alone=self._alone
            )
            recorder.wanted = mode.wanted() if mode.wanted else None
            trace = LayerTrace(recorder, self.seeds)
            recording = Recording(
                self._function, trace, inputs, fixed, compiler.input if runs else recorder.tensor
            )
            is_outdated = mode.wanted and trace.has_built
            return self.record(compiler, inputs, fixed, mode, runs) if is_outdated else recording

    def run(self, compiler: Compiler, arguments: Arguments, mode: Mode, counters: Counters) -> Any:
        program = self._borrow(compiler, arguments, mode)
        try:
            with compiler.backend.active():
                return program(arguments, counters)
        finally:
            self.give_back(program)

    def vjp(
        self, compiler: Compiler, arguments: Arguments, training: bool, counters: Counters
    ) -> tuple[Any, WayBack]:
        program = self._borrow(compiler, arguments, Mode(training, "on request"))
        with compiler.backend.active():
            back = WayBack(self, program, arguments)
            if training:
                check_would_be_trained(back.weights.parameters, self._name)
            return program(arguments, counters), back

    def _borrow(self, compiler: Compiler, arguments: Arguments, mode: Mode) -> Program:
        if arguments.device not in ("cpu", compiler.backend.device):
            raise Error(
                f"an argument lies on {arguments.device}, and {self._name} runs on "
                f"{compiler.backend.device}"
            )

        is_inference = not mode.training and mode.gradients == "none"
        if not is_inference and not all(x.size for x in arguments.arrays.values()):
            raise Error(f"{self._name} takes an empty array only for inference")

        def key() -> Hashable:
            wanted = frozenset(mode.wanted()) if mode.wanted else None
            return arguments.key, mode[:2], wanted, compiler.dtype, compiler.backend.device

        with self._lock:
            wanted = key()
            for program in [p for p in reversed(self._idle) if p.key == wanted and p.is_current]:
                self._idle.remove(program)
                if not program.watch.saw_a_change():
                    return program
            self.traces += 1
            recording = self.record(compiler, arguments.inputs, arguments.fixed, mode)
            with compiler.backend.active():
                return Program(compiler, recording, mode, key())

    def give_back(self, program: Program) -> None:
        with self._lock:
            self._idle.append(program)
            room = max(KEPT_BYTES, 3 * max(kept.nbytes for kept in self._idle))
            while len(self._idle) > MOST_PROGRAMS or sum(kept.nbytes for kept in self._idle) > room:
                program.backend.synchronize()
                del self._idle[0]


class WayBack:
    """From the gradient of the results to those of the arguments that were given by place. It also
    adds into each parameter's `grad`."""

    def __init__(self, programs: Programs, program: Program, arguments: Arguments) -> None:
        self._programs, self._program, self._arguments = programs, program, arguments
        self.weights = WeightsAtForward(program.recording.trace.parameters)

    def __call__(self, gradient: Any) -> Any:
        program, arguments = self._program, self._arguments
        with program.backend.active():
            self.weights.check_unchanged()
            program.tape.backward(self._seeds(gradient))
            found: dict[Name, Any] = dict.fromkeys(arguments.fixed)
            inputs = program.recording.inputs.items()
            for (name, x), dx in zip(inputs, program.tape.gradients, strict=True):
                array = dx.array.copy() if dx else np.zeros(x.shape, x.dtype)
                found[name] = _returned(array, arguments) if x.kind == "f" else None
        by_place = tuple(found[place] for place in sorted(n for n in found if isinstance(n, int)))
        return by_place[0] if len(by_place) == 1 else by_place

    def _seeds(self, gradient: Any) -> list[Array]:
        results, is_tuple = self._program.recording.results, self._program.recording.is_tuple
        if is_tuple and not (isinstance(gradient, tuple | list) and len(gradient) == len(results)):
            raise Error(f"expected a gradient, or None, for each of the {len(results)} results")
        seeds = []
        for result, given in zip(results, gradient if is_tuple else [gradient], strict=True):
            seeds.append(
                np.zeros(result.shape) if given is None and is_tuple else numbers_in(given)
            )
            if seeds[-1].shape != result.shape:
                raise Error(
                    f"expected a gradient of the output's shape {result.shape}, not "
                    f"{seeds[-1].shape}"
                )
        return seeds

    def __del__(self) -> None:
        self._programs.give_back(self._program)
