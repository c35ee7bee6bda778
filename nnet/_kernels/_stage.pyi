from typing import Any

from nnet._kernels._kernel import Kernel, Machine

FUSED_ACTIVATIONS: list[str]

class Pointwise(Kernel):
    def __init__(self, machine: Machine, grid: Any, x: Any, result: Any) -> None: ...
