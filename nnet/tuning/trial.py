"""One trial, as a program. It reads its order, and then answers, as lines of JSON on standard
input, and writes its reports likewise. It ends as soon as the tuner is gone."""

import io
import json
import os
import queue
import sys
import threading
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any

from nnet._support.errors import Error, OutputError, fault_of
from nnet._support.system import kill_own_group, lead_group
from nnet.backends import keep_to
from nnet.learner.learner import Learner
from nnet.learner.loading import Request, import_layers
from nnet.network import Network
from nnet.training.saving import Diverged
from nnet.training.trainer import Trainer

UNWRITTEN = "unwritten"  # an ending that stops the study, and is recorded as an interruption


@dataclass(frozen=True)
class Order(Request):
    """The train command's options."""

    settings: dict[str, str] = field(default_factory=dict)
    data: str | None = None
    imports: Sequence[str] = ()
    out: str = ""
    trained_on: str | None = None  # the fingerprint of the images of a study's earlier trials

    def load(self) -> Learner:
        import_layers(self.imports)
        learner = super().load()
        if self.trained_on:
            learner.state.fingerprints = {"images": self.trained_on}
        return learner


def _listen(answers: "queue.SimpleQueue[Any]", lines: IO[str]) -> None:
    for line in lines:
        answers.put(json.loads(line))
    kill_own_group()  # with whatever a user's layer has started


def _train(order: Order, answers: "queue.SimpleQueue[Any]", reports: IO[str]) -> dict[str, Any]:
    keep_to(order.device)
    learner = order.load()
    with Trainer(Network(learner), order.data, order.out) as trainer:
        print(json.dumps({"started": True}), file=reports, flush=True)
        for progress in trainer.steps():
            if progress.metrics and not trainer.is_finished:
                percent = round(100 * progress.step / trainer.length)
                report = {"percent": percent, "value": progress.metrics[learner.task.metric]}
                print(json.dumps(report), file=reports, flush=True)
                if not answers.get():
                    return {
                        "ending": "pruned",
                        "reason": f"below the median at step {progress.step}",
                    }
    if learner.state.best is None:
        return {"ending": "diverged", "reason": "no validation had a finite loss"}
    return {"ending": "finished", "value": learner.state.best}


def main() -> None:
    lead_group()
    # Users' layers may print and read, so the tuner's lines take other descriptors.
    lines, reports = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for stream in (sys.stdout, sys.stderr):  # the log, which no locale may refuse or garble
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(answers, lines), daemon=True).start()
    try:
        result = _train(Order(**answers.get()), answers, reports)
    except Exception as error:
        traceback.print_exc()
        reason = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        result = {"ending": "failed", "reason": reason}
        if isinstance(error, OutputError):  # no fault of these settings
            result = {"ending": UNWRITTEN, "reason": str(replace(fault_of(error), fix=""))}
        elif isinstance(error, Diverged):
            result = {"ending": "diverged", "reason": error.summary}
    sys.stdout.flush()
    print(json.dumps(result), file=reports, flush=True)
    threading.Event().wait()  # the tuner ends it, and so nothing can hold up its exit


if __name__ == "__main__":
    main()
