"""The public Layer, the base of nnet's own layers, and the register of cfg sections."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error
from nnet.ir.operand import ACTIVE_TRACE
from nnet.ir.parameter import Parameter
from nnet.layers import base, state
from nnet.layers.alone import differentiate
from nnet.layers.base import BuiltInBase, LayerBase
from nnet.layers.tracing import DraftTrace, apply_layer
from nnet.ops.dispatch import Placeholder
from nnet.ops.value import Value

# The sections of the first release. A user's layer may take the name of any later one.
RESERVED_KINDS = frozenset(
    [
        "activation",
        "avgpool",
        "batchnorm",
        "connected",
        "convolutional",
        "cost",
        "crop",
        "deconvolutional",
        "detection",
        "dropout",
        "local",
        "local_avgpool",
        "maxpool",
        "normalization",
        "region",
        "reorg",
        "reorg3d",
        "route",
        "sam",
        "scale_channels",
        "shortcut",
        "softmax",
        "standardize",
        "upsample",
        "yolo",
    ]
)


class Layer(LayerBase):
    """A layer keeps settings and parameters, and nothing about the arrays that pass through it.

    Shapes start with the number of images and end with the channels. A subclass defines `call`, or
    else `forward` and `backward` on arrays.
    """

    def __call__(self, *inputs: Any, training: bool | None = None, **options: Any) -> Any:
        """The output. On arrays this is inference, and inside another layer or a compiled function
        it follows the caller's mode; `training` overrides either. Inside `nnet.build`, it adds the
        layer to the network."""
        if placeholders := [x for x in inputs if isinstance(x, Placeholder)]:
            return placeholders[0].through(self, inputs, training, options)
        if ACTIVE_TRACE.get() is not None:
            return apply_layer(self, inputs, training, options)
        if type(self).vjp is not Layer.vjp:  # a subclass's own also decides its output
            return self.vjp(*inputs, training=bool(training), **options)[0]
        return differentiate(self, inputs, bool(training), None, options, needs_back=False)[0]

    def vjp(self, *inputs: Any, training: bool = True) -> tuple[Any, Callable[[Any], Any]]:
        """The output, and a function from its gradient to the input's, or to a tuple of them.

        That function also adds into each parameter's `grad`. Float64 runs on the reference code,
        and anything else as float32 on the kernels. CuPy arrays run on their GPU.
        """
        return differentiate(self, inputs, training)

    def output_shape(self, *shapes: Any, **_: Any) -> Shape:
        """The output's shape for inputs of these shapes. Raises Error if they do not suit."""
        if not base.is_composite(self, len(shapes)) or isinstance(self, BuiltInBase):
            return tuple(shapes[0])
        found = DraftTrace(self).results(self, shapes)
        return tuple(y.shape for y in found) if isinstance(found, tuple | list) else found.shape

    def freeze(self, frozen: bool = True) -> None:
        """Holds its parameters and running statistics, and those that it has yet to make; or lets
        them go again."""
        base.freeze(self, bool(frozen))

    def all_parameters(self) -> dict[str, Parameter]:
        """Its live parameters and those of all that it holds, by the names of `state_dict`."""
        return dict(base.named_parameters(self))

    def state_dict(self) -> dict[str, Array]:
        """Copies of its parameters and statistics, by paths such as "parts.0.grow.weight"."""
        return state.layer_state(self)

    def load_state_dict(self, arrays: Mapping[str, ArrayLike], strict: bool = True) -> None:
        """Sets its parameters. If `strict`, the names must be exactly its own. Arrays for a layer
        that has not been called yet are checked and taken up at its first call."""
        state.load_layer_state(self, state.checked_arrays(arrays), bool(strict))


class BuiltIn(BuiltInBase, Layer):
    """One of nnet's own layers."""


class Head(BuiltIn):
    """A layer that gives a network an output and a loss."""

    def record_loss(self, x: Value, targets: Value, weight: float) -> tuple[Value, Value | None]:
        """Records each image's loss, and `weight` times the gradient that trains x."""
        raise NotImplementedError

    def validation_loss(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """The outputs, and each image's loss."""
        raise NotImplementedError


def is_nnets_own(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "nnet"


KINDS: dict[str, type[Layer]] = {}  # what each section means
BUILT_IN: dict[str, type[Layer]] = {}  # nnet's own, even where a user's has taken the name

LayerType = TypeVar("LayerType", bound=type[Layer])


def register(kind: str) -> Callable[[LayerType], LayerType]:
    """Makes a layer class the cfg section [kind], whose keys are the constructor's arguments."""

    def enter(layer_type: LayerType) -> LayerType:
        if kind in RESERVED_KINDS and kind in BUILT_IN:
            raise Error(f"[{kind}] is one of nnet's own layers; register yours under another name")
        if is_nnets_own(layer_type):
            BUILT_IN.setdefault(kind, layer_type)
        KINDS[kind] = layer_type
        layer_type.kind = kind
        return layer_type

    return enter
