"""`integrate`, which takes the differences between batches out of their rows."""

from dataclasses import replace

import numpy as np

from .._batches.merging import merged
from .._inputs.labels import with_groups
from .._inputs.opening import open_tables
from .._inputs.rows import Rows
from .._runtime import checks
from .._typing import Data, Progress
from .settings import DEFAULT_MEMORY, job_for

_FEWEST_ROWS = 5  # of a batch


def integrate(
    X: Data,
    batches: Data,
    *,
    max_memory: int | str = DEFAULT_MEMORY,
    n_threads: int | None = None,
    random_state: int | np.random.Generator | None = 0,
    progress: Progress = False,
    device: object = None,
) -> Data:
    """The rows with the differences between their batches taken out, as an array of shape (rows, columns).

    It needs no labels and no reference batch. All batches are clustered together, and each is moved and
    stretched to match the others within the clusters that they share. So a type of row that one batch alone
    has stays apart, and a batch of one type is not spread over the others.

    Parameters
    ----------
    X : rows of shape (rows, columns)
        Columns in comparable units, such as principal components. The result keeps their order and units.
        A missing cell is filled from its row's clusters. A column of text or categories gives way to an
        indicator for each level, after the numeric columns.
    batches : array of shape (rows,)
        The name of each row's batch. A batch needs at least 5 rows.
    max_memory, n_threads, random_state, progress, device
        As for the models. The result is float32 if `X` is, and lazy if `X` is a Dask array.

    References
    ----------
    Korsunsky et al. (2019)
        Fast, sensitive and accurate integration of single-cell data with Harmony. Nature Methods 16.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> batches = np.repeat([0, 1], 500)
    >>> X = np.random.default_rng(0).normal(size=(1000, 10)) + 3 * batches[:, None]
    >>> Z = kcov.integrate(X, batches)
    >>> Z.shape, bool(abs(Z[:500].mean() - Z[500:].mean()) < 0.1)
    ((1000, 10), True)
    """
    (rows,), seed = open_tables({"X": X}, "linear"), checks.seed(random_state)
    job = job_for("linear", [rows], device, max_memory, n_threads, progress)
    rows, count = _in_batches(replace(rows, layout=replace(rows.layout, storage="dense")), batches)
    with job:
        return merged(rows, count, seed, job)


def _in_batches(rows: Rows, batches: Data) -> tuple[Rows, int]:
    """The rows with their batches as `groups`, and the number of those."""
    if not rows.count:
        raise ValueError(f"{rows.name} has no rows")
    names, rows = with_groups(rows, batches, "batches")
    sizes = np.bincount(np.asarray(rows.groups))
    if len(small := np.flatnonzero(sizes < _FEWEST_ROWS)):
        listed = ", ".join(
            f"{name!r} has {size}"
            for name, size in zip(names[small[:5]].tolist(), sizes[small], strict=False)
        )
        raise ValueError(
            f"a batch with fewer than {_FEWEST_ROWS} rows is too small to correct, and {listed}"
            f"{f' ({len(small)} such batches in all)' * (len(small) > 5)}: "
            "leave such rows out, or join them to a like batch"
        )
    return rows, len(names)
