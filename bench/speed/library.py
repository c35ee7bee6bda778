"""What research code pays: a layer on its own, and a training loop written by hand."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument

import nnet
from bench.harness.common import Json, Rounds, Threads, heading, publish, with_means
from bench.harness.nnet_side import open_cfg
from bench.harness.racing import TUNED_ALLOCATOR, Contestant, race
from nnet.backends import Cpu
from nnet.data import Loader
from nnet.learner.learner import learner_of

# Images, side and channels: ResNet's stages, and smaller work.
SHAPES = (32, 56, 64), (32, 28, 128), (32, 14, 256), (32, 7, 512), (64, 16, 64), (8, 32, 64)
CONV_COLUMNS = {
    "input": ("input", "{}"),
    "nnet_ms": ("nnet ms", "{:.2f}"),
    "torch_ms": ("PyTorch ms", "{:.2f}"),
    "ratio": ("ratio", "{:.2f}"),
}
LOOP_COLUMNS = {
    "network": ("network", "{}"),
    "train_ms": ("nnet.train ms", "{:.2f}"),
    "loop_ms": ("by hand ms", "{:.2f}"),
    "ratio": ("by hand / train", "{:.3f}"),
}
WARM_UP_STEPS, TURN_SECONDS = 3, 0.5
ENDLESS = {"max_batches": 10**6, "checkpoint_every": 10**6}  # so that train only trains


def conv_arrays(shape: list[int]) -> list[Any]:
    """The input, the output's gradient and the filters."""
    rng, (images, side, channels) = np.random.default_rng(0), shape
    shapes = [(images, side, side, channels)] * 2 + [(3, 3, channels, channels)]
    return [rng.standard_normal(each, np.float32) for each in shapes]


def lone_conv(shape: list[int]) -> Callable[[], Any]:
    (x, dy, weight), layer = conv_arrays(shape), nnet.layers.Conv(shape[2], 3, padding=1)
    layer(x)
    layer.parameters["weight"].value = weight

    def both_passes() -> Any:
        layer.zero_grad()
        y, back = layer.vjp(x)
        return y, back(dy), layer.parameters["weight"].grad

    return both_passes


def conv(threads: Threads = None, rounds: Rounds = 5, json_path: Json = None) -> None:
    """Race a 3x3 Conv with a bias, forward and backward, called on arrays."""
    backend = Cpu(threads)
    report, rows, count = heading(backend), [], backend.budget.threads
    for images, side, channels in SHAPES:
        shape = [images, side, channels]
        with tempfile.TemporaryDirectory() as folder:
            np.savez(file := Path(folder, "conv.npz"), *conv_arrays(shape), *lone_conv(shape)())
            theirs = {"file": str(file), "threads": count}
            own_threads = {"OMP_NUM_THREADS": str(count)}
            sides = {
                "nnet": Contestant("bench.speed.library:lone_conv", {"shape": shape}, own_threads),
                "torch": Contestant("bench.peers.torch_side:lone_conv", theirs, TUNED_ALLOCATOR),
            }
            times = {f"{name}_ms": 1e3 * r.seconds for name, r in race(sides, rounds).items()}
        ratio = times["torch_ms"] / times["nnet_ms"]
        rows.append({"input": f"{images}x{side}x{side}x{channels}", **times, "ratio": ratio})
    publish(report | with_means(rows), CONV_COLUMNS, json_path)


def loop(
    cfgs: Annotated[list[str] | None, Argument(help="Workloads by name, or cfg files.")] = None,
    threads: Threads = None,
    rounds: Rounds = 15,
    json_path: Json = None,
) -> None:
    """Time a step of a loop written by hand, around a compiled loss, against one of nnet.train."""
    report, rows = heading(Cpu(threads)), []
    for cfg in cfgs or ("lenet", "net", "vgg-small", "resnet18"):
        steps: dict[Callable[..., None], list[float]] = {_by_trainer: [], _by_hand: []}
        for _, way in itertools.product(range(rounds), steps):
            steps[way] += _step_seconds(way, open_cfg(cfg, ENDLESS, threads))
        train_ms, loop_ms = (1e3 * statistics.median(seconds) for seconds in steps.values())
        times = {"train_ms": train_ms, "loop_ms": loop_ms, "ratio": loop_ms / train_ms}
        rows.append({"network": cfg, **times})
    publish(report | with_means(rows), LOOP_COLUMNS, json_path)


def _step_seconds(way: Callable[..., None], network: nnet.Network) -> list[float]:
    rng, batch, ends = np.random.default_rng(0), learner_of(network).recipe.batch, list[float]()
    images = rng.integers(256, size=(4 * batch, *network.input_shape), dtype=np.uint8)

    def is_over(*_: object) -> bool:
        ends.append(time.perf_counter())
        return len(ends) > WARM_UP_STEPS + 2 and ends[-1] - ends[WARM_UP_STEPS] > TURN_SECONDS

    with Loader(
        (images, rng.integers(learner_of(network).model.classes, size=len(images))), batch
    ) as loader:
        way(network, loader, is_over)
    return np.diff(ends[WARM_UP_STEPS:]).tolist()


def _by_trainer(network: nnet.Network, loader: Loader, is_over: Callable[..., bool]) -> None:
    with tempfile.TemporaryDirectory() as out:
        nnet.train(network, loader, out, callbacks=[is_over])


def _by_hand(network: nnet.Network, loader: Loader, is_over: Callable[..., bool]) -> None:
    rule, rate = learner_of(network).recipe.rule, learner_of(network).recipe.schedule.learning_rate
    optimizer = nnet.optim.Optimizer(network, rate, rule, rule.clip_norm)

    @nnet.compile(threads=learner_of(network).model.runner.backend.threads)
    def loss_of(images: Any, labels: Any) -> Any:
        logits = network(images).reshape(len(images), -1)
        return nnet.losses.cross_entropy(logits, labels).mean()

    for batch in loader:
        optimizer.zero_grad()
        loss_of.backprop(batch.images, batch.targets)
        optimizer.step()
        if is_over():
            return
