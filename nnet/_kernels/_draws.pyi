from typing import Any

from nnet._kernels._kernel import Kernel, Machine

class Uniform(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...

class Dropout(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...
