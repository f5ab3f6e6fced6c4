# cython: language_level=3, wraparound=False, cdivision=True, auto_pickle=False, freethreading_compatible=True
"""Typed routines on one tile or one matrix. Each checks its shapes, then works without the GIL."""

cimport cython
from libc.math cimport exp, fabs, isfinite, signbit, sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

ctypedef fused real:
    float
    double

include "native/vector.pxi"
include "native/blas.pxi"
include "native/eigen.pxi"
include "native/operands.pxi"
include "native/sparse.pxi"
include "native/tiles.pxi"
include "native/moments.pxi"
include "native/api.pxi"

cdef dict KERNELS = {
    "linear": LINEAR, "rbf": RBF, "poly": POLY, "laplacian": LAPLACIAN, "chi2": CHI2, "cosine": COSINE,
    "exponential": EXPONENTIAL,
}


cdef int require(bint condition, str complaint) except -1:
    if not condition:
        raise ValueError(complaint)
    return 0


cdef int check(int status) except -1:
    if status == NO_MEMORY:
        raise MemoryError("no memory is left for a tile's workspace")
    if status == NOT_CONVERGED:
        raise RuntimeError("LAPACK's eigensolvers did not converge")
    require(status != NOT_FINITE, "the matrix holds NaN or infinity")
    return require(status == OK, "a size is out of range")


def vector_paths():
    """The instruction sets that this processor can run, best first."""
    return [PATH_NAMES[path] for path in range(KCOV_PATH_COUNT) if kcov_path(path, sizeof(double)) != NULL]


def use_vector_path(str name):
    """Switch the whole process to one of `vector_paths()`. For tests and benchmarks."""
    global active_path
    require(name in vector_paths(), f"this processor has no {name} path")
    active_path = PATH_NAMES.index(name)


@cython.final
cdef class Operand:
    """Rows with their share of a kernel's formula. Cosine rows come already of unit length."""

    cdef Form form
    cdef Rows rows
    cdef size_t itemsize
    cdef object arrays

    def __dealloc__(self):
        release(self.rows.terms)

    cdef Rows part(self, Py_ssize_t start, Py_ssize_t stop) except *:
        require(self.itemsize != 0 and 0 <= start < stop <= self.rows.count, "the rows are out of range")
        cdef Rows rows = self.rows
        rows.count = stop - start
        rows.terms = <char *>rows.terms + start * self.itemsize
        if rows.starts != NULL:
            rows.starts += start
        else:
            rows.values = <const char *>rows.values + start * rows.stride * self.itemsize
        return rows


cdef Operand new_operand(tuple kernel, Rows rows, const real *values, object arrays):
    cdef Operand operand = Operand()
    name, gamma, degree, coef0, mode = kernel
    require(degree >= 1, "the degree must be positive")
    operand.form = make_form(KERNELS[name], gamma, degree, coef0)
    if mode == "direct" and operand.form.function == KCOV_EXP:
        operand.form.pairwise = rows.starts != NULL
        if name == "rbf":
            operand.form.term, operand.form.scale = KCOV_SQUARED, -gamma
    elif mode == "exponent":
        operand.form.function, operand.form.degree = KCOV_POWER, 1
    operand.arrays = arrays
    operand.rows = rows
    operand.rows.values = values
    operand.rows.terms = allocate(rows.count, sizeof(real))
    check(NO_MEMORY if operand.rows.terms == NULL else OK)
    operand.itemsize = sizeof(real)
    with nogil:
        fill_row_terms(&operand.form, &operand.rows, <real *>operand.rows.terms)
    return operand


def dense_operand(tuple kernel, const real[:, ::1] values):
    """`kernel` is (name, gamma, degree, coef0, mode).

    The mode "direct" sums differences, for when a form like |a|^2 + |b|^2 - 2ab would cancel,
    and "exponent" leaves out the exp.
    """
    cdef Py_ssize_t count = values.shape[0], width = values.shape[1]
    require(count > 0 and width > 0 and fits_blas(width), "the number of rows or columns is out of range")
    return new_operand(kernel, Rows(count, width, width, NULL, NULL, NULL, NULL), &values[0, 0], values)


def sparse_operand(tuple kernel, const real[::1] values, const int32_t[::1] columns,
                   const int64_t[::1] starts, Py_ssize_t width):
    """CSR arrays with ascending columns in each row."""
    cdef Py_ssize_t i, t, count = starts.shape[0] - 1, entries = values.shape[0]
    require(count > 0 and 0 < width < INT32_MAX, "the number of rows or columns is out of range")
    cdef bint sound = starts[0] == 0 and starts[count] == entries == columns.shape[0]
    with nogil:
        for i in range(count):
            sound &= starts[i] <= starts[i + 1]
        for i in range(columns.shape[0]):
            sound &= 0 <= columns[i] < width
        for i in range(count if sound else 0):
            for t in range(starts[i] + 1, starts[i + 1]):
                sound &= columns[t - 1] < columns[t]
    require(sound, "the CSR arrays are malformed")
    cdef Rows rows = Rows(count, width, 0, NULL, NULL, &starts[0], NULL)
    cdef const real *first = <const real *>rows.starts  # never read when there are no entries
    if entries:
        first, rows.columns = &values[0], &columns[0]
    return new_operand(kernel, rows, first, (values, columns, starts))


