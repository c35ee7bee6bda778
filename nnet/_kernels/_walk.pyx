"""Sliding windows that read their source where it lies, for kernels in which copying a patch would
cost as much as their work.
"""

import numpy as np

from nnet._kernels._kernel cimport Kernel
from nnet._kernels._leaves cimport Windows, index_t
from nnet._kernels._stage cimport Box, Port, Range, inside


cdef class Walk:
    """Goes through a band in runs of cells whose windows lie alike: the inner part of a row, or one
    cell at its edge. Taps outside the source read a row of padding. The source must have no stage,
    and whole vectors of channels."""

    def __init__(self, Kernel kernel, Port source, window, index_t columns, float padding):
        self.source = source
        vertical, horizontal = zip(window.size, window.stride, window.padding, window.dilation)
        self.vertical = Slide(vertical[0], vertical[1], vertical[2], vertical[3])
        self.horizontal = Slide(horizontal[0], horizontal[1], horizontal[2], horizontal[3])
        cdef index_t reach = (self.horizontal.size - 1) * self.horizontal.dilation
        self.inner = inside(Range(-self.horizontal.padding, columns), self.horizontal.stride,
                            source.width - reach)
        self.padding = kernel.first_of(np.full(source.width * source.pitch, padding, np.float32))
        self.cells = kernel.table(np.arange(columns) * self.horizontal.stride * source.pitch)
        self.taps_at = kernel.reserve_scratch(2 * self.vertical.size * self.horizontal.size)

    cdef index_t next_run(self, Box band, index_t cell, Range channels, float *scratch,
                          Windows *windows) noexcept nogil:
        """Points the windows at the run that starts with this cell of the band, and counts it."""
        cdef index_t line = cell // band.columns.count, place = cell % band.columns.count
        cdef index_t image = band.images.start + line // band.rows.count
        cdef index_t top = (band.rows.start + line % band.rows.count) * self.vertical.stride
        cdef index_t first = band.columns.start + place, row, column, i, j, start = 0
        cdef index_t *taps = <index_t *>(scratch + self.taps_at)
        cdef bint is_inside
        windows.patch, windows.patch_cells, windows.taps = self.padding, self.cells, taps
        windows.cells, windows.channels = 1, channels.count
        windows.tap_count = self.vertical.size * self.horizontal.size
        if self.inner.start <= first < self.inner.start + self.inner.count:
            windows.cells = min(self.inner.start + self.inner.count - first,
                                band.columns.count - place)
        for i in range(self.vertical.size):
            row = top - self.vertical.padding + i * self.vertical.dilation
            is_inside = 0 <= row < self.source.height
            if is_inside:
                start = self.source.place_of((image * self.source.height + row) * self.source.width,
                                             channels.start) - self.padding
            column = first * self.horizontal.stride - self.horizontal.padding
            for j in range(self.horizontal.size):
                taps[j] = 0
                if is_inside and 0 <= column < self.source.width:
                    taps[j] = start + column * self.source.pitch
                column += self.horizontal.dilation
            taps += self.horizontal.size
        return windows.cells
