"""`compare`, and its result."""

import html
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import nan, pi
from typing import Any

from .._columns.words import ColumnChange
from .._correcting.comparing import compared
from .._inputs.holding import Held, unwrap
from .._inputs.opening import column_order, open_tables
from .._inputs.rows import Rows
from .._operators.validation import require_two_rows
from .._pages.page import strict, write_page
from .._runtime import checks
from .._runtime.resources import Job
from .._typing import Data, Progress
from .settings import DEFAULT_MEMORY

_SHOWN, _NAMED = 30, 3  # columns in the table, and in the verdict
_HEADINGS = "column", "kind", "distance", "change"


@dataclass(frozen=True, repr=False, eq=False)
class Changes:
    """What `compare` found. It prints as a table, and shows as one in a notebook.

    Attributes
    ----------
    moved : list
        The columns that changed, by name or else by position. The largest `distance` is first.
    columns : tuple of named tuples
        One for each column, the moved ones first, with the fields that `to_frame` lists.
    pairs : list of (column, column, float, float)
        Up to 20 pairs of columns that go together differently, with their rank correlation in the source and
        in the target. A column is not in `moved` for this alone.
    inconclusive : list
        The columns that would be in `moved` if the rows were independent. As neighbouring rows are alike,
        they count as a series. If they are only grouped by something that is no column, shuffle them.
    verdict : str
        What moved, in one sentence.
    words : dict
        For each column that moved, what happened to it.
    distributions : dict
        For each column that moved, a dict of its shares "before" and "after" in each of some "levels", or
        between "edges", and its two shares "missing".
    ids : list
        The columns that name or count the rows. Their values are not compared.
    bands : list of (column, column)
        On spectra, the first and the last channel of each run that moved.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> source, target = np.random.default_rng(0).normal(10, 2, size=(2, 500, 4))
    >>> target[:, 2] *= 60
    >>> changes = kcov.compare(source, target)
    >>> changes.moved, len(changes.columns), changes.pairs
    ([2], 4, [])
    """

    moved: list[Any]
    columns: tuple[ColumnChange, ...]
    pairs: list[tuple[Any, Any, float, float]]
    inconclusive: list[Any]
    words: dict[Any, str]
    distributions: dict[Any, dict[str, Any]]
    ids: list[Any]
    bands: list[tuple[Any, Any]]

    def to_frame(self, library: str = "pandas") -> Data:
        """A frame with a row for each column, (columns, 9), the moved ones first.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, default "pandas"

        Returns
        -------
        column, moved
            Its name, and whether it is in `moved`.
        kind
            "offset", "gain", "shape", "category shares", "share missing", "code", "swap", "stuck", "absent",
            or "none".
        size
            For numbers, the Wasserstein distance in the column's own units. Else a share of the rows.
        distance
            Without units: that size over the source's deviation, or 2.5 times that share. It is more for a
            long tail, where the ranks count, and for a rare event, where its ratio does.
        gain, offset
            The line that takes the source's numbers to the target's: 1.8 and 32 from Celsius to Fahrenheit.
        missing
            The target's share of missing cells less the source's. A new code for missing counts.
        pvalue
            Of this column alone.
        """
        import narwhals.stable.v2 as nw

        backend: Any = checks.one_of(library, "library", ("pandas", "polars", "pyarrow"))
        fields = {name: [getattr(change, name) for change in self.columns] for name in ColumnChange._fields}
        return nw.from_dict(fields, backend=backend).to_native()

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON holds it: plain types, with None for NaN.

        Each of "columns" has the fields of `to_frame`, and if it moved its "change" and "distribution".
        """
        columns = [
            own._asdict()
            | {"change": self.words.get(own.column, ""), "distribution": self.distributions.get(own.column)}
            for own in self.columns
        ]
        page = {"title": "What changed", "verdict": self.verdict, "notes": self._notes(), "columns": columns}
        lists = {name: getattr(self, name) for name in ("moved", "pairs", "inconclusive", "ids", "bands")}
        result: dict[str, Any] = strict(page | lists)
        return result

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no network: the verdict, then each moved column before and after."""
        write_page(self.to_dict(), path)

    @property
    def verdict(self) -> str:
        """What moved, in one sentence."""
        count = f"{len(self.moved) or 'None'} of {len(self.columns)} columns moved"
        if self.bands:
            bands = [f"{first!r} to {last!r}" for first, last in self.bands[:_NAMED]]
            return (
                f"{count}, in {'the band' if len(self.bands) == 1 else 'bands such as'} {', '.join(bands)}."
            )
        if self.moved:
            most = ", most of all " if len(self.moved) > _NAMED else ": "
            return f"{count}{most}{', '.join(map(repr, self.moved[:_NAMED]))}."
        return count + (", but some go together differently." if self.pairs else " beyond chance.")

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (str(own.column), own.kind, f"{own.distance:.3g}", self.words[own.column])
            for own in self.columns[: min(_SHOWN, len(self.moved))]
        ]

    def _notes(self) -> list[str]:
        sentences = [
            f"{a!r} and {b!r} go together differently: a correlation of {before:.2f} became {after:.2f}."
            for a, b, before, after in self.pairs[:5]
        ]
        if self.inconclusive:
            sentences.append(
                f"Neighbouring rows are alike, so chance may explain {len(self.inconclusive)} more, such as "
                f"{self.inconclusive[0]!r}. If the rows are merely grouped, and no series, shuffle them."
            )
        if self.ids:
            sentences.append(f"Not compared, as ids or counters: {', '.join(map(repr, self.ids[:_SHOWN]))}.")
        return sentences

    def _sentences(self) -> list[str]:
        return [f"These are the first {_SHOWN}."] * (len(self.moved) > _SHOWN) + self._notes()

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._rows()] if self.moved else []
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([self.verdict, *lines, *self._sentences()])

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in self._rows())
        table = f"<table><thead><tr>{tagged('th', _HEADINGS)}</tr></thead><tbody>{body}</tbody></table>"
        # The classes keep MathJax from reading a name with dollar signs as a formula.
        content = tagged("p", [self.verdict]) + table * bool(body) + tagged("p", self._sentences())
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def compare(
    X_source: Data,
    X_target: Data,
    *,
    max_memory: int | str = DEFAULT_MEMORY,
    n_threads: int | None = None,
    random_state: Any = 0,
    progress: Progress = False,
) -> Changes:
    """Which columns differ between two tables, how, and by how much, as `Changes`. It needs no labels.

    A column is listed if its change is beyond chance, among that many columns and for rows in a series, and
    at least 0.05 of the source's deviation. With no shift, none is in over 95% of draws.

    Parameters
    ----------
    X_source, X_target : rows, of shape (rows, columns)
        They may have missing cells and columns of text or categories. A column that only one of two frames
        has is "absent". All rows are checked, and up to 16,384 of each are compared.
    max_memory, n_threads, random_state, progress : as for `kcov.KOT`

    Returns
    -------
    Changes

    References
    ----------
    Neyman, 1937
        "Smooth test" for goodness of fit. Its scores of the ranks test each column.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> source, target = np.random.default_rng(0).normal(10, 2, size=(2, 500, 4))
    >>> target[:, 2] *= 60
    >>> changes = kcov.compare(source, target)
    >>> changes.moved, changes.columns[0].kind, round(changes.columns[0].gain, -1)
    ([2], 'gain', 60.0)
    """
    seed, job = checks.seed(random_state), Job(max_memory, n_threads, progress)
    source, target, absent = _shared_columns(unwrap(X_source, "X_source"), unwrap(X_target, "X_target"))
    domains = open_tables({"X_source": source, "X_target": target}, "linear")
    for rows in domains:
        require_two_rows(rows)
    names = source.names or target.names or range(domains[0].layout.width)
    with job:
        return changes_between(domains[0], domains[1], names, seed, job, absent)


