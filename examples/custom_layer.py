"""A layer of your own, as a section of a cfg.

python examples/custom_layer.py
nnet train examples/custom_layer.cfg --import examples/custom_layer.py
"""

from pathlib import Path
from typing import Any

import numpy as np

import nnet
from nnet.layers import Activation, Connected


@nnet.register("excite")
class Excite(nnet.Layer):
    """Squeeze and excitation: scales each channel by a gate that looks at the whole map."""

    def __init__(self, channels: int, hidden: int = 8) -> None:
        super().__init__()
        self.gate = [
            Connected(hidden),
            Activation("relu"),
            Connected(channels),
            Activation("logistic"),
        ]

    def forward(self, ctx: nnet.Context, x: Any) -> tuple[Any, Any]:
        gate, backs = x.mean(axis=(1, 2)), []
        for layer in self.gate:
            gate, back = layer.vjp(gate, training=ctx.training)
            backs.append(back)
        return x * gate[:, None, None], (x, gate, backs)

    def backward(self, ctx: nnet.Context, saved: Any, dy: Any) -> Any:
        x, gate, backs = saved
        dmean = (x * dy).sum(axis=(1, 2))
        for back in reversed(backs):
            dmean = back(dmean)
        return dy * gate[:, None, None] + dmean[:, None, None] / (x.shape[1] * x.shape[2])


if __name__ == "__main__":
    nnet.gradcheck(Excite(6), np.random.default_rng(0).normal(size=(2, 4, 4, 6)))
    nnet.train(
        Path(__file__).with_suffix(".cfg"),
        callbacks=[lambda at: at.metrics and print(f"accuracy {at.metrics['top1']:.3f}")],
    )
