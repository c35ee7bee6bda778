"""The options and the report that every benchmark shares."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bench.harness.racing import ROOT, processor
from nnet._support.files import write_text
from nnet._support.text import table
from nnet.backends import Cpu
from nnet.cli.console import say

Threads = Annotated[int | None, Option(help="For every side. Default: the cores that may be used.")]
Rounds = Annotated[int, Option(min=1, help="Turns that each side takes.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a cfg key.")
]
Precision = Annotated[str, Option(help="nnet's: float32, or mixed, which also times float32.")]
Compiled = Annotated[bool, Option("--compile", help="Also try torch.compile, which takes minutes.")]
Json = Annotated[Path | None, Option("--json", help="Write the JSON here, instead of printing it.")]


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    return {key: value for key, _, value in (setting.partition("=") for setting in settings or ())}


def heading(backend: Cpu) -> dict[str, Any]:
    say(f"{processor()}; {backend.describe()}")
    return {
        "processor": processor(),
        "isa": backend.instruction_set,
        "threads": backend.budget.threads,
    }


def publish(report: dict[str, Any], columns: dict[str, tuple[str, str]], path: Path | None) -> None:
    """Prints the report's rows as a table, then its JSON. `columns` has titles and formats."""
    rows = list(report["rows"])
    keys = [key for key in columns if key in rows[0]]
    if "geometric_mean" in report and len(rows) > 1:
        rows.append({keys[0]: "geometric mean", **report["geometric_mean"]})
    cells = [[columns[k][1].format(row[k]) if k in row else "" for k in keys] for row in rows]
    print(table("<".ljust(len(keys), ">"), [columns[key][0] for key in keys], cells))
    if path:
        write_text(path, json.dumps(report, indent=1) + "\n")
    else:
        print(json.dumps(report))


def with_means(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The rows, and the geometric mean of each kind of ratio."""
    keys = [key for key in rows[0] if key.endswith("ratio")]
    means = {key: statistics.geometric_mean(row[key] for row in rows) for key in keys}
    return {"rows": rows, "geometric_mean": means}


def train_command(arguments: list[str], metric: str = "top1") -> tuple[float, float]:
    """Runs `nnet train`. Returns the last step's score, which no choice has flattered, and the
    whole command's seconds."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "nnet", "train", *arguments, "--out", out]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, cwd=ROOT)
        seconds = time.perf_counter() - start
        return json.loads(Path(out, "metrics.jsonl").read_text().splitlines()[-1])[metric], seconds
