"""The per-channel arithmetic of norms and biases. Stages do the per-pixel part."""

import numpy as np

from libc.math cimport sqrt, sqrtf

from nnet._kernels._kernel cimport Kernel, Machine
from nnet._kernels._leaves cimport index_t


cdef inline void put(float *place, double value, bint accumulate) noexcept nogil:
    place[0] = place[0] + <float>value if accumulate else <float>value


cdef class SumsKernel(Kernel):
    """A kernel that starts from a stage's sums."""

    cdef const double *sums
    cdef const double *products
    cdef index_t channels
    cdef bint accumulate

    def __init__(self, Machine machine, operation):
        Kernel.__init__(self, machine)
        self.threads = 1
        self.channels = operation.sums.size // operation.sums.shape[0]
        self.sums = <double *>self.address(operation.sums, np.float64)
        self.products = self.sums + self.channels
        self.accumulate = operation.accumulate


cdef class Moments(SumsKernel):
    cdef double count
    cdef float *mean
    cdef float *variance
    cdef float *mean_total
    cdef float *variance_total

    def __init__(self, Machine machine, operation):
        SumsKernel.__init__(self, machine, operation)
        self.count = operation.count
        self.mean = <float *>self.address(operation.mean)
        self.variance = <float *>self.address(operation.variance)
        self.mean_total = <float *>self.address(operation.mean_total)
        self.variance_total = <float *>self.address(operation.variance_total)

    cdef void run(self) noexcept nogil:
        cdef index_t i
        cdef double mean, variance
        for i in range(self.channels):
            mean = self.sums[i] / self.count
            variance = self.products[i] / self.count - mean * mean
            self.mean[i] = mean
            self.variance[i] = 0 if variance < 0 else variance
            put(self.mean_total + i, mean, self.accumulate)
            put(self.variance_total + i, self.variance[i], self.accumulate)


cdef struct Normalizer:
    float *scale
    float *shift
    float *minus_mean
    float *inverse_deviation


cdef Normalizer bind_normalizer(Kernel kernel, tensors) except *:
    return Normalizer(
        <float *>kernel.address(tensors.scale), <float *>kernel.address(tensors.shift),
        <float *>kernel.address(tensors.minus_mean),
        <float *>kernel.address(tensors.inverse_deviation),
    )


cdef class Normalize(Kernel):
    cdef const float *gain
    cdef const float *bias
    cdef const float *mean
    cdef const float *variance
    cdef Normalizer result
    cdef index_t channels
    cdef float epsilon

    def __init__(self, Machine machine, operation):
        Kernel.__init__(self, machine)
        self.threads = 1
        self.channels = operation.gain.size
        self.epsilon = operation.epsilon
        self.gain = <float *>self.address(operation.gain)
        self.bias = <float *>self.address(operation.bias)
        self.mean = <float *>self.address(operation.mean)
        self.variance = <float *>self.address(operation.variance)
        self.result = bind_normalizer(self, operation.result)

    cdef void run(self) noexcept nogil:
        cdef index_t i
        cdef Normalizer result = self.result
        cdef float one = 1, epsilon = self.epsilon
        # Loops this simple are vectorised by the compiler.
        for i in range(self.channels):
            result.inverse_deviation[i] = one / sqrtf(self.variance[i] + epsilon)
        for i in range(self.channels):
            result.scale[i] = self.gain[i] * result.inverse_deviation[i]
        for i in range(self.channels):
            result.minus_mean[i] = -self.mean[i]
        for i in range(self.channels):
            result.shift[i] = self.bias[i] - self.mean[i] * result.scale[i]


