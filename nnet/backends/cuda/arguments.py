"""Kernels' arguments: the structs of kernels/arguments.cuh, described before memory is placed."""

import math
import re
from functools import cache
from typing import Any

import numpy as np

from nnet.backends.cuda.sources import source_of
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor

C_TYPES = {"int": "i4", "unsigned": "u4", "long long": "i8", "float": "f4", "double": "f8"}
# The activations that activations.cuh computes by a formula. It numbers them from 1.
CURVES = (
    re.findall(r"enum Curve { LINES, (.*) }", source_of("activations.cuh"))[0].lower().split(", ")
)
# The other activations' slopes below and above zero, and their ceilings.
LINES = {
    "linear": (1, 1, math.inf),
    "relu": (0, 1, math.inf),
    "leaky": (0.1, 1, math.inf),
    "relu6": (0, 1, 6),
    "ramp": (0.1, 1.1, math.inf),
}
FUSED_ACTIVATIONS = (*LINES, *CURVES)


class Struct:
    """A field is a number, a Struct, a Tensor for its address, or None for zeros."""

    def __init__(self, name: str, /, **fields: Any) -> None:
        self.name, self.fields = name, fields


@cache
def layout_of(name: str) -> np.dtype:
    (body,) = re.findall(rf"struct {name} {{(.*?)}};", source_of("arguments.cuh"), re.S)
    fields = []
    for kind, names in re.findall(r"^\s*(long long|\w+) (.*);", body, re.M):
        plain = np.dtype(C_TYPES[kind]) if kind in C_TYPES else layout_of(kind)
        pointer = np.dtype(np.uint64, metadata={"target": plain})
        fields += [(n.lstrip("*"), pointer if n[0] == "*" else plain) for n in names.split(", ")]
    return np.dtype(fields, align=True, metadata={"name": name})


def resolved(argument: Any) -> Any:
    """As CuPy takes it, which for a struct is an array of one."""
    if isinstance(argument, Struct):
        packed = np.zeros(1, layout_of(argument.name))
        _fill(packed, argument)
        return packed
    return argument.array if isinstance(argument, Tensor) else argument


def _fill(packed: Any, struct: Struct) -> None:
    for name, value in struct.fields.items():
        if isinstance(value, Struct):
            _fill(packed[name], value)
        elif isinstance(value, Tensor):
            assert value.dtype == packed[name].dtype.metadata["target"]
            packed[name] = address_of(value)
        elif value is not None:
            packed[name] = value


def divisor(value: int) -> Struct:
    """Granlund and Montgomery's: n // value == (n * multiplier // 2**32 + n) >> shift."""
    shift = (max(value, 1) - 1).bit_length()
    multiplier = 2**32 * (2**shift - max(value, 1)) // max(value, 1) + 1
    return Struct("Divisor", value=value, multiplier=multiplier, shift=shift)


def address_of(tensor: Tensor) -> int:
    pointer: Any = tensor.array.data
    return int(pointer.ptr)


def pitch_of(tensor: Tensor) -> int:
    """The floats from one pixel to the next."""
    if tensor.base is None:
        return tensor.shape[-1]
    # An axis of length one may have any stride.
    axes = zip(tensor.shape[:-1], tensor.array.strides, strict=False)
    strides = [stride // tensor.dtype.itemsize for length, stride in axes if length > 1]
    return strides[-1] if strides else tensor.shape[-1]


def image(tensor: Tensor | None) -> Struct | None:
    return Struct("Image", data=tensor, pitch=pitch_of(tensor)) if tensor else None


def _affine(part: op.Affine | None) -> Struct | None:
    if part is None:
        return None
    return Struct("Affine", image=image(part.tensor), scale=part.scale, shift=part.shift)


def can_apply(work: op.Stage) -> bool:
    """Whether the kernels can do this stage."""
    return work.activation in FUSED_ACTIVATIONS and not work.differs_by_image


def stage(work: op.Stage) -> Struct:
    fields: dict[str, Any] = {n: _affine(getattr(work, n)) for n in ("addend", "gate", "partner")}
    if work.activation in LINES:
        fields["below"], fields["above"], fields["ceiling"] = LINES[work.activation]
    else:
        fields["curve"] = 1 + CURVES.index(work.activation)
    return Struct("Stage", scale=work.scale, shift=work.shift, **fields)


def load(source: op.Load) -> Struct:
    return Struct("Load", image=image(source.tensor), stage=stage(source.stage))


def store(result: op.Store, parts: Tensor | None = None, first_part: int = 0) -> Struct:
    """`parts` receives the blocks' sums."""
    return Struct(
        "Store",
        image=image(result.tensor),
        stage=stage(result.stage),
        sums=parts,
        channels=parts and parts.shape[-1],
        first_part=first_part,
        for_variance=result.stage.for_variance,
    )
