"""A ResNet in PyTorch, from the names in its file and not from a cfg."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from bench.peers.torch_bfloat16 import SumInFloat32


def _forward(state: dict[str, torch.Tensor], file: str, convolve: Any, training: bool) -> Any:
    def layer(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        weight = state[f"{conv}.weight"]
        mean, variance, scale, bias = (
            state[f"{norm}.{k}"] for k in ("running_mean", "running_var", "weight", "bias")
        )
        return F.batch_norm(
            convolve(x, weight, None, stride, weight.shape[-1] // 2),
            mean,
            variance,
            scale,
            bias,
            training,
        )

    x = (np.load(file) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    x = torch.from_numpy(x).float().movedim(-1, 1)
    x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted({key[: len("layer1.0")] for key in state if key.startswith("layer")}):
        count = 3 if f"{block}.conv3.weight" in state else 2
        y, stride = x, 2 if block.endswith("0") and block != "layer1.0" else 1
        for n in range(1, count + 1):
            y = layer(y, f"{block}.conv{n}", f"{block}.bn{n}", stride if n == count - 1 else 1)
            y = y.relu() if n < count else y
        if f"{block}.downsample.0.weight" in state:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


def write_layers(weights: str, file: str, folder: str) -> list[dict[str, Any]]:
    """Saves each convolution's operands in a training step, and its three results in float64.
    Returns each one's name and stride, and the errors of those results in bfloat16."""
    state, calls = load_file(weights), []
    names = {id(weight): name.removesuffix(".weight") for name, weight in state.items()}

    def convolve(x: torch.Tensor, weight: torch.Tensor, _: None, *window: int) -> torch.Tensor:
        y = F.conv2d(x.requires_grad_(), weight, None, *window)
        y.retain_grad()
        calls.append((x, weight, y, window))
        return y

    scores = _forward(state, file, convolve, training=True)
    F.cross_entropy(scores, scores.argmax(1), label_smoothing=0.1).backward()
    layers = []
    for x, weight, y, window in calls:
        operands = x.detach(), weight, y.grad
        exact = _three_passes([operand.double() for operand in operands], window)
        with SumInFloat32():
            narrow = _three_passes([operand.bfloat16() for operand in operands], window)
        orders = (
            (0, 2, 3, 1),
            (2, 3, 1, 0),
            (0, 2, 3, 1),
            (0, 2, 3, 1),
            (0, 2, 3, 1),
            (2, 3, 1, 0),
        )
        arrays = [
            a.permute(order).numpy() for a, order in zip((*operands, *exact), orders, strict=True)
        ]
        np.savez(Path(folder, f"{names[id(weight)]}.npz"), *arrays)
        errors = [((a - b).norm() / b.norm()).item() for a, b in zip(narrow, exact, strict=True)]
        layers.append({"name": names[id(weight)], "stride": window[0], "errors": errors})
    return layers


def _three_passes(operands: list[torch.Tensor], window: tuple[int, ...]) -> list[torch.Tensor]:
    x, weight, dy = operands
    y = F.conv2d(x.requires_grad_(), weight.requires_grad_(), None, *window)
    return [y.detach(), *torch.autograd.grad(y, (x, weight), dy)]
