"""What comes with the rows to merge: the batch of each under every key, and the covariates to keep."""

import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._inputs import foreign
from .._inputs.labels import paired, read_groups, read_targets
from .._inputs.rows import Rows
from .._runtime.records import stored_as
from .._typing import Array, Data

FEWEST_ROWS = 5  # of a batch


@stored_as("Factor")
@dataclass(frozen=True, eq=False)
class Factor:
    """One column of `batches` or of `keep`."""

    title: str  # the column's name, or "" if it has none
    levels: Data  # the names of its batches or categories, as an array; None for numbers

    def is_valid(self) -> bool:
        return self.levels is None or (isinstance(self.levels, np.ndarray) and self.levels.ndim == 1)

    def index(self, names: Iterable[Any]) -> Array:
        """The index of each name among the levels, or -1, (names,)."""
        known = {name: index for index, name in enumerate(self.levels)}
        return np.array([known.get(name, -1) for name in names], np.intp)

    def level(self, index: int) -> str:
        """One level, as a message quotes it."""
        name = self.levels[index]
        name = str(name) if isinstance(name, np.datetime64) else getattr(name, "item", lambda: name)()
        return f"{self.title} {name!r}".lstrip()


@dataclass(frozen=True, eq=False)
class Batches:
    """Each row's batches, by way of the combinations of them that occur."""

    keys: tuple[Factor, ...]
    combinations: Array  # the batch under each key, (keys, combinations)
    groups: Array  # each row's combination, (rows,)

    @staticmethod
    def of(batches: Data, rows: Rows, fitted: Sequence[Factor] = ()) -> "Batches":
        """The batches of a user's argument. After a fit its keys must be the `fitted` ones."""
        if isinstance(batches, tuple) and len(batches) == len(fitted) > 1 and all(map(_is_name, batches)):
            columns = [("", name) for name in batches]
        else:
            columns = [("", batches)] if _is_name(batches) else _columns(batches, rows, "batches")
        keys: list[Factor] = []
        groups, combinations = np.zeros(rows.count, np.uint8), np.zeros((0, 1), np.intp)
        for title, column in _matched(columns, fitted, "batches"):
            if _is_name(column):
                names, indices = np.array([column], object), np.zeros(rows.count, np.intp)
            else:
                names, indices = read_groups(column, rows, _argument("batches", title))
            found = np.arange(len(names))
            if keys:
                found, indices = np.unique(groups.astype(np.intp) * len(names) + indices, return_inverse=True)
            keys.append(Factor(title, names))
            combinations = np.vstack(
                [combinations[:, found // max(1, len(names))], found % max(1, len(names))]
            )
            groups = indices.astype(np.min_scalar_type(len(found)))
        return Batches(tuple(keys), combinations, groups)

    def under(self, key: int) -> Array:
        """Each row's batch under one key, (rows,)."""
        return self.combinations[key].astype(np.min_scalar_type(len(self.keys[key].levels)))[self.groups]

    def named(self, combination: int) -> str:
        indices = self.combinations[:, combination]
        return " with ".join(key.level(index) for key, index in zip(self.keys, indices, strict=True))

    def require_rows(self) -> None:
        """Refuse a batch that is too small to correct."""
        counts = np.bincount(self.groups)
        for key, own in zip(self.keys, self.combinations, strict=True):
            sizes = np.bincount(own, counts).astype(int)
            if len(small := np.flatnonzero(sizes < FEWEST_ROWS)):
                listed = ", ".join(f"{key.level(index)} has {sizes[index]}" for index in small[:5])
                raise ValueError(
                    f"a batch with fewer than {FEWEST_ROWS} rows is too small to correct, and {listed}"
                    f"{f' ({len(small)} such batches in all)' * (len(small) > 5)}: "
                    "leave such rows out, or join them to a like batch"
                )

    def reference(self, reference: Data) -> Array:
        """The reference's batch under each key, or -1 where it names none, (keys,)."""
        if reference is None:
            return np.full(len(self.keys), -1)
        titles = [key.title for key in self.keys]
        if isinstance(reference, tuple) and len(reference) == len(titles):
            reference = dict(enumerate(reference))
        elif isinstance(reference, Mapping) and reference and set(map(str, reference)) <= set(titles):
            reference = {titles.index(str(title)): name for title, name in reference.items()}
        elif _is_name(reference):
            holders = [at for at, key in enumerate(self.keys) if key.index([reference])[0] >= 0]
            if len(holders) > 1:
                raise ValueError(
                    f"reference is {reference!r}, which several keys have: name its key, as in "
                    f"{{{titles[0]!r}: {reference!r}}}, or give a tuple with a batch of each key"
                )
            reference = {holders[0] if holders else 0: reference}
        else:
            raise ValueError(f"reference must name a batch, or one for keys of batches, but is {reference!r}")
        found = np.full(len(titles), -1)
        for at, name in reference.items():
            found[at] = self.keys[at].index([name])[0]
            if found[at] < 0:
                raise ValueError(f"reference is {name!r}, but batches has only {some_levels(self.keys[at])}")
        return found


@dataclass(frozen=True, eq=False)
class Covariates:
    factors: tuple[Factor, ...]
    columns: list[Array]  # numbers, or indices among a factor's levels

    @staticmethod
    def of(keep: Data, rows: Rows, fitted: Sequence[Factor] = ()) -> "Covariates":
        """The covariates of a user's argument. The levels of `fitted` ones keep their indices."""
        factors, columns = [], []
        if keep is not None and _is_name(keep):
            raise ValueError(f"keep must hold a value for each row of {rows.name}, but is {keep!r}")
        given = [] if keep is None else _matched(_columns(keep, rows, "keep"), fitted, "keep")
        for at, (title, column) in enumerate(given):
            name, levels = _argument("keep", title), None
            column = paired(column, rows, name)
            if fitted[at].levels is None if fitted else _holds_numbers(column):
                values = read_targets(column, rows, name).reshape(rows.count)
            else:
                levels, values = read_groups(column, rows, name)
                if fitted:
                    joined = np.array([*fitted[at].levels, *levels[fitted[at].index(levels) < 0]], object)
                    levels, values = joined, Factor(title, joined).index(levels)[values]
            factors.append(Factor(title, levels))
            columns.append(values)
        return Covariates(tuple(factors), columns)

    def require_apart_from(self, batches: Batches) -> None:
        """Refuse a covariate that a key determines, and a category that determines a key."""
        for at, key in enumerate(batches.keys if self.factors else ()):
            own, taken = batches.under(at), _argument("batches", key.title)
            for factor, values in zip(self.factors, self.columns, strict=True):
                kept = _argument("keep", factor.title)
                if _is_determined(values, own):
                    cause = f"{kept} is determined by {taken}: it has one value in each batch"
                elif factor.levels is not None and _is_determined(own.astype(np.intp), values):
                    cause = f"{kept} determines {taken}: each of its levels lies in one batch"
                else:
                    continue
                raise ValueError(
                    f"{cause}, so its effect cannot be told from theirs. Leave it out of keep, or that key "
                    "out of batches"
                )

    def at(self, indices: Array) -> Array:
        """Their values in some rows, (rows, covariates)."""
        return np.array([column[indices] for column in self.columns], float).reshape(-1, len(indices)).T


def regressors(factors: Sequence[Factor], values: Array) -> Array:
    """Standardised columns for a regression, (rows, k): each number, and all but one level of a category."""
    columns = [
        own[:, None] if factor.levels is None else own[:, None] == np.unique(own)[1:]
        for factor, own in zip(factors, values.T, strict=True)
    ]
    design = np.hstack([values[:, :0], *columns])
    design = design[:, np.ptp(design, axis=0) > 0]
    design /= abs(design).max(axis=0)  # squares of the values themselves could overflow
    return (design - design.mean(axis=0)) / design.std(axis=0)


def _is_determined(values: Array, groups: Array) -> bool:
    """Whether the values vary, but only between the groups."""
    one_of_each = np.empty(int(groups.max()) + 1, values.dtype)
    one_of_each[groups] = values
    return bool(np.ptp(values) and abs(values - one_of_each[groups]).max() <= 1e-9 * np.ptp(values))


def some_levels(key: Factor) -> str:
    return ", ".join(map(key.level, range(min(12, len(key.levels))))) + ", ..." * (len(key.levels) > 12)


def _is_name(value: Data) -> bool:
    """Whether it is one batch's name, and no container of names."""
    if isinstance(value, str | bytes | np.generic):
        return True
    return isinstance(value, Hashable) and not isinstance(value, Iterable) and not hasattr(value, "shape")


def _argument(name: str, title: str) -> str:
    return f"{name}[{title!r}]" if title else name


def _columns(table: Data, rows: Rows, name: str) -> list[tuple[str, Data]]:
    """The title and the values of each column of a frame, a dict or an array, or of one column alone."""
    if foreign.is_dask(table) or foreign.is_instance(table, "polars", "LazyFrame"):
        table = paired(table, rows, name)  # computed once, for all its columns
    if isinstance(table, Mapping) or foreign.is_instance(table, "pandas", "DataFrame"):
        columns = [(str(title), column) for title, column in table.items()]
    elif hasattr(table, "columns"):  # Polars and Arrow
        columns = [(title, table[title]) for title in getattr(table, "column_names", table.columns)]
    elif isinstance(table, list | tuple) and table and isinstance(table[0], list | tuple | np.ndarray):
        if len(set(map(np.shape, table))) > 1:
            raise ValueError(f"{name} has rows of different lengths")
        columns = [("", list(column)) for column in zip(*table, strict=True)]
    elif len(getattr(table, "shape", ())) == 2:
        columns = [("", column) for column in foreign.as_numpy(paired(table, rows, name)).T]
    else:
        columns = [(str(title) if isinstance(title := getattr(table, "name", None), str) else "", table)]
    if not columns:
        raise ValueError(f"{name} has no columns")
    return columns


def _matched(columns: list[tuple[str, Data]], fitted: Sequence[Factor], name: str) -> list[tuple[str, Data]]:
    """The columns in the order of the fit's, and under their titles: by name if several have names."""
    if not fitted:
        return columns
    titles, given = [factor.title for factor in fitted], dict(columns)
    if all(titles) and all(given) and len(columns) > 1:
        if set(titles) <= set(given):
            return [(title, given[title]) for title in titles]
    elif len(columns) == len(titles):
        return [(title, column) for title, (_, column) in zip(titles, columns, strict=True)]
    wanted, found = (
        own if all(own) else f"{len(own)} column{'s' * (len(own) > 1)}"
        for own in (titles, [t for t, _ in columns])
    )
    raise ValueError(f"{name} has {found}, but the fit had {wanted}")


def _holds_numbers(column: Data) -> bool:
    """Whether the values are numbers that are not declared categories."""
    declared = str(getattr(column, "dtype", getattr(column, "type", ""))).lower()
    if declared.startswith(("categor", "enum", "dictionary")):
        return False
    head = np.asarray(foreign.as_numpy(foreign.sliced(column, 0, 1000)), object)
    return any(isinstance(value, numbers.Real) and value == value for value in head.flat)
