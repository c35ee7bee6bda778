"""The public Layer, the base of nnet's own layers, and the register of cfg sections."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, overload

from numpy.typing import ArrayLike

from nnet._support.arrays import Array
from nnet._support.errors import Error
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.alone import differentiate
from nnet.layers.base import LayerBase, Recorded


class Placeholder:
    """Stands for an array while `nnet.build` finds out which layer feeds which."""

    def through(self, layer: Layer, inputs: Sequence[Self]) -> Self:
        raise NotImplementedError


P = TypeVar("P", bound=Placeholder)


class Layer(LayerBase):
    """A layer keeps settings and parameters, and nothing about the arrays that pass through it.

    Shapes start with the number of images and end with the channels. A subclass defines
    `forward` and `backward` on arrays.
    """

    @overload
    def __call__(self, x: P, /, *others: P) -> P: ...

    @overload
    def __call__(self, *inputs: ArrayLike) -> Array: ...

    def __call__(self, *inputs: Any) -> Any:
        """The output, in inference mode. Inside `nnet.build`, it adds the layer to the network."""
        if inputs and all(isinstance(x, Placeholder) for x in inputs):
            return inputs[0].through(self, inputs)
        return self.vjp(*inputs, training=False)[0]

    def vjp(
        self, *inputs: ArrayLike, training: bool = True
    ) -> tuple[Array, Callable[[ArrayLike], Any]]:
        """The output, and a function from its gradient to the input's, or to a tuple of them.

        That function also adds into each parameter's `grad`. Float64 runs on the reference code,
        and anything else as float32 on the kernels. CuPy arrays run on their GPU.
        """
        return differentiate(self, inputs, training)


class BuiltIn(Recorded, Layer):
    """One of nnet's own layers."""


class Head(BuiltIn):
    """A layer that gives a network an output and a loss."""

    def record_loss(
        self, recorder: Recorder, x: Tensor, targets: Tensor, weight: float
    ) -> tuple[Tensor, Tensor]:
        """Records each image's loss, and `weight` times the gradient that trains x."""
        raise NotImplementedError

    def validation_loss(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """The outputs, and each image's loss."""
        raise NotImplementedError


def is_nnets_own(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "nnet"


KINDS: dict[str, type[Layer]] = {}

LayerType = TypeVar("LayerType", bound=type[Layer])


def register(kind: str) -> Callable[[LayerType], LayerType]:
    """Makes a layer class the cfg section [kind], whose keys are the constructor's arguments."""

    def enter(layer_type: LayerType) -> LayerType:
        if kind in KINDS and is_nnets_own(KINDS[kind]):
            raise Error(f"[{kind}] is one of nnet's own layers; register yours under another name")
        KINDS[kind] = layer_type
        layer_type.kind = kind
        return layer_type

    return enter
