"""The list of operations that fusion rewrites."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from nnet.backends.base import Backend
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor


class IndexedProgram:
    """Operations at fixed positions, indexed by the memory that they read and write."""

    def __init__(
        self, operations: list[op.Operation], keep: Collection[Tensor], backend: Backend
    ) -> None:
        self.backend, self.can_fuse = backend, backend.can_fuse
        self.keep = {tensor.root for tensor in keep}
        self.readers: defaultdict[Tensor, set[int]] = defaultdict(set)
        self.writers: defaultdict[Tensor, set[int]] = defaultdict(set)
        self.operations: list[Any] = [None] * len(operations)
        for position, operation in enumerate(operations):
            self.put(position, operation)

    def put(self, position: int, operation: op.Operation | None) -> None:
        for which, change in ((self.operations[position], set.discard), (operation, set.add)):
            for tensor in which.reads if which else ():
                change(self.readers[tensor.root], position)
            for tensor in which.writes if which else ():
                change(self.writers[tensor.root], position)
        self.operations[position] = operation

    def is_temporary(self, tensor: Tensor) -> bool:
        """Whether it is a whole tensor, made by one operation and seen only by the program."""
        whole = tensor.base is None and tensor.memory is None and tensor not in self.keep
        return whole and len(self.writers[tensor]) == 1
