"""The networks of bench/workloads/modern.py in PyTorch, with the same names for their parts.

Maps are channels_last, activations work in place, and attention and the optimizer are fused.
"""

import json
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from bench.peers.torch_bfloat16 import SumInFloat32
from bench.peers.torch_side import configure, write_onnx
from bench.workloads import shapes

ACTIVATIONS = {"relu": nn.ReLU, "hardswish": nn.Hardswish, "linear": nn.Identity}


def perceptron(width: int) -> nn.Sequential:
    grow, shrink = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
    return nn.Sequential(nn.LayerNorm(width), grow, nn.GELU(), shrink)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.qkv, self.out = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        return self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.attend = nn.LayerNorm(width), Attention(width, heads)
        self.think = perceptron(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(self.norm(x))
        return x + self.think(x)


class VisionTransformer(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        width, heads = shapes.VIT_WIDTH, shapes.VIT_HEADS
        tokens = 1 + (shapes.JOBS["vit"].side // shapes.PATCH) ** 2
        self.token = nn.Parameter(torch.zeros(1, width))
        self.places = nn.Parameter(torch.zeros(tokens, width))
        self.patches = nn.Conv2d(3, width, shapes.PATCH, shapes.PATCH)
        self.blocks = nn.Sequential(
            *(TransformerBlock(width, heads) for _ in range(shapes.VIT_DEPTH))
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(len(x), -1, -1), x], 1)
        return self.head(self.norm(self.blocks(x + self.places)[:, 0]))


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class ConvNeXtBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(width))
        self.mix, self.think = nn.Conv2d(width, width, 7, 1, 3, groups=width), perceptron(width)

    def forward(self, x: Tensor) -> Tensor:
        branch = self.think(self.mix(x).movedim(1, -1))
        return torch.addcmul(x.movedim(1, -1), self.gain, branch).movedim(-1, 1)


class ConvNeXt(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.body, inputs = nn.Sequential(), 3
        for width, blocks in shapes.CONVNEXT_STAGES:
            if len(self.body):
                self.body.extend([ChannelNorm(inputs), nn.Conv2d(inputs, width, 2, 2)])
            else:
                self.body.extend([nn.Conv2d(inputs, width, 4, 4), ChannelNorm(width)])
            self.body.extend([ConvNeXtBlock(width) for _ in range(blocks)])
            inputs = width
        self.norm, self.head = nn.LayerNorm(inputs), nn.Linear(inputs, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm(self.body(x).mean((2, 3))))


def two_convolutions(inputs: int, width: int) -> nn.Sequential:
    def one(channels: int) -> list[nn.Module]:
        conv = nn.Conv2d(channels, width, 3, padding=1, bias=False)
        return [conv, nn.GroupNorm(shapes.UNET_GROUPS, width), nn.SiLU()]

    return nn.Sequential(*one(inputs), *one(width))


class UNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        widths = shapes.UNET_WIDTHS
        self.down = nn.ModuleList(map(two_convolutions, (3, *widths), widths))
        pairs = zip(widths[:0:-1], widths[-2::-1], strict=True)
        self.up = nn.ModuleList(two_convolutions(below + width, width) for below, width in pairs)
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for part in self.down[:-1]:
            skips.append(part(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for part, skip in zip(self.up, reversed(skips), strict=True):
            x = part(torch.cat([F.interpolate(x, skip.shape[2:], mode="bilinear"), skip], 1))
        return self.head(x)


def normed(
    inputs: int, width: int, activation: str, size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, width, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(width), ACTIVATIONS[activation](inplace=True))


class Excite(nn.Module):
    def __init__(self, width: int, squeezed: int) -> None:
        super().__init__()
        squeeze, grow = nn.Conv2d(width, squeezed, 1), nn.Conv2d(squeezed, width, 1)
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), squeeze, nn.ReLU(inplace=True), grow, nn.Hardsigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, shape: shapes.Bottleneck) -> None:
        super().__init__()
        size, inner, outputs, squeezed, activation, stride = shape
        self.branch = nn.Sequential(
            *([normed(inputs, inner, activation)] if inner != inputs else []),
            normed(inner, inner, activation, size, stride, groups=inner),
            *([Excite(inner, squeezed)] if squeezed else []),
            normed(inner, outputs, "linear"),
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.branch(x)
        return y.add_(x) if x.shape == y.shape else y


class MobileNetV3(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        *inputs, last = [16, *(shape.outputs for shape in shapes.BOTTLENECKS)]
        blocks = map(Bottleneck, inputs, shapes.BOTTLENECKS)
        stem = normed(3, 16, "hardswish", 3, 2)
        self.body = nn.Sequential(stem, *blocks, normed(last, 960, "hardswish"))
        self.head = nn.Sequential(nn.Linear(960, 1280), nn.Hardswish(), nn.Linear(1280, classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x).mean((2, 3)))


MODELS: dict[str, Callable[[int], nn.Module]] = {
    "vit": VisionTransformer,
    "convnext": ConvNeXt,
    "unet": UNet,
    "mobilenetv3": MobileNetV3,
}


def training_step(name: str, threads: int, mode: str) -> Callable[[], object]:
    configure(threads)
    job = shapes.JOBS[name]
    model = MODELS[name](job.classes).to(memory_format=torch.channels_last)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": shapes.DECAY},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, shapes.LEARNING_RATE, fused=True)
    images = torch.rand(job.batch, job.side, job.side, 3).movedim(-1, 1)
    labels = torch.randint(job.classes, (job.batch, *[job.side] * 2 * job.labels_each_pixel))

    def loss_of(images: Tensor, labels: Tensor) -> Tensor:
        return _mean_loss(model(images), labels)

    forward = torch.compile(loss_of) if mode == "compiled" else loss_of

    def step() -> float:
        optimizer.zero_grad()
        (loss := forward(images, labels)).backward()
        optimizer.step()
        return loss.item()

    return step


def _mean_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """With the classes last, as they lie in memory, a map's logits need no copy."""
    return F.cross_entropy(logits.movedim(1, -1).flatten(0, -2), labels.flatten())


def gradient_errors(
    name: str, folder: str, threads: int, is_mixed: bool
) -> dict[str, dict[str, float]]:
    """How far nnet's loss and gradients, and PyTorch's in float32 or bfloat16, are from float64's.

    The error of the gradients is that of the worst parameter, relative to its length.
    """
    configure(threads)
    weights, ours, batch = (
        load_file(Path(folder, f"{n}.safetensors")) for n in ("weights", "gradients", "batch")
    )

    def step(dtype: torch.dtype) -> tuple[float, dict[str, Tensor]]:
        model = MODELS[name](shapes.JOBS[name].classes).to(dtype)
        views = _as_nnet_has_them(model, lambda parameter: parameter.data)
        if views.keys() != ours.keys():
            raise SystemExit(f"the two sides' parameters differ: {views.keys() ^ ours.keys()}")
        for key, view in views.items():
            view.copy_(weights[key])
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed and dtype == torch.float32):
            loss = _mean_loss(model(batch["images"].to(dtype).movedim(-1, 1)), batch["labels"])
        loss.backward()
        return loss.item(), _as_nnet_has_them(model, lambda parameter: parameter.grad)

    exact_loss, exact = step(torch.float64)
    floor = 1e-3 * max(g.norm() for g in exact.values())  # some are zero but for rounding

    def errors(loss: float, gradients: dict[str, Tensor]) -> dict[str, float]:
        relative = [(gradients[n] - g).norm() / max(g.norm(), floor) for n, g in exact.items()]
        return {"loss": abs(loss / exact_loss - 1), "gradient": torch.stack(relative).max().item()}

    with SumInFloat32():
        theirs = step(torch.float32)
    return {"nnet": errors(batch["loss"].item(), ours), "torch": errors(*theirs)}


def export_onnx(folder: str, images: int) -> None:
    name = json.loads(Path(folder, "network.json").read_text())["name"]
    job, weights = shapes.JOBS[name], load_file(Path(folder, "weights.safetensors"))
    model = MODELS[name](job.classes).eval()
    for key, view in _as_nnet_has_them(model, lambda parameter: parameter.data).items():
        view.copy_(weights[key])
    write_onnx(model, (images, job.side, job.side, 3), folder)


def _as_nnet_has_them(model: nn.Module, part: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
    """A part of each parameter, under nnet's name for it and with nnet's order of axes."""
    views = {}
    for path, parameter in model.named_parameters():
        view = part(parameter)
        if path.endswith(".weight") and view.ndim == 1:
            path = path.removesuffix("weight") + "scale"
        elif path.endswith(".weight"):
            view = view.T if view.ndim == 2 else view.permute(2, 3, 1, 0)
        views[path] = view
    return views
