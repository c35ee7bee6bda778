"""CuPy's arrays, which never mix with NumPy's and never become them unasked."""

import operator
from functools import partialmethod
from types import SimpleNamespace

import numpy as np

from tests.backends.cuda.standin.machine import machine, mirrors, note
from tests.backends.cuda.standin.streams import Device, current

VIEWS = ("reshape", "ravel", "transpose", "view", "moveaxis", "shape", "ndim")
METHODS = (*VIEWS[:4], "all", "any", "astype", "copy", "max", "mean", "min", "sum")
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "matmul"]


@mirrors("")
class ndarray:
    __slots__ = ("_data", "_device")
    __hash__ = None
    _is_made_by_users = False

    def __init__(self, data, device):
        self._data, self._device = data, device

    shape, strides, dtype, size, ndim, nbytes = (
        property(operator.attrgetter(f"_data.{name}"))
        for name in ("shape", "strides", "dtype", "size", "ndim", "nbytes")
    )
    device = property(lambda self: Device(self._device))
    data = property(lambda self: SimpleNamespace(ptr=self._data.ctypes.data))
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._data.flags.c_contiguous))

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        assert method == "__call__" and keywords.keys() <= {"out", "dtype", "casting"}
        if not hasattr(np, ufunc.__name__):  # CuPy looks among SciPy's special functions too
            note(f"cupyx.scipy.special.{ufunc.__name__}", inputs, keywords)
            return _compute(ufunc, inputs, keywords)
        return function(ufunc.__name__)(*inputs, **keywords)

    def __array_function__(self, called, types, arguments, keywords):
        return function(called.__name__)(*arguments, **keywords)

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, ndarray | np.ndarray | list) for part in parts):
            return _compute(operator.getitem, (self, index), {})
        return ndarray(self._data[parts if ... in parts else (*parts, ...)], self._device)

    def __setitem__(self, index, value):
        if not isinstance(value, ndarray) and not np.isscalar(value):
            raise ValueError(f"a non-scalar {type(value).__name__} cannot be used for fill")
        target, index, value = _unwrapped((self, index, value))
        target[index] = target[index]  # a wrong index is an error at once, and so is a wrong shape
        np.broadcast_to(value, np.shape(target[index]))
        current()._add(lambda: operator.setitem(target, index, value))

    def __deepcopy__(self, _):
        with self.device:
            return self.copy()

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __bool__(self):
        return bool(self.get())

    def tolist(self):
        return self.get().tolist()

    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is None:
            out = np.empty(self.shape, self.dtype)
        elif (out.shape, out.dtype) != (self.shape, self.dtype):
            raise TypeError("out must have the array's shape and type")
        machine.counts["bytes to the host"] += self.nbytes
        with self.device:
            stream = stream or current()
            stream._add(lambda: np.copyto(out, self._data))
            if blocking or not _is_pinned(out):
                machine.counts["waits"] += 1
                stream._drain()
        return out

    def set(self, arr, stream=None):
        if type(arr) is not np.ndarray or (arr.shape, arr.dtype) != (self.shape, self.dtype):
            raise TypeError("only a NumPy array of the same shape and type can be set")
        if not self.flags.c_contiguous:
            raise RuntimeError("Cannot set to non-contiguous array")
        machine.counts["bytes from the host"] += self.nbytes
        if not _is_pinned(arr):
            machine.counts["waits"] += 1
            arr = arr.copy()
        with self.device:
            (stream or current())._add(lambda: np.copyto(self._data, arr))


def on_this_device(array):
    if array._device != machine.device:
        raise ValueError(f"the array is on device {array._device}, but {machine.device} is current")
    return array


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrapped, value))
    return on_this_device(value)._data if isinstance(value, ndarray) else value


def _stored(values):
    data = machine.allocate(values.shape, values.dtype)
    data[...] = values
    return ndarray(data, machine.device)


def _compute(called, arguments, keywords):
    given = {key: _unwrapped(value) for key, value in keywords.items()}
    values = _unwrapped(arguments)
    current()._drain()
    with np.errstate(all="ignore"):
        result = called(*values, **given)
    for original in (*arguments, *keywords.values()):
        if isinstance(original, ndarray) and result is original._data:
            return original
    return _stored(np.asarray(result))


def _viewing(called, array, arguments, keywords):
    """It needs no device, unless it turns out to copy."""
    result = called(array._data, *arguments, **keywords)
    if not isinstance(result, np.ndarray):
        return result
    if not result.size or np.may_share_memory(result, array._data):
        return ndarray(result, array._device)
    return _compute(called, (array, *arguments), keywords)


def _method(self, name, *arguments, **keywords):
    note(f"ndarray.{name}", (self, *arguments), keywords)
    if name in VIEWS:
        return _viewing(getattr(np.ndarray, name), self, arguments, keywords)
    return _compute(getattr(np.ndarray, name), (self, *arguments), keywords)


def _operator(self, name, *others):
    return _compute(getattr(np.ndarray, name), (self, *others), {})


for _name in METHODS:
    setattr(ndarray, _name, partialmethod(_method, _name))
for _name in [
    *(side + name for name in OPERATORS for side in ("", "r", "i")),
    *["abs", "neg", "lt", "le", "gt", "ge", "eq", "ne"],
]:
    setattr(ndarray, f"__{_name}__", partialmethod(_operator, f"__{_name}__"))


def function(name):
    """CuPy's function of that name. Whether there is one is checked after each test."""
    if name.startswith("_"):
        raise AttributeError(name)

    def call(*arguments, **keywords):
        note(name, arguments, keywords)
        if name in ("empty", "zeros"):
            current()._refuse_capture()
            data = machine.allocate(arguments[0], (*arguments, float)[1])
            if name == "zeros":
                data[...] = 0
            return ndarray(data, machine.device)
        if name == "asarray" and not isinstance(arguments[0], ndarray):
            current()._refuse_capture()
            array = _stored(np.asarray(*arguments, **keywords))
            machine.counts["bytes from the host"] += array.nbytes
            return array
        if name in VIEWS:
            return _viewing(getattr(np, name), arguments[0], arguments[1:], keywords)
        return _compute(getattr(np, name), arguments, keywords)

    return call


@mirrors("cupyx")
def empty_pinned(shape, dtype):
    machine.counts["allocations"] += 1
    array = np.full(shape, np.nan, dtype)
    machine.pinned[array.ctypes.data] = array
    return array


def _is_pinned(array):
    return array.ctypes.data in machine.pinned
