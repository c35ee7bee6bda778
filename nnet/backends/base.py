"""What the engine needs of a back end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from nnet.operations import Operation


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

    def __call__(self) -> None:
        for step in self.steps:
            step.run()

    def refresh(self) -> None:
        """Tells a program with steady parameters that they have changed."""


class Backend(Protocol):
    def describe(self) -> str:
        """What will run, for the first lines of a log."""

    def bind(self, operations: list[Operation], steady: bool = False) -> Program:
        """Binds operations whose tensors have their memory.

        With `steady`, the program may keep what it derives from parameters until refreshed.
        """
