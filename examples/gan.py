"""A generative adversarial network: two models, two losses and two optimizers."""

from typing import Any

import numpy as np
from PIL import Image

import nnet
from nnet import ops
from nnet.data import Loader, open_data
from nnet.layers import Activation, BatchNorm, Connected, Conv, Deconv, Sequential

CODE, leaky = 32, Activation("leaky")
forger = Sequential(
    *(Deconv(64, 7), BatchNorm(), ops.relu),
    *(Deconv(32, 4, 2, 1), BatchNorm(), ops.relu),
    *(Deconv(1, 4, 2, 1), ops.sigmoid),
)
critic = Sequential(Conv(32, 4, 2, 1), leaky, Conv(64, 4, 2, 1), leaky, Connected(1))


@nnet.compile(seed=1)
def critic_loss(images: Any) -> Any:
    fakes = forger(ops.normal((len(images), 1, 1, CODE)))
    return (ops.softplus(-critic(images)) + ops.softplus(critic(fakes))).mean()


@nnet.compile(seed=2)
def forger_loss(images: Any) -> Any:
    return ops.softplus(-critic(forger(ops.normal((len(images), 1, 1, CODE))))).mean()


players = [
    (model, loss_of, nnet.optim.Adam(model, learning_rate=0.001, momentum=0.5))
    for model, loss_of in ((critic, critic_loss), (forger, forger_loss))
]
for batch in Loader(open_data("fashion-sample").train, batch=64, epochs=12):
    for model, loss_of, optimizer in players:
        optimizer.zero_grad()
        loss_of.backprop(batch.images, wrt=model)  # the other model gets no gradients
        optimizer.step()

fakes = forger(np.random.default_rng(0).standard_normal((500, 1, 1, CODE), np.float32))[..., 0]
reals = next(iter(Loader(open_data("fashion-sample").train, batch=500))).images[..., 0]
print(f"likeness of spread {np.corrcoef(fakes.std(0).ravel(), reals.std(0).ravel())[0, 1]:.3f}")
Image.fromarray((255 * np.hstack(fakes[:12])).astype(np.uint8)).save("forged.png")
