"""The values in one column of any library: which occur, and whether they are numbers, text or dates."""

import re
import unicodedata
from datetime import timedelta
from importlib import import_module
from typing import Any
from uuid import UUID

import numpy as np

from .._typing import Array, Data
from . import chunks, foreign

NUMBERS, TEXT, DATES = "numbers", "text", "dates"
_NUMERAL = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")


def factorize(column: Data) -> tuple[Array, Array]:
    """The distinct values, (levels,), and each cell's index among them, (rows,), or -1 if it is missing."""
    try:
        values, indices = _factorize(column)
    except TypeError:  # lists and the like have no hash, and are refused by their type
        values, indices = np.fromiter(foreign.as_numpy(column), object), np.arange(len(column))
    if values.dtype.kind != "O":
        present = values == values
    elif set(map(type, values)) == {str}:
        return values, indices
    else:
        present = ~np.fromiter(map(chunks.is_missing, values), bool, len(values))
    return values[present], np.append(np.where(present, present.cumsum() - 1, -1), -1)[indices]


def _factorize(column: Data) -> tuple[Array, Array]:
    if foreign.is_instance(getattr(column, "dtype", None), "pandas", "ArrowDtype"):
        column = column.array.__arrow_array__()
    if foreign.is_instance(column, "pandas", "Series"):
        indices, values = column.factorize()
        return np.asarray(values), indices
    if foreign.is_instance(column, "polars", "Series"):
        pl = import_module("polars")
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            values = (column := column.cast(pl.String)).unique().drop_nulls()
            indices = column.cast(pl.Enum(values)).to_physical().cast(pl.Int32)
            return values.to_numpy(), indices.fill_null(-1).to_numpy()
    elif foreign.is_instance(column, "pyarrow", "ChunkedArray"):
        types = import_module("pyarrow").types
        # A dictionary may hold values that no row uses, and nulls.
        column = column.cast(column.type.value_type) if types.is_dictionary(column.type) else column
        if not (types.is_nested(column.type) or types.is_null(column.type)):
            encoded = column.combine_chunks().dictionary_encode()
            return np.asarray(encoded.dictionary), np.asarray(encoded.indices.fill_null(-1))
    cells = foreign.as_numpy(column)
    if cells.ndim > 1:
        raise TypeError("the cells are vectors")
    if np.ma.is_masked(cells):
        cells = np.where(np.ma.getmask(cells), np.array(None), cells)
    return distinct_values(cells.astype(float) if chunks.are_plain_numbers(cells) else cells)


def distinct_values(cells: Array) -> tuple[Array, Array]:
    """The distinct values of a 1-D array, missing ones too, and each cell's index among them, (rows,).

    Text is hashed, which is quicker than sorting it, and comes back as objects. So do objects.
    """
    if cells.dtype.kind in "biufcmM":
        return np.unique(cells, return_inverse=True)
    listed = cells.tolist()
    numbered = {value: index for index, value in enumerate(dict.fromkeys(listed))}
    return np.fromiter(numbered, object), np.fromiter(map(numbered.__getitem__, listed), np.intp)


def kinds_of(values: Array) -> dict[str, int]:
    """The index of one of the `values` for each kind among them, such as `NUMBERS` or "a list"."""
    some = values if values.dtype.kind == "O" else values[:1]
    by_type = dict(zip(map(type, some), range(len(some)), strict=True))
    return {_kind(values[index]): index for index in by_type.values()}


def _kind(value: Any) -> str:
    if isinstance(value, str | bytes | UUID) or foreign.is_instance(value, "pandas", "Interval"):
        return TEXT
    if isinstance(value, np.datetime64 | np.timedelta64 | timedelta) or hasattr(value, "strftime"):
        return DATES
    return NUMBERS if chunks.is_number(value) else f"a {type(value).__name__}"


def as_levels(values: Array) -> list[Any]:
    """Text or numbers as the Python values that stand for them whatever their container: 2.0 gives 2."""
    listed = values.tolist()
    return listed if set(map(type, listed)) in ({str}, {int}) else list(map(_level, listed))


def is_numeral(level: Any) -> bool:
    """Whether a level is text that spells a number."""
    return isinstance(level, str) and _NUMERAL.fullmatch(level) is not None


def plain_spelling(level: Any) -> Any:
    """A level without its case, its outer spaces and Unicode's compatibility forms."""
    if not isinstance(level, str):
        return level
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", level).casefold()).strip()


def _level(value: Any) -> str | int | float:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if _kind(value) == TEXT:
        return str.__str__(value) if isinstance(value, str) else str(value)  # an enum's str() is its name
    return int(value) if float(value).is_integer() else float(value)
