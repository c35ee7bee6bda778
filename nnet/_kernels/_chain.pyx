"""Takes an image through several kernels a few rows at a time, so that the tensors between them
stay in the cache. Each of those is a ring of rows in the thread's scratch.
"""

import numpy as np

from cpython.ref cimport PyObject

from nnet._kernels._kernel cimport Kernel, Machine, Share
from nnet._kernels._leaves cimport index_t
from nnet._kernels._stage cimport BandKernel, Box, Port

cdef enum:
    ALL_LINKS = -1


cdef class Chain(Kernel):
    """Its links have bands of whole rows of one image, and need nothing but their scratch.

    A task is a band of the last link, which first has the link before it make the rows that are
    missing. A thread's tasks mostly follow each other, and then no row is made twice.
    """

    cdef tuple links
    cdef const size_t[::1] addresses
    cdef index_t count, next_bands
    cdef list rings

    def __init__(self, Machine machine, links, ring_rows):
        Kernel.__init__(self, machine)
        cdef BandKernel link
        self.links, self.count = tuple(links), len(links)
        self.addresses = np.array(
            [<size_t><PyObject *><BandKernel?>each for each in links], np.uintp
        )
        for link in links:
            has_whole_rows = link.bands.images.band_cells == link.bands.horizontal.bands == 1
            if link.shared_floats or not has_whole_rows:
                raise ValueError("this kernel cannot be part of a chain")
            self.scratch_floats = max(self.scratch_floats, link.scratch_floats)  # they take turns
            self.kept_floats += link.kept_floats
            self.tasks = link.bands.count
        self.next_bands = self.reserve_scratch(2 * self.count)
        self.rings = []
        for link, rows in zip(links, ring_rows):
            pixels = rows * link.result.width
            self.rings.append((self.reserve_scratch(pixels * link.result.pitch), pixels))

    def attach(self, float[::1] workspace, index_t shared_floats, index_t scratch_floats):
        Kernel.attach(self, workspace, shared_floats, scratch_floats)
        cdef BandKernel link, reader
        cdef Port port
        cdef index_t start
        for link in self.links:
            link.attach(workspace, shared_floats, scratch_floats)
        for link, reader, (start, pixels) in zip(self.links, self.links[1:], self.rings):
            for port in (link.result, reader.source):
                port.data = self.shared + self.shared_floats + start
                port.ring_pixels, port.ring_step = pixels, self.scratch_floats

    def refresh(self):
        for link in self.links:
            link.refresh()

    cdef void launch(self, Share *shares) noexcept nogil:
        cdef index_t number
        for number in range(self.count):
            (<BandKernel><PyObject *>self.addresses[number]).get_ready(shares)
        Kernel.launch(self, shares)

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        self.go_on(task, previous, ALL_LINKS)

    cdef void go_on(self, index_t task, index_t previous, index_t only) noexcept nogil:
        cdef index_t *next_bands = <index_t *>(self.scratch() + self.next_bands)
        cdef index_t number
        if not 0 <= previous < task:  # the rings hold nothing, or later rows
            for number in range(self.count):
                next_bands[number] = 0
        self.make(self.count - 1, task, next_bands, only)

    cdef void make(self, index_t number, index_t band, index_t *next_bands,
                   index_t only) noexcept nogil:
        """Makes a band of a link, after those of the link before it that it reads."""
        cdef PyObject *link = <PyObject *>self.addresses[number]
        cdef index_t tasks = (<BandKernel>link).tasks // (<BandKernel>link).bands.count, task
        if number:
            self.make_rows(number - 1, (<BandKernel>link).bands.patch(band), next_bands, only)
        if only in (ALL_LINKS, number):
            for task in range(band * tasks, (band + 1) * tasks):
                (<BandKernel>link).perform(task, task - 1 if task % tasks else -1)
        next_bands[number] = band + 1

    cdef void make_rows(self, index_t number, Box box, index_t *next_bands,
                        index_t only) noexcept nogil:
        cdef PyObject *link = <PyObject *>self.addresses[number]
        cdef index_t rows = (<BandKernel>link).bands.band(0).rows.count
        cdef index_t start = box.images.start * (<BandKernel>link).bands.vertical.bands
        cdef index_t first = max(0, box.rows.start), band
        cdef index_t last = min((<BandKernel>link).result.height - 1,
                                box.rows.start + (box.rows.count - 1) * box.row_step)
        if first > last:  # the box is all padding
            return
        for band in range(max(next_bands[number], start + first // rows), start + last // rows + 1):
            self.make(number, band, next_bands, only)


cdef class OneLink(Kernel):
    """For timing: the work of one link, on whatever its chain last left in the rings."""

    cdef Chain chain
    cdef index_t number

    def __init__(self, Machine machine, Chain chain, index_t number):
        Kernel.__init__(self, machine)
        self.chain, self.number, self.tasks = chain, number, chain.tasks

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        self.chain.go_on(task, previous, self.number)
