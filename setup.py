"""Builds the Cython kernels, with OpenMP where the compiler has it."""

import os
import sys
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError, PlatformError

# Neither -march=native nor -ffast-math: one binary must run anywhere and keep NaNs visible.
FLAGS = ["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno"]
LEAVES = Path("nnet/_kernels/simd")
CHECKED = os.environ.get("NNET_SANITIZE") == "1"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] * CHECKED

Flags = tuple[list[str], list[str]]


def openmp_candidates() -> list[Flags]:
    """Compile and link flags to try: gcc's and clang's, then Apple clang's with libomp."""
    candidates = [(["-fopenmp"], ["-fopenmp"])]
    if sys.platform == "darwin":
        for prefix in (sys.prefix, "/opt/homebrew/opt/libomp", "/usr/local/opt/libomp"):
            compiling = ["-Xpreprocessor", "-fopenmp", f"-I{prefix}/include"]
            candidates.append((compiling, [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lomp"]))
    return candidates


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            raise PlatformError(
                "Microsoft's compiler cannot build nnet's kernels; install a wheel, as "
                "docs/install.md describes"
            )
        compiling, linking = next(filter(self.links_openmp, openmp_candidates()), ([], []))
        if not compiling:
            self.warn("this compiler has no OpenMP: nnet will run on one thread")
        for extension in self.extensions:
            extension.extra_compile_args += compiling
            extension.extra_link_args += linking
        self.parallel = os.cpu_count()
        super().build_extensions()

    def links_openmp(self, flags: Flags) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <omp.h>\nint main(void) { return omp_get_thread_num(); }\n")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=flags[0])
                self.compiler.link_shared_object(objects, "probe", folder, extra_postargs=flags[1])
            except (CompileError, LinkError):
                return False
        return True


def extension(source: Path) -> Extension:
    # The leaves are linked once; the other kernels reach them through _kernel's table.
    leaves = sorted(LEAVES.glob("*.c")) if source.stem == "_kernel" else []
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(path) for path in (source, *leaves)],
        depends=[str(path) for path in LEAVES.glob("*.h")],
        include_dirs=[str(LEAVES)],
        # Python's own flags make signed overflow wrap, which would hide it.
        extra_compile_args=FLAGS + SANITIZERS + ["-O1", "-g1", "-fno-wrapv"] * CHECKED,
        extra_link_args=list(SANITIZERS),
    )


setup(
    cmdclass={"build_ext": BuildKernels},
    ext_modules=cythonize(
        [extension(source) for source in sorted(Path("nnet").rglob("*.pyx"))],
        build_dir="build/checked" if CHECKED else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
)
