"""Calls layers on values. Each is built at its first use."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnet._support.arrays import Shape, device_of, module_of
from nnet._support.errors import Error
from nnet._support.limits import check_weights
from nnet._support.undo import Undo
from nnet.ir.operand import Operand
from nnet.ir.parameter import Parameter, blank_parameter, home_of, move_beside, value_of
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.array_code import call_array_code
from nnet.layers.base import (
    BuiltInBase,
    LayerBase,
    NetworkBase,
    checked_shape,
    enclosing,
    is_built,
    is_composite,
    is_leaf,
    is_nnets_call,
    mark_built,
    members,
    needed_parameters,
    own_parameters,
    seed_of,
    set_awaited,
    trace_network,
    uses_call,
    wrong_inputs,
)
from nnet.layers.building import Key, Seeds, build_once
from nnet.layers.signatures import can_take, takes_mode
from nnet.ops.blame import blamed
from nnet.ops.value import Trace, Value, alias, as_value, current_trace, mixed_stream, untraced


class LayerTrace(Trace):
    """A trace in which layers can be called. Without `seeds`, all must be built already."""

    def __init__(self, recorder: Recorder, seeds: Seeds | None = None) -> None:
        super().__init__(recorder)
        self.seeds = seeds
        self.owner: LayerBase | None = seeds.owner if seeds else None  # the outermost layer
        self.layers: dict[int, LayerBase] = {}  # all whose `call` it has run, by id
        self.has_built = False

    def parameter(self, parameter: Parameter) -> Value:
        if parameter not in self.parameters:
            self.place(parameter)
        return super().parameter(parameter)

    def place(self, parameter: Parameter) -> None:
        """Brings a parameter that is free to move to the device that the trace is for."""
        here = self.recorder.counters.array
        if (there := device_of(value_of(parameter))) == device_of(here):
            return
        if home_of(parameter) or self.recorder.alone or there != "cpu":
            raise Error(
                f"inputs and parameters lie on {' and '.join(sorted([there, device_of(here)]))}; a "
                "layer stays on the device of its first input, or of its network"
            )
        move_beside(parameter, here)

    def build(self, layer: LayerBase, shapes: list[Shape], key: Key | None) -> None:
        recorder = self.recorder
        known = set(own_parameters(layer).values())
        build_once(layer, shapes, recorder.dtype, *key or ())
        if key is None and set(own_parameters(layer).values()) - known:
            raise Error(
                f"{layer!r} is first used too late for its network to train it; call it in the "
                "build of the layer that holds it"
            )
        self.has_built = True
        if key and not uses_call(layer) and not (recorder.alone and layer is self.owner):
            # Layers that array code holds make their parameters at their first call.
            with untraced(), np.errstate(all="ignore"), enclosing(*key):
                layer(*(np.zeros(shape, recorder.dtype) for shape in shapes))
        for _, member in members(layer):
            for parameter in own_parameters(member).values():
                if not home_of(parameter) and module_of(value_of(parameter)) is np:
                    move_beside(parameter, recorder.counters.array)

    @contextmanager
    def inside(
        self, layer: LayerBase | None, seeds: Seeds | None, training: bool | None
    ) -> Iterator[None]:
        earlier = self.seeds, self.stream, self.recorder.training
        self.seeds = seeds
        if layer is not None and layer is not self.owner and seed_of(layer):
            self.stream = mixed_stream(seed_of(layer), self.stream)
        if training is not None:
            self.recorder.training = bool(training)
        try:
            yield
        finally:
            self.seeds, self.stream, self.recorder.training = earlier


def apply_layer(
    layer: LayerBase,
    inputs: Sequence[Any],
    training: bool | None = None,
    options: Mapping[str, Any] = {},
) -> Any:
    """What the layer gives in the current trace. `training` overrides the mode."""
    trace = current_trace()
    assert isinstance(trace, LayerTrace)
    if is_composite(layer, len(inputs)) and not is_nnets_call(layer):
        if not options and not can_take(layer.call, len(inputs)):
            raise blamed(wrong_inputs(layer, len(inputs)))
        inputs = [as_value(x) if _is_array(x) else x for x in inputs]
    else:
        inputs = [_as_floats(as_value(x)) for x in inputs]
    shapes = [x.shape for x in inputs if isinstance(x, Value)]
    if not is_composite(layer, len(inputs)) or (
        isinstance(layer, BuiltInBase)
        and (len(shapes) == 1 or not can_take(layer.call, len(shapes)))
    ):
        with blaming(layer, shapes):
            checked_shape(layer, *shapes)
    key, seeds = trace.seeds.of(layer) if trace.seeds else (None, None)
    if not is_built(layer):
        trace.build(layer, shapes, key)
    with trace.inside(layer, seeds, training):
        if not uses_call(layer, len(inputs)):
            return call_array_code(layer, inputs, **options)
        trace.layers[id(layer)] = layer
        mode = {"training": trace.recorder.training} if takes_mode(layer.call) else {}
        return layer.call(*inputs, **options, **mode)


def apply_network(network: NetworkBase, x: Any, training: bool | None) -> Any:
    trace = current_trace()
    assert isinstance(trace, LayerTrace)
    with trace.inside(None, None, training):
        return trace_network(network, as_value(x))


@contextmanager
def blaming(layer: LayerBase, shapes: Sequence[Shape]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise blamed(error, f"{layer!r} on {' and '.join(map(str, shapes)) or 'nothing'}") from None


def _is_array(x: Any) -> bool:
    return isinstance(x, Operand | module_of(x).ndarray)


def _as_floats(x: Value) -> Value:
    return x if x.kind == "f" else alias(x, "f")


def one_value(found: Any, layer: LayerBase, images: int) -> Value:
    """What a layer gave, if a network can pass it on."""
    if not isinstance(found, Operand):
        raise Error(
            f"in a network, {type(layer).__name__}.call must return one value, not a "
            f"{type(found).__name__}"
        )
    if found.shape[:1] != (images,):
        raise Error(
            f"in a network, {type(layer).__name__}.call must keep the images on the first axis; it "
            f"made {found.shape} of {images}"
        )
    return alias(as_value(found), "f")


class ShapeTrace(LayerTrace):
    """A trace that will never run, and so can be of parameters on any device."""

    def __init__(self, seeds: Seeds) -> None:
        counters = Tensor.of(np.zeros(3, np.int64))
        super().__init__(Recorder(counters, np.dtype(np.float32), False, in_network=True), seeds)

    def place(self, parameter: Parameter) -> None:
        pass

    def results(self, layer: LayerBase, shapes: Sequence[Shape]) -> Any:
        """Calls the layer in both modes, since each may use layers that the other does not. The
        recorder is left with the operations of inference."""
        with self.active():
            inputs = [Value(self.recorder.tensor(shape)) for shape in shapes]
            apply_layer(layer, inputs, training=True)
            self.recorder.operations = []
            return apply_layer(layer, inputs, training=False)


class DraftTrace(ShapeTrace):
    """It makes no weights, and takes back what it builds."""

    def __init__(self, layer: LayerBase) -> None:
        super().__init__(Seeds((0,), layer))
        self.weight_count = 0  # that the layers would make
        self._undos: list[Undo] = []

    def build(self, layer: LayerBase, shapes: list[Shape], key: Key | None) -> None:
        self._undos.append(Undo(inside := [member for _, member in members(layer)]))
        for member in inside:
            set_awaited(member, None)
        if is_leaf(layer):
            needed = needed_parameters(layer, *shapes)
            self.weight_count += sum(map(math.prod, needed.values()))
            check_weights(self.weight_count)
            layer.parameters |= {name: blank_parameter(shape) for name, shape in needed.items()}
            mark_built(layer, drew_numbers=False)
        elif uses_call(layer):
            build_once(layer, shapes, np.float32, 0)

    def results(self, layer: LayerBase, shapes: Sequence[Shape]) -> Any:
        try:
            return super().results(layer, shapes)
        finally:
            for undo in reversed(self._undos):
                undo()


def network_shape(
    layer: LayerBase, shapes: Sequence[Shape], trace: ShapeTrace | None = None
) -> Shape:
    """The shape that a layer gives in a network. By default, nothing is built to find it."""
    if not is_composite(layer, len(shapes)):
        return checked_shape(layer, *shapes)
    found = (trace := trace or DraftTrace(layer)).results(layer, shapes)
    with trace.active():
        return one_value(found, layer, shapes[0][0]).shape
