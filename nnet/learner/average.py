"""A moving average of the weights, which is what a run validates, saves and leaves behind."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property

from nnet._support.arrays import Array, assign
from nnet.backends.base import Program
from nnet.engine.optimizer import average_update
from nnet.ir.parameter import Parameter
from nnet.models.runner import Runner

WARMING = 8  # at first, it spans about this fraction of the steps so far


class MovingAverage:
    """A second set of weights, to which programs can be bound.

    During a run, the second set is the average. Between runs, users must find the average in the
    parameters' own arrays, so the second set then keeps the weights that training will go on from.
    """

    def __init__(self, runner: Runner, stored: Mapping[Parameter, Array] | None = None) -> None:
        """The second set starts as a copy of the first, or else as `stored`."""
        self._runner, self._first, self._stored = runner, runner.weights.values, stored
        if stored is None:
            with runner.backend.active():
                self.second = self._first.copy()
        self.is_training = False
        self._update: tuple[float, Program] | None = None

    @cached_property
    def second(self) -> Array:
        """Stored weights are not read until they are needed, which a prediction never does."""
        stored, self._stored = self._stored or {}, None
        with self._runner.backend.active():
            second = self._first.copy()
        for parameter, values in stored.items():
            assign(self._runner.weights.part(second, parameter), values)
        return second

    @property
    def trained(self) -> Array:
        """The weights that the optimizer changes."""
        return self._first if self.is_training else self.second

    def set_training(self, is_training: bool) -> None:
        """Starts or ends a run, at which the two sets exchange their values."""
        if is_training != self.is_training:
            with self._runner.lock, self._runner.backend.active():
                self._first[...], self.second[...] = self.second, self._first.copy()
            self._runner.parameters_changed()
        self.is_training = is_training

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Inside, the model predicts with the average, and its parameters hold it."""
        weights, lock = self._runner.weights, self._runner.lock
        self._runner.backend.synchronize()
        # The lock is free in between, since a loader's threads may be using the model too.
        with ExitStack() as switch:
            with lock:
                switch.enter_context(
                    weights.using(self.second if self.is_training else self._first)
                )
            try:
                yield
            finally:
                with lock:
                    switch.close()

    def update(self, alpha: float, step: int) -> None:
        """Follows the weights after a step, as running statistics follow a batch's."""
        # Powers of two, so that the program is seldom made anew.
        rate = max(1 - alpha, WARMING / 2 ** (step + WARMING - 1).bit_length())
        backend = self._runner.backend
        with backend.active():
            if self._update is None or self._update[0] != rate:
                operation = average_update(self.second, self._first, rate, self._runner.clock)
                self._update = rate, backend.bind([operation])
            self._update[1]()
