"""Every function of nnet.ops and nnet.losses, through the same checks."""

import re

import numpy as np
import pytest

import nnet
from nnet._kernels._kernel import INSTRUCTION_SETS
from tests.helpers import assert_close, normal
from tests.ops.cases import CASES, ELEMENTWISE, FUNCTIONS, Case
from tests.ops.oracle import ORACLE
from tests.ops.running import assert_all_close, both_passes, on_kernels, on_reference

every_case = pytest.mark.parametrize("case", CASES, ids=repr)


def in_float64(arrays):
    return [array.astype(np.float64) if array.dtype.kind == "f" else array for array in arrays]


def test_every_function_has_a_case():
    named = set(re.findall(r"\w+", " ".join(case.text for case in CASES)))
    assert FUNCTIONS.keys() - named == {"normal", "uniform", "stop_gradient"}  # NumPy has no twin


@every_case
def test_the_reference_is_numpy_and_its_gradients_are_finite_differences(case):
    oracle, arrays = case.function(vars(ORACLE)), in_float64(case.arrays())
    y, *gradients = both_passes(on_reference(case.function()), arrays)
    assert_close(y, oracle(*arrays), 1e-12)
    floats = [n for n, array in enumerate(arrays) if array.dtype.kind == "f"]
    for number, gradient in zip(floats, gradients, strict=True):
        for seed in range(3):
            step = 1e-7 * normal(seed, *gradient.shape, dtype=np.float64)
            ahead, behind = (
                oracle(*arrays[:number], arrays[number] + sign * step, *arrays[number + 1 :])
                for sign in (1, -1)
            )
            change = np.sum((ahead - behind) / 2 * normal(9, *y.shape))
            scale = np.linalg.norm(gradient * step) + 1e-8
            assert abs(np.sum(gradient * step) - change) < 1e-4 * scale


@every_case
def test_the_kernels_of_every_instruction_set_at_any_thread_count(case):
    function, arrays = case.function(), case.arrays()
    expected = both_passes(on_reference(function), arrays)
    for instruction_set in INSTRUCTION_SETS:
        alone, shared = (
            both_passes(on_kernels(function, threads, instruction_set), arrays)
            for threads in (1, 3)
        )
        assert_all_close(alone, expected, 2e-5)
        assert [array.tobytes() for array in alone] == [array.tobytes() for array in shared]


# How to store an array, and the view that gives it back.
VIEWS = {
    "transposed": (np.transpose, lambda x: x.transpose()),
    "stepped": (lambda a: np.repeat(a[..., ::-1], 2, -1), lambda x: x[..., ::-2]),
    "some channels": (lambda a: np.concatenate([a, a], -1), lambda x: x[..., x.shape[-1] // 2 :]),
}


@every_case
def test_strides(case):
    for store, view in VIEWS.values():
        arrays = [store(array) if array.ndim else array for array in case.arrays()]

        def function(*xs, view=view):
            return case.function()(*(view(x) if x.ndim else x for x in xs))

        expected = both_passes(on_reference(function), arrays)
        assert_close(expected[0], case.function(vars(ORACLE))(*in_float64(case.arrays())), 1e-12)
        assert_all_close(both_passes(on_kernels(function), arrays), expected, 2e-5)


@every_case
def test_plain_arrays_give_one(case):
    arrays = case.arrays()
    found = case.function()(*arrays)
    assert isinstance(found, np.ndarray | np.generic)
    assert_close(found, case.function(vars(ORACLE))(*in_float64(arrays)))


@every_case
def test_onnx(case):
    onnxruntime = pytest.importorskip("onnxruntime")
    compiled, arrays = nnet.compile(case.function()), case.arrays()
    compiled.export("function.onnx", *arrays)
    session = onnxruntime.InferenceSession("function.onnx")
    names = [port.name for port in session.get_inputs()]
    more = [np.concatenate([a, a[:2]]) if a.shape[:1] == (3,) else a for a in arrays]
    for given in (arrays, more):
        (found,) = session.run(None, dict(zip(names, given, strict=True)))
        assert_close(found, compiled(*given), 1e-4)


SIZES = np.float32([0, 1e-30, 1e-4, 0.5, 3, 9, 25, 87, 89, 200, 1e4, 1e7, 1e12, 1e30, 3e38])
EXTREMES = np.concatenate([SIZES, -SIZES[1:], [np.nan]], dtype=np.float32)


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
@pytest.mark.parametrize("text", dict.fromkeys(case.text for case in ELEMENTWISE))
def test_extreme_values_one_by_one(text, instruction_set):
    case, x = Case(text), np.tile(EXTREMES, (2, 1))
    y, dx = both_passes(on_kernels(case.function(), None, instruction_set), [x])
    with np.errstate(all="ignore"):
        right = case.function(vars(ORACLE))(x.astype(np.float64)).astype(np.float32)
        slope = both_passes(on_reference(case.function()), [x])[1].astype(np.float32)
    np.testing.assert_allclose(y, right, 2e-5, 1e-6)
    defined = np.isfinite(right) & (abs(slope) < 1e37)
    np.testing.assert_allclose(dx[defined], slope[defined], 1e-4, 1e-5)


@every_case
def test_large_values_overflow_nowhere_that_numpy_does_not(case):
    arrays = [
        array * np.float32(300) if each.low == -4 and array.dtype.kind == "f" else array
        for array, each in zip(case.arrays(), case.inputs, strict=True)
    ]
    with np.errstate(all="ignore"):
        right = case.function(vars(ORACLE))(*in_float64(arrays)).astype(np.float32)
    y, *gradients = both_passes(on_kernels(case.function()), arrays)
    assert (np.isfinite(y) == np.isfinite(right)).all()
    if np.isfinite(right).all():
        assert all(np.isfinite(gradient).all() for gradient in gradients)
        assert np.median(abs(y - right)) <= 1e-5 * abs(right).max()


@every_case
def test_a_nan_is_passed_on_as_in_numpy(case):
    arrays = case.arrays()
    first = next(array for array in arrays if array.dtype.kind == "f")
    first.flat[first.size // 2] = np.nan
    with np.errstate(all="ignore"):
        right = case.function(vars(ORACLE))(*in_float64(arrays))
    y = on_kernels(case.function())(*arrays)
    assert np.isnan(y).any() == np.isnan(right).any()
