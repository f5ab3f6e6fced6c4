# Sparse times sparse: each right-hand row scatters through the left side's column index into a dense
# row of the tile. The columns that most rows use, such as common words, go through the dense panels.
# The index is a hash table, so its size does not depend on the number of columns.

cdef enum:
    MAX_DENSE_COLUMNS = 256
    DENSE_SHARE = 10  # a column is cheaper dense once one row in this many has it
    ENTRIES_AT_ONCE = 256


cdef inline Slot *find_slot(const Packed *left, int32_t column) noexcept nogil:
    """The column's slot, or the empty one where it belongs."""
    cdef uint32_t place = <uint32_t>column
    if left.rows.width > left.slot_mask:
        place = <uint32_t>((place * <uint64_t>0x9E3779B97F4A7C15ULL) >> 32)
    cdef Slot *slot = &left.slots[place & left.slot_mask]
    while (slot.column != column + 1) & (slot.column != 0):  # one branch, which is seldom taken
        place += 1
        slot = &left.slots[place & left.slot_mask]
    return slot


cdef int index_columns(Packed *left, const real *values) noexcept nogil:
    cdef const int64_t *starts = left.rows.starts
    cdef const int32_t *columns = left.rows.columns
    cdef Py_ssize_t i, t, entries = starts[left.rows.count] - starts[0], size = 2, used = 0
    cdef Slot *slot
    if entries > INT32_MAX // 2:
        return BAD_ARGUMENT
    cdef Py_ssize_t most_dense = MAX_DENSE_COLUMNS if left.form.term == KCOV_PRODUCT else 0
    while size <= min(2 * entries, left.rows.width):
        size *= 2
    left.slot_mask = <uint32_t>(size - 1)
    left.slots = <Slot *>allocate(3 * size, sizeof(int32_t))
    left.entry_rows = <int32_t *>allocate(entries + KCOV_POSTING_SLACK, sizeof(int32_t))
    left.entry_values = allocate(entries + KCOV_POSTING_SLACK, sizeof(real))
    if left.slots == NULL or left.entry_rows == NULL or left.entry_values == NULL:
        return NO_MEMORY

    for t in range(starts[0], starts[left.rows.count]):
        slot = find_slot(left, columns[t])
        slot.column = columns[t] + 1
        slot.count += 1
    for i in range(size):
        slot = &left.slots[i]
        if slot.count * <Py_ssize_t>DENSE_SHARE > left.padded and left.depth < most_dense:
            left.depth += 1
            slot.start = -left.depth
        else:
            slot.start = used
            used += slot.count
        slot.count = 0

    left.panels = allocate(left.padded * left.depth, sizeof(real))
    left.strip_starts = <int32_t *>allocate(left.strip + 1, sizeof(int32_t))
    left.strip_offsets = <int32_t *>allocate(left.strip * left.depth + 1, sizeof(int32_t))
    left.strip_values = allocate(left.strip * left.depth + 1, sizeof(real))
    if (left.panels == NULL or left.strip_starts == NULL or left.strip_offsets == NULL
            or left.strip_values == NULL):
        return NO_MEMORY
    cdef real *lane
    for i in range(left.rows.count):
        lane = <real *>left.panels + panel_offset(left, i)
        for t in range(starts[i], starts[i + 1]):
            slot = find_slot(left, columns[t])
            if slot.start < 0:
                lane[(-1 - slot.start) * panel_width(left)] = values[t]
            else:
                left.entry_rows[slot.start + slot.count] = <int32_t>i
                (<real *>left.entry_values)[slot.start + slot.count] = values[t]
                slot.count += 1
    return OK


cdef void scatter_distances(int term, const kcov_scatter *work, real *out) noexcept nogil:
    """Add term(a, b) - term(a, 0) - term(0, b), as the row terms hold the last two."""
    cdef const real *a = <const real *>work.values
    cdef real b
    cdef Py_ssize_t p, t, start
    for p in range(work.count):
        start, b = work.postings[p].start, (<const real *>work.factors)[p]
        if term == KCOV_ABSOLUTE:
            for t in range(start, start + work.postings[p].count):
                out[work.rows[t]] += fabs(a[t] - b) - fabs(a[t]) - fabs(b)
        elif b > 0:
            for t in range(start, start + work.postings[p].count):
                out[work.rows[t]] -= 4 * a[t] * (b / (a[t] + b))


