"""nnet.compile"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from nnet._support import random
from nnet._support.errors import Error, warn, whole_number
from nnet._support.files import PathLike, check_path
from nnet._support.precision import PRECISIONS, checked_precision
from nnet._support.threads import REQUESTED
from nnet.backends import Reference, backend_for
from nnet.engine.compiler import Compiler
from nnet.formats.onnx import write_function
from nnet.ir.operand import ACTIVE_TRACE
from nnet.layers.base import LayerBase
from nnet.layers.building import Seeds
from nnet.layers.programs import Arguments, Counters, Mode, Name, Programs, Recording
from nnet.layers.trainable import Trainable, owners_in, parameters_in
from nnet.ops.dispatch import Placeholder

SUSPICIOUS_TRACES = 10


def compile(
    function: Callable[..., Any] | None = None,
    *,
    precision: str = "float32",
    device: str = "cpu",
    seed: int = 0,
    threads: int | None = None,
) -> Any:
    """Makes a function of values into one of arrays and numbers, which runs on the kernels and has
    gradients. It also serves as a decorator, with or without arguments.

    `precision` is "float32"; "mixed", for 16 bits wherever they are faster; "int8", which has no
    gradients; or "float64", which runs on the slow reference code. Layers without a seed of their
    own start from `seed` and their order of first use.
    """
    if function is None:
        return partial(compile, precision=precision, device=device, seed=seed, threads=threads)
    if not callable(function):
        raise Error(f"expected a function, a layer or a network, not a {type(function).__name__}")
    checked_precision(str(precision), (*PRECISIONS, "float64"))
    if precision == "float64" and device != "cpu":
        raise Error('precision="float64" runs on the cpu only')
    if precision == "float64":
        compiler = Compiler(Reference(), np.dtype(np.float64))
    else:
        compiler = Compiler(backend_for(device, threads), np.dtype(np.float32), precision=precision)
    return Compiled(function, compiler, random.check_seed(seed))


class Compiled:
    """What `nnet.compile` returns.

    It is traced once for each set of shapes, types, mode, `wrt` and frozen parameters. A number is
    an input; booleans, text and None are fixed in a trace. Setting an attribute of a layer traces
    it again, and anything else that it reads from outside stays as it was when it was traced.
    """

    def __init__(self, function: Callable[..., Any], compiler: Compiler, seed: int) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._compiler, self._seed, self._step = function, compiler, seed, 0
        self._name = getattr(function, "__name__", type(function).__name__)
        self._programs = Programs(function, self._name, Seeds((seed,)))
        self._has_warned = False

    @property
    def step(self) -> int:
        """The training calls so far. Every random draw follows from it and the seed."""
        return self._step

    @step.setter
    def step(self, step: int) -> None:
        self._step = whole_number("step", step, 0, 2**63 - 1)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """The results, in inference mode. Inside another trace, it is just the function."""
        if ACTIVE_TRACE.get() is not None or any(isinstance(x, Placeholder) for x in arguments):
            return self._function(*arguments, **keywords)
        given = Arguments.of(arguments, keywords)
        return self._counted(
            self._programs.run(self._compiler, given, Mode(False), self._counters), False
        )

    def vjp(
        self, /, *arguments: Any, training: bool = True, **keywords: Any
    ) -> tuple[Any, Callable[[Any], Any]]:
        """The results, and a function from their gradients to those of the arguments, as a layer
        has. An argument that is no float gets None."""
        given, training = Arguments.of(arguments, keywords), bool(training)
        return self._counted(
            self._programs.vjp(self._compiler, given, training, self._counters), training
        )

    def backprop(self, /, *arguments: Any, wrt: Trainable | None = None, **keywords: Any) -> Any:
        """Runs in training mode, adds the gradient of the first result into each parameter's
        `grad`, and returns the results. That result must be one number.

        With `wrt`, only those layers, networks or parameters get gradients and move statistics.
        """
        wanted = None if wrt is None else partial(parameters_in, owners_in(wrt))
        given, mode = Arguments.of(arguments, keywords), Mode(True, "of the first result", wanted)
        return self._counted(self._programs.run(self._compiler, given, mode, self._counters), True)

    def export(self, path: PathLike, /, *examples: Any, **keywords: Any) -> None:
        """Writes its inference as ONNX, for arguments like these. Every array whose first axis is
        as long as the first array's may then have any length there."""
        check_path("path", path)
        given = Arguments.of(examples, keywords)
        images = next((len(array) for array in given.arrays.values() if array.ndim), 1)

        def record(count: int) -> Recording:
            inputs = {
                name: x._replace(shape=(count, *x.shape[1:])) if x.shape[:1] == (images,) else x
                for name, x in given.inputs.items()
            }
            return self._programs.record(
                self._compiler, inputs, given.fixed, Mode(False), runs=False
            )

        ports = {
            name: (self._input_name(name), np.dtype(np.float32) if x.dtype.kind == "f" else x.dtype)
            for name, x in given.arrays.items()
        }
        write_function(path, record, images, ports)

    def _input_name(self, argument: Name) -> str:
        if isinstance(argument, str):
            return argument
        function = self._function.call if isinstance(self._function, LayerBase) else self._function
        named = inspect.signature(function).parameters.values()
        names = [each.name for each in named if each.kind < each.VAR_POSITIONAL]
        return names[argument] if argument < len(names) else f"input{argument}"

    @property
    def _counters(self) -> Counters:
        return self._seed, self._step, 0

    def _counted(self, results: Any, training: bool) -> Any:
        self._step += training
        if self._programs.traces >= SUSPICIOUS_TRACES and not self._has_warned:
            self._has_warned = True
            warn(
                f"{self._name} has been traced {SUSPICIOUS_TRACES} times, which is slow; each new "
                "shape, type, boolean or text does that, and so does setting a layer's attribute. "
                "Pass what changes as a number or an array, and keep to a few shapes"
            )
        return results

    def __reduce__(self) -> Any:
        """A module's own goes by its name, as a function does. Any other leaves its programs."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        backend, dtype = self._compiler.backend, self._compiler.dtype
        precision = self._compiler.precision if dtype == np.float32 else dtype.name
        threads = backend.threads if backend.budget.reason == REQUESTED else None
        again = partial(
            compile, precision=precision, device=backend.device, seed=self._seed, threads=threads
        )
        return again, (self._function,), {"_step": self._step}

    def __repr__(self) -> str:
        return f"<Compiled {self._name}: step {self._step}>"
