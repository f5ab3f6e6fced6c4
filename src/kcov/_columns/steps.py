"""The column steps that rows pass through before a kernel sees them. Each is stored as plain arrays.

A step changes some columns of a chunk and leaves the others, so sparse rows stay sparse. A missing cell stays
missing until `Encode`. The same code runs on NumPy arrays and on a device's tensors.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import ClassVar, Self, TypeAlias, cast

import numpy as np
import scipy.sparse as sp

from .._inputs import chunks
from .._inputs.rows import Layout, Rows
from .._operators.ops import HOST, Ops
from .._runtime.records import stored_as
from .._typing import Array, Chunk, Data

LARGEST = float(np.finfo(np.float64).max)  # stands for no value and no bound, since stored arrays are finite
_CACHED_CELLS = 2**14  # interpolated at once, so that they stay in the processor's cache


@dataclass(frozen=True, eq=False)
class OnColumns:
    """A step that changes some columns and leaves the others. A subclass gives `changed`."""

    columns: Array  # ascending

    _NEUTRAL: ClassVar[dict[str, float]] = {}  # each field's value for a column that is left as it is

    @cached_property
    def _by_width(self) -> dict[int, Self]:
        return {}

    def _on_all(self, width: int) -> Self:
        """The same step on all the columns, which is quicker than picking many of them out."""
        if width not in self._by_width:
            arrays = {}
            for name, neutral in self._NEUTRAL.items():
                arrays[name] = np.full((*getattr(self, name).shape[:-1], width), neutral)
                arrays[name][..., self.columns] = getattr(self, name)
            self._by_width[width] = replace(self, columns=np.arange(width), **arrays)
        return self._by_width[width]

    def changed(self, values: Data, ops: Ops, groups: Array | None) -> Data:
        """The new values of `columns`, (rows, columns), from a float64 block that is left as it is."""
        raise NotImplementedError

    def __call__(self, chunk: Chunk, ops: Ops = HOST, groups: Array | None = None) -> Chunk:
        if chunks.is_sparse(chunk):
            return with_block(chunk, self.columns, self.changed(block_of(chunk, self.columns), ops, groups))
        chunk = ops.put(chunk, np.float64)
        if len(self.columns) == chunk.shape[1]:
            return self.changed(chunk, ops, groups)
        if self._NEUTRAL and 4 * len(self.columns) > chunk.shape[1]:
            return self._on_all(chunk.shape[1]).changed(chunk, ops, groups)
        columns, out = ops.constant(self.columns), chunk * 1
        out[:, columns] = self.changed(chunk[:, columns], ops, groups)
        return out


@stored_as("Affine")
@dataclass(frozen=True, eq=False)
class Affine(OnColumns):
    """The step x -> x * scale + shift. Its arrays have one row, or during a fit one for each source."""

    scale: Array
    shift: Array

    _NEUTRAL: ClassVar = {"scale": 1.0, "shift": -0.0}  # +0.0 would change a cell of -0.0

    @staticmethod
    def of(columns: Array, scale: Array | float, shift: Array | float) -> "Affine":
        ones = np.ones((1, len(columns)))
        return Affine(columns, scale * ones, shift * ones)

    def for_group(self, group: int) -> "Affine":
        return Affine.of(self.columns, self.scale[group], self.shift[group])

    def changed(self, values: Data, ops: Ops, groups: Array | None) -> Data:
        row = 0 if groups is None or len(self.scale) == 1 else ops.put(groups.astype(np.intp))
        values = values * ops.constant(self.scale)[row]
        values += ops.constant(self.shift)[row]
        return values

    def is_valid(self) -> bool:
        return self.scale.shape == self.shift.shape == (1, *self.columns.shape)


@stored_as("Line")
@dataclass(frozen=True, eq=False)
class Line(OnColumns):
    """The step x -> x * scale + shift, which leaves some values as they are and turns none negative."""

    scale: Array
    shift: Array
    kept: Array  # (k, columns), from `packed`
    floored: Array  # no cell from this value up comes back under 0

    _NEUTRAL: ClassVar = {"scale": 1.0, "shift": -0.0, "kept": np.nan, "floored": np.inf}

    def changed(self, values: Data, ops: Ops, groups: Array | None) -> Data:
        out = values * ops.constant(self.scale)
        out += ops.constant(self.shift)
        out[(out < 0) & (values >= ops.constant(self.floored))] = 0
        return ops.xp.where((values[:, None] == ops.constant(self.kept)).any(1), values, out)

    def is_valid(self) -> bool:
        shapes = self.scale.shape, self.shift.shape, self.floored.shape, self.kept.shape[1:]
        return set(shapes) == {self.columns.shape}


@stored_as("Fill")
@dataclass(frozen=True, eq=False)
class Fill:
    """The step that replaces some columns by a linear function of some `inputs` among a view's columns."""

    columns: Array  # ascending
    view: "Steps"
    inputs: Array  # ascending
    slopes: Array  # (inputs, columns)
    bias: Array

    def values(self, chunk: Chunk, ops: Ops = HOST) -> Data:
        """The new values of `columns`, (rows, columns)."""
        viewed = through(self.view, chunk, ops)
        given = block_of(viewed, self.inputs) if ops.xp is np else viewed[:, ops.constant(self.inputs)]
        return given @ ops.constant(self.slopes) + ops.constant(self.bias)

    def __call__(self, chunk: Chunk, ops: Ops = HOST, groups: Array | None = None) -> Chunk:
        if chunks.is_sparse(chunk):
            return with_block(chunk, self.columns, self.values(chunk))
        out = ops.put(chunk, np.float64) * 1
        out[:, ops.constant(self.columns)] = self.values(out, ops)
        return out

    def fits(self, layout: Layout) -> bool:
        shaped = (
            self.slopes.shape
            == (*self.inputs.shape, *self.columns.shape)
            == (len(self.inputs), *self.bias.shape)
        )
        reads = Affine.of(self.inputs, 1.0, 0.0)  # any step on the inputs will do
        return shaped and within((*self.view, reads), layout.width)


