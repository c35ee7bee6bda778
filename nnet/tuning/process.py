"""The tuner's end of a trial's process."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nnet._support.errors import file_errors
from nnet._support.system import APART, await_pipes, kill_group, read_arrived
from nnet.tuning.trial import Order


class TrialProcess:
    """A running trial. In a group of its own, it misses a terminal's signals, and all that it
    starts can be ended."""

    def __init__(self, order: Order) -> None:
        self.born, self._unread = time.monotonic(), b""
        package = str(Path(__file__).parents[2])
        path = os.pathsep.join(
            filter(None, [os.environ.get("PYTHONPATH"), package * (package in sys.path)])
        )
        with file_errors(order.out, "write it"), Path(order.out, "log.txt").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "nnet.tuning.trial"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"NNET_MPI": "0", "PYTHONPATH": path},
                **APART,
            )
        assert self._process.stdin and self._process.stdout
        self._answers, self._reports = self._process.stdin, self._process.stdout
        self.tell(asdict(order))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.born

    @staticmethod
    def await_any(processes: Iterable["TrialProcess"], seconds: float) -> None:
        """Waits for a report or a death, but no longer than this."""
        await_pipes([process._reports for process in processes], seconds)  # noqa: SLF001

    def tell(self, message: Any) -> None:
        with suppress(OSError):  # its death shows among its reports
            self._answers.write(json.dumps(message).encode() + b"\n")

    def reports(self) -> list[dict[str, Any]]:
        """The reports that have arrived. It never waits for one."""
        status = self._process.poll()
        *lines, self._unread = (self._unread + read_arrived(self._reports)).split(b"\n")
        reports = list(map(json.loads, lines))
        if status is not None:
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            reports.append({"ending": "killed", "reason": f"its process ended: {cause}"})
        return reports

    def end(self) -> None:
        kill_group(self._process)
        with suppress(subprocess.TimeoutExpired):  # as on a disk that never answers
            self._process.wait(5)
        self._answers.close()
        self._reports.close()
