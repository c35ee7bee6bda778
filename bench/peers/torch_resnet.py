"""A ResNet in PyTorch, from the names in its file and not from a cfg."""

from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional as F


def logits(weights: str, file: str) -> Any:
    state = load_file(weights)

    def layer(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        weight = state[f"{conv}.weight"]
        moments = (state[f"{norm}.{k}"] for k in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *moments)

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
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).tolist()
