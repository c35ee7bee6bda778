"""A variational autoencoder: a random draw in the middle of a model, and new images from noise."""

from typing import Any

import numpy as np
from PIL import Image

import nnet
from nnet import losses, ops
from nnet.data import Loader, open_data
from nnet.layers import Connected, Conv, Deconv, Linear, Sequential

CODE = 16
encoder = Sequential(Conv(32, 4, 2, 1), ops.silu, Conv(64, 4, 2, 1), ops.silu, Connected(2 * CODE))
spread = Linear(7 * 7 * 64)
enlarge = Sequential(ops.silu, Deconv(32, 4, 2, 1), ops.silu, Deconv(1, 4, 2, 1))


def decode(codes: Any) -> Any:
    return enlarge(spread(codes).reshape(-1, 7, 7, 64))


@nnet.compile
def loss_of(images: Any) -> Any:
    """The evidence lower bound of an image, negated."""
    mean, log_variance = ops.split(encoder(images), 2, axis=1)
    codes = mean + ops.exp(log_variance / 2) * ops.normal(mean.shape)
    mismatch = losses.binary_cross_entropy(decode(codes), images).sum()
    divergence = (mean**2 + ops.exp(log_variance) - log_variance - 1).sum() / 2
    return (mismatch + divergence) / len(images)


data = open_data("fashion-sample")
assert data.valid
optimizer = nnet.optim.Adam([encoder, spread, enlarge], learning_rate=0.002)
for step, batch in enumerate(Loader(data.train, batch=64, epochs=20)):
    optimizer.zero_grad()
    loss = loss_of.backprop(batch.images)
    optimizer.step()
    if step % 250 == 0:
        print(f"step {step}: loss {loss:.1f}")

print(f"unseen loss {loss_of(next(iter(Loader(data.valid, batch=500))).images):.1f}")
invented = ops.sigmoid(decode(np.random.default_rng(0).standard_normal((12, CODE), np.float32)))
Image.fromarray((255 * np.hstack(invented[..., 0])).astype(np.uint8)).save("invented.png")
