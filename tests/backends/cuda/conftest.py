import shutil
import sys

import pytest

from nnet.backends.cuda.device import open_gpu
from tests.backends.cuda import emulator, real, standin
from tests.backends.cuda.catalogue import kernels_for
from tests.backends.cuda.standin.machine import machine


@pytest.fixture
def fake(monkeypatch):
    """The stand-in's machine. Every call that it gets is then held against the installed CuPy."""
    if not shutil.which(emulator.COMPILER):
        pytest.skip("the emulator needs a C++ compiler")
    monkeypatch.setitem(sys.modules, "cupy", standin.cupy)
    monkeypatch.setitem(sys.modules, "cupyx", standin.cupyx)
    machine.reset()
    open_gpu.cache_clear()
    yield machine
    open_gpu.cache_clear()
    launched = {name for name in machine.counts if "<" in name}
    assert launched <= {kernel.name for kernel in kernels_for(machine.capability)}
    assert not real.cupy or real.misfits(machine.calls) == []


@pytest.fixture
def cupy(request):
    """The real CuPy where there is a GPU, and else the stand-in."""
    if real.HAS_GPU:
        return real.cupy
    request.getfixturevalue("fake")
    return standin.cupy


@pytest.fixture(params=["forward"] if real.HAS_GPU else ["forward", "reversed"])
def order(request, cupy):
    machine.reverse = request.param == "reversed"


@pytest.fixture
def device(cupy):
    """The last GPU, so that code which forgets to make it the current one fails."""
    return f"cuda:{cupy.cuda.runtime.getDeviceCount() - 1}"


@pytest.fixture
def strict(monkeypatch):
    monkeypatch.setenv("NNET_TF32", "0")
