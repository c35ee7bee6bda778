"""Darknet's .weights files: a short header, then bare float32 arrays in the layers' order."""

import struct
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from nnet import layers
from nnet.arrays import assign, on_host
from nnet.engine.graph import Graph, Node
from nnet.errors import Error, file_errors, printable
from nnet.files import PathLike, replacing
from nnet.tensor import Array

VERSION = 0, 2, 5  # AlexeyAB's, which every Darknet since 2017 reads


def read_weights(path: PathLike, graph: Graph) -> None:
    """Fills the graph's parameters, or leaves them all alone if the file does not fit."""
    with file_errors(path, "read it"), Path(path).open("rb") as file:
        size, version = Path(path).stat().st_size, np.fromfile(file, "<i4", 3)
        if len(version) < 3 or not all(0 <= part < 1000 for part in version):
            raise Error(
                f"{printable(path)}: this is not a Darknet weights file; if it was downloaded, "
                "check that it is not a web page"
            )
        header = 20 if 10 * version[0] + version[1] >= 2 else 16
        # pjreddie's [batchnorm] has no bias and AlexeyAB's has; only the file's size tells which.
        options = [list(_arrays(graph, norm_bias)) for norm_bias in (True, False)]
        sizes = [header + 4 * sum(array.size for array in arrays) for arrays in options]
        if size not in sizes:
            raise Error(
                f"{printable(path)}: this network needs a file of {sizes[0]:,} bytes, but it has "
                f"{size:,}; use the cfg that the weights were made with, or fetch them again"
            )
        file.seek(header)
        for array in options[sizes.index(size)]:
            assign(array, np.fromfile(file, "<f4", array.size).reshape(array.shape))


def write_weights(path: PathLike, graph: Graph, seen: int) -> None:
    arrays = list(_arrays(graph, norm_bias=True))
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(struct.pack("<3iQ", *VERSION, seen))
        for array in arrays:
            file.write(np.ascontiguousarray(on_host(array), "<f4").data)


def _arrays(graph: Graph, norm_bias: bool) -> Iterator[Array]:
    """Views of the parameters, in the file's order and layout."""
    stored: set[layers.Parameter] = set()
    for _, section in groupby(graph.nodes, lambda node: node.section):
        nodes = [node for node in section if any(node.layer._named_parameters())]
        parameters = {name: p for node in nodes for name, p in node.layer.parameters.items()}
        if nodes and not (parameters and stored.issuperset(parameters.values())):
            stored.update(parameters.values())
            values = {name: parameter._value for name, parameter in parameters.items()}
            yield from _section_arrays(graph, nodes[0], values, norm_bias)


def _section_arrays(
    graph: Graph, node: Node, values: dict[str, Array], norm_bias: bool
) -> list[Array]:
    norm = [values[name] for name in ("scale", "mean", "variance") if name in values]
    if isinstance(node.layer, layers.BatchNorm):
        return [values["bias"], *norm] if norm_bias else norm
    if isinstance(node.layer, layers.Conv):
        return [values["bias"], *norm, values["weight"].transpose(3, 2, 0, 1)]
    if isinstance(node.layer, layers.Connected):
        channels = graph.shape(node.inputs[0])[-1]
        weight = values["weight"].reshape(-1, channels, node.layer.outputs)
        return [values["bias"], weight.transpose(2, 1, 0), *norm]
    raise Error(
        f"Darknet's weights have no place for layer {printable(node.name)}; use .safetensors"
    )
