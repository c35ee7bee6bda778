from typing import Any

from nnet._kernels._kernel import Kernel, Machine

class Depthwise(Kernel):
    def __init__(self, machine: Machine, operation: Any, plan: Any) -> None: ...

class DepthwiseGradient(Kernel):
    def __init__(self, machine: Machine, operation: Any, plan: Any) -> None: ...
