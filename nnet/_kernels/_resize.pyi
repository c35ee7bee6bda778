from typing import Any

from nnet._kernels._kernel import Kernel, Machine

class Resize(Kernel):
    def __init__(self, machine: Machine, operation: Any, plan: Any) -> None: ...
