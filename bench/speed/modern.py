"""Races an AdamW step of networks that are written in Python against tuned PyTorch."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from safetensors.numpy import save_file
from typer import Argument

from bench.harness.common import (
    Compiled,
    Json,
    Precision,
    Rounds,
    Threads,
    heading,
    publish,
    with_means,
)
from bench.harness.nnet_modern import model_and_loss, random_batch
from bench.harness.racing import TUNED_ALLOCATOR, Contestant, race
from bench.speed.training import COLUMNS, against_the_faster, is_as_exact
from bench.workloads.shapes import JOBS
from nnet import Error
from nnet._support.errors import suggest
from nnet.backends import Cpu
from nnet.cli.console import say
from nnet.layers.base import named_parameters

CHECKED_IMAGES = 4  # float64 needs the room


def modern(
    names: Annotated[list[str] | None, Argument(help=f"Default: {', '.join(JOBS)}.")] = None,
    precision: Precision = "float32",
    compiled: Compiled = False,
    threads: Threads = None,
    rounds: Rounds = 5,
    json_path: Json = None,
) -> None:
    """Race a step of a transformer, a ConvNeXt, a U-Net and a MobileNetV3 against tuned PyTorch."""
    if unknown := [name for name in names or () if name not in JOBS]:
        raise Error(f"unknown network '{unknown[0]}'; {suggest(unknown[0], JOBS)}")
    backend = Cpu(threads)
    report, rows, count = heading(backend) | {"precision": precision}, [], backend.budget.threads
    for name in names or JOBS:
        errors, job = check_gradients(name, count, precision), {"name": name, "threads": count}
        own_threads = {"OMP_NUM_THREADS": str(count)}  # for the optimizer
        own = {"nnet": precision} | ({} if precision == "float32" else {"float32": "float32"})
        ours = "bench.harness.nnet_modern:training_step"
        sides = {
            side: Contestant(ours, job | {"precision": p}, own_threads) for side, p in own.items()
        }
        for mode in ["eager", *["compiled"] * compiled]:
            peer = "bench.peers.torch_modern:training_step"
            sides[mode] = Contestant(peer, job | {"mode": mode}, TUNED_ALLOCATOR)
        rows.append({"network": name, **against_the_faster(race(sides, rounds)), "errors": errors})
    publish(report | with_means(rows), COLUMNS, json_path)


def check_gradients(name: str, threads: int, precision: str) -> Any:
    """Stops unless the loss and all gradients agree with PyTorch's in float64.

    A ReLU or a maximum that rounding flips changes them, so the limit follows PyTorch's own error.
    """
    model, loss_of = model_and_loss(name, threads, precision)
    images, labels = random_batch(JOBS[name]._replace(batch=CHECKED_IMAGES))
    loss = np.array(loss_of.backprop(images, labels))
    trained = {key: p for key, p in named_parameters(model) if p.role != "statistic"}
    with tempfile.TemporaryDirectory() as folder:
        for file, arrays in {
            "weights": {key: parameter.value for key, parameter in trained.items()},
            "gradients": {key: parameter.grad for key, parameter in trained.items()},
            "batch": {"images": images, "labels": labels, "loss": loss},
        }.items():
            save_file(arrays, Path(folder, f"{file}.safetensors"))
        peer = {
            "name": name,
            "folder": folder,
            "threads": threads,
            "is_mixed": precision == "mixed",
        }
        errors = Contestant("bench.peers.torch_modern:gradient_errors", peer).answer()
    ours, theirs = errors["nnet"]["gradient"], errors["torch"]["gradient"]
    say(f"{name}: gradients off float64 by {ours:.0e}; PyTorch's by {theirs:.0e}")
    if not is_as_exact(errors["nnet"]["loss"], ours, theirs, precision == "mixed"):
        raise SystemExit(f"{name}: nnet and PyTorch compute different gradients: {errors}")
    return errors
