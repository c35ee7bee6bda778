"""nnet trains vision models on a CPU, from Darknet-style cfg files or from Python."""

import importlib
from typing import TYPE_CHECKING, Any

from nnet import data, layers, losses, ops, optim
from nnet._support.errors import Error, InputWarning, Interrupted, TrainingError
from nnet.compiled import compile as compile  # not in __all__, where it would hide Python's
from nnet.ir.parameter import Parameter
from nnet.layers.base import Context
from nnet.layers.gradcheck import gradcheck
from nnet.layers.layer import Layer, register
from nnet.layers.loss import Loss
from nnet.learner.old_pickles import install_old_names as _install_old_names
from nnet.models.passes import Pass
from nnet.network import Network, build, load
from nnet.training.entry import train
from nnet.training.trainer import Progress

if TYPE_CHECKING:
    from nnet.estimator import NetClassifier as NetClassifier
    from nnet.estimator import NetRegressor as NetRegressor

__version__ = "0.1.0"

__all__ = [
    "Context",
    "Error",
    "InputWarning",
    "Interrupted",
    "Layer",
    "Loss",
    "Network",
    "Parameter",
    "Pass",
    "Progress",
    "TrainingError",
    "build",
    "data",
    "gradcheck",
    "layers",
    "load",
    "losses",
    "ops",
    "optim",
    "register",
    "train",
]

_install_old_names(globals() | vars(data))


def __getattr__(name: str) -> Any:
    if name in ("NetClassifier", "NetRegressor"):  # on use, since scikit-learn is an extra
        return getattr(importlib.import_module("nnet.estimator"), name)
    raise AttributeError(f"module 'nnet' has no attribute {name!r}")
