from typing import Any

from nnet._kernels._kernel import Kernel, Machine

class Multiply(Kernel):
    def __init__(self, machine: Machine, operation: Any, blocks: tuple[int, int, int]) -> None: ...

class RoundedMultiply(Multiply): ...
