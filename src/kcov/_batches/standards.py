"""A `Corrector`'s steps from standards that two instruments measured, on the same channels or on others."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._adapting.report import LOW_TRUST, listed
from .._columns.profile import categorical_columns
from .._columns.steps import Affine, OnColumns, block_of
from .._inputs import chunks
from .._inputs.rows import Layout, Rows
from .._operators.ops import HOST, Ops
from .._runtime.memory import MemoryEstimate
from .._runtime.records import stored_as
from .._typing import Array, Chunk, Data
from .transfer import Form, Pairs


@stored_as("Mixing")
@dataclass(frozen=True, eq=False)
class Mixing(OnColumns):
    """A step that adds (x - centre) @ left @ right to its `outputs` columns. A missing cell adds nothing."""

    centre: Array
    left: Array  # (columns, rank)
    right: Array  # (rank, outputs)
    outputs: Array

    def changed(self, values: Data, ops: Ops, groups: Array | None) -> Data:
        out = values.copy()
        out[:, self.columns.searchsorted(self.outputs)] += (
            np.nan_to_num(values - self.centre) @ self.left @ self.right
        )
        return out

    def is_valid(self) -> bool:
        shaped = self.centre.shape == self.columns.shape == self.left.shape[:-1]
        shaped = shaped and self.right.shape == (*self.left.shape[1:], *self.outputs.shape)
        shaped = shaped and self.right.ndim == 2 and self.outputs.dtype.kind == self.columns.dtype.kind == "i"
        return shaped and bool(np.isin(self.outputs, self.columns).all())


@stored_as("Regrid")
@dataclass(frozen=True, eq=False)
class Regrid:
    """The step from the target's channels to the source's other ones, (rows, the source's channels)."""

    neighbours: Array  # the two target channels around each source channel, (2, the source's channels)
    way: Array  # how far it lies from the first to the second
    form: Form
    names: tuple[str, ...]  # of the source's channels, or empty

    @property
    def columns(self) -> Array:
        return np.arange(len(self.form.centre))

    def __call__(self, chunk: Chunk, ops: Ops = HOST) -> Chunk:
        values = block_of(chunk, self.columns)
        return self.form(_interpolated(values, self.neighbours, self.way), values)

    def fits(self, layout: Layout) -> bool:
        shaped = self.neighbours.shape == (2, *self.way.shape) and self.way.shape == self.form.gain.shape
        inside = self.neighbours.dtype.kind == "i" and bool(np.isin(self.neighbours, self.columns).all())
        return (
            shaped and inside and len(self.columns) == layout.width and len(self.names) in (0, len(self.way))
        )


class Transfer(NamedTuple):
    steps: tuple[Affine | Mixing | Regrid, ...]  # empty if nothing moved
    agreement: float  # the R² of a typical corrected column with the source's, on standards left out
    caution: str  # a warning, or ""
    gaps: dict[int, float]  # the moved columns whose means differ most, in the source's deviations


def standards_memory(count: int, width: int) -> MemoryEstimate:
    """The memory that `transfer` takes for `count` pairs, of which `width` columns take part."""
    return MemoryEstimate(standards=280 * count * width, draws=2**14 * min(count, width) + 2**18)


def transfer(source: Rows, target: Rows, numbers: Array, allowed: Array | None, correction: str) -> Transfer:
    """The steps that take the target's standards to the source's. Both are samples in memory.

    `numbers` are their rows in the user's tables. Only `allowed` columns may move. `correction` is "auto",
    "centre" or "standardise".
    """
    if source.layout.width == target.layout.width and source.layout.columns == target.layout.columns:
        columns, grid = _measurements(source, target), None
        if not len(columns):
            return Transfer((), 1.0, "", {})
        given = block_of(target.data, columns)
        pairs = Pairs(block_of(source.data, columns), given, given)
    else:
        wanted, given = (block_of(rows.data, np.arange(rows.layout.width)) for rows in (source, target))
        pairs = Pairs(wanted, given, _interpolated(given, *(grid := _grid(source.layout, target.layout))))
    if (bad := pairs.disagreeing()).any():
        pairs = pairs.at(~bad)
    index = pairs.best() if correction == "auto" else 0 if correction == "centre" else 2
    form = pairs.standardising() if correction == "standardise" else pairs.form(index)
    agreement = pairs.agreement(index)
    caution = _caution(numbers[bad], agreement)
    if grid is not None:
        return Transfer((Regrid(*grid, form, source.layout.columns or ()),), agreement, caution, {})
    moved = pairs.moved(index) if correction == "auto" else np.ones(len(columns), bool)
    gaps = -pairs.form(0).offset / pairs.units * moved
    largest = {int(columns[at]): float(gaps[at]) for at in np.argsort(-abs(gaps))[:3] if gaps[at]}
    steps = _in_place(form, columns, moved if allowed is None else moved & np.isin(columns, allowed))
    return Transfer(steps, agreement, caution, largest)


def _measurements(source: Rows, target: Rows) -> Array:
    """The columns that may move: numbers that are no flags, and of sparse rows only those mostly filled."""
    layout, columns = source.layout, np.arange(source.layout.width)
    if chunks.is_sparse(source.data):
        filled = np.bincount(np.append(source.data.indices, target.data.indices), minlength=layout.width)
        columns = columns[2 * filled > source.count]
    columns = np.setdiff1d(columns, [*categorical_columns(layout), *layout.left_out]).astype(np.intp)
    flags = np.ones(len(columns), bool)
    for values in (block_of(rows.data, columns) for rows in (source, target)):
        low = np.fmin.reduce(values)
        flags &= ((values == low) | (values == low + 1) | np.isnan(values)).all(axis=0) & (low == low.round())
    return columns[~flags]


def _grid(source: Layout, target: Layout) -> tuple[Array, Array]:
    """The `neighbours` and `way` of a `Regrid`: by wavelength, else by name, else evenly over one range."""
    wanted, given = _wavelengths(source), _wavelengths(target)
    if wanted is None or given is None:
        wanted, given = np.linspace(0, 1, source.width), np.linspace(0, 1, target.width)
        if source.columns and target.columns:
            named = dict(zip(target.columns, given, strict=True))
            wanted = np.array([named.get(*own) for own in zip(source.columns, wanted, strict=True)])
    order = np.argsort(given)
    places = np.interp(wanted, given[order], np.arange(len(given)))
    return order[np.array([np.floor(places), np.ceil(places)], np.intp)], places % 1


def _wavelengths(layout: Layout) -> Array | None:
    """The columns' names as numbers, (columns,), unless they are no numbers or only count the columns."""
    try:
        numbers = np.array(layout.columns or ["none"], float)
    except ValueError:
        return None
    counts = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
    return numbers if np.isfinite(numbers).all() and not counts else None


def _interpolated(values: Array, neighbours: Array, way: Array) -> Array:
    return values[:, neighbours[0]] * (1 - way) + values[:, neighbours[1]] * way


def _in_place(form: Form, columns: Array, moved: Array) -> tuple[Affine | Mixing, ...]:
    """The form as steps that change only the `moved` ones of its columns."""
    if not moved.any():
        return ()
    lines = Affine.of(columns[moved], form.gain[moved], form.offset[moved])
    if not len(form.right):
        return (lines,)
    # The ridge was fitted on the columns as they came, and will read them after their lines.
    centre = np.where(moved, form.gain * form.centre + form.offset, form.centre)
    left, right = (
        form.left / np.where(moved, form.gain, 1)[:, None],
        np.ascontiguousarray(form.right[:, moved]),
    )
    return lines, Mixing(columns, centre, left, right, columns[moved])


def _caution(bad: Array, agreement: float) -> str:
    cautions = []
    if len(bad):
        rows = listed([f"row {number}" for number in bad])
        cautions.append(f"a pair that disagrees with the rest was left out of the fit: {rows}")
    if agreement < LOW_TRUST:
        cautions.append(
            f"the corrected rows explain only {agreement:.0%} of a typical column's variance in the source: "
            "check that row i of both tables is the same item"
        )
    return "; and ".join(cautions)
