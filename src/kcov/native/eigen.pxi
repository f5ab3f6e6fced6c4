# The top eigenpairs of a symmetric matrix, in place.
#
# When eigenvalues cluster, syevr with RANGE='I' can return fewer pairs than asked and still report
# success (scipy#13913). It leaves the other triangle alone, so a saved diagonal allows another route.

cdef void restore(Py_ssize_t n, real *a, const real *diagonal) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        a[i * n + i] = diagonal[i]
        for j in range(i + 1, n):
            a[i * n + j] = a[j * n + i]


cdef void store_descending(Py_ssize_t n, Py_ssize_t k, const real *ascending, real *values,
                           real *vectors) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(k):
        values[i] = ascending[k - 1 - i]
    for i in range(k // 2):
        for j in range(n):
            vectors[i * n + j], vectors[(k - 1 - i) * n + j] = (
                vectors[(k - 1 - i) * n + j], vectors[i * n + j])


cdef int solve_top(Py_ssize_t n, real *a, Py_ssize_t k, real *values, real *vectors, int first_route,
                   real *scratch, Py_ssize_t lwork, blas_int *integers) noexcept nogil:
    cdef real *w = scratch  # n entries, however small k is
    cdef real *diagonal = scratch + n
    cdef real *d = scratch + 2 * n
    cdef real *e = scratch + 3 * n
    cdef real *tau = scratch + 4 * n
    cdef real *work = scratch + 5 * n
    cdef blas_int *iwork = integers + 2 * n
    cdef blas_int found = 0
    cdef Py_ssize_t i
    for i in range(n):
        diagonal[i] = a[i * n + i]

    if first_route <= 0:
        if syevr(n, a, k, &found, w, vectors, integers, work, lwork, iwork, 10 * n) == 0 and found == k:
            store_descending(n, k, w, values, vectors)
            return OK
        restore(n, a, diagonal)
    if first_route <= 1 and n > 2:  # stemr can misorder the pairs of a 2 x 2 matrix
        if (sytrd(n, a, d, e, tau, work, lwork) == 0
                and stemr(n, d, e, k, &found, w, vectors, integers, work, lwork, iwork, 10 * n) == 0
                and found == k and ormtr(n, a, tau, k, vectors, work, lwork) == 0):
            store_descending(n, k, w, values, vectors)
            return OK
        restore(n, a, diagonal)
    # QR iteration is slow, but no cluster defeats it, and it too needs no second matrix.
    if syev(n, a, w, work, lwork) != 0:
        return NOT_CONVERGED
    memcpy(vectors, a + (n - k) * n, k * n * sizeof(real))
    store_descending(n, k, w + n - k, values, vectors)
    return OK


cdef int find_top(Py_ssize_t n, real *a, Py_ssize_t k, real *values, real *vectors,
                  int first_route) noexcept nogil:
    """Rows of `vectors` receive the eigenvectors. Both triangles of `a` are filled, and are overwritten."""
    cdef Py_ssize_t i
    if not 0 < k <= n or not fits_blas(128 * n):
        return BAD_ARGUMENT
    for i in range(n * n):
        if not isfinite(a[i]):
            return NOT_FINITE

    cdef real best_lwork = 0
    cdef blas_int found = 0, unused = 0
    syevr(n, a, k, &found, values, vectors, &unused, &best_lwork, -1, &unused, -1)
    cdef Py_ssize_t lwork = <Py_ssize_t>best_lwork + 26 * n
    cdef real *scratch = <real *>allocate(5 * n + lwork, sizeof(real))
    cdef blas_int *integers = <blas_int *>allocate(12 * n, sizeof(blas_int))
    cdef int status = NO_MEMORY
    if scratch != NULL and integers != NULL:
        status = solve_top(n, a, k, values, vectors, first_route, scratch, lwork, integers)
    release(scratch)
    release(integers)
    return status
