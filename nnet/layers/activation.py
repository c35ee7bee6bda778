"""Activation functions as a layer."""

from functools import partial

from nnet._support.arrays import Shape
from nnet._support.errors import Error, printable, suggest
from nnet.ir import operations as op
from nnet.ir.activations import ACTIVATIONS
from nnet.ir.exported import Value
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.darknet.channel_shares import (
    ACROSS_CHANNELS,
    across_channels,
    across_channels_gradient,
)
from nnet.layers.layer import BuiltIn, register


@register("activation")
class Activation(BuiltIn):
    """A function of each element, by its name in a cfg: "relu", "leaky", "mish" and so on."""

    backward_reads_output = True

    def __init__(self, activation: str = "linear") -> None:
        super().__init__()
        if activation not in (known := (*ACTIVATIONS, *ACROSS_CHANNELS)):
            name = str(activation)
            raise Error(f"unknown activation '{printable(name)}'; {suggest(name, known)}")
        self.activation = activation

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        if self.activation in ACROSS_CHANNELS:
            y = recorder.call(partial(across_channels, self.activation), [x], x.shape)
            gradient = partial(across_channels_gradient, self.activation)
            return y, lambda dy: (recorder.call(gradient, [x, dy], x.shape),)
        y = recorder.pointwise(x, op.Stage(activation=self.activation))
        # The next layer keeps y anyway, so where y tells the slope, x need not be kept.
        gate = op.Affine(y if ACTIVATIONS[self.activation].slope_from_output else x)
        stage = op.Stage(activation=self.activation, gate=gate)
        return y, lambda dy: (recorder.pointwise(dy, stage),)

    def export(self, shapes: list[Shape], x: Value) -> Value:
        onnx_form = ACROSS_CHANNELS.get(self.activation) or ACTIVATIONS[self.activation].onnx
        return onnx_form(x)
