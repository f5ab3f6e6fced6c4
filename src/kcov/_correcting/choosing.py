"""From the leading hypothesis, or a forced one, to the steps: which columns get a line, and which not."""

from typing import NamedTuple

import numpy as np

from .._columns.change import Change
from .._columns.lines import Lines
from .._columns.profile import moments
from .._columns.steps import LARGEST, Affine, Line, block_of, packed, through
from .._inputs.rows import Rows
from .._typing import Array
from .weighing import CorrectionOutlook

_CODES = np.array([-99999, -9999, -999, -99, 999, 9999, 99999])  # that later rows may bring
_ELSEWHERE = 30  # deviations: no instrument moves whole numbers this far and leaves them whole
_NO_COLUMNS = np.empty(0, np.intp)


class Choice(NamedTuple):
    steps: tuple[Line | Affine, ...]
    unfit: Array = _NO_COLUMNS  # the columns that moved, and that no line fits
    ambiguous: Array = _NO_COLUMNS  # those of whole numbers that moved as codes would


def chosen(change: Change, outlook: CorrectionOutlook, allowed: Array | None) -> Choice:
    """The leading lines that fit. Whole numbers that may be codes move only if `allowed` names them."""
    lines, recoded = outlook.lines, change.recoding.columns
    free = _free(change, allowed)
    wanted = outlook.moved & free
    ambiguous = wanted & _may_be_codes(change, lines) & (allowed is None)
    step = lines.line(wanted & ~outlook.unfit & ~ambiguous, lines.gain, lines.offset, _codes(change))
    unfit = outlook.unfit & free & ~ambiguous
    doubtful = np.union1d(lines.columns[ambiguous], recoded if allowed is None else _NO_COLUMNS)
    return Choice(_with_flags(step, change, allowed), lines.columns[unfit], doubtful)


def forced(change: Change, source: Rows, target: Rows, correction: str, allowed: Array | None) -> Choice:
    """The steps that give every allowed column the source's mean, and for "standardise" its deviation."""
    if correction == "none":
        return Choice(())
    free = _free(change, allowed)
    columns = change.profile.movable[free]
    (wanted, spread), (mean, deviation) = (
        moments(block_of(through(steps, rows.data), columns), rows.shares())
        for steps, rows in ((change.profile.clean, source), (change.clean, target))
    )
    scaled = (deviation > 0) & (correction == "standardise")
    scale = np.divide(spread, deviation, out=np.ones(len(columns)), where=scaled)
    step = Line(
        columns, scale, wanted - scale * mean, packed(_codes(change)[free]), np.full(len(scale), LARGEST)
    )
    return Choice(_with_flags(step, change, allowed))


def _free(change: Change, allowed: Array | None) -> Array:
    """Whether each movable column may be changed. A line of a swapped one belongs to the other."""
    movable = change.profile.movable
    return (
        np.isin(movable, movable if allowed is None else allowed)
        & ~np.isin(movable, change.swaps)
        & (change.cells[1].counts > 0)
    )


def _with_flags(step: Line, change: Change, allowed: Array | None) -> tuple[Line | Affine, ...]:
    """The step, and that which gives the flags that the user has named the source's two values."""
    flags = change.recoding
    named = np.isin(flags.columns, _NO_COLUMNS if allowed is None else allowed)
    steps = step, Affine.of(flags.columns[named], flags.scale[0, named], flags.shift[0, named])
    return tuple(own for own in steps if len(own.columns))


def _codes(change: Change) -> Array:
    """The codes for missing of each movable column, seen or yet to come, (columns, k), padded with NaN."""
    seen = np.hstack([change.profile.codes, change.codes])[
        change.columns.searchsorted(change.profile.movable)
    ]
    low, high = change.cells[1].quantiles(0, 1)[:, :, None]
    far = (2 * low - high > _CODES) | (2 * high - low < _CODES)  # a whole range outside
    return np.hstack([seen, np.where(far, _CODES, np.nan)])


def _may_be_codes(change: Change, lines: Lines) -> Array:
    """Whether whole numbers moved by an offset alone, or by one while they all differ or lie far away."""
    source, target = change.cells
    unique = (source.distinct == source.counts) & (target.distinct == target.counts)
    elsewhere = np.abs(lines.level - lines.centre) > _ELSEWHERE * lines.deviation * np.maximum(
        1, 1 / lines.gain
    )
    return source.whole & target.whole & (lines.offset != 0) & ((lines.gain == 1) | unique | elsewhere)
