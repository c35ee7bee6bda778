"""A moving average of the weights, which is what a run validates, saves and leaves behind."""

from collections.abc import Iterator
from contextlib import contextmanager

from nnet import operations as op
from nnet.backends.base import Program
from nnet.network import Network
from nnet.tensor import Tensor

WARMING = 8  # at first, it spans about this fraction of the steps so far


class Average:
    """At rest a network holds the average, and its `shadow` the weights that training goes on from.
    During steps they change places. Without `ema_alpha`, this does nothing."""

    def __init__(self, network: Network) -> None:
        self._network, self._alpha = network, network._recipe.ema_alpha
        self._is_shown = True
        self._update: tuple[float, Program] | None = None

    def show(self, averaged: bool) -> None:
        executor, buffers = self._network._executor, self._network._executor.buffers
        if self._alpha and averaged != self._is_shown:
            with executor.lock, executor.backend.active():
                shown = buffers.values.copy()
                if buffers.shadow is None:
                    buffers.shadow = shown
                else:
                    buffers.values[...], buffers.shadow[...] = buffers.shadow, shown
            executor.parameters_changed()
        self._is_shown = averaged

    @contextmanager
    def shown(self) -> Iterator[None]:
        before = self._is_shown
        self.show(True)
        try:
            yield
        finally:
            self.show(before)

    def update(self) -> None:
        """After a step. It follows the weights as running statistics follow a batch's."""
        executor, buffers = self._network._executor, self._network._executor.buffers
        if not self._alpha or buffers.shadow is None:
            return
        # Powers of two, so that the program is seldom made anew.
        rate = max(1 - self._alpha, WARMING / 2 ** (self._network.step + WARMING - 1).bit_length())
        with executor.backend.active():
            if self._update is None or self._update[0] != rate:
                arrays = (
                    buffers.shadow,
                    buffers.values,
                    executor.clock.counters,
                    executor.clock.scalars,
                )
                average, weights, counters, scalars = map(Tensor.of, arrays)
                whole, rule = (
                    (op.Segment(0, average.size, observations=1),),
                    op.UpdateRule(statistics_rate=rate),
                )
                update = op.Update(
                    average, weights, average, average, whole, rule, counters, scalars
                )
                self._update = rate, executor.backend.bind([update])
            self._update[1]()
