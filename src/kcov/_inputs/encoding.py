"""One float for each cell of a table with text and dates: finding the levels, and looking them up."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from .._runtime.errors import warn
from .._typing import Array, Data
from . import chunks, foreign
from .cells import DATES, NUMBERS, TEXT, as_levels, factorize, is_numeral, kinds_of, plain_spelling
from .columns import ColumnsReader, Converter, band_rows, by_columns
from .holding import Held
from .rows import Layout, Rows

MOST_LEVELS = 50_000  # which bounds what a column of ids takes until it is found to be one
_INFINITE = {math.inf, -math.inf}
_NEARLY_ALL = 0.9  # the share of distinct cells from which a column holds ids
_FEW_LEVELS = 16  # up to this many may all differ just because the rows are few
_FEW_NUMERALS, _FEW_ODD = 8, 5  # text with more numbers, and no more other values, was meant as numbers
_NEW_SHARE = 0.2  # of the rows with a level that the source lacks, from which a warning says so
_EXAMPLES = 3  # levels in a message


class CellTypeError(ValueError, TypeError):
    """A cell that no model can read. scikit-learn's convention is a `TypeError`."""


@dataclass
class _Census:
    """What one column of one table holds."""

    examples: dict[str, Any] = field(default_factory=dict)  # of each kind
    levels: set[Any] = field(default_factory=set)
    count: int = 0  # of the cells that are not missing

    @property
    def is_resolved(self) -> bool:
        return len(self.levels) > MOST_LEVELS or self.examples.keys() not in (set(), {NUMBERS}, {TEXT})

    def add(self, column: Data, categorical: bool) -> None:
        values, indices = factorize(column)
        self.examples = {kind: values[index] for kind, index in kinds_of(values).items()} | self.examples
        self.count += int(np.count_nonzero(indices >= 0))
        if not self.is_resolved and (categorical or TEXT in self.examples):
            self.levels.update(as_levels(values))


class _Levels:
    """The converter from a category's cells to the indices of its levels. It counts what it reads."""

    def __init__(self, name: str, levels: tuple[Any, ...]) -> None:
        self.name, self.levels = name, levels
        self.kind = None if not levels else TEXT if isinstance(levels[0], str) else NUMBERS
        # Infinity stays, to be refused as in any column.
        self.exact = dict(zip(levels, range(len(levels)), strict=True)) | dict.fromkeys(_INFINITE, math.inf)
        self.cells, self.counts = 0, np.zeros(len(levels) + 1, np.intp)  # the last is of unknown levels
        self.unknown: dict[Any, None] = {}  # the first few

    @cached_property
    def _by_spelling(self) -> dict[Any, int]:
        spellings = list(map(plain_spelling, self.levels))
        times = Counter(spellings)
        return {spelling: index for index, spelling in enumerate(spellings) if times[spelling] == 1}

    def index(self, level: Any) -> float:
        """The level's index, or that of the only one that is spelt alike, or -1."""
        found = self.exact.get(level)
        return self._by_spelling.get(plain_spelling(level), -1) if found is None else found

    def __call__(self, column: Data) -> Array:
        values, indices = _factorized_as(self.kind, column, self.name)
        levels = as_levels(values) if self.kind else values.tolist()
        found = np.array([*map(self.index, levels), np.nan] if self.kind else [-1] * len(levels) + [np.nan])
        cells, self.cells = found[indices], self.cells + len(indices)
        np.add.at(self.counts, cells[np.isfinite(cells)].astype(np.intp), 1)
        if len(self.unknown) < _EXAMPLES:
            self.unknown |= dict.fromkeys(levels[index] for index in np.flatnonzero(found == -1)[:_EXAMPLES])
        return cells


def warn_of_new_levels(rows: Rows, source: Rows | None = None) -> None:
    """Warn if many of the rows read so far had a level that the fit, or else the `source`, has not seen."""
    known, sentences = {} if source is None else _levels_read(source), []
    for column, own in _levels_read(rows).items():
        new = own.counts[:-1] * (known[column].counts[:-1] == 0 if column in known else 0)
        if (share := (new.sum() + own.counts[-1]) / own.cells) >= _NEW_SHARE:
            commonest = [
                own.levels[index] for index in np.argsort(-new, kind="stable")[:_EXAMPLES] if new[index]
            ]
            examples = ", ".join(map(_shown, [*commonest, *own.unknown][:_EXAMPLES]))
            sentences.append(f"column {rows.layout.column_name(column)!r} in {share:.0%}, such as {examples}")
    if sentences:
        more = f"; and {len(sentences) - _EXAMPLES} more columns" * (len(sentences) > _EXAMPLES)
        listed = "; ".join(sentences[:_EXAMPLES]) + more
        warn(f"many rows of {rows.name} have levels that the source lacks, and so say nothing: {listed}")


