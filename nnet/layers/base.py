"""The contract of a layer, and how one runs on its own."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnet._support import random
from nnet._support.arrays import Array, Shape, on_host
from nnet._support.errors import Error
from nnet._support.limits import check_elements, check_weights
from nnet.ir.exported import Value
from nnet.ir.parameter import Parameter
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.alone import differentiate, enclosing
from nnet.layers.array_code import Context, record_array_code
from nnet.learner.symbol import Symbol

T = TypeVar("T")


class Layer:
    """A layer keeps settings and parameters, and nothing about the arrays that pass through it.

    Shapes start with the number of images and end with the channels. A subclass defines
    `forward` and `backward` on arrays or, as the built-in layers do, `_record`.
    """

    kind: ClassVar[str | None] = None
    _backward_reads_output: ClassVar[bool] = False
    _is_random = False  # whether its seed decides its first weights or its masks
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls) -> None:
        if cls._record is not Layer._record and vars(cls).keys() & {"forward", "backward"}:
            raise Error(
                f"{cls.__name__}.forward and backward would never run, since a built-in layer runs "
                "as kernels; derive from nnet.Layer, and hold the built-in one as an attribute"
            )

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        layer = super().__new__(cls)
        layer._arguments = arguments, keywords
        Layer.__init__(layer)  # in case a user's constructor does not call it
        return layer

    def __init__(self, seed: int = 0) -> None:
        self.parameters: dict[str, Parameter] = {}
        self._seed = random.check_seed(seed)
        self._built = False
        self._calls = 0  # made alone in training mode; each draws new random numbers

    # The open signatures let each subclass name as many inputs as it takes.

    def output_shape(self, *shapes: Any, **_: Any) -> Shape:
        """The output's shape for inputs of these shapes. Raises Error if they do not suit."""
        return tuple(shapes[0])

    def build(self, rng: np.random.Generator, *shapes: Any, **_: Any) -> None:
        """Creates the parameters. It is called once."""

    def forward(self, ctx: Context, *inputs: Any, **_: Any) -> tuple[Array, Any]:
        """Returns the output, and whatever `backward` needs."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def backward(self, ctx: Context, saved: Any, dy: Array, /) -> Array | tuple[Array, ...]:
        """Adds to the parameters' gradients, and returns that of each input."""
        raise NotImplementedError(f"{type(self).__name__} does not define backward")

    @overload
    def __call__(self, x: Symbol, /, *others: Symbol) -> Symbol: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, *inputs: ArrayLike) -> Array: ...

    def __call__(self, *inputs: Any) -> Array | Symbol:
        """The output, in inference mode. Inside `nnet.build`, it adds the layer to the network."""
        if inputs and all(isinstance(x, Symbol) for x in inputs):
            return Symbol(self._checked_shape(*(x.shape for x in inputs)), self, inputs)
        return self.vjp(*inputs, training=False)[0]

    def vjp(
        self, *inputs: ArrayLike, training: bool = True
    ) -> tuple[Array, Callable[[ArrayLike], Any]]:
        """The output, and a function from its gradient to the input's, or to a tuple of them.

        That function also adds into each parameter's `grad`. Float64 runs on the reference code,
        and anything else as float32 on the kernels. CuPy arrays run on their GPU.
        """
        return differentiate(self, inputs, training)

    def zero_grad(self) -> None:
        for _, parameter in self._named_parameters():
            parameter.zero_grad()

    def __repr__(self) -> str:
        arguments = inspect.signature(type(self).__init__).parameters
        defaults = {f"{name}={argument.default!r}" for name, argument in arguments.items()}
        settings = (f"{name}={value!r}" for name, value in self._settings().items())
        return f"{type(self).__name__}({', '.join(s for s in settings if s not in defaults)})"

    @property
    def _is_array_code(self) -> bool:
        return type(self)._record is Layer._record

    def _settings(self) -> dict[str, Any]:
        """The arguments that would make this layer again. A built-in layer has tidied its own."""
        signature = inspect.signature(type(self).__init__)
        if not self._is_array_code:
            return {k: vars(self)[k] for k in signature.parameters if k not in ("self", "seed")}
        arguments, keywords = self._arguments
        given = signature.bind(self, *arguments, **keywords)
        given.apply_defaults()
        settings = dict(list(given.arguments.items())[1:])
        for name, argument in signature.parameters.items():
            if argument.kind is argument.VAR_KEYWORD:
                settings |= settings.pop(name)
        return {k: v for k, v in settings.items() if k != "seed"}

    def _named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Its own, then those of the layers that it holds."""
        for prefix, layer in self._members():
            for name, parameter in layer.parameters.items():
                yield prefix + name, parameter

    def _members(self, prefix: str = "") -> Iterator[tuple[str, Layer]]:
        yield prefix, self
        for path, layer in self._held(Layer):
            yield from layer._members(f"{prefix}{path}.")

    def _held(self, kind: type[T]) -> Iterator[tuple[str, T]]:
        for attribute, part in vars(self).items():
            if attribute not in ("_arguments", "parameters"):
                yield from _found_in(attribute, part, kind)

    def _checked_shape(self, *shapes: Shape) -> Shape:
        """`output_shape`, after the checks that all layers share."""
        for shape in shapes:
            if len(shape) < 2 or 0 in shape[1:]:
                raise Error(f"expected an input of shape (images, ..., channels), not {shape}")
        computing = self.forward if self._is_array_code else self._record
        try:
            inspect.signature(self.output_shape).bind(shapes[0], *shapes[1:])
            inspect.signature(computing).bind(None, *shapes)
        except (TypeError, IndexError):
            raise Error(f"{type(self).__name__} cannot take {len(shapes)} inputs") from None
        output = tuple(self.output_shape(*shapes))
        for shape in (*shapes, output):
            check_elements(shape)
        self._check_parameters(*shapes)
        return output

    def _parameter_shapes(self, *shapes: Any, **_: Any) -> dict[str, Shape]:
        """What a built-in layer's `build` makes, and its kernels rely on."""
        return {}

    def _weight_count(self, *shapes: Shape) -> int:
        return sum(map(math.prod, self._parameter_shapes(*shapes).values()))

    def _check_parameters(self, *shapes: Shape) -> None:
        for name, shape in self._parameter_shapes(*shapes).items() if self._built else ():
            if getattr(self.parameters.get(name), "shape", None) != shape:
                raise Error(f"{self!r} needs a Parameter of shape {shape} as its '{name}'")

    def _prepare(self, shapes: list[Shape], dtype: DTypeLike, *key: int) -> None:
        """Builds it once, with weights that are drawn from `key`."""
        if not self._built:
            check_weights(self._weight_count(*shapes))
            key = random.Stream.WEIGHTS, *key
            unused = (rng := random.generator(*key)).bit_generator.state
            with enclosing(*key):
                self.build(rng, *shapes)
            self._is_random |= rng.bit_generator.state != unused
            self._check_parameters_are_listed()
            self._built = True
            for parameter in self.parameters.values():
                parameter._cast(dtype)

    def _stream(self, node: int) -> int:
        """Keeps its draws in a network apart from other layers', and follows its own seed."""
        return int(random.bits(self._seed, node)[0] >> 33) if self._seed else node

    def _check_parameters_are_listed(self) -> None:
        listed = {parameter for _, parameter in self._named_parameters()}
        for path, parameter in self._held(Parameter):
            if parameter not in listed:
                raise Error(
                    f"{type(self).__name__}.{path} would be neither trained nor saved; keep it as "
                    f"self.parameters['{path}']"
                )

    def _export(self, shapes: list[Shape], *inputs: Any, **_: Any) -> Value:
        """Inference in ONNX's operators."""
        raise Error(
            f"{self!r} is Python code, which ONNX cannot hold; keep this network as .safetensors"
        )

    def _values(self, *names: str) -> list[Array]:
        """Those of these parameters that it has, on the host."""
        return [on_host(self.parameters[name]._value) for name in names if name in self.parameters]

    def _record(self, recorder: Recorder, *inputs: Any, **_: Any) -> tuple[Tensor, Backward]:
        """Records the forward operations, and returns a function that records the backward ones."""
        return record_array_code(self, recorder, inputs)


