"""From decoded pixels to a network's input, in one pass, on one thread and without the GIL.

Each row of the input is resampled, recoloured and stored while it is in cache. It is worked on in
pixels of four channels; an image with more takes several turns.
"""

import numpy as np

from libc.math cimport ceil, fabs, floor, hypot
from libc.stdint cimport uint8_t, uint16_t
from libc.string cimport memcpy, memset

ctypedef Py_ssize_t index_t

cdef extern from "pixels.h" nogil:
    void weigh_columns(const float *line, index_t pitch, const index_t *firsts,
                       const float *weights, index_t taps, float pixel_range, float *pixels,
                       index_t width)
    void add_bytes(float *total, float weight, const uint8_t *values)
    void distort_colours(float *pixels, index_t width, float hue, float saturation, float exposure)

cdef enum:
    LANES = 4

cdef enum Filter:
    BILINEAR  # Darknet's, between two pixels whatever the step
    TRIANGLE  # Pillow's bilinear, which widens with the step
    CUBIC  # Pillow's bicubic

ctypedef fused Pixel:
    uint8_t
    uint16_t
    float


cdef struct Axis:
    # Pixel p of the result lies at origin + step * p, among `length` pixels of the source.
    double origin, step
    index_t length


cdef struct View:
    # As nnet.vision.preprocess.VIEW describes it.
    double matrix[2][3]
    double colour[3]
    index_t hole[4]


cdef struct Job:
    index_t height, width, channels  # of the source
    index_t rows, columns, made  # of the result; `made` counts its channels
    index_t pitch  # floats from one of its rows to the next
    float pixel_range
    float background  # around the image
    Filter filter
    float *line  # a row of the source, blended from its neighbours
    float *pixels  # a row of the result
    float *row_weights
    float *column_weights
    index_t *firsts


cdef inline double reach(double step, Filter filter) noexcept nogil:
    return 1.0 if filter == BILINEAR else max(1.0, fabs(step)) * (2 if filter == CUBIC else 1)


