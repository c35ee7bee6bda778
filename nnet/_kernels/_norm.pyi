from typing import Any

from nnet._kernels._kernel import Kernel, Machine

class Moments(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...

class Normalize(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...

class NormalizeGradient(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...

class GroupNormalize(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...

class GroupNormalizeGradient(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...

class BiasGradient(Kernel):
    def __init__(self, machine: Machine, operation: Any) -> None: ...
