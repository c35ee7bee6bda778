"""NVIDIA's compiler and assembler take every kernel, in every form that can be launched."""

import re

import pytest

from nnet.backends.cuda.sources import FOLDER, OPTIONS, source_of
from tests.backends.cuda import real
from tests.backends.cuda.catalogue import kernels_for

pytestmark = pytest.mark.nvrtc

ADDED_BY_CUPY = "-ftz=true", "--device-as-default-execution-space"


def assembled(file, names, capability):
    """The compiler's log. A real architecture, unlike compute_NN, checks the inline PTX too."""
    if not real.cupy:
        pytest.skip("CuPy is not installed")
    nvrtc = real.cupy.cuda.nvrtc
    program = nvrtc.createProgram(source_of(file), file, [], [])
    try:
        for name in names:
            nvrtc.addNameExpression(program, name)
        options = [*OPTIONS, *ADDED_BY_CUPY, f"-arch=sm_{capability}", "--ptxas-options=-v"]
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program))
        assert all(nvrtc.getLoweredName(program, name) for name in names)
        return nvrtc.getProgramLog(program)
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.parametrize("capability", [75, 80, 90])
@pytest.mark.parametrize("file", sorted(path.name for path in FOLDER.glob("*.cu")))
def test_kernels_compile_cleanly_and_convolutions_never_spill(file, capability):
    names = [kernel.name for kernel in kernels_for(capability) if kernel.file == file]
    defined = re.findall(
        r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)", source_of(file)
    )
    assert {name.partition("<")[0] for name in names} == set(defined)
    # As the back end does, since a kernel's registers can depend on its neighbours.
    for group in [[name] for name in names] if "<" in "".join(names) else [names]:
        log = assembled(file, group, capability)
        frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
        assert frames and "warning" not in log, log
        assert file != "convolution.cu" or set(frames) == {("0", "0")}, log
