"""Writes a network for inference as ONNX, with channels first and any number of images."""

import json
from collections.abc import Mapping
from typing import Any

from nnet._support.arrays import Shape
from nnet._support.errors import Error, import_extra, located, printable
from nnet._support.files import PathLike, replacing
from nnet.ir.exported import Builder, Value
from nnet.ir.parameter import value_of
from nnet.layers.base import Recorded
from nnet.layers.layer import Layer
from nnet.layers.loss import Loss, UserHead
from nnet.models.graph import INPUT, Graph

OPSET, IR_VERSION = 17, 8  # which every runtime since 2022 reads
MOST_BYTES = 2**31 - 2**24  # protobuf's limit, with room for the graph


def write_onnx(path: PathLike, graph: Graph, metadata: Mapping[str, Any]) -> None:
    onnx = import_extra("onnx", "onnx", "ONNX")
    if graph.normalization and graph.normalization.awaits_moments:
        raise Error("normalize=dataset has no mean and std yet; train first, or set them")
    if sum(value_of(parameter).nbytes for parameter in graph.parameters().values()) > MOST_BYTES:
        raise Error(f"{printable(path)}: an ONNX file cannot hold more than 2 GB of weights")
    builder, helper = Builder(onnx), onnx.helper
    values = {INPUT: Value(builder, "images")}
    for number, node in enumerate(graph.nodes):
        builder.scope = node.name
        shapes = [graph.shape(source) for source in node.inputs]
        with located(f"layer {node.section}"):
            values[number] = _exported(node.layer, shapes, [values[n] for n in node.inputs])

    def as_predicted(number: int) -> tuple[Value, Shape]:
        shape = graph.shape(number)
        return (values[number].transpose(0, 2, 3, 1) if len(shape) == 4 else values[number]), shape

    outputs = [as_predicted(number) for number in graph.outputs[-1:] + graph.outputs[:-1]]
    if graph.detectors:
        count = sum(graph.shape(number)[1] for number in graph.detectors)
        joined = builder.node("Concat", *(values[n] for n in graph.detectors), axis=1)
        outputs = [(joined, (1, count, 5 + graph.classes))]

    def described(name: str, shape: Shape) -> Any:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", *shape[1:]])

    names = ["output", *(f"output{number}" for number in range(1, len(outputs)))]
    for name, (value, _) in zip(names, outputs, strict=True):
        builder.nodes.append(helper.make_node("Identity", [value.name], [name]))
    shape = graph.input_shape
    body = helper.make_graph(
        builder.nodes,
        "nnet",
        [described("images", (1, shape[-1], *shape[1:-1]))],
        [described(name, shape) for name, (_, shape) in zip(names, outputs, strict=True)],
        builder.constants,
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        body, opset_imports=opsets, ir_version=IR_VERSION, producer_name="nnet"
    )
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    with replacing(path) as temporary:
        temporary.write_bytes(model.SerializeToString())


def _exported(layer: Layer, shapes: list[Shape], inputs: list[Value]) -> Value:
    if isinstance(layer, Recorded):
        return type(layer).export(layer, shapes, *inputs)
    if isinstance(layer, Loss) and UserHead(layer).passes_input_on:
        return inputs[0]
    raise Error(
        f"{layer!r} is Python code, which ONNX cannot hold; keep this network as .safetensors"
    )
