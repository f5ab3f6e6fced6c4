# cython: language_level=3
"""The top eigenpairs of a kernel matrix, computed without the GIL."""

import numpy as np

cimport kcov

ctypedef fused real:
    float
    double

KERNELS = {
    "linear": kcov.LINEAR, "rbf": kcov.RBF, "poly": kcov.POLY,
    "laplacian": kcov.LAPLACIAN, "chi2": kcov.CHI2, "cosine": kcov.COSINE,
}


def kernel_eigenpairs(const real[:, ::1] rows, str kernel, double gamma, Py_ssize_t count):
    cdef kcov.KernelSpec spec = kcov.KernelSpec(kernel=KERNELS[kernel], gamma=gamma, degree=3, coef0=1)
    cdef Py_ssize_t n = rows.shape[0], width = rows.shape[1]
    dtype = np.asarray(rows).dtype
    cdef real[:, ::1] gram = np.empty((n, n), dtype), vectors = np.empty((count, n), dtype)
    cdef real[::1] values = np.empty(count, dtype)
    cdef const real *x = &rows[0, 0]
    cdef int status
    with nogil:
        if real is float:
            status = (kcov.kernel_tile_f32(&spec, width, x, n, width, x, n, width, &gram[0, 0], n)
                      or kcov.top_eigenpairs_f32(n, &gram[0, 0], count, &values[0], &vectors[0, 0]))
        else:
            status = (kcov.kernel_tile_f64(&spec, width, x, n, width, x, n, width, &gram[0, 0], n)
                      or kcov.top_eigenpairs_f64(n, &gram[0, 0], count, &values[0], &vectors[0, 0]))
    if status != kcov.OK:
        raise RuntimeError(f"kcov returned status {status}")
    return np.asarray(values), np.asarray(vectors).T
