"""Softmax, its cross-entropy, and the step's total loss."""

import numpy as np

from libc.math cimport expf, log

from nnet._kernels._kernel cimport Kernel, Machine
from nnet._kernels._leaves cimport Block, index_t, pieces

from nnet.ir.operations import LOSS

cdef enum:
    TASK_FLOATS = 8192


cdef class Softmax(Kernel):
    """A task is some groups."""

    cdef Block whole
    cdef index_t task_rows
    cdef float coldness

    def __init__(self, Machine machine, operation):
        Kernel.__init__(self, machine)
        images, groups, classes = operation.x.shape
        self.whole = Block(<float *>self.address(operation.x), classes,
                           <float *>self.address(operation.result), classes, images * groups,
                           classes)
        self.coldness = 1 / operation.temperature
        self.task_rows = pieces(TASK_FLOATS, classes)
        self.tasks = pieces(self.whole.rows, self.task_rows)

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef Block part = self.whole
        cdef index_t first = task * self.task_rows
        part.source += first * part.columns
        part.result += first * part.columns
        part.rows = min(self.task_rows, part.rows - first)
        self.leaves.softmax(&part, self.coldness)


cdef class SoftmaxLoss(Kernel):
    """A task is an image."""

    cdef const float *x
    cdef const float *targets
    cdef float *result
    cdef float *losses
    cdef index_t groups, classes
    cdef float temperature, weight

    def __init__(self, Machine machine, operation):
        Kernel.__init__(self, machine)
        self.tasks, self.groups, self.classes = operation.x.shape
        self.x = <float *>self.address(operation.x)
        self.targets = <float *>self.address(operation.targets)
        self.result = <float *>self.address(operation.gradient)
        self.losses = <float *>self.address(operation.losses)
        self.temperature, self.weight = operation.temperature, operation.weight

    cdef double normalize(self, index_t start) noexcept nogil:
        """Writes one group's probabilities, and returns log Σ exp(x / temperature)."""
        cdef const float *x = self.x + start
        cdef float *result = self.result + start
        cdef float largest = x[0], coldness = 1 / self.temperature, share
        cdef double total = 0
        cdef index_t i
        for i in range(self.classes):
            largest = max(largest, x[i])
        for i in range(self.classes):
            result[i] = expf((x[i] - largest) * coldness)
            total += result[i]
        share = 1 / total
        for i in range(self.classes):
            result[i] *= share
        return <double>largest / self.temperature + log(total)

    cdef void perform(self, index_t image, index_t previous) noexcept nogil:
        cdef double loss = 0, log_total, mass
        cdef index_t group, start, i
        for group in range(self.groups):
            start = (image * self.groups + group) * self.classes
            log_total = self.normalize(start)
            mass = 0
            for i in range(start, start + self.classes):
                mass += self.targets[i]
                loss += self.targets[i] * (log_total - <double>self.x[i] / self.temperature)
            for i in range(start, start + self.classes):
                self.result[i] = (self.result[i] * <float>mass - self.targets[i]) * self.weight
        self.losses[image] = loss


cdef class AddLoss(Kernel):
    cdef const float *losses
    cdef double *total
    cdef index_t images
    cdef double weight

    def __init__(self, Machine machine, operation):
        Kernel.__init__(self, machine)
        self.threads = 1
        self.losses = <float *>self.address(operation.losses)
        self.total = <double *>self.address(operation.scalars, np.float64) + <int>LOSS
        self.images = operation.losses.size
        self.weight = operation.weight

    cdef void run(self) noexcept nogil:
        cdef double total = 0
        cdef index_t image
        for image in range(self.images):
            total += self.losses[image]
        self.total[0] += self.weight * total
