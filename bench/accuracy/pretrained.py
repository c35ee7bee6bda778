"""Pretrained ResNets: their agreement with PyTorch, and what fine-tuning gains."""

import statistics
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image
from typer import Argument, Option

import nnet
from bench.harness.common import Json, heading, publish, train_command
from bench.harness.racing import Contestant
from nnet.backends import Cpu
from nnet.data import open_data
from nnet.learner.learner import learner_of

LARGEST_ERROR = 1e-4
VALIDATED = 1000  # images
# From scratch, also with more time and a rate that suits it.
WAYS = {
    "fine-tuned": ["--weights", "hf:timm/resnet18.a1_in1k"],
    "fine-tuned, --freeze backbone": ["--weights", "hf:timm/resnet18.a1_in1k", "--freeze=backbone"],
    "from scratch": [],
    "from scratch, 40 epochs": ["--set=epochs=40", "--set=learning_rate=0.001"],
}


def pretrained(
    photographs: Annotated[list[Path], Argument(help="Any images.")], json_path: Json = None
) -> None:
    """Compare the logits of timm's ResNets with those of PyTorch on the same file."""
    from huggingface_hub import hf_hub_download

    report, rows = heading(Cpu()), []
    for name in ("resnet18", "resnet50"):
        repository = f"timm/{name}.a1_in1k"
        network = nnet.load(name, f"hf:{repository}")
        images = learner_of(network).model.as_inputs(photographs)[0]
        with tempfile.TemporaryDirectory() as folder:
            np.save(file := Path(folder, "images.npy"), images)
            given = {"weights": hf_hub_download(repository, "model.safetensors"), "file": str(file)}
            theirs = np.array(Contestant("bench.peers.torch_resnet:logits", given).answer())
        error = float(np.abs(network.predict(images, -2).reshape(theirs.shape) - theirs).max())
        if not error <= LARGEST_ERROR:
            raise SystemExit(f"{name}: a logit differs from PyTorch's by {error:.1e}")
        rows.append({"network": name, "error": error})
    columns = {"network": ("network", "{}"), "error": ("largest error of a logit", "{:.1e}")}
    publish(report | {"rows": rows}, columns, json_path)


def finetune(
    data: Annotated[str, Option(help="Classes of small images, in arrays.")] = "fashion-sample",
    images: Annotated[int, Option(help="To train on.")] = 300,
    seeds: int = 3,
    json_path: Json = None,
) -> None:
    """Train resnet18 on a folder of a few images, with and without pretrained weights."""
    report, rows = heading(Cpu()), []
    with tempfile.TemporaryDirectory() as folder:
        dataset = open_data(data)
        _write_classes(Path(folder, "train"), dataset.train, images)
        _write_classes(Path(folder, "valid"), dataset.valid, VALIDATED)
        for way, options in WAYS.items():
            scores, seconds = zip(*(_train(folder, options, s) for s in range(seeds)), strict=True)
            spread = {"top1": statistics.mean(scores), "low": min(scores), "high": max(scores)}
            rows.append({"way": way, **spread, "seconds": statistics.mean(seconds)})
    columns = {key: (key, "{:.3f}") for key in ("top1", "low", "high")}
    columns = {"way": ("", "{}"), **columns, "seconds": ("seconds", "{:.0f}")}
    publish(report | {"rows": rows}, columns, json_path)


def _write_classes(folder: Path, source: Any, count: int) -> None:
    for index in np.random.default_rng(0).permutation(len(source))[:count]:
        image, label = source[index]
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.squeeze(image)).save(folder / str(label) / f"{index}.png")


def _train(data: str, options: list[str], seed: int) -> tuple[float, float]:
    options = ["--fit-classes", *options, "--data", data, f"--seed={seed}"]
    return train_command(["resnet18", *options, "--set=valid_every=1000000", "--precision=float32"])
