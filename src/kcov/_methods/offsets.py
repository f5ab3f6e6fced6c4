"""Centring: moving a source's mean onto the target's, since a kernel of distances distorts a far source."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from .._inputs import chunks
from .._inputs.rows import Layout, Rows, call_beside
from .._operators.kernels import Kernel
from .._operators.summary import Summary, mean_gap, most_moved, moved_onto, squared_gap
from .._operators.validation import require_two_rows
from .._runtime.errors import warn
from .._runtime.memory import MemoryEstimate
from .._runtime.records import stored_as
from .._runtime.resources import Job
from .._runtime.tiling import ChunkPlan
from .._solvers.choice import least_room, require_room
from .._solvers.request import Request
from .._typing import Array
from .recipe import Recipe

# Limits on the squared gap between the domains' means, as a share of the pooled variance.
_MIRRORED = 1.0  # beyond this, the aligned source can come out as a mirror image of the target
_BENT = 0.1  # beyond this, an offset along the line between two classes costs over 3 points of accuracy
_LIKE_VARIANCES = 1.35  # the ratio of total variances up to which a shift passes for a plain offset
_HARMLESS = _BENT / 5  # the gap that centring may leave, to keep sparse rows sparse
_COUNTED_ROWS = 256  # on which the entries that are not zero are counted

STAYS_SPARSE = "sparse rows move in only some of their columns. Pass dense rows, or the linear kernel"


@stored_as("Place")
@dataclass(frozen=True, eq=False)
class Place:
    """The mean and the total variance of a domain's rows, before any kernel sees them."""

    mean: Array
    variance: float
    count: int
    columns: Array | None = None  # those that `mean` covers, if not all

    @staticmethod
    def of(rows: Rows, summary: Summary) -> "Place":
        return Place(summary.mean, summary.variance, rows.weighted_count, summary.columns)

    def pooled(self, other: "Place", share: float) -> "Place":
        """The mean and variance of the dense rows of both, where `other` has a `share` of the weight."""
        gap = other.mean - self.mean
        within = self.variance + share * (other.variance - self.variance)
        between = share * (1 - share) * float(gap @ gap)
        return Place(self.mean + share * gap, within + between, self.count + other.count)


def centres_by_default(kernel: object) -> bool:
    """Whether `center=None` moves rows. Callables and "chi2" need them unmoved; "linear" gains nothing."""
    return not callable(kernel) and kernel not in ("chi2", "linear")


def require_movable(kernel: Kernel, layout: Layout) -> None:
    if layout.storage == "samples" or kernel.function == "chi2":
        cause = (
            "these samples are not numbers"
            if callable(kernel.function)
            else '"chi2" allows no negative value'
        )
        raise ValueError(f"center=True moves the source's rows, but {cause}")


def most_added(recipe: Recipe, layout: Layout, entries: float) -> int:
    """The most entries that centring adds to a row, where the fullest domain stores `entries` a row."""
    return min(layout.width, most_moved(entries)) if recipe.center and layout.storage == "sparse" else 0


def require_room_to_centre(request: Request, recipe: Recipe, beside: MemoryEstimate | None = None) -> None:
    """Refuse a fit that is over the budget. The quoted one allows for the entries that centring may add."""
    for rows in request.domains:
        require_two_rows(rows)
    entries = max(rows.entries(rows.count) / rows.count for rows in request.domains)
    added = most_added(recipe, request.target.layout, entries)
    if added and (least_room(request) + (beside or MemoryEstimate())).size > request.job.spare:
        moved = [
            replace(rows, translation=np.zeros((2, added))) for rows in request.sources or request.domains
        ]
        request = replace(request, domains=moved + request.domains[len(moved) :])
    require_room([request], beside=beside)


def centred(recipe: Recipe, job: Job, rows: Rows, origin: Summary, target: Summary | Place) -> Rows:
    """`rows` with the translation that takes their mean, `origin`'s, to the target's.

    Moving text in full would fill in its zeros, for three times the work and no gain. So with `keep_zeros`,
    rows that are mostly zeros move only until the gap is harmless, whatever their container.
    """
    differing = np.count_nonzero(mean_gap(origin, target)[0]) if recipe.keep_zeros else 0
    if differing <= most_moved(0):
        return moved_onto(rows, origin, target)
    if differing <= most_moved(call_beside([rows.sample(_COUNTED_ROWS, 0)], _mean_nonzeros, job)):
        return moved_onto(rows, origin, target)
    noise = origin.variance / max(origin.weight, rows.weighted_count)
    return moved_onto(rows, origin, target, _HARMLESS * min(origin.variance, target.variance) + 4 * noise)


def _mean_nonzeros(rows: Rows, *, job: Job) -> float:
    parts = ChunkPlan(rows).tiling(job, 0).chunks()
    return sum(np.count_nonzero(part.data if chunks.is_sparse(part) else part) for part in parts) / rows.count


def warn_if_apart(
    sources: Mapping[str, Place], target: Place, kernel: Kernel, recipe: Recipe, why: str
) -> None:
    """Warn of a source that centring has left far from the target. `why` is the reason to give."""
    if not (
        recipe.center and recipe.default_gamma and kernel.function in ("rbf", "laplacian", "exponential")
    ):
        return
    gaps = {name: _harmful_gap(source, target) for name, source in sources.items()}
    if any(gaps.values()):
        name = max(gaps, key=gaps.__getitem__)
        warn(
            f"{name} still lies {gaps[name]:.2g} deviations from the target, where this kernel bends or "
            f"mirrors a source: {why}"
        )


def _harmful_gap(source: Place, target: Place) -> float:
    """The gap between the means in units of the rows' deviation, or 0 if it is harmless or within noise."""
    low, high = sorted([source.variance, target.variance])
    noise = source.variance / source.count + target.variance / target.count
    gap, within = squared_gap(source, target), (low + high) / 2
    limit = (_BENT if high <= _LIKE_VARIANCES * low else _MIRRORED) * (within + gap / 4)
    return math.sqrt(gap / within) if within and gap > max(limit, 8 * noise) else 0.0