cdef Mirror make_mirror(const real[:, ::1] left_vectors, const real[:, ::1] right_vectors,
                        real[:, ::1] left_out, real[:, ::1] right_out,
                        Py_ssize_t left_count, Py_ssize_t right_count) except *:
    cdef Py_ssize_t columns = left_vectors.shape[1]
    require(0 < left_count == left_vectors.shape[0] == left_out.shape[0]
            and 0 < right_count == right_vectors.shape[0] == right_out.shape[0]
            and 0 < columns == right_vectors.shape[1] == left_out.shape[1] == right_out.shape[1]
            and columns * sizeof(real) % WIDEST_VECTOR == 0, "the vectors do not match the tile")
    return Mirror(left_count, columns, &left_vectors[0, 0], &right_vectors[0, 0],
                  &left_out[0, 0], &right_out[0, 0])


@cython.final
cdef class Block:
    """Rows [start, stop) of an operand, packed as the left side of tiles. For one thread at a time.

    Each method takes rows of a right-hand operand from `start` on: tile[j, i] = k(right[j], left[i]).
    """

    cdef Packed left
    cdef Operand operand

    def __cinit__(self, Operand operand not None, Py_ssize_t start, Py_ssize_t stop):
        cdef int status
        self.operand = operand
        self.left.form = operand.form
        self.left.rows = operand.part(start, stop)
        with nogil:
            if operand.itemsize == sizeof(float):
                status = pack(&self.left, <const float *>self.left.rows.values)
            else:
                status = pack(&self.left, <const double *>self.left.rows.values)
        check(status)

    def __dealloc__(self):
        release_packed(&self.left)

    cdef Rows facing(self, Operand right, Py_ssize_t start, Py_ssize_t count, size_t itemsize) except *:
        require(itemsize == right.itemsize == self.operand.itemsize
                and right.rows.width == self.left.rows.width
                and (right.rows.starts == NULL) == (self.left.rows.starts == NULL),
                "the operands differ in precision, width or storage")
        return right.part(start, start + count)

    @property
    def fuses_moments(self):
        """Whether `TileSums` takes this block."""
        return fuses_moments(&self.left, self.operand.itemsize)

    def fill(self, Operand right not None, Py_ssize_t start, real[:, :] out):
        """out = tile."""
        cdef Rows rows = self.facing(right, start, out.shape[0], sizeof(real))
        cdef Py_ssize_t itemsize = sizeof(real)
        require(out.shape[1] == self.left.rows.count and out.strides[0] % itemsize == 0
                and (out.strides[1] == itemsize or out.shape[1] == 1), "out does not match the tile")
        with nogil:
            fill_tile(&self.left, &rows, &out[0, 0], out.strides[0] // itemsize)

    def add_product(self, Operand right not None, Py_ssize_t start, const real[:, ::1] vectors,
                    real[:, ::1] out):
        """out += tile' vectors."""
        cdef Rows rows = self.facing(right, start, vectors.shape[0], sizeof(real))
        cdef int status
        require(out.shape[0] == self.left.rows.count and 0 < out.shape[1] == vectors.shape[1],
                "out does not match the tile")
        with nogil:
            status = add_tile_product(&self.left, &rows, &vectors[0, 0], vectors.shape[1], &out[0, 0])
        check(status)

    def add_moment_product(self, Operand right not None, Py_ssize_t start, const real[::1] roots,
                           const real[::1] origin, const real[:, ::1] vectors, double[::1] first,
                           double[:, ::1] second):
        """For g = roots (tile - origin), first += roots' g and second += g' g vectors."""
        cdef Rows rows = self.facing(right, start, roots.shape[0], sizeof(real))
        cdef int status
        require(self.left.rows.count == origin.shape[0] == vectors.shape[0] == first.shape[0]
                == second.shape[0] and 0 < vectors.shape[1] == second.shape[1],
                "the sums do not match the tile")
        with nogil:
            status = add_moment_times(&self.left, &rows, &roots[0], &origin[0], &vectors[0, 0],
                                      vectors.shape[1], &first[0], &second[0, 0])
        check(status)

    def mirror(self, Operand right not None, Py_ssize_t start, const real[:, ::1] left_vectors,
               const real[:, ::1] right_vectors, real[:, ::1] left_out, real[:, ::1] right_out):
        """`mirror_tile`, without ever holding the tile."""
        cdef Rows rows = self.facing(right, start, right_out.shape[0], sizeof(real))
        cdef Mirror mirror = make_mirror(
            left_vectors, right_vectors, left_out, right_out, self.left.rows.count, rows.count)
        with nogil:
            mirror_evaluated(&mirror, &self.left, &rows, <real *>self.left.scratch)


@cython.final
cdef class TileSums:
    """Weighted sums of g = tile[j] - origin and of its outer product, over the rows of a block's tiles.

    `origin` is in the block's precision, viewed as bytes.
    """

    cdef Block block
    cdef void *origin
    cdef void *panels
    cdef void *squares
    cdef double *sums

    def __cinit__(self, Block block not None, const unsigned char[::1] origin):
        cdef Py_ssize_t itemsize = block.operand.itemsize, width = panel_width(&block.left)
        cdef Py_ssize_t size = round_up(block.left.padded, width)
        require(block.fuses_moments and origin.shape[0] == block.left.rows.count * itemsize,
                "the origin does not match the block")
        self.block = block
        self.origin = allocate(size, itemsize)
        self.panels = allocate(size * RUN, itemsize)
        self.squares = allocate(square_offset(width, size, 0), itemsize)
        self.sums = <double *>allocate(size, sizeof(double))
        check(OK if self.origin and self.panels and self.squares and self.sums else NO_MEMORY)
        memcpy(self.origin, &origin[0], origin.shape[0])

    def __dealloc__(self):
        release(self.origin)
        release(self.panels)
        release(self.squares)
        release(self.sums)

    def add(self, Operand right not None, Py_ssize_t start, const real[::1] roots):
        """Add a row for each of `roots`, the square roots of the weights."""
        cdef Rows rows = self.block.facing(right, start, roots.shape[0], sizeof(real))
        cdef Py_ssize_t first = 0
        with nogil:
            while first < rows.count:
                add_run(&self.block.left, &rows, first, min(RUN, rows.count - first),
                        <const real *>self.origin, &roots[first], <real *>self.panels, self.sums,
                        <real *>self.squares)
                first += RUN

    def drain(self, double[::1] first, double[:, ::1] second):
        """Add the sums to `first` and to the lower triangle of `second`, and start again from zero."""
        cdef Py_ssize_t i, size = self.block.left.rows.count
        require(size == first.shape[0] == second.shape[0] == second.shape[1], "the shapes do not match")
        with nogil:
            for i in range(size):
                first[i] += self.sums[i]
                self.sums[i] = 0
            if self.block.operand.itemsize == sizeof(float):
                drain_squares(&self.block.left, <float *>self.squares, &second[0, 0])
            else:
                drain_squares(&self.block.left, <double *>self.squares, &second[0, 0])


def mirror_tile(const real[:, ::1] tile, const real[:, ::1] left_vectors, const real[:, ::1] right_vectors,
                real[:, ::1] left_out, real[:, ::1] right_out):
    """right_out += tile left_vectors and, if it is another array, left_out += tile' right_vectors.

    Rows of vectors are multiples of 64 bytes.
    """
    cdef Mirror mirror = make_mirror(
        left_vectors, right_vectors, left_out, right_out, tile.shape[1], tile.shape[0])
    with nogil:
        mirror_stored(&mirror, &tile[0, 0], tile.shape[0])


def add_second_moment(const real[:, ::1] tile, real[:, ::1] out):
    """out += tile' tile, in the lower triangle."""
    cdef Py_ssize_t count = tile.shape[0], width = tile.shape[1]
    require(count > 0 and 0 < width == out.shape[0] == out.shape[1] and fits_blas(max(count, width)),
            "out does not match the tile")
    with nogil:
        add_column_products(width, count, &tile[0, 0], width, &out[0, 0], width)


def multiply_by_upper(double[:, ::1] tile, const double[:, ::1] upper):
    """tile = tile upper, for an upper triangular matrix."""
    cdef Py_ssize_t count = tile.shape[0], width = tile.shape[1]
    require(count > 0 and 0 < width == upper.shape[0] == upper.shape[1] and fits_blas(max(count, width)),
            "the triangle does not match the tile")
    with nogil:
        times_upper(count, width, &tile[0, 0], &upper[0, 0])


def top_eigenpairs(real[:, ::1] matrix, real[::1] values, real[:, ::1] vectors, int first_route=0):
    """Overwrite the matrix; rows of `vectors` get the eigenvectors. Tests skip routes by `first_route`."""
    cdef Py_ssize_t n = matrix.shape[0], k = values.shape[0]
    cdef int status
    require(0 < k == vectors.shape[0] <= n == matrix.shape[1] == vectors.shape[1], "the shapes do not match")
    with nogil:
        status = find_top(n, &matrix[0, 0], k, &values[0], &vectors[0, 0], first_route)
    check(status)


def exp_in_place(real[::1] x):
    """x = exp(min(x, 0)) by the tiles' vector routine, so that tests can measure its error."""
    require(x.shape[0] > 0 and x.shape[0] * sizeof(real) % WIDEST_VECTOR == 0, "x is not whole vectors")
    cdef void *zeros = allocate(x.shape[0], sizeof(real))
    check(NO_MEMORY if zeros == NULL else OK)
    cdef kcov_link link = kcov_link(KCOV_EXP, 0, 1, 1, x.shape[0], &x[0], 0, zeros, zeros)
    kcov_path(active_path, sizeof(real)).link(&link)
    release(zeros)
