"""Giving a target's rows back as the source would have measured them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from .._adapting.hypotheses import CORRECTIONS
from .._adapting.report import Report
from .._batches.standards import Regrid
from .._columns.profile import categorical_columns
from .._correcting.fitting import Settings, fitted_groups
from .._correcting.reporting import group_report, joined_report
from .._correcting.stored import ByGroup, Correction, Group
from .._correcting.tables import LINEAR
from .._inputs import foreign
from .._inputs.holding import as_table, unwrap
from .._inputs.labels import with_groups
from .._inputs.opening import open_tables
from .._inputs.rows import Layout, Rows
from .._runtime import checks
from .._runtime.errors import warn
from .._runtime.memory import MemoryEstimate
from .._runtime.resources import Job
from .._solvers.request import Setup
from .._typing import Array, Data, Progress
from .model import Savable
from .same_container import like
from .settings import DEFAULT_MEMORY
from .standards import on_source_channels, open_standards

_LEAST_UNPAIRED_ROWS, _LEAST_PAIRS = 5, 3
_STEPS = MemoryEstimate(corrected_chunks=2**23)  # a few copies of a chunk, which takes up to 1 MB


@dataclass(eq=False, repr=False, kw_only=True)
class Corrector(Savable[Correction]):
    """A correction that gives target rows as the source would have measured them, for a frozen model.

    It needs no labels. It weighs whether the columns drifted or the population changed, and changes a column
    only by a gain and an offset that fit it. Zeros, signs, codes for missing, ids and categories are kept.
    What it cannot mend comes back bit for bit, and the report names it.

    Parameters
    ----------
    columns : list of names or positions, optional
        The only columns that may be corrected. Whole numbers among them are measurements, and not codes.
    correction : {"auto", "centre", "standardise", "none"}, default "auto"
        "centre" gives each column the source's mean, whatever the rows suggest, and "standardise" its
        deviation too, as when both tables are control samples. "none" only reports.
    max_memory, n_threads, random_state, progress : as for `kcov.KOT`

    References
    ----------
    Wang, Veltkamp and Kowalski, 1991
        Multivariate instrument standardization. The paired correction is a ridge form of its direct method.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> source, target = np.random.default_rng(0).normal(10, 2, size=(2, 500, 4))
    >>> target[:, 2] *= 60
    >>> corrected = kcov.Corrector().fit(source, target).transform(target)
    >>> corrected.mean(axis=0).round().tolist(), (corrected == target).all(axis=0).tolist()
    ([10.0, 10.0, 10.0, 10.0], [True, True, False, True])
    """

    columns: Any = None
    correction: str = "auto"
    max_memory: int | str = DEFAULT_MEMORY
    n_threads: int | None = None
    random_state: Any = 0
    progress: Progress = False

    _state_type = Correction

    def fit(
        self, X_source: Data, X_target: Data, *, target_groups: Data = None, paired: bool = False
    ) -> Self:
        """The corrector, fitted. It warns if the correction is in doubt, and of faults that it leaves.

        Parameters
        ----------
        X_source, X_target : rows, of shape (rows, columns)
            They may have missing cells and columns of text or categories.
        target_groups : array of shape (rows,), optional
            The site or instrument of each target row. Each of up to 1,000 gets a correction of its own, and
            needs 5 rows or 3 pairs.
        paired : bool, default False
            Whether row i of both tables is the same item. A column may then draw on the others too,
            the two instruments may have different channels, and a pair that disagrees is left out.
        """
        paired, seed, job = checks.flag(paired, "paired"), checks.seed(self.random_state), self._job()
        correction = checks.one_of(self.correction, "correction", CORRECTIONS)
        given = {"X_source": X_source, "X_target": X_target}
        source, target = (
            open_standards(given, self.columns) if paired else open_tables(given, LINEAR.function)
        )
        if paired and source.count != target.count:
            raise ValueError(
                f"paired=True says that row i of both tables is the same item, but X_source has "
                f"{source.count} rows and X_target has {target.count}"
            )
        allowed = None if self.columns is None else _column_indices(_listed(self.columns), source.layout)
        names: tuple[Any, ...] = ()
        if target_groups is not None:
            names, target = _grouped(target, target_groups, "target_groups")
        _require_rows(source, target, names, _LEAST_PAIRS if paired else _LEAST_UNPAIRED_ROWS)
        with job:
            settings = Settings(allowed, correction, paired, seed)
            groups, cautions = zip(*fitted_groups(source, target, settings, job), strict=True)
        if doubtful := [index for index, caution in enumerate(cautions) if caution]:
            which = f" of {', '.join(repr(names[index]) for index in doubtful)}" if names else ""
            warn(f"the correction{which} is in doubt (see report()): {'; and '.join(cautions[doubtful[0]])}")
        self._state = Correction(Setup(_without_levels(target.layout), LINEAR, "exact", None), names, groups)
        return self

    def transform(self, X: Data, domain: Data = None) -> Data:
        """The corrected rows, (rows, columns), in the container, column order and index of `X`.

        A column that did not move comes back bit for bit. One of integers that moved becomes float64. Lists,
        files, sparse tensors and an AnnData's `raw` come back as NumPy or CSR arrays. Lazy rows stay lazy.
        Where the instruments have different channels, the result is an array or a frame on the source's.

        Parameters
        ----------
        X : rows
        domain : a group's name, or an array of shape (rows,) of those
            Needed after a fit with `target_groups`.
        """
        fitted, job = self._fitted, self._job()
        by_row = (
            not isinstance(domain, str | bytes)
            and isinstance(domain, Iterable)
            and getattr(domain, "ndim", None) != 0
        )
        if foreign.is_instance(X, "polars", "LazyFrame"):
            return self.transform(X.collect(), domain).lazy() if by_row else self._lazily(X, domain)
        table = as_table(unwrap(X, "X"), "X", any_cells=True)
        rows, names = fitted.setup.open(table, "X"), (domain,)
        if by_row:
            names, rows = _grouped(rows, domain, "domain")
        groups = tuple(map(self._group, names)) or fitted.groups[:1]
        moved = np.unique(np.concatenate([group.moved for group in groups]))
        row_numbers = MemoryEstimate(row_numbers=10 * rows.count * (rows.groups is not None))
        with job, job.holding(_STEPS + row_numbers):
            rows = replace(rows, step=ByGroup(groups))
            if groups[0].steps and isinstance(regrid := groups[0].steps[0], Regrid):
                return on_source_channels(X, rows, regrid, job)
            return like(X, table, rows, moved, job)

    def _lazily(self, query: Data, domain: Data) -> Data:
        correct = partial(replace(self, progress=False)._with(self._fitted).transform, domain=domain)
        schema = correct(query.clear().collect()).schema
        pushed = dict.fromkeys(("predicate_pushdown", "projection_pushdown"), False)
        return query.map_batches(correct, schema=schema, streamable=True, **pushed)

    def report(self, domain: Data = None) -> Report:
        """A `Report`: a verdict, what moved, the hypotheses' weights, and what was corrected or left.

        Its trust = (1 - doubt) x (1 - unknown share) x (1 - the share of the columns that no line fits). With
        pairs it is the R² of a typical corrected column with the source's, on items left out.

        Parameters
        ----------
        domain : a group's name, optional
            Without it, all the groups are in one report, which has the worst of each figure.
        """
        fitted, columns = self._fitted, self._fitted.setup.layout.columns
        if domain is None and fitted.names:
            return joined_report({name: self.report(name) for name in fitted.names})
        return group_report(self._group(domain), columns)

    def _saved_settings(self) -> dict[str, Any]:
        columns = None if self.columns is None else _listed(self.columns)
        return super()._saved_settings() | {"columns": columns}

    def _with(self, state: Correction) -> Self:
        self._job()
        self._state = state
        return self

    def _job(self) -> Job:
        return Job(self.max_memory, self.n_threads, self.progress)

    def _group(self, name: Any) -> Group:
        names = self._fitted.names
        if name in (names or (None, "target")):
            return self._fitted.groups[names.index(name) if names else 0]
        if not names:
            raise ValueError(f"domain is {name!r}, but the fit had no target_groups")
        known = ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12)
        raise ValueError(f"domain must be a group that the fit saw ({known}), but is {name!r}")


def _without_levels(layout: Layout) -> Layout:
    """The layout in which categories are not read. They never change, and their levels may be private."""
    unread = np.union1d(categorical_columns(layout), layout.left_out).astype(int)
    return replace(layout, categories=(), left_out=tuple(unread.tolist()))


def _listed(columns: Any) -> list[Any]:
    columns = [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else columns
    return [column.item() if isinstance(column, np.generic) else column for column in columns]


def _column_indices(columns: list[Any], layout: Layout) -> Array:
    """The indices of the columns. A name comes before a position, since a frame's names may be numbers."""
    indices, names = [], layout.columns or ()
    for column in columns:
        found = [index for index, name in enumerate(names) if name == str(column)]
        if not found and not (type(column) is int and -layout.width <= column < layout.width):
            known = "no column of that name" if names else "no names"
            raise ValueError(
                f"columns has {column!r}, but the tables have {layout.width} columns, and {known}"
            )
        indices += found or [column % layout.width]
    return np.array(indices, np.intp)


def _grouped(rows: Rows, groups: Data, argument: str) -> tuple[tuple[Any, ...], Rows]:
    """The groups' names as Python values, and the rows with each one's index among those."""
    names, rows = with_groups(rows, groups, argument)
    return tuple(names if names.dtype.kind in "mM" else names.tolist()), rows


def _require_rows(source: Rows, target: Rows, names: tuple[Any, ...], least: int) -> None:
    counts = {rows.name: rows.count for rows in (source, target)}
    if target.groups is not None:
        counts |= {
            f"group {name!r}": count for name, count in zip(names, np.bincount(target.groups), strict=True)
        }
    for name, count in counts.items():
        if count < least:
            raise ValueError(f"{name} has {count} rows, too few to correct: at least {least} are needed")
