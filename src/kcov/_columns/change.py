"""How a target's columns differ from the source's, and the steps that undo that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._inputs.rows import Rows
from .._typing import Array
from . import faults
from .cells import REPEATED, USUAL_CODES, Cells, search
from .lines import Lines, Matching
from .profile import Profile
from .steps import Affine, Blank, Fill, Interpolation, Steps, Swap, block_of, through

_WARNED = 5  # the most columns that a warning names


@dataclass(frozen=True, eq=False)
class Change:
    """What two samples show of the columns. Target rows go through `clean`, then through any line."""

    profile: Profile
    clean: Steps  # codes become NaN, flags and swaps are put back, and useless columns are filled
    fill: Steps  # the last of those, if there is one
    matching: Matching  # of the movable columns
    cells: tuple[Cells, Cells]  # of those columns in the source and in the target, once they are clean
    codes: Array  # for missing, that only the target has, (columns, k), padded with NaN
    coded: Array  # the number of cells that hold them, (columns,)
    stuck: Array  # indices of columns, as are the next
    absent: Array
    counters: Array
    foreign: Array  # flags in the source, and something else in the target
    swaps: Array  # (pairs, 2)
    recoding: Affine  # of the flags that have two other values in the target

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")  # a code may be the largest float
    def between(profile: Profile, source: Rows, target: Rows, target_row_numbers: Array) -> "Change":
        """The change between two samples in memory. The source's may have been cleaned already."""
        columns, known = profile.numeric, profile.codes
        source = replace(source, data=through(profile.clean, source.data))
        blocks = [block_of(own, columns) for own in (source.data, through(profile.clean, target.data))]
        before, after = map(Cells.of, blocks)
        swaps = faults.swapped(blocks, [before, after])
        traded = np.arange(len(columns))
        traded[swaps] = swaps[:, ::-1]
        after = after.of_columns(traded)
        codes, moved_codes = faults.target_codes(before, known, after)
        coded = np.count_nonzero(after.among(codes), axis=1)
        after = after.without(after.among(np.hstack([codes, moved_codes])))
        recoding = _recoding(columns, before, after)
        clean: Steps = (
            *profile.clean,
            *Swap.of(columns[swaps]),
            *Blank.of(columns, np.hstack([codes, moved_codes])),
            *(recoding,) * bool(len(recoding.columns)),
        )

        absent, counters = after.counts == 0, faults.are_counters(before, after, target_row_numbers)
        foreign = faults.are_foreign(before, after)
        fill: Steps = ()
        stuck, carried = np.zeros(len(columns), bool), np.zeros(len(columns))
        if (blind := absent | counters | foreign | (after.distinct == 1) & (before.distinct > 1)).any():
            step, errors = faults.filling(profile, source, columns[blind])
            predicted = step.values(through(clean, target.data))
            stuck[blind] = faults.are_stuck(
                before.of_columns(blind), after.of_columns(blind), predicted, errors
            )
            if (filled := (absent | counters | foreign | stuck)[blind]).any():
                fill = (
                    Fill(
                        step.columns[filled],
                        step.view,
                        step.inputs,
                        step.slopes[:, filled],
                        step.bias[filled],
                    ),
                )
            # These columns say nothing of the instrument, so each moves as far as the others carry it.
            carried[blind] = profile.means[blind] - target.shares() @ predicted
            after = after.without(blind[:, None] & ~after.missing)
        movable = columns.searchsorted(profile.movable)
        cells = before.of_columns(movable), after.of_columns(movable)
        return Change(
            profile=profile,
            clean=clean + fill,
            fill=fill,
            matching=Matching.of(profile.movable, *cells, target.shares(), carried[movable]),
            cells=cells,
            codes=codes,
            coded=coded,
            stuck=columns[stuck],
            absent=columns[absent],
            counters=columns[counters],
            foreign=columns[foreign],
            swaps=columns[swaps],
            recoding=recoding,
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
            for column, codes, count in zip(self.columns.tolist(), self.codes, self.coded, strict=True)
            if count >= REPEATED  # one slip is no news
        ]
        found = [
            f"{named(first)} and {named(second)} seem to have been swapped in the target, and "
            + ("are read as swapped back" if mended else "are left as they are")
            for first, second in self.swaps.tolist()
        ]
        if coded:
            more = f", and {len(coded) - _WARNED} more" * (len(coded) > _WARNED)
            found.append(
                f"the target has {', '.join(coded[:_WARNED])}{more}, unlike the source. That looks like a "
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
