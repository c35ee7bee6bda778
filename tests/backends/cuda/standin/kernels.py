"""RawModule and RawKernel, on the emulator, with exact argument types and a GPU's limits."""

import numpy as np

from tests.backends.cuda.emulator import Kernel
from tests.backends.cuda.standin.arrays import ndarray, on_this_device
from tests.backends.cuda.standin.machine import machine, mirrors
from tests.backends.cuda.standin.streams import current

SCALARS = {
    "int": np.int32,
    "unsigned int": np.uint32,
    "long long": np.int64,
    "float": np.float32,
    "double": np.float64,
    "unsigned char": np.uint8,
}
MOST_BLOCKS, MOST_THREADS, MOST_ARGUMENT_BYTES = (2**31 - 1, 65535, 65535), 1024, 4096
# The least of any card that shares the same code: sm_75, and sm_86.
MOST_SHARED_BYTES = {False: 64 << 10, True: 99 << 10}


class CompileException(Exception):
    pass


@mirrors("")
class RawModule:
    def __init__(self, code=None, *, options=(), name_expressions=None):
        assert isinstance(options, tuple)
        self._code, self._names = code, name_expressions or ()

    def get_function(self, name):
        if name not in self._names:
            raise ValueError(f"{name} is not among the name expressions")
        return RawKernel(Kernel(machine.edit(self._code), name, machine.capability))


class RawKernel:
    __slots__ = ("_kernel", "max_dynamic_shared_size_bytes")

    def __init__(self, kernel):
        self._kernel, self.max_dynamic_shared_size_bytes = kernel, 48 << 10

    def __call__(self, grid, block, args, *, shared_mem=0):
        if not all(type(part) is tuple for part in (grid, block, args)):
            raise TypeError("grid, block and args must be tuples")
        (threads,), kernel, reverse = block, self._kernel, machine.reverse
        limit = min(self.max_dynamic_shared_size_bytes, MOST_SHARED_BYTES[machine.capability >= 80])
        pairs = zip((*grid, threads), (*MOST_BLOCKS[: len(grid)], MOST_THREADS), strict=True)
        if not all(1 <= count <= most for count, most in pairs) or shared_mem > limit:
            raise RuntimeError(f"{kernel.name}: invalid launch {grid}, {block}, {shared_mem}")
        values = [_packed(*pair) for pair in zip(kernel.parameters, args, strict=True)]
        assert sum(map(len, values)) <= MOST_ARGUMENT_BYTES
        machine.counts["launches"] += 1
        machine.counts[kernel.name] += 1
        current()._add(
            lambda: kernel.launch(grid, threads, values, shared_mem, reverse), capturable=True
        )


def _packed(parameter, value):
    declared, size = parameter
    name = declared.replace("const", "").replace("long long int", "long long").strip(" *")
    if declared.endswith("*") and value is None:
        return bytes(8)
    if declared.endswith("*"):
        # A kernel gets only the address, whatever the strides.
        fits = isinstance(value, ndarray) and value.dtype == SCALARS[name]
        if fits and value.flags.c_contiguous:
            return np.uint64(on_this_device(value).data.ptr).tobytes()
    elif name in SCALARS:
        if type(value) is SCALARS[name]:
            return value.tobytes()
    elif isinstance(value, np.ndarray) and (value.dtype.metadata or {}).get("name") == name:
        assert value.nbytes == size, f"{name} has {size} bytes"
        return value.tobytes()
    raise TypeError(f"a kernel's {declared} cannot be {value!r}")
