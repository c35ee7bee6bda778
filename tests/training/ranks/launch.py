"""Starts real ranks."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.helpers import ROOT

MPIEXEC = shutil.which(
    "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
)
needs_mpi = pytest.mark.skipif(not MPIEXEC, reason="there is no mpiexec")
NNET = [sys.executable, "-m", "nnet"]


def start(*words):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen([MPIEXEC, *map(str, words)], text=True, env=environment, **pipes)


def finish(process, status=0):
    """Its output and its errors. A `status` of None means any failure."""
    try:
        output, errors = process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode != 0 if status is None else process.returncode == status, errors
    return output, errors


def nnet_on(ranks, *arguments, status=0):
    return finish(start("-n", ranks, *NNET, *arguments), status)


def script_on(ranks, code, status=0):
    Path("script.py").write_text(
        "import nnet\nfrom nnet._support.ranks import world\n"
        f"from nnet.learner.learner import learner_of\n{textwrap.dedent(code)}"
    )
    return finish(start("-n", ranks, sys.executable, "script.py"), status)


def metrics(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
