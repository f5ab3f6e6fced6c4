"""Which of the user's columns differ most between the domains, for the report and as evidence."""

import numpy as np

from .._adapting.report import ColumnNote
from .._columns.steps import block_of
from .._typing import Array
from .columns import Columns
from .corrections import Gaps, under_mix

_LISTED = 5  # the most changes that a report names
_SURE = 4.5  # standard errors, which chance seldom gives even among hundreds of columns
_LEAST_OFFSET = 0.25  # the smallest offset to report, in deviations
_LEAST_GAIN = 1.4  # the smallest gain to report, as a factor
_LEAST_SHARE = 0.1  # the smallest change in shares to report


def share_changes(columns: Columns, mix: Array) -> tuple[list[ColumnNote], Array]:
    """Notes on how the shares of categories, flags and missing cells moved, and their noise, (notes,).

    No correction moves these, so a change in them shows who was measured.
    """
    encode, (source, target) = columns.encode, (columns.source, columns.target)
    if encode is None:
        return [], np.empty(0)
    discrete = np.union1d(encode.columns, np.setdiff1d(columns.numeric, columns.movable))
    weights = np.append(-under_mix(source, mix), target.shares())
    notes, noises, error = [], [], np.sqrt(weights @ weights)

    def pooled(indices: Array) -> Array:
        return np.vstack([block_of(rows.data, indices) for rows in (source, target)]).T

    for column, cells in zip(discrete.tolist(), pooled(discrete), strict=True):
        levels = np.unique(cells, return_inverse=True)[1]
        notes.append(ColumnNote(column, "shares", float(np.abs(np.bincount(levels, weights)).sum() / 2)))
        noises.append(error * np.sqrt(np.bincount(levels) / len(levels)).sum() / 2)
    gapped = np.setdiff1d(columns.numeric, discrete)
    for column, cells in zip(gapped.tolist(), np.isnan(pooled(gapped)), strict=True):
        if cells.any():
            notes.append(ColumnNote(column, "missing", float(weights @ cells)))
            noises.append(error / 2)
    return notes, np.array(noises)


def largest_changes(columns: Columns, gaps: Gaps, mix: Array) -> tuple[ColumnNote, ...]:
    """Notes on the largest changes that neither chance nor the mix explains, then on columns left out."""
    chance, found = _SURE * np.sqrt(gaps.noise), []
    for column, offset, gain in zip(
        gaps.columns.tolist(), -gaps.offset / np.sqrt(gaps.variance), -gaps.log_gain, strict=True
    ):
        if abs(offset) > max(_LEAST_OFFSET, chance):
            found.append((abs(offset), ColumnNote(column, "offset", float(offset))))
        if abs(gain) > max(np.log(_LEAST_GAIN), 2 * chance):
            found.append((np.expm1(abs(gain)), ColumnNote(column, "gain", float(np.exp(gain)))))
    for note, noise in zip(*share_changes(columns, mix), strict=True):
        if abs(note.size) > max(_LEAST_SHARE, _SURE * noise / 2 + noise):
            found.append((2.5 * abs(note.size), note))  # about the offset that moves as many rows
    return (*(note for _, note in sorted(found, key=lambda pair: -pair[0])[:_LISTED]), *columns.left_out)
