"""Races each convolution and dense layer of a network against PyTorch's."""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument

from bench.harness.common import (
    Json,
    Rounds,
    Settings,
    Threads,
    heading,
    parse_settings,
    publish,
    with_means,
)
from bench.harness.nnet_side import describe, open_cfg
from bench.harness.racing import TUNED_ALLOCATOR, Contestant
from nnet.backends import Cpu
from nnet.learner.learner import learner_of
from nnet.models.summary import layer_rows

COLUMNS = {
    "layer": ("layer", "{}"),
    "kernel": ("kernel", "{}"),
    "nnet_ms": ("nnet ms", "{:.2f}"),
    "torch_ms": ("PyTorch ms", "{:.2f}"),
    "ratio": ("ratio", "{:.2f}"),
}


def layers(
    cfg: Annotated[str, Argument(help="A workload by name, or a cfg file.")] = "resnet18",
    settings: Settings = None,
    threads: Threads = None,
    rounds: Rounds = 3,
    json_path: Json = None,
) -> None:
    """Race each layer with filters, forward and backward.

    nnet's times include the batch norm, activation and sums fused into the layer; PyTorch's do not.
    """
    backend, keys = Cpu(threads), parse_settings(settings) | {"subdivisions": 1}
    report, network = heading(backend), open_cfg(cfg, keys)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "network.json").write_text(json.dumps(describe(network)))
        shared = {"threads": backend.budget.threads}
        ours = Contestant(
            "bench.harness.nnet_side:layer_times", shared | {"cfg": cfg, "settings": keys}
        )
        theirs = Contestant(
            "bench.peers.torch_side:layer_times", shared | {"folder": folder}, TUNED_ALLOCATOR
        )
        turns = [(ours.answer(), theirs.answer()) for _ in range(rounds)]
    rows = []
    for row in layer_rows(learner_of(network).model.graph):
        if (key := str(row.number)) in turns[0][0]:
            nnet_ms = 1e3 * statistics.median(times[key]["seconds"] for times, _ in turns)
            torch_ms = 1e3 * statistics.median(times[key] for _, times in turns)
            rows.append(
                {
                    "layer": f"{key} {row.kind} {row.details} to {row.output}",
                    "kernel": turns[0][0][key]["kernel"],
                    "nnet_ms": nnet_ms,
                    "torch_ms": torch_ms,
                    "ratio": torch_ms / nnet_ms,
                }
            )
    publish(report | with_means(rows), COLUMNS, json_path)
