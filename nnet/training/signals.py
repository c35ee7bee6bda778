"""Holds back Ctrl-C and SIGTERM until a step is whole."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from nnet.ranks import Ranks


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that receives the signals' numbers. A second Ctrl-C interrupts at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def start_vote(received: list[int], ranks: Ranks) -> Callable[[], int]:
    """Ranks get a signal at different times, so they agree on it while a step runs. The function
    gives the signal, or 0."""
    if ranks.size == 1:
        return lambda: next(iter(received), 0)
    votes, counts = (
        ranks.sums("votes"),
        np.bincount(np.array(received[:1], int), minlength=signal.SIGTERM + 1),
    )
    votes.start(counts)

    def result() -> int:
        votes.finish()
        return int(counts.argmax())

    return result
