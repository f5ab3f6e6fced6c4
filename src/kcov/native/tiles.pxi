# Fused tiles. tile[j, i] = k(right[j], left[i]) is evaluated a strip of right-hand rows at a time,
# and each strip is used while it is in the cache.

cdef enum:
    STRIP = 48
    SPARSE_STRIP = 96
    BLAS_STRIP = 240
    BLAS_WIDTH = 512  # from this many features on, a panel outgrows the cache and GEMM does better


cdef inline bint uses_blas(const Packed *left) noexcept nogil:
    return (left.rows.starts == NULL and left.form.term == KCOV_PRODUCT
            and left.rows.width >= BLAS_WIDTH)


cdef int pack(Packed *left, const real *values) noexcept nogil:
    """Complete a zeroed `left` whose form and rows are set."""
    cdef Py_ssize_t i, t
    cdef real *lane
    left.routines = kcov_path(active_path, sizeof(real))
    cdef Py_ssize_t width = panel_width(left)
    left.padded = round_up(left.rows.count, left.routines.lanes if left.rows.starts == NULL else width)
    left.strip = BLAS_STRIP if uses_blas(left) else STRIP if left.rows.starts == NULL else SPARSE_STRIP
    left.terms = allocate(left.padded, sizeof(real))
    left.scratch = allocate(left.strip * left.padded, sizeof(real))
    if left.terms == NULL or left.scratch == NULL:
        return NO_MEMORY
    memcpy(left.terms, left.rows.terms, left.rows.count * sizeof(real))
    if left.rows.starts != NULL:
        return index_columns(left, values)
    if uses_blas(left):
        return OK if fits_blas(left.padded) and fits_blas(left.rows.stride) else BAD_ARGUMENT

    left.depth = left.rows.width
    left.panels = allocate(round_up(left.padded, width) * left.depth, sizeof(real))
    if left.panels == NULL:
        return NO_MEMORY
    for i in range(left.rows.count):
        lane = <real *>left.panels + panel_offset(left, i)
        for t in range(left.depth):
            lane[t * width] = values[i * left.rows.stride + t]
    return OK


cdef void recompute_marked(const Packed *left, const Rows *right, Py_ssize_t first, Py_ssize_t count,
                           Py_ssize_t column, Py_ssize_t columns, real *tile,
                           Py_ssize_t stride) noexcept nogil:
    """The exponential kernel's entries between rows so close that the link gave them a minus sign."""
    cdef const real *a = <const real *>left.rows.values
    cdef const real *b = <const real *>right.values
    cdef Py_ssize_t i, j
    cdef double squared
    for j in range(first, first + count):
        for i in range(column, min(column + columns, left.rows.count)):
            if not signbit(tile[i - column]):
                continue
            if right.starts != NULL:
                squared = merged_distance(KCOV_SQUARED, &left.rows, i, a, right, j, b)
            else:
                squared = left.routines.squared_distance(
                    a + i * left.rows.stride, b + j * right.stride, right.width)
            tile[i - column] = exp(-sqrt(-left.form.scale / 2 * squared))
        tile += stride


cdef inline void apply_link(const Packed *left, const Rows *right, Py_ssize_t first, Py_ssize_t count,
                            Py_ssize_t column, Py_ssize_t columns, real *tile,
                            Py_ssize_t stride) noexcept nogil:
    cdef kcov_link link = kcov_link(
        left.form.function, left.form.degree, left.form.scale, count, columns, tile, stride,
        <const real *>right.terms + first, <const real *>left.terms + column)
    if left.routines.link(&link):
        recompute_marked(left, right, first, count, column, columns, tile, stride)


cdef void evaluate_panel(const Packed *left, const Rows *right, Py_ssize_t first, Py_ssize_t count,
                         Py_ssize_t column, real *tile, Py_ssize_t stride) noexcept nogil:
    """Write `count` rows of the entries that the dense panel at `column` gives."""
    cdef Py_ssize_t width = panel_width(left), columns = min(width, left.padded - column)
    cdef kcov_sum product = kcov_sum(
        count, columns, left.depth, <const real *>right.values + first * right.stride, right.stride, 1,
        <const real *>left.panels + column * left.depth, width, tile, stride, False)
    # Each panel fetches its share of the next strip.
    cdef Py_ssize_t share = count * right.stride // left.padded + 1
    cdef const real *upcoming = <const real *>product.scalars + count * right.stride + column * share
    if left.form.term == KCOV_PRODUCT:
        left.routines.sum_ahead(&product, upcoming, columns * share)
    else:
        left.routines.sum(left.form.term, &product)
    apply_link(left, right, first, count, column, columns, tile, stride)


cdef void evaluate_strip(const Packed *left, const Rows *right, Py_ssize_t first, Py_ssize_t count,
                         real *tile, Py_ssize_t stride) noexcept nogil:
    """Write `count` rows of `left.padded` entries."""
    cdef Py_ssize_t column = 0
    if right.starts != NULL:
        evaluate_sparse(left, right, first, count, tile, stride)
    elif uses_blas(left):
        row_products(count, left.rows.count, right.width, <const real *>right.values + first * right.stride,
                     right.stride, <const real *>left.rows.values, left.rows.stride, tile, stride)
    else:
        while column < left.padded:
            evaluate_panel(left, right, first, count, column, tile + column, stride)
            column += panel_width(left)
        return
    apply_link(left, right, first, count, 0, left.padded, tile, stride)


