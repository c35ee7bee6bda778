"""Tuned PyTorch as a contestant. nnet is never imported here, and so costs it nothing."""

import json
import math
import os
import statistics
import time
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from bench.peers.torch_bfloat16 import SumInFloat32
from bench.peers.torch_model import Model, to_torch


def configure(threads: int, seed: int = 0) -> None:
    torch.set_flush_denormal(True)  # as nnet's kernels do; new threads inherit it
    torch.set_num_threads(threads)
    torch.manual_seed(seed)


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

    def step(self, x: torch.Tensor, labels: Any) -> float:
        if self.description["heads"]:
            return self._step_from_heads(x, labels)
        classes, parts = self.description["classes"], self.description["subdivisions"]
        # Darknet spreads the smoothing over the other classes, and PyTorch over all of them.
        smoothing = self.description["smoothing"] * classes / max(1, classes - 1)
        self.optimizer.zero_grad()
        total: Any = 0
        for images, targets in zip(x.tensor_split(parts), labels.tensor_split(parts), strict=True):
            with torch.autocast("cpu", torch.bfloat16, enabled=self.mode == "bfloat16"):
                losses = [
                    F.cross_entropy(y, targets, label_smoothing=smoothing)
                    for y in self.forward(images)
                ]
            loss = sum(losses[1:], losses[0])
            loss = loss if parts == 1 else loss * (len(images) / len(x))
            loss.backward()
            total += loss.detach()
        self._update()
        return total.item()

    def _step_from_heads(self, x: torch.Tensor, gradients: list[torch.Tensor]) -> float:
        """A detector's loss is not PyTorch's to pay for: it is given each head's gradient."""
        self.optimizer.zero_grad()
        parts = (
            tensor.tensor_split(self.description["subdivisions"]) for tensor in (x, *gradients)
        )
        for images, *own in zip(*parts, strict=True):
            with torch.autocast("cpu", torch.bfloat16, enabled=self.mode == "bfloat16"):
                outputs = self.forward(images)
            torch.autograd.backward(outputs, own)
        self._update()
        return 1.0

    def _update(self) -> None:
        if self.rule["clip_norm"]:
            torch.nn.utils.clip_grad_norm_(self.trained, self.rule["clip_norm"])
        self.optimizer.step()


def training_step(folder: str, threads: int, mode: str) -> Callable[[], object]:
    configure(threads)
    description = json.loads(Path(folder, "network.json").read_text())
    trainer = Trainer(description, Model(description), mode)
    x = torch.rand(description["batch"], *description["input"]).movedim(-1, 1)
    gradients = [
        1e-6 * torch.randn(len(x), *shape).movedim(-1, 1) for shape in description["heads"]
    ]
    labels = gradients or torch.randint(description["classes"], (len(x),))
    return lambda: trainer.step(x, labels)


def lone_conv(file: str, threads: int) -> Callable[[], object]:
    """The file has the input, the output's gradient, the filters, and then nnet's results."""
    configure(threads)
    x, dy, weight, *expected = map(torch.from_numpy, np.load(file).values())
    x, dy = x.movedim(-1, 1).requires_grad_(), dy.movedim(-1, 1)
    layer = torch.nn.Conv2d(x.shape[1], x.shape[1], 3, padding=1)
    layer.load_state_dict({"weight": weight.permute(3, 2, 0, 1), "bias": 0 * layer.bias})
    layer.to(memory_format=torch.channels_last)

    def both_passes() -> tuple[torch.Tensor, ...]:
        y = layer(x)
        dx, dweight, _ = torch.autograd.grad(y, (x, layer.weight, layer.bias), dy)
        return y.movedim(1, -1), dx.movedim(1, -1), dweight.permute(2, 3, 1, 0)

    for ours, theirs in zip(expected, both_passes(), strict=True):
        if not (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max():
            raise SystemExit("nnet's results are not PyTorch's")
    return both_passes


def distributed_seconds(folder: str, steps: int) -> float:
    """The median step of DistributedDataParallel, on the ranks that mpiexec has started."""
    configure(1)
    rank, size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
    store = Path(folder, f"store-{os.getppid()}").as_uri()
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=size)
    description = json.loads(Path(folder, "network.json").read_text())
    model = Model(description)
    trained = {k: torch.nn.Parameter(v) for k, v in model.arrays.items() if v.requires_grad}
    model.arrays |= trained
    model.trained = torch.nn.ParameterList(trained.values())
    trainer = Trainer(description, model)
    trainer.forward = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    x = torch.rand(description["batch"], *description["input"]).movedim(-1, 1)
    labels = torch.randint(description["classes"], (len(x),))
    times = timeit.repeat(lambda: trainer.step(x, labels), number=1, repeat=2 + steps)
    torch.distributed.destroy_process_group()
    return statistics.median(times[2:])


def gpu_training_step(folder: str, threads: int) -> Callable[[], object]:
    if not torch.cuda.is_available():
        raise SystemExit("this PyTorch has no CUDA; install a build that has")
    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = True
    torch.backends.cuda.matmul.allow_tf32 = True
    with torch.device("cuda"):  # only while the tensors are made, since it slows every call
        return training_step(folder, threads, "eager")


