"""Builds a graph from a cfg's layer sections. Darknet's defaults and quirks end here."""

import inspect
import re
from collections.abc import Callable
from functools import partial

from nnet import layers
from nnet._support.arrays import Shape
from nnet._support.errors import Error, Fault, printable, suggest
from nnet._support.parsers import (
    PARSERS,
    flag,
    integer,
    list_of,
    number,
    one_of,
    positive,
    within,
    word,
)
from nnet._support.settings import Section, Settings
from nnet.formats.cfg import heads
from nnet.layers import checks
from nnet.layers.base import BuiltInBase, share_parameters
from nnet.layers.layer import KINDS, Layer, is_nnets_own
from nnet.models.graph import INPUT, Graph
from nnet.tasks import TASKS

UNKNOWN_SECTION = "unknown section"  # a kind of fault
PYTHON_ONLY = (
    "function", "sequential", "patch_tokens", "token_map", "same_padding", "enlarge", "layer_scale",
    "multilabel", "regress", "segment",
)  # fmt: skip

# Sections of Darknet's that nnet knows of, but cannot run; and keys, unless they are 0 or none.
UNSUPPORTED = {
    "Gaussian_yolo", "contrastive", "conv_lstm", "crnn", "gru", "history", "implicit",
    "implicit_add", "implicit_mul", "iseg", "l2norm", "logistic", "lstm", "reorg_old", "rnn",
}  # fmt: skip
UNSUPPORTED_KEYS = (
    "antialiasing", "biases", "binary", "dontload", "dontloadscales", "extra", "flatten", "flipped",
    "maxpool_depth", "reverse", "tree", "weights", "weights_type", "xnor",
)  # fmt: skip


def build_graph(settings: Settings, seed: int) -> Graph:
    for section in settings.layers:
        _check_supported(section)
    shape = _input_shape(settings.net)
    draft, graph = (start_graph(settings.net, shape, seed, draft) for draft in (True, False))
    heads.check_widths(settings)
    if not settings.layers:
        raise Error(f"{settings.name}: there are no layers after [net]")
    for builder in (_Builder(draft, settings.net), _Builder(graph, settings.net)):
        for section in settings.layers:
            with section.blamed():
                builder.add(section)
    return graph


def start_graph(net: Section, shape: Shape, seed: int, draft: bool) -> Graph:
    """A graph with only the normalisation of its input, if any. That has no layer number."""
    graph = Graph(shape, seed, draft)
    mean: tuple[float, ...] = net.get("mean", list_of(number), ())
    std: tuple[float, ...] = net.get("std", list_of(number), ())
    default = "dataset" if mean or std else "none"
    kind = net.get("normalize", one_of(("none", "dataset", "image")), default)
    if kind != "none":
        with net.blamed():
            layer = layers.Standardize(*((mean, std) if kind == "dataset" else ((), (), True)))
            graph.add(layer, [INPUT], INPUT)
    return graph


def _check_supported(section: Section) -> None:
    is_darknets = section.kind not in KINDS or is_nnets_own(KINDS[section.kind])
    if is_darknets and section.kind in UNSUPPORTED:
        raise Error(
            Fault(section.place, f"[{section.kind}] is not supported", kind=UNKNOWN_SECTION)
        )
    for key in UNSUPPORTED_KEYS if is_darknets else ():
        if key in section.entries and section.entries[key].value not in ("0", "none"):
            raise Error(Fault(section.place_of(key), f"{key}= is not supported"))


def _input_shape(net: Section) -> Shape:
    shape = {key: net.get(key, positive, 0) for key in ("height", "width", "channels")}
    inputs = net.get("inputs", positive, 0)
    if inputs and not any(shape.values()):
        return (inputs,)
    if missing := [key for key, value in shape.items() if not value]:
        raise Error(
            Fault(net.place, "[net] needs the input's size", f"add {'= and '.join(missing)}=")
        )
    return tuple(shape.values())


def _parser_for(argument: inspect.Parameter) -> Callable[[str], object]:
    """The parser for a constructor's argument, by its annotation or else its default."""
    default, hint = argument.default, argument.annotation
    is_list = isinstance(default, tuple | list)
    example = default[0] if is_list and default else default
    hint = type(example) if hint is argument.empty else hint
    words = re.findall(r"\w+", hint if isinstance(hint, str) else inspect.formatannotation(hint))
    parse = next(
        (PARSERS[name] for name in ("float", "int", "bool", "str") if name in words), _number
    )
    return list_of(parse) if is_list or {"tuple", "list", "Sequence"} & set(words) else parse


def _number(text: str) -> float:
    return integer(text) if text.lstrip("+-").isdecimal() else number(text)


