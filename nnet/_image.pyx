"""From decoded pixels to a network's input, in one pass, on one thread and without the GIL."""

from libc.stdint cimport uint8_t, uint16_t

ctypedef fused Pixel:
    uint8_t
    uint16_t
    float


cdef struct Sample:
    Py_ssize_t low, high
    float fraction


cdef inline Sample locate(Py_ssize_t position, float step, Py_ssize_t length) noexcept nogil:
    """The two source pixels around a resized one. As in Darknet, the corners coincide."""
    cdef float place = position * step
    cdef Py_ssize_t low = min(<Py_ssize_t>place, length - 1)
    return Sample(low, min(low + 1, length - 1), place - low)


def place(const Pixel[:, :, :, ::1] images, const Py_ssize_t[::1] picks, float[:, :, :, ::1] batch,
          Py_ssize_t resized_height, Py_ssize_t resized_width, const Py_ssize_t[:, ::1] moves,
          float pixel_range):
    """batch[i] = a window on images[picks[i]], resized bilinearly and divided by `pixel_range`.

    moves[i] is the window's top and left in the resized image, and whether it is mirrored. Pixels
    outside the image are black.
    """
    cdef Py_ssize_t height = images.shape[1], width = images.shape[2], channels = images.shape[3]
    cdef float row_step = (height - 1) / <float>max(1, resized_height - 1)
    cdef float column_step = (width - 1) / <float>max(1, resized_width - 1)
    cdef bint resized = resized_height != height or resized_width != width
    cdef Py_ssize_t i, row, column, channel, y, x, left, right
    cdef const Pixel *upper
    cdef const Pixel *lower
    cdef float *pixel
    cdef float above, below
    cdef Sample down, across
    with nogil:
        for i in range(batch.shape[0]):
            for row in range(batch.shape[1]):
                y = moves[i, 0] + row
                down = locate(min(max(y, 0), resized_height - 1), row_step, height)
                upper = &images[picks[i], down.low, 0, 0]
                lower = &images[picks[i], down.high, 0, 0]
                for column in range(batch.shape[2]):
                    pixel = &batch[i, row, column, 0]
                    x = moves[i, 1] + (batch.shape[2] - 1 - column if moves[i, 2] else column)
                    if not (0 <= y < resized_height and 0 <= x < resized_width):
                        for channel in range(channels):
                            pixel[channel] = 0
                    elif not resized:
                        for channel in range(channels):
                            pixel[channel] = upper[x * channels + channel] / pixel_range
                    else:
                        across = locate(x, column_step, width)
                        for channel in range(channels):
                            left = across.low * channels + channel
                            right = across.high * channels + channel
                            above = upper[left] + across.fraction * (upper[right] - upper[left])
                            below = lower[left] + across.fraction * (lower[right] - lower[left])
                            pixel[channel] = (above + down.fraction * (below - above)) / pixel_range
