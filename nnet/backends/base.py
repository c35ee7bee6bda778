"""What the engine needs of a back end."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from nnet.operations import Operation
from nnet.tensor import Array


@dataclass(frozen=True)
class Step:
    """One operation, bound to memory."""

    operation: Operation
    run: Callable[[], object]
    kernel: str = "reference"
    tasks: int = 1


class Program:
    """Steps that run in order."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.seconds = 0.0  # spent in it so far
        self.nbytes = 0  # of its workspace and its arena

    def __call__(self) -> None:
        start = time.perf_counter()
        self._run()
        self.seconds += time.perf_counter() - start

    def _run(self) -> None:
        for step in self.steps:
            step.run()

    def refresh(self) -> None:
        """Tells a program with steady parameters that they have changed."""


class Backend(Protocol):
    @property
    def threads(self) -> int:
        """The CPU budget, which loaders keep to as well."""

    def describe(self) -> str:
        """What will run, for the first lines of a log."""

    def upload(self, destination: Array, array: Array) -> None:
        """Copies a caller's array into a program's input."""

    def bind(self, operations: list[Operation], steady: bool = False) -> Program:
        """Binds operations whose tensors have their memory.

        With `steady`, the program may keep what it derives from parameters until refreshed.
        """
