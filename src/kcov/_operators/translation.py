"""Moving the source onto the target's mean before any kernel sees it, by a translation of its rows."""

from dataclasses import replace

import numpy as np

from .._inputs.rows import Rows
from .._typing import Array
from .summary import Located, Summary, mean_gap


def moved_onto(source: Rows, origin: Summary, destination: Located, slack: float = 0.0) -> Rows:
    """`source` with the translation that leaves a squared gap of `slack` between the means.

    Sparse rows move only in the columns that differ most, so that they stay sparse.
    """
    gap, columns = mean_gap(origin, destination)
    if sparse := source.layout.storage == "sparse":
        moved = _largest(gap, most_moved(max(origin.entries, getattr(destination, "entries", 0))))
    else:
        moved = np.arange(len(gap))
    amounts = gap[moved]
    if slack:
        amounts = _soft_thresholded(amounts, float(gap @ gap), slack)
        if not amounts.any():
            return source
        moved, amounts = (moved[amounts != 0], amounts[amounts != 0]) if sparse else (moved, amounts)
    return replace(source, translation=np.array([moved if columns is None else columns[moved], amounts]))


def most_moved(entries: float) -> int:
    """The number of columns in which sparse rows of so many entries may move."""
    return max(64, 2 * int(entries))


def _soft_thresholded(gaps: Array, total: float, slack: float) -> Array:
    """The shortest move in the 1-norm that takes a squared gap from `total` down to `slack`."""
    if total <= slack or not len(gaps):
        return np.zeros_like(gaps)
    rests = total - np.sort(gaps**2)[::-1].cumsum()
    threshold = np.sqrt(((slack - rests) / np.arange(1, len(gaps) + 1)).max(initial=0))
    return gaps - gaps.clip(-threshold, threshold)


def _largest(values: Array, count: int) -> Array:
    """The ascending indices of the values of largest magnitude, found in pieces as there may be millions."""
    kept = np.empty(0, np.intp)
    for start in range(0, len(values), 2**14):
        indices = np.append(kept, start + np.flatnonzero(values[start : start + 2**14]))
        kept = np.sort(indices[np.argsort(-np.abs(values[indices]), kind="stable")[:count]])
    return kept