def _levels_read(rows: Rows) -> dict[int, _Levels]:
    """The converters that have read any cells of these rows, by the layout's column."""
    order = range(rows.layout.width) if rows.column_order is None else rows.column_order.tolist()
    converters = getattr(rows.data, "converters", {})
    found = ((column, converters.get(order[column])) for column in range(len(rows.layout.categories)))
    return {column: own for column, own in found if isinstance(own, _Levels) and own.cells}


def with_encoding(layout: Layout, tables: Mapping[str, Held], orders: Mapping[str, Array | None]) -> Layout:
    """`layout` with the categories and left-out columns of `tables`. `orders` are as in `encoded`."""
    readers = {name: by_columns(t.data, name) for name, t in tables.items() if has_other_columns(t.data)}
    if not readers:
        return layout
    positions = {name: np.arange(layout.width) if order is None else order for name, order in orders.items()}
    others, declared = set[int](), dict[str, set[int]]()
    for name, reader in readers.items():
        indices = np.argsort(positions[name])
        others.update(indices[list(reader.others)].tolist())
        declared[name] = set(indices[list(reader.categorical)].tolist())
    categorical = set[int]().union(*declared.values())
    found = {}
    for name, table in tables.items():
        wanted = {column: int(positions[name][column]) for column in others}
        found[name] = _take_census(table, name, wanted, categorical)
    categories: list[tuple[Any, ...] | None] = [None] * layout.width
    left_out: dict[int, str] = {}
    for column in sorted(others):
        censuses = {name: columns[column] for name, columns in found.items()}
        kind = _common_kind(layout.column_name(column), censuses)
        levels = _pooled_levels(censuses.values())
        excess = _excess_of_levels(censuses.values(), len(levels))
        is_declared = any(column in indices and censuses[name].count for name, indices in declared.items())
        if kind == TEXT and not is_declared:
            _refuse_numerals(layout.column_name(column), censuses, is_left_out=bool(excess))
        if kind == DATES or (kind == TEXT and excess):
            left_out[column] = "dates or times" if kind == DATES else excess
        elif kind != NUMBERS or (is_declared and not excess):
            categories[column] = tuple(sorted(levels))
    _report_left_out(layout, left_out)
    if any(levels is not None for levels in categories):
        layout = replace(layout, categories=tuple(categories))
    layout = replace(layout, left_out=tuple(left_out))
    return replace(layout, storage="dense", single=False) if layout.is_encoded else layout


def has_other_columns(table: Data) -> bool:
    """Whether the table's types leave open that it holds anything but numbers."""
    return bool(table.others) if isinstance(table, ColumnsReader) else table.dtype.kind not in "biuf"


def _take_census(
    table: Held, name: str, positions: dict[int, int], categorical: set[int]
) -> dict[int, _Census]:
    """A census for each key of `positions`, whose values are the table's own column numbers."""
    reader, censuses = by_columns(table.data, name), {column: _Census() for column in positions}
    part, step = slice(None) if table.part is None else table.part, band_rows(reader.shape[1])
    rows: Any = range(reader.shape[0])[part] if isinstance(part, slice) else part
    for start in range(0, len(rows), step):
        if all(census.is_resolved for census in censuses.values()):
            break
        band = rows[start : start + step]
        for piece in reader.pieces(slice(band.start, band.stop) if isinstance(band, range) else band):
            for column, census in censuses.items():
                if not census.is_resolved:
                    census.add(reader.column(piece, positions[column]), column in categorical)
    return censuses


def _pooled_levels(censuses: Iterable[_Census]) -> set[Any]:
    """The levels of all the tables, less those that only spell an earlier table's level in another way."""
    levels = set[Any]()
    for census in censuses:
        earlier = _Levels("", tuple(levels))
        levels |= {level for level in census.levels if not levels or earlier.index(level) < 0} - _INFINITE
    return levels


