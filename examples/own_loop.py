"""A training loop written by hand, with a loss of its own: the focal loss."""

from typing import Any

import numpy as np
from scipy.special import log_softmax

import nnet
from nnet.data import Loader, open_data
from nnet.layers import Activation, BatchNorm, Connected, Conv, MaxPool


def model(x: Any) -> Any:
    for filters in (16, 32):
        x = Conv(filters, 3, padding=1, bias=False)(x)
        x = MaxPool(2)(Activation("relu")(BatchNorm()(x)))
    return Connected(10)(x)


def focal_loss(logits: Any, labels: Any, gamma: float = 2) -> tuple[float, Any]:
    """The mean of -(1 - p)^gamma log p, and its gradient by the logits."""
    logs, true = log_softmax(logits, axis=1), np.eye(logits.shape[1], dtype=bool)[labels]
    log_p, miss = logs[true], -np.expm1(logs[true])
    slope = miss**gamma - gamma * miss ** (gamma - 1) * (1 - miss) * log_p
    return -np.mean(miss**gamma * log_p), slope[:, None] * (np.exp(logs) - true) / len(labels)


data = open_data("fashion-sample")
net = nnet.build(model, (28, 28, 1))
optimizer = nnet.optim.AdamW(net, learning_rate=0.003, decay=0.01)

with Loader(data.train, batch=64, augment={"flip": 1}, epochs=2) as loader:
    for step, batch in enumerate(loader):
        run = net.forward(batch.images)
        loss, gradient = focal_loss(run.output, batch.targets)
        optimizer.zero_grad()
        run.backward(gradient)
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss:.3f}")

assert data.valid
with Loader(data.valid, batch=256, epochs=1) as loader:
    right = sum((net.predict(b.images).argmax(1) == b.targets).sum() for b in loader)
print(f"accuracy {right / len(data.valid):.3f}")
