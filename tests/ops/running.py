"""Runs a function of values on a chosen back end."""

import numpy as np

from nnet.backends import Cpu, Reference
from nnet.compiled import Compiled
from nnet.engine.compiler import Compiler
from nnet.ir.operations import Refuse
from tests.helpers import assert_close, normal


class OnlyKernels(Cpu):
    def bind(self, operations, *options):
        program = super().bind(operations, *options)
        in_numpy = {type(step.operation) for step in program.steps if step.kernel == "reference"}
        assert in_numpy <= {Refuse}  # which only looks at one number, and raises
        return program


def on_reference(function):
    """In float64, and with no fusion."""
    return Compiled(function, Compiler(Reference(), np.dtype(np.float64), fused=False), 0)


def on_kernels(function, threads=None, instruction_set=None):
    return Compiled(
        function, Compiler(OnlyKernels(threads, instruction_set), np.dtype(np.float32)), 0
    )


def both_passes(compiled, arrays):
    """The result, and the gradient of each argument that has one."""
    y, back = compiled.vjp(*arrays)
    gradients = back(normal(9, *y.shape))
    return [y, *(g for g in (gradients if arrays[1:] else [gradients]) if g is not None)]


def assert_all_close(found, expected, tolerance):
    for actual, right in zip(found, expected, strict=True):
        assert_close(actual, right, tolerance)
