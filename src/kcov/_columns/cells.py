"""The cells of each column in order, from which its quantiles, point masses and codes for missing are read.

Arrays here have one row for each column.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from .._typing import Array

REPEATED = 3  # equal cells that make a point mass
_KNOTS = 32  # of a broken line through a column's quantiles
_MOST_CODES = 4  # at either end of a column
_MANY_VALUES = 8  # distinct values, from which a column's spacing says what a gap is
# Gaps, in units of the span from a gap's inner side to the far quartile of the other values:
_APART = 0.6  # a blank saved as 0 lies this far from N(70, 10), and no tail of repeated values does
_CODE_GAP = 5  # as 9 from a flag, or 99 from a scale of 1 to 5
_WILD = 10
_HUGE = 1e150
USUAL_CODES = (10.0 ** np.arange(1, 10)[:, None] - [1, 2, 3]).ravel()  # 9, 8, 7, 99, 98 and so on


@dataclass(frozen=True, eq=False)
class Cells:
    """Each column's cells, ascending, with the missing ones last."""

    values: Array  # (columns, rows)
    order: Array  # the row that each came from

    @staticmethod
    def of(block: Array) -> "Cells":
        """The cells of a block of (rows, columns)."""
        columns = np.ascontiguousarray(block.T)
        # NumPy's fast sort takes no NaN, and a table holds no infinity.
        order = np.argsort(np.where(np.isnan(columns), np.inf, columns), axis=1)
        return Cells(np.take_along_axis(columns, order, axis=1), order.astype(np.min_scalar_type(len(block))))

    def of_columns(self, chosen: Array | slice) -> "Cells":
        every = np.arange(len(self.values))
        if np.array_equal(every[chosen], every):
            return self
        return Cells(self.values[chosen], self.order[chosen])

    def without(self, aside: Array) -> "Cells":
        """These cells, in which those of a mask have become missing."""
        if not (changed := np.flatnonzero(aside.any(axis=1))).size:
            return self
        values, order = np.where(aside, np.nan, self.values), self.order.copy()
        moved = np.argsort(np.isnan(values[changed]), axis=1, kind="stable")
        values[changed] = np.take_along_axis(values[changed], moved, axis=1)
        order[changed] = np.take_along_axis(order[changed], moved, axis=1)
        return Cells(values, order)

    def among(self, listed: Array) -> Array:
        """Whether each cell is one of the values listed for its column, (columns, rows). NaN pads a list."""
        found = np.zeros(self.values.shape, bool)
        for values in listed.T:
            columns = np.flatnonzero(~np.isnan(values))
            found[columns] |= self.values[columns] == values[columns, None]
        return found

    def count_of(self, value: Array | float) -> Array:
        """The number of cells that hold one value, or a value for each column, (columns,)."""
        return np.count_nonzero(self.values == np.reshape(value, (-1, 1)), axis=1)

    @cached_property
    def missing(self) -> Array:
        return np.isnan(self.values)

    @cached_property
    def counts(self) -> Array:
        """The number of cells that are not missing, (columns,)."""
        return self.values.shape[1] - np.count_nonzero(self.missing, axis=1)

    def at(self, positions: Array) -> Array:
        """The cells at positions, (columns, k), which are clipped to those that are not missing."""
        last = np.maximum(self.counts - 1, 0)[:, None]
        return np.take_along_axis(self.values, positions.clip(0, last), axis=1)

    def quantiles(self, *levels: float) -> Array:
        """The unweighted quantiles, (levels, columns). They are NaN for an empty column."""
        return self.at(np.rint(np.outer(self.counts - 1, levels)).astype(np.intp)).T

    @cached_property
    def whole(self) -> Array:
        """Whether a column holds only whole numbers, (columns,)."""
        return ~(np.abs(self.values - np.rint(self.values)) > 0).any(axis=1)

    @cached_property
    def _runs(self) -> tuple[Array, Array]:
        """The flat position of each run of equal cells, and each column's first run among them."""
        starts = np.ones(self.values.shape, bool)
        starts[:, 1:] = self.values[:, 1:] != self.values[:, :-1]
        positions = np.flatnonzero(np.append(starts, True))
        return positions, positions.searchsorted(self.values.shape[1] * np.arange(len(starts) + 1))

    @cached_property
    def distinct(self) -> Array:
        """The number of distinct values, (columns,)."""
        return np.diff(self._runs[1]) - (self.values.shape[1] - self.counts)

    def inwards(self, end: int, steps: Array) -> tuple[Array, Array]:
        """The distinct values so many steps from the low (0) or high (1) end, and their counts.

        Both are (columns, k), for steps of (k,) or (columns, k).
        """
        (positions, firsts), last = self._runs, np.maximum(self.distinct - 1, 0)[:, None]
        steps = np.minimum(steps, last)
        runs = firsts[:-1, None] + (last - steps if end else steps)
        return self.values.reshape(-1)[positions[runs]], positions[runs + 1] - positions[runs]

    def codes(self, wild: bool) -> Array:
        """The values that stand apart from the rest as codes for missing do, (columns, k), padded with NaN.

        With `wild`, so do a few slips that lie very far out.
        """
        found, taken = [], np.arange(1, _MOST_CODES + 1)
        left = self.distinct[:, None] - taken
        for end in (0, 1):
            values, counts = self.inwards(end, np.arange(_MOST_CODES + 1))
            quartile = self.inwards(end, taken + np.maximum(1, 3 * (left - 1) // 4))[0]
            gap, span = np.abs(np.diff(values)), np.abs(quartile - values[:, 1:])
            values, counts, far = values[:, :-1], counts[:, :-1].cumsum(axis=1), gap > _CODE_GAP * span
            mass = (left >= _MANY_VALUES) & (far | (gap > _APART * span) & (values % 1 == 0)) | far & (
                values % 1 == 0
            )
            # A value that most of the source has, such as the floor of a logarithm, is a measurement.
            mass &= (
                (taken == 1) & (counts >= REPEATED) & (2 * counts < self.counts[:, None] if wild else True)
            )
            usual = far & np.isin(np.abs(values), USUAL_CODES).cumprod(axis=1, dtype=bool)
            slips = (
                wild
                & (left >= _MANY_VALUES)
                & (gap > _WILD * span)
                & (counts <= 1 + self.counts[:, None] / 100)
            )
            most = (taken * ((mass | usual | slips) & (left > 1))).max(axis=1, initial=0)
            found.append(np.where(taken <= most[:, None], values, np.nan))
        return np.hstack(found)

    def has_spike_at_zero(self) -> Array:
        """Whether 0 is far commoner than the values beside it, (columns,)."""
        first, last = search(self.values, np.tile([0, 1e-300], (len(self.values), 1))).T
        beside = self.at(np.column_stack([first - 1, last]))
        counts = search(self.values, np.nextafter(beside, np.inf)) - search(self.values, beside)
        return last - first >= REPEATED * np.where(beside == 0, 1, counts).max(axis=1).clip(1)

    def are_ids(self) -> Array:
        """Whether whole numbers all differ, though so close that measurements would repeat, (columns,)."""
        found = (self.distinct == self.counts) & self.whole
        # Measurements tie half as often as they differ by one, so the odds of no tie are exp(-5).
        found[found] = np.count_nonzero(np.diff(self.values[found]) == 1, axis=1) >= 10
        return found

    def shares(self, weights: Array) -> Array:
        """Each cell's share of its column's weight, (columns, rows), from the weights of the rows."""
        shares = weights.take(self.order)
        shares[self.missing] = 0
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        return shares

    def knots(self, weights: Array) -> tuple[Array, Array]:
        """Weighted quantiles and their middle ranks, between 0 and 1, both (columns, knots).

        They are even on the normal scale, so the tails get as many as the middle.
        """
        ends = self.shares(weights).cumsum(axis=1)
        first = scipy.special.ndtri(0.5 / np.maximum(2, self.counts))
        knots = self.at(search(ends, scipy.special.ndtr(np.outer(first, np.linspace(1, -1, _KNOTS))) - 1e-9))
        ends = np.pad(ends, ((0, 0), (1, 0)))
        sides = (search(self.values, bound) for bound in (knots, np.nextafter(knots, np.inf)))
        ranks = sum(np.take_along_axis(ends, side, axis=1) for side in sides) / 2
        return np.nan_to_num(knots), np.clip(ranks, 1e-9, 1 - 1e-9)


def refuse_huge(cells: Cells) -> None:
    if (np.abs(cells.quantiles(0, 1)) > _HUGE).any():
        raise ValueError(f"a column has numbers beyond {_HUGE:g}, whose squares overflow: rescale the data")


def search(ascending: Array, wanted: Array) -> Array:
    """How many entries of each row of `ascending` lie below each of that row's `wanted`, (columns, k)."""
    count, length = ascending.shape
    flat, starts = ascending.reshape(-1), length * np.arange(count)[:, None]
    found = starts + np.zeros(wanted.shape, np.intp)
    while length > 1:
        half = length // 2
        found += half * (flat[half - 1 :].take(found) < wanted)
        length -= half
    return found + (flat.take(found) < wanted) - starts
