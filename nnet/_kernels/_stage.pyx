"""The two ends of every kernel: load a patch into scratch, and store a band from it.

Pointwise work rides along on both trips, which saves it a pass through memory of its own.
"""

import numpy as np

from libc.string cimport memcpy, memset

from nnet._kernels._kernel cimport Kernel, Machine, Share
from nnet._kernels._leaves cimport (
    ACTIVATION_NAMES, ActivationKind, Lookahead, Operand, Outlet, Pipeline, Span, index_t,
    look_afresh, look_at, pieces, round_up, thread_number,
)

from nnet.ir.operations import Load, Stage
from nnet.ir.tensor import BFLOAT16

FUSED_ACTIVATIONS = []  # in the order of ActivationKind
while ACTIVATION_NAMES[len(FUSED_ACTIVATIONS)]:
    FUSED_ACTIVATIONS.append(ACTIVATION_NAMES[len(FUSED_ACTIVATIONS)].decode())

cdef enum:
    SUM_CHANNELS = 32  # in a task that totals the bands' sums
    SUM_FLOATS = 2048  # in a task that totals the chunks of a filter gradient


cdef Axis cut_axis(axis, index_t band_cells):
    return Axis(axis.cells, band_cells, pieces(axis.cells, band_cells),
                axis.cell, axis.origin, axis.advance, axis.span, axis.skip)


cdef inline Range band_range(const Axis *axis, Range cells) noexcept nogil:
    return Range(cells.start * axis.cell, cells.count * axis.cell)


cdef inline Range patch_range(const Axis *axis, Range cells) noexcept nogil:
    return Range(axis.origin + cells.start * axis.advance * axis.skip,
                 (cells.count - 1) * axis.advance + axis.span)


