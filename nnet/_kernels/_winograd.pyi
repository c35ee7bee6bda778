from typing import Any

from nnet._kernels._kernel import Kernel, Machine

class Winograd(Kernel):
    def __init__(self, machine: Machine, operation: Any, plan: Any) -> None: ...

class WinogradGradient(Kernel):
    def __init__(self, machine: Machine, operation: Any, plan: Any) -> None: ...
