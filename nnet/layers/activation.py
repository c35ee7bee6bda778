"""Activation functions as a layer."""

from nnet._support.errors import Error, printable, suggest
from nnet.ir.activations import ACTIVATIONS
from nnet.layers.darknet.channel_shares import ACROSS_CHANNELS
from nnet.layers.layer import BuiltIn, register
from nnet.ops.activations import activate
from nnet.ops.value import Value


@register("activation")
class Activation(BuiltIn):
    """A function of each element, by its name in a cfg: "relu", "leaky", "mish" and so on."""

    backward_reads_output, least_axes = True, 0

    def __init__(self, activation: str = "linear") -> None:
        super().__init__()
        if activation not in (known := (*ACTIVATIONS, *ACROSS_CHANNELS)):
            name = str(activation)
            raise Error(f"unknown activation '{printable(name)}'; {suggest(name, known)}")
        self.activation = activation

    def call(self, x: Value) -> Value:
        if self.activation in ACROSS_CHANNELS:
            return ACROSS_CHANNELS[self.activation](x)
        return activate(x, self.activation)
