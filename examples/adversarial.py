"""Adversarial examples: each pixel takes a small step against the gradient of the true class."""

import numpy as np

import nnet
from nnet.data import Loader, open_data

STEP = 8 / 255

net = nnet.train("net", settings={"max_batches": 100})
batch = next(iter(Loader(open_data("fashion-sample").valid or (), batch=200)))

probabilities, back = net.vjp(batch.images, training=False)
direction = np.sign(back(np.eye(10)[batch.targets]))
noise = np.random.default_rng(0).choice([-1, 1], direction.shape)

for name, change in (("clean", 0), ("random", noise), ("adversarial", -direction)):
    guesses = net.predict(np.clip(batch.images + STEP * change, 0, 1)).argmax(1)
    print(f"{name} accuracy {np.mean(guesses == batch.targets):.3f}")