def step_errors(folder: str, threads: int, is_mixed: bool) -> dict[str, dict[str, float]]:
    """How far nnet's step, and PyTorch's in float32 or else bfloat16, are from its in float64.

    The error of the update is that of the worst parameter, relative to its own change.
    """
    configure(threads)
    description = json.loads(Path(folder, "checked.json").read_text())
    before, after, batch = (
        load_file(Path(folder, f"{n}.safetensors")) for n in ("before", "after", "batch")
    )

    def step(dtype: torch.dtype, mode: str = "eager") -> tuple[float, dict[str, torch.Tensor]]:
        model = Model(description, {name: array.to(dtype) for name, array in before.items()})
        model.given = {int(k): v.to(dtype).movedim(-1, 1) for k, v in batch.items() if k.isdigit()}
        heads = range(len(description["heads"]))
        labels = [batch[f"head.{n}"].to(dtype).movedim(-1, 1) for n in heads] or batch["labels"]
        loss = Trainer(description, model, mode).step(batch["x"].to(dtype).movedim(-1, 1), labels)
        return loss, {
            name: array.detach() for name, array in model.arrays.items() if array.requires_grad
        }

    exact_loss, exact = step(torch.float64)
    changes = {name: (array - to_torch(before[name])).norm() for name, array in exact.items()}
    floor = 1e-3 * max(changes.values())  # some gradients are zero but for rounding

    def errors(loss: float, arrays: dict[str, torch.Tensor]) -> dict[str, float]:
        relative = [(arrays[n] - exact[n]).norm() / max(changes[n], floor) for n in exact]
        off = 0 if description["heads"] else abs(loss / exact_loss - 1)
        return {"loss": off, "update": torch.stack(relative).max().item()}

    ours = {name: to_torch(after[name]) for name in exact}
    with SumInFloat32():
        theirs = step(torch.float32, "bfloat16" if is_mixed else "eager")
    found = {"nnet": errors(batch["loss"].item(), ours), "torch": errors(*theirs)}
    if "logits" in batch:
        model, x = Model(description, before), batch["x"].movedim(-1, 1)
        with torch.no_grad():
            wide = model(x)[-1]
            with SumInFloat32(), torch.autocast("cpu", torch.bfloat16):
                narrow = model(x)[-1]
        for side, logits in (("nnet", batch["logits"]), ("torch", narrow)):
            found[side]["logits"] = ((logits - wide).norm() / wide.norm()).item()
    return found


def export_onnx(folder: str, images: int) -> None:
    """A classifier gives its probabilities, and a detector the inputs of its heads."""
    description = json.loads(Path(folder, "network.json").read_text())
    model = Model(description, load_file(Path(folder, "model.safetensors"))).eval()
    model.arrays = {name: array.detach().contiguous() for name, array in model.arrays.items()}

    class Outputs(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> Any:
            return model(x) if description["heads"] else model(x)[-1].softmax(1)

    write_onnx(Outputs(), (images, *description["input"]), folder)


def write_onnx(model: torch.nn.Module, shape: tuple[int, ...], folder: str) -> None:
    x, path = torch.zeros(shape).movedim(-1, 1).contiguous(), str(Path(folder, "model.onnx"))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=False)


def layer_times(folder: str, threads: int) -> dict[int, float]:
    """For each section with filters, the seconds of its forward and backward passes alone."""
    configure(threads)
    description = json.loads(Path(folder, "network.json").read_text())
    model, batch, times = Model(description), description["batch"], {}
    for node in model.nodes:
        if "weight" not in node["parameters"]:
            continue
        (source,), weight = node["inputs"], model.arrays[node["parameters"]["weight"][0]]
        shape = description["input"] if source < 0 else model.nodes[source]["shape"][1:]
        x = torch.rand(batch, *shape).movedim(-1, 1).requires_grad_(source >= 0)
        dy, seconds = torch.rand(batch, *node["shape"][1:]).movedim(-1, 1), []
        for _ in range(7):
            start = time.perf_counter()
            torch.autograd.grad(model.run(node, x), [weight, x][: 1 + x.requires_grad], dy)
            seconds.append(time.perf_counter() - start)
        times[node["section"]] = statistics.median(seconds[2:])
    return times


def train_recipe(folder: str, threads: int, seed: int) -> dict[str, float]:
    """Trains on images that are already tensors in memory, then scores the test images."""
    configure(threads, seed)
    description = json.loads(Path(folder, "network.json").read_text())
    with np.load(Path(folder, "data.npz")) as arrays:
        images, labels, test_images, test_labels = map(torch.from_numpy, arrays.values())
    images, test_images, model = images / 255, test_images / 255, Model(description)
    trainer, batch, rates = Trainer(description, model), description["batch"], description["rates"]
    start = time.perf_counter()
    epochs = math.ceil(batch * len(rates) / len(images))
    order = torch.cat([torch.randperm(len(images)) for _ in range(epochs)])
    for rate, picks in zip(rates, order.split(batch), strict=False):
        for group in trainer.optimizer.param_groups:
            group["lr"] = rate
        x = images[picks]
        if description["flip"]:
            x = torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(2), x)
        trainer.step(x.movedim(-1, 1), labels[picks])
    with torch.inference_mode():
        found = [model.eval()(x.movedim(-1, 1))[-1].argmax(1) for x in test_images.split(256)]
    top1 = (torch.cat(found) == test_labels).double().mean().item()
    return {"torch_top1": top1, "torch_s": time.perf_counter() - start}
