"""What happened to each column between two samples: its kind of change, in the column's own words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._inputs.rows import Rows
from .._pages.distributions import distribution
from .._pages.page import strict
from .._typing import Array
from .change import Change
from .conversions import familiar_units, formula
from .dependence import dot, ratio
from .lines import Lines
from .profile import categorical_columns
from .steps import block_of
from .testing import FALSE_ALARMS, Differences, differences

_GAP_ALARMS = 0.005  # among the shares of missing cells
_CODE_CHANCE = 0.05  # that all the cells with a code fall in the target
_WORTH_SAYING = 0.05  # a share of the rows
_LEVELS_NAMED = 2  # that gained, and that lost
_SENTENCES, _DETAILED = 5, 30  # the most changes in a learner's report, and on its page
_SPECTRUM_CHANNELS, _SMOOTH = 16, 0.9  # so many columns are a spectrum, if neighbours have this correlation
_TWENTIETHS = np.linspace(0.05, 0.95, 19)

Names: TypeAlias = Sequence[Any] | None


class ColumnChange(NamedTuple):
    """One column's change. `kcov.Changes.to_frame` says what the fields hold."""

    column: Any
    moved: bool
    kind: str
    size: float
    distance: float
    gain: float
    offset: float
    missing: float
    pvalue: float


