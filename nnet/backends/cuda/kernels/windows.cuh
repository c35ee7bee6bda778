// Where a sliding window's cells and taps lie.
#include "stage.cuh"

// A cell's image, and where its first tap would read.
struct Corner {
    int image, y, x;
};

DEVICE Corner corner_of(const Window &window, int cell) {
    Division column = divide(cell, window.across.cells);
    Division row = divide(column.quotient, window.down.cells);
    return {row.quotient, window.down.origin + row.remainder * window.down.stride,
            window.across.origin + column.remainder * window.across.stride};
}

DEVICE bool is_inside(const Window &window, int y, int x) {
    return unsigned(y) < unsigned(window.down.length) && unsigned(x) < unsigned(window.across.length);
}

DEVICE int source_pixel(const Window &window, int image, int y, int x) {
    return (image * window.down.length + y) * window.across.length + x;
}

DEVICE int result_pixel(const Window &window, int cell) {
    const Axis &down = window.down, &across = window.across;
    Division column = divide(cell, across.cells), row = divide(column.quotient, down.cells);
    int y = down.first_cell + row.remainder * down.cell_step;
    return (row.quotient * down.extent + y) * across.extent + across.first_cell +
           column.remainder * across.cell_step;
}

DEVICE int filter_tap(const Window &window, int row, int column) {
    const Axis &down = window.down, &across = window.across;
    return (down.first_tap + row * down.tap_step) * across.size + across.first_tap +
           column * across.tap_step;
}

// Calls visit(source pixel, filter's tap) for each tap of a cell that lies inside, in order.
template <class Visit> DEVICE void visit_taps(const Window &window, int cell, Visit visit) {
    Corner corner = corner_of(window, cell);
    for (int row = 0; row < window.down.taps.value; row++) {
        for (int column = 0; column < window.across.taps.value; column++) {
            int y = corner.y + row * window.down.dilation;
            int x = corner.x + column * window.across.dilation;
            if (is_inside(window, y, x))
                visit(source_pixel(window, corner.image, y, x), filter_tap(window, row, column));
        }
    }
}
