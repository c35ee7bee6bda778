"""Opens a GPU through CuPy, compiles kernels for it, and explains what is missing."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from nnet._support.errors import Error, printable
from nnet.backends.cuda.sources import OPTIONS, Kernel, kernel, source_of

INSTALL = "in nnet's folder, run: pip install '.[cuda13]' (or '.[cuda12]', for drivers before 580)"
NO_MEMORY, NO_DEVICE = 2, 100  # cudaErrorMemoryAllocation and cudaErrorNoDevice
STATIC_SHARED_BYTES = 48 << 10  # a kernel has to ask for more
CLOCK_KERNEL = kernel("update", "start_step")


def _packages() -> tuple[Any, Any]:
    try:
        import cupy
        import cupyx
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"fails: {_gist(error)}"
        raise Error(f"the cuda device needs CuPy, which {cause}; {INSTALL}") from error
    return cupy, cupyx


def gpu_count() -> int:
    """At least one, or else an Error."""
    runtime = _packages()[0].cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == NO_DEVICE:
            count = 0
        elif not (version := runtime.driverGetVersion()):
            raise Error(
                "the cuda device needs NVIDIA's driver, and there is none; install it, start "
                "the container with --gpus all, or use the cpu device"
            ) from error
        else:
            raise Error(
                f"CUDA cannot start ({_gist(error)}). The driver is for CUDA "
                f"{version // 1000}; update it, or match it: {INSTALL}"
            ) from error
    if not count:
        raise Error("CUDA finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    return int(count)


def checked_index(index: int) -> int:
    if index >= (count := gpu_count()):
        choices = "cuda:0" + f" to cuda:{count - 1}" * (count > 1)
        raise Error(f"there is no device cuda:{index}; this machine has {choices}")
    return index


def make_current(index: int) -> None:
    with _memory_errors(cuda := _packages()[0].cuda, index):
        cuda.Device(index).use()


@contextmanager
def _memory_errors(cuda: Any, index: int) -> Iterator[None]:
    try:
        yield
    except (
        cuda.memory.OutOfMemoryError,
        cuda.runtime.CUDARuntimeError,
        cuda.driver.CUDADriverError,
    ) as error:
        if getattr(error, "status", NO_MEMORY) != NO_MEMORY:
            raise
        raise Error(
            f"cuda:{index} has too little memory ({_gist(error)}); use more subdivisions, a "
            "smaller batch or input, or a GPU that no other program is using"
        ) from None


class Gpu:
    def __init__(self, index: int) -> None:
        checked_index(index)
        cupy, cupyx = _packages()
        self.cupy, self.cupyx, self.index = cupy, cupyx, index
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.name: str = properties["name"].decode()
        self.capability: int = 10 * properties["major"] + properties["minor"]
        self.shared_bytes: int = properties["sharedMemPerMultiprocessor"]
        self._functions: dict[Kernel, Any] = {}
        try:
            with self.active():
                cupy.zeros(2)[::2].sum()  # CuPy's own kernels need more of the toolkit than ours
                self.function(CLOCK_KERNEL, 0)
        except (
            RuntimeError,
            OSError,
            ImportError,
            cupy.cuda.compiler.CompileException,
        ) as error:
            raise Error(
                f"CuPy cannot run a kernel on the {printable(self.name)} ({_gist(error)}); "
                f"{INSTALL}. CUDA 13 has no compiler for cards before sm_75"
            ) from error

    @contextmanager
    def active(self) -> Iterator[None]:
        with _memory_errors(self.cupy.cuda, self.index), self.cupy.cuda.Device(self.index):
            yield

    def function(self, wanted: Kernel, shared_bytes: int) -> Any:
        """Each is compiled alone, when first needed. CuPy keeps the binaries on disk."""
        if wanted not in self._functions:
            module = self.cupy.RawModule(
                code=source_of(wanted.file), options=OPTIONS, name_expressions=(wanted.name,)
            )
            function = module.get_function(wanted.name)
            if shared_bytes > STATIC_SHARED_BYTES:
                function.max_dynamic_shared_size_bytes = shared_bytes
            self._functions[wanted] = function
        return self._functions[wanted]


open_gpu = cache(Gpu)


def _gist(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" =")]
    return printable(lines[0].rstrip(".") if lines else type(error).__name__)
