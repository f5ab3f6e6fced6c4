"""Kernel matrices and their products, for callers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from .._inputs import foreign, tensors
from .._inputs.labels import warn_if_reordered
from .._inputs.opening import open_together, open_vectors
from .._inputs.rows import Rows
from .._operators.bandwidth import checked_kernel, resolve, summary_for
from .._operators.kernels import Kernel
from .._operators.outputs import prepare_out
from .._operators.products import fill_matrix, multiply
from .._runtime import planner
from .._runtime.memory import MemoryEstimate, together
from .._runtime.resources import Job
from .._typing import Data, KernelFunction, Progress
from .settings import DEFAULT_MEMORY, job_for


def kernel_matrix(
    A: Data,
    B: Data | None = None,
    kernel: str | KernelFunction = "rbf",
    *,
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 1.0,
    out: Data | None = None,
    max_memory: int | str = DEFAULT_MEMORY,
    n_threads: int | None = None,
    progress: Progress = False,
    device: object = None,
) -> Data:
    """The kernel matrix k(A, B), of shape (rows of A, rows of B).

    Parameters
    ----------
    A, B : rows of shape (rows, features)
        ``B=None`` means `A`, and gives an exactly symmetric result for half the work.
    kernel, gamma, degree, coef0, max_memory, n_threads, progress, device
        As for `kcov.KOT`. ``gamma=None`` is taken from the pooled rows.
    out : ndarray or tensor, optional
        Receives the result. It may be a memory map.

    References
    ----------
    Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2006, chapter 4.

    Examples
    --------
    >>> import kcov
    >>> kcov.kernel_matrix([[0, 0], [1, 0]], [[0, 0], [1, 0], [1, 1]], gamma=1).round(3)
    array([[1.   , 0.368, 0.135],
           [0.368, 1.   , 0.368]])
    """
    asked = checked_kernel(kernel, gamma, degree, coef0)
    opened = open_together({"A": A} if B is None else {"A": A, "B": B}, kernel)
    shape, device_name = (opened[0].count, opened[-1].count), opened[0].device_name or opened[-1].device_name
    job = job_for(kernel, opened, device, max_memory, n_threads, progress)
    with job, _at_hand(opened, planner.product(opened[0], opened[-1], 0), job) as sides:
        job.require(planner.product(sides[0], sides[-1], 0), "the tiles of this matrix")
        if out is None:
            result = tensors.blank(shape, sides[0].result_dtype, device_name, job)
        elif isinstance(out, np.ndarray) or foreign.is_tensor(out):
            result = prepare_out(out, shape, sides, job)
        else:
            raise ValueError(
                f"out must be a NumPy array, memory map or tensor, but is a {type(out).__name__}"
            )
        if all(shape):
            resolved = _resolved(asked, sides, result.itemsize == 4, job)
            fill_matrix(resolved, sides[0], None if B is None else sides[1], job, result)
    return tensors.delivered(result, device_name) if out is None else out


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
    device: object = None,
) -> Data:
    """The product ``k(A, B) @ V``, of shape (rows of A,) or (rows of A, columns) like `V`.

    It is summed tile by tile, so k(A, B) is never held.

    Parameters
    ----------
    A, B : rows of shape (rows, features)
        ``B=None`` means `A`.
    V : array of shape (rows of B,) or (rows of B, columns)
        The result is float32 if `A`, `B` and `V` all are.
    kernel, gamma, degree, coef0, max_memory, n_threads, progress, device
        As for `kcov.KOT`. ``gamma=None`` is taken from the pooled rows.

    References
    ----------
    Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2006, chapter 4.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> A, B, V = np.random.default_rng(0).normal(size=(3, 100, 4))
    >>> product = kcov.kernel_matmul(A[:10], B, V, gamma=0.5)
    >>> product.shape, np.allclose(product, kcov.kernel_matrix(A[:10], B, gamma=0.5) @ V)
    ((10, 4), True)
    """
    asked = checked_kernel(kernel, gamma, degree, coef0)
    opened = open_together({"A": A} if B is None else {"A": A, "B": B}, kernel)
    table, shape = open_vectors(V, "V")
    if table.count != opened[-1].count:
        raise ValueError(f"V has shape {shape}, but needs a row for each of the {opened[-1].count} of B")
    warn_if_reordered(V, opened[-1], "V")
    shape, dtype = (opened[0].count, *shape[1:]), np.result_type(opened[0].result_dtype, table.result_dtype)
    job = job_for(kernel, [*opened, table], device, max_memory, n_threads, progress)
    device_name = opened[0].device_name or opened[-1].device_name or table.device_name
    if not (all(shape) and table.count):
        return tensors.delivered(np.zeros(shape, dtype), device_name)
    tiles = planner.product(opened[0], opened[-1], table.layout.width)
    with job, _at_hand([*opened, table], tiles, job) as (*sides, vectors):
        job.require(planner.product(sides[0], sides[-1], table.layout.width), "the tiles of this product")
        out = tensors.blank((shape[0], table.layout.width), dtype, device_name, job)
        out[...] = 0
        resolved = _resolved(asked, sides, dtype == np.float32, job)
        multiply(resolved, sides[0], sides[-1], vectors, job, out, "kernel product")
    return tensors.delivered(out.reshape(shape), device_name)


@contextmanager
def _at_hand(arguments: list[Rows], tiles: MemoryEstimate, job: Job) -> Iterator[list[Rows]]:
    """The arguments as local rows: a Dask array computed once if it is small, else block by block."""
    copies = together(planner.copy_of(rows) for rows in arguments if rows.is_remote)
    if copies.size <= (job.spare - tiles.size) // 8:
        with job.holding(copies):
            yield [rows.local() for rows in arguments]
    else:
        yield [rows.streamed() for rows in arguments]


def _resolved(kernel: Kernel, sides: list[Rows], single: bool, job: Job) -> Kernel:
    if callable(kernel.function):
        return kernel
    kernel = resolve(kernel, sides, [summary_for(kernel, rows, job) for rows in sides], 0, job)
    if kernel.function == "linear":
        kernel = replace(kernel, centre=None, centre_columns=None)
    return kernel if single else kernel.in_double()
