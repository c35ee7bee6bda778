"""Writes a network or a compiled function as ONNX, for inference on any number of images."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnet._support.arrays import Shape, placed_like
from nnet._support.errors import Error, import_extra, printable
from nnet._support.files import PathLike, replacing
from nnet.formats.onnx_graph import DEPENDS_ON_IMAGES, Draft, for_any_images, lowered
from nnet.ir.exported import BOOL, FLOAT, INT64, Builder, OnnxValue
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.programs import Name, Recording
from nnet.models.graph import INPUT, Graph
from nnet.models.trace import GraphTrace
from nnet.ops.value import Value

OPSET, IR_VERSION = 17, 8  # which every runtime since 2022 reads
MOST_BYTES = 2**31 - 2**24  # protobuf's limit, with room for the graph
TRIED_MULTIPLES = 1, 2, 3, 17  # of the examples' number of images


class Port(NamedTuple):
    """An input or an output."""

    shape: Shape
    dtype: np.dtype


class Version(NamedTuple):
    """A model for one number of images."""

    draft: Draft
    inputs: dict[str, Port]
    outputs: dict[str, Port]


def write_network(path: PathLike, graph: Graph, metadata: Mapping[str, Any]) -> None:
    """Its input has channels first."""
    if graph.normalization and graph.normalization.awaits_moments:
        raise Error("normalize=dataset has no mean and std yet; train first, or set them")
    _write(path, [_network_version(graph, images) for images in TRIED_MULTIPLES], metadata)


def _network_version(graph: Graph, images: int) -> Version:
    floats, shape, builder = np.dtype(np.float32), (images, *graph.input_shape[1:]), Builder()
    like = next((parameter.grad for parameter in graph.parameters().values()), np.zeros(0))
    recorder = Recorder(
        Tensor.of(placed_like(np.zeros(3, np.int64), like)), floats, False, in_network=True
    )
    trace = GraphTrace(graph, recorder, Tensor(shape, floats))
    x = OnnxValue(builder, "images")
    given = {trace.outputs[INPUT]: x.channels_last() if len(shape) == 4 else x}
    values = [trace.outputs[n] for n in graph.detectors or graph.outputs[-1:] + graph.outputs[:-1]]
    forms = lowered(values, given, builder, lambda v: f"layer {graph.nodes[v.node].section}")
    shapes = [value.shape for value in values]
    if graph.detectors:
        forms = [builder.node("Concat", *forms, axis=1)]
        shapes = [(images, sum(shape[1] for shape in shapes), 5 + graph.classes)]
    names = _output_names(len(forms))
    return Version(
        Draft.of(images, builder, dict(zip(names, forms, strict=True))),
        {"images": Port((images, shape[-1], *shape[1:-1]), floats)},
        {name: Port(shape, floats) for name, shape in zip(names, shapes, strict=True)},
    )


def write_function(
    path: PathLike,
    record: Callable[[int], Recording],
    images: int,
    ports: Mapping[Name, tuple[str, np.dtype]],
) -> None:
    """`record` traces the function for a number of images. `ports` has the name and the type of
    each array that it takes."""
    versions = [_function_version(record(images), images, ports)]
    for count in dict.fromkeys([*(images * n for n in TRIED_MULTIPLES[1:]), 1, images + 1]):
        try:
            recording = record(count)
        except Error as error:
            if count % images:
                continue  # the function itself refuses that many
            raise Error(f"{DEPENDS_ON_IMAGES}; for {count} images: {error}") from None
        versions.append(_function_version(recording, count, ports))
    _write(path, versions, {})


def _function_version(
    recording: Recording, images: int, ports: Mapping[Name, tuple[str, np.dtype]]
) -> Version:
    builder, given, inputs = Builder(), dict[Value, OnnxValue](), {}
    for argument, value in recording.inputs.items():
        name, dtype = ports[argument]
        x, inputs[name] = OnnxValue(builder, name), Port(value.shape, dtype)
        given[value] = x if value.kind == "f" else x.cast(FLOAT)
    forms, outputs = {}, {}
    results = zip(recording.results, lowered(recording.results, given, builder), strict=True)
    for name, (value, form) in zip(_output_names(len(recording.results)), results, strict=True):
        forms[name] = form if value.kind == "f" else form.cast(INT64 if value.kind == "i" else BOOL)
        outputs[name] = Port(
            value.shape, np.dtype(np.float32) if value.kind == "f" else value.dtype
        )
    return Version(Draft.of(images, builder, forms), inputs, outputs)


def _output_names(count: int) -> list[str]:
    return ["output", *(f"output{number}" for number in range(1, count))]


def _write(path: PathLike, versions: Sequence[Version], metadata: Mapping[str, Any]) -> None:
    onnx = import_extra("onnx", "onnx", "ONNX")
    (first, *others), helper = versions, onnx.helper
    counted = next((name for name, port in first.inputs.items() if port.shape), "")
    draft = for_any_images(first.draft, [other.draft for other in others], counted)
    if sum(array.nbytes for array in draft.constants.values()) > MOST_BYTES:
        raise Error(f"{printable(path)}: an ONNX file cannot hold more than 2 GB of weights")

    def described(name: str) -> Any:
        ports = [(version.inputs | version.outputs)[name] for version in versions]
        counts = tuple(version.draft.images for version in versions)
        sides = [
            lengths[0] if len(set(lengths)) == 1 else "N" if lengths == counts else None
            for lengths in zip(*(port.shape for port in ports), strict=True)
        ]
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(ports[0].dtype), sides
        )

    body = helper.make_graph(
        [
            helper.make_node(n.kind, n.inputs, [n.output], n.output, **n.attributes)
            for n in draft.nodes
        ],
        "nnet",
        list(map(described, first.inputs)),
        list(map(described, first.outputs)),
        [
            onnx.numpy_helper.from_array(np.asarray(array), name)
            for name, array in draft.constants.items()
        ],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        body, opset_imports=opsets, ir_version=IR_VERSION, producer_name="nnet"
    )
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    with replacing(path) as temporary:
        temporary.write_bytes(model.SerializeToString())
