from typing import Any

from nnet._kernels._kernel import Kernel, Machine

class Convolution(Kernel):
    def __init__(self, machine: Machine, operation: Any, plan: Any) -> None: ...

class FilterGradient(Kernel):
    def __init__(self, machine: Machine, operation: Any, plan: Any) -> None: ...