cdef class NormalizeGradient(SumsKernel):
    """dx = scale * (dy - mean of dy - (x - mean) / deviation² * mean of dy (x - mean))"""

    cdef double count
    cdef Normalizer normalizer
    cdef float *gain_gradient
    cdef float *bias_gradient
    cdef float *x_scale
    cdef float *x_shift

    def __init__(self, Machine machine, operation):
        SumsKernel.__init__(self, machine, operation)
        self.count = operation.count
        self.normalizer = bind_normalizer(self, operation.normalizer)
        self.gain_gradient = <float *>self.address(operation.gain_gradient)
        self.bias_gradient = <float *>self.address(operation.bias_gradient)
        self.x_scale = <float *>self.address(operation.x_scale)
        self.x_shift = <float *>self.address(operation.x_shift)

    cdef void run(self) noexcept nogil:
        cdef index_t i
        cdef double inverse, share
        for i in range(self.channels):
            inverse = self.normalizer.inverse_deviation[i]
            share = -self.normalizer.scale[i] / self.count
            put(self.gain_gradient + i, self.products[i] * inverse, self.accumulate)
            put(self.bias_gradient + i, self.sums[i], self.accumulate)
            self.x_scale[i] = share * self.products[i] * inverse * inverse
            self.x_shift[i] = (
                share * self.sums[i] + <double>self.x_scale[i] * self.normalizer.minus_mean[i]
            )


cdef class GroupNormalize(Kernel):
    cdef const double *sums
    cdef const float *gain
    cdef const float *bias
    cdef Normalizer result
    cdef index_t images, channels, members
    cdef double count, epsilon

    def __init__(self, Machine machine, operation):
        Kernel.__init__(self, machine)
        self.threads = 1
        _, self.images, self.channels = operation.sums.shape
        self.members = self.channels // operation.groups
        self.count, self.epsilon = operation.count * self.members, operation.epsilon
        self.sums = <double *>self.address(operation.sums, np.float64)
        self.gain = <float *>self.address(operation.gain)
        self.bias = <float *>self.address(operation.bias)
        self.result = bind_normalizer(self, operation.result)

    cdef void run(self) noexcept nogil:
        cdef index_t size = self.images * self.channels, group, first, channel, i
        cdef double mean, variance
        cdef float inverse
        for group in range(size // self.members):
            first = group * self.members
            mean = variance = 0
            for i in range(first, first + self.members):
                mean += self.sums[i]
                variance += self.sums[size + i]
            mean /= self.count
            variance = variance / self.count - mean * mean
            inverse = 1 / sqrt((0 if variance < 0 else variance) + self.epsilon)
            channel = first % self.channels
            for i in range(first, first + self.members):
                self.result.inverse_deviation[i] = inverse
                self.result.minus_mean[i] = -mean
                self.result.scale[i] = self.gain[channel] * inverse
                self.result.shift[i] = self.bias[channel] - mean * self.result.scale[i]
                channel += 1


cdef class GroupNormalizeGradient(NormalizeGradient):
    """As for batch norm, with the means taken over a group, of dy times the gain."""

    cdef const float *gain
    cdef index_t images, members

    def __init__(self, Machine machine, operation):
        NormalizeGradient.__init__(self, machine, operation)
        _, self.images, self.channels = operation.sums.shape
        self.members = self.channels // operation.groups
        self.gain = <float *>self.address(operation.gain)

    cdef void run(self) noexcept nogil:
        cdef const float *inverses = self.normalizer.inverse_deviation
        cdef index_t group, first, channel, image, i
        cdef double total, along, share
        for group in range(self.images * self.channels // self.members):
            first = group * self.members
            channel = first % self.channels
            total = along = 0
            for i in range(self.members):
                total += self.sums[first + i] * self.gain[channel + i]
                along += self.products[first + i] * self.gain[channel + i]
            share = -inverses[first] / (self.count * self.members)
            for i in range(first, first + self.members):
                self.x_scale[i] = share * along * inverses[i] * inverses[i]
                self.x_shift[i] = (
                    share * total + <double>self.x_scale[i] * self.normalizer.minus_mean[i]
                )
        for channel in range(self.channels):
            total = along = 0
            for image in range(self.images):
                i = image * self.channels + channel
                total += self.sums[i]
                along += self.products[i] * inverses[i]
            put(self.gain_gradient + channel, along, self.accumulate)
            put(self.bias_gradient + channel, total, self.accumulate)


cdef class BiasGradient(SumsKernel):
    cdef float *result

    def __init__(self, Machine machine, operation):
        SumsKernel.__init__(self, machine, operation)
        self.result = <float *>self.address(operation.result)

    cdef void run(self) noexcept nogil:
        cdef index_t i
        for i in range(self.channels):
            put(self.result + i, self.sums[i], self.accumulate)
