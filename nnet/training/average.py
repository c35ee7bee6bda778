"""A moving average of the weights, which is what a run validates, saves and leaves behind."""

from nnet._support.arrays import Array
from nnet.backends.base import Program
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor
from nnet.network import Network

WARMING = 8  # at first, it spans about this fraction of the steps so far


class Average:
    """At rest a network holds the average, and its `shadow` the weights that training goes on from.
    During steps they change places. Without `ema_alpha`, this does nothing."""

    def __init__(self, network: Network) -> None:
        self._network, self._alpha = network, network._recipe.ema_alpha
        self._update: tuple[float, Program] | None = None
        executor, buffers = network._executor, network._executor.buffers
        if self._alpha and buffers.shadow is None:
            with executor.backend.active():
                buffers.shadow = buffers.values.copy()

    def update(self) -> None:
        """After a step. It follows the weights as running statistics follow a batch's."""
        executor = self._network._executor
        if not self._alpha or (average := executor.buffers.shadow) is None:
            return
        # Powers of two, so that the program is seldom made anew.
        rate = max(1 - self._alpha, WARMING / 2 ** (self._network.step + WARMING - 1).bit_length())
        with executor.backend.active():
            if self._update is None or self._update[0] != rate:
                self._update = rate, executor.backend.bind([self._following(average, rate)])
            self._update[1]()

    def _following(self, array: Array, rate: float) -> op.Update:
        executor = self._network._executor
        average, weights = Tensor.of(array), Tensor.of(executor.buffers.values)
        clock = Tensor.of(executor.clock.counters), Tensor.of(executor.clock.scalars)
        whole, rule = op.Segment(0, array.size, observations=1), op.UpdateRule(statistics_rate=rate)
        return op.Update(average, weights, average, average, (whole,), rule, *clock)