cdef int32_t scatter_entries(const Packed *given, const int32_t *columns, const real *values,
                             Py_ssize_t count, int32_t frequent, real *out) noexcept nogil:
    """Scatter the entries in rare columns, and append the others to the strip's `frequent` entries."""
    cdef Packed left = given[0]  # a copy, which no store can change
    cdef kcov_posting postings[ENTRIES_AT_ONCE]
    cdef real factors[ENTRIES_AT_ONCE]
    cdef Py_ssize_t t, rare = 0
    cdef uint32_t width = panel_width(given)
    cdef Slot slot
    for t in range(count):
        # No branch could predict an entry's kind, so it is written to both lists and one of them keeps it.
        slot = find_slot(&left, columns[t])[0]
        left.strip_offsets[frequent] = <int32_t>(<uint32_t>(-1 - slot.start) * width)
        (<real *>left.strip_values)[frequent] = factors[rare] = values[t]
        postings[rare] = kcov_posting(slot.start, slot.count)
        frequent += slot.start < 0
        rare += slot.count > 0
    cdef kcov_scatter work = kcov_scatter(
        rare, &postings[0], &factors[0], left.entry_rows, left.entry_values, out)
    if left.form.term == KCOV_PRODUCT:
        left.routines.scatter(&work)
    else:
        scatter_distances(left.form.term, &work, out)
    return frequent


cdef void scatter_strip(const Packed *left, const Rows *right, Py_ssize_t first, Py_ssize_t count,
                        real *tile, Py_ssize_t stride) noexcept nogil:
    """Set the tile to the rare columns' share, and collect the entries in the frequent ones."""
    cdef Py_ssize_t j, t, stop
    cdef int32_t frequent = 0
    for j in range(count):
        memset(tile + j * stride, 0, left.padded * sizeof(real))
        t, stop = right.starts[first + j], right.starts[first + j + 1]
        while t < stop:
            frequent = scatter_entries(left, right.columns + t, <const real *>right.values + t,
                                       min(ENTRIES_AT_ONCE, stop - t), frequent, tile + j * stride)
            t += ENTRIES_AT_ONCE
        left.strip_starts[j + 1] = frequent


cdef double merged_distance(int term, const Rows *a, Py_ssize_t i, const real *x,
                            const Rows *b, Py_ssize_t j, const real *y) noexcept nogil:
    """Far slower than scattering, but nothing cancels."""
    cdef Py_ssize_t s = a.starts[i], t = b.starts[j]
    cdef int32_t first, second
    cdef double u, v, total = 0
    while s < a.starts[i + 1] or t < b.starts[j + 1]:
        first = a.columns[s] if s < a.starts[i + 1] else INT32_MAX
        second = b.columns[t] if t < b.starts[j + 1] else INT32_MAX
        u, v = x[s] if first <= second else 0, y[t] if second <= first else 0
        s, t = s + (first <= second), t + (second <= first)
        if term == KCOV_ABSOLUTE:
            total += fabs(u - v)
        elif u != v:
            total += (u - v) * (u - v if term == KCOV_SQUARED else (u - v) / (u + v))
    return total


cdef void evaluate_sparse(const Packed *left, const Rows *right, Py_ssize_t first, Py_ssize_t count,
                          real *tile, Py_ssize_t stride) noexcept nogil:
    cdef kcov_sparse_sum product = kcov_sparse_sum(
        count, left.strip_starts, left.strip_offsets, left.strip_values, NULL, NULL, stride)
    cdef Py_ssize_t i, j, column = 0
    if left.form.pairwise:
        for j in range(count):
            for i in range(left.rows.count):
                tile[j * stride + i] = merged_distance(
                    left.form.term, &left.rows, i, <const real *>left.rows.values,
                    right, first + j, <const real *>right.values)
        return
    scatter_strip(left, right, first, count, tile, stride)
    while column < left.padded and left.depth:
        product.panel = <const real *>left.panels + column * left.depth
        product.out = tile + column
        left.routines.add_sparse(&product)
        column += panel_width(left)
