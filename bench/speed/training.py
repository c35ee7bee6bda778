"""Races a training step against tuned PyTorch."""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from safetensors.numpy import save_file
from typer import Argument, Option

from bench.harness.common import (
    Compiled,
    Json,
    Precision,
    Rounds,
    Settings,
    Threads,
    heading,
    parse_settings,
    publish,
    with_means,
)
from bench.harness.nnet_side import SEVEN, describe, head_inputs, open_cfg
from bench.harness.racing import TUNED_ALLOCATOR, Contestant, race
from nnet.backends import Cpu
from nnet.cli.console import say
from nnet.ir.costs import flops_of
from nnet.learner.learner import learner_of
from nnet.report.profile import random_batch, training_programs

COLUMNS = {
    "network": ("network", "{}"),
    "nnet_ms": ("nnet ms", "{:.1f}"),
    "torch_ms": ("PyTorch ms", "{:.1f}"),
    "torch_mode": ("mode", "{}"),
    "ratio": ("ratio", "{:.2f}"),
    "gflops": ("GFLOP/s", "{:.0f}"),
    "share_of_peak": ("of peak", "{:.0%}"),
    "nnet_mb": ("nnet MB", "{:.0f}"),
    "torch_mb": ("PyTorch MB", "{:.0f}"),
    "memory_ratio": ("memory", "{:.2f}"),
    "float32_ratio": ("vs own float32", "{:.2f}"),
    "bfloat16_ratio": ("vs bfloat16", "{:.2f}"),
    "speedup": ("vs 1 thread", "{:.2f}"),
}


Cfgs = Annotated[
    list[str] | None, Argument(help="Workloads by name, or cfg files. Default: all seven.")
]


def training(
    cfgs: Cfgs = None,
    precision: Precision = "float32",
    compiled: Compiled = False,
    bfloat16: Annotated[bool, Option("--bfloat16", help="Also time PyTorch in bfloat16.")] = False,
    scaling: Annotated[bool, Option("--scaling", help="Also time nnet on one thread.")] = False,
    settings: Settings = None,
    threads: Threads = None,
    rounds: Rounds = 5,
    json_path: Json = None,
) -> None:
    """Race a training step against tuned PyTorch, after checking that both compute the same."""
    backend, keys = Cpu(threads), parse_settings(settings) | {"precision": precision}
    report: dict[str, Any] = heading(backend) | {
        "peak_gflops": backend.peak_flops() / 1e9,
        "precision": precision,
        "rows": [],
    }
    modes = ["eager", *["compiled"] * compiled, *["bfloat16"] * bfloat16]
    for cfg in cfgs or SEVEN:
        with tempfile.TemporaryDirectory() as folder:
            ours = {"cfg": cfg, "settings": keys, "threads": backend.budget.threads}
            theirs = {"folder": folder, "threads": backend.budget.threads}
            flops = write_description(cfg, keys, Path(folder))
            errors = check_step(cfg, keys, theirs)
            contestants = {"nnet": Contestant("bench.harness.nnet_side:training_step", ours)}
            if precision != "float32":
                contestants["float32"] = Contestant(
                    "bench.harness.nnet_side:training_step",
                    ours | {"settings": keys | {"precision": "float32"}},
                )
            for mode in modes:
                arguments = theirs | {"mode": mode}
                contestants[mode] = Contestant(
                    "bench.peers.torch_side:training_step", arguments, TUNED_ALLOCATOR
                )
            if scaling:
                contestants["alone"] = Contestant(
                    "bench.harness.nnet_side:training_step", ours | {"threads": 1}
                )
            results = race(contestants, rounds)
        # The machine's own speed wanders, and its peak is the most that it ever shows.
        report["peak_gflops"] = max(report["peak_gflops"], backend.peak_flops() / 1e9)
        report["rows"].append(_row(Path(cfg).stem, flops, results) | {"errors": errors})
    for row in report["rows"]:
        row["share_of_peak"] = row["gflops"] / report["peak_gflops"]
    publish(report | with_means(report["rows"]), COLUMNS, json_path)


def write_description(cfg: str, settings: dict[str, Any], folder: Path) -> int:
    """Describes the network for the peer, and returns the arithmetic in a step."""
    network = open_cfg(cfg, settings)
    learner_of(network).check_trainable()
    (folder / "network.json").write_text(json.dumps(describe(network)))
    return sum(
        flops_of(s.operation)
        for program in training_programs(learner_of(network))
        for s in program.steps
    )


