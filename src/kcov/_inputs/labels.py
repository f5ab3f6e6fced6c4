"""What comes with each row, from any container: class labels, group names and numeric targets."""

import numbers
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._runtime.errors import warn
from .._typing import Array, Data
from . import chunks, foreign
from .cells import distinct_values
from .rows import Rows

MOST_GROUPS = 1000
_LABELS_AT_ONCE = 2**13  # a million text labels as one array would take hundreds of megabytes


def read_classes(y: Data, rows: Rows, name: str) -> tuple[Array, Array]:
    """The sorted classes, of the labels' own kind, and each row's index among them, (rows,)."""
    classes, labels = _factorized(y, rows, name)
    if classes.dtype.kind in "fc" and 2 * len(classes) > rows.count and (classes != classes.round()).any():
        raise ValueError(f"{name} holds continuous values, but class labels are needed")
    return classes, labels


def read_groups(y: Data, rows: Rows, name: str) -> tuple[Array, Array]:
    """The sorted names of the groups, (groups,), and each row's index among them, (rows,)."""
    names, indices = _factorized(y, rows, name)
    if len(names) > MOST_GROUPS:
        raise ValueError(
            f"{name} names {len(names):,} groups, but at most {MOST_GROUPS:,} are taken, as each is fitted "
            "by itself: merge the small ones"
        )
    return names, indices


def with_groups(rows: Rows, y: Data, name: str) -> tuple[Array, Rows]:
    """The sorted names of the groups, (groups,), and the rows with their indices among those as `groups`."""
    names, indices = read_groups(y, rows, name)
    return names, replace(rows, groups=indices.astype(np.min_scalar_type(len(names))))


def _factorized(y: Data, rows: Rows, name: str) -> tuple[Array, Array]:
    """The sorted distinct values, and each row's index among them, (rows,)."""
    labels, numbered = np.empty(rows.count, np.intp), dict[Any, int]()
    dtypes = set()
    for part, distinct, indices in _numbered_pieces(y, rows, name):
        labels[part] = np.array([numbered.setdefault(value, len(numbered)) for value in distinct])[indices]
        dtypes.add(distinct.dtype)
    values = list(numbered)
    try:
        order = sorted(range(len(values)), key=values.__getitem__)
    except TypeError as error:
        raise ValueError(f"{name} mixes labels of different kinds: {_kinds(values)}") from error
    ranks = np.argsort(order)
    for start in range(0, rows.count, _LABELS_AT_ONCE):
        labels[start : start + _LABELS_AT_ONCE] = ranks[labels[start : start + _LABELS_AT_ONCE]]
    names = np.fromiter(values, np.result_type(*dtypes or [float]), len(values))[order]
    is_listed_text = isinstance(y, list | tuple) and all(isinstance(value, str) for value in values)
    return names.astype(str) if is_listed_text else names, labels


def indices_among(classes: Array, y: Data, rows: Rows, name: str) -> Array:
    """Each label's index in `classes`, or -1, (rows,)."""
    labels, known = np.empty(rows.count, np.intp), {label: index for index, label in enumerate(classes)}
    for part, distinct, indices in _numbered_pieces(y, rows, name):
        _require_same_kind(distinct, classes, name)
        labels[part] = np.array([known.get(label, -1) for label in distinct])[indices]
    return labels


def accuracy(
    predicted: Data, y: Data, rows: Rows, weights: Array | None = None, classes: Array | None = None
) -> float:
    """The share of the rows whose `predicted` label is `y`. With `classes`, it holds indices into those."""
    if not rows.count:
        raise ValueError(f"{rows.name} has no rows to score")
    predicted, right = foreign.as_numpy(predicted), 0.0
    for part, distinct, indices in _numbered_pieces(y, rows, "y"):
        labels = predicted[part] if classes is None else classes[predicted[part]]
        _require_same_kind(distinct, labels[:1], "y")
        hits = labels == distinct[indices]
        right += hits.sum() if weights is None else hits @ weights[part]
    return float(right / (rows.count if weights is None else weights.sum()))


def read_targets(y: Data, rows: Rows, name: str) -> Array:
    """The targets as finite float64, (rows,) or (rows, outputs). They may be a view of the input."""
    values = chunks.as_floats(paired(y, rows, name), name).astype(np.float64, copy=False)
    if values.ndim > 2 or 0 in values.shape[1:]:
        raise ValueError(f"{name} has shape {values.shape}, but a number or a row of numbers each is needed")
    if not (finite := np.isfinite(values)).all():
        raise ValueError(f"{name} has a missing or infinite value in row {np.argwhere(~finite)[0, 0]}")
    return values


