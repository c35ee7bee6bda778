"""Times a network's training step, operation by operation."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array
from nnet.backends.base import Program, Step
from nnet.ir import operations as op
from nnet.ir.costs import flops_of
from nnet.learner.learner import Learner
from nnet.learner.predicting import predict

LEAST_ROUNDS = 5  # a GPU spends the first two on making its graphs
PASSES = {op.InputGradient: "input gradient", op.FilterGradient: "weight gradient"}


@dataclass(frozen=True)
class Timing:
    layer: int | None
    kind: str
    direction: str
    kernel: str
    precision: str  # of its arithmetic: float32, int16 or int8
    tasks: int
    seconds: float
    flops: int  # as a direct convolution would need, whatever the kernel


@dataclass(frozen=True)
class Profile:
    timings: list[Timing]
    seconds: float  # of a whole step
    python_seconds: float  # of those, outside its programs: checks, and copying the batch in

    @property
    def flops(self) -> int:
        return sum(timing.flops for timing in self.timings)


def random_batch(learner: Learner, images: int) -> tuple[Array, Array]:
    rng = random.generator(0)
    x = rng.random((images, *learner.model.input_shape), np.float32)
    return x, learner.task.targets.random(rng, images)


def training_programs(learner: Learner) -> list[Program]:
    """What a step on the cfg's batch runs, in order."""
    recipe, targets = learner.recipe, learner.task.targets.encode(random_batch(learner, 1)[1], 1)
    shapes = (recipe.batch, *learner.model.input_shape), targets.shape[1:]
    step = learner.compiled_step(*shapes, recipe.subdivisions)
    return [*(part.program for part in step.subdivisions), step.update.program]


def profile_training(learner: Learner, seconds: float = 2.0) -> Profile:
    """Trains the network on random images for about this long."""
    x, labels = random_batch(learner, learner.recipe.batch)
    learner.state.length = learner.state.length or 1000
    learner.train_step(x, labels)
    return _profile(
        learner, training_programs(learner), lambda: learner.train_step(x, labels), seconds
    )


def profile_inference(learner: Learner, seconds: float = 2.0) -> Profile:
    """Times the prediction of one image."""
    x, _ = random_batch(learner, 1)
    predict(learner, x)
    programs = [learner.model.runner.prediction(1).program]
    return _profile(learner, programs, lambda: predict(learner, x), seconds)


def _profile(
    learner: Learner, programs: list[Program], whole: Callable[[], object], seconds: float
) -> Profile:
    steps = [step for program in programs for step in program.steps]
    seconds_of = learner.model.runner.backend.seconds_of

    def busy() -> float:
        return sum(program.seconds for program in set(programs))

    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < LEAST_ROUNDS or time.perf_counter() < deadline:
        before, total = busy(), seconds_of(whole)
        rounds.append([total, total - (busy() - before), *(seconds_of(s.run) for s in steps)])
    total, python, *medians = map(statistics.median, zip(*rounds, strict=True))
    timings = [_timing(learner, step, median) for step, median in zip(steps, medians, strict=True)]
    return Profile(timings, total, python)


def _timing(learner: Learner, step: Step, seconds: float) -> Timing:
    operation = step.operation
    precision = "float32" if step.bits == 32 else f"int{step.bits}"
    if operation.origin is None:
        return Timing(None, "optimizer", "update", step.kernel, precision, step.tasks, seconds, 0)
    number, backward = operation.origin
    node = learner.model.graph.nodes[number]
    direction = PASSES.get(type(operation), "backward" if backward else "forward")
    kind, flops = str(node.layer.kind), flops_of(operation)
    return Timing(node.section, kind, direction, step.kernel, precision, step.tasks, seconds, flops)
