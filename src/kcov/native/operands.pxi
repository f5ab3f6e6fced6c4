# The two sides of a tile. Every kernel is
#     function(scale * sum over features of term(a, b) + row_term(a) + row_term(b)).

cdef struct Form:
    int term, function, degree
    double scale, coef0
    bint is_distance
    bint pairwise  # sparse rows are compared entry by entry, with no row terms


cdef struct Rows:
    Py_ssize_t count, width, stride
    const void *values
    const int32_t *columns  # with `starts`, the CSR arrays; NULL for dense rows
    const int64_t *starts
    void *terms


cdef struct Slot:
    int32_t column  # plus one, so that zero is an empty slot
    int32_t start  # of its entries, or -1 - its place among the dense columns
    int32_t count


cdef struct Packed:
    # The left side of a tile, laid out once for any number of right-hand rows.
    const kcov_routines *routines
    Form form
    Rows rows
    Py_ssize_t padded  # rows.count, rounded up to whole vectors, or for sparse rows to whole panels
    Py_ssize_t strip  # right-hand rows that are evaluated together
    Py_ssize_t depth  # columns in `panels`
    void *panels
    void *terms
    void *scratch  # strip x padded
    # For sparse rows, an index from columns to entries.
    Slot *slots
    uint32_t slot_mask
    int32_t *entry_rows
    void *entry_values
    # A strip's entries in the dense columns, as CSR arrays whose indices are offsets into a panel.
    int32_t *strip_starts
    int32_t *strip_offsets
    void *strip_values


cdef Form make_form(int kernel, double gamma, int degree, double coef0) noexcept nogil:
    if kernel == RBF:
        return Form(KCOV_PRODUCT, KCOV_EXP, 0, 2 * gamma, 0, True, False)
    if kernel == EXPONENTIAL:
        return Form(KCOV_PRODUCT, KCOV_EXP_OF_ROOT, 0, -2 * gamma * gamma, 0, True, False)
    if kernel == LAPLACIAN:
        return Form(KCOV_ABSOLUTE, KCOV_EXP, 0, -gamma, 0, True, False)
    if kernel == CHI2:
        return Form(KCOV_CHI2, KCOV_EXP, 0, -gamma, 0, True, False)
    if kernel == POLY:
        return Form(KCOV_PRODUCT, KCOV_POWER, degree, gamma, coef0, False, False)
    return Form(KCOV_PRODUCT, KCOV_IDENTITY, 0, 1, 0, False, False)


cdef void fill_row_terms(const Form *form, const Rows *rows, real *terms) noexcept nogil:
    cdef const kcov_routines *routines = kcov_path(active_path, sizeof(real))
    cdef const real *row
    cdef Py_ssize_t i, t, length = rows.width
    cdef double total
    for i in range(rows.count):
        if rows.starts == NULL:
            row = <const real *>rows.values + i * rows.stride
        else:
            row = <const real *>rows.values + rows.starts[i]
            length = rows.starts[i + 1] - rows.starts[i]
        if not form.is_distance:
            terms[i] = form.coef0 / 2
        elif form.term == KCOV_PRODUCT:
            terms[i] = -form.scale / 2 * routines.squared_norm(row, length)
        elif rows.starts != NULL and not form.pairwise:
            # The distance to a row of zeros; sparse tiles correct it where both rows have an entry.
            total = 0
            for t in range(length):
                total += fabs(row[t])
            terms[i] = form.scale * total
        else:
            terms[i] = 0


cdef inline Py_ssize_t panel_width(const Packed *left) noexcept nogil:
    return left.routines.lanes * (KCOV_PANEL_VECTORS if left.rows.starts == NULL else KCOV_SPARSE_VECTORS)


cdef inline Py_ssize_t panel_offset(const Packed *left, Py_ssize_t row) noexcept nogil:
    """Where a row starts in `panels`; its columns follow one panel's width apart."""
    cdef Py_ssize_t lane = row % panel_width(left)
    return (row - lane) * left.depth + lane


cdef void release_packed(Packed *left) noexcept nogil:
    release(left.panels)
    release(left.terms)
    release(left.scratch)
    release(left.slots)
    release(left.entry_rows)
    release(left.entry_values)
    release(left.strip_starts)
    release(left.strip_offsets)
    release(left.strip_values)
