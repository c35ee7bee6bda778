"""The examples against their twins in plain PyTorch: their lengths, times and results."""

import ast
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench.harness.common import Json, heading, publish
from bench.harness.racing import ROOT
from nnet.backends import Cpu

NAMES = "transformer", "variational", "diffusion", "gan", "contrastive"
FOLDERS = {"nnet": ROOT / "examples", "torch": ROOT / "bench/peers/examples"}
COLUMNS = {
    "example": ("example", "{}"),
    "nnet_lines": ("nnet lines", "{}"),
    "torch_lines": ("PyTorch lines", "{}"),
    "nnet_s": ("nnet s", "{:.0f}"),
    "torch_s": ("PyTorch s", "{:.0f}"),
    "nnet_result": ("nnet", "{}"),
    "torch_result": ("PyTorch", "{}"),
}


def examples(json_path: Json = None) -> None:
    """Run five of the examples, and the same programs in PyTorch."""
    report, rows = heading(Cpu()), [{"example": name} for name in NAMES]
    for row in rows:
        for side, folder in FOLDERS.items():
            found = _measure(folder / f"{row['example']}.py")
            row |= {f"{side}_{key}": value for key, value in found.items()}
    publish(report | {"rows": rows}, COLUMNS, json_path)


def lines_of_code(program: Path) -> int:
    """Those that are not blank, a comment or a docstring."""
    text = program.read_text()
    expressions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Expr))
    docstrings = {node.lineno for node in expressions if isinstance(node.value, ast.Constant)}
    lines = (line.strip() for n, line in enumerate(text.splitlines(), 1) if n not in docstrings)
    return sum(bool(line) and not line.startswith("#") for line in lines)


def _measure(program: Path) -> dict[str, Any]:
    environment, start = os.environ | {"PYTHONPATH": str(ROOT)}, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        words = [sys.executable, str(program)]
        output = subprocess.check_output(words, cwd=folder, env=environment, text=True)
    seconds = time.perf_counter() - start
    return {"lines": lines_of_code(program), "s": seconds, "result": output.splitlines()[-1]}