def changes_between(
    source: Rows, target: Rows, names: Sequence[Any], seed: int, job: Job, absent: Sequence[ColumnChange] = ()
) -> Changes:
    """The `Changes` between two opened tables of one layout, within a job that has begun."""
    found = compared([source, target], names, seed, job)
    columns = sorted([*found.columns, *absent], key=lambda change: (not change.moved, -change.distance))
    words = {own.column: f"no such column in the {'target' if own.size > 0 else 'source'}" for own in absent}
    fields: dict[str, Any] = found._asdict() | {"columns": tuple(columns), "words": found.words | words}
    return Changes([change.column for change in columns if change.moved], **fields)


def _shared_columns(source: Held, target: Held) -> tuple[Held, Held, list[ColumnChange]]:
    """Two frames in memory cut to the columns that both have, and the results for the other columns."""
    shared = set(source.columns or ()) & set(target.columns or ())
    with suppress(ValueError):
        column_order(target.columns, source.columns, "X_target")
        return source, target, []
    from .._inputs.frames import FrameReader

    if not (shared and type(source.data) is type(target.data) is FrameReader):
        return source, target, []
    cut, absent = [], []
    for held, sign in ((source, 1.0), (target, -1.0)):
        indices = [index for index, name in enumerate(held.data.names) if str(name) in shared]
        names = tuple(held.data.names[index] for index in indices)
        frame = held.data.frame[:, indices]
        if held.index is not None:  # a reader of pandas numbers its columns
            frame = frame.rename(dict(zip(frame.columns, range(len(indices)), strict=True)))
        cut.append(replace(held, data=FrameReader(frame, names, held.data.name), names=names))
        lacking = [name for name in held.data.names if str(name) not in shared]
        absent += [ColumnChange(name, True, "absent", sign, pi, nan, nan, sign, 0.0) for name in lacking]
    return cut[0], cut[1], absent
