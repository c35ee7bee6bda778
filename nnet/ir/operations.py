"""The operations that layers ask for and back ends perform.

Each is a description only. It writes its tensors once and changes none that it reads, except
where it says `accumulate`; that is what lets the engine fuse operations and plan their memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

from nnet._support.arrays import Shape
from nnet.ir.formulas import Formula
from nnet.ir.tensor import Tensor

Pair = tuple[int, int]

# Places in the arrays through which a running program learns of each step.
SEED, STEP, FIRST_POSITION = range(3)  # counters
RATE, LOSS = range(2)  # scalars


def image_shape(shape: Shape) -> Shape:
    """To a sliding window, any other tensor has a single column of pixels for each image."""
    return shape if len(shape) == 4 else (shape[0], math.prod(shape[1:-1]), 1, shape[-1])


@dataclass(frozen=True)
class Affine:
    """tensor * scale + shift, with a scale and a shift as a Stage has them."""

    tensor: Tensor
    scale: Tensor | None = None
    shift: Tensor | None = None


@dataclass(frozen=True)
class Stage:
    """Pointwise work on values v, as an operation loads or stores them. In this order:

    v = v * scale + shift
    v = v + addend
    v = activation(v) or, with a gate, v * slope of the activation at gate
    sums = (Σ v, Σ v * partner) for each channel, in float64; the partner defaults to v

    A scale or a shift is (channels,) or, to differ between images, (images, 1, ..., channels).
    Likewise the sums are (2, channels) or (2, images, channels).
    """

    scale: Tensor | None = None
    shift: Tensor | None = None
    addend: Affine | None = None
    activation: str = "linear"
    gate: Affine | None = None
    sums: Tensor | None = None
    partner: Affine | None = None
    for_variance: bool = False  # the squares must stay accurate beside a large mean

    @property
    def sums_by_image(self) -> bool:
        return self.sums is not None and len(self.sums.shape) > 2

    @property
    def differs_by_image(self) -> bool:
        affines = [part for part in (self, self.addend, self.gate, self.partner) if part]
        factors = (tensor for part in affines for tensor in (part.scale, part.shift) if tensor)
        return self.sums_by_image or any(len(tensor.shape) > 1 for tensor in factors)


@dataclass(frozen=True)
class Load:
    """A tensor, read through a stage. Padding is added afterwards."""

    tensor: Tensor
    stage: Stage = Stage()


@dataclass(frozen=True)
class Store:
    """A tensor, written through a stage. It is None if only the stage's sums are wanted."""

    tensor: Tensor | None
    stage: Stage = Stage()

    @property
    def shape(self) -> Shape:
        assert self.tensor is not None
        return self.tensor.shape


@dataclass(frozen=True)
class Window:
    """A sliding window, as (vertical, horizontal) pairs. `padding` is that before the first pixel;
    the result's shape implies the rest."""

    size: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)


@dataclass(frozen=True)
class Operation:
    outputs: ClassVar[tuple[str, ...]] = ("result",)
    optional: ClassVar[tuple[str, ...]] = ()  # outputs that become None if nothing reads them
    # For profiles: the node that asked for it, and whether in its backward pass.
    origin: tuple[int, bool] | None = field(default=None, kw_only=True)

    @cached_property
    def writes(self) -> list[Tensor]:
        parts = [getattr(self, name) for name in self.outputs]
        return _tensors((p.tensor, p.stage.sums) if isinstance(p, Store) else p for p in parts)

    @cached_property
    def reads(self) -> list[Tensor]:
        written = self.writes
        return [tensor for tensor in _tensors(vars(self).values()) if tensor not in written]

    @property
    def changes_other_floats(self) -> bool:
        """Whether it changes a parameter that is not float32, which no kernel can."""
        return isinstance(self, Map | Update) and self.writes[0].dtype != "float32"


def _tensors(parts: Iterable[object]) -> list[Tensor]:
    """The tensors in these fields of an operation."""
    found = []
    for part in parts:
        if part is None:
            continue
        if isinstance(part, Tensor):
            found.append(part)
        elif isinstance(part, (Load, Store, Stage, Affine)):
            found += _tensors(vars(part).values())
        elif isinstance(part, tuple):
            found += _tensors(part)
    return found


@dataclass(frozen=True)
class Pointwise(Operation):
    """A stage on its own."""

    x: Tensor
    result: Store


@dataclass(frozen=True)
class Map(Operation):
    """A formula of each element of inputs that broadcast to `shape`. Any strides will do.

    With a reduction, the result has length 1 on the axes that it runs over.
    """

    formula: Formula
    inputs: tuple[Tensor, ...]
    shape: Shape
    result: Tensor
    reduction: Literal["sum", "max"] | None = None


