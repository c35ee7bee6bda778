"""What the tests of 16-bit and 8-bit products share."""

import numpy as np

from nnet.backends import Cpu, Reference
from nnet.compiled import Compiled
from nnet.engine.compiler import Compiler


class AlwaysRounding(Cpu):
    """Also notes the steps that it binds."""

    always_rounds = True

    def bind(self, operations, *options):
        program = super().bind(operations, *options)
        self.steps = [*getattr(self, "steps", ()), *program.steps]
        return program


def exact(function):
    return Compiled(function, Compiler(Reference(), np.dtype(np.float64)), 0)


def error_of(found, expected, axis=None):
    """Relative to the length of the whole array or, with `axis`, of each part that is left."""
    lengths = [np.sqrt(np.square(a).sum(axis)) for a in (found - expected, expected)]
    return np.max(lengths[0] / np.maximum(lengths[1], 1e-300))
