"""Tuned PyTorch as a contestant. nnet is never imported here, and so costs it nothing."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from bench.torch_model import Model, to_torch


def configure(threads: int) -> None:
    torch.set_flush_denormal(True)  # as nnet's kernels do; new threads inherit it
    torch.set_num_threads(threads)
    torch.manual_seed(0)


class Trainer:
    def __init__(self, description: dict[str, Any], model: Model, mode: str = "eager") -> None:
        self.description, self.rule, self.mode = description, description["rule"], mode
        self.forward = torch.compile(model) if mode == "compiled" else model
        self.trained = [array for array in model.arrays.values() if array.requires_grad]
        rule = self.rule
        decayed = [a for a in self.trained if a.ndim > 1 or rule["method"] == "adam"]
        others = [a for a in self.trained if not any(a is b for b in decayed)]
        groups = [
            {"params": decayed, "weight_decay": rule["decay"]},
            {"params": others, "weight_decay": 0},
        ]
        if rule["method"] == "sgd":
            kind, options = torch.optim.SGD, {k: rule[k] for k in ("momentum", "nesterov")}
        else:
            kind = torch.optim.AdamW if rule["method"] == "adamw" else torch.optim.Adam
            options = {"betas": (rule["momentum"], rule["energy_momentum"]), "eps": rule["epsilon"]}
        self.optimizer = kind(groups, lr=description["rate"], fused=True, **options)

    def step(self, x: torch.Tensor, labels: torch.Tensor) -> float:
        classes, parts = self.description["classes"], self.description["subdivisions"]
        # Darknet spreads the smoothing over the other classes, and PyTorch over all of them.
        smoothing = self.description["smoothing"] * classes / max(1, classes - 1)
        self.optimizer.zero_grad()
        total = 0.0
        for images, targets in zip(x.tensor_split(parts), labels.tensor_split(parts), strict=True):
            with torch.autocast("cpu", torch.bfloat16, enabled=self.mode == "bfloat16"):
                losses = [
                    F.cross_entropy(y, targets, label_smoothing=smoothing)
                    for y in self.forward(images)
                ]
            loss = sum(losses[1:], losses[0])
            loss = loss if parts == 1 else loss * (len(images) / len(x))
            loss.backward()
            total += loss.item()
        if self.rule["clip_norm"]:
            torch.nn.utils.clip_grad_norm_(self.trained, self.rule["clip_norm"])
        self.optimizer.step()
        return total


def training_step(folder: str, threads: int, mode: str) -> Callable[[], object]:
    configure(threads)
    description = json.loads(Path(folder, "network.json").read_text())
    trainer = Trainer(description, Model(description), mode)
    x = torch.rand(description["batch"], *description["input"]).movedim(-1, 1)
    labels = torch.randint(description["classes"], (len(x),))
    return lambda: trainer.step(x, labels)


def step_errors(folder: str, threads: int) -> dict[str, dict[str, float]]:
    """How far nnet's step, and PyTorch's in float32, are from PyTorch's in float64.

    The error of the update is that of the worst parameter, relative to its own change.
    """
    configure(threads)
    description = json.loads(Path(folder, "checked.json").read_text())
    before, after, batch = (
        load_file(Path(folder, f"{n}.safetensors")) for n in ("before", "after", "batch")
    )

    def step(dtype: torch.dtype) -> tuple[float, dict[str, torch.Tensor]]:
        model = Model(description, {name: array.to(dtype) for name, array in before.items()})
        model.given = {int(k): v.to(dtype).movedim(-1, 1) for k, v in batch.items() if k.isdigit()}
        loss = Trainer(description, model).step(
            batch["x"].to(dtype).movedim(-1, 1), batch["labels"]
        )
        return loss, {
            name: array.detach() for name, array in model.arrays.items() if array.requires_grad
        }

    exact_loss, exact = step(torch.float64)
    changes = {name: (array - to_torch(before[name])).norm() for name, array in exact.items()}
    floor = 1e-3 * max(changes.values())  # some gradients are zero but for rounding

    def errors(loss: float, arrays: dict[str, torch.Tensor]) -> dict[str, float]:
        relative = [(arrays[n] - exact[n]).norm() / max(changes[n], floor) for n in exact]
        return {"loss": abs(loss / exact_loss - 1), "update": torch.stack(relative).max().item()}

    ours = {name: to_torch(after[name]) for name in exact}
    return {"nnet": errors(batch["loss"].item(), ours), "torch": errors(*step(torch.float32))}
