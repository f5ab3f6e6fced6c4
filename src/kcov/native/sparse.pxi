# Sparse times sparse: each right-hand row scatters through the left side's column index into a dense
# row of the tile. The columns that most rows use, such as common words, go through the dense panels.
# The index is a hash table, so its size does not depend on the number of columns.

cdef enum:
    MAX_DENSE_COLUMNS = 256
    DENSE_SHARE = 14  # a column is cheaper dense once one row in this many has it


cdef inline Slot *find_slot(const Packed *left, int32_t column) noexcept nogil:
    """The column's slot, or the empty one where it belongs."""
    cdef uint32_t place = <uint32_t>column
    if left.rows.width > left.slot_mask:
        place = <uint32_t>((place * <uint64_t>0x9E3779B97F4A7C15ULL) >> 32)
    cdef Slot *slot = &left.slots[place & left.slot_mask]
    while slot.column != column + 1 and slot.column != 0:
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
    left.entry_rows = <int32_t *>allocate(entries, sizeof(int32_t))
    left.entry_values = allocate(entries, sizeof(real))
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
    left.strip_offsets = <int32_t *>allocate(left.strip * left.depth, sizeof(int32_t))
    left.strip_values = allocate(left.strip * left.depth, sizeof(real))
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


cdef inline void scatter(int term, real b, const int32_t *rows, const real *a, int32_t count,
                         real *out) noexcept nogil:
    """Add term(a, b) - term(a, 0) - term(0, b), as the row terms hold the last two."""
    cdef int32_t t
    if term == KCOV_PRODUCT:
        for t in range(count):
            out[rows[t]] += a[t] * b
    elif term == KCOV_ABSOLUTE:
        for t in range(count):
            out[rows[t]] += fabs(a[t] - b) - fabs(a[t]) - fabs(b)
    elif b > 0:
        for t in range(count):
            out[rows[t]] -= 4 * a[t] * (b / (a[t] + b))


cdef void scatter_strip(const Packed *left, const Rows *right, Py_ssize_t first, Py_ssize_t count,
                        real *tile, Py_ssize_t stride) noexcept nogil:
    """Set the tile to the rare columns' share, and collect the entries in the frequent ones."""
    cdef const real *values = <const real *>right.values
    cdef Py_ssize_t j, t, width = panel_width(left)
    cdef int32_t used = 0
    cdef const Slot *slot
    for j in range(count):
        memset(tile + j * stride, 0, left.padded * sizeof(real))
        for t in range(right.starts[first + j], right.starts[first + j + 1]):
            slot = find_slot(left, right.columns[t])
            if slot.start < 0:
                left.strip_offsets[used] = <int32_t>((-1 - slot.start) * width)
                (<real *>left.strip_values)[used] = values[t]
                used += 1
            else:
                scatter(left.form.term, values[t], left.entry_rows + slot.start,
                        <const real *>left.entry_values + slot.start, slot.count, tile + j * stride)
        left.strip_starts[j + 1] = used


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
