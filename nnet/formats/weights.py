"""Darknet's .weights files: a short header, then bare float32 arrays in the layers' order."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np

from nnet import layers
from nnet._support.arrays import Array, assign, on_host
from nnet._support.errors import Error, file_errors, printable, warn
from nnet._support.files import PathLike, replacing
from nnet.ir.parameter import value_of
from nnet.layers.base import named_parameters
from nnet.layers.layer import RESERVED_KINDS
from nnet.models.graph import Graph, Node
from nnet.models.refit import scoring_parameters

VERSION = 0, 2, 5  # AlexeyAB's, which every Darknet since 2017 reads
WRITTEN_FLOATS = 1 << 22  # at a time
BACKBONE_NAME = re.compile(r".*\.(conv(\..*)?|[0-9]+)")


@dataclass(frozen=True)
class Header:
    size: int
    seen: int  # images
    floats: float  # that follow it
    is_from_2015: bool = False  # when a connected layer's weights lay input by input


def read_header(path: PathLike) -> Header:
    with file_errors(path, "read it"), Path(path).open("rb") as file:
        size, start = Path(path).stat().st_size, file.read(20)
    if len(start) >= 16:
        major, minor, revision = struct.unpack_from("<3I", start)
        if max(major, minor, revision) < 1000:
            length = 20 if 10 * major + minor >= 2 else 16
            return Header(length, int.from_bytes(start[12:length], "little"), (size - length) / 4)
        *recipe, seen = struct.unpack_from("<3fI", start)  # rate, momentum and decay
        if all(value == 0 or 1e-12 < value <= 1 for value in recipe) and not start.isascii():
            return Header(16, seen, (size - 16) / 4, is_from_2015=True)
    raise Error(
        f"{printable(path)}: this is not a Darknet weights file; if it was downloaded, check that "
        "it is not a web page"
    )


def floats_of(graph: Graph, norm_bias: bool = True) -> dict[int, int]:
    """For each section with weights, how many floats a file has up to its end."""
    sizes = {n: sum(a.size for a in arrays) for n, arrays in _sections(graph, norm_bias, False)}
    return dict(zip(sizes, accumulate(sizes.values()), strict=True))


def classes_in(path: PathLike, graph: Graph) -> int:
    """The classes that a file was trained on, if they can explain its size; else the graph's."""
    floats, ends = read_header(path).floats, floats_of(graph).values()
    scoring = scoring_parameters(graph).items()
    each = sum(
        value_of(p).size // len(classes) * int((classes == 0).sum()) for p, classes in scoring
    )
    if floats in ends or not each or BACKBONE_NAME.fullmatch(Path(path).name):
        return graph.classes
    more, rest = divmod(floats - max(ends), each)
    return graph.classes + int(more) * (not rest and graph.classes + more > 0)


def read_weights(path: PathLike, graph: Graph, any_backbone: bool = False) -> None:
    """Fills the graph's parameters, or leaves them all alone if the file does not fit.

    A file may end after any layer if its name says so, as darknet53.conv.74 does, or if
    `any_backbone`: otherwise it could as well be a download that broke off.
    """
    header = read_header(path)
    # pjreddie's [batchnorm] has no bias and AlexeyAB's has; only the file's size tells which.
    norm_bias = header.floats in floats_of(graph).values()
    ends = floats_of(graph, norm_bias)
    last = next((section for section, end in ends.items() if end == header.floats), None)
    is_whole = header.floats == max(ends.values(), default=0)
    if not is_whole:
        if last is None or not (any_backbone or BACKBONE_NAME.fullmatch(Path(path).name)):
            raise _misfit(path, header, graph, last)
        warn(f"{printable(path)}: loaded layers 0 to {last}; the later ones start afresh")
    with file_errors(path, "read it"), Path(path).open("rb") as file:
        file.seek(header.size)
        for section, arrays in _sections(graph, norm_bias, header.is_from_2015):
            for array in arrays if section <= (last or 0) else ():
                assign(array, np.fromfile(file, "<f4", array.size).reshape(array.shape))


def _misfit(path: PathLike, header: Header, graph: Graph, last: int | None) -> Error:
    needed, found = max(floats_of(graph).values(), default=0), header.floats
    fix = "use the cfg that the weights were made with, or fetch them again"
    if last is not None:
        fix = f"if it is meant to end after layer {last}, end its name in .conv.{last + 1}"
    elif (classes := classes_in(path, graph)) != graph.classes:
        fix = f"they seem to be for {classes} classes, which `nnet train --fit-classes` can take"
    return Error(
        f"{printable(path)}: this network needs a file of {header.size + 4 * needed:,} bytes, but "
        f"it has {header.size + 4 * found:,.0f}; {fix}"
    )


def is_in_darknet(layer: layers.Layer) -> bool:
    """Whether Darknet would compute the same from a cfg that has this layer."""
    match layer:
        case layers.Activation(activation=name):
            return name not in ("gelu_exact", "hardsigmoid", "hardswish")
        case layers.BatchNorm(eps=eps):
            return eps == layers.BatchNorm.eps
        case layers.Upsample(mode=mode):
            return mode == "nearest"
    return layer.kind in RESERVED_KINDS


def write_weights(path: PathLike, graph: Graph, seen: int, sections: int | None = None) -> None:
    """Writes the weights of all layers, or of the first so many `sections`."""
    kept = [a for n, a in _sections(graph, True, False) if sections is None or n < sections]
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(struct.pack("<3iQ", *VERSION, seen))
        for array in (array for arrays in kept for array in arrays):
            # In pieces, since a transposed copy of a large layer could exhaust the memory.
            rows = max(1, WRITTEN_FLOATS * len(array) // array.size)
            for start in range(0, len(array), rows):
                file.write(np.ascontiguousarray(on_host(array[start : start + rows]), "<f4").data)


def _sections(graph: Graph, norm_bias: bool, by_input: bool) -> Iterator[tuple[int, list[Array]]]:
    """Views of each section's parameters, in the file's order and layout."""
    stored: set[layers.Parameter] = set()
    for section, members in groupby(graph.nodes, lambda node: node.section):
        nodes = [node for node in members if any(named_parameters(node.layer))]
        parameters = {name: p for node in nodes for name, p in node.layer.parameters.items()}
        if nodes and not (parameters and stored.issuperset(parameters.values())):
            stored.update(parameters.values())
            values = {name: value_of(parameter) for name, parameter in parameters.items()}
            yield section, _arrays(graph, nodes[0], values, norm_bias, by_input)


def _arrays(
    graph: Graph, node: Node, values: dict[str, Array], norm_bias: bool, by_input: bool
) -> list[Array]:
    norm = [values[name] for name in ("scale", "mean", "variance") if name in values]
    match node.layer:
        case layers.BatchNorm():
            return [values["bias"], *norm] if norm_bias else norm
        case layers.Conv() | layers.Deconv():
            return [values["bias"], *norm, values["weight"].transpose(3, 2, 0, 1)]
        case layers.Local():
            return [values["bias"].transpose(2, 0, 1), values["weight"].transpose(0, 1, 5, 4, 2, 3)]
        case layers.Connected(outputs=outputs):
            weight = values["weight"].reshape(-1, graph.shape(node.inputs[0])[-1], outputs)
            return [values["bias"], weight.transpose((1, 0, 2) if by_input else (2, 1, 0)), *norm]
    raise Error(
        f"Darknet's weights have no place for layer {printable(node.name)}; use .safetensors"
    )
