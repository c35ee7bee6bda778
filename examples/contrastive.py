"""Contrastive learning without labels: two views of an image should get the same features."""

from typing import Any

import numpy as np

import nnet
from nnet import losses, ops
from nnet.data import Loader, open_data
from nnet.layers import BatchNorm, Conv, Linear, MaxPool, Sequential

stages = [
    Sequential(Conv(n, 3, padding=1), BatchNorm(), ops.relu, MaxPool()) for n in (16, 32, 128)
]
encoder = Sequential(*stages, lambda x: x.mean(axis=(1, 2)))
projector = Sequential(Linear(128), ops.relu, Linear(32))


def unit(x: Any) -> Any:
    return x / ops.sqrt((x * x).sum(axis=1, keepdims=True))


@nnet.compile
def loss_of(first: Any, second: Any, temperature: Any) -> Any:
    """Each view must pick its partner from the other views of the batch."""
    a, b = (unit(projector(encoder(views))) for views in (first, second))
    scores, partners = a @ b.transpose() / temperature, np.arange(len(a))
    return losses.cross_entropy(ops.stack([scores, scores.transpose()]), [partners] * 2).mean()


def neighbour_accuracy() -> float:
    """How often an unseen image has the label of the training image with the nearest features."""
    assert data.valid
    known, unseen = (next(iter(Loader(split, batch=2000))) for split in (data.train, data.valid))
    nearest = (unit(encoder(unseen.images)) @ unit(encoder(known.images)).T).argmax(axis=1)
    return float(np.mean(known.targets[nearest] == unseen.targets))


data, changes = open_data("fashion-sample"), {"flip": 1, "crop_area": 0.4, "exposure": 3}
print(f"untrained accuracy {neighbour_accuracy():.3f}")
optimizer = nnet.optim.AdamW([encoder, projector], learning_rate=0.003)
# The same order, with other seeds for the views.
views = (Loader(data.train, 250, None, changes, "sequential", seed, epochs=20) for seed in (1, 2))
for first, second in zip(*views, strict=True):
    optimizer.zero_grad()
    loss_of.backprop(first.images, second.images, 0.2)
    optimizer.step()
print(f"trained accuracy {neighbour_accuracy():.3f}")