def check_step(
    cfg: str, settings: dict[str, Any], peer: dict[str, Any], device: str = "cpu"
) -> Any:
    """Stops unless one step from the same weights agrees with PyTorch's in float64.

    Deep networks amplify rounding, so the limit follows PyTorch's own error: in float32 or, for
    mixed precision, in bfloat16.
    """
    folder, kinds = (
        Path(peer["folder"]),
        {n.layer.kind for n in learner_of(open_cfg(cfg, settings)).model.graph.nodes},
    )
    # The two sides cannot draw the same random numbers: dropout is off, and crops are handed over.
    fixed = {"dropout.probability": 0} if "dropout" in kinds else {}
    fixed |= {"subdivisions": 1} if "crop" in kinds else {}
    fixed |= {"batch": 4, "subdivisions": 1} if "yolo" in kinds else {}  # float64 needs the room
    network = open_cfg(cfg, settings | fixed, device=device)
    x, labels = random_batch(learner_of(network), learner_of(network).recipe.batch)
    batch = {"x": x, "labels": labels}
    if "crop" in kinds:
        outputs = zip(
            learner_of(network).model.graph.nodes,
            learner_of(network).model.runner.inspect(x, None),
            strict=True,
        )
        batch |= {
            str(n): y.copy()
            for n, (node, (y, _)) in enumerate(outputs)
            if node.layer.kind == "crop"
        }
    if "yolo" in kinds:
        signals = learner_of(network).model.runner.inspect(
            x, learner_of(network).task.targets.encode(labels, len(x))
        )
        batch |= {f"head.{n}": np.array(signals[k][1]) for n, k in enumerate(head_inputs(network))}
    is_mixed = learner_of(network).recipe.precision == "mixed"
    if is_mixed and not kinds & {"crop", "yolo"}:
        logits = network(x, training=True)
        batch["logits"] = (logits[-1] if isinstance(logits, tuple) else logits).reshape(len(x), -1)
    (folder / "checked.json").write_text(json.dumps(describe(network)))
    network.save(folder / "before.safetensors")
    batch["loss"] = np.array(network.train_step(x, labels))
    network.save(folder / "after.safetensors")
    save_file(batch, folder / "batch.safetensors")

    errors = Contestant(
        "bench.peers.torch_side:step_errors", peer | {"is_mixed": is_mixed}
    ).answer()
    ours, theirs = errors["nnet"], errors["torch"]
    say(f"{cfg}: update off float64 by {ours['update']:.0e}; PyTorch's by {theirs['update']:.0e}")
    if "logits" in ours:  # in 16 bits, the error of the one loss varies tenfold by chance
        say(f"{cfg}: logits off by {ours['logits']:.1e}; PyTorch's by {theirs['logits']:.1e}")
        agrees = all(ours[key] < max(1e-2, 1.5 * theirs[key]) for key in ("logits", "update"))
    else:
        agrees = is_as_exact(ours["loss"], ours["update"], theirs["update"], is_mixed)
    if not agrees:
        raise SystemExit(f"{cfg}: nnet and PyTorch compute different steps: {errors}")
    return errors


def is_as_exact(loss_error: float, error: float, peer_error: float, is_mixed: bool) -> bool:
    """Whether nnet's errors in the loss and in its worst parameter are those of rounding."""
    if is_mixed:
        return loss_error < 2**-8 and error < max(1e-2, 1.5 * peer_error)
    return loss_error < 1e-4 and error < max(1e-2, 5 * peer_error)


def against_the_faster(results: dict[str, Any]) -> dict[str, Any]:
    """nnet's time and memory, against the best of each among PyTorch's modes in float32."""
    ours, peers = results["nnet"], [mode for mode in ("eager", "compiled") if mode in results]
    mode = min(peers, key=lambda mode: results[mode].seconds)
    peer_bytes = min(results[mode].peak_bytes for mode in peers)
    own = (
        {"float32_ratio": results["float32"].seconds / ours.seconds} if "float32" in results else {}
    )
    return own | {
        "nnet_ms": ours.seconds * 1e3,
        "torch_ms": results[mode].seconds * 1e3,
        "torch_mode": mode,
        "ratio": results[mode].seconds / ours.seconds,
        "nnet_mb": ours.peak_bytes / 1e6,
        "torch_mb": peer_bytes / 1e6,
        "memory_ratio": ours.peak_bytes / peer_bytes,
    }


def _row(name: str, flops: int, results: dict[str, Any]) -> dict[str, Any]:
    ours = results["nnet"]
    row = {"network": name, **against_the_faster(results), "gflops": flops / ours.seconds / 1e9}
    for key, other in (("bfloat16_ratio", "bfloat16"), ("speedup", "alone")):
        if other in results:
            row[key] = results[other].seconds / ours.seconds
    return row
