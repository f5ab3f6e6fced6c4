"""Moving the source onto the target's mean before any kernel sees it, for when they lie far apart."""

from dataclasses import replace

import numpy as np

from .._rows.rows import Rows
from .._typing import Array
from .summary import Located, Summary, mean_gap


def moved_onto(source: Rows, origin: Summary, destination: Located) -> Rows:
    """Sparse rows move only in the columns that differ most, so that they stay sparse."""
    gap, columns = mean_gap(origin, destination)
    if source.layout.storage == "sparse":
        most = max(64, 2 * int(max(origin.entries, getattr(destination, "entries", 0))))
        moved = _largest(gap, most)
    else:
        moved = np.arange(len(gap))
    return replace(source, translation=np.array([moved if columns is None else columns[moved], gap[moved]]))


def _largest(values: Array, count: int) -> Array:
    """The ascending places of the largest in size. In pieces, as there may be millions."""
    kept = np.empty(0, np.intp)
    for start in range(0, len(values), 2**14):
        places = np.append(kept, start + np.flatnonzero(values[start : start + 2**14]))
        kept = np.sort(places[np.argsort(-np.abs(values[places]), kind="stable")[:count]])
    return kept
