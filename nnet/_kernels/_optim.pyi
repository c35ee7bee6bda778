from typing import Any

from nnet._kernels._kernel import Kernel, Machine

class Optimizer(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...