@dataclass(frozen=True, eq=False)
class Comparison:
    """Some columns of two samples, tested. The methods take a position among `columns`."""

    change: Change
    columns: Array
    categories: list[Sequence[Any] | None]  # each column's levels
    blocks: list[Array]  # of the source and of the target, in which any `codes` are missing cells
    weights: tuple[Array, Array]
    codes: dict[int, dict[float, float]]  # by position, the target's new codes and their shares of its rows
    ids: Array  # masks the ids and counters, whose values are not compared
    found: Differences
    share: float  # of all the columns that are tested

    @staticmethod
    def of(
        change: Change, source: Rows, target: Rows, weights: Array | None = None, share: float = 1.0
    ) -> "Comparison":
        """The comparison of two samples in memory. `weights` replace those of the source's rows."""
        profile, layout = change.profile, source.layout
        every = np.arange(layout.width) if profile.complete else profile.numeric
        columns = np.setdiff1d(every, layout.left_out).astype(np.intp)
        blocks = [block_of(rows.data, columns) for rows in (source, target)]
        shares = source.shares() if weights is None else weights / weights.sum(), target.shares()
        codes: dict[int, dict[float, float]] = {}
        for column, listed in zip(change.columns, change.codes, strict=True):
            if np.isnan(listed).all():
                continue
            blocks[1] = blocks[1] if codes else blocks[1].copy()  # it may be the sample itself
            cells = blocks[1][:, (at := int(columns.searchsorted(column)))]
            coded = np.isin(cells, listed) & ~np.isin(cells, blocks[0][:, at])
            if (target.count / (source.count + target.count)) ** coded.sum() < _CODE_CHANCE:
                codes[at] = {
                    code: float(shares[1] @ (cells == code)) for code in np.unique(cells[coded]).tolist()
                }
                cells[coded] = np.nan
        ids = np.isin(columns, np.append(profile.ids, change.counters))
        ids[ids] = [not _is_stretched(*(block[:, at] for block in blocks)) for at in np.flatnonzero(ids)]
        blocks = [block * ~ids for block in blocks] if ids.any() else blocks
        found = differences(blocks[0], blocks[1], np.isin(columns, categorical_columns(layout)), shares)
        categories = [layout.categories[column] if layout.categories else None for column in columns]
        return Comparison(change, columns, categories, blocks, shares, codes, ids, found, share)

    @cached_property
    def _values_moved(self) -> Array:
        return self.found.moved(FALSE_ALARMS * self.share) | np.isin(self.columns, self.change.swaps)

    @cached_property
    def _gaps_moved(self) -> Array:
        empty = [np.isnan(block).all(axis=0) for block in self.blocks]
        coded = np.isin(np.arange(len(self.columns)), list(self.codes))
        return self.found.gaps_moved(_GAP_ALARMS * self.share) | (empty[0] != empty[1]) | coded

    @cached_property
    def moved(self) -> Array:
        """Whether each column changed beyond chance, (columns,)."""
        return np.asarray(self._values_moved | self._gaps_moved)

    @cached_property
    def distances(self) -> Array:
        """The distance of the larger change that is beyond chance, or else of the values, (columns,)."""
        values = self.found.distance * (self._values_moved | ~self.moved)
        return np.asarray(np.maximum(values, self.found.missing_distance * self._gaps_moved))

    @property
    def hidden(self) -> Array:
        """Whether a column would have moved if its rows were no series, (columns,)."""
        shuffled = self.found._replace(pvalue=self.found.if_shuffled)
        return np.asarray(shuffled.moved(FALSE_ALARMS * self.share) & ~self.moved)

    @cached_property
    def _lines(self) -> Lines:
        return self.change.lines(self.weights[0])

    @cached_property
    def _line_indices(self) -> dict[int, int]:
        """The index among the lines of each position that has one."""
        known = np.flatnonzero(self._lines.noise > 0) if len(self._lines.columns) else np.empty(0, np.intp)
        known = known[self.change.cells[1].counts[known] > 0]
        return dict(zip(self.columns.searchsorted(self._lines.columns[known]).tolist(), known, strict=True))

    def _line(self, at: int) -> tuple[float, float]:
        """The gain and the offset that take the source's numbers to the target's, or NaN."""
        if (index := self._line_indices.get(at)) is None:
            return np.nan, np.nan
        gain, offset = self._lines.gain[index], self._lines.offset[index]
        return float(1 / gain), float(0 - offset / gain)

    def _cells(self, at: int) -> list[tuple[Array, Array]]:
        """For each sample, the cells that are present and their weights."""
        present = [~np.isnan(block[:, at]) for block in self.blocks]
        return [(b[kept, at], w[kept]) for b, w, kept in zip(self.blocks, self.weights, present, strict=True)]

    def _kind_of_values(self, at: int) -> str:
        (before, _), (after, _) = cells = self._cells(at)
        if self.columns[at] in self.change.swaps:
            return "swap"
        if not np.ptp(after) and (self.columns[at] in self.change.stuck or after[0] not in before):
            return "stuck"
        if self.found.discrete[at]:
            return "category shares"
        (gain, offset), (old, new) = self._line(at), (_quantiles(*own) for own in cells)
        explains = abs(new - gain * old - offset).mean() < 2 / 3 * abs(new - old).mean()
        if not (explains and self._lines.fits[self._line_indices[at]]):
            return "shape"
        return "offset" if gain == 1 else "gain"

    def record(self, at: int, name: Any) -> ColumnChange:
        """The kind and the size of the column's larger change."""
        found, moved, distance = self.found, bool(self.moved[at]), float(self.distances[at])
        missing, kind, size, pvalue = float(found.missing[at]), "none", found.size[at], found.pvalue[at]
        if any(np.isnan(block[:, at]).all() for block in self.blocks):
            kind, size, pvalue = "absent", missing, 1.0 - moved
        elif self._values_moved[at] and distance == found.distance[at]:
            kind = self._kind_of_values(at)
        elif moved:
            is_code = 2 * sum(self.codes.get(at, {}).values()) > abs(missing)
            kind, size, pvalue = "code" if is_code else "share missing", missing, found.missing_pvalue[at]
        gain, offset = self._line(at)
        if kind == "stuck":
            gain, offset = 0.0, np.nan if self.categories[at] else float(np.nanmax(self.blocks[1][:, at]))
        return ColumnChange(name, moved, kind, float(size), distance, gain, offset, missing, float(pvalue))

    def words(self, at: int, names: Sequence[Any]) -> str:
        """What happened to a column that moved, in clauses. `names` are those of all the table's columns."""
        gaps = [float(w @ np.isnan(block[:, at])) for block, w in zip(self.blocks, self.weights, strict=True)]
        codes, empty = self.codes.get(at, {}), [np.isnan(block[:, at]).all() for block in self.blocks]
        if any(empty):
            return f"no value in the {'source' if empty[0] else 'target'}"
        clauses = self._of_values(at, names) if self._values_moved[at] else []
        clauses += [
            f"{code:.12g} appeared in {_percent(share)} of the rows, and looks like a code for missing"
            for code, share in codes.items()
        ]
        gaps[1] -= sum(codes.values())
        if self._gaps_moved[at] and (not clauses or abs(gaps[1] - gaps[0]) >= _WORTH_SAYING / 2):
            clauses.append(f"missing cells went from {_percent(gaps[0])} to {_percent(gaps[1])} of the rows")
        return "; ".join(clauses)

    def _of_values(self, at: int, names: Sequence[Any]) -> list[str]:
        kind, cells, levels = self._kind_of_values(at), self._cells(at), self.categories[at]
        if kind == "swap":
            pair = self.change.swaps[(self.change.swaps == self.columns[at]).any(axis=1)][0]
            return [f"it seems swapped with column {names[pair.sum() - self.columns[at]]!r}"]
        if not np.ptp(cells[1][0]) and not (kind == "category shares" and np.ptp(cells[0][0])):
            return [f"the target has only {_value(cells[1][0][0], levels)}"]
        if self.found.discrete[at]:
            return _of_levels(cells, levels, self.found.size[at])
        clauses = _of_numbers(cells, with_range=kind == "shape")
        if kind != "shape":
            units = familiar_units(self._lines, self._line_indices[at])
            clauses.insert(0, f"x became {formula(*self._line(at))}" + f", as {units}" * bool(units))
        return clauses

    def distribution(self, at: int) -> dict[str, Any]:
        """The column's shares in some bins, before and after, as the pages draw them."""
        return distribution(self.blocks[0][:, at], self.blocks[1][:, at], self.categories[at])

    def bands(self) -> list[Array]:
        """The positions of the moved columns, largest first: singly, or on spectra in runs of channels."""
        moved, sample = np.flatnonzero(self.moved), self.blocks[0][:: 1 + len(self.blocks[0]) // 256].T
        if not len(moved):
            return []
        scores = np.nan_to_num(sample - np.nan_to_num(sample).mean(axis=1, keepdims=True))
        scores = ratio(scores, abs(scores).max(axis=1, keepdims=True))
        norms = np.sqrt(dot(scores, scores))
        alike = ratio(dot(scores[1:], scores[:-1]), norms[1:] * norms[:-1])
        reach = 3 if len(sample) >= _SPECTRUM_CHANNELS and np.median(alike) > _SMOOTH else 0
        bands = np.split(moved, 1 + np.flatnonzero(np.diff(moved) > reach))
        return sorted(bands, key=lambda band: -self.distances[band].max())

    def largest(self, names: Names, levels: bool = True) -> tuple[tuple[str, ...], list[dict[str, Any]]]:
        """A sentence on each of the few columns or bands that moved most, and the page's dicts of columns.

        Without `levels`, those of a category go by their numbers, so that no text from the rows is kept.
        """
        if not levels:
            numbered = [own and [f"level {n + 1}" for n in range(len(own))] for own in self.categories]
            return replace(self, categories=numbered).largest(names)
        names, sentences, details = names or range(self.columns.max(initial=0) + 1), [], []
        for band in self.bands()[:_SENTENCES]:
            at = band[self.distances[band].argmax()]
            first, most, last = (names[column] for column in self.columns[[band[0], at, band[-1]]])
            where = f"the band of columns {first!r} to {last!r} (at {most!r}, "
            sentences.append(f"{where if len(band) > 1 else f'column {most!r} ('}{self.words(at, names)})")
        for at in np.argsort(-self.distances * self.moved)[: min(_DETAILED, self.moved.sum())]:
            record = self.record(at, names[self.columns[at]])._asdict()
            details.append(record | {"change": self.words(at, names), "distribution": self.distribution(at)})
        return tuple(sentences), strict(details)


def _is_stretched(source: Array, target: Array) -> bool:
    """Whether a counter has another unit: its span and its smallest step have changed by one large factor."""
    steps = [np.diff(np.unique(cells[~np.isnan(cells)])) for cells in (source, target)]
    if not all(map(len, steps)):
        return False
    logs = np.log([steps[1].sum() / steps[0].sum(), steps[1].min() / steps[0].min()])
    return bool(abs(logs[0] - logs[1]) < abs(logs[1]) / 4 and abs(logs[1]) > np.log(5))


def _quantiles(values: Array, weights: Array) -> Array:
    """The weighted quantiles at every twentieth, (19,)."""
    order = np.argsort(values)
    ends = weights[order].cumsum()
    return values[order[ends.searchsorted(_TWENTIETHS * ends[-1])]]


def _shares(cells: list[tuple[Array, Array]]) -> tuple[Array, Array, Array]:
    """The distinct values, and the share of each sample's rows that has each, all (values,)."""
    values = np.unique(np.concatenate([own for own, _ in cells]))
    before, after = (np.bincount(values.searchsorted(own), weights, len(values)) for own, weights in cells)
    return values, before, after


def _percent(share: float) -> str:
    if 0.99 < share < 1 - 1e-9:
        return f"{100 - float(f'{100 - 100 * share:.1g}'):g}%"
    return f"{100 * share:.2g}%" if 1e-9 < share < 0.095 else f"{abs(share):.0%}"


def _value(value: float, levels: Sequence[Any] | None) -> str:
    if levels is None:
        return f"{value:.7g}" if value % 1 else f"{value:.12g}"
    return f"{levels[int(value)]!r:.60}" if value >= 0 else "new levels"


def _number(value: float, scale: float) -> str:
    """A number to three digits, or to more where it is large beside the `scale` of its change."""
    digits = int(np.clip(2 + np.log10(abs(value) or 1) - np.log10(scale or 1), 3, 12)) if value else 1
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"


def _went(value: str, before: float, after: float) -> str:
    return f"{value} went from {_percent(before)} to {_percent(after)} of the rows"


def _of_numbers(cells: list[tuple[Array, Array]], with_range: bool) -> list[str]:
    """Clauses on the medians, and for a new shape on the range and on any point mass that changed."""
    old, new = (_quantiles(*own)[[9, 1, 17]] for own in cells)
    before, after = ([_number(value, abs(new - old).max() / 10) for value in own] for own in (old, new))
    clauses = [
        f"the median {'stayed at' if before[0] == after[0] else f'went from {before[0]} to'} {after[0]}"
    ]
    if with_range and before[1:] != after[1:]:
        clauses.append(f"the middle 80% was {' to '.join(before[1:])} and is {' to '.join(after[1:])}")
    if with_range:
        values, old, new = _shares(cells)
        most = abs(new - old).argmax()
        if max(old[most], new[most]) > max(2 * _WORTH_SAYING, 3 / min(len(own) for own, _ in cells)):
            clauses.append(_went(_value(values[most], None), old[most], new[most]))
    return clauses


def _of_levels(cells: list[tuple[Array, Array]], levels: Sequence[Any] | None, size: float) -> list[str]:
    """Clauses on the levels that gained and lost most, and on those that are new."""
    values, before, after = _shares(cells)
    order = np.argsort(np.sqrt(before) - np.sqrt(after), kind="stable")  # a rare level counts by its ratio
    if len(values) == 2 and levels is None:
        rarer = int(before[1] + after[1] <= before[0] + after[0] or values.tolist() == [0, 1])
        return [_went(_value(values[rarer], None), before[rarer], after[rarer])]
    clauses, notable = (
        [f"{_percent(size)} of the rows have another value"],
        abs(np.sqrt(after) - np.sqrt(before)),
    )
    for verb, sign in (("gained", 1), ("lost", -1)):
        most = [
            f"{_value(values[at], levels)} ({_percent(before[at])} to {_percent(after[at])})"
            for at in order[::sign][:_LEVELS_NAMED]
            if sign * (after[at] - before[at]) > 0 and notable[at] > notable.max() / 4
        ]
        clauses += [f"{' and '.join(most)} {verb} most"] * bool(most)
    if (new := after[before == 0].sum()) > _WORTH_SAYING * size:
        # A level that the source has once is about as likely as one that it lacks (Good, 1953).
        chance = np.count_nonzero(np.unique(cells[0][0], return_counts=True)[1] == 1) * cells[0][1].mean()
        usual = f", where chance gives {_percent(chance)}" * bool(chance > new / 10)
        clauses.append(f"{_percent(new)} of the rows have a level that is new{usual}")
    return clauses
