"""Small checks of every kind of kernel, for a processor that is too slow for the tests.

`prepare FILE` saves what each should give, and prints the files that Python needed. `check FILE`
compares the kernels of the best instruction set with that. tools/emulate.sh runs both.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnet import layers, ops
from nnet.backends import Cpu, Reference
from nnet.backends.base import Backend
from nnet.backends.cpu import chains
from nnet.backends.cpu.methods import WINOGRAD
from nnet.compiled import Compiled
from nnet.engine import narrow
from nnet.engine.compiler import Compiler
from nnet.ir.activations import ACTIVATIONS
from nnet.layers.base import named_parameters
from nnet.models.graph import Graph
from nnet.models.runner import Runner

LIMITS = {"float32": 2e-5, "mixed": 8e-3}
PREDICTION_LIMITS = LIMITS | {"int8": 4e-2}
Case = tuple[str, Callable[[], Any], Any, str | None]  # name, model, input and algorithm


def cases() -> Iterator[Case]:
    def normal(*shape: int) -> Any:
        return np.random.default_rng(0).standard_normal(shape, np.float32)

    for inputs, filters, size, stride, groups in [
        (3, 20, 7, 2, 1), (1, 5, 3, 1, 1), (17, 70, 3, 2, 1), (48, 33, 1, 2, 1), (64, 64, 1, 1, 1),
        (601, 50, 1, 1, 1), (48, 48, 2, 1, 2), (40, 40, 3, 1, 40),
    ]:  # fmt: skip
        conv = partial(layers.Conv, filters, size, stride, size // 2, groups=groups, seed=1)
        yield f"direct {inputs} {filters} {size}/{stride}", conv, normal(2, 7, 9, inputs), "direct"
    for name, (_, size) in WINOGRAD.items():
        for inputs, filters in ((5, 70), (133, 17), (32, 48)):
            conv = partial(layers.Conv, filters, size, 1, size // 2, seed=1)
            yield f"{name} {inputs} {filters}", conv, normal(2, 7, 9, inputs), name
    conv = partial(layers.Conv, 24, 3, bias=False, seed=1)
    for scale in (0, 1e-30, 1e28, np.nan):
        for algorithm in ("direct", "winograd 4x3"):
            yield (
                f"{algorithm} times {scale}",
                conv,
                normal(2, 6, 6, 20) * np.float32(scale),
                algorithm,
            )
    yield "equal values", conv, np.ones((2, 6, 6, 200), np.float32), "direct"
    yield "matrices", lambda: lambda x: x @ x.transpose(0, 2, 1), normal(2, 37, 50), None
    for name in ACTIVATIONS:
        yield name, partial(_block, name), normal(2, 7, 9, 8), None
    attention = lambda: layers.Sequential(layers.LayerNorm(), layers.Attention(2, seed=1))  # noqa: E731
    yield "attention", attention, normal(2, 19, 24), None
    yield "softmax", lambda: ops.softmax, normal(5, 37), None


def _block(activation: str) -> layers.Sequential:
    """The norms leave mixed precision tensors to narrow. The activation's input is exact."""
    return layers.Sequential(
        layers.Activation(activation),
        layers.Conv(24, 1, bias=False, seed=1),
        layers.BatchNorm(),
        layers.LocalAvgPool(2, 1),
        layers.GroupNorm(2),
    )


def results(case: Case, compiler: Compiler) -> list[Any]:
    """The output, the input's gradient and the weights'."""
    model = case[1]()
    with np.errstate(all="ignore"):
        y, back = Compiled(model, compiler, 0).vjp(case[2])
        dx = back(np.random.default_rng(1).standard_normal(y.shape, np.float32))
    weights = named_parameters(model) if isinstance(model, layers.base.LayerBase) else ()
    return [y, dx, *(np.array(p.grad) for _, p in weights if p.role == "weight")]


def predictions(backend: Backend, dtype: type, precision: str = "float32") -> list[Any]:
    """With every way to round to bytes, and a chain of every kind of link."""
    leaky = layers.Activation("leaky")
    chain = [layers.Conv(32, 7, 2, 3), leaky, layers.Conv(48, 3, 1, 1), leaky]
    chain += [layers.Conv(48, 3, 1, 1, groups=48), layers.Conv(144, 1), layers.MaxPool(3, 2)]
    stacks: dict[tuple[int, ...], list[Any]] = {
        (18, 26, 3): chain,
        (7, 5, 133): [layers.Conv(70, 1), leaky, layers.Conv(21, 3, 2, 1)],
        (7, 5, 2500): [layers.Conv(16, 1, 2)],
    }
    found = []
    for shape, stack in stacks.items():
        graph = Graph(shape)
        for number, layer in enumerate(stack):
            graph.add(layer, [number - 1])
        runner = Runner(graph, backend, dtype)
        runner.set_precisions("float32", precision)
        found += runner.predict(np.random.default_rng(0).standard_normal((2, *shape), np.float32))
    return found


def check(expected: list[list[Any]], predicted: list[Any]) -> bool:
    Cpu.always_rounds, narrow.LEAST_ELEMENTS, passed = True, 1, True
    print(Cpu().describe(), "with products of integers" * Cpu().gains_from("mixed"))
    chains.LEAST_BYTES = 0
    for case, exact in zip(cases(), expected, strict=True):
        for precision, limit in LIMITS.items():
            compiler = Compiler(Cpu(algorithm=case[3]), np.dtype(np.float32), precision=precision)
            passed &= _is_within(limit, f"{case[0]}, {precision}", results(case, compiler), exact)
    for precision, limit in PREDICTION_LIMITS.items():
        found = predictions(Cpu(1), np.float32, precision)
        passed &= _is_within(limit, f"predictions, {precision}", found, predicted)
    return passed


def _is_within(limit: float, name: str, found: list[Any], exact: list[Any]) -> bool:
    error = max(map(_error, found, exact))
    print(f"{name}: {error:.1e}", "" if error < limit else "FAILED", flush=True)
    return error < limit


def _error(found: Any, exact: Any) -> float:
    if not np.array_equal(is_finite := np.isfinite(exact), np.isfinite(found)):
        return np.inf
    lengths = [float(np.linalg.norm(array[is_finite])) for array in (found - exact, exact)]
    return lengths[0] / max(lengths[1], 1e-300)


def files_in_use() -> set[str]:
    modules = list(sys.modules.values())
    named = {getattr(module, key, None) for module in modules for key in ("__file__", "__cached__")}
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    return {name for name in named | mapped if name and Path(name).is_file()}


if __name__ == "__main__":
    action, file = sys.argv[1], Path(sys.argv[2])
    if action == "prepare":
        reference = Compiler(Reference(), np.dtype(np.float64))
        exact = [results(case, reference) for case in cases()], predictions(Reference(), np.float64)
        file.write_bytes(pickle.dumps(exact))
        sys.stdout, listing = sys.stderr, sys.stdout
    has_passed = check(*pickle.loads(file.read_bytes()))
    print("all passed" if has_passed else "some failed")
    if action == "prepare":
        print(*files_in_use(), sep="\n", file=listing)
