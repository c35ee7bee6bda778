"""The loops over pairs of boxes. A box is its centre x and y, its width and its height."""

import numpy as np

from libc.math cimport pow
from libc.stdint cimport int8_t, int64_t, uint8_t

ctypedef Py_ssize_t index_t


cdef inline double shared(const double *a, const double *b) noexcept nogil:
    """The length that two boxes share along one axis; negative if they are apart."""
    return min(a[0] + a[2] / 2, b[0] + b[2] / 2) - max(a[0] - a[2] / 2, b[0] - b[2] / 2)


cdef inline double intersection(const double *a, const double *b) noexcept nogil:
    cdef double width = shared(a, b), height = shared(a + 1, b + 1)
    return width * height if width > 0 and height > 0 else 0


cdef inline double iou(const double *a, const double *b) noexcept nogil:
    cdef double both = intersection(a, b)
    return both / (a[2] * a[3] + b[2] * b[3] - both) if both else 0


cdef inline double distance(const double *a, const double *b) noexcept nogil:
    """Between the centres, over the diagonal of a box around both; squared."""
    cdef double width = a[2] + b[2] - shared(a, b), height = a[3] + b[3] - shared(a + 1, b + 1)
    return ((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2) / (width * width + height * height)


def nearest(const double[:, :, ::1] boxes, const double[:, ::1] truths, const index_t[::1] images):
    """For each box of each image, its best IoU with that image's truths, and which one has it."""
    overlaps = np.zeros((boxes.shape[0], boxes.shape[1]))
    numbers = np.zeros(overlaps.shape, np.intp)
    cdef double[:, ::1] best = overlaps
    cdef index_t[:, ::1] which = numbers
    cdef index_t truth, box, image
    cdef double overlap
    with nogil:
        for truth in range(truths.shape[0]):
            image = images[truth]
            for box in range(boxes.shape[1]):
                overlap = iou(&boxes[image, box, 0], &truths[truth, 0])
                if overlap > best[image, box]:
                    best[image, box], which[image, box] = overlap, truth
    return overlaps, numbers


def suppress(const double[:, ::1] boxes, const int64_t[::1] classes, double limit, double beta,
             index_t most):
    """Which boxes survive, of some that are sorted by class and then best first.

    A box falls to a kept one of its class if IoU - distance ** beta exceeds the limit; a beta of 0
    leaves the distance out. A class keeps at most `most`.
    """
    survivors = np.empty(boxes.shape[0], np.intp)
    cdef index_t[::1] kept = survivors
    cdef index_t count = 0, first = 0, box, rival
    cdef double overlap
    with nogil:
        for box in range(boxes.shape[0]):
            if box and classes[box] != classes[box - 1]:
                first = count
            if count - first == most:
                continue
            for rival in range(first, count):
                overlap = iou(&boxes[box, 0], &boxes[kept[rival], 0])
                if overlap > limit and beta:
                    overlap -= pow(distance(&boxes[box, 0], &boxes[kept[rival], 0]), beta)
                if overlap > limit:
                    break
            else:
                kept[count] = box
                count += 1
    return survivors[:count]


def match(const double[:, ::1] boxes, const int64_t[::1] classes, const double[:, ::1] truths,
          const int64_t[::1] truth_classes, index_t counted, const uint8_t[::1] crowds,
          const double[::1] limits):
    """COCO's verdict on each box at each limit of IoU: 1 for a hit, 0 for a miss, -1 for neither.

    In turn, each box takes the free truth of its class that it overlaps most. Only the first
    `counted` truths make hits, and go before the others. A crowd stays free.
    """
    verdicts = np.zeros((boxes.shape[0], limits.shape[0]), np.int8)
    cdef int8_t[:, ::1] verdict = verdicts
    cdef uint8_t[:, ::1] taken = np.zeros((limits.shape[0], truths.shape[0]), np.uint8)
    cdef double[::1] overlaps = np.empty(truths.shape[0])
    cdef index_t box, truth, level, chosen
    cdef double best
    with nogil:
        for box in range(boxes.shape[0]):
            for truth in range(truths.shape[0]):
                if truth_classes[truth] != classes[box]:
                    overlaps[truth] = -1
                elif crowds[truth]:
                    overlaps[truth] = (intersection(&boxes[box, 0], &truths[truth, 0])
                                       / (boxes[box, 2] * boxes[box, 3]))
                else:
                    overlaps[truth] = iou(&boxes[box, 0], &truths[truth, 0])
            for level in range(limits.shape[0]):
                best, chosen = limits[level], -1
                for truth in range(truths.shape[0]):
                    if truth == counted and chosen >= 0:
                        break
                    if overlaps[truth] >= best and not taken[level, truth]:
                        best, chosen = overlaps[truth], truth
                if chosen >= 0:
                    taken[level, chosen] = not crowds[chosen]
                    verdict[box, level] = 1 if chosen < counted else -1
    return verdicts
