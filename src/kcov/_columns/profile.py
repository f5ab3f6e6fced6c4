"""What the source's sample shows of each column: its type, codes and range, and the views of the columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from .._inputs import chunks
from .._inputs.rows import Layout, Rows
from .._operators.kernels import Kernel
from .._runtime.records import stored_as
from .._typing import Array, Chunk
from .cells import REPEATED, Cells, refuse_huge
from .steps import Affine, Blank, Clip, Encode, Interpolation, Steps, block_of, through, within

_NARROW = 256  # rows of up to this many columns count as dense, whatever their zeros
_MOSTLY_ZERO = 0.9  # the share of zeros above which wider rows count as sparse
MOST_INDICATORS = 256  # of levels in a view, over all the columns; a rarer level counts as unknown
_CONSTANT_FROM = 50  # cells: a column in which all but one of them are equal counts as constant
_TAIL = 500  # one row in this many is trimmed from either end of a column's range
_BOUND_RANGES = 10  # in trimmed ranges: how far a prediction goes on before it levels off
_NONE = np.empty(0, np.intp)


def has_columns(kernel: Kernel) -> bool:
    """Whether the kernel takes any numbers, so that columns can be moved and encoded."""
    return not callable(kernel.function) and kernel.function != "chi2"


def is_mostly_zero(domains: list[Rows]) -> bool:
    """Whether the rows are wide and sparse, as text is, whatever their container."""
    if (width := domains[0].layout.width) <= _NARROW or domains[0].layout.categories:
        return False
    probes = [rows.distinct_sample(max(16, 2**18 // width), 0).local() for rows in domains]
    values = [rows.read(0, rows.count) for rows in probes]
    filled = sum(np.count_nonzero(part.data if chunks.is_sparse(part) else part) for part in values)
    return bool(filled < (1 - _MOSTLY_ZERO) * width * sum(rows.count for rows in probes))


@stored_as("Profile")
@dataclass(frozen=True, eq=False)
class Profile:
    """The source's columns. Rows go through `clean`, any correction, `bounded`, and then a view."""

    numeric: Array  # those that a view may scale; of mostly zero rows, only the ones that most rows fill
    movable: Array  # those of them that a correction may move: no flag, whose two values are labels
    ids: Array  # those that name or count the rows, which every view leaves out
    means: Array  # of the numeric columns
    deviations: Array
    complete: bool = False  # whether no other column carries numbers
    unit: float = 1.0  # a standardised column's deviation: beside sparse columns, their typical entry
    clean: tuple[Blank, ...] = ()  # codes for missing become NaN
    bounded: Steps = ()  # far cells level off
    confined: tuple[Clip, ...] = ()  # they level off at the source's range, beyond which a kernel turns back
    ranks: Steps = ()
    encode: Encode | None = None  # the last step of every view

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")  # a code may be the largest float
    def of(
        kernel: Kernel, sample: Rows, row_numbers: Array, sparse: bool, measured: Array | None = None
    ) -> "Profile":
        """The profile of a sample in memory. `row_numbers` are the indices of its rows in the domain.

        The `measured` columns are no ids, whatever they look like.
        """
        if not has_columns(kernel):
            return Profile(_NONE, _NONE, _NONE, np.empty(0), np.empty(0))
        layout, shares = sample.layout, sample.shares()
        used = _filled_columns(sample.data) if sparse else np.arange(layout.width)
        used = np.setdiff1d(used, layout.left_out).astype(np.intp)
        categorical = np.intersect1d(used, categorical_columns(layout))
        numbers = np.setdiff1d(used, categorical)
        cells = Cells.of(block_of(sample.data, numbers))
        ids = cells.are_ids() | _are_counters(cells, row_numbers)
        ids &= ~np.isin(numbers, _NONE if measured is None else measured)
        ids &= sparse or np.count_nonzero(~ids) + len(categorical) > 0  # all that there is must be meant
        kept = ~ids & (cells.counts > 0)
        numeric, cells = numbers[kept], cells.of_columns(kept)

        codes = cells.codes(wild=True)
        codes[sparse & (codes == 0)] = np.nan  # sparse rows get no indicator that would keep its meaning
        cells, clean = cells.without(cells.among(codes)), Blank.of(numeric, codes)
        refuse_huge(cells)
        bounded, confined = _bounds(numeric, cells)
        means, deviations = moments(block_of(through((*clean, confined), sample.data), numeric), shares)
        knots, ranks = cells.knots(shares)

        unlabelled = np.isnan(block_of(sample.data, categorical)).sum(axis=0) >= REPEATED
        gaps = np.union1d(numeric[sample.count - cells.counts >= REPEATED], categorical[unlabelled])
        owners, levels = commonest_levels(sample, MOST_INDICATORS)
        dropped = np.setdiff1d(used, numeric)
        return Profile(
            numeric=numeric,
            movable=numeric[cells.distinct > 2],
            ids=numbers[ids],
            means=means,
            deviations=deviations,
            complete=not sparse,
            unit=_typical_entry(sample.data, used) if sparse else 1.0,
            clean=clean,
            bounded=(bounded,),
            confined=(confined,),
            ranks=(Interpolation(numeric, knots, scipy.special.ndtri(ranks)),),
            encode=Encode(owners, levels, _NONE if sparse else gaps, _NONE, np.empty(0), dropped),
        )

    @property
    def codes(self) -> Array:
        """The source's codes for missing in each numeric column, (numeric columns, k), padded with NaN."""
        codes = np.empty((len(self.numeric), 0))
        for step in self.clean:
            codes = np.full((len(self.numeric), len(step.codes)), np.nan)
            codes[self.numeric.searchsorted(step.columns)] = step.codes.T
        return codes

    @property
    def range(self) -> Array:
        """The lowest and the highest ordinary value of each numeric column, (2, numeric columns)."""
        return np.array([self.confined[0].low, self.confined[0].high])

    @cached_property
    def raw(self) -> Steps:
        """The view that leaves the columns in their units."""
        return () if self.encode is None else (replace(self.encode, filled=self.numeric, fill=self.means),)

    @cached_property
    def standardised(self) -> Steps:
        """The view in deviations, or beside sparse columns in units of their typical entry."""
        if self.encode is None or not len(self.numeric):
            return self.raw
        scale = self.unit / np.where(self.deviations > 0, self.deviations, np.inf)
        return Affine.of(self.numeric, scale, -self.means * scale), self.encode

    @cached_property
    def ranked(self) -> Steps:
        """The view as normal quantiles of the ranks in the source, which removes units and tails."""
        return () if self.encode is None else (*self.ranks, self.encode)

    def fits(self, layout: Layout) -> bool:
        shaped = self.means.shape == self.deviations.shape == self.numeric.shape
        if not shaped or self.numeric.ndim != 1 or not np.isin(self.movable, self.numeric).all():
            return False
        return within(self.clean + self.bounded + self.confined + self.ranks + self.raw, layout.width)


