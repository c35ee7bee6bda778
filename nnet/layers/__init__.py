"""Layers, each written once for every back end. Images are (N, height, width, channels)."""

import importlib
import pkgutil

from nnet.ir.parameter import Parameter
from nnet.layers.activation import Activation
from nnet.layers.convolution import Connected, Conv, Deconv, Linear
from nnet.layers.darknet.crop import Crop
from nnet.layers.darknet.detection import Detection
from nnet.layers.darknet.local import Local
from nnet.layers.darknet.normalization import Normalization
from nnet.layers.darknet.region import Region
from nnet.layers.darknet.reorg import Reorg, Reorg3d
from nnet.layers.darknet.yolo import Yolo
from nnet.layers.dropout import Dropout, DropPath
from nnet.layers.function import Function as Function
from nnet.layers.gates import Sam, ScaleChannels
from nnet.layers.heads import Cost, Softmax
from nnet.layers.joins import Route, Shortcut
from nnet.layers.layer import Layer
from nnet.layers.norms import BatchNorm, GroupNorm, LayerNorm
from nnet.layers.pooling import AvgPool, LocalAvgPool, MaxPool, Upsample
from nnet.layers.sequential import Sequential
from nnet.layers.standardize import Standardize
from nnet.layers.tokens import Attention, Embedding

# A new file here registers its layers as cfg sections; __all__ makes one public in Python.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

__all__ = [
    "Activation",
    "Attention",
    "AvgPool",
    "BatchNorm",
    "Connected",
    "Conv",
    "Cost",
    "Crop",
    "Deconv",
    "Detection",
    "DropPath",
    "Dropout",
    "Embedding",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "Linear",
    "Local",
    "LocalAvgPool",
    "MaxPool",
    "Normalization",
    "Parameter",
    "Region",
    "Reorg",
    "Reorg3d",
    "Route",
    "Sam",
    "ScaleChannels",
    "Sequential",
    "Shortcut",
    "Softmax",
    "Standardize",
    "Upsample",
    "Yolo",
]

# Pickles then name these classes by their public place, and their files are free to move.
for _name in (*__all__, "Function"):
    globals()[_name].__module__ = __name__
