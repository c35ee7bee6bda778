"""Winograd's convolution for 3x3 and 5x5 filters of stride 1, in all three passes.

A cell is a tile of m x m results. Transformed, tiles and filters become n x n *planes*, in each of
which the convolution is one product over channels. _simd/winograd.h has the algebra.
"""

import numpy as np

from nnet._kernels._filters cimport FilterKernel, Task
from nnet._kernels._kernel cimport Kernel, Machine
from nnet._kernels._leaves cimport (
    FILTER, FILTER_GRADIENT, INPUT, OUTPUT, OUTPUT_GRADIENT, Lookahead, Multiplier, Product,
    Squares, TransformKind, WinogradKind, index_t, pace_over, pieces, round_up,
)
from nnet._kernels._planes cimport (
    Planes, RoundedColumns, RoundedRows, Transform, algorithm_for, lay_out, squares_of,
)
from nnet._kernels._stage cimport Bands, GradientKernel, Port, Range, block, moved


cdef class Tiles:
    """A tensor's transformed tiles, by stack of bands and block of channels.

    Those that many tasks need are transformed ahead, once. Otherwise a task makes its own.
    """

    cdef Transform transform
    cdef const float *factors  # of all channels, for a rounding
    cdef Port port
    cdef Bands bands
    cdef Planes planes
    cdef Squares pixels
    cdef index_t stack, groups, channels, block, blocks  # channels of one group
    cdef index_t loaded, start, tasks
    cdef bint ahead

    def __init__(self, Kernel kernel, Bands bands, Port port, plan, TransformKind kind,
                 transform, index_t groups, bint keeps_blocks):
        grid = plan.grid
        if kind == INPUT:
            self.block, self.ahead = plan.channel_block, plan.tiles_ahead
            (images, rows, columns), cells = grid.patch_shape, grid.cells_in_patch()
        else:
            self.block, self.ahead = plan.filter_block, plan.gradients_ahead
            (images, rows, columns), cells = grid.band_shape, grid.cells_in_band()
        self.port = port
        self.bands = bands
        self.stack = plan.stack
        self.groups = groups
        self.channels = port.channels // groups
        self.blocks = pieces(self.channels, self.block)
        self.transform = transform(kernel, grid, kind, self.stack * grid.band_cells, self.block)
        self.planes = self.transform.planes
        pitch = round_up(self.block, kernel.leaves.lanes)
        self.pixels = Squares(NULL, kernel.table(cells * pitch), columns * pitch, pitch)
        self.loaded = kernel.reserve_scratch(images * rows * columns * pitch)
        if self.ahead:
            self.tasks = pieces(bands.count, self.stack) * groups * self.blocks
            self.start = kernel.reserve_shared(self.tasks * self.planes.floats)
        else:
            slots = self.blocks if keeps_blocks else 1
            self.start = kernel.reserve_scratch(slots * self.planes.floats)

    cdef float *find(self, float *shared, float *scratch, index_t stack, index_t group,
                     index_t number, index_t slot) noexcept nogil:
        if self.ahead:
            slot = (stack * self.groups + group) * self.blocks + number
        return (shared if self.ahead else scratch) + self.start + slot * self.planes.floats

    cdef void make(self, float *result, float *scratch, index_t stack, index_t group,
                   index_t number) noexcept nogil:
        cdef Range channels = moved(block(number, self.block, self.channels), group * self.channels)
        cdef Range bands = block(stack, self.stack, self.bands.count)
        cdef const float *factors = self.factors + channels.start if self.factors else NULL
        cdef bint reads_patches = self.transform.kind == INPUT
        cdef Squares pixels = self.pixels
        cdef index_t band, cells
        pixels.data = scratch + self.loaded
        for band in range(bands.start, bands.start + bands.count):
            cells = self.bands.cells(band)
            self.port.load(self.bands.patch(band) if reads_patches else self.bands.band(band),
                           channels, pixels.data, pixels.column, 0)
            self.transform.apply(pixels, cells, channels.count, factors, result, scratch)
            result += cells * self.planes.pitch

    cdef void make_ahead(self, float *shared, float *scratch, index_t task) noexcept nogil:
        self.make(shared + self.start + task * self.planes.floats, scratch,
                  task // (self.groups * self.blocks), task // self.blocks % self.groups,
                  task % self.blocks)


