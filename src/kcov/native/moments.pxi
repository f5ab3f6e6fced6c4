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


cdef int add_moment_times(const Packed *left, const Rows *right, const real *roots, const real *origin,
                          const real *vectors, Py_ssize_t columns, double *first,
                          double *second) noexcept nogil:
    """For g = roots (tile - origin), first += roots' g and second += g' (g vectors), a strip at a time."""
    cdef Py_ssize_t size = left.rows.count, wide = round_up(columns, left.routines.lanes)
    cdef Py_ssize_t run = max(RUN, left.strip), pieces = (size + RUN - 1) // RUN
    # The strip is used in pieces of RUN columns. Where panels are evaluated one by one, each is contiguous.
    # Elsewhere the strip's rows are padded, as they would share a cache set at a stride of 2^n.
    cdef bint by_panel = left.rows.starts == NULL and not uses_blas(left)
    cdef Py_ssize_t length = round_up(left.padded, RUN) + WIDEST_VECTOR // sizeof(real)
    cdef Py_ssize_t stride = RUN if by_panel else length, piece_step = RUN * run if by_panel else RUN
    cdef real *strip = <real *>allocate((run + 1) * length + (run + 2 * size) * wide, sizeof(real))
    cdef double *sums = <double *>allocate(left.padded, sizeof(double))
    if strip == NULL or sums == NULL:
        release(strip)
        release(sums)
        return NO_MEMORY
    cdef real *centre = strip + run * length
    cdef real *scores = centre + length
    cdef real *padded = scores + run * wide
    cdef real *images = padded + size * wide
    cdef Py_ssize_t i, c, piece, count, row = 0
    memcpy(centre, origin, size * sizeof(real))
    for i in range(size):
        memcpy(padded + i * wide, vectors + i * columns, columns * sizeof(real))

    cdef kcov_centring centring
    cdef kcov_sum product
    cdef real *tile
    while row < right.count:
        count = min(run, right.count - row)
        if not by_panel:
            evaluate_strip(left, right, row, count, strip, stride)
        for piece in range(pieces):
            i, tile, c = piece * RUN, strip + piece * piece_step, 0
            centring = kcov_centring(
                count, min(RUN, left.padded - i), tile, stride, centre + i, roots + row, sums + i)
            while by_panel and c < centring.columns:
                evaluate_panel(left, right, row, count, i + c, tile + c, stride)
                c += panel_width(left)
            left.routines.centre(&centring)
            product = kcov_sum(count, wide, min(RUN, size - i), tile, stride, 1,
                               padded + i * wide, wide, scores, wide, i > 0)
            left.routines.sum_ahead(&product, tile + piece_step, piece_step)
        for piece in range(pieces):
            i, tile = piece * RUN, strip + piece * piece_step
            product = kcov_sum(min(RUN, size - i), wide, count, tile, 1, stride,
                               scores, wide, images + i * wide, wide, True)
            left.routines.sum_ahead(&product, tile + piece_step, piece_step)
        row += count
    for i in range(size):
        first[i] += sums[i]
        for c in range(columns):
            second[i * columns + c] += images[i * wide + c]
    release(strip)
    release(sums)
    return OK
