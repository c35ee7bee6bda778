"""Dropout."""

from nnet._support.arrays import Shape
from nnet._support.errors import Error, real_number
from nnet.ir import operations as op
from nnet.ir.exported import Value
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.layer import BuiltIn, register


@register("dropout")
class Dropout(BuiltIn):
    """In training, zeroes each element with this probability and scales up the others."""

    _is_random = True

    def __init__(self, probability: float = 0.2, seed: int = 0) -> None:
        super().__init__(seed)
        if not 0 <= real_number("probability", probability) < 1:
            raise Error(f"probability must be at least 0 and below 1, not {probability}")
        self.probability = float(probability)

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        active, stream = recorder.training and self.probability > 0, recorder.stream

        def drop(v: Tensor) -> Tensor:
            if not active:
                return v
            result = recorder.tensor(v.shape)
            recorder.emit(op.Dropout(v, result, self.probability, recorder.counters, stream))
            return result

        return drop(x), lambda dy: (drop(dy),)

    def export(self, shapes: list[Shape], x: Value) -> Value:
        return x
