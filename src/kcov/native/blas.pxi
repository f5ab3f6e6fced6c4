# SciPy's BLAS and LAPACK by value, in either precision. Callers have checked that each size fits blas_int.

from scipy.linalg cimport cython_blas as blas, cython_lapack as lapack

include "blas_int.pxi"


cdef inline bint fits_blas(Py_ssize_t size) noexcept nogil:
    return <blas_int>size == size


cdef void row_products(blas_int m, blas_int n, blas_int k, const real *a, blas_int lda,
                       const real *b, blas_int ldb, real *c, blas_int ldc) noexcept nogil:
    """Row-major c = a b', which Fortran sees as c' = b a'."""
    cdef real one = 1, zero = 0
    if real is float:
        blas.sgemm("T", "N", &n, &m, &k, &one, <float *>b, &ldb, <float *>a, &lda, &zero, c, &ldc)
    else:
        blas.dgemm("T", "N", &n, &m, &k, &one, <double *>b, &ldb, <double *>a, &lda, &zero, c, &ldc)


cdef void times_vector(const char *transpose, blas_int m, blas_int n, const real *a, blas_int lda,
                       const real *x, real keep, real *y) noexcept nogil:
    """Row-major y = keep y + a x for "T", or y = keep y + a' x for "N"."""
    cdef real one = 1
    cdef blas_int step = 1
    if real is float:
        blas.sgemv(<char *>transpose, &n, &m, &one, <float *>a, &lda, <float *>x, &step, &keep, y, &step)
    else:
        blas.dgemv(<char *>transpose, &n, &m, &one, <double *>a, &lda, <double *>x, &step, &keep, y, &step)


cdef void add_column_products(blas_int n, blas_int k, const real *a, blas_int lda,
                              real *c, blas_int ldc) noexcept nogil:
    """Row-major c += a' a, in the lower triangle."""
    cdef real one = 1
    if real is float:
        blas.ssyrk("U", "N", &n, &k, &one, <float *>a, &lda, &one, c, &ldc)
    else:
        blas.dsyrk("U", "N", &n, &k, &one, <double *>a, &lda, &one, c, &ldc)


cdef void times_upper(blas_int m, blas_int n, double *a, const double *upper) noexcept nogil:
    """Row-major a = a upper, which Fortran sees as a' = upper' a'."""
    cdef double one = 1
    blas.dtrmm("L", "L", "N", "N", &n, &m, &one, <double *>upper, &n, a, &n)


# The routines below work on Fortran's lower triangle, ask for the top k pairs, and return LAPACK's info.

cdef blas_int syevr(blas_int n, real *a, blas_int k, blas_int *found, real *w, real *z, blas_int *support,
                    real *work, blas_int lwork, blas_int *iwork, blas_int liwork) noexcept nogil:
    cdef real unused = 0
    cdef blas_int first = n - k + 1, info = 0
    if real is float:
        lapack.ssyevr("V", "I", "L", &n, a, &n, &unused, &unused, &first, &n, &unused, found, w, z, &n,
                      support, work, &lwork, iwork, &liwork, &info)
    else:
        lapack.dsyevr("V", "I", "L", &n, a, &n, &unused, &unused, &first, &n, &unused, found, w, z, &n,
                      support, work, &lwork, iwork, &liwork, &info)
    return info


cdef blas_int sytrd(blas_int n, real *a, real *d, real *e, real *tau,
                    real *work, blas_int lwork) noexcept nogil:
    cdef blas_int info = 0
    if real is float:
        lapack.ssytrd("L", &n, a, &n, d, e, tau, work, &lwork, &info)
    else:
        lapack.dsytrd("L", &n, a, &n, d, e, tau, work, &lwork, &info)
    return info


cdef blas_int stemr(blas_int n, real *d, real *e, blas_int k, blas_int *found, real *w, real *z,
                    blas_int *support, real *work, blas_int lwork,
                    blas_int *iwork, blas_int liwork) noexcept nogil:
    cdef real unused = 0
    cdef blas_int first = n - k + 1, info = 0
    cdef blas_bint relative = False
    if real is float:
        lapack.sstemr("V", "I", &n, d, e, &unused, &unused, &first, &n, found, w, z, &n, &k, support,
                      &relative, work, &lwork, iwork, &liwork, &info)
    else:
        lapack.dstemr("V", "I", &n, d, e, &unused, &unused, &first, &n, found, w, z, &n, &k, support,
                      &relative, work, &lwork, iwork, &liwork, &info)
    return info


cdef blas_int ormtr(blas_int n, real *a, real *tau, blas_int k, real *z,
                    real *work, blas_int lwork) noexcept nogil:
    cdef blas_int info = 0
    if real is float:
        lapack.sormtr("L", "L", "N", &n, &k, a, &n, tau, z, &n, work, &lwork, &info)
    else:
        lapack.dormtr("L", "L", "N", &n, &k, a, &n, tau, z, &n, work, &lwork, &info)
    return info


cdef blas_int syev(blas_int n, real *a, real *w, real *work, blas_int lwork) noexcept nogil:
    cdef blas_int info = 0
    if real is float:
        lapack.ssyev("V", "L", &n, a, &n, w, work, &lwork, &info)
    else:
        lapack.dsyev("V", "L", &n, a, &n, w, work, &lwork, &info)
    return info
