"""The loader with a sampler of your own: a curriculum that starts with typical images."""

from typing import Any

import numpy as np

import nnet
from nnet.data import Loader, open_data

EPOCHS = 2

data = open_data("fashion-sample")
everything = next(iter(Loader(data.train, batch=len(data.train), sampler="sequential")))
images, labels = everything.images, everything.targets
means = np.stack([images[labels == label].mean(0) for label in range(10)])
easiest_first = np.argsort(np.square(images - means[labels]).sum((1, 2, 3)))


def curriculum(epoch: int) -> Any:
    """The same epoch must give the same indices, so that a run can be resumed."""
    known = easiest_first[: len(images) * min(epoch + 1, EPOCHS) // EPOCHS]
    return np.random.default_rng(epoch).choice(known, len(images))


nnet.train(
    "net",
    Loader(data.train, batch=64, sampler=curriculum),
    valid=data.valid,
    settings={"epochs": EPOCHS},
    callbacks=[lambda at: at.metrics and print(f"accuracy {at.metrics['top1']:.3f}")],
)
