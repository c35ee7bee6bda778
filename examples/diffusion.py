"""A small diffusion model: a U-Net with the time as its second input learns to remove noise."""

from itertools import pairwise
from typing import Any

import numpy as np
from PIL import Image

import nnet
from nnet import losses, ops
from nnet.data import Loader, open_data
from nnet.layers import Conv, GroupNorm, Linear, Sequential


class Block(nnet.Layer):
    def __init__(self, width: int, stride: int = 1) -> None:
        super().__init__()
        self.enter, self.timing = Conv(width, 3, stride, padding=1), Linear(width)
        self.branch = Sequential(GroupNorm(8), ops.silu, Conv(width, 3, padding=1))

    def call(self, x: Any, clock: Any) -> Any:
        x = self.enter(x)
        return x + self.branch(x + self.timing(clock))


down, up = [Block(16), Block(32, 2), Block(64, 2)], [Block(32), Block(16)]
head = Sequential(GroupNorm(8), ops.silu, Conv(1, 3, padding=1))


@nnet.compile
def velocity(x: Any, time: Any) -> Any:
    """Where x = cos(time) * image + sin(time) * noise is heading, as time runs to pi / 2."""
    clock, skips = ops.sin(time * np.geomspace(1, 50, 32, dtype=np.float32)), []
    for block in down:
        skips.append(x := block(x, clock))
    for block, skip in zip(up, skips[-2::-1], strict=True):
        x = block(ops.concatenate([ops.resize(x, skip.shape[1:3]), skip], axis=-1), clock)
    return head(x)


@nnet.compile
def loss_of(images: Any) -> Any:
    time, noise = np.pi / 2 * ops.uniform((len(images), 1, 1, 1)), ops.normal(images.shape)
    kept, lost, images = ops.cos(time), ops.sin(time), 2 * images - 1
    found = velocity(kept * images + lost * noise, time)
    return losses.squared_error(found, kept * noise - lost * images).mean()


optimizer = nnet.optim.AdamW([down, up, head], learning_rate=0.002)
for step, batch in enumerate(Loader(open_data("fashion-sample").train, batch=64, epochs=8)):
    optimizer.zero_grad()
    loss = loss_of.backprop(batch.images)
    optimizer.step()
    if step % 111 == 0:
        print(f"step {step}: loss {loss:.3f}")

x = np.random.default_rng(0).standard_normal((12, 28, 28, 1), np.float32)
for now, then in pairwise(np.linspace(np.pi / 2, 0, 50)):
    x = np.cos(now - then) * x - np.sin(now - then) * velocity(x, now)
Image.fromarray(np.hstack(127.5 * (x[..., 0].clip(-1, 1) + 1)).astype(np.uint8)).save("drawn.png")
