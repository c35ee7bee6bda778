from typing import Any

from nnet._kernels._kernel import Kernel, Machine

class Standardize(Kernel):
    def __init__(self, machine: Machine, operation: Any, grid: Any) -> None: ...

class StandardizeGradient(Kernel):
    def __init__(self, machine: Machine, operation: Any, grid: Any) -> None: ...
