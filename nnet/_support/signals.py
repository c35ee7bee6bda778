"""Signals that end a program: held back until a piece of work is whole, or raised at once."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from nnet._support.errors import Interrupted, Signalled
from nnet._support.system import HANG_UPS, WARNING_SIGNALS

USUAL = signal.SIGINT, signal.SIGTERM
# Only nnet's own commands take the warnings, since Python cannot see whether another program's C
# code has.
OTHERS = *HANG_UPS, *WARNING_SIGNALS


class Signals:
    """Collects the signals that arrive. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.received: list[int] = []

    def note(self, number: int, _frame: object) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received.append(number)

    def check(self) -> None:
        """Raises Signalled if a signal has arrived. Call it where the work can stop."""
        if self.received:
            raise Signalled(self.received[0])


@contextmanager
def deferred_signals() -> Iterator[Signals]:
    """A hang-up that is ignored, as under nohup, or that the program handles, is left alone."""
    signals = Signals()
    others = [number for number in OTHERS if signal.getsignal(number) is _interrupt]
    others += [number for number in HANG_UPS if signal.getsignal(number) == signal.SIG_DFL]
    with _handling([*USUAL, *others], signals.note):
        yield signals


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal during this short piece of work raises Interrupted after it."""
    with deferred_signals() as signals:
        yield
    if signals.received:
        _interrupt(signals.received[0], None)


@contextmanager
def interrupting_signals() -> Iterator[None]:
    """Turns signals that would end the process on the spot into Interrupted, so that it tidies up
    and says why."""
    fatal = signal.SIG_DFL, signal.default_int_handler
    numbers = (*USUAL, *OTHERS)
    with _handling([number for number in numbers if signal.getsignal(number) in fatal], _interrupt):
        yield


def _interrupt(number: int, _frame: object) -> None:
    raise Interrupted(f"stopped by {Signalled(number)}", number)


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in (numbers if in_main else ())}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
