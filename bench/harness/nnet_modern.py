"""nnet as a contestant, on the modern networks."""

from collections.abc import Callable
from typing import Any

import numpy as np

import nnet
from bench.workloads import shapes
from bench.workloads.modern import MODELS


def random_batch(job: shapes.Job) -> tuple[Any, Any]:
    rng, sides = np.random.default_rng(0), (job.side, job.side)
    labels = rng.integers(job.classes, size=(job.batch, *sides * job.labels_each_pixel))
    return rng.random((job.batch, *sides, 3), np.float32), labels


def model_and_loss(name: str, threads: int, precision: str = "float32") -> tuple[nnet.Layer, Any]:
    model = MODELS[name](shapes.JOBS[name].classes)

    @nnet.compile(threads=threads, precision=precision)
    def loss_of(images: Any, labels: Any) -> Any:
        return nnet.losses.cross_entropy(model(images), labels).mean()

    return model, loss_of


def training_step(name: str, threads: int, precision: str = "float32") -> Callable[[], object]:
    (model, loss_of), batch = (
        model_and_loss(name, threads, precision),
        random_batch(shapes.JOBS[name]),
    )
    optimizer = nnet.optim.AdamW(model, shapes.LEARNING_RATE, decay=shapes.DECAY)

    def step() -> float:
        optimizer.zero_grad()
        loss = loss_of.backprop(*batch)
        optimizer.step()
        return loss

    return step
