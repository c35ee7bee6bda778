from typing import Any

from nnet._kernels._kernel import Kernel, Machine

MOST_REGISTERS: int
OPCODES: dict[str, tuple[int, int]]

class Map(Kernel):
    def __init__(
        self, machine: Machine, operation: Any, plan: Any, instructions: Any, registers: int
    ) -> None: ...
