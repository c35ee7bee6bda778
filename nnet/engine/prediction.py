"""A function without gradients, compiled for one shape of input."""

import math
from collections.abc import Callable

from nnet._support.arrays import Array, Shape, placed_like
from nnet.backends.base import Clock
from nnet.backends.commons import Commons
from nnet.engine.compiler import Compiler
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor

# With more images than this, float32 is faster by methods that suit the batch, and packing their
# filters at each call costs too little to keep them.
MOST_IMAGES_FOR_KEPT_FILTERS = 4

# Records the operations from an input to some outputs.
ForwardFunction = Callable[[Recorder, Tensor], list[Tensor]]


class CompiledPrediction:
    def __init__(
        self,
        compiler: Compiler,
        clock: Clock,
        commons: Commons,
        function: ForwardFunction,
        shape: Shape,
    ) -> None:
        x = Tensor.of(commons.borrow("input", math.prod(shape), compiler.dtype).reshape(shape))
        recorder = compiler.recorder(clock, training=False, in_network=True)
        self._outputs = function(recorder, x)
        keeps_filters = shape[0] <= MOST_IMAGES_FOR_KEPT_FILTERS or compiler.precision != "float32"
        self.program = compiler.compile(recorder, self._outputs, commons, keeps_filters)
        self.program.nbytes += x.nbytes
        compiler.backend.check_room(self.program.nbytes, "a prediction")
        self._feed = compiler.backend.feed(x.array)

    def __call__(self, x: Array) -> list[Array]:
        """The outputs, on x's device."""
        self._feed(x)
        self.program()
        return [placed_like(output.array.copy(), x) for output in self._outputs]