def _refuse_numerals(column: object, censuses: Mapping[str, _Census], is_left_out: bool) -> None:
    """Refuse decimals that an odd cell has turned into text, and warn of other text that may be numbers."""
    levels = set[Any]().union(*(census.levels for census in censuses.values()))
    odd = sorted(islice(filter(_is_odd, levels), _FEW_ODD + 1))
    if len(odd) > _FEW_ODD or len(levels) - len(odd) <= _FEW_NUMERALS:
        return
    numerals = levels.difference(odd)
    decimals = any("." in level or "," in level for level in numerals)
    advice = "Convert it to numbers, with any odd cell as missing, or declare it categorical"
    holder = next((name for name, census in censuses.items() if census.levels.intersection(odd[:1])), "")
    found = f"holds numbers as text, and {', '.join(map(_shown, odd))}"
    if odd and decimals:
        raise ValueError(f"column {column!r} of {holder} {found}. {advice}")
    is_padded = any(level.startswith("0") and len(level) > 1 for level in numerals)  # as only codes are
    if not is_left_out and (decimals or (odd and not is_padded)):
        warn(f"column {column!r} {found.removesuffix(', and ')}, and is read as categories. {advice}")


def _common_kind(column: object, censuses: Mapping[str, _Census]) -> str | None:
    """The one kind of value that a column holds in all the tables, or None if all its cells are missing."""
    seen: dict[str, str] = {}
    for name, census in censuses.items():
        for kind, example in census.examples.items():
            if kind not in (NUMBERS, TEXT, DATES):
                raise CellTypeError(
                    f"column {column!r} of {name} holds {kind} ({_shown(example)}), "
                    "but each cell of this argument must be a string, a number or a date"
                )
            if kind == TEXT:  # the cell that made it text
                example = min(filter(_is_odd, census.levels), default=example)
            seen.setdefault(kind, f"{kind} such as {_shown(example)} in {name}")
    if len(seen) > 1:
        raise ValueError(f"column {column!r} holds {' and '.join(seen.values())}: convert them to one type")
    return next(iter(seen), None)


def _is_odd(level: Any) -> bool:
    return isinstance(level, str) and not is_numeral(level)


def _shown(value: Any) -> str:
    return (
        f"{value.item() if isinstance(value, np.generic) and value.dtype.kind not in 'mM' else value!r:.40}"
    )


def _excess_of_levels(censuses: Collection[_Census], pooled: int) -> str:
    """Why a column has too many levels to learn from, or "" if it has not."""
    # Counted table by table, since two tables may list the same ids.
    distinct, cells = sum(len(census.levels) for census in censuses), sum(c.count for c in censuses)
    if pooled > MOST_LEVELS:
        return f"over {MOST_LEVELS:,} different values"
    return "another value in nearly every row" * (pooled > _FEW_LEVELS and distinct > _NEARLY_ALL * cells)


def _report_left_out(layout: Layout, reasons: dict[int, str]) -> None:
    listed = ", ".join(f"{layout.column_name(column)!r} ({reason})" for column, reason in reasons.items())
    if len(reasons) == layout.width:
        raise ValueError(f"no column is left to learn from, as these are left out: {listed}")
    if reasons:
        warn(f"these columns are left out: {listed}. To use one, turn it into numbers or a few categories")


def encoded(table: Data, name: str, layout: Layout, order: Array | None) -> Data:
    """`table`, or a reader of it that gives the floats of `layout`, whose column j is at `order[j]`."""
    if not layout.is_encoded and (foreign.is_dask(table) or not has_other_columns(table)):
        return table
    reader, order = by_columns(table, name), np.arange(layout.width) if order is None else order
    converters: dict[int, Converter] = dict.fromkeys(reader.others, partial(_numbers, name))
    for column, levels in enumerate(layout.categories):
        if levels is not None:
            converters[int(order[column])] = _Levels(name, levels)
    converters |= {int(order[column]): _zeros for column in layout.left_out}
    return reader.converting(converters)


def _numbers(name: str, column: Data) -> Array:
    values, indices = _factorized_as(NUMBERS, column, name)
    return np.append(values.astype(np.float64), np.nan)[indices]


def _zeros(column: Data) -> Array:
    return np.zeros(len(column))


def _factorized_as(kind: str | None, column: Data, name: str) -> tuple[Array, Array]:
    values, indices = factorize(column)
    if kind and kinds_of(values).keys() - {kind}:
        is_wrong = np.array([kind not in kinds_of(values[i : i + 1]) for i in range(len(values))] + [False])
        is_odd = is_wrong & np.array([*map(_is_odd, values), False])
        row = int((is_odd if is_odd.any() else is_wrong)[indices].argmax())
        value = values[indices[row] : indices[row] + 1]
        complaint = f"holds {next(iter(kinds_of(value)))} ({_shown(value[0])}) in row {{row}}"
        raise chunks.BadValueError(name, f"{complaint}, but held {kind} in the fitted data", row)
    return values, indices
