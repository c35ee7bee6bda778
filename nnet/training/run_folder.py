"""A run's folder: its checkpoints, its metrics, and the lock that keeps other runs out."""

from __future__ import annotations

import itertools
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nnet._support.errors import Error, file_errors, printable
from nnet._support.files import PathLike, remove_partial_files, write_text
from nnet._support.system import lock_folder, remove_file
from nnet._support.threads import after_fork

RUNS = Path("runs")
LAST, BEST = "last.safetensors", "best.safetensors"
JOURNAL = "study.journal"
OWN_FILES = LAST, BEST, "best-", "step-", "final.", "metrics.jsonl", "report.html", "held-out.txt"


def json_line(record: dict[str, Any]) -> str:
    """Strict JSON, in which a number that is not finite is null."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(item) for key, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(cleaned(record))


class RunFolder:
    def __init__(self, out: PathLike | None, name: str, resume: bool) -> None:
        with file_errors(RUNS if out is None else out, "use it as the output folder"):
            self.path = default_folder(name, resume) if out is None else Path(out)
            self.path.mkdir(parents=True, exist_ok=True)
            self._status, self._unlock = self.path.stat(), lock_folder(self.path)
        after_fork(self, RunFolder.close)  # or a child would hold the lock beyond the run's death
        self.last, self.best = self.path / LAST, self.path / BEST
        self.metrics, self.held_out = self.path / "metrics.jsonl", self.path / "held-out.txt"
        try:
            self._claim(resume)
        except Error:
            self.close()
            raise

    def _claim(self, resume: bool) -> None:
        where = printable(self.path)
        if not self._unlock:
            raise Error(f"{where}: another run is using this folder; choose another --out")
        if (self.path / JOURNAL).exists():
            raise Error(f"{where}: it holds a study; choose another --out")
        results = (self.last, self.best, self.metrics, self.path / "final.weights")
        if not resume and any(path.exists() for path in results):
            raise Error(f"{where}: it holds a run already; add --resume, or choose another --out")
        remove_partial_files(self.path, OWN_FILES)

    def close(self) -> None:
        if self._unlock:
            self._unlock()
        self._unlock = None

    def check_is_there(self) -> None:
        """A new folder of its name is not locked, and may be another run's."""
        with file_errors(self.path, "find the run's folder"):
            if not os.path.samestat(self.path.stat(), self._status):
                raise Error(f"{printable(self.path)}: the run's folder has been replaced")

    def rewind_metrics(self, step: int) -> Iterator[dict[str, Any]]:
        """Drops the lines of later steps, which will be made again, and gives the others."""
        with file_errors(self.metrics, "read it"):
            lines = self.metrics.read_bytes().splitlines() if step and self.metrics.exists() else []
        kept = []
        for line in lines:
            try:
                record = json.loads(line)
                if record["step"] <= step and record["seconds"] >= 0:
                    kept.append(line.decode() + "\n")
            except (ValueError, LookupError, TypeError):
                continue  # a line that a crash cut short
        if kept or self.metrics.exists():
            write_text(self.metrics, "".join(kept))
        return map(json.loads, kept)

    def log(self, records: list[dict[str, Any]]) -> None:
        with file_errors(self.metrics, "write it"), self.metrics.open("a", newline="\n") as file:
            file.writelines(json_line(record) + "\n" for record in records)

    def numbered(self, step: int) -> Path:
        return self.path / f"step-{step:08d}.safetensors"

    def keep_newest(self, count: int) -> None:
        with file_errors(self.path, "remove an old checkpoint"):
            for path in sorted(self.path.glob(f"step-{'[0-9]' * 8}.safetensors"))[:-count]:
                remove_file(path)


def _numbered(name: str, parent: Path) -> dict[int, Path]:
    paths = parent.iterdir() if parent.is_dir() else ()
    matches = (re.fullmatch(rf"{re.escape(name)}-([0-9]+)", path.name) for path in paths)
    return {int(match[1]): parent / match[0] for match in matches if match}


def latest_folder(name: str, marker: str = LAST, parent: Path = RUNS) -> Path | None:
    """The latest PARENT/NAME-N that has a `marker` file."""
    started = {n: path for n, path in _numbered(name, parent).items() if (path / marker).exists()}
    return started[max(started)] if started else None


def default_folder(name: str, resume: bool, marker: str = LAST, parent: Path = RUNS) -> Path:
    """PARENT/NAME-N: the latest with a `marker` file to resume, or else a new one."""
    parent.mkdir(parents=True, exist_ok=True)
    if resume and (latest := latest_folder(name, marker, parent)):
        return latest
    for number in itertools.count(max(_numbered(name, parent), default=0) + 1):
        try:
            (path := parent / f"{name}-{number}").mkdir()
            break
        except FileExistsError:
            continue  # another run took it just now
    return path