@dataclass(frozen=True)
class Gather(Operation):
    """result[i, n] = x[i, indices[n]], for tensors of three axes. Indices are whole floats."""

    x: Tensor
    indices: Tensor
    result: Tensor


@dataclass(frozen=True)
class Scatter(Operation):
    """The transpose of Gather. It adds in the order of the indices."""

    x: Tensor
    indices: Tensor
    result: Tensor
    accumulate: bool


@dataclass(frozen=True)
class Refuse(Operation):
    """Stops the program with an Error if the one number in `wrong` is not 0."""

    outputs = ()
    wrong: Tensor
    message: str


@dataclass(frozen=True)
class Multiply(Operation):
    """Matrix products, whose leading axes broadcast. b's rows or columns are contiguous."""

    a: Tensor
    b: Tensor
    result: Tensor


class Attending(NamedTuple):
    """softmax(q kᵀ / sqrt(width) + bias) v, on (images, heads, tokens, width)."""

    q: Tensor
    k: Tensor
    v: Tensor
    bias: Tensor | None  # it broadcasts to (images, heads, queries, keys), and has every key
    causal: bool  # query i sees only the keys up to i


@dataclass(frozen=True)
class Attend(Operation):
    """`normalizers` is (images, heads, 2, queries): each query's largest score, and the inverse of
    the sum of its weights. A query that can see no key gives zeros."""

    outputs = ("result", "normalizers")
    inputs: Attending
    result: Tensor
    normalizers: Tensor


@dataclass(frozen=True)
class AttendGradient(Operation):
    outputs, optional = ("dq", "dk", "dv", "by_score"), ("by_score",)
    inputs: Attending
    y: Tensor
    normalizers: Tensor
    dy: Tensor
    dq: Tensor
    dk: Tensor
    dv: Tensor
    by_score: Tensor | None


@dataclass(frozen=True)
class Convolve(Operation):
    """Cross-correlation with filters of shape (rows, columns, inputs / groups, outputs)."""

    source: Load
    filters: Tensor
    result: Store
    window: Window
    groups: int = 1


@dataclass(frozen=True)
class InputGradient(Operation):
    """The transpose of Convolve: from its result's gradient to its source's."""

    source: Load
    filters: Tensor
    result: Store
    window: Window
    groups: int = 1


@dataclass(frozen=True)
class FilterGradient(Operation):
    source: Load
    gradient: Load
    result: Tensor
    window: Window
    groups: int
    accumulate: bool


@dataclass(frozen=True)
class Pool(Operation):
    """Reduces the part of each window that lies inside the map. The first maximum wins."""

    outputs, optional = ("result", "winners"), ("winners",)
    source: Load
    result: Store
    window: Window
    reduction: Literal["max", "mean", "sum"]
    winners: Tensor | None = None


@dataclass(frozen=True)
class Unpool(Operation):
    """The transpose of Pool."""

    source: Load
    result: Store
    window: Window
    reduction: Literal["max", "mean", "sum"]
    winners: Tensor | None = None


@dataclass(frozen=True)
class Chain(Operation):
    """Links that each read the result of the one before. Nothing else does, so those results need
    no memory. Only a back end that has made a chain is given one."""

    links: tuple[Convolve | Pool, ...]

    @cached_property
    def writes(self) -> list[Tensor]:
        return self.links[-1].writes

    @cached_property
    def reads(self) -> list[Tensor]:
        between = [link.result.tensor for link in self.links[:-1]]
        return [tensor for link in self.links for tensor in link.reads if tensor not in between]


@dataclass(frozen=True)
class Resize(Operation):
    """Bilinear resizing to the result's size or, if `transposed`, its gradient."""

    source: Load
    result: Store
    transposed: bool


@dataclass(frozen=True)
class Standardize(Operation):
    """Gives each pixel's channels a mean of 0 and a variance of 1."""

    outputs = ("result", "inverse_deviations")
    source: Load
    result: Store
    inverse_deviations: Tensor
    epsilon: float


@dataclass(frozen=True)
class StandardizeGradient(Operation):
    """From the gradient of Standardize's result, y, to that of its source."""

    source: Load
    y: Tensor
    inverse_deviations: Tensor
    result: Store


class Normalizer(NamedTuple):
    """A norm as a stage: y = x * scale + shift."""

    scale: Tensor
    shift: Tensor
    minus_mean: Tensor
    inverse_deviation: Tensor


