# The C routines of vector.h, and the choice among their instruction sets.

cdef extern from "vector.h" nogil:
    enum:
        KCOV_PRODUCT, KCOV_SQUARED, KCOV_ABSOLUTE, KCOV_CHI2
        KCOV_IDENTITY, KCOV_EXP, KCOV_POWER, KCOV_EXP_OF_ROOT
        KCOV_PATH_COUNT, KCOV_PANEL_VECTORS, KCOV_SPARSE_VECTORS, KCOV_POSTING_SLACK

    ctypedef struct kcov_sum:
        Py_ssize_t rows, columns, depth
        const void *scalars
        Py_ssize_t row_step, depth_step
        const void *panel
        Py_ssize_t panel_stride
        void *out
        Py_ssize_t out_stride
        int add

    ctypedef struct kcov_squares:
        Py_ssize_t rows, depth, before
        const void *panels
        Py_ssize_t panel_step
        void *out

    ctypedef struct kcov_posting:
        int32_t start, count

    ctypedef struct kcov_scatter:
        Py_ssize_t count
        const kcov_posting *postings
        const void *factors
        const int32_t *rows
        const void *values
        void *out

    ctypedef struct kcov_sparse_sum:
        Py_ssize_t rows
        const int32_t *starts
        const int32_t *offsets
        const void *values
        const void *panel
        void *out
        Py_ssize_t out_stride

    ctypedef struct kcov_link:
        int function, degree
        double scale
        Py_ssize_t rows, columns
        void *tile
        Py_ssize_t stride
        const void *row_terms
        const void *column_terms

    ctypedef struct kcov_centring:
        Py_ssize_t rows, columns
        void *tile
        Py_ssize_t stride
        const void *origin
        const void *roots
        double *sums

    ctypedef struct kcov_routines:
        Py_ssize_t lanes
        void (*sum)(int, const kcov_sum *) noexcept nogil
        void (*sum_ahead)(const kcov_sum *, const void *, Py_ssize_t) noexcept nogil
        void (*add_squares)(const kcov_squares *) noexcept nogil
        void (*scatter)(const kcov_scatter *) noexcept nogil
        void (*add_sparse)(const kcov_sparse_sum *) noexcept nogil
        int (*link)(const kcov_link *) noexcept nogil
        void (*centre)(const kcov_centring *) noexcept nogil
        double (*squared_norm)(const void *, Py_ssize_t) noexcept nogil
        double (*squared_distance)(const void *, const void *, Py_ssize_t) noexcept nogil

    const kcov_routines *kcov_path(int, size_t)
    void kcov_forbid(const void *, size_t)


cdef enum:
    WIDEST_VECTOR = 64  # bytes

cdef tuple PATH_NAMES = ("avx512", "avx2", "portable")
cdef int active_path = 0
while kcov_path(active_path, sizeof(double)) == NULL:
    active_path += 1


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t multiple) noexcept nogil:
    return (count + multiple - 1) // multiple * multiple


cdef void *allocate(Py_ssize_t count, size_t itemsize) noexcept nogil:
    """Zeroed memory that starts on a cache line, or NULL. The byte before it holds its offset."""
    cdef unsigned char *raw = <unsigned char *>calloc(count + WIDEST_VECTOR // itemsize, itemsize)
    if raw == NULL:
        return NULL
    cdef size_t offset = WIDEST_VECTOR - <size_t>raw % WIDEST_VECTOR
    raw[offset - 1] = <unsigned char>offset
    kcov_forbid(raw + offset + count * itemsize, WIDEST_VECTOR - offset)
    return raw + offset


cdef void release(void *memory) noexcept nogil:
    cdef unsigned char *aligned = <unsigned char *>memory
    if aligned != NULL:
        free(aligned - (aligned - 1)[0])
