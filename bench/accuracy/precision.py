"""What mixed precision costs: in each layer's error, and in a trained model's score."""

import contextlib
import runpy
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import nnet
from bench.harness.common import Json, heading, publish, train_command
from bench.harness.racing import ROOT, Contestant
from nnet._support.precision import TRAINING_PRECISIONS
from nnet.backends import Cpu
from nnet.learner.learner import learner_of

PASSES = "forward", "input_gradient", "weight_gradient"


def errors(
    photographs: Annotated[
        list[Path], Argument(help="Any images; with their mirror images, a batch.")
    ],
    network: Annotated[str, Option(help="resnet18 or resnet50.")] = "resnet18",
    json_path: Json = None,
) -> None:
    """Compare each convolution of a pretrained ResNet with float64, in mixed precision and in
    PyTorch's bfloat16, on the activations and gradients of a training step."""
    from huggingface_hub import hf_hub_download

    report, rows, repository = heading(Cpu()), [], f"timm/{network}.a1_in1k"
    images = learner_of(nnet.load(network, f"hf:{repository}")).model.as_inputs(photographs)[0]
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "images.npy"), np.concatenate([images, images[:, :, ::-1]]))
        weights = hf_hub_download(repository, "model.safetensors")
        given = {"weights": weights, "file": str(file), "folder": folder}
        for layer in Contestant("bench.peers.torch_resnet:write_layers", given).answer():
            ours = _layer_errors(Path(folder, f"{layer['name']}.npz"), layer["stride"])
            row = {"layer": layer["name"]}
            for name, own, theirs in zip(PASSES, ours, layer["errors"], strict=True):
                row |= {name: 1e3 * own, f"torch_{name}": 1e3 * theirs}
            rows.append(row | {"worst": max(np.divide(ours, layer["errors"]))})
    columns = {"layer": ("errors in thousandths", "{}")}
    for name in PASSES:
        columns |= {
            name: (name.replace("_", " "), "{:.2f}"),
            f"torch_{name}": ("PyTorch", "{:.2f}"),
        }
    publish(report | {"rows": rows}, columns | {"worst": ("largest ratio", "{:.2f}")}, json_path)


def _layer_errors(file: Path, stride: int) -> list[float]:
    """Within a network, the layer's input and output and their gradients may all be kept in
    bfloat16, so each is rounded here."""
    x, weight, dy, *exact = np.load(file).values()
    size, _, _, filters = weight.shape
    conv = nnet.layers.Conv(filters, size, stride, size // 2, bias=False)
    conv.load_state_dict({"weight": weight})
    y, back = nnet.compile(conv, precision="mixed").vjp(_as_stored(x))
    found = _as_stored(y), _as_stored(back(_as_stored(dy))), conv.parameters["weight"].grad
    return [
        float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in zip(found, exact, strict=True)
    ]


def _as_stored(x: Any) -> Any:
    """The nearest bfloat16."""
    return ((np.ascontiguousarray(x).view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)


def scores(
    arguments: Annotated[
        list[str], Argument(help="Those of `nnet train`, after --; or examples/transformer.py.")
    ],
    metric: str = "top1",
    seeds: int = 3,
    json_path: Json = None,
) -> None:
    """Train in each precision with several seeds, and compare the scores of the last step."""
    report = heading(Cpu())
    runs = [
        [_train(arguments, p, seed, metric) for p in TRAINING_PRECISIONS] for seed in range(seeds)
    ]
    rows = []
    for precision, results in zip(TRAINING_PRECISIONS, zip(*runs, strict=True), strict=True):
        values, seconds = zip(*results, strict=True)
        spread = {"mean": statistics.mean(values), "low": min(values), "high": max(values)}
        rows.append({"precision": precision, **spread, "seconds": statistics.mean(seconds)})
    columns = {"precision": (metric, "{}")} | {
        key: (key, "{:.4f}") for key in ("mean", "low", "high")
    }
    publish(report | {"rows": rows}, columns | {"seconds": ("seconds", "{:.1f}")}, json_path)


def _train(arguments: list[str], precision: str, seed: int, metric: str) -> tuple[float, float]:
    if arguments[0].endswith(".py"):
        given = {"path": arguments[0], "precision": precision, "seed": seed, "metric": metric}
        return Contestant("bench.accuracy.precision:run_example", given).answer()
    return train_command([*arguments, f"--precision={precision}", f"--seed={seed}"], metric)


def run_example(path: str, precision: str, seed: int, metric: str) -> tuple[float, float]:
    """Runs an example that builds a network, and keeps its steps as `history`."""
    nnet.train = partial(nnet.train, precision=precision)
    nnet.build = partial(nnet.build, seed=seed)
    script, start = str(ROOT / path), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        history = runpy.run_path(script)["history"]
    return history[-1].metrics[metric], time.perf_counter() - start
