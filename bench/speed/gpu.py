"""Races a training step on a GPU against PyTorch with cuDNN."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from bench.harness.common import Json, Rounds, Settings, parse_settings, publish, with_means
from bench.harness.nnet_side import SEVEN, open_cfg
from bench.harness.racing import Contestant, race
from bench.speed.training import COLUMNS, Cfgs, check_step, write_description
from nnet.backends import backend_for
from nnet.cli.console import say
from nnet.learner.learner import learner_of
from nnet.report.profile import random_batch

DEVICE = "cuda"


def gpu(
    cfgs: Cfgs = None, settings: Settings = None, rounds: Rounds = 7, json_path: Json = None
) -> None:
    """Race a step on the first GPU against PyTorch with cuDNN, TF32 and channels_last."""
    backend, keys, rows = backend_for(DEVICE), parse_settings(settings), []
    say(backend.describe())
    for cfg in cfgs or SEVEN:
        with tempfile.TemporaryDirectory() as folder:
            flops = write_description(cfg, keys, Path(folder))
            peer = {"folder": folder, "threads": backend.threads}
            _check(cfg, keys, peer)
            sides = {
                "nnet": Contestant("bench.speed.gpu:training_step", {"cfg": cfg, "settings": keys}),
                "torch": Contestant("bench.peers.torch_side:gpu_training_step", peer),
            }
            ours, theirs = (result.seconds for result in race(sides, rounds).values())
        times = {"nnet_ms": ours * 1e3, "torch_ms": theirs * 1e3, "ratio": theirs / ours}
        rows.append({"network": Path(cfg).stem, **times, "gflops": flops / ours / 1e9})
    columns = COLUMNS | {"nnet_ms": ("nnet ms", "{:.3f}"), "torch_ms": ("PyTorch ms", "{:.3f}")}
    publish({"device": backend.describe()} | with_means(rows), columns, json_path)


def _check(cfg: str, settings: dict[str, Any], peer: dict[str, Any]) -> None:
    """The strict kernels must match PyTorch in float64, and the timed ones the strict ones."""
    with patch.dict(os.environ, NNET_TF32="0"):
        check_step(cfg, settings, peer, DEVICE)
        strict = training_step(cfg, settings)
    timed = training_step(cfg, settings)
    for _ in range(2):  # the second loss depends on the first gradient
        if not abs(timed() / strict() - 1) < 0.02:
            raise SystemExit(f"{cfg}: TF32 and strict float32 compute different steps")


def training_step(cfg: str, settings: dict[str, Any]) -> Callable[[], float]:
    """On both sides the images are on the GPU already, and a step ends by reading its loss."""
    import cupy

    network = open_cfg(cfg, settings, device=DEVICE)
    images, labels = random_batch(learner_of(network), learner_of(network).recipe.batch)
    x = cupy.asarray(images)
    return lambda: network.train_step(x, labels)
