from collections.abc import Sequence

from nnet._kernels._kernel import Kernel, Machine

class Chain(Kernel):
    def __init__(
        self, machine: Machine, links: Sequence[Kernel], ring_rows: Sequence[int]
    ) -> None: ...

class OneLink(Kernel):
    def __init__(self, machine: Machine, chain: Chain, number: int) -> None: ...
