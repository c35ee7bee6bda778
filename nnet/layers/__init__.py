"""Layers, each written once for every back end. Images are (N, height, width, channels)."""

from nnet.layers.activation import Activation
from nnet.layers.base import Layer
from nnet.layers.batchnorm import BatchNorm
from nnet.layers.convolution import Connected, Conv
from nnet.layers.crop import Crop
from nnet.layers.dropout import Dropout
from nnet.layers.heads import Cost, Softmax
from nnet.layers.joins import Route, Shortcut
from nnet.layers.parameter import Parameter
from nnet.layers.pooling import AvgPool, LocalAvgPool, MaxPool, Upsample
from nnet.layers.standardize import Standardize

__all__ = [
    "Activation",
    "AvgPool",
    "BatchNorm",
    "Connected",
    "Conv",
    "Cost",
    "Crop",
    "Dropout",
    "Layer",
    "LocalAvgPool",
    "MaxPool",
    "Parameter",
    "Route",
    "Shortcut",
    "Softmax",
    "Standardize",
    "Upsample",
]