def categorical_columns(layout: Layout) -> Array:
    """The indices of the columns that hold levels, (columns,)."""
    return np.flatnonzero([levels is not None for levels in layout.categories])


def commonest_levels(sample: Rows, most: int) -> tuple[Array, Array]:
    """The columns and the codes of the `most` commonest levels of a sample, in order, both (levels,)."""
    columns = np.setdiff1d(categorical_columns(sample.layout), sample.layout.left_out).astype(np.intp)
    codes = block_of(sample.data, columns)
    stride = int(np.fmax.reduce(codes, axis=None, initial=0)) + 1
    pairs, counts = np.unique((codes + stride * columns)[codes >= 0].astype(np.intp), return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:most]
    owners, levels = np.divmod(np.sort(pairs[commonest[counts[commonest] >= REPEATED]]), stride)
    return owners, levels.astype(float)


def moments(block: Array, weights: Array) -> tuple[Array, Array]:
    """The means and the deviations of the cells that are not missing, both (columns,)."""
    missing = np.isnan(block)
    totals = np.maximum(weights @ ~missing, 1e-300)
    means = weights @ np.where(missing, 0, block) / totals
    deviations = np.sqrt(weights @ np.where(missing, 0, block - means) ** 2 / totals)
    return means, np.where(deviations > 1e-14 * np.abs(means), deviations, 0)


def _are_counters(cells: Cells, row_numbers: Array) -> Array:
    """Whether whole numbers rise by even steps with the row's number, (columns,)."""
    found = (cells.distinct == len(row_numbers)) & (len(row_numbers) > 10) & cells.whole
    steps = np.diff(row_numbers[cells.order[found]]) / np.diff(cells.values[found])
    found[found] = np.isclose(steps, steps[:, :1], atol=0).all(axis=1)
    return found


def _bounds(columns: Array, cells: Cells) -> tuple[Clip, Clip]:
    """The steps that stop cells far beyond each column's trimmed range, and at its whole range."""
    tail = np.minimum(1 + cells.counts // _TAIL, (cells.counts - 1) // 2)
    low, high = cells.at(np.column_stack([tail, cells.counts - 1 - tail])).T
    # Nothing can be learnt from the one odd cell of a constant column, and it may be wild.
    one = tail.clip(max=1)
    second, last_but_one = cells.at(np.column_stack([one, cells.counts - 1 - one])).T
    constant = (second == last_but_one) & (cells.counts >= _CONSTANT_FROM)
    least, most = np.where(constant, second, cells.quantiles(0, 1))
    # A rare event's trimmed range is empty.
    reach = _BOUND_RANGES * np.where(high > low, high - low, most - least)
    flags = cells.distinct <= 2
    low, high = np.where(flags, least, low - reach), np.where(flags, most, high + reach)
    return Clip(columns, low, high), Clip(columns, np.maximum(least, low), np.minimum(most, high))


def _filled_columns(chunk: Chunk) -> Array:
    """The indices of the columns that are nonzero in most rows."""
    nonzero = chunk.indices[chunk.data != 0] if chunks.is_sparse(chunk) else np.nonzero(chunk)[1]
    columns, counts = np.unique(nonzero, return_counts=True)
    return columns[2 * counts > chunk.shape[0]]


def _typical_entry(chunk: Chunk, beside: Array) -> float:
    """The median size of the nonzero entries outside the columns `beside`."""
    others = (
        chunk.data[~np.isin(chunk.indices, beside)]
        if chunks.is_sparse(chunk)
        else np.delete(chunk, beside, 1)
    )
    sizes = np.abs(others[np.abs(others) > 0])
    return float(np.median(sizes)) if sizes.size else 1.0
