"""Times cfg/fashion.cfg to 93%, beside PyTorch on the same recipe and on a plain one."""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import nnet
from bench.harness.common import Json, Threads, heading, publish, train_command
from bench.harness.nnet_side import describe, open_cfg
from bench.harness.racing import ROOT, TUNED_ALLOCATOR, Contestant, race
from nnet.backends import Cpu
from nnet.learner.learner import learner_of

CFG = ROOT / "cfg" / "fashion.cfg"
PLAIN_STEPS = 2340  # of vgg-small: five epochs, a plain recipe for 93%
# For the benchmarks that use the cfg's network, whose figures should not move with its recipe.
BY_SGD: dict[str, object] = {
    "precision": "float32",
    "batch": 128,
    "max_batches": 1500,
    "optimizer": "sgd",
}
BY_SGD |= {"learning_rate": 0.2, "momentum": 0.9, "nesterov": 1, "decay": 0.0005}
COLUMNS = {
    "seed": ("seed", "{}"),
    "nnet_top1": ("nnet top-1", "{:.4f}"),
    "nnet_s": ("nnet s", "{:.1f}"),
    "torch_top1": ("PyTorch top-1", "{:.4f}"),
    "torch_s": ("PyTorch s", "{:.1f}"),
    "plain_s": ("plain recipe s", "{:.0f}"),
    "ratio": ("times sooner", "{:.1f}"),
}


def fashion(
    data: Annotated[Path | None, Option(help="Fashion-MNIST's folder. Default: the cfg's.")] = None,
    seeds: int = 3,
    threads: Threads = None,
    json_path: Json = None,
) -> None:
    """Time the train command to 93% on Fashion-MNIST, and PyTorch on the same recipe.

    nnet's time is the whole command's. PyTorch's is that of its training loop and one validation.
    """
    backend, network = Cpu(threads), nnet.load(CFG)
    report, location = heading(backend), str(data or learner_of(network).named_data)
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as plain:
        _write_recipe(network, location, Path(folder))
        Path(plain, "network.json").write_text(json.dumps(describe(open_cfg("vgg-small", {}))))
        count = backend.budget.threads
        step = {"folder": plain, "threads": count, "mode": "eager"}
        stepper = {
            "plain": Contestant("bench.peers.torch_side:training_step", step, TUNED_ALLOCATOR)
        }
        for seed in range(seeds):
            options = ["--data", location, f"--seed={seed}", f"--threads={count}"]
            top1, seconds = train_command([str(CFG), *options])
            row = {"seed": seed, "nnet_top1": top1, "nnet_s": seconds}
            recipe = {"folder": folder, "threads": count, "seed": seed}
            row |= Contestant(
                "bench.peers.torch_side:train_recipe", recipe, TUNED_ALLOCATOR
            ).answer()
            row["plain_s"] = PLAIN_STEPS * race(stepper, 5)["plain"].seconds
            rows.append(row | {"ratio": row["plain_s"] / row["nnet_s"]})
    mean = {key: statistics.mean(row[key] for row in rows) for key in rows[0]} | {"seed": "mean"}
    publish(report | {"rows": [*rows, mean]}, COLUMNS, json_path)


def _write_recipe(network: nnet.Network, location: str, folder: Path) -> None:
    dataset: Any = nnet.data.open_data(location)
    recipe = learner_of(network).recipe
    if set(recipe.data.augment.active) - {"flip"}:
        raise SystemExit("the PyTorch peer augments by flips only")
    length = recipe.length(len(dataset.train))
    rates = [recipe.schedule.rate(step + 1, length, 0) for step in range(length)]
    description = describe(network) | {"rates": rates, "flip": "flip" in recipe.data.augment.active}
    (folder / "network.json").write_text(json.dumps(description))
    train, test = dataset.train, dataset.valid
    np.savez(folder / "data.npz", train.images, train.labels, test.images, test.labels)