def require_given(y: Array, indices: Array | slice, name: str) -> None:
    """Refuses a missing value in the rows at `indices`. The others may hold anything."""
    part = y[indices]
    absent = np.ma.getmaskarray(part)
    if part.dtype.kind == "O":
        absent = absent | np.fromiter(map(chunks.is_missing, np.asarray(part).flat), bool).reshape(part.shape)
    elif part.dtype.kind in "fmM":
        absent = absent | ~np.isfinite(np.asarray(part))
    if absent.any():
        row = np.arange(len(y))[indices][np.argwhere(absent)[0, 0]]
        raise ValueError(f"{name} has a missing or infinite value in row {row}")


def warn_if_reordered(data: Data, rows: Rows, name: str) -> None:
    """Warns if `data` has the rows' index in another order: kcov pairs by position, and pandas would not."""
    given = foreign.index_of(data)
    if given is None or rows.index is None or len(given) != len(rows.index) or given.equals(rows.index):
        return
    # Equal sums of hashes tell that the members are the same, with no table of them in memory.
    if sum(map(hash, map(str, given))) == sum(map(hash, map(str, rows.index))):
        warn(
            f"{name} has the index of {rows.name} in another order, and is paired with it by position: "
            f"to pair by index, pass {name}.loc[{rows.name}.index]"
        )


def paired(y: Data, rows: Rows, name: str) -> Data:
    """`y` as something with a length and slices, which has an entry for each row."""
    if foreign.is_instance(y, "polars", "LazyFrame"):
        y = y.collect()
    elif foreign.is_instance(y, "anndata", "AnnData"):
        y = y.to_df()
    elif hasattr(type(y), "__dask_graph__"):
        y = y.compute()
    if chunks.is_sparse(y):
        raise ValueError(f"{name} is sparse, but a dense array is needed")
    if not isinstance(y, list | tuple | range) and not hasattr(y, "shape"):
        y = y if foreign.is_instance(y, "pyarrow", "Array", "ChunkedArray") else np.asarray(y)
    shape = tuple(y.shape) if hasattr(y, "shape") else (len(y),)
    if shape[:1] != (rows.count,):
        raise ValueError(f"{name} has shape {shape}, but {rows.name} has {rows.count} rows")
    warn_if_reordered(y, rows, name)
    return y


def _numbered_pieces(y: Data, rows: Rows, name: str) -> Iterator[tuple[slice, Array, Array]]:
    """Each stretch of rows as a slice, with its distinct labels and each row's index among them."""
    y = paired(y, rows, name)
    stored = (foreign.stored_chunk(y) or (1,))[0]
    step = stored * max(1, _LABELS_AT_ONCE // stored)
    for start in range(0, rows.count, step):
        piece = _piece(foreign.sliced(y, start, start + step))
        if piece.shape[1:] not in ((), (1,)):
            shape = (rows.count, *piece.shape[1:])
            raise ValueError(f"{name} has shape {shape}, but one label for each row of {rows.name} is needed")
        labels = np.asarray(piece).ravel()
        try:
            distinct, indices = distinct_values(labels)
        except TypeError as error:
            raise ValueError(f"{name} must hold one label for each row, but holds an {error}") from error
        if labels.dtype.kind in "fmM":
            absent = ~np.isfinite(distinct)
        else:
            absent = np.fromiter(map(chunks.is_missing, distinct), bool, len(distinct))
        distinct = distinct if labels.dtype.kind in "OT" else distinct.astype(labels.dtype, copy=False)
        if (missing := absent[indices] | np.ma.getmaskarray(piece).ravel()).any():
            raise ValueError(f"{name} has a missing label in row {start + missing.argmax()}")
        yield slice(start, start + len(labels)), distinct, indices


def _piece(labels: Data) -> Array:
    if not isinstance(labels, list | tuple):
        return foreign.as_numpy(labels)
    if any(issubclass(kind, str) for kind in set(map(type, labels))):
        # NumPy would turn NaN and numbers into text.
        return np.fromiter((None if v is np.ma.masked else v for v in labels), object, len(labels))
    try:
        piece = foreign.as_numpy(labels)
    except ValueError:  # of unequal lengths
        return np.fromiter(labels, object, len(labels))
    return np.array(labels, object) if piece.dtype.kind == "U" and not np.ma.is_masked(piece) else piece


def _kind(label: object) -> str:
    if isinstance(label, str | bytes):
        return "text" if isinstance(label, str) else "bytes"
    if isinstance(label, np.datetime64) or hasattr(label, "toordinal"):
        return "dates"
    return "numbers" if isinstance(label, numbers.Number | np.bool_) else "objects"


def _kinds(labels: Data) -> str:
    examples: dict[str, Any] = {}
    for label in labels:
        examples.setdefault(_kind(label), label.item() if isinstance(label, np.generic) else label)
    return " and ".join(f"{kind} such as {label!r:.40}" for kind, label in examples.items())


def _require_same_kind(labels: Array, classes: Array, name: str) -> None:
    if not set(map(_kind, labels)) <= set(map(_kind, classes)):
        raise ValueError(f"{name} holds {_kinds(labels)}, but the classes are {_kinds(classes)}")
