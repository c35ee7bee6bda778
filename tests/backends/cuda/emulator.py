"""Builds the kernels' own source for the CPU, and launches it on emulator.cpp's threads."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

from tests.helpers import ROOT

HERE, BUILT = Path(__file__).parent, ROOT / "build" / "emulator"
COMPILER = os.environ.get("CXX", "c++")
FLAGS = ["-std=c++17", "-O2", "-shared", "-fPIC", "-w", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing"]
TRAPS = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
ENTRIES = """
extern "C" int parameters(const char **names, int *sizes) {{ return describe(&{0}, names, sizes); }}
extern "C" void body(void **values) {{ call(&{0}, values); }}
"""


class KernelFault(Exception):
    pass


def _library(source, flags, mode=ctypes.RTLD_LOCAL):
    """Calls keep the GIL, since there is only one set of fibers."""
    key = repr((COMPILER, flags, source, (HERE / "emulator.h").read_text()))
    path = BUILT / f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.so"
    if not path.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        command = [COMPILER, *FLAGS, *flags, f"-I{HERE}", "-x", "c++", "-", "-o", partial]
        subprocess.run(command, input=source, text=True, check=True)
        partial.replace(path)
    return ctypes.PyDLL(path, mode)


@cache
def runtime():
    library = _library((HERE / "emulator.cpp").read_text(), [], ctypes.RTLD_GLOBAL)
    library.allocate.restype, library.launch.restype = ctypes.c_void_p, ctypes.c_char_p
    library.allocate.argtypes = ctypes.c_size_t, ctypes.c_bool
    library.release.argtypes = ctypes.c_void_p, ctypes.c_size_t
    library.launch.argtypes = *[ctypes.c_void_p] * 3, ctypes.c_uint, ctypes.c_size_t, ctypes.c_bool
    return library


@cache
class Kernel:
    """`parameters` has the C++ type and the size of each."""

    def __init__(self, source, name, capability):
        runtime()
        self.name = name
        whole = f'#include "emulator.h"\n{source}{ENTRIES.format(name)}'
        architecture = 800 if capability >= 80 else 750
        self._library = _library(whole, [*TRAPS, f"-D__CUDA_ARCH__={architecture}"])
        names, sizes = (ctypes.c_char_p * 32)(), (ctypes.c_int * 32)()
        count = self._library.parameters(names, sizes)
        types = [re.search(r"T = (.*)]", name.decode())[1] for name in names[:count]]
        self.parameters = list(zip(types, sizes, strict=False))

    def launch(self, grid, threads, values, shared_bytes, reverse):
        """`values` has the bytes of each argument."""
        buffers = [ctypes.create_string_buffer(value, 64 + len(value)) for value in values]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, buffers))
        grid = (ctypes.c_uint * 3)(*(*grid, 1, 1)[:3])
        body = self._library.body
        if fault := runtime().launch(body, pointers, grid, threads, shared_bytes, reverse):
            raise KernelFault(f"{self.name}: {fault.decode()}")
