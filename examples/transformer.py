"""A vision transformer, written as a forward pass and trained by nnet.train."""

from typing import Any

import numpy as np

import nnet
from nnet import ops
from nnet.layers import Attention, Conv, LayerNorm, Linear, Softmax

WIDTH, HEADS, DEPTH = 64, 4, 4


@nnet.register("block")  # so that a checkpoint can name it
class Block(nnet.Layer):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1, self.attend, self.norm2 = LayerNorm(), Attention(heads), LayerNorm()
        self.grow, self.shrink = Linear(2 * width), Linear(width)

    def call(self, x: Any) -> Any:
        x = x + self.attend(self.norm1(x))
        return x + self.shrink(ops.gelu(self.grow(self.norm2(x))))


@nnet.register("places")
class Places(nnet.Layer):
    """Adds a learned vector to each token, which tells it where it lies."""

    def build(self, rng: np.random.Generator, shape: tuple[int, ...]) -> None:
        self.places = nnet.Parameter(rng.normal(0, 0.2, shape[1:]))

    def call(self, x: Any) -> Any:
        return x + self.places


def model(x: Any) -> Any:
    x = Places()(Conv(WIDTH, size=4, stride=4)(x).reshape(x.shape[0], -1, WIDTH))
    for _ in range(DEPTH):
        x = Block(WIDTH, HEADS)(x)
    return Softmax()(Linear(10)(LayerNorm()(x).mean(axis=1)))


recipe = {"optimizer": "adamw", "learning_rate": 0.003, "decay": 0.05, "policy": "onecycle"}
net = nnet.build(model, (28, 28, 1), settings=recipe | {"batch": 64, "epochs": 12, "flip": 1})
history: list[nnet.Progress] = []
nnet.train(net, "fashion-sample", callbacks=[history.append])
print(f"accuracy {(history[-1].metrics or {})['top1']:.3f}")
