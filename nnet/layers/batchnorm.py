"""Batch normalisation."""

import math

import numpy as np

from nnet._support.arrays import Shape
from nnet.ir import operations as op
from nnet.ir.exported import Value
from nnet.ir.parameter import Parameter
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register


@register("batchnorm")
class BatchNorm(BuiltIn):
    """scale * (x - mean) / sqrt(variance + 1e-5) + bias, for each channel.

    Training uses the batch's mean and variance, and moves the running ones a tenth of the way
    toward them. Inference uses the running ones, as does training if they are frozen.
    """

    def __init__(self) -> None:
        super().__init__()

    def output_shape(self, shape: Shape) -> Shape:
        checks.built_for(self.parameters.get("scale"), 0, shape[-1], "channels")
        return shape

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return dict.fromkeys(("scale", "bias", "mean", "variance"), shape[-1:])

    def build(self, rng: "np.random.Generator", shape: Shape) -> None:
        zeros = np.zeros(shape[-1], np.float32)
        self.parameters["scale"] = Parameter(zeros + 1, "bias")
        self.parameters["bias"] = Parameter(zeros, "bias")
        self.parameters["mean"] = Parameter(zeros, "statistic")
        self.parameters["variance"] = Parameter(zeros + 1, "statistic")

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        gain, bias = self.parameters["scale"], self.parameters["bias"]
        running = self.parameters["mean"], self.parameters["variance"]
        images = recorder.sharing.images if recorder.sharing else x.shape[0]
        count = images * math.prod(x.shape[1:-1])
        training = recorder.training and not running[0].frozen

        def vectors(number: int) -> list[Tensor]:
            return [recorder.tensor(x.shape[-1:]) for _ in range(number)]

        mean, variance = vectors(2) if training else map(recorder.value, running)
        if training:
            sums = recorder.across_ranks(recorder.channel_sums(x, for_variance=True))
            totals = recorder.gradient_pair(*running)
            recorder.emit(op.Moments(sums, count, mean, variance, *totals))
        norm = op.Normalizer(*vectors(4))
        recorder.emit(
            op.Normalize(recorder.value(gain), recorder.value(bias), mean, variance, norm)
        )

        def backward(dy: Tensor) -> tuple[Tensor]:
            sums = recorder.channel_sums(dy, op.Affine(x, shift=norm.minus_mean))
            x_scale, x_shift = vectors(2)
            gradients = recorder.gradient_pair(gain, bias)
            recorder.emit(op.NormalizeGradient(sums, count, norm, x_scale, x_shift, *gradients))
            if recorder.sharing:  # dx needs all ranks' sums; the parameters' get added up later
                (x_scale, x_shift, *unused), sums = vectors(4), recorder.across_ranks(sums)
                recorder.emit(
                    op.NormalizeGradient(
                        sums, count, norm, x_scale, x_shift, unused[0], unused[1], False
                    )
                )
            through_statistics = op.Affine(x, x_scale, x_shift) if training else None
            return (recorder.pointwise(dy, op.Stage(norm.scale, addend=through_statistics)),)

        return recorder.pointwise(x, op.Stage(norm.scale, norm.shift)), backward

    def export(self, shapes: list[Shape], x: Value) -> Value:
        arrays = self.host_values("scale", "bias", "mean", "variance")
        return x.apply("BatchNormalization", *arrays, epsilon=op.NORM_EPSILON)
