"""Builds a graph from a cfg's layer sections. Darknet's defaults and quirks end here."""

import inspect
from collections.abc import Callable
from typing import Any

from nnet import layers
from nnet.engine.graph import INPUT, Graph
from nnet.errors import Error, printable, suggest
from nnet.formats.cfg.syntax import (
    Cfg,
    Section,
    flag,
    integer,
    list_of,
    number,
    one_of,
    within,
    word,
)
from nnet.layers.base import KINDS, Layer
from nnet.tensor import Shape

# Sections of Darknet's that nnet knows of, but cannot run.
UNSUPPORTED = {
    "Gaussian_yolo", "contrastive", "conv_lstm", "crnn", "deconv", "deconvolutional", "detection",
    "gru", "local", "lrn", "lstm", "normalization", "region", "reorg", "reorg3d", "rnn", "sam",
    "scale_channels", "yolo",
}  # fmt: skip

PARSERS: dict[str, Callable[[str], Any]] = {
    "int": integer,
    "float": number,
    "bool": flag,
    "str": word,
}

positive = within(integer, 1)


def build_graph(cfg: Cfg, seed: int) -> Graph:
    builder = _Builder(Graph(_input_shape(cfg.net), seed))
    if not cfg.layers:
        raise Error(f"{cfg.name}: there are no layers after [net]")
    with cfg.net.blamed():
        builder.normalization(cfg.net)
    for section in cfg.layers:
        with section.blamed():
            builder.add(section)
    return builder.graph


def _input_shape(net: Section) -> Shape:
    shape = {key: net.get(key, positive, 0) for key in ("height", "width", "channels")}
    inputs = net.get("inputs", positive, 0)
    if inputs and not any(shape.values()):
        return (inputs,)
    if missing := [key for key, value in shape.items() if not value]:
        raise Error(f"{net.place}: [net] needs the input's size; add {'= and '.join(missing)}=")
    return tuple(shape.values())


class _Builder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.ends: list[int] = []  # each section's last node
        self.last = INPUT

    def add(self, section: Section) -> None:
        special = {
            "convolutional": self.convolutional,
            "connected": self.connected,
            "maxpool": self.window_pool,
            "local_avgpool": self.window_pool,
            "route": self.route,
            "shortcut": self.shortcut,
            "cost": self.cost,
        }
        if section.kind == "standardize":
            raise Error("is no section; set normalize= in [net]")
        if section.kind not in KINDS:
            if section.kind in UNSUPPORTED:
                raise Error("is not supported")
            if section.kind == "net":
                raise Error("may stand only once, at the top")
            raise Error(f"is not a known section; {suggest(section.kind, KINDS)}")
        special.get(section.kind, self.declared)(section)
        self.ends.append(self.last)

    def normalization(self, net: Section) -> None:
        """It comes before the first section, and so takes no layer number from Darknet's."""
        mean: tuple[float, ...] = net.get("mean", list_of(number), ())
        std: tuple[float, ...] = net.get("std", list_of(number), ())
        default = "dataset" if mean or std else "none"
        kind = net.get("normalize", one_of(("none", "dataset", "image")), default)
        if kind != "none":
            layer = layers.Standardize(*((mean, std) if kind == "dataset" else ((), (), True)))
            self.last = self.graph.add(layer, [INPUT], INPUT)

    def node(self, layer: Layer, *inputs: int) -> None:
        self.last = self.graph.add(layer, inputs or [self.last], len(self.ends))

    def earlier(self, text: str) -> int:
        """A layer's number, which may count back from this one."""
        given, here = integer(text), len(self.ends)
        if not -here <= given < here:
            raise Error(f"there is no layer {given} before this one, which is layer {here}")
        return given % here

    def declared(self, section: Section) -> None:
        """A layer whose keys are its constructor's arguments."""
        settings = {}
        for name, argument in inspect.signature(KINDS[section.kind].__init__).parameters.items():
            if name in ("self", "seed"):
                continue
            declared = getattr(argument.annotation, "__name__", argument.annotation)
            parse = PARSERS.get(declared) or PARSERS.get(type(argument.default).__name__, number)
            settings[name] = section.get(name, parse, argument.default)
            if settings[name] is argument.empty:
                raise Error(f"needs a value for '{printable(name)}'")
        self.node(KINDS[section.kind](**settings))

    def activate(self, section: Section, default: str) -> None:
        name = section.get("activation", word, default)
        if name != "linear":
            self.node(layers.Activation(name))

    def strides(self, section: Section) -> tuple[int, int]:
        stride = section.get("stride", positive, 1)
        return section.get("stride_y", positive, stride), section.get("stride_x", positive, stride)

    def convolutional(self, section: Section) -> None:
        size, dilation = section.get("size", positive, 1), section.get("dilation", positive, 1)
        padding = section.get("padding", within(integer, 0), 0)
        if section.get("pad", flag, False):
            padding = size // 2
        normalized = section.get("batch_normalize", flag, False)
        conv = layers.Conv(
            section.get("filters", positive, 1),
            size,
            self.strides(section),
            padding * dilation,
            dilation,
            section.get("groups", positive, 1),
            bias=not normalized,
        )
        parts: list[Layer] = [conv, layers.BatchNorm()] if normalized else [conv]
        owner = section.get("share_index", self.earlier, -1)
        if owner >= 0:
            self.share(parts, owner)
        for part in parts:
            self.node(part)
        self.activate(section, "logistic")

    def share(self, parts: list[Layer], section: int) -> None:
        owners = [n.layer for n in self.graph.nodes if n.section == section and n.layer.parameters]

        def layout(layer: Layer) -> list[object]:
            return [type(layer), *(vars(layer).get(key) for key in ("filters", "size", "groups"))]

        if list(map(layout, owners)) != list(map(layout, parts)):
            raise Error(
                f"share_index needs layer {section} to be a convolution with the same filters, "
                "size, groups and batch_normalize"
            )
        for part, owner in zip(parts, owners, strict=True):
            part.parameters, part._built = owner.parameters, True

    def connected(self, section: Section) -> None:
        normalized = section.get("batch_normalize", flag, False)
        self.node(layers.Connected(section.get("output", positive, 1), bias=not normalized))
        if normalized:
            self.node(layers.BatchNorm())
        self.activate(section, "logistic")

    def window_pool(self, section: Section) -> None:
        size = section.get("size", positive, section.get("stride", positive, 1))
        padding = section.get("padding", within(integer, 0), size - 1)
        kind = layers.MaxPool if section.kind == "maxpool" else layers.LocalAvgPool
        self.node(kind(size, self.strides(section), padding))

    def sources(self, section: Section, key: str) -> list[int]:
        chosen: tuple[int, ...] = section.get(key, list_of(self.earlier), ())
        if not chosen:
            raise Error(f"needs to know which layers to read; add {key}=")
        return [self.ends[source] for source in chosen]

    def route(self, section: Section) -> None:
        route = layers.Route(
            section.get("groups", positive, 1), section.get("group_id", integer, 0)
        )
        self.node(route, *self.sources(section, "layers"))

    def shortcut(self, section: Section) -> None:
        shortcut = layers.Shortcut(
            section.get("alpha", number, 1.0), section.get("beta", number, 1.0)
        )
        self.node(shortcut, self.last, *self.sources(section, "from"))
        self.activate(section, "linear")

    def cost(self, section: Section) -> None:
        if self.last != INPUT and isinstance(self.graph.nodes[self.last].layer, layers.Softmax):
            section.get("type", word, "")  # the softmax is the loss already, and counts once
        else:
            self.declared(section)
