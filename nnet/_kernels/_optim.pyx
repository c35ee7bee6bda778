"""The optimizer step: one pass over the flat buffers, or two if the gradient is clipped."""

import numpy as np

from libc.math cimport isfinite, pow, sqrt
from libc.stdint cimport int64_t

from nnet._kernels._kernel cimport Kernel, Machine
from nnet._kernels._leaves cimport Update, index_t

from nnet.ir.operations import LOSS, RATE, STEP

cdef enum:
    TASK_FLOATS = 16384


cdef class Optimizer(Kernel):
    """A task is a piece of one segment."""

    cdef Update common
    cdef bint adaptive, decoupled
    cdef double clip_norm, momentum, energy_momentum
    cdef const int64_t *step
    cdef const double *rate
    cdef const double *loss
    cdef const index_t *starts
    cdef const index_t *stops
    cdef const index_t *observations
    cdef const index_t *missed
    cdef index_t gradient_scale  # in scratch
    cdef const double[::1] decays, rates
    cdef double[::1] squares

    def __init__(self, Machine machine, operation):
        Kernel.__init__(self, machine)
        rule = operation.rule
        self.common.value = <float *>self.address(operation.values)
        self.common.gradient = <float *>self.address(operation.gradients)
        self.common.velocity = <float *>self.address(operation.velocity)
        self.common.second_moment = <float *>self.address(operation.second_moment)
        self.common.momentum = self.momentum = rule.momentum
        self.common.energy_momentum = self.energy_momentum = rule.energy_momentum
        self.common.nesterov = rule.nesterov
        self.common.epsilon = rule.epsilon
        self.adaptive = rule.method != "sgd"
        self.decoupled = rule.method == "adamw"
        self.clip_norm = rule.clip_norm
        self.step = <int64_t *>self.address(operation.counters, np.int64) + <int>STEP
        cdef const double *scalars = <double *>self.address(operation.scalars, np.float64)
        self.rate = scalars + <int>RATE
        self.loss = scalars + <int>LOSS

        tasks = [
            segment._replace(start=start, stop=min(start + TASK_FLOATS, segment.stop))
            for segment in operation.segments
            for start in range(segment.start, segment.stop, TASK_FLOATS)
        ]
        self.tasks = len(tasks)
        self.starts = self.table([task.start for task in tasks])
        self.stops = self.table([task.stop for task in tasks])
        self.observations = self.table([task.observations for task in tasks])
        self.missed = self.table([task.missed for task in tasks])
        self.decays = np.array([task.decay for task in tasks], np.float64)
        self.rates = np.array([task.rate for task in tasks], np.float64)
        self.squares = np.zeros(self.tasks)
        self.early_tasks = self.tasks if self.clip_norm else 0
        self.gradient_scale = self.reserve_scratch(1)

    cdef void run(self) noexcept nogil:
        if isfinite(self.loss[0]):
            Kernel.run(self)

    cdef void prepare(self, index_t task) noexcept nogil:
        if not self.observations[task]:
            self.squares[task] = self.leaves.sum_of_squares(
                self.common.gradient + self.starts[task], self.stops[task] - self.starts[task]
            )

    cdef double clipping(self) noexcept nogil:
        """The factor that brings the whole gradient's length down to the limit."""
        cdef index_t task
        cdef double total = 0
        for task in range(self.tasks):
            total += self.squares[task]
        return self.clip_norm / max(self.clip_norm, sqrt(total))

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef Update update = self.common
        cdef index_t start = self.starts[task], i
        cdef int64_t updates = self.step[0] + 1 - self.missed[task]
        cdef float observed
        cdef float *gradient_scale = self.scratch() + self.gradient_scale
        if previous < 0:
            gradient_scale[0] = self.clipping() if self.clip_norm else 1
        update.gradient_scale = gradient_scale[0]
        update.rate = self.rate[0]
        if self.adaptive:
            update.rate = self.rate[0] / (1 - pow(self.momentum, updates))
            update.energy_scale = 1 / (1 - pow(self.energy_momentum, updates))
        update.value += start
        update.gradient += start
        update.count = self.stops[task] - start
        if self.observations[task]:
            for i in range(update.count):
                observed = update.gradient[i] / self.observations[task]
                update.value[i] += <float>self.rates[task] * (observed - update.value[i])
            return
        update.velocity += start
        update.rate *= self.rates[task]
        update.decay = 0 if self.decoupled else self.decays[task]
        if self.adaptive:
            update.second_moment += start
            update.shrink = 1 - self.decoupled * self.rate[0] * self.rates[task] * self.decays[task]
            self.leaves.adam(&update)
        else:
            self.leaves.sgd(&update)
