from typing import Any

from nnet._kernels._kernel import Kernel, Machine

class Attend(Kernel):
    def __init__(self, machine: Machine, operation: Any, blocks: tuple[int, int]) -> None: ...

class AttendGradient(Kernel):
    def __init__(self, machine: Machine, operation: Any, blocks: tuple[int, int]) -> None: ...
