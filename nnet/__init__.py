"""nnet trains convolutional networks on a CPU, from Darknet-style cfg files."""

from nnet import data, layers
from nnet.errors import Error, InputWarning, Interrupted, TrainingError
from nnet.layers.base import Layer, register
from nnet.layers.gradcheck import gradcheck
from nnet.layers.parameter import Parameter
from nnet.loading import load
from nnet.network import Network
from nnet.training.trainer import train

__version__ = "0.1.0"

__all__ = [
    "Error",
    "InputWarning",
    "Interrupted",
    "Layer",
    "Network",
    "Parameter",
    "TrainingError",
    "data",
    "gradcheck",
    "layers",
    "load",
    "register",
    "train",
]
