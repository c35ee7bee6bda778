"""Keeps the module names that released pickles refer to."""

import importlib
import sys

MOVED = {
    "nnet.errors": "nnet._support.errors",
    "nnet.operations": "nnet.ir.operations",
    "nnet.engine.graph": "nnet.models.graph",
    "nnet.layers.parameter": "nnet.ir.parameter",
} | {
    f"nnet.layers.{name}": f"nnet.layers.darknet.{name}"
    for name in ("crop", "detection", "local", "normalization", "region", "reorg", "yolo")
}

for old, new in MOVED.items():
    sys.modules[old] = importlib.import_module(new)