cdef void fill_tile(const Packed *left, const Rows *right, real *out, Py_ssize_t stride) noexcept nogil:
    cdef real *scratch = <real *>left.scratch
    cdef Py_ssize_t j, count, first = 0
    while first < right.count:
        count = min(left.strip, right.count - first)
        evaluate_strip(left, right, first, count, scratch, left.padded)
        for j in range(count):
            memcpy(out + (first + j) * stride, scratch + j * left.padded, left.rows.count * sizeof(real))
        first += count


cdef void add_row_product(const Packed *left, const Rows *right, const real *vectors, Py_ssize_t columns,
                          real *out) noexcept nogil:
    """`add_tile_product` for one left row, which would fill one lane, so the right rows take the lanes."""
    cdef Py_ssize_t count, first = 0
    cdef real *values = <real *>left.scratch
    cdef real *terms = values + STRIP  # a copy, since the link reads whole vectors
    cdef kcov_link link = kcov_link(
        left.form.function, left.form.degree, left.form.scale, 1, STRIP, values, 0, left.terms, terms)
    while first < right.count:
        count = min(STRIP, right.count - first)
        times_vector("T", count, right.width, <const real *>right.values + first * right.stride, right.stride,
                     <const real *>left.rows.values, <real>0, values)
        memcpy(terms, <const real *>right.terms + first, count * sizeof(real))
        if left.routines.link(&link):
            recompute_marked(left, right, first, count, 0, 1, values, 1)
        times_vector("N", count, columns, vectors + first * columns, columns,
                     <const real *>values, <real>1, out)
        first += count


cdef int add_tile_product(const Packed *left, const Rows *right, const real *vectors, Py_ssize_t columns,
                          real *out) noexcept nogil:
    """out += tile' vectors, summed as vectors' tile so that any number of columns fills the lanes."""
    if (left.rows.count == 1 and left.rows.starts == NULL and left.form.term == KCOV_PRODUCT
            and fits_blas(right.stride) and fits_blas(columns)):
        add_row_product(left, right, vectors, columns, out)
        return OK
    cdef real *sums = <real *>allocate(columns * left.padded, sizeof(real))
    if sums == NULL:
        return NO_MEMORY
    # Where panels are evaluated one by one, each is multiplied while it is in the first-level cache.
    cdef bint by_panel = left.rows.starts == NULL and not uses_blas(left)
    cdef Py_ssize_t i, c, column, first = 0, width = panel_width(left) if by_panel else left.padded
    cdef real *tile = <real *>left.scratch
    cdef kcov_sum product = kcov_sum(columns, 0, 0, NULL, 1, columns, tile, 0, NULL, left.padded, True)
    cdef Py_ssize_t share = left.strip * columns // left.padded + 1
    cdef const real *upcoming
    while first < right.count:
        product.depth, product.scalars = min(left.strip, right.count - first), vectors + first * columns
        column, upcoming = 0, vectors + (first + product.depth) * columns
        while column < left.padded:
            product.columns = product.panel_stride = min(width, left.padded - column)
            if by_panel:
                evaluate_panel(left, right, first, product.depth, column, tile, product.columns)
            else:
                evaluate_strip(left, right, first, product.depth, tile, width)
            product.out = sums + column
            left.routines.sum_ahead(&product, upcoming + column * share, product.columns * share)
            column += width
        first += product.depth
    for i in range(left.rows.count):
        for c in range(columns):
            out[i * columns + c] += sums[c * left.padded + i]
    release(sums)
    return OK


cdef struct Mirror:
    # Both products that one tile of a symmetric matrix owes. `columns` is whole vectors.
    Py_ssize_t left_count, columns
    const void *left_vectors
    const void *right_vectors
    void *left_out
    void *right_out


cdef void mirror_strip(const Mirror *mirror, Py_ssize_t first, Py_ssize_t count, const real *strip,
                       Py_ssize_t stride, const real *upcoming) noexcept nogil:
    """right_out += strip left_vectors and left_out += strip' right_vectors, on one read of the strip."""
    cdef const kcov_routines *routines = kcov_path(active_path, sizeof(real))
    cdef Py_ssize_t columns = mirror.columns, half = count * stride // 2
    cdef kcov_sum product = kcov_sum(
        count, columns, mirror.left_count, strip, stride, 1, mirror.left_vectors, columns,
        <real *>mirror.right_out + first * columns, columns, True)
    routines.sum_ahead(&product, upcoming, half)
    if mirror.left_out == mirror.right_out:
        return  # a tile on the diagonal is its own mirror image
    product = kcov_sum(
        mirror.left_count, columns, count, strip, 1, stride,
        <const real *>mirror.right_vectors + first * columns, columns, mirror.left_out, columns, True)
    routines.sum_ahead(&product, upcoming + half, half)


cdef void mirror_stored(const Mirror *mirror, const real *tile, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t count, first = 0, stride = mirror.left_count
    while first < rows:
        count = min(STRIP, rows - first)
        mirror_strip(mirror, first, count, tile + first * stride, stride, tile + (first + count) * stride)
        first += count


cdef void mirror_evaluated(const Mirror *mirror, const Packed *left, const Rows *right,
                           real *scratch) noexcept nogil:
    cdef Py_ssize_t count, first = 0
    while first < right.count:
        count = min(left.strip, right.count - first)
        evaluate_strip(left, right, first, count, scratch, left.padded)
        mirror_strip(mirror, first, count, scratch, left.padded, scratch)
        first += count
