"""Makes a family's layers, and notes which of PyTorch's tensors each parameter comes from."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnet._support.arrays import Array, Shape, assign
from nnet._support.errors import Error, printable
from nnet.ir.parameter import value_of
from nnet.layers import Attention, BatchNorm, Conv, Layer, LayerNorm, Linear

Made = TypeVar("Made", bound=Layer)
# Counters, and what only pretraining uses.
UNUSED = "num_batches_tracked", "mask_token", "pooler.dense.weight", "pooler.dense.bias"


class Origin(NamedTuple):
    layer: Layer
    parameter: str
    tensors: tuple[str, ...]  # several are joined along their first axis


class Parts:
    """`shapes` has those of a file's tensors. A layer's `name` is its module's in PyTorch."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes, self._origins = shapes, list[Origin]()

    def prefix(self, wrapper: str) -> str:
        """transformers puts a backbone inside a wrapper, if it has a classifier."""
        return f"{wrapper}." * any(name.startswith(f"{wrapper}.") for name in self.shapes)

    def taking(self, layer: Made, tensors: Mapping[str, str | tuple[str, ...]]) -> Made:
        """The layer, whose parameters will come from these tensors."""
        for parameter, given in tensors.items():
            names = (given,) if isinstance(given, str) else given
            if missing := [name for name in names if name not in self.shapes]:
                raise _misfit(f"the weights lack {missing[0]}")
            self._origins.append(Origin(layer, parameter, names))
        return layer

    def _weighted(self, layer: Made, name: str, bias: bool) -> Made:
        return self.taking(layer, {k: f"{name}.{k}" for k in ("weight", "bias")[: 1 + bool(bias)]})

    def conv(self, name: str, filters: int, size: int = 1, stride: int = 1, **options: Any) -> Conv:
        """By default it keeps the map's size, and has no bias."""
        options = {"padding": size // 2, "bias": False} | options
        return self._weighted(Conv(filters, size, stride, **options), name, options["bias"])

    def linear(self, name: str, outputs: int, bias: bool = True) -> Linear:
        return self._weighted(Linear(outputs, bias), name, bias)

    def batch_norm(self, name: str, eps: float = 1e-5) -> BatchNorm:
        theirs = {"scale": "weight", "bias": "bias", "mean": "running_mean"}
        theirs["variance"] = "running_var"
        return self.taking(BatchNorm(eps), {k: f"{name}.{v}" for k, v in theirs.items()})

    def layer_norm(self, name: str, eps: float) -> LayerNorm:
        return self.taking(LayerNorm(eps), {"scale": f"{name}.weight", "bias": f"{name}.bias"})

    def attention(self, qkv: tuple[str, ...], out: str, heads: int, qkv_bias: bool) -> Attention:
        """Without `qkv_bias`, that bias stays at the zeros that it starts with."""
        tensors: dict[str, str | tuple[str, ...]] = {
            f"qkv.{key}": tuple(f"{name}.{key}" for name in qkv)
            for key in ("weight", "bias")[: 1 + bool(qkv_bias)]
        }
        tensors |= {f"out.{key}": f"{out}.{key}" for key in ("weight", "bias")}
        return self.taking(Attention(heads), tensors)

    def classifier(self, name: str, classes: int, embedding: Any) -> Any:
        return self.linear(name, classes)(embedding) if classes else None

    def fill(self, read: Callable[[str], Array]) -> None:
        """Gives the layers, which are built by now, their weights. Every tensor must have a use."""
        used = {name for origin in self._origins for name in origin.tensors}
        if strays := [n for n in self.shapes if n not in used and not n.endswith(UNUSED)]:
            raise _misfit(f"there is no place for {min(strays)}")
        for layer, name, tensors in self._origins:
            parameter, arrays = layer.all_parameters()[name], list(map(read, tensors))
            array = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
            if name.endswith("weight"):
                array = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
            if _long_sides(array.shape) != _long_sides(parameter.shape):
                needed = f"{math.prod(parameter.shape):,} numbers"
                raise _misfit(f"{tensors[0]} has the shape {self.shapes[tensors[0]]}, for {needed}")
            assign(value_of(parameter), array.reshape(parameter.shape))


def _long_sides(shape: Shape) -> list[int]:
    return [side for side in shape if side != 1]


def _misfit(why: str) -> Error:
    return Error(
        f"its weights do not fit the network that its config.json describes: {printable(why)}"
    )
