"""Kernel matrices and their products, for callers."""

from dataclasses import replace

import numpy as np

from .._operators.bandwidth import checked_kernel, settle
from .._operators.kernels import Kernel
from .._operators.outputs import prepare_out
from .._operators.products import fill_matrix, multiply
from .._operators.summary import summarise
from .._rows.opening import finite_array, open_together
from .._rows.rows import Rows
from .._runtime import planner
from .._runtime.resources import Job
from .._typing import Array, Data, KernelFunction, Progress
from .settings import DEFAULT_MEMORY, default_threads


def kernel_matrix(
    A: Data,
    B: Data | None = None,
    kernel: str | KernelFunction = "rbf",
    *,
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    out: Array | None = None,
    max_memory: int | str = DEFAULT_MEMORY,
    n_threads: int | None = None,
    progress: Progress = False,
) -> Array:
    """The matrix k(A, B), with a row for each row of `A`.

    Parameters
    ----------
    A, B : rows
        ``B=None`` means `A`, and gives an exactly symmetric result for half the work.
    kernel, gamma, degree, coef0, max_memory, n_threads, progress
        As for the models. ``gamma=None`` is taken from the pooled rows.
    out : ndarray, optional
        Receives the result. It may be a memory map.
    """
    asked = checked_kernel(kernel, gamma, degree, coef0)
    sides = [rows.local() for rows in open_together({"A": A} if B is None else {"A": A, "B": B}, kernel)]
    shape = sides[0].count, sides[-1].count
    with Job(max_memory, default_threads(kernel, n_threads), progress) as job:
        job.require(planner.product(sides[0], sides[-1], 0), "the tiles of this matrix")
        if out is None:
            out = np.empty(shape, sides[0].result_dtype)
        elif isinstance(out, np.ndarray):
            prepare_out(out, shape, sides, job)
        else:
            raise ValueError(f"out must be a NumPy array or memory map, but is a {type(out).__name__}")
        if out.size:
            settled = _settled(asked, sides, out.dtype == np.float32, job)
            fill_matrix(settled, sides[0], None if B is None else sides[1], job, out)
    return out


def kernel_matmul(
    A: Data,
    B: Data | None,
    V: Data,
    kernel: str | KernelFunction = "rbf",
    *,
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    max_memory: int | str = DEFAULT_MEMORY,
    n_threads: int | None = None,
    progress: Progress = False,
) -> Array:
    """``k(A, B) @ V``, without ever holding k(A, B).

    Parameters
    ----------
    A, B : rows
        ``B=None`` means `A`.
    V : array of shape (rows of B,) or (rows of B, columns)
        The result is float32 if `A`, `B` and `V` all are.
    kernel, gamma, degree, coef0, max_memory, n_threads, progress
        As for the models. ``gamma=None`` is taken from the pooled rows.
    """
    asked = checked_kernel(kernel, gamma, degree, coef0)
    sides = [rows.local() for rows in open_together({"A": A} if B is None else {"A": A, "B": B}, kernel)]
    vectors = finite_array(V, "V")
    if vectors.ndim not in (1, 2) or len(vectors) != sides[-1].count:
        raise ValueError(
            f"V has shape {vectors.shape}, but needs a row for each of the {sides[-1].count} of B"
        )
    out = np.zeros((sides[0].count, *vectors.shape[1:]), np.result_type(sides[0].result_dtype, vectors))
    with Job(max_memory, default_threads(kernel, n_threads), progress) as job:
        if out.size and vectors.size:
            columns, result = vectors.reshape(len(vectors), -1), out.reshape(len(out), -1)
            job.require(planner.product(sides[0], sides[-1], result.shape[1]), "the tiles of this product")
            settled = _settled(asked, sides, out.dtype == np.float32, job)
            multiply(settled, sides[0], sides[-1], columns, job, result, "kernel product")
    return out


def _settled(kernel: Kernel, sides: list[Rows], single: bool, job: Job) -> Kernel:
    if callable(kernel.function):
        return kernel
    kernel = settle(kernel, sides, [summarise(rows, job) for rows in sides], 0, job)
    if kernel.function == "linear":
        kernel = replace(kernel, centre=None, centre_columns=None)
    return kernel if single else kernel.in_double()