class _Builder:
    def __init__(self, graph: Graph, net: Section) -> None:
        self.graph, self.net = graph, net
        self.ends: list[int] = []  # each section's last node
        self.last = len(graph.nodes) + INPUT

    def add(self, section: Section) -> None:
        special = {
            "convolutional": self.convolutional,
            "connected": self.connected,
            "maxpool": self.window_pool,
            "local_avgpool": self.window_pool,
            "route": self.route,
            "shortcut": self.shortcut,
            "cost": self.cost,
            "deconvolutional": self.deconvolutional,
            "local": self.local,
            **dict.fromkeys(("linear", "layernorm", "groupnorm"), self.activated),
            "sam": self.gate,
            "scale_channels": self.gate,
            **dict.fromkeys(heads.DETECTORS, self.detector),
        }
        if section.kind == "standardize":
            raise Error("is no section; set normalize= in [net]")
        if section.kind in PYTHON_ONLY and is_nnets_own(KINDS[section.kind]):
            if section.kind in TASKS:
                raise Error(f"is no section; set task={section.kind} in [net]")
            raise Error("is no section, but only for networks that are built in Python")
        if section.kind not in KINDS:
            if section.kind == "net":
                raise Error("may stand only once, at the top")
            text = "is not a known section, and no module named with --import registers it"
            raise Error(
                Fault(
                    None, text, suggest(section.kind, KINDS.keys() - PYTHON_ONLY), UNKNOWN_SECTION
                )
            )
        if not issubclass(KINDS[section.kind], BuiltInBase):
            self.users(section)
        elif is_nnets_own(KINDS[section.kind]):
            special.get(section.kind, self.declared)(section)
        else:
            self.declared(section)
        self.ends.append(self.last)

    def node(self, layer: Layer, *inputs: int) -> None:
        self.last = self.graph.add(layer, inputs or [self.last], len(self.ends))

    def earlier(self, text: str) -> int:
        """A layer's number, which may count back from this one."""
        given, here = integer(text), len(self.ends)
        if not -here <= given < here:
            raise Error(f"there is no layer {given} before this one, which is layer {here}")
        return given % here

    def declared(self, section: Section, *inputs: int) -> None:
        """A layer whose keys are its constructor's arguments."""
        arguments = {}
        for name, argument in inspect.signature(KINDS[section.kind].__init__).parameters.items():
            is_open = argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
            if is_open or name in ("self", "seed"):
                continue
            arguments[name] = section.get(name, _parser_for(argument), argument.default)
            if arguments[name] is argument.empty:
                raise Error(f"needs a value for '{printable(name)}'")
        self.node(KINDS[section.kind](**arguments), *inputs)

    def users(self, section: Section) -> None:
        """Adds a user's layer. `from` gives it more inputs, as it does a shortcut."""
        others = self.sources(section, "from") if "from" in section.entries else []
        self.declared(section, self.last, *others)

    def activate(self, section: Section, default: str) -> None:
        name = section.get("activation", word, default)
        if name != "linear":
            self.node(layers.Activation(name))

    def strides(self, section: Section) -> tuple[int, int]:
        stride = section.get("stride", positive, 1)
        return section.get("stride_y", positive, stride), section.get("stride_x", positive, stride)

    def window(self, section: Section) -> tuple[int, int]:
        """Size and padding."""
        size = section.get("size", positive, 1)
        padding = section.get("padding", within(integer, 0), 0)
        return size, size // 2 if section.get("pad", flag, False) else padding

    def convolutional(self, section: Section) -> None:
        size, padding = self.window(section)
        dilation = checks.side("dilation", section.get("dilation", positive, 1))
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
        members = (node.layer for node in self.graph.nodes if node.section == section)
        owners = [layer for layer in members if not isinstance(layer, layers.Activation)]

        def layout(layer: Layer) -> list[object]:
            return [type(layer), *(vars(layer).get(key) for key in ("filters", "size", "groups"))]

        if list(map(layout, owners)) != list(map(layout, parts)):
            raise Error(
                f"share_index needs layer {section} to be a convolution with the same filters, "
                "size, groups and batch_normalize"
            )
        for part, owner in zip(parts, owners, strict=True):
            share_parameters(part, owner)

    def normalized(self, section: Section, make: Callable[..., Layer]) -> None:
        """A layer with a bias or batch norm, and its activation."""
        normalized = section.get("batch_normalize", flag, False)
        self.node(make(bias=not normalized))
        if normalized:
            self.node(layers.BatchNorm())
        self.activate(section, "logistic")

    def connected(self, section: Section) -> None:
        self.normalized(section, partial(layers.Connected, section.get("output", positive, 1)))

    def deconvolutional(self, section: Section) -> None:
        filters, stride = (section.get(key, positive, 1) for key in ("filters", "stride"))
        size, padding = self.window(section)
        self.normalized(section, partial(layers.Deconv, filters, size, stride, padding))

    def local(self, section: Section) -> None:
        filters, size, stride = (section.get(k, positive, 1) for k in ("filters", "size", "stride"))
        pad = section.get("pad", within(integer, 0), 0)
        if pad and size != 2 * pad + 1:
            raise Error(
                f"pad={pad} needs size={2 * pad + 1}; Darknet reads past the image otherwise"
            )
        self.node(layers.Local(filters, size, stride, pad))
        self.activate(section, "logistic")

    def activated(self, section: Section) -> None:
        self.declared(section)
        self.activate(section, "linear")

    def gate(self, section: Section) -> None:
        self.declared(section, self.last, *self.sources(section, "from"))
        self.activate(section, "linear")

    def detector(self, section: Section) -> None:
        image, grid = (checks.images(self.graph.shape(n))[1:3] for n in (INPUT, self.last))
        self.node(heads.detector(section, self.net, image, grid))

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
