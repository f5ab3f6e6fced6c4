"""`compare`, and its result."""

import html
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, NamedTuple

from .._correcting.comparing import ABSENT, ColumnResult, compared
from .._correcting.reporting import formula
from .._inputs.holding import Held, unwrap
from .._inputs.names import column_order
from .._inputs.opening import open_tables
from .._operators.validation import require_two_rows
from .._runtime import checks
from .._runtime.resources import Job
from .._typing import Data, Progress
from .settings import DEFAULT_MEMORY

_SHOWN = 30  # columns
_HEAD = "column", "kind", "size", "distance", "change"
_SHARES = ("category shares", "share missing", "absent")


class Change(NamedTuple):
    column: Any
    moved: bool
    kind: str
    size: float
    distance: float
    gain: float
    offset: float
    missing: float
    pvalue: float

    def cells(self) -> tuple[str, ...]:
        words = {
            "offset": f"x became {formula(self.gain, self.offset)}",
            "gain": f"x became {formula(self.gain, self.offset)}",
            "shape": "no gain and offset explain it",
            "category shares": f"{self.size:.0%} of the rows have another value",
            "stuck": "one value in all of the target",
            "absent": f"no value in the {'target' if self.size > 0 else 'source'}",
        }
        gaps = f"missing in {abs(self.missing):.0%} {'more' if self.missing > 0 else 'fewer'} of the rows"
        text = words.get(self.kind, gaps)
        if self.kind not in ("share missing", "absent") and abs(self.missing) >= 0.05:
            text += f"; {gaps}"
        size = f"{self.size:.1%}" if self.kind in _SHARES else f"{self.size:.3g}"
        return str(self.column), self.kind, size, f"{self.distance:.3g}", text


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
        they count as a series. If they are merely sorted, shuffle them.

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
    columns: tuple[Change, ...]
    pairs: list[tuple[Any, Any, float, float]]
    inconclusive: list[Any]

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
            "offset", "gain", "shape", "category shares", "share missing", "stuck", "absent", or "none".
        size
            For numbers, the Wasserstein distance in the column's own units. Else a share of the rows.
        distance
            Without units: that size over the source's deviation, or 2.5 times that share.
        gain, offset
            The line that takes the source's numbers to the target's: 1.8 and 32 from Celsius to Fahrenheit.
        missing
            The target's share of missing cells less the source's.
        pvalue
            Of this column alone. Its rows count as a series only where that decides whether it moved.
        """
        import narwhals.stable.v2 as nw

        backend: Any = checks.one_of(library, "library", ("pandas", "polars", "pyarrow"))
        fields = {name: [getattr(change, name) for change in self.columns] for name in Change._fields}
        return nw.from_dict(fields, backend=backend).to_native()

    def _rows(self) -> list[tuple[str, ...]]:
        return [change.cells() for change in self.columns[: min(_SHOWN, len(self.moved))]]

    def _sentences(self) -> list[str]:
        shown = f", of which these are the first {_SHOWN}" * (len(self.moved) > _SHOWN)
        sentences = [f"{len(self.moved) or 'None'} of {len(self.columns)} columns moved{shown}."]
        sentences += [
            f"{a!r} and {b!r} go together differently: a correlation of {before:.2f} became {after:.2f}."
            for a, b, before, after in self.pairs[:5]
        ]
        if self.inconclusive:
            sentences.append(
                f"Neighbouring rows are alike, so chance may explain {len(self.inconclusive)} more, such as "
                f"{self.inconclusive[0]!r}. If the rows are merely sorted, shuffle them."
            )
        return sentences

    def __repr__(self) -> str:
        rows = [_HEAD, *self._rows()] if self.moved else []
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(lines + self._sentences())

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in self._rows())
        table = f"<table><thead><tr>{tagged('th', _HEAD)}</tr></thead><tbody>{body}</tbody></table>"
        # The classes keep MathJax from reading a name with dollar signs as a formula.
        content = table * bool(body) + tagged("p", self._sentences())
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
    with job:
        results, pairs = compared(domains, seed, job)
    names = source.names or target.names or range(domains[0].layout.width)
    named = [(names[index], result) for index, result in results.items()] + absent
    columns = sorted(starmap(_change, named), key=lambda change: (not change.moved, -change.distance))
    return Changes(
        [change.column for change in columns if change.moved],
        tuple(columns),
        [(names[a], names[b], before, after) for a, b, before, after in pairs],
        [name for name, result in named if result.hidden],
    )


def _change(name: Any, result: ColumnResult) -> Change:
    kind, size, distance, test, gain, offset = result.finding
    kind = kind if result.moved or kind == "absent" else "none"
    return Change(name, result.moved, kind, size, float(distance), gain, offset, result.missing, test.pvalue)


def _shared_columns(source: Held, target: Held) -> tuple[Held, Held, list[tuple[Any, ColumnResult]]]:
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
        result = ABSENT._replace(finding=ABSENT.finding._replace(size=sign), missing=sign)
        absent += [(name, result) for name in held.data.names if str(name) not in shared]
    return cut[0], cut[1], absent
