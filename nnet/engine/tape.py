"""A forward pass that stops, so that a caller can supply the gradient to go back with."""

from collections.abc import Callable, Sequence

from nnet._support.arrays import Array, assign
from nnet._support.precision import refuse_to_train_in
from nnet.engine.compiler import Compiler
from nnet.ir import operations as op
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor

# From the gradients of some outputs, records those that the caller wants. None stands for zeros.
RecordBackward = Callable[[list[Tensor]], list[Tensor | None]]


class Tape:
    """A forward and a backward program. Each tape has its own memory, so several can wait at once.

    The recorder holds the forward operations. The caller will give the gradients of the first
    `seeded` outputs. `after_forward` is bound as it is. If `repeatable`, the backward program
    overwrites nothing that it reads, and so can run again.
    """

    def __init__(
        self,
        compiler: Compiler,
        recorder: Recorder,
        outputs: Sequence[Tensor],
        seeded: int,
        record_backward: RecordBackward,
        after_forward: Sequence[op.Operation] = (),
        repeatable: bool = False,
    ) -> None:
        recorder.end_pass()
        self._precision = compiler.precision
        # To the planner the pause makes the seeds, so nothing that needs them moves ahead of it.
        self._seeds = [recorder.tensor(output.shape) for output in outputs[:seeded]]
        recorder.emit(op.Call(_pause, tuple(outputs), tuple(self._seeds)))
        self.gradients = record_backward(self._seeds)
        keep = [*outputs, *self._seeds, *filter(None, self.gradients)]
        operations = compiler.simplify(recorder, keep)
        pause = [getattr(o, "function", None) for o in operations].index(_pause)
        forward, backward = operations[:pause], operations[pause + 1 :]
        if repeatable:
            read_later = {tensor.root for operation in backward for tensor in operation.reads}
            keep += [t for operation in forward for t in operation.writes if t.root in read_later]
        arena_bytes = compiler.place([operations], keep)
        self.forward = compiler.bind([*forward, *after_forward])
        self._backward = compiler.bind(backward)
        self.nbytes = arena_bytes + self.forward.nbytes + self._backward.nbytes

    def backward(self, seeds: Sequence[Array]) -> None:
        """Afterwards, `gradients` have their values."""
        refuse_to_train_in(self._precision)
        for tensor, seed in zip(self._seeds, seeds, strict=True):
            assign(tensor.array, seed)
        self._backward()


def _pause(*_: Array) -> None:
    raise AssertionError("a tape runs what lies before and after this")
