"""The cfg of a network that was built in Python. It holds the recipe, and names the layers so that
keys and messages can refer to them, but the network cannot be made from it."""

from collections.abc import Sequence

from nnet._support.arrays import Shape
from nnet._support.errors import printable
from nnet.formats.cfg.syntax import Cfg, flag
from nnet.layers import Layer

SETTLED = ("height", "width", "channels", "inputs", "normalize", "mean", "std", "layer", "python")


def outline(shape: Shape, layers: Sequence[Layer], inputs: Sequence[Sequence[int]]) -> Cfg:
    """`inputs` has the numbers of the layers that each reads, with -1 for the image."""
    keys = ("height", "width", "channels") if len(shape) == 3 else ("inputs",)
    lines = ["[net]", "python=1", *(f"{k}={side}" for k, side in zip(keys, shape, strict=True))]
    for layer, sources in zip(layers, inputs, strict=True):
        lines += ["", f"[{layer.kind or type(layer).__name__}]", f"layer={printable(repr(layer))}"]
        lines.append(f"inputs={','.join(map(str, sources))}")
    return Cfg("\n".join(lines) + "\n", "network")


def is_outline(cfg: Cfg) -> bool:
    return "python" in cfg.net.entries and cfg.net.get("python", flag, False)


def settle(cfg: Cfg) -> None:
    """Counts as read the keys that describe the graph, unless someone is trying to change them."""
    for section in cfg.sections:
        section.asked.update(key for key in SETTLED if not section.is_overridden(key))
