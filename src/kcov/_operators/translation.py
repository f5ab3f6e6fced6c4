"""Moving the source onto the target's mean before any kernel sees it, for when they lie far apart."""

from dataclasses import replace

import numpy as np

from .._rows.rows import Rows
from .._typing import Array
from .summary import Summary


def moved_onto(source: Rows, origin: Summary, destination: Summary) -> Rows:
    """Sparse rows move only in the columns that differ most, so that they stay sparse."""
    gap: Array = destination.mean - origin.mean
    columns = np.arange(len(gap))
    if source.layout.storage == "sparse":
        most = max(64, 2 * int(max(origin.entries, destination.entries)))
        columns = np.sort(np.argsort(-np.abs(gap), kind="stable")[:most])
    return replace(source, translation=np.array([columns, gap[columns]]))
