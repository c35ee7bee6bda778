"""A network's forward pass in a loop of one's own."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from nnet._support.arrays import Array, as_array, device_context
from nnet._support.errors import Error
from nnet.layers.guards import WeightsAtForward, check_would_be_trained
from nnet.models.model import LayerName, Model
from nnet.models.runner import BorrowedTape

Form = Literal["array", "tuple", "boxes"]  # of an output; the heads' boxes are joined


class Pass:
    """What `Network.forward` returns.

    `output` is an array, or a tuple if the pass went to several layers. `outputs` has that of each
    layer in `keep` and, after `backward`, `gradients` has its gradient.
    """

    def __init__(
        self,
        model: Model,
        images: Array,
        training: bool,
        ends: Sequence[int],
        form: Form,
        kept: Mapping[LayerName, int],
    ) -> None:
        self._model, self._runner = model, model.runner
        self._ends, self._form, self._kept = ends, form, kept
        self._tape: BorrowedTape | None
        self._tape, found = self._runner.forward(images, training, ends, list(kept.values()))
        self._weights = WeightsAtForward(self._tape.parameters)
        if training:
            check_would_be_trained(self._weights.parameters, "Network")
        parts = [found[number] for number in ends]
        self._shapes = [part.shape for part in parts]
        self.output: Any = tuple(parts) if form == "tuple" else parts[0]
        if form == "boxes":
            with device_context(images):
                self.output = np.concatenate(parts, 1)
        self.outputs: dict[LayerName, Array] = {name: found[n] for name, n in kept.items()}
        self.gradients: dict[LayerName, Array] = {}

    def backward(self, gradient: ArrayLike | Sequence[ArrayLike]) -> None:
        """From the gradient of `output`, adds into each parameter's `grad`. It can run once,
        and only while the weights are those of the forward pass."""
        if self._tape is None:
            raise Error("this pass has gone backward already; call forward again")
        self._weights.check_unchanged()
        seeds: dict[int, Array] = {}
        for number, part in zip(self._ends, self._parts(gradient), strict=True):
            seeds[number] = seeds[number] + part if number in seeds else part
        tape, self._tape = self._tape, None
        found = self._runner.backward(tape, seeds)
        self.gradients = {name: found[number] for name, number in self._kept.items()}

    def _parts(self, gradient: Any) -> list[Array]:
        is_tuple, shapes = self._form == "tuple", self._shapes
        if is_tuple and not (isinstance(gradient, tuple | list) and len(gradient) == len(shapes)):
            raise Error(f"expected a gradient for each of the {len(shapes)} outputs")
        parts = [as_array(self._model.reachable(g)) for g in (gradient if is_tuple else [gradient])]
        bounds = [0, *itertools.accumulate(shape[1] for shape in shapes)]
        expected = [(shapes[0][0], bounds[-1], *shapes[0][2:])] if self._form == "boxes" else shapes
        for part, shape in zip(parts, expected, strict=True):
            if part.shape != shape or part.dtype.kind not in "fiub":
                raise Error(
                    f"expected a gradient of real numbers in the output's shape {shape}, not "
                    f"{part.dtype} of shape {part.shape}"
                )
        if self._form == "boxes":
            return [parts[0][:, start:stop] for start, stop in itertools.pairwise(bounds)]
        return parts

    def __del__(self) -> None:
        if tape := getattr(self, "_tape", None):
            self._runner.release(tape)

    def __repr__(self) -> str:
        state = "waiting for its gradient" if self._tape else "finished"
        return f"<Pass to {', '.join(map(str, self._shapes))}, {state}>"