cdef class Winograd(FilterKernel):
    """The forward pass, and the input gradient.

        sums[plane, tile, filter] = Σ tiles[plane, tile, channel] * filters[plane, channel, filter]

    A task is a stack of bands times a block of filters, taken a panel at a time.
    """

    cdef WinogradKind algorithm
    cdef Tiles tiles
    cdef Transform filter_transform
    cdef Planes filter_planes, sum_planes
    cdef Squares raw_squares, band_squares
    cdef index_t raw_filters, own_filters, sums, band
    cdef const index_t *channel_steps

    def __init__(self, Machine machine, operation, plan):
        FilterKernel.__init__(self, machine, operation, plan)
        grid, pitch = plan.grid, self.filter_pitch
        self.algorithm = algorithm_for(grid)
        of_tiles, of_filters = (RoundedRows, RoundedColumns) if plan.bits < 32 else (Transform,) * 2
        self.tiles = Tiles(self, self.bands, self.source, plan, INPUT, of_tiles, self.groups,
                           self.panels > 1)
        if self.balance is not None:
            self.tiles.factors = self.balance.for_sources
        self.tile_tasks = self.tiles.tasks
        self.filter_transform = of_filters(self, grid, FILTER, self.channel_block, pitch)
        self.filter_planes = self.filter_transform.planes
        self.sum_planes = lay_out(self, grid, self.stack * grid.band_cells, pitch)
        channels = np.arange(self.channel_block)
        self.channel_steps = self.table(np.arange(self.channel_block + 1))
        self.raw_squares = Squares(NULL, self.table(channels * self.taps * pitch),
                                   grid.horizontal.size * pitch, pitch)
        self.band_squares = Squares(NULL, self.table(grid.cells_in_band() * pitch),
                                    grid.band_shape[2] * pitch, pitch)
        self.raw_filters = self.reserve_scratch(self.channel_block * self.taps * pitch)
        self.sums = self.reserve_scratch(self.sum_planes.floats)
        self.band = self.reserve_scratch(grid.band_pixels * pitch)
        blocks = self.groups * self.panels * self.channel_blocks
        self.reserve_packed(plan.packing, blocks * self.filter_planes.floats)
        if not self.packs_ahead:
            self.own_filters = self.reserve_scratch(self.filter_planes.floats)

    cdef void prepare(self, index_t task) noexcept nogil:
        """Transforms tiles ahead or, in the later tasks, filters."""
        if task < self.tile_tasks:
            self.tiles.make_ahead(self.shared, self.scratch(), task)
            return
        task -= self.tile_tasks
        self.transform_filters(
            self.packed() + task * self.filter_planes.floats,
            task // (self.panels * self.channel_blocks),
            task // self.channel_blocks % self.panels, task % self.channel_blocks,
        )

    cdef void transform_filters(self, float *result, index_t group, index_t panel,
                                index_t number) noexcept nogil:
        cdef Range channels = self.channels(number)
        cdef Range filters = block(panel, self.panel, self.outputs)
        cdef Squares raw = self.raw_squares
        cdef const float *factors = NULL
        if self.balance is not None:
            factors = self.balance.for_filters + group * self.inputs + channels.start
        raw.data = self.scratch() + self.raw_filters
        self.pack(group, Range(0, self.taps), channels, filters, raw.data, self.filter_pitch)
        self.filter_transform.apply(raw, channels.count, filters.count, factors, result,
                                    self.scratch())

    cdef void perform(self, index_t task_number, index_t previous) noexcept nogil:
        cdef Task task = self.task(task_number, previous)
        cdef index_t first = task.filters.start // self.panel, panel
        cdef index_t end = first + pieces(task.filters.count, self.panel)
        cdef bint loads = task.loads and not self.tiles.ahead
        cdef bint next_loads = task.next_loads and not self.tiles.ahead
        for panel in range(first, end):
            task.filters = block(panel, self.panel, self.outputs)
            task.loads = loads and panel == first
            task.next_loads = next_loads and panel + 1 == end
            self.sum_panel(&task, panel)
            self.store_panel(&task)

    cdef void sum_panel(self, const Task *task, index_t panel) noexcept nogil:
        cdef float *scratch = self.scratch()
        cdef float *tiles
        cdef float *weights = scratch + self.own_filters
        cdef index_t number, plane, planes = self.sum_planes.side * self.sum_planes.side
        cdef Lookahead lookahead
        cdef Product product = Product(
            NULL, self.tiles.planes.rows, self.channel_steps, NULL, self.filter_pitch, NULL,
            self.sum_planes.rows, task.cells, 0, task.filters.count, False, NULL,
            self.filter_planes.plane if self.packs_ahead else self.tiles.planes.plane, &lookahead,
            NULL, NULL,
        )
        for number in range(self.channel_blocks):
            tiles = self.tiles.find(self.shared, scratch, task.stack, task.group, number,
                                    number if self.panels > 1 else 0)
            if task.loads:
                self.tiles.make(tiles, scratch, task.stack, task.group, number)
            if self.packs_ahead:
                weights = self.packed() + self.filter_planes.floats * (
                    (task.group * self.panels + panel) * self.channel_blocks + number
                )
            else:
                self.transform_filters(weights, task.group, panel, number)
            product.depth = self.filter_transform.depth_of(self.channels(number).count)
            product.accumulate = number > 0
            self.look_past(task, number, &lookahead)
            pace_over(&lookahead, self.leaves, task.cells, planes * product.depth, product.columns)
            for plane in range(planes):
                product.a = tiles + plane * self.tiles.planes.plane
                product.b = weights + plane * self.filter_planes.plane
                product.c = scratch + self.sums + plane * self.sum_planes.plane
                product.upcoming = (
                    (product.b if self.packs_ahead else product.a) + product.upcoming_floats
                )
                self.multiplier(&product)

    cdef void store_panel(self, const Task *task) noexcept nogil:
        cdef Squares sums = squares_of(&self.sum_planes, self.scratch() + self.sums)
        cdef Squares pixels = self.band_squares
        cdef Range filters = moved(task.filters, task.group * self.outputs)
        cdef index_t band, cells
        pixels.data = self.scratch() + self.band
        for band in range(task.bands.start, task.bands.start + task.bands.count):
            cells = self.bands.cells(band)
            self.leaves.transform(self.algorithm, OUTPUT, &sums, &pixels, cells, filters.count)
            self.store(band, filters, pixels.data, self.filter_pitch)
            sums.squares += cells


