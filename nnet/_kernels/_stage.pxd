from nnet._kernels._kernel cimport Kernel, Share
from nnet._kernels._leaves cimport Leaves, Lookahead, Operand, Outlet, Pipeline, Span, index_t


cdef struct Range:
    index_t start, count


# Pixels of a tensor. Rows and columns may lie outside it.
cdef struct Box:
    Range images, rows, columns
    index_t row_step, column_step


cdef struct Axis:
    index_t cells, band_cells, bands
    index_t cell, origin, advance, span, skip


# For a scale and a shift that differ between images: the floats from one image's to the next.
cdef struct ImagePitches:
    index_t scale, shift


cdef class Bands:
    cdef Axis images, vertical, horizontal
    cdef index_t count

    cdef Box cell_box(self, index_t band) noexcept nogil
    cdef index_t cells(self, index_t band) noexcept nogil
    cdef Box band(self, index_t band) noexcept nogil
    cdef Box patch(self, index_t band) noexcept nogil


cdef class Port:
    cdef const Leaves *leaves
    cdef float *data
    cdef index_t pitch, height, width, channels, all_pixels
    cdef Pipeline pipeline
    cdef bint plain
    cdef bint is_narrow  # its tensor is bfloat16
    cdef bint from_tensor  # what it stores comes from another tensor, not from scratch
    cdef bint from_narrow
    cdef double *sums
    cdef index_t image_pixels  # 0 unless the pipeline differs between images
    cdef ImagePitches own_pitches, addend_pitches, gate_pitches, partner_pitches
    cdef list held
    # In a chain, a tensor is a ring of a few rows, and each thread has its own.
    cdef index_t ring_pixels, ring_step

    cdef float *address(self, tensor, index_t *pitch, bint *is_narrow) except? NULL
    cdef int describe(self, affine, Operand *operand, ImagePitches *pitches) except -1
    cdef const float *factors(self, tensor, index_t *image_pitch) except? NULL
    cdef void apply(self, const Span *span) noexcept nogil
    cdef void load(self, Box box, Range channels, float *scratch, index_t pitch,
                   float padding) noexcept nogil
    cdef void announce(self, Box box, Range channels, Lookahead *lookahead) noexcept nogil
    cdef index_t pixel_at(self, Box box, index_t image, index_t row, index_t column) noexcept nogil
    cdef float *place_of(self, index_t pixel, index_t channel) noexcept nogil
    cdef float *start_of(self, Box box) noexcept nogil
    cdef Outlet outlet(self, Box box, Range channels) noexcept nogil
    cdef void read(self, const Span *span) noexcept nogil
    cdef index_t store(self, Box box, Range channels, const float *scratch, index_t pitch,
                       float *sums) noexcept nogil


cdef class BandKernel(Kernel):
    cdef Bands bands
    cdef Port source, result
    cdef index_t partial_sums, partial_pitch
    cdef index_t summed_apart  # images that have sums of their own, or 1
    cdef bint has_outlet  # so a band can be stored straight from the registers

    cdef void get_ready(self, Share *shares) noexcept nogil
    cdef void store(self, index_t band, Range channels, const float *scratch,
                    index_t pitch) noexcept nogil


cdef class GradientKernel(Kernel):
    cdef Bands bands
    cdef Port source, gradient
    cdef float *result
    cdef index_t size, taps, inputs, filters, chunks, partials
    cdef bint accumulate
    cdef bint source_ahead, gradient_ahead  # loaded before the tasks, and not by them

    cdef Range chunk(self, index_t chunk) noexcept nogil
    cdef float *destination(self, index_t chunk, index_t tap, Range inputs,
                            Range filters) noexcept nogil
    cdef void look_past(self, index_t band, index_t chunk, Range sources, Range inputs,
                        Range filters, Lookahead *lookahead) noexcept nogil
    cdef void deliver(self, index_t chunk, index_t tap, Range inputs, Range filters,
                      const float *scratch, index_t pitch) noexcept nogil


cdef inline Range block(index_t number, index_t size, index_t total) noexcept nogil:
    """The `number`th block of `size` items, cut short at `total`."""
    return Range(number * size, min(size, total - number * size))


cdef inline Range moved(Range items, index_t distance) noexcept nogil:
    return Range(items.start + distance, items.count)


cdef inline Range inside(Range items, index_t step, index_t length) noexcept nogil:
    """Those i below items.count for which items.start + i * step lies in [0, length)."""
    cdef index_t first = min(items.count, (max(0, -items.start) + step - 1) // step)
    cdef index_t stop = min(items.count, (max(0, length - items.start) + step - 1) // step)
    return Range(first, max(0, stop - first))
