"""Three accounts of how domains differ, column by column, and how far the target lies from the sources."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from ..._linalg.lapack import all_pairs
from ..._rows.rows import Rows
from ..._runtime.needs import Need
from ..._runtime.resources import Job
from ..._runtime.tiling import Walk
from ..._typing import Array
from .. import on_device
from ..column_map import FEW_ROWS, ColumnMap, block_of, matching_scales

CORRECTIONS = ("none", "centre", "standardise")
PURE = np.eye(len(CORRECTIONS))  # the weights of each alone
_LEAST_SOURCE = 5  # the mean of fewer rows is mostly those rows' own signal
_NOISE_FLOOR = 0.03  # of the mean variance, so that no offset counts as infinitely far


@dataclass(frozen=True, eq=False)
class ColumnSums:
    """For each domain, weighted sums about a common origin."""

    weight: Array
    squared_weight: Array
    first: Array
    second: Array

    def __add__(self, other: "ColumnSums") -> "ColumnSums":
        return ColumnSums(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


def column_sums(centred: ColumnMap, rows: Rows, domains: int, own: int, job: Job) -> ColumnSums:
    """Over all rows under the map. Rows with no groups belong to the domain `own`."""
    if not centred.added:
        weights = np.ones(rows.count) if rows.weights is None else rows.weights
        places = np.full(rows.count, own) if rows.groups is None else rows.groups
        totals = (np.bincount(places, weights**power, domains) for power in (1, 2))
        return ColumnSums(*totals, *np.zeros((2, domains, 0)))
    return centred.on(rows).reduce(partial(_sum_columns, centred.columns, domains, own), job)


def _sum_columns(columns: Array, domains: int, own: int, rows: Rows, job: Job) -> ColumnSums:
    totals = [np.zeros(domains), np.zeros(domains), *np.zeros((2, domains, len(columns)))]
    tiling = Walk(rows, fixed=Need(column_sums=64 * domains * len(columns))).plan(job, 0, share=0.5)
    if job.device is not None and rows.count:
        return ColumnSums(*on_device.sum_columns(domains, own, rows, job))
    size = tiling.chunk
    for start in range(0, rows.count, size):
        values = block_of(tiling.rows.read(start, start + size), columns)
        count, groups = len(values), rows.groups_of(start, start + size)
        weights = np.ones(count) if rows.weights is None else rows.weights[start : start + size]
        places = np.full(count, own) if groups is None else groups
        summing = sp.csc_array((weights, places, np.arange(count + 1)), shape=(domains, count))
        for total, terms in zip(totals, (np.ones(count), weights, values, values**2), strict=True):
            total += summing @ terms
        job.report(f"columns of {rows.name}", start + count, rows.count)
    return ColumnSums(*totals)


class Corrections:
    """Maps that take each domain to the pooled sources' means and variances, in the data's own units."""

    def __init__(self, plain: ColumnMap, origin: Array, sums: ColumnSums, counted: Array) -> None:
        weight = np.where(sums.weight > 0, sums.weight, 1)[:, None]
        means = sums.first / weight
        variances = np.maximum(sums.second / weight - means**2, 0)
        sizes = sums.weight**2 / np.where(sums.weight > 0, sums.squared_weight, 1)
        shares = sums.weight[:-1] * counted / (sums.weight[:-1] @ counted)
        middle, typical = shares @ means[:-1], shares @ variances[:-1]

        shares = np.append(shares * (sizes[:-1] @ counted), sizes[-1])
        shares /= shares.sum()
        within, between = shares @ variances, shares @ (means - shares @ means) ** 2
        self.varies: Array = within > 1e-12 * between  # a column such as the year only names its domain
        spread = np.sqrt(np.where(self.varies, within, between))  # so that no offset mutes a column
        self.spread: Array = np.where(spread > 1e-15 * np.abs(origin), spread, np.inf)
        self.centre: Array = origin + middle

        self._scales = matching_scales(variances, typical, within, sizes)
        self._plain, self._means, self._gaps = plain, origin + means, middle - means
        too_few = np.append(sizes[:-1] < _LEAST_SOURCE, False)
        self._gaps[too_few], self._scales[too_few] = 0, 1

    def blend(self, weights: Array) -> ColumnMap:
        """The map that goes each correction's way by its weight, which may differ from domain to domain."""
        scale = self._scales ** weights[..., 2, None]
        shift = self._means * (1 - scale) + (1 - weights[..., 0, None]) * self._gaps
        return ColumnMap(self._plain.columns, scale, shift, self._plain.bulk)

    def target_offset(self) -> float:
        """The root mean square over the columns, in deviations."""
        return float(np.sqrt(np.mean((self._gaps[-1] / self.spread) ** 2)))


def remoteness(points: Array, shares: list[Array], width: int) -> float:
    """The squared offset between the source's points and the target's after them, per direction of variance.

    It is in those directions' variances, so an offset along which the rows spread anyway counts for little.
    """
    parts = np.split(points, [len(shares[0])])
    means, sizes = (
        [own @ part for own, part in zip(shares, parts, strict=True)],
        [1 / (s @ s) for s in shares],
    )
    belief = sizes[1] / (sizes[1] + FEW_ROWS) / 2
    centred = np.vstack([parts[0] - means[0], parts[1] - means[1]])
    centred *= np.sqrt(np.append(shares[0] * (1 - belief), shares[1] * belief))[:, None]
    if not centred.any():
        return 0.0
    variances, axes = all_pairs(centred.T @ centred)
    floored = np.maximum(variances, 0) + _NOISE_FLOOR * variances.sum() / width
    distance = np.sum((axes @ (means[1] - means[0])) ** 2 / floored) / np.sum(variances / floored)
    return max(0.0, float(distance) - 2 / sizes[0] - 2 / sizes[1])  # less what sampling gives