cdef class WinogradGradient(GradientKernel):
    """sums[plane, channel, filter] = Σ tiles[plane, tile, channel] * dy[plane, tile, filter]

    A task is a block of channels times a panel of filters, over one chunk of the bands.
    """

    cdef WinogradKind algorithm
    cdef Multiplier multiplier
    cdef Tiles tiles, gradients
    cdef Planes sum_planes
    cdef Squares raw_squares
    cdef index_t sums, raw_filters
    cdef const index_t *channel_rows

    def __init__(self, Machine machine, operation, plan):
        grid, groups = plan.grid, operation.groups
        GradientKernel.__init__(self, machine, grid, operation, plan.source_shape, plan.chunks)
        self.algorithm = algorithm_for(grid)
        self.multiplier = machine.multiplier(plan.bits)
        transform = Transform if plan.bits == 32 else RoundedColumns
        self.tiles = Tiles(self, self.bands, self.source, plan, INPUT, transform, groups, False)
        self.gradients = Tiles(self, self.bands, self.gradient, plan, OUTPUT_GRADIENT, transform,
                               groups, False)
        self.source_ahead, self.gradient_ahead = plan.tiles_ahead, plan.gradients_ahead
        self.early_tasks = self.tiles.tasks + self.gradients.tasks
        self.tasks = self.chunks * groups * self.tiles.blocks * self.gradients.blocks
        self.sum_planes = lay_out(self, grid, plan.channel_block, plan.filter_block)
        tap = plan.channel_block * self.sum_planes.pitch
        self.raw_squares = Squares(NULL, self.sum_planes.rows, grid.horizontal.size * tap, tap)
        self.channel_rows = self.table(np.arange(plan.channel_block))
        self.sums = self.reserve_scratch(self.sum_planes.floats)
        self.raw_filters = self.reserve_scratch(self.taps * tap)

    cdef void prepare(self, index_t task) noexcept nogil:
        if task < self.tiles.tasks:
            self.tiles.make_ahead(self.shared, self.scratch(), task)
        else:
            self.gradients.make_ahead(self.shared, self.scratch(), task - self.tiles.tasks)

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef index_t panel = task % self.gradients.blocks
        task //= self.gradients.blocks
        cdef index_t number = task % self.tiles.blocks
        task //= self.tiles.blocks
        cdef index_t group = task % self.tiles.groups, chunk = task // self.tiles.groups
        cdef Range channels = block(number, self.tiles.block, self.tiles.channels)
        cdef Range filters = block(panel, self.gradients.block, self.gradients.channels)
        cdef Range bands = self.chunk(chunk)
        cdef float *scratch = self.scratch()
        cdef float *tiles
        cdef float *gradients
        cdef Squares sums = squares_of(&self.sum_planes, scratch + self.sums)
        cdef Squares raw = self.raw_squares
        cdef index_t band, plane, tap, planes = self.sum_planes.side * self.sum_planes.side
        cdef Range results = moved(filters, group * self.gradients.channels)
        cdef Lookahead lookahead
        cdef Product product = Product(
            NULL, self.channel_rows, self.tiles.planes.rows, NULL, self.gradients.planes.pitch,
            NULL, self.sum_planes.rows, channels.count, 0, filters.count, False, NULL,
            self.gradients.planes.plane, &lookahead, NULL, NULL,
        )

        for band in range(bands.start, bands.start + bands.count):
            tiles = self.tiles.find(self.shared, scratch, band, group, number, 0)
            if not self.tiles.ahead:
                self.tiles.make(tiles, scratch, band, group, number)
            gradients = self.gradients.find(self.shared, scratch, band, group, panel, 0)
            if not self.gradients.ahead:
                self.gradients.make(gradients, scratch, band, group, panel)
            product.depth = self.tiles.transform.depth_of(self.bands.cells(band))
            product.accumulate = band > bands.start
            self.look_past(band, chunk, moved(channels, group * self.inputs), channels, results,
                           &lookahead)
            pace_over(&lookahead, self.leaves, product.rows, planes * product.depth, filters.count)
            for plane in range(planes):
                product.a = tiles + plane * self.tiles.planes.plane
                product.b = gradients + plane * self.gradients.planes.plane
                product.c = sums.data + plane * self.sum_planes.plane
                product.upcoming = product.b + product.upcoming_floats
                self.multiplier(&product)

        raw.data = scratch + self.raw_filters
        self.leaves.transform(self.algorithm, FILTER_GRADIENT, &sums, &raw, channels.count,
                              filters.count)
        for tap in range(self.taps):
            self.deliver(chunk, tap, channels, results, raw.data + tap * raw.column,
                         self.sum_planes.pitch)
