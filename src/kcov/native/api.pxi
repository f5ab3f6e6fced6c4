# The routines that _core.pxd offers to other packages.

cdef void copy_prepared(int kernel, const real *rows, Py_ssize_t count, Py_ssize_t width, Py_ssize_t stride,
                        const real *centre, real *out) noexcept nogil:
    cdef Py_ssize_t i, t
    cdef double norm
    cdef bint centred = kernel == RBF or kernel == EXPONENTIAL
    for i in range(count):
        norm = 0
        for t in range(width):
            out[t] = rows[i * stride + t] - centre[t] if centred else rows[i * stride + t]
            norm += <double>out[t] * out[t]
        if kernel == COSINE and norm > 0:
            norm = sqrt(norm)
            for t in range(width):
                out[t] = out[t] / norm
        out += width


cdef int whole_tile(const KernelSpec *spec, Py_ssize_t width, const real *a, Py_ssize_t a_count,
                    Py_ssize_t a_stride, const real *b, Py_ssize_t b_count, Py_ssize_t b_stride,
                    real *out, Py_ssize_t out_stride) noexcept nogil:
    if (not LINEAR <= spec.kernel <= EXPONENTIAL or spec.kernel == POLY and spec.degree < 1
            or min(a_count, b_count) < 0 or width < 1 or min(a_stride, b_stride) < width
            or out_stride < b_count):
        return BAD_ARGUMENT
    if a_count == 0 or b_count == 0:
        return OK
    cdef Py_ssize_t i, t, count = a_count + b_count
    cdef real *values = <real *>allocate((count + 1) * (width + 1), sizeof(real))
    if values == NULL:
        return NO_MEMORY
    cdef real *terms = values + count * width
    cdef real *centre = terms + count
    for i in range(b_count):
        for t in range(width):
            centre[t] += (b[i * b_stride + t] - centre[t]) / (i + 1)
    copy_prepared(spec.kernel, a, a_count, width, a_stride, centre, values)
    copy_prepared(spec.kernel, b, b_count, width, b_stride, centre, values + a_count * width)

    cdef Packed left
    memset(&left, 0, sizeof(Packed))
    left.form = make_form(spec.kernel, spec.gamma, spec.degree, spec.coef0)
    cdef Rows right = Rows(count, width, width, values, NULL, NULL, terms)
    fill_row_terms(&left.form, &right, terms)
    right.count = a_count
    left.rows = Rows(b_count, width, width, values + a_count * width, NULL, NULL, terms + a_count)
    cdef int status = pack(&left, <const real *>left.rows.values)
    if status == OK:
        fill_tile(&left, &right, out, out_stride)
    release_packed(&left)
    release(values)
    return status


cdef int kernel_tile_f64(const KernelSpec *spec, Py_ssize_t n_features,
                         const double *a, Py_ssize_t a_rows, Py_ssize_t a_stride,
                         const double *b, Py_ssize_t b_rows, Py_ssize_t b_stride,
                         double *out, Py_ssize_t out_stride) noexcept nogil:
    return whole_tile(spec, n_features, a, a_rows, a_stride, b, b_rows, b_stride, out, out_stride)


cdef int kernel_tile_f32(const KernelSpec *spec, Py_ssize_t n_features,
                         const float *a, Py_ssize_t a_rows, Py_ssize_t a_stride,
                         const float *b, Py_ssize_t b_rows, Py_ssize_t b_stride,
                         float *out, Py_ssize_t out_stride) noexcept nogil:
    return whole_tile(spec, n_features, a, a_rows, a_stride, b, b_rows, b_stride, out, out_stride)


cdef int top_eigenpairs_f64(Py_ssize_t n, double *matrix, Py_ssize_t k,
                            double *values, double *vectors) noexcept nogil:
    return find_top(n, matrix, k, values, vectors, 0)


cdef int top_eigenpairs_f32(Py_ssize_t n, float *matrix, Py_ssize_t k,
                            float *values, float *vectors) noexcept nogil:
    return find_top(n, matrix, k, values, vectors, 0)
