# kcov's Cython API. Import it as `from kcov cimport ...`; docs/library.md has an example.
#
# No routine needs the GIL, starts a thread of its own or keeps state. Matrices are row-major,
# strides count elements, and the result is a Status.

cdef enum Status:
    OK = 0
    BAD_ARGUMENT = 1
    NO_MEMORY = 2
    NOT_FINITE = 3
    NOT_CONVERGED = 4

cdef enum Kernel:
    LINEAR = 0
    RBF = 1
    POLY = 2
    LAPLACIAN = 3
    CHI2 = 4
    COSINE = 5
    EXPONENTIAL = 6

cdef struct KernelSpec:
    int kernel
    double gamma
    int degree
    double coef0


# out[i, j] = k(a[i], b[j]). Allocates about two copies of the operands. The values are not checked:
# they must be finite, and not negative for CHI2.
cdef int kernel_tile_f64(const KernelSpec *spec, Py_ssize_t n_features,
                         const double *a, Py_ssize_t a_rows, Py_ssize_t a_stride,
                         const double *b, Py_ssize_t b_rows, Py_ssize_t b_stride,
                         double *out, Py_ssize_t out_stride) noexcept nogil

cdef int kernel_tile_f32(const KernelSpec *spec, Py_ssize_t n_features,
                         const float *a, Py_ssize_t a_rows, Py_ssize_t a_stride,
                         const float *b, Py_ssize_t b_rows, Py_ssize_t b_stride,
                         float *out, Py_ssize_t out_stride) noexcept nogil

# The k largest eigenvalues of a contiguous symmetric n x n matrix, descending, and their eigenvectors
# as the rows of the k x n `vectors`. Overwrites the matrix and allocates O(n).
cdef int top_eigenpairs_f64(Py_ssize_t n, double *matrix, Py_ssize_t k,
                            double *values, double *vectors) noexcept nogil

cdef int top_eigenpairs_f32(Py_ssize_t n, float *matrix, Py_ssize_t k,
                            float *values, float *vectors) noexcept nogil
