"""What every contestant that predicts shares. This imports neither nnet nor any peer."""

import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.racing import memory_bytes

# Against the spread of float32's results. Random weights magnify errors far more than trained ones
# do, so the wider limits only show that the right network ran.
LARGEST_ERRORS = {"float32": 1e-3, "mixed": 0.5, "int8": 0.9}


def checked(
    predict: Callable[[np.ndarray], Sequence[np.ndarray]],
    folder: str,
    precision: str,
    channels_first: bool = True,
) -> Callable[[], object]:
    """Each side gets its input in its own layout, and must give nnet's answer in float32."""
    with np.load(Path(folder, "expected.npz")) as arrays:
        x, expected = arrays["x"], arrays["y"]
    x = np.ascontiguousarray(x.transpose(0, 3, 1, 2)) if channels_first else x
    outputs = [np.moveaxis(y, 1, -1) if channels_first else y for y in predict(x)]
    found = np.concatenate([y.ravel() for y in outputs])
    error = np.sqrt(np.mean(np.square(found - expected))) / expected.std()
    if not error <= LARGEST_ERRORS[precision]:
        raise SystemExit(f"in {precision}, the results are off by {error:.1e} of their spread")
    return lambda: predict(x)


def resident_growth(library: str, factory: str, arguments: dict[str, Any]) -> int:
    """The bytes that loading a model and predicting add to a process that has its library."""
    module, function = factory.split(":")
    importlib.import_module(library)
    make = getattr(importlib.import_module(module), function)
    before = memory_bytes("VmRSS")
    predict = make(**arguments)
    predict()
    return memory_bytes("VmRSS") - before
