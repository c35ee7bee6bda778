from typing import Any

from nnet._kernels._kernel import Kernel, Machine

class Softmax(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...

class SoftmaxLoss(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...

class AddLoss(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...
