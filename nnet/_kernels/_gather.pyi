from typing import Any

from nnet._kernels._kernel import Kernel, Machine

class Gather(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...

class Scatter(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...