cdef inline double cubic(double x) noexcept nogil:
    return (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((2.5 - 0.5 * x) * x - 4) * x + 2


cdef index_t find_taps(Axis axis, index_t position, Filter filter, index_t *first,
                       float *weights) noexcept nogil:
    """Finds the source pixels that make one of the result, and counts them: none if outside."""
    cdef double centre = axis.origin + axis.step * position, total = 0, distance
    cdef double radius = reach(axis.step, filter)
    if not -0.5 <= centre <= axis.length - 0.5:
        return 0
    first[0] = max(0, <index_t>floor(centre - radius) + 1)
    cdef index_t t, taps = min(axis.length, <index_t>ceil(centre + radius)) - first[0]
    for t in range(taps):
        distance = fabs(first[0] + t - centre)
        weights[t] = cubic(2 * distance / radius) if filter == CUBIC else radius - distance
        total += weights[t]
    for t in range(taps):
        weights[t] /= total
    return taps


cdef void weigh_rows(const Pixel *row, index_t pitch, const float *weights, index_t taps,
                     float *line, index_t count) noexcept nogil:
    cdef const Pixel *upper = row
    cdef const Pixel *lower = row + pitch * (1 - taps % 2)
    cdef float above = weights[0], below = 0 if taps % 2 else weights[1]
    cdef index_t i, t
    if taps % 2:
        for i in range(count):
            line[i] = above * upper[i]
    else:
        for i in range(count):
            line[i] = above * upper[i] + below * lower[i]
    for t in range(2 - taps % 2, taps, 2):
        upper, lower = row + t * pitch, row + (t + 1) * pitch
        above, below = weights[t], weights[t + 1]
        for i in range(count):
            line[i] += above * upper[i] + below * lower[i]


cdef void finish(const Job *job, const View *view, index_t group, float *row) noexcept nogil:
    """Recolours a row's pixels, and stores them with the result's channels."""
    cdef float *pixels = job.pixels
    cdef index_t x, c, columns = job.columns, made = job.made
    cdef float exposure = view.colour[2]
    if job.filter == CUBIC and job.pixel_range != 1:  # it overshoots at edges
        for x in range(LANES * columns):
            pixels[x] = min(1, max(0, pixels[x]))
    if job.channels == 1 and made > 1:
        for x in range(columns):
            pixels[LANES * x + 1] = pixels[LANES * x + 2] = pixels[LANES * x]
    if job.channels in (3, 4):
        if view.colour[0] != 0 or view.colour[1] != 1 or exposure != 1:
            distort_colours(pixels, columns, view.colour[0], view.colour[1], exposure)
    elif exposure != 1:
        for x in range(LANES * columns):
            pixels[x] = min(1, pixels[x] * exposure)
    if made == 1 and job.channels > 1:
        for x in range(columns):
            row[x] = (0.299 * pixels[LANES * x] + 0.587 * pixels[LANES * x + 1]
                      + 0.114 * pixels[LANES * x + 2])
    elif made == 1:
        for x in range(columns):
            row[x] = pixels[LANES * x]
    elif made == 3:
        for x in range(columns):
            memcpy(row + 3 * x, pixels + LANES * x, 3 * sizeof(float))
    else:
        for x in range(columns):
            for c in range(min(LANES, made - group)):
                row[made * x + group + c] = pixels[LANES * x + c] if c < job.channels else 1


cdef void paint_background(const Job *job, Axis across, bint meets_image,
                           float *row) noexcept nogil:
    cdef index_t x, c
    for x in range(job.columns):
        if not (meets_image and -0.5 <= across.origin + across.step * x <= across.length - 0.5):
            for c in range(job.made):
                row[job.made * x + c] = job.background


cdef void render_upright(const Job *job, const Pixel *image, const View *view,
                         float *result) noexcept nogil:
    """Without a turn, the filter separates: rows are blended first, then columns."""
    cdef Axis down = Axis(view.matrix[0][2], view.matrix[0][0], job.height)
    cdef Axis across = Axis(view.matrix[1][2], view.matrix[1][1], job.width)
    cdef index_t left = job.width, right = 0, taps = 1, pitch = job.width * job.channels
    cdef index_t x, y, group, count, first = 0
    for x in range(job.columns):
        count = find_taps(across, x, job.filter, &first, job.row_weights)
        if count:
            left, right, taps = min(left, first), max(right, first + count), max(taps, count)
    left = min(left, right)
    memset(job.column_weights, 0, job.columns * taps * sizeof(float))
    for x in range(job.columns):
        count = find_taps(across, x, job.filter, &first, job.column_weights + x * taps)
        job.firsts[x] = first - left if count else 0
    cdef index_t floats = (right - left) * job.channels
    for y in range(job.rows):
        count = find_taps(down, y, job.filter, &first, job.row_weights)
        if count:
            weigh_rows(image + first * pitch + left * job.channels, pitch, job.row_weights, count,
                       job.line, floats)
        if not count or not y:  # taps of no weight may lie past the end
            memset(job.line + floats * (count > 0), 0,
                   (floats * (count == 0) + taps * job.channels) * sizeof(float))
        for group in range(0, job.channels, 4):
            weigh_columns(job.line + group, job.channels, job.firsts, job.column_weights, taps,
                          job.pixel_range, job.pixels, job.columns)
            finish(job, view, group, result + y * job.pitch)
        if job.background:  # what lies outside is black so far
            paint_background(job, across, count > 0, result + y * job.pitch)


cdef inline void add_pixel(float *total, float weight, const Pixel *pixel,
                           index_t channels) noexcept nogil:
    cdef index_t c
    if Pixel is uint8_t and channels == LANES:
        add_bytes(total, weight, <const uint8_t *>pixel)
    else:
        for c in range(channels):
            total[c] += weight * pixel[c]


cdef inline void add_point(const Job *job, const Pixel *image, double y, double x, float weight,
                           float *total, index_t channels) noexcept nogil:
    """Adds the bilinear value at a point."""
    cdef index_t c
    if not (-0.5 <= y <= job.height - 0.5 and -0.5 <= x <= job.width - 0.5):
        for c in range(channels):
            total[c] += weight * job.pixel_range * job.background
        return
    y, x = max(y, 0), max(x, 0)
    cdef index_t top = <index_t>y, left = <index_t>x
    cdef float lower = (y - top) * weight, upper = weight - lower, across = x - left
    cdef index_t right = job.channels * (left + 1 < job.width)
    cdef index_t below = job.channels * job.width * (top + 1 < job.height)
    image += (top * job.width + left) * job.channels
    add_pixel(total, upper - upper * across, image, channels)
    add_pixel(total, upper * across, image + right, channels)
    add_pixel(total, lower - lower * across, image + below, channels)
    add_pixel(total, lower * across, image + below + right, channels)


cdef void render_turned(const Job *job, const Pixel *image, const View *view,
                        float *result) noexcept nogil:
    """With antialiasing, a pixel is the mean of as many points as it covers source pixels."""
    cdef double yy = view.matrix[0][0], yx = view.matrix[0][1], top = view.matrix[0][2]
    cdef double xy = view.matrix[1][0], xx = view.matrix[1][1], left = view.matrix[1][2]
    cdef double step = max(hypot(yy, xy), hypot(yx, xx))
    cdef index_t side = 1 if job.filter == BILINEAR else <index_t>(reach(step, TRIANGLE) + 0.5)
    cdef float weight = 1 / (job.pixel_range * side * side)
    cdef index_t x, y, group, point
    cdef double row, column, start
    for y in range(job.rows):
        for group in range(0, job.channels, 4):
            memset(job.pixels, 0, LANES * job.columns * sizeof(float))
            for point in range(side * side):
                row, start = y + (point // side + 0.5) / side - 0.5, (point % side + 0.5) / side
                for x in range(job.columns):
                    column = x + start - 0.5
                    add_point(job, image + group, top + yy * row + yx * column,
                              left + xy * row + xx * column, weight, job.pixels + LANES * x,
                              min(LANES, job.channels - group))
            finish(job, view, group, result + y * job.pitch)


def render(const Pixel[:, :, :, ::1] images, const index_t[::1] picks, float[:, :, :, :] batch,
           views, float pixel_range, int filter, float background):
    """batch[i] = what views[i] shows of images[picks[i]], divided by `pixel_range`.

    Either both have the same channels, or each has 1, 3 or 4. The batch's rows may lie apart.
    """
    cdef const uint8_t[::1] view_bytes = views.view(np.uint8)
    if view_bytes.shape[0] != batch.shape[0] * <index_t>sizeof(View):
        raise ValueError("each image needs a view")
    if batch.shape[0] and not np.asarray(batch[0, 0]).flags.c_contiguous:
        raise ValueError("the pixels of a row must lie together")
    cdef Job job
    job.height, job.width, job.channels = images.shape[1], images.shape[2], images.shape[3]
    job.rows, job.columns, job.made = batch.shape[1], batch.shape[2], batch.shape[3]
    job.pixel_range, job.filter, job.background = pixel_range, <Filter>filter, background
    cdef const View *view = <const View *>&view_bytes[0] if batch.shape[0] else NULL
    job.pitch = batch.strides[1] // <index_t>sizeof(float)
    cdef index_t i, y, taps
    cdef double step = 1
    for i in range(batch.shape[0]):
        step = max(step, fabs(view[i].matrix[0][0]), fabs(view[i].matrix[1][1]))
    taps = 2 + <index_t>min(2 * reach(step, job.filter), max(job.height, job.width))
    cdef float[::1] line = np.zeros((job.width + taps) * job.channels + LANES, np.float32)
    cdef float[::1] pixels = np.zeros(LANES * (job.columns + 3), np.float32)
    cdef float[:, ::1] weights = np.empty((1 + job.columns, taps), np.float32)
    cdef index_t[::1] firsts = np.empty(job.columns, np.intp)
    job.line, job.pixels, job.firsts = &line[0], &pixels[0], &firsts[0]
    job.row_weights, job.column_weights = &weights[0, 0], &weights[1, 0]
    cdef float *result
    with nogil:
        for i in range(batch.shape[0]):
            result = &batch[i, 0, 0, 0]
            if view.matrix[0][1] == 0 == view.matrix[1][0]:
                render_upright(&job, &images[picks[i], 0, 0, 0], view, result)
            else:
                render_turned(&job, &images[picks[i], 0, 0, 0], view, result)
            for y in range(view.hole[0], view.hole[2]):
                memset(result + y * job.pitch + view.hole[1] * job.made, 0,
                       (view.hole[3] - view.hole[1]) * job.made * sizeof(float))
            view += 1


def sample_nearest(const uint8_t[:, ::1] mask, uint8_t[:, ::1] result, const double[:, :] matrix,
                   uint8_t outside):
    """result = what a view with this matrix shows of the mask, at the nearest pixels."""
    cdef index_t row, column, height = mask.shape[0], width = mask.shape[1]
    cdef double y, x
    if matrix.shape[0] != 2 or matrix.shape[1] != 3 or not height or not width:
        raise ValueError("expected a view's matrix, and a mask with pixels")
    with nogil:
        for row in range(result.shape[0]):
            for column in range(result.shape[1]):
                y = matrix[0, 0] * row + matrix[0, 1] * column + matrix[0, 2] + 0.5
                x = matrix[1, 0] * row + matrix[1, 1] * column + matrix[1, 2] + 0.5
                if 0 <= y <= height and 0 <= x <= width:
                    result[row, column] = mask[min(<index_t>y, height - 1),
                                               min(<index_t>x, width - 1)]
                else:
                    result[row, column] = outside


def mix(float[:, :, ::1] batch, const float[:, ::1] after, const index_t[:, ::1] boxes,
        const float[::1] shares):
    """Moves a box of each image, (top, left, bottom, right), by a share toward the next image.

    Rows are flat, so columns count floats. `after` is the image that follows the last.
    """
    cdef index_t i, y, x
    cdef float *own
    cdef const float *other
    cdef float share
    with nogil:
        for i in range(batch.shape[0]):
            share = shares[i]
            for y in range(boxes[i, 0], boxes[i, 2]):
                own = &batch[i, y, 0]
                if i + 1 < batch.shape[0]:
                    other = &batch[i + 1, y, 0]
                else:
                    other = &after[y, 0]
                for x in range(boxes[i, 1], boxes[i, 3]):
                    own[x] = (1 - share) * own[x] + share * other[x]
