"""The flat buffers of parameters, gradients and optimizer state."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from numpy.typing import DTypeLike

from nnet._support.arrays import Array, assign, device_context
from nnet.backends.base import Backend
from nnet.ir import operations as op
from nnet.ir.parameter import Parameter
from nnet.ir.tensor import Tensor

ALIGNMENT = 16  # elements; whole vectors on every instruction set


def segment_for(parameter: Parameter, rule: op.UpdateRule, start: int, stop: int) -> op.Segment:
    # Darknet's Adam, like PyTorch's, decays biases and scales too.
    decays = parameter.role == "weight" or rule.method == "adam"
    return op.Segment(start, stop, rule.decay if decays else 0.0, rate=float(parameter.rate))


class Buffers:
    """Holds every parameter in one array, so that an optimizer step is one loop."""

    def __init__(
        self, parameters: Mapping[str, Parameter], dtype: DTypeLike, backend: Backend
    ) -> None:
        self.parameters = dict(parameters)
        self.ranges: dict[str, tuple[int, int]] = {}
        self.lent: set[Parameter] = set()  # those whose values may change at any time
        self.updates: Counter[str] = Counter()  # of each parameter by Adam, which corrects for them
        size = 0
        for name, parameter in sorted(parameters.items(), key=lambda item: item[1].role):
            padded = -(-parameter._value.size // ALIGNMENT) * ALIGNMENT
            self.ranges[name] = size, size + padded
            size += padded
        self.values, self.gradients, self.velocity, self.energy = (
            backend.zeros(size, dtype) for _ in range(4)
        )
        # With a moving average, `values` and `shadow` take turns to hold it; see training.average.
        self.shadow: Array | None = None
        self.shows_average = True
        for name, parameter in parameters.items():
            parameter._move(
                self.part(self.values, name), self.part(self.gradients, name), self.lent
            )

    def part(self, buffer: Array, name: str) -> Array:
        """One parameter's part of a buffer, in the parameter's shape."""
        start, value = self.ranges[name][0], self.parameters[name]._value
        return buffer[start : start + value.size].reshape(value.shape)

    def padded(self) -> dict[Parameter, tuple[Array, Array]]:
        """Each parameter's values and gradients, as whole vectors."""
        return {
            self.parameters[name]: (self.values[start:stop], self.gradients[start:stop])
            for name, (start, stop) in self.ranges.items()
        }

    def training_bytes(self, rule: op.UpdateRule) -> int:
        """Of the gradients and the optimizer's state, which cost nothing until they are written."""
        return self.values.nbytes * (2 if rule.method == "sgd" else 3)

    def state(self, rule: op.UpdateRule) -> dict[str, Array]:
        """Live views of what the optimizer remembers."""
        moments = {"velocity": self.velocity, "energy": self.energy}
        shadow = {}
        if self.shadow is not None:
            shadow = {f"{name}.shadow": self.part(self.shadow, name) for name in self.ranges}
        return shadow | {
            f"{name}.{moment}": self.part(buffer, name)
            for moment, buffer in list(moments.items())[: 1 if rule.method == "sgd" else 2]
            for name, parameter in self.parameters.items()
            if parameter.role != "statistic"
        }

    def missed(self, names: Iterable[str], step: int) -> dict[str, int]:
        """Of so many steps, those that each of these parameters sat out, if any."""
        return {name: step - self.updates[name] for name in names if self.updates[name] != step}

    def update(
        self,
        rule: op.UpdateRule,
        contributions: Mapping[Parameter, int],
        counters: Tensor,
        scalars: Tensor,
        missed: Mapping[str, int] | None = None,
    ) -> op.Update:
        """The step for those parameters that received contributions, counted over the batch."""
        segments: list[op.Segment] = []
        for name, (start, stop) in self.ranges.items():
            parameter = self.parameters[name]
            if parameter not in contributions:
                continue
            if parameter.role == "statistic":
                segment = op.Segment(start, stop, observations=contributions[parameter])
            else:
                segment = segment_for(parameter, rule, start, stop)
                segment = segment._replace(missed=missed.get(name, 0) if missed else 0)
            if segments and segments[-1].stop == start and segments[-1][2:] == segment[2:]:
                segment = segment._replace(start=segments.pop().start)
            segments.append(segment)
        values, gradients, velocity, energy = map(
            Tensor.of, (self.values, self.gradients, self.velocity, self.energy)
        )
        return op.Update(
            values, gradients, velocity, energy, tuple(segments), rule, counters, scalars
        )

    def are_finite(self) -> bool:
        # The extremes carry any NaN or infinity, and need no array of flags.
        with device_context(self.values):
            extremes = (self.values.min(), self.values.max()) if self.values.size else ()
            return all(math.isfinite(float(extreme)) for extreme in extremes)

    def forget_momenta(self) -> None:
        assign(self.velocity, 0)
        assign(self.energy, 0)
        self.updates.clear()
        self.shadow = None
