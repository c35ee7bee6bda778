"""Activation functions as a layer."""

from nnet import operations as op
from nnet.backends.activations import ACTIVATIONS
from nnet.errors import Error, printable, suggest
from nnet.layers.base import Layer, register
from nnet.layers.recorder import Backward, Recorder
from nnet.tensor import Tensor


@register("activation")
class Activation(Layer):
    """A function of each element, by its name in a cfg: "relu", "leaky", "mish" and so on."""

    _backward_reads_output = True

    def __init__(self, activation: str = "linear") -> None:
        super().__init__()
        if activation not in ACTIVATIONS:
            name = str(activation)
            raise Error(f"unknown activation '{printable(name)}'; {suggest(name, ACTIVATIONS)}")
        self.activation = activation

    def _record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        y = recorder.pointwise(x, op.Stage(activation=self.activation))
        # The next layer keeps y anyway, so where y tells the slope, x need not be kept.
        gate = op.Affine(y if self.activation in op.SLOPE_FROM_OUTPUT else x)
        stage = op.Stage(activation=self.activation, gate=gate)
        return y, lambda dy: (recorder.pointwise(dy, stage),)
