"""Runs plans, and replays each stretch of our own kernels as a CUDA graph."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from nnet.backends.base import Program, Step
from nnet.backends.cuda.arguments import resolved
from nnet.backends.cuda.device import Gpu
from nnet.backends.cuda.launches import Launch, Plan, ceil_div
from nnet.backends.reference import reference_step
from nnet.ir import operations as op

ALIGNMENT = 256  # bytes

Call = Callable[[], object]


def bound(gpu: Gpu, launch: Launch) -> Call:
    function = gpu.function(launch.kernel, launch.shared_bytes)
    arguments = tuple(map(resolved, launch.arguments))
    return partial(
        function, launch.grid, (launch.threads,), arguments, shared_mem=launch.shared_bytes
    )


class Replay:
    """Kernels that are launched one by one at first, since many programs run only once, and from
    then on as a graph. Both go to the caller's current stream."""

    def __init__(self, gpu: Gpu, launches: Sequence[Call]) -> None:
        self._cuda, self._launches = gpu.cupy.cuda, launches
        self._has_run = False
        self._graph = None

    def __call__(self) -> None:
        if self._has_run and self._graph is None and self._launches:
            with self._cuda.Stream(non_blocking=True) as stream:  # the default one cannot capture
                stream.begin_capture()
                try:
                    self._launch_each()
                finally:
                    graph = stream.end_capture()
            self._graph = graph
        if self._graph is None:
            self._launch_each()
        else:
            self._graph.launch()
        self._has_run = True

    def _launch_each(self) -> None:
        for launch in self._launches:
            launch()


class CudaProgram(Program):
    """Its plans take turns with one workspace. An operation without one runs as the reference."""

    def __init__(self, gpu: Gpu, plans: list[tuple[op.Operation, Plan | None]]) -> None:
        super().__init__([])
        self._plans = [plan for _, plan in plans if plan]  # kernels know only their addresses
        self.nbytes = max(
            (sum(map(_padded, (t.nbytes for t in p.scratch))) for p in self._plans), default=0
        )
        workspace = gpu.cupy.empty(self.nbytes, np.uint8)
        self._calls: list[Call] = []
        for compiled, stretch in groupby(plans, lambda pair: pair[1] is not None):
            launches: list[Call] = []
            for operation, plan in stretch:
                if plan is None:
                    self.steps.append(reference_step(operation))
                    self._calls.append(self.steps[-1].run)
                    continue
                offset = 0
                for tensor in plan.scratch:
                    tensor.place(workspace, offset)
                    offset += _padded(tensor.nbytes)
                own = [bound(gpu, launch) for launch in plan.launches]
                blocks = max((int(np.prod(launch.grid)) for launch in plan.launches), default=0)
                self.steps.append(Step(operation, Replay(gpu, own), plan.name, blocks))
                launches += own
            self._calls += [Replay(gpu, launches)] * compiled

    def _run(self) -> None:
        for call in self._calls:
            call()


def _padded(size: int) -> int:
    return ALIGNMENT * ceil_div(size, ALIGNMENT)
