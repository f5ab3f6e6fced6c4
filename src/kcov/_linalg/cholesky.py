"""A Cholesky factor by blocks, which uses a job's threads and which Ctrl-C can interrupt."""

import numpy as np
from scipy.linalg import lapack

from .._runtime.resources import Job
from .._typing import Array

_PANEL_ROWS = 384
_ONE_CALL_ROWS = 1200  # rows, up to which one call of LAPACK is the faster


def cholesky_in_place(matrix: Array, job: Job) -> Array:
    """The C-ordered symmetric matrix, with its lower triangle replaced by L such that L L' was the matrix."""
    count = len(matrix)
    size = count if count <= _ONE_CALL_ROWS else _PANEL_ROWS
    for start in range(0, count, size):
        stop = min(count, start + size)
        panel, done = matrix[start:, start:stop], matrix[start:, :start]

        def update(part: slice, panel: Array = panel, done: Array = done) -> None:
            panel[part] -= done[part] @ done[: panel.shape[1]].T

        if start:
            job.split(len(panel), update, 2 * job.threads)
        upper, failed = lapack.dpotrf(panel[: stop - start].T, clean=0, overwrite_a=1)
        if failed:
            raise ValueError("the kernel is not positive semi-definite on these rows")
        panel[: stop - start] = upper.T
        if stop < count:
            panel[stop - start :] = panel[stop - start :] @ np.triu(lapack.dtrtri(upper)[0])
            job.report("ridge regression", stop, count)
    return matrix
