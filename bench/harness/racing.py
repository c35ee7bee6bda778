"""Runs contestants in processes of their own, and times them in turn."""

import importlib
import json
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]

# An allocator that keeps its pages and asks for huge ones, as NumPy's does.
TUNED_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "17179869184",
    "MALLOC_TOP_PAD_": "268435456",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
ONLY_AVX2 = {
    "NNET_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
TURN_SECONDS = 0.7
WARM_UP_CALLS = 3


@dataclass(frozen=True)
class Contestant:
    """`factory` is "module:function". The function takes `arguments`, and returns what to time."""

    factory: str
    arguments: Mapping[str, Any]
    environment: Mapping[str, str] | None = None
    launcher: Sequence[str] = ()

    def start(self, mode: str) -> "subprocess.Popen[str]":
        program = sys.executable, "-m", "bench.harness.racing"
        return subprocess.Popen(
            [*self.launcher, *program, mode, self.factory, json.dumps(self.arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": str(ROOT), **(self.environment or {})},
        )

    def answer(self) -> Any:
        """What the function itself returns, for work that is not timed."""
        with self.start("answer") as process:
            return _reply(process)


@dataclass(frozen=True)
class Result:
    seconds: float  # the median call
    peak_bytes: int  # resident


def race(contestants: Mapping[str, Contestant], rounds: int) -> dict[str, Result]:
    """One works at a time; the others wait on a pipe."""
    processes: dict[str, subprocess.Popen[str]] = {}
    times: dict[str, list[float]] = {name: [] for name in contestants}
    peaks = {}
    try:
        for name, contestant in contestants.items():
            processes[name] = contestant.start("time")
            _reply(processes[name])
        for _ in range(rounds):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                turn, peaks[name] = _reply(process)
                times[name] += turn
    finally:
        for process in processes.values():
            process.kill()
            process.communicate()
    return {name: Result(statistics.median(times[name]), peaks[name]) for name in contestants}


def _reply(process: "subprocess.Popen[str]") -> Any:
    assert process.stdout is not None
    if line := process.stdout.readline():
        return json.loads(line)
    raise SystemExit(f"a contestant failed, with status {process.wait()}")


def processor() -> str:
    info = Path("/proc/cpuinfo")
    pattern = r"^(?:model name|cpu family|model)\s*: (.*)"
    found = re.findall(pattern, info.read_text(), re.M) if info.exists() else []
    return (
        f"{found[2]} (family {found[0]}, model {found[1]})"
        if len(found) > 2
        else platform.machine()
    )


def memory_bytes(field: str) -> int:
    """On Linux: VmRSS for the resident size, or VmHWM for its peak."""
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def _peak_bytes() -> int:
    # On Linux, getrusage also counts the parent's memory from before the exec.
    if sys.platform == "linux":
        return memory_bytes("VmHWM")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _turn(call: Callable[[], object]) -> list[float]:
    times: list[float] = []
    while len(times) < 2 or sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    time.sleep(0.05)  # lets idle threads stop spinning before the next contestant starts
    return times


def _serve(mode: str, factory: str, arguments: str) -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    module, function = factory.split(":")
    made = getattr(importlib.import_module(module), function)(**json.loads(arguments))
    if mode == "answer":
        if os.environ.get("PMI_RANK", "0") == "0":
            print(json.dumps(made), file=replies, flush=True)
        return
    for _ in range(WARM_UP_CALLS):
        made()
    print("null", file=replies, flush=True)
    for _ in sys.stdin:
        print(json.dumps([_turn(made), _peak_bytes()]), file=replies, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
