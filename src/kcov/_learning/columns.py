"""Each column's type, and the views of the columns from which a learner chooses."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from .._adapting.report import ColumnNote
from .._columns.steps import Affine, Encode, Interpolation, Steps, Winsorise, block_of, through
from .._inputs import chunks
from .._inputs.rows import Rows
from .._operators.kernels import Kernel
from .._typing import Array, Chunk
from .corrections import ColumnMoments, quantile_knots

_NARROW = 256  # rows of up to this many columns count as dense, whatever their zeros
_MOSTLY_ZERO = 0.9  # the share of zeros above which wider rows count as sparse
MOST_LEVELS = 128  # of a category, that get an indicator; a rarer one counts as unknown
_LEAST_COUNT = 3  # of a level in the samples
_TAIL = 500  # one row in this many is trimmed from either end of a column's range
_REACH = 10  # in trimmed ranges; twice as far out, a cell is a code such as 999999, or a slip
_MOST_INFLATION = 4  # of a column's variance by the target, so that no drift mutes the column
_STUCK = 0.01  # a value that is rarer in the source cannot fill the target by chance
_COUNTING = 0.99  # the correlation of a counter with the row's number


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


@dataclass(frozen=True, eq=False)
class Columns:
    """What the samples of the source and of the target show of the columns."""

    source: Rows
    target: Rows
    numeric: Array  # those that a view may scale; of mostly zero rows, only the ones that most rows fill
    movable: Array  # those of them that a correction may move: no flag, whose two values are labels
    complete: bool  # whether no other column carries numbers
    winsorise: Steps = ()  # the first steps of every row
    encode: Encode | None = None  # the last of every view
    left_out: tuple[ColumnNote, ...] = ()

    @staticmethod
    def of(kernel: Kernel, source: Rows, target: Rows, row_numbers: list[Array], sparse: bool) -> "Columns":
        """The columns of two samples. `row_numbers` are the indices of their rows in the domains."""
        layout, none = source.layout, np.empty(0, np.intp)
        if not has_columns(kernel):
            return Columns(source, target, none, none, complete=False)
        used = _filled_columns(source.data, target.data) if sparse else np.arange(layout.width)
        used = np.setdiff1d(used, layout.left_out).astype(np.intp)
        values = [block_of(rows.data, used) for rows in (source, target)]
        categorical = np.array(
            [bool(layout.categories) and layout.categories[c] is not None for c in used], bool
        )
        reasons = _reasons_to_leave_out(values, row_numbers, categorical)
        kept = reasons == ""
        numeric, pooled = kept & ~categorical, np.vstack(values)
        low, high = np.fmin.reduce(pooled), np.fmax.reduce(pooled)
        flags = ((pooled == low) | (pooled == high) | np.isnan(pooled)).all(axis=0)
        gaps = none if sparse else used[kept & (np.isnan(values[0]).sum(axis=0) >= _LEAST_COUNT)]
        pairs = [
            (used[c], level) for c in np.flatnonzero(kept & categorical) for level in _levels(values[0][:, c])
        ]
        owners, levels = np.array(pairs, float).reshape(-1, 2).T
        encode = Encode(owners.astype(np.intp), levels, gaps, none, np.empty(0), used[~numeric])
        movable = numeric & ~flags
        winsorise = _winsorise(used[numeric], [part[:, numeric] for part in values])
        notes = tuple(
            ColumnNote(int(c), reason) for c, reason in zip(used[~kept], reasons[~kept].tolist(), strict=True)
        )
        return Columns(source, target, used[numeric], used[movable], not sparse, (winsorise,), encode, notes)

    def moments(self, sample: Rows, columns: Array | None = None) -> ColumnMoments:
        """The moments by class of a sample's winsorised columns, by default the movable ones."""
        columns = self.movable if columns is None else columns
        return ColumnMoments.of(columns, block_of(through(self.winsorise, sample.data), columns), sample)

    @cached_property
    def _numeric_moments(self) -> list[tuple[Array, Array]]:
        samples = (replace(rows, labels=None) for rows in (self.source, self.target))
        return [self.moments(rows, self.numeric).of_mixture(np.ones(1)) for rows in samples]

    @cached_property
    def deviations(self) -> Array:
        """The deviation of each numeric column over both domains, (numeric columns,).

        Pooling the domains makes a column that moved count for less.
        """
        (mean, variance), (other_mean, other) = self._numeric_moments
        pooled = (variance + other) / 2 + (mean - other_mean) ** 2 / 4
        noise = (1e-14 * mean) ** 2
        pooled = np.where(variance > noise, np.minimum(pooled, _MOST_INFLATION * variance), pooled)
        return np.sqrt(np.where(pooled > noise, pooled, 0))

    @cached_property
    def raw(self) -> Steps:
        """The view that leaves the columns in their units."""
        if self.encode is None:
            return ()
        return (replace(self.encode, filled=self.numeric, fill=self._numeric_moments[0][0]),)

    @cached_property
    def standardised(self) -> Steps:
        """The view in deviations, or beside sparse columns in units of their typical entry."""
        if self.encode is None or not len(self.numeric):
            return self.raw
        unit = 1.0 if self.complete else _typical_entry(self.source.data, self.numeric)
        scale = unit / np.where(self.deviations > 0, self.deviations, np.inf)
        return Affine.of(self.numeric, scale, -self._numeric_moments[0][0] * scale), self.encode

    def ranked(self, source: Rows, target: Rows) -> Steps:
        """The view as normal quantiles of the ranks in both samples, which removes units and tails."""
        assert self.encode is not None
        values = np.vstack([block_of(rows.read(0, rows.count), self.numeric) for rows in (source, target)])
        weights = np.concatenate([rows.shares() * rows.count for rows in (source, target)])
        knots, ranks = quantile_knots(values, weights)
        return Interpolation(self.numeric, knots, scipy.special.ndtri(ranks)), self.encode


