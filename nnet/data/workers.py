"""Threads that work for one pass over a loader, and end with it."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from nnet._support.errors import Error

T = TypeVar("T")
PATIENCE = 2.0  # seconds to wait for a thread that is stuck in a user's code or a slow disk

Jobs = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class Workers:
    """Unlike ThreadPoolExecutor's, these never hold up the program's exit. With a count of 0, a
    job runs as it is submitted. A long job should watch `stopping`, which closing sets."""

    def __init__(self, count: int, stopping: threading.Event) -> None:
        self.stopping, self._process = stopping, os.getpid()
        self._jobs: Jobs = SimpleQueue()
        self._threads: list[threading.Thread] = []
        # The collector may run on any thread, with any lock held, so this part never waits.
        self._stop = weakref.finalize(self, _stop, self.stopping, self._jobs, count)
        _running.add(self)
        for _ in range(count):
            thread = threading.Thread(None, _work, "nnet-loader", (self._jobs,), daemon=True)
            try:
                thread.start()
            except RuntimeError:
                self.close()
                raise Error(f"the system refuses {count} more threads; lower workers=") from None
            self._threads.append(thread)

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        if not self._threads or self.stopping.is_set():
            future.set_result(job())
        elif os.getpid() != self._process:
            raise Error("a loader's threads do not survive a fork; start a new pass in the child")
        else:
            self._jobs.put((job, future))
        return future

    def close(self) -> None:
        self._stop()
        deadline = time.monotonic() + PATIENCE
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))


def _work(jobs: Jobs) -> None:
    while item := jobs.get():
        try:
            item[1].set_result(item[0]())
        except BaseException as error:
            item[1].set_exception(error)
        del item  # an idle thread must not keep a batch alive


def _stop(stopping: threading.Event, jobs: Jobs, count: int) -> None:
    stopping.set()
    for _ in range(count):
        jobs.put(None)


_running: weakref.WeakSet[Workers] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for workers in list(_running):
        workers.close()