cdef class Bands:
    """Finds each band of a Grid, and the patch that it reads."""

    def __init__(self, grid):
        images, rows, columns = grid.band
        self.images = Axis(grid.images, images, pieces(grid.images, images), 1, 0, 1, 1, 1)
        self.vertical = cut_axis(grid.vertical, rows)
        self.horizontal = cut_axis(grid.horizontal, columns)
        self.count = grid.bands

    cdef Box cell_box(self, index_t band) noexcept nogil:
        # A last band may be short of images or rows, but keeps its width, so that its tables
        # are a prefix of the others'.
        cdef index_t strip = band // self.horizontal.bands, width = self.horizontal.band_cells
        return Box(
            block(strip // self.vertical.bands, self.images.band_cells, self.images.cells),
            block(strip % self.vertical.bands, self.vertical.band_cells, self.vertical.cells),
            Range(band % self.horizontal.bands * width, width), 1, 1,
        )

    cdef index_t cells(self, index_t band) noexcept nogil:
        cdef Box cells = self.cell_box(band)
        return cells.images.count * cells.rows.count * cells.columns.count

    cdef Box band(self, index_t band) noexcept nogil:
        cdef Box cells = self.cell_box(band)
        return Box(cells.images, band_range(&self.vertical, cells.rows),
                   band_range(&self.horizontal, cells.columns), 1, 1)

    cdef Box patch(self, index_t band) noexcept nogil:
        cdef Box cells = self.cell_box(band)
        return Box(cells.images, patch_range(&self.vertical, cells.rows),
                   patch_range(&self.horizontal, cells.columns),
                   self.vertical.skip, self.horizontal.skip)


cdef inline void fill(float *start, index_t count, float value) noexcept nogil:
    cdef index_t i
    if count and value == 0:
        memset(start, 0, count * sizeof(float))
    else:
        for i in range(count):
            start[i] = value


cdef inline float *past(const float *start, index_t elements, bint is_narrow) noexcept nogil:
    return <float *>(<char *>start + elements * (2 if is_narrow else 4))


cdef inline void move_to(index_t image, const float **scale, const float **shift,
                         ImagePitches pitches) noexcept nogil:
    if pitches.scale:
        scale[0] += image * pitches.scale
    if pitches.shift:
        shift[0] += image * pitches.shift


cdef class Port:
    """A Load or a Store, seen as images of the given shape."""

    def __init__(self, Machine machine, access, shape):
        stage = access.stage
        self.leaves = machine.leaves
        self.held = []
        _, self.height, self.width, self.channels = shape
        self.pitch = self.channels
        if access.tensor is None or access.tensor.root.memory is not None:  # else a chain's ring
            self.data = self.address(access.tensor, &self.pitch, &self.is_narrow)
        self.all_pixels = shape[0] * self.height * self.width
        self.plain = stage == Stage() and not self.is_narrow
        self.pipeline.scale = self.factors(stage.scale, &self.own_pitches.scale)
        self.pipeline.shift = self.factors(stage.shift, &self.own_pitches.shift)
        self.pipeline.activation = <ActivationKind><int>FUSED_ACTIVATIONS.index(stage.activation)
        self.describe(stage.addend, &self.pipeline.addend, &self.addend_pitches)
        self.describe(stage.gate, &self.pipeline.gate, &self.gate_pitches)
        self.describe(stage.partner, &self.pipeline.partner, &self.partner_pitches)
        self.pipeline.for_variance = stage.for_variance
        if stage.sums is not None:
            self.held.append(stage.sums.array)
            self.sums = <double *><size_t>stage.sums.array.ctypes.data

    cdef float *address(self, tensor, index_t *pitch, bint *is_narrow) except? NULL:
        """Only a caller that asks whether it is narrow can take a tensor of bfloat16."""
        if tensor is None:
            return NULL
        array = tensor.array
        if is_narrow:
            is_narrow[0] = array.dtype == BFLOAT16
        dtype = BFLOAT16 if is_narrow and is_narrow[0] else np.float32
        pixels = array.reshape(-1, self.channels)
        copied = pixels.ctypes.data != array.ctypes.data
        has_gaps = self.channels > 1 and pixels.strides[1] != array.itemsize
        if copied or array.dtype != dtype or has_gaps:
            raise ValueError("a kernel needs evenly spaced pixels of float32")
        self.held.append(array)
        pitch[0] = pixels.strides[0] // array.itemsize
        return <float *><size_t>array.ctypes.data

    cdef int describe(self, affine, Operand *operand, ImagePitches *pitches) except -1:
        if affine is not None:
            operand.data = self.address(affine.tensor, &operand.pitch, &operand.is_narrow)
            operand.scale = self.factors(affine.scale, &pitches.scale)
            operand.shift = self.factors(affine.shift, &pitches.shift)
        return 0

    cdef const float *factors(self, tensor, index_t *image_pitch) except? NULL:
        """A scale or a shift."""
        cdef index_t pitch
        cdef const float *first = self.address(tensor, &pitch, NULL)
        if tensor is not None and tensor.size > self.channels:
            image_pitch[0], self.image_pixels = pitch, self.all_pixels // tensor.shape[0]
        return first

    cdef void apply(self, const Span *span) noexcept nogil:
        """Sends a span through the pipeline, an image at a time if that differs between them."""
        if not self.image_pixels:
            self.leaves.pointwise(&self.pipeline, span)
            return
        cdef Span part = span[0]
        cdef Pipeline own
        cdef index_t left = span.pixels, image, end
        while left:
            image = part.first_pixel // self.image_pixels
            end = (image + 1) * self.image_pixels
            part.pixels = min(left, pieces(end - part.first_pixel, part.pixel_step))
            own = self.pipeline
            move_to(image, &own.scale, &own.shift, self.own_pitches)
            move_to(image, &own.addend.scale, &own.addend.shift, self.addend_pitches)
            move_to(image, &own.gate.scale, &own.gate.shift, self.gate_pitches)
            move_to(image, &own.partner.scale, &own.partner.shift, self.partner_pitches)
            self.leaves.pointwise(&own, &part)
            left -= part.pixels
            part.first_pixel += part.pixels * part.pixel_step
            part.source = past(part.source, part.pixels * part.source_pitch, part.source_is_narrow)
            if part.result:
                part.result = past(part.result, part.pixels * part.result_pitch,
                                   part.result_is_narrow)
            part.starts_sums = False

    cdef void load(self, Box box, Range channels, float *scratch, index_t pitch,
                   float padding) noexcept nogil:
        """Fills scratch with the box's pixels, `pitch` floats apart."""
        cdef Range rows = inside(box.rows, box.row_step, self.height)
        cdef Range columns = inside(box.columns, box.column_step, self.width)
        cdef index_t line = box.columns.count * pitch, image, row
        cdef index_t rows_at_once = 1
        cdef Span span
        cdef bint whole_rows = box.columns.count == columns.count == self.width
        if whole_rows and box.row_step == box.column_step == 1 and not self.ring_pixels:
            rows_at_once = max(1, rows.count)
        span.source_pitch = self.pitch * box.column_step
        span.result_pitch = pitch
        span.pixels = columns.count * rows_at_once
        span.channels = channels.count
        span.first_channel = channels.start
        span.pixel_step = box.column_step
        span.sums = NULL
        span.source_is_far = True
        span.result_is_far = span.result_is_narrow = False
        span.source_is_narrow = self.is_narrow

        for image in range(box.images.start, box.images.start + box.images.count):
            fill(scratch, rows.start * line, padding)
            row = rows.start
            while row < rows.start + rows.count:
                span.first_pixel = self.pixel_at(box, image, row, columns.start)
                span.source = self.place_of(span.first_pixel, channels.start)
                span.result = scratch + row * line + columns.start * pitch
                fill(scratch + row * line, columns.start * pitch, padding)
                self.read(&span)
                fill(span.result + span.pixels * pitch,
                     (box.columns.count - columns.start - columns.count) * pitch, padding)
                row += rows_at_once
            fill(scratch + row * line, (box.rows.count - row) * line, padding)
            scratch += box.rows.count * line

    cdef void announce(self, Box box, Range channels, Lookahead *lookahead) noexcept nogil:
        """Adds all that loading or storing the box will touch to the lookahead."""
        cdef Range rows = inside(box.rows, box.row_step, self.height)
        cdef Range columns = inside(box.columns, box.column_step, self.width)
        cdef Operand operands[4]
        cdef index_t i, image, row, pixel, first
        cdef bint is_narrow
        operands[0] = Operand(self.data, self.pitch, NULL, NULL, self.is_narrow)
        if self.ring_pixels:  # it is in the cache already
            operands[0].data = NULL
        operands[1] = self.pipeline.addend
        operands[2] = self.pipeline.gate
        operands[3] = self.pipeline.partner
        if box.row_step == box.column_step == 1 and columns.count == self.width:
            rows.count, columns.count = 1, rows.count * columns.count
        for i in range(4):
            if not operands[i].data or (i and operands[i].data == self.data) or (
                i == 3 and operands[3].data == operands[2].data
            ):
                continue
            is_narrow = operands[i].is_narrow
            for image in range(box.images.start, box.images.start + box.images.count):
                for row in range(rows.start, rows.start + rows.count):
                    pixel = self.pixel_at(box, image, row, columns.start)
                    first = pixel * operands[i].pitch + channels.start
                    look_at(lookahead, past(operands[i].data, first, is_narrow),
                            operands[i].pitch * box.column_step >> is_narrow, columns.count,
                            channels.count >> is_narrow)

    cdef index_t pixel_at(self, Box box, index_t image, index_t row, index_t column) noexcept nogil:
        """The number of the pixel at this row and column of the box."""
        return ((image * self.height + box.rows.start + row * box.row_step) * self.width
                + box.columns.start + column * box.column_step)

    cdef float *place_of(self, index_t pixel, index_t channel) noexcept nogil:
        if self.ring_pixels:
            pixel = pixel % (self.height * self.width) % self.ring_pixels
            channel += thread_number() * self.ring_step
        return past(self.data, pixel * self.pitch + channel, self.is_narrow)

    cdef float *start_of(self, Box box) noexcept nogil:
        return self.place_of(self.pixel_at(box, box.images.start, 0, 0), 0)

    cdef Outlet outlet(self, Box box, Range channels) noexcept nogil:
        """For a box of whole rows."""
        cdef Outlet outlet
        memset(&outlet, 0, sizeof(outlet))
        outlet.pipeline = &self.pipeline
        outlet.span.first_pixel = self.pixel_at(box, box.images.start, 0, 0)
        outlet.span.first_channel, outlet.span.pixel_step = channels.start, 1
        outlet.span.result = self.place_of(outlet.span.first_pixel, channels.start)
        outlet.span.result_pitch = self.pitch
        return outlet

    cdef void read(self, const Span *span) noexcept nogil:
        if self.plain and span.source_pitch == span.result_pitch == span.channels:
            memcpy(span.result, span.source, span.pixels * span.channels * sizeof(float))
        else:
            self.apply(span)

    cdef index_t store(self, Box box, Range channels, const float *scratch, index_t pitch,
                       float *sums) noexcept nogil:
        """Writes the part of the box that lies inside the tensor, and counts its pixels."""
        cdef index_t rows = min(box.rows.count, self.height - box.rows.start)
        cdef index_t columns = min(box.columns.count, self.width - box.columns.start)
        cdef index_t rows_at_once = rows if box.columns.count == self.width else 1
        cdef index_t image, run, row, pixel
        cdef Span span
        span.source_pitch = pitch
        span.result = NULL
        span.result_pitch = self.pitch
        span.pixels = columns * rows_at_once
        span.channels = channels.count
        span.first_channel = channels.start
        span.pixel_step = 1
        span.sums = sums
        span.sums_pitch = self.channels
        span.starts_sums = True
        span.source_is_far = self.from_tensor
        span.source_is_narrow, span.result_is_narrow = self.from_narrow, self.is_narrow
        span.result_is_far = True

        for image in range(box.images.count):
            for run in range(rows // rows_at_once):
                row = run * rows_at_once
                span.first_pixel = self.pixel_at(box, box.images.start + image, row, 0)
                pixel = (image * box.rows.count + row) * box.columns.count
                span.source = past(scratch, pixel * pitch, self.from_narrow)
                if self.data:
                    span.result = self.place_of(span.first_pixel, channels.start)
                self.apply(&span)
                span.starts_sums = False
        return box.images.count * rows * columns


cdef class BandKernel(Kernel):
    """A kernel whose tasks each store some channels of one band.

    Every band keeps its own channel sums, which are totalled in the bands' order. So the bits
    depend on how the grid is cut, and not on the threads or on how channels are shared out.
    """

    def __init__(self, Machine machine, grid, source, result, source_shape, index_t channels):
        Kernel.__init__(self, machine)
        self.bands = Bands(grid)
        self.source = Port(machine, source, source_shape)
        shape = (grid.images, grid.vertical.length, grid.horizontal.length, channels)
        self.result = Port(machine, result, shape)
        self.has_outlet = (
            grid.band_pixels == grid.band_cells and grid.band[2] == grid.horizontal.length
            and channels % self.leaves.lanes == 0
            and not (self.result.sums or self.result.pipeline.gate.data or self.result.image_pixels)
            and not (self.result.is_narrow or self.result.pipeline.addend.is_narrow)
        )
        if self.result.sums:
            # The leaf's three rows, then the band's pixel count.
            self.partial_pitch = round_up(3 * channels + 1, 16)
            self.partial_sums = self.reserve_shared(self.bands.count * self.partial_pitch)
            self.summed_apart = result.stage.sums.size // (2 * channels)
            if self.summed_apart > 1 and (grid.images, grid.band[0]) != (self.summed_apart, 1):
                raise ValueError("sums for each image need bands that keep to one")
            self.sum_tasks = self.summed_apart * pieces(channels, SUM_CHANNELS)

    cdef void get_ready(self, Share *shares) noexcept nogil:
        """Does whatever need not be done again at each call."""

    cdef void store(self, index_t band, Range channels, const float *scratch,
                    index_t pitch) noexcept nogil:
        cdef float *sums = NULL
        if self.result.sums:
            sums = self.shared + self.partial_sums + band * self.partial_pitch
        cdef Box box = self.bands.band(band)
        cdef index_t pixels = self.result.store(box, channels, scratch, pitch, sums)
        if sums and channels.start == 0:
            sums[3 * self.result.channels] = pixels

    cdef void total(self, index_t task) noexcept nogil:
        """With v = pivot + d:  Σv = Σd + n pivot,  Σv² = Σd² + pivot (2 Σd + n pivot)."""
        cdef index_t width = self.result.channels, band, i
        cdef index_t blocks = pieces(width, SUM_CHANNELS), image = task // blocks
        cdef index_t bands = self.bands.count // self.summed_apart
        cdef Range channels = block(task % blocks, SUM_CHANNELS, width)
        cdef double *totals = self.result.sums + image * width + channels.start
        cdef double sums[SUM_CHANNELS]
        cdef double products[SUM_CHANNELS]
        cdef const float *partial
        cdef double pixels, pivot, about
        memset(sums, 0, sizeof(sums))
        memset(products, 0, sizeof(products))
        for band in range(image * bands, (image + 1) * bands):
            partial = self.shared + self.partial_sums + band * self.partial_pitch
            pixels = partial[3 * width]
            partial += channels.start
            for i in range(channels.count):
                pivot = partial[i]
                about = partial[width + i]
                sums[i] += about + pixels * pivot
                products[i] += partial[2 * width + i] + pivot * (2 * about + pixels * pivot)
        for i in range(channels.count):
            totals[i] = sums[i]
            totals[self.summed_apart * width + i] = products[i]


cdef class Pointwise(BandKernel):
    """A store straight from another tensor. The grid has a single column of pixels."""

    def __init__(self, Machine machine, grid, x, result):
        channels = x.shape[len(x.shape) - 1]
        shape = (grid.images, grid.vertical.length, 1, channels)
        BandKernel.__init__(self, machine, grid, Load(x), result, shape, channels)
        self.tasks = self.bands.count
        self.result.from_tensor, self.result.from_narrow = True, self.source.is_narrow

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef float *first = self.source.start_of(self.bands.band(task))
        self.store(task, Range(0, self.result.channels), first, self.source.pitch)


cdef class GradientKernel(Kernel):
    """A kernel whose tasks each sum a block of a filter gradient over one chunk of the bands.

    The chunks' results are totalled in order. So the bits depend on the bands and the chunks, and
    not on the threads or on how the filters are shared out.
    """

    def __init__(self, Machine machine, grid, operation, source_shape, index_t chunks):
        Kernel.__init__(self, machine)
        rows, columns, self.inputs, self.filters = operation.result.shape
        self.taps = rows * columns
        self.size = operation.result.size
        self.result = <float *>self.address(operation.result)
        self.accumulate = operation.accumulate
        self.bands = Bands(grid)
        self.source = Port(machine, operation.source, source_shape)
        shape = (grid.images, grid.vertical.length, grid.horizontal.length, self.filters)
        self.gradient = Port(machine, operation.gradient, shape)
        self.chunks = chunks
        if chunks > 1:
            self.partials = self.reserve_shared(chunks * self.size)
            self.sum_tasks = pieces(self.size, SUM_FLOATS)

    cdef Range chunk(self, index_t chunk) noexcept nogil:
        cdef index_t start = chunk * self.bands.count // self.chunks
        return Range(start, (chunk + 1) * self.bands.count // self.chunks - start)

    cdef float *destination(self, index_t chunk, index_t tap, Range inputs,
                            Range filters) noexcept nogil:
        cdef float *start = self.result
        if self.chunks > 1:
            start = self.shared + self.partials + chunk * self.size
        return start + (tap * self.inputs + inputs.start) * self.filters + filters.start

    cdef void look_past(self, index_t band, index_t chunk, Range sources, Range inputs,
                        Range filters, Lookahead *lookahead) noexcept nogil:
        """Fills the lookahead with the chunk's next band or, after its last, the destination."""
        cdef Range bands = self.chunk(chunk)
        cdef index_t tap
        look_afresh(lookahead)
        if band + 1 == bands.start + bands.count:
            for tap in range(self.taps):
                look_at(lookahead, self.destination(chunk, tap, inputs, filters), self.filters,
                        inputs.count, filters.count)
            return
        if not self.source_ahead:
            self.source.announce(self.bands.patch(band + 1), sources, lookahead)
        if not self.gradient_ahead:
            self.gradient.announce(self.bands.band(band + 1), filters, lookahead)

    cdef void deliver(self, index_t chunk, index_t tap, Range inputs, Range filters,
                      const float *scratch, index_t pitch) noexcept nogil:
        """Hands in one tap's block, a row for each input."""
        cdef Pipeline pipeline
        cdef Span span
        memset(&pipeline, 0, sizeof(pipeline))
        memset(&span, 0, sizeof(span))
        span.result = self.destination(chunk, tap, inputs, filters)
        span.result_pitch = self.filters
        span.source = scratch
        span.source_pitch = pitch
        span.pixels = inputs.count
        span.channels = filters.count
        span.pixel_step = 1
        span.result_is_far = True
        if self.accumulate and self.chunks == 1:
            pipeline.addend = Operand(span.result, self.filters, NULL, NULL, False)
        self.leaves.pointwise(&pipeline, &span)

    cdef void total(self, index_t task) noexcept nogil:
        cdef Range floats = block(task, SUM_FLOATS, self.size)
        cdef float total[SUM_FLOATS]
        cdef const float *partial = self.shared + self.partials + floats.start
        cdef float *result = self.result + floats.start
        cdef index_t chunk, i
        memcpy(total, partial, floats.count * sizeof(float))
        for chunk in range(1, self.chunks):
            for i in range(floats.count):
                total[i] += partial[chunk * self.size + i]
        for i in range(floats.count):
            result[i] = result[i] + total[i] if self.accumulate else total[i]
