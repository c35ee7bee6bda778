"""A stand-in for as much of CuPy as nnet uses, which refuses whatever CuPy or a GPU would."""

from types import ModuleType, SimpleNamespace

from tests.backends.cuda.standin import arrays, kernels, nccl, streams
from tests.backends.cuda.standin.machine import (
    CUDADriverError,
    CUDARuntimeError,
    OutOfMemoryError,
    machine,
    mirrors,
)


@mirrors("cuda.runtime")
def getDeviceCount():
    if machine.status:
        raise CUDARuntimeError(machine.status)
    return machine.devices


@mirrors("cuda.runtime")
def driverGetVersion():
    return machine.driver


@mirrors("cuda.runtime")
def getDeviceProperties(device):
    major, minor = divmod(machine.capability, 10)
    shared = {80: 164, 90: 228}.get(machine.capability, 64) << 10
    return {
        "name": b"Stand-in",
        "major": major,
        "minor": minor,
        "sharedMemPerMultiprocessor": shared,
    }


def _space(*members, **others):
    return SimpleNamespace(**{member.__name__: member for member in members}, **others)


cupy, cupyx = ModuleType("cupy"), ModuleType("cupyx")
cupy.ndarray, cupy.RawModule, cupy.__getattr__ = arrays.ndarray, kernels.RawModule, arrays.function
cupy.cuda = _space(
    streams.Device,
    streams.Stream,
    streams.Event,
    streams.get_current_stream,
    streams.get_elapsed_time,
    runtime=_space(getDeviceCount, driverGetVersion, getDeviceProperties, CUDARuntimeError),
    driver=_space(CUDADriverError),
    memory=_space(OutOfMemoryError),
    compiler=_space(kernels.CompileException),
)
cupy.cuda.nccl = nccl
cupyx.empty_pinned = arrays.empty_pinned