@dataclass(frozen=True)
class Moments(Operation):
    """Mean and variance from a stage's sums, and a copy toward the running statistics."""

    outputs = ("mean", "variance", "mean_total", "variance_total")
    sums: Tensor
    count: int
    mean: Tensor
    variance: Tensor
    mean_total: Tensor
    variance_total: Tensor
    accumulate: bool


@dataclass(frozen=True)
class Normalize(Operation):
    gain: Tensor
    bias: Tensor
    mean: Tensor
    variance: Tensor
    result: Normalizer
    epsilon: float


@dataclass(frozen=True)
class GroupNormalize(Operation):
    """Group norm for each image and channel, from a stage's sums over `count` pixels each."""

    sums: Tensor
    count: int
    groups: int
    gain: Tensor
    bias: Tensor
    result: Normalizer
    epsilon: float


@dataclass(frozen=True)
class NormalizeGradient(Operation):
    """Batch norm backward, from sums = (Σ dy, Σ dy * (x - mean)).

    Where the statistics were the batch's own, dx = dy * scale + x * x_scale + x_shift.
    """

    outputs = ("gain_gradient", "bias_gradient", "x_scale", "x_shift")
    sums: Tensor
    count: int
    normalizer: Normalizer
    x_scale: Tensor
    x_shift: Tensor
    gain_gradient: Tensor
    bias_gradient: Tensor
    accumulate: bool


@dataclass(frozen=True)
class GroupNormalizeGradient(Operation):
    """Like NormalizeGradient, with sums and factors for each image."""

    outputs = ("gain_gradient", "bias_gradient", "x_scale", "x_shift")
    sums: Tensor
    count: int
    groups: int
    normalizer: Normalizer
    gain: Tensor
    x_scale: Tensor
    x_shift: Tensor
    gain_gradient: Tensor
    bias_gradient: Tensor
    accumulate: bool


@dataclass(frozen=True)
class BiasGradient(Operation):
    """The first row of a stage's sums."""

    sums: Tensor
    result: Tensor
    accumulate: bool


@dataclass(frozen=True)
class Dropout(Operation):
    """Zeroes elements by a mask keyed on the counters and `stream`, and scales up the rest."""

    x: Tensor
    result: Tensor
    probability: float
    counters: Tensor
    stream: int


@dataclass(frozen=True)
class Uniform(Operation):
    """Multiples of 2⁻²⁴ from 0 up to 1, keyed as Dropout's mask is."""

    result: Tensor
    counters: Tensor
    stream: int


@dataclass(frozen=True)
class Softmax(Operation):
    """Over the last axis of (images, groups, classes)."""

    x: Tensor
    result: Tensor
    temperature: float


@dataclass(frozen=True)
class SoftmaxLoss(Operation):
    """Cross-entropy of each image, and `weight` times its gradient by x / temperature."""

    outputs = ("losses", "gradient")
    x: Tensor
    targets: Tensor
    losses: Tensor
    gradient: Tensor
    temperature: float
    weight: float


@dataclass(frozen=True)
class AddLoss(Operation):
    """scalars[LOSS] += weight * Σ losses"""

    outputs = ("scalars",)
    losses: Tensor
    scalars: Tensor
    weight: float


class Segment(NamedTuple):
    """A range of the flat buffers that is updated alike.

    Running statistics have a count of `observations`, whose total is in the gradient buffer. They
    move `rate` of the way toward the mean of those.
    """

    start: int
    stop: int
    decay: float = 0.0
    observations: int = 0
    rate: float = 1.0  # times the step's
    missed: int = 0  # earlier steps that it sat out, which Adam must not count


@dataclass(frozen=True)
class UpdateRule:
    method: Literal["sgd", "adam", "adamw"] = "sgd"
    decay: float = 0.0
    momentum: float = 0.9
    nesterov: bool = False
    energy_momentum: float = 0.999
    epsilon: float = 1e-8
    clip_norm: float = 0.0


@dataclass(frozen=True)
class Update(Operation):
    """One optimizer step at scalars[RATE], or nothing if scalars[LOSS] is not finite."""

    outputs = ("values", "velocity", "second_moment")
    values: Tensor
    gradients: Tensor
    velocity: Tensor
    second_moment: Tensor
    segments: tuple[Segment, ...]
    rule: UpdateRule
    counters: Tensor
    scalars: Tensor


@dataclass(frozen=True)
class Call(Operation):
    """Array code, for users' layers and rare ones: function(*inputs, *results) fills results."""

    outputs = ("results",)
    function: Callable[..., object]
    inputs: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