def _filled_columns(*samples: Chunk) -> Array:
    """The indices of the columns that are nonzero in most rows of any of the samples."""
    found = []
    for chunk in samples:
        nonzero = chunk.indices[chunk.data != 0] if chunks.is_sparse(chunk) else np.nonzero(chunk)[1]
        columns, counts = np.unique(nonzero, return_counts=True)
        found.append(columns[2 * counts > chunk.shape[0]])
    return np.unique(np.concatenate(found))


def _typical_entry(chunk: Chunk, beside: Array) -> float:
    """The median size of the nonzero entries outside the columns `beside`."""
    others = (
        chunk.data[~np.isin(chunk.indices, beside)]
        if chunks.is_sparse(chunk)
        else np.delete(chunk, beside, 1)
    )
    sizes = np.abs(others[np.abs(others) > 0])
    return float(np.median(sizes)) if sizes.size else 1.0


def _levels(codes: Array) -> Array:
    """The codes of a category's commonest levels, ascending, (levels,)."""
    levels, counts = np.unique(codes[codes >= 0], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MOST_LEVELS]
    return np.sort(levels[commonest[counts[commonest] >= _LEAST_COUNT]])


def _reasons_to_leave_out(values: list[Array], row_numbers: list[Array], categorical: Array) -> Array:
    """The kind of `ColumnNote` for which each column is left out, or "" if it is kept, (columns,)."""
    source, target = values
    (low, high), (least, most) = ((np.fmin.reduce(part), np.fmax.reduce(part)) for part in values)
    stuck = (
        (least == most) & ((source == least).mean(axis=0) < _STUCK) & ((~np.isnan(target)).sum(axis=0) > 2)
    )
    counter = ((high < least) | (most < low)) & ~categorical
    for part, numbers in zip(values, row_numbers, strict=True):
        centred, steps = part[:, counter] - part[:, counter].mean(axis=0), numbers - numbers.mean()
        counter[counter] = abs(steps @ centred) > _COUNTING * np.linalg.norm(steps) * np.linalg.norm(
            centred, axis=0
        )
    counter &= len(source) > 10  # fewer rows fall in line by chance
    return np.select([np.isnan(low) | np.isnan(least), stuck, counter], ["absent", "stuck", "counter"], "")


def _winsorise(columns: Array, samples: list[Array]) -> Winsorise:
    """The step that pulls outliers back to each column's trimmed range over the samples."""
    ends = []
    for values in samples:
        ordered, counts = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
        tail = np.minimum(1 + counts // _TAIL, (counts - 1) // 2)
        ends.append(np.take_along_axis(ordered, np.array([tail, counts - 1 - tail]), axis=0))
    low, high = np.min(ends, axis=(0, 1), initial=np.inf), np.max(ends, axis=(0, 1), initial=-np.inf)
    # A rare flag's trimmed range is empty, so it takes the widest.
    reach = _REACH * np.where(high > low, high - low, np.max(high - low, initial=1))
    return Winsorise(columns, np.array([low, high]), reach, reach)
