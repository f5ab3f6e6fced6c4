"""How a target's columns differ from the source's, and the steps that undo that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._inputs.rows import Rows
from .._typing import Array
from . import faults
from .cells import USUAL_CODES, Cells, search
from .lines import Lines, Matching
from .profile import Profile
from .steps import Affine, Blank, Interpolation, Steps, Swap, block_of, through

_LISTED = 5  # the most columns that a warning names


@dataclass(frozen=True, eq=False)
class Change:
    """What two samples show of the columns. Target rows go through `clean`, then through any line."""

    profile: Profile
    clean: Steps  # codes become NaN, flags and swaps are put back, and useless columns are filled
    matching: Matching  # of the movable columns
    cells: tuple[Cells, Cells]  # of those columns in the source and in the target, once they are clean
    source_codes: Array  # for each of `columns`, (columns, k), padded with NaN
    codes: Array  # likewise, those that only the target has
    stuck: Array  # indices of columns, as are the next
    absent: Array
    counters: Array
    swaps: Array  # (pairs, 2)
    recoding: Affine  # of the flags that have two other values in the target

    @staticmethod
    def between(profile: Profile, source: Rows, target: Rows, target_row_numbers: Array) -> "Change":
        """The change between two samples in memory. The source's may have been cleaned already."""
        columns, known = profile.numeric, profile.codes
        blocks = [block_of(through(profile.clean, rows.data), columns) for rows in (source, target)]
        before, after = map(Cells.of, blocks)
        swaps = faults.swapped(blocks, [before, after])
        traded = np.arange(len(columns))
        traded[swaps] = swaps[:, ::-1]
        after = after.of_columns(traded)
        codes, moved_codes = faults.target_codes(before, known, after)
        after = after.without(after.among(np.hstack([codes, moved_codes])))
        recoding = _recoding(columns, before, after)
        clean: Steps = (
            *profile.clean,
            *Swap.of(columns[swaps]),
            *Blank.of(columns, np.hstack([codes, moved_codes])),
            *(recoding,) * bool(len(recoding.columns)),
        )

        absent, counters = after.counts == 0, faults.are_counters(before, after, target_row_numbers)
        fill: Steps = ()
        stuck, carried = np.zeros(len(columns), bool), np.zeros(len(columns))
        if (blind := absent | counters | (after.distinct == 1) & (before.distinct > 1)).any():
            step, errors = faults.filling(
                blocks[0], source.shares(), profile.range, blind, after.distinct > 1
            )
            predicted = step(block_of(through(clean, target.data), columns))[:, blind]
            stuck[blind] = faults.are_stuck(
                *(own.of_columns(blind) for own in (before, after)), predicted, errors
            )
            if (filled := (absent | counters | stuck)[blind]).any():
                outputs, slopes = step.outputs[filled], step.slopes[:, filled]
                fill = (replace(step, columns=columns[step.columns], outputs=outputs, slopes=slopes),)
            # These columns say nothing of the instrument, so each moves as far as the others carry it.
            carried[blind] = step.centres[step.outputs] - target.shares() @ predicted
            after = after.without(blind[:, None] & ~after.missing)
        movable = columns.searchsorted(profile.movable)
        cells = before.of_columns(movable), after.of_columns(movable)
        return Change(
            profile,
            clean + fill,
            Matching.of(profile.movable, *cells, target.shares(), carried[movable]),
            cells,
            known,
            codes,
            columns[stuck],
            columns[absent],
            columns[counters],
            columns[swaps],
            recoding,
        )

    @property
    def columns(self) -> Array:
        return self.profile.numeric

    def lines(self, source_weights: Array) -> Lines:
        """The line of each movable column, to the source with these weights on its rows."""
        return self.matching.lines(source_weights)

    @cached_property
    def _knots(self) -> tuple[Array, Array]:
        return self.cells[1].knots(self.matching.target_weights)

    def quantiles(self, source_weights: Array) -> Steps:
        """The steps that give each movable column the quantiles of the source with these weights."""
        (source, target), (knots, ranks) = self.cells, self._knots
        values = source.at(search(source.shares(source_weights).cumsum(axis=1), ranks - 1e-9))
        known, movable = target.counts > 0, self.profile.movable
        carried = Affine.of(movable[~known], 1.0, self.matching.carried[~known])
        return Interpolation(movable[known], knots[known], values[known]), carried

    def cautions(self, names: Sequence[str] | None, mended: bool = True) -> list[str]:
        """Warnings of new codes for missing and of swaps, which `clean` has `mended` or which are left."""

        def named(column: int) -> str:
            return f"column {names[column]!r}" if names else f"column {column}"

        coded = [
            " and ".join(f"{code:.12g}" for code in np.unique(codes[~np.isnan(codes)]))
            + f" in {named(column)}"
            for column, codes in zip(self.columns.tolist(), self.codes, strict=True)
            if not np.isnan(codes).all()
        ]
        found = [
            f"{named(first)} and {named(second)} seem to have been swapped in the target, and "
            + ("are read as swapped back" if mended else "are left as they are")
            for first, second in self.swaps.tolist()
        ]
        if coded:
            more = f", and {len(coded) - _LISTED} more" * (len(coded) > _LISTED)
            found.append(
                f"the target has {', '.join(coded[:_LISTED])}{more}, unlike the source. That looks like a "
                f"code for missing, and is {'taken as missing' if mended else 'left as it is'}"
            )
        return found


def _recoding(columns: Array, source: Cells, target: Cells) -> Affine:
    """The step that gives flags the source's two values, where the target has two others in like shares."""
    (old, before), (new, after) = (cells.inwards(0, np.arange(2)) for cells in (source, target))
    lower, now = before[:, 0] / before.sum(axis=1), after[:, 0] / after.sum(axis=1)
    found = (source.distinct == 2) & (target.distinct == 2) & ~np.isclose(old, new, atol=0).all(axis=1)
    found &= (np.abs(now - lower) < np.abs(now + lower - 1) + 0.1) & ~np.isin(np.abs(new), USUAL_CODES).any(
        axis=1
    )
    scale = (np.diff(old[found]) / np.diff(new[found]))[:, 0]
    return Affine.of(columns[found], scale, old[found, 0] - scale * new[found, 0])