def _found_in(path: str, part: object, kind: type[T]) -> Iterator[tuple[str, T]]:
    if isinstance(part, kind):
        yield path, part
    elif isinstance(part, list | tuple | dict):
        for key, item in part.items() if isinstance(part, dict) else enumerate(part):
            yield from _found_in(f"{path}.{key}", item, kind)


class Head(Layer):
    """A layer that gives a network an output and a loss."""

    def _record_loss(
        self, recorder: Recorder, x: Tensor, targets: Tensor, weight: float
    ) -> tuple[Tensor, Tensor]:
        """The loss of each image, and `weight` times the gradient that trains x."""
        raise NotImplementedError

    def _judge(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """For validation: the outputs, and each image's loss. A user's head is given its input."""
        raise NotImplementedError


KINDS: dict[str, type[Layer]] = {}

LayerType = TypeVar("LayerType", bound=type[Layer])


def register(kind: str) -> Callable[[LayerType], LayerType]:
    """Makes a layer class the cfg section [kind], whose keys are the constructor's arguments."""

    def enter(layer_type: LayerType) -> LayerType:
        if kind in KINDS and KINDS[kind].__module__.startswith("nnet."):
            raise Error(f"[{kind}] is one of nnet's own layers; register yours under another name")
        KINDS[kind] = layer_type
        layer_type.kind = kind
        return layer_type

    return enter
