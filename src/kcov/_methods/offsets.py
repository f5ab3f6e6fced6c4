"""Domains that lie apart, which a kernel of distances folds or mirrors instead of moving."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from .._operators.kernels import Kernel
from .._operators.summary import Summary, squared_gap
from .._rows.rows import Layout, Rows
from .._runtime.errors import warn
from .._typing import Array

# Squared gaps between the means, over the pooled variance. Past the first, the kernel mirrors the source.
# Past the second, a plain offset along the line between two classes costs over 3 points of accuracy.
_MIRRORED, _BENT = 1.0, 0.1
_ALIKE = 1.35  # the ratio of total variances up to which a shift passes for a plain offset


@dataclass(frozen=True, eq=False)
class Place:
    """Where a domain's rows lie before any kernel sees them."""

    mean: Array
    variance: float
    count: int
    columns: Array | None = None  # see Located

    @staticmethod
    def of(rows: Rows, summary: Summary) -> "Place":
        return Place(summary.mean, summary.variance, rows.weighted_count, summary.columns)


def require_movable(kernel: Kernel, layout: Layout) -> None:
    if layout.storage == "samples" or kernel.function == "chi2":
        cause = (
            "these samples are not numbers"
            if callable(kernel.function)
            else '"chi2" allows no negative value'
        )
        raise ValueError(f"center=True moves the source's rows, but {cause}")


def warn_if_apart(sources: Mapping[str, Place], target: Place) -> None:
    """For the default bandwidth of the RBF, Laplacian and exponential kernels."""
    gaps = {name: _harmful_gap(source, target) for name, source in sources.items()}
    if any(gaps.values()):
        name = max(gaps, key=gaps.__getitem__)
        warn(
            f"{name} lies {gaps[name]:.2g} times the rows' spread from the target, where this kernel bends "
            'or mirrors a source. Pass center=True to move it onto the target first, or kernel="linear"'
        )


def _harmful_gap(source: Place, target: Place) -> float:
    low, high = sorted([source.variance, target.variance])
    noise = source.variance / source.count + target.variance / target.count
    gap, within = squared_gap(source, target), (low + high) / 2
    limit = (_BENT if high <= _ALIKE * low else _MIRRORED) * (within + gap / 4)
    return math.sqrt(gap / within) if within and gap > max(limit, 8 * noise) else 0.0