@stored_as("Swap")
@dataclass(frozen=True, eq=False)
class Swap(OnColumns):
    """The step that makes pairs of columns trade places."""

    order: Array  # positions among `columns`

    @staticmethod
    def of(pairs: Array) -> "Steps":
        """The step, if any is needed, for pairs of columns, (pairs, 2)."""
        order = np.argsort(pairs.ravel())
        columns = pairs.ravel()[order]
        return (Swap(columns, columns.searchsorted(pairs[:, ::-1].ravel()[order])),) if len(pairs) else ()

    def changed(self, values: Data, ops: Ops, groups: Array | None) -> Data:
        return values[:, ops.constant(self.order)]

    def is_valid(self) -> bool:
        return self.order.dtype.kind == "i" and np.array_equal(np.sort(self.order), range(len(self.columns)))


@stored_as("Interpolation")
@dataclass(frozen=True, eq=False)
class Interpolation(OnColumns):
    """For each column, the broken line through (knots, values), which is level beyond the knots."""

    knots: Array  # (columns, a power of two), ascending in each row
    values: Array

    @cached_property
    def _tables(self) -> tuple[Array, ...]:
        """Each column's ends and its first position in the rest: the knots, values and slopes, all flat."""
        runs = np.diff(self.knots, append=self.knots[:, -1:])
        slopes = np.diff(self.values, append=0) / np.where(runs > 1e-290, runs, np.inf)
        ends, firsts = self.knots[:, [0, -1]].T.copy(), self.knots.shape[1] * np.arange(len(self.knots))
        return *ends, firsts, self.knots.ravel(), self.values.ravel(), slopes.ravel()

    def changed(self, values: Data, ops: Ops, groups: Array | None) -> Data:
        low, high, firsts, knots, heights, slopes = map(ops.constant, self._tables)
        out = ops.xp.minimum(ops.xp.maximum(values, low), high)
        step = max(1, _CACHED_CELLS // max(1, len(low)) if ops.xp is np else len(out))
        for start in range(0, len(out), step):  # a binary search of many cells at once
            x, stride = out[start : start + step], self.knots.shape[1] // 2
            below = firsts + stride * (knots[stride:].take(firsts) < x)
            while stride := stride // 2:
                below += stride * (knots[stride:].take(below) < x)
            x -= knots.take(below)
            x *= slopes.take(below)
            x += heights.take(below)
        return out

    def is_valid(self) -> bool:
        knots, count = self.knots, self.knots.shape[-1]
        shaped = knots.shape == self.values.shape and knots.shape[:-1] == self.columns.shape
        return shaped and count > 1 and count.bit_count() == 1 and bool((np.diff(knots) >= 0).all())


@stored_as("Clip")
@dataclass(frozen=True, eq=False)
class Clip(OnColumns):
    """The step that stops each column's cells at two bounds."""

    low: Array
    high: Array

    _NEUTRAL: ClassVar = {"low": -np.inf, "high": np.inf}

    def changed(self, values: Data, ops: Ops, groups: Array | None) -> Data:
        values = ops.xp.maximum(values, ops.constant(self.low))
        return ops.xp.minimum(values, ops.constant(self.high), out=values)

    def is_valid(self) -> bool:
        return self.low.shape == self.high.shape == self.columns.shape


@stored_as("Blank")
@dataclass(frozen=True, eq=False)
class Blank(OnColumns):
    """The step that makes codes for missing into NaN."""

    codes: Array  # (k, columns); a column with fewer repeats one

    @staticmethod
    def of(columns: Array, codes: Array) -> "tuple[Blank, ...]":
        """The step, if any is needed, for the codes of each column, (columns, k), padded with NaN."""
        coded = ~np.isnan(codes).all(axis=1)
        return (Blank(columns[coded], packed(codes[coded])),) if coded.any() else ()

    def changed(self, values: Data, ops: Ops, groups: Array | None) -> Data:
        return ops.xp.where((values[:, None] == ops.constant(self.codes)).any(1), np.nan, values)

    def is_valid(self) -> bool:
        return self.codes.shape[1:] == self.columns.shape


def packed(listed: Array) -> Array:
    """Lists of values for each column, (columns, k) and padded with NaN, as finite rows, (fewer, columns)."""
    listed = np.sort(listed, axis=1).T
    listed = listed[~np.isnan(listed).all(axis=1)]
    return np.nan_to_num(np.where(np.isnan(listed), listed[:1], listed), nan=LARGEST)


@stored_as("Winsorise")
@dataclass(frozen=True, eq=False)
class Winsorise(OnColumns):
    """The step that pulls outliers back to the `ends` of their column's trimmed range.

    A cell within `reach` of the ends is left, and over a further `fade` it is taken back to them.
    So a code such as 999999 counts as an ordinary extreme value, and the step is still continuous.
    """

    ends: Array  # the lower and the upper, (2, columns)
    reach: Array
    fade: Array

    def changed(self, values: Data, ops: Ops, groups: Array | None) -> Data:
        (low, high), reach, fade = map(ops.constant, (self.ends, self.reach, self.fade))
        if not ((values < low - reach) | (values > high + reach)).any():
            return values
        near = values.clip(low - reach, high + reach)
        way = ops.xp.minimum(abs(values - near), fade) / fade
        return near + way * (values.clip(low, high) - near)

    def is_valid(self) -> bool:
        shape = self.columns.shape
        shaped = self.ends.shape == (2, *shape) and self.reach.shape == self.fade.shape == shape
        return shaped and bool((self.fade > 0).all())


@stored_as("Encode")
@dataclass(frozen=True, eq=False)
class Encode:
    """The step that appends indicators of categories and missing cells, and fills the missing cells.

    There is an indicator for each pair of `columns` and `levels`, and for a missing cell in each of `gaps`.
    Then missing cells become `fill` in the columns `filled`, and 0 elsewhere, and the `dropped` columns 0.
    """

    columns: Array
    levels: Array
    gaps: Array
    filled: Array
    fill: Array
    dropped: Array

    @property
    def appended(self) -> int:
        return len(self.columns) + len(self.gaps)

    def __call__(self, chunk: Chunk, ops: Ops = HOST, groups: Array | None = None) -> Chunk:
        if chunks.is_sparse(chunk):  # nothing is appended to these
            if not len(self.dropped) and not np.isnan(chunk.data).any():
                return chunk
            values = chunk.data.astype(np.float64)
            values[np.isin(chunk.indices, self.dropped)] = 0
            known = np.isnan(values) & np.isin(chunk.indices, self.filled)
            values[known] = self.fill[np.searchsorted(self.filled, chunk.indices[known])]
            return chunks.with_values(chunk, np.nan_to_num(values, copy=False))
        xp, width, chunk = ops.xp, chunk.shape[1], ops.put(chunk, np.float64)
        missing = xp.isnan(chunk)
        if not (has_gaps := bool(missing.any())) and not self.appended and not len(self.dropped):
            return chunk
        out = ops.empty((len(chunk), width + self.appended), np.float64)
        out[:, :width] = chunk
        if has_gaps:
            fill = ops.zeros((width,))
            fill[ops.constant(self.filled)] = ops.constant(self.fill)
            out[:, :width] = xp.where(missing, fill, chunk)
        out[:, ops.constant(self.dropped)] = 0
        edge = width + len(self.columns)
        out[:, width:edge] = chunk[:, ops.constant(self.columns)] == ops.constant(self.levels)
        out[:, edge:] = missing[:, ops.constant(self.gaps)]
        return out

    def fits(self, layout: Layout) -> bool:
        shaped = self.levels.shape == self.columns.shape and self.fill.shape == self.filled.shape
        return shaped and (layout.storage == "dense" or not self.appended)


ColumnStep: TypeAlias = Affine | Line | Fill | Swap | Interpolation | Clip | Blank | Winsorise | Encode
Steps: TypeAlias = tuple[ColumnStep, ...]


def through(steps: Iterable[ColumnStep], chunk: Chunk, ops: Ops = HOST, groups: Array | None = None) -> Chunk:
    """The chunk after each of the steps in turn."""
    steps = [step for step in steps if isinstance(step, Encode) or len(step.columns)]
    sparse = chunks.is_sparse(chunk)
    for shared, run in groupby(steps, lambda s: sparse and isinstance(s, OnColumns) and s.columns.tobytes()):
        if not shared:
            for step in run:
                chunk = step(chunk, ops, groups)
            continue
        # Picking the columns out of sparse rows costs more than any step, so steps on the same ones share it.
        alike = cast(list[OnColumns], list(run))
        values = block_of(chunk, alike[0].columns)
        for change in alike:
            values = change.changed(values, ops, groups)
        chunk = with_block(chunk, alike[0].columns, values)
    return chunk


def appended(steps: Steps) -> int:
    """The number of columns that the steps add."""
    return sum(step.appended for step in steps if isinstance(step, Encode))


def within(steps: Steps, width: int) -> bool:
    """Whether steps that were read from a file name only columns that rows of this width have."""
    for step in steps:
        lists = (
            [step.columns, step.gaps, step.filled, step.dropped]
            if isinstance(step, Encode)
            else [step.columns]
        )
        if not all(
            columns.ndim == 1 and columns.dtype.kind == "i" and ((columns >= 0) & (columns < width)).all()
            for columns in lists
        ):
            return False
        if not isinstance(step, Encode) and (np.diff(step.columns) <= 0).any():
            return False
        width += appended((step,))
    return True


@dataclass(frozen=True, eq=False)
class _OnRead:
    """Column steps as the `step` of `Rows`."""

    steps: Steps

    @property
    def added(self) -> int:
        return max(len(step.columns) for step in self.steps)

    def __call__(self, chunk: Chunk, groups: Array | None, ops: Ops | None = None) -> Chunk:
        return through(self.steps, chunk, ops or HOST, groups)


def stepped(rows: Rows, steps: Steps) -> Rows:
    """The rows as they read after the steps, beyond any that they have."""
    if not steps:
        return rows
    earlier = rows.step.steps if isinstance(rows.step, _OnRead) else ()
    layout = replace(rows.layout, width=rows.layout.width + appended(steps))
    return replace(rows, step=_OnRead(earlier + steps), layout=layout)


def block_of(chunk: Chunk, columns: Array) -> Array:
    """Some columns as a dense float64 array, (rows, columns), which may be the chunk itself."""
    if not len(columns):
        return np.empty((chunks.length(chunk), 0))
    if not chunks.is_sparse(chunk):
        return np.asarray(chunk if len(columns) == chunk.shape[1] else chunk[:, columns], np.float64)
    # SciPy's own slicing would take memory for every column.
    kept = np.isin(chunk.indices, columns)
    starts = np.append(0, np.cumsum(kept))[chunk.indptr]
    arrays = chunk.data[kept], np.searchsorted(columns, chunk.indices[kept]), starts
    return sp.csr_array(arrays, shape=(chunk.shape[0], len(columns)), dtype=np.float64).toarray()


def with_block(chunk: Chunk, columns: Array, values: Array) -> Chunk:
    """Sparse rows with other values in some columns."""
    others = chunks.with_values(chunk, np.where(np.isin(chunk.indices, columns), 0, chunk.data))
    filled = chunks.repeated_row(np.zeros(len(columns)), columns, chunk.shape)
    return others + chunks.with_values(filled, values.ravel())
