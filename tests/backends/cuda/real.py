"""The installed CuPy: whether it has a GPU, and what its calls really look like."""

import importlib
import inspect
import os
import re
import warnings
from functools import cache, reduce

try:
    with warnings.catch_warnings(action="ignore"):
        import cupy
        import cupyx
        import cupyx.scipy.special
except ImportError:
    cupy = cupyx = None

HAS_GPU = bool(cupy) and cupy.cuda.is_available()


if HAS_GPU and os.environ.get("NNET_TEST_NO_POOL"):  # a pool would hide overruns from memcheck
    cupy.cuda.set_allocator(None)


def find(name):
    root, path = (cupyx, name[6:]) if name.startswith("cupyx.") else (cupy, name)
    return reduce(getattr, path.split("."), root)


@cache
def signature_of(name):
    thing = find(name)
    if isinstance(thing, cupy.ufunc):
        operands = ", ".join(f"x{number}" for number in range(thing.nin))
        return _parsed(f"{operands}, out=None, *, dtype=None, casting=None")
    try:
        return inspect.signature(thing)
    except ValueError:  # Cython puts it in the docstring, with C types
        return _parsed(re.match(r"\s*[\w.]+\((.*)\)", thing.__doc__)[1])


def _parsed(parameters):
    untyped = re.sub(r"\b[\w.]+ (?=\w)", "", parameters)
    return inspect.signature(eval(f"lambda {re.sub(r'=[^,]+', '=0', untyped)}: 0"))


def has_nccl():
    with warnings.catch_warnings(action="ignore"):
        return importlib.import_module("cupy.cuda.nccl").available


def misfits(calls):
    """The calls that the real CuPy would not take."""
    found = []
    for name, count, keywords in sorted(calls):
        if name.startswith("cuda.nccl") and not has_nccl():
            continue
        try:
            signature_of(name).bind(*range(count), **dict.fromkeys(keywords))
        except (AttributeError, TypeError) as error:
            found.append(f"{name}: {error}")
    return found
