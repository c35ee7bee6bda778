"""A described network in PyTorch, written as a careful user of PyTorch would write it."""

import math
from collections import Counter
from functools import partial
from typing import Any

import torch
from torch.nn import functional as F

Node = dict[str, Any]

IN_PLACE: dict[str, Any] = {
    "relu": F.relu,
    "leaky": partial(F.leaky_relu, negative_slope=0.1),
    "relu6": F.relu6,
}
ACTIVATIONS = IN_PLACE | {
    "ramp": lambda x: F.relu(x) + 0.1 * x,
    "logistic": torch.sigmoid,
    "tanh": torch.tanh,
    "elu": F.elu,
    "swish": F.silu,
    "mish": F.mish,
    "gelu": partial(F.gelu, approximate="tanh"),
}


def to_torch(array: torch.Tensor) -> torch.Tensor:
    """A parameter of nnet's in PyTorch's layout, with filters channels-last."""
    if array.ndim == 4:
        return array.permute(3, 2, 0, 1).clone(memory_format=torch.channels_last)
    return array.T.contiguous() if array.ndim == 2 else array.clone()


def _image(x: torch.Tensor) -> torch.Tensor:
    return x if x.ndim == 4 else x[:, :, None, None]


class Model(torch.nn.Module):
    """Takes (N, C, H, W), and returns the input of each head."""

    def __init__(self, description: dict[str, Any], weights: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.nodes: list[Node] = description["nodes"]
        self.readers = Counter(source for node in self.nodes for source in node["inputs"])
        self.last_reader = {s: n for n, node in enumerate(self.nodes) for s in node["inputs"]}
        self.given: dict[int, torch.Tensor] = {}  # outputs of random layers, fixed for a check
        self.arrays: dict[str, torch.Tensor] = {}
        for node in self.nodes:
            if not hasattr(self, f"run_{node['kind']}"):
                raise SystemExit(f"the PyTorch peer has no [{node['kind']}]")
            for key, (name, shape) in node["parameters"].items():
                value = to_torch(weights[name]) if weights else self._initial(key, shape)
                self.arrays[name] = value.requires_grad_(key not in ("mean", "variance"))

    @staticmethod
    def _initial(key: str, shape: list[int]) -> torch.Tensor:
        if key != "weight":
            return torch.full(shape, float(key in ("scale", "variance")))
        limit = math.sqrt(2 / math.prod(shape[:-1]))
        layout = torch.channels_last if len(shape) == 4 else torch.contiguous_format
        empty = torch.empty((shape[-1], shape[-2], *shape[:-2]), memory_format=layout)
        return empty.uniform_(-limit, limit)

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        values, logits = {-1: x}, []
        for number, node in enumerate(self.nodes):
            inputs = [values[source] for source in node["inputs"]]
            for source in node["inputs"]:
                if self.last_reader[source] == number:
                    values.pop(source, None)
            values[number] = self.run(node, *inputs)
            if number in self.given:
                values[number] = self.given[number]
            if node["kind"] in ("softmax", "yolo"):
                logits.append(values[number])
        return logits

    def run(self, node: Node, *inputs: torch.Tensor) -> torch.Tensor:
        own = {key: self.arrays[name] for key, (name, _) in node["parameters"].items()}
        return getattr(self, f"run_{node['kind']}")(node, {**node["settings"], **own}, *inputs)

    def run_convolutional(self, node: Node, s: Node, x: torch.Tensor) -> torch.Tensor:
        bias = s["bias"] if "bias" in node["parameters"] else None
        geometry = s["stride"], s["padding"], s["dilation"], s["groups"]
        return F.conv2d(_image(x), s["weight"], bias, *geometry)

    def run_connected(self, node: Node, s: Node, x: torch.Tensor) -> torch.Tensor:
        bias = s["bias"] if "bias" in node["parameters"] else None
        return F.linear(_image(x).permute(0, 2, 3, 1).flatten(1), s["weight"], bias)

    def run_batchnorm(self, node: Node, s: Node, x: torch.Tensor) -> torch.Tensor:
        return F.batch_norm(x, s["mean"], s["variance"], s["scale"], s["bias"], self.training)

    def run_activation(self, node: Node, s: Node, x: torch.Tensor) -> torch.Tensor:
        (source,), name = node["inputs"], s["activation"]
        fresh = source >= 0 and self.nodes[source]["kind"] != "route"
        if name in IN_PLACE and fresh and self.readers[source] == 1:
            return IN_PLACE[name](x, inplace=True)
        return ACTIVATIONS[name](x)

    def _pooled(self, node: Node, s: Node, x: torch.Tensor, pool: Any) -> torch.Tensor:
        size, stride, lead = s["size"], s["stride"], s["padding"] // 2
        _, height, width, _ = node["shape"]
        strides = stride if isinstance(stride, list) else [stride, stride]
        sides = zip(x.shape[2:], strides, (height, width), strict=True)
        if all((side + 2 * lead - size) // step + 1 == out for side, step, out in sides):
            return pool(x, size, stride, lead)
        if pool is F.max_pool2d:
            padded = F.pad(x, (lead, s["padding"] - lead) * 2, value=-math.inf)
            return pool(padded, size, stride)
        padded, inside = (
            F.pad(v, (lead, s["padding"] - lead) * 2) for v in (x, torch.ones_like(x))
        )
        return pool(padded, size, stride, 0) / pool(inside, size, stride, 0)

    def run_maxpool(self, node: Node, s: Node, x: torch.Tensor) -> torch.Tensor:
        return self._pooled(node, s, x, F.max_pool2d)

    def run_local_avgpool(self, node: Node, s: Node, x: torch.Tensor) -> torch.Tensor:
        return self._pooled(node, s, x, partial(F.avg_pool2d, count_include_pad=False))

    def run_avgpool(self, node: Node, s: Node, x: torch.Tensor) -> torch.Tensor:
        return F.adaptive_avg_pool2d(_image(x), 1)

    def run_dropout(self, node: Node, s: Node, x: torch.Tensor) -> torch.Tensor:
        return F.dropout(x, s["probability"], self.training)

    def run_crop(self, node: Node, s: Node, x: torch.Tensor) -> torch.Tensor:
        """The centre, which costs the peer no more than a random part would."""
        top, left = (x.shape[2] - s["crop_height"]) // 2, (x.shape[3] - s["crop_width"]) // 2
        part = x[:, :, top : top + s["crop_height"], left : left + s["crop_width"]]
        part = part.contiguous(memory_format=torch.channels_last)
        return part if s["noadjust"] else 2 * part - 1

    def run_route(self, node: Node, s: Node, *xs: torch.Tensor) -> torch.Tensor:
        parts = [x.chunk(s["groups"], 1)[s["group_id"]] if s["groups"] > 1 else x for x in xs]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def run_shortcut(
        self, node: Node, s: Node, x: torch.Tensor, *others: torch.Tensor
    ) -> torch.Tensor:
        y = x if s["alpha"] == 1 else s["alpha"] * x
        for other in others:
            step = max(1, other.shape[2] // x.shape[2])
            if other.shape != x.shape:
                other = other[:, : x.shape[1], ::step, ::step][:, :, : x.shape[2], : x.shape[3]]
                other = F.pad(other, (0, 0, 0, 0, 0, x.shape[1] - other.shape[1]))
            y = torch.add(y, other, alpha=s["beta"])
        return y

    def run_upsample(self, node: Node, s: Node, x: torch.Tensor) -> torch.Tensor:
        if s["stride"] < 0:
            y = F.avg_pool2d(x, -s["stride"], divisor_override=1)
        else:
            y = F.interpolate(_image(x), scale_factor=s["stride"])
        return y if s["scale"] == 1 else y * s["scale"]

    def run_yolo(self, node: Node, s: Node, x: torch.Tensor) -> torch.Tensor:
        return x

    def run_softmax(self, node: Node, s: Node, x: torch.Tensor) -> torch.Tensor:
        return x.flatten(1)
