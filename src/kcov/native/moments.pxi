# The moments of a tile's columns. The kernel's values are written straight into the panels that their
# product reads, which spares the copies that BLAS would make of them.

cdef enum:
    RUN = 96  # rows summed at once; two panels of them fit the first-level cache


cdef inline bint fuses_moments(const Packed *left, size_t itemsize) noexcept nogil:
    """The portable path leaves them to BLAS, which may have wider instructions."""
    return left.rows.starts == NULL and not uses_blas(left) and left.routines.lanes * itemsize > 16


cdef inline Py_ssize_t square_offset(Py_ssize_t width, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    """A lower triangle is stored as squares of one panel's width; this finds the one at a corner."""
    return row * (row + width) // 2 + column * width


cdef void add_run(const Packed *left, const Rows *right, Py_ssize_t first, Py_ssize_t count,
                  const real *origin, const real *roots, real *panels, double *sums,
                  real *squares) noexcept nogil:
    cdef Py_ssize_t width = panel_width(left), row = 0
    cdef kcov_centring centring = kcov_centring(count, 0, NULL, width, NULL, roots, NULL)
    cdef kcov_squares product = kcov_squares(0, count, 0, panels, width * RUN, NULL)
    while row < left.padded:
        product.rows = centring.columns = min(width, left.padded - row)
        centring.tile, centring.origin, centring.sums = panels + row * RUN, origin + row, sums + row
        evaluate_panel(left, right, first, count, row, <real *>centring.tile, width)
        left.routines.centre(&centring)
        product.before, product.out = row // width, squares + square_offset(width, row, 0)
        left.routines.add_squares(&product)
        row += width


cdef void drain_squares(const Packed *left, real *squares, double *out) noexcept nogil:
    """Add the triangle to a row-major matrix, and clear it."""
    cdef Py_ssize_t width = panel_width(left), size = left.rows.count, i, j, column
    cdef real *entries
    for i in range(size):
        column = 0
        while column <= i:
            entries = squares + square_offset(width, i - i % width, column) + i % width * width
            for j in range(min(width, i + 1 - column)):
                out[i * size + column + j] += entries[j]
            memset(entries, 0, width * sizeof(real))
            column += width
