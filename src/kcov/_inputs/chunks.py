"""Turning a slice of a user's data into checked floats, dense or CSR."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._typing import Array, Chunk, Data
from . import foreign

_NOT_NUMBERS = {
    "U": "text", "S": "text", "T": "text", "c": "complex numbers", "M": "dates", "m": "time spans",
}  # fmt: skip
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_PLAIN_NUMBERS = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32, np.bool_}

ONLY_LEARNERS = (
    ". AlignedClassifier and AlignedRegressor take tables with missing cells, text and dates, "
    'unless their kernel is "chi2" or a callable'
)

is_sparse: Callable[[Data], bool] = sp.issparse


def is_single(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" and dtype.itemsize == 4


class BadValueError(ValueError):
    """A cell that is refused. `complaint` has {row} for its row, which still counts from the chunk's top."""

    def __init__(self, name: str, complaint: str, row: int, column: object = None) -> None:
        super().__init__(name, complaint, row, column)
        self.name, self.complaint, self.row, self.column = name, complaint, row, column

    def __str__(self) -> str:
        column = "" if self.column is None else f"column {self.column!r} of "
        return f"{column}{self.name} {str(self.row).join(self.complaint.rsplit('{row}', 1))}"


def bad_value(name: str, complaint: str, values: Chunk, flagged: Array) -> BadValueError:
    """The error for the first `flagged` entry of an array, or the first such stored one of a CSR array."""
    first = int(flagged.argmax())
    if is_sparse(values):
        row = int(np.searchsorted(values.indptr, first, side="right")) - 1
        return BadValueError(name, complaint, row, int(values.indices[first]))
    return BadValueError(name, complaint, *_row_and_column(first, flagged.shape))


def _row_and_column(entry: int, shape: tuple[int, ...]) -> tuple[int, int | None]:
    position = np.unravel_index(entry, shape or (1,))
    return int(position[0]), int(position[1]) if len(position) == 2 else None


def is_missing(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value is np.ma.masked
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def is_number(value: Any) -> bool:
    vector = isinstance(value, np.ndarray) and value.ndim
    other = isinstance(value, str | bytes | complex | np.complexfloating)
    return hasattr(value, "__float__") and not (vector or other)


def are_plain_numbers(objects: Array) -> bool:
    """Whether NumPy can make floats of all these objects at once, with NaN for None."""
    return objects.dtype.kind == "O" and set(map(type, objects.flat)) <= _PLAIN_NUMBERS


def check_dtype(dtype: np.dtype[Any], name: str, advice: str = "") -> None:
    """Refuses all but real numbers and objects, which are checked as they are read."""
    if dtype.kind not in "biufO":
        what, advice = _NOT_NUMBERS.get(dtype.kind, "records"), advice * (dtype.kind not in "cV")
        raise ValueError(f"{name} holds {what} (dtype {dtype}), but real numbers are needed{advice}")


def as_floats(values: Data, name: str, advice: str = "") -> Array:
    """The values as float64, or float32 if they are that, with NaN where one is missing."""
    if type(values) is np.ndarray and values.dtype in _FLOATS:
        return values

    def as_float(entry: int, value: Any) -> float:
        if is_missing(value):
            return np.nan
        if not is_number(value):
            what = "text" if isinstance(value, str | bytes) else f"a {type(value).__name__}"
            complaint = f"holds {what} ({value!r:.40}) in row {{row}}, but real numbers are needed{advice}"
            raise BadValueError(name, complaint, *_row_and_column(entry, array.shape))
        return float(value)

    values = foreign.as_numpy(values)
    array = np.asarray(values)
    check_dtype(array.dtype, name, advice)
    if array.dtype.kind == "O" and not are_plain_numbers(array):
        numbers = map(as_float, range(array.size), array.flat)
        array = np.fromiter(numbers, np.float64, array.size).reshape(array.shape)
    array = array.astype(np.float32 if is_single(array.dtype) else np.float64, copy=False)
    return np.where(np.ma.getmask(values), np.nan, array) if np.ma.is_masked(values) else array


def checked_csr(matrix: Data, name: str) -> Chunk:
    """A CSR array, which shares a CSR input's memory and is a copy of any other format."""
    matrix = matrix if matrix.format in ("csr", "csc", "bsr", "coo") else matrix.tocsr()
    require_valid(matrix, name)
    return sp.csr_array(matrix)


def require_valid(matrix: Data, name: str) -> None:
    """Refuses index arrays that are out of range or order, which SciPy's converters would trust."""
    if matrix.format in ("csr", "csc", "bsr"):
        major, minor = matrix.shape[::-1] if matrix.format == "csc" else matrix.shape
        if matrix.format == "bsr":
            major, minor = major // matrix.blocksize[0], minor // matrix.blocksize[1]
        starts = matrix.indptr
        valid = (
            starts.shape == (major + 1,)
            and starts.dtype.kind == "i"
            and starts[0] == 0
            and starts[-1] <= len(matrix.indices) == len(matrix.data)
            and bool(np.all(starts[:-1] <= starts[1:]))
            and _within(matrix.indices[: starts[-1]], minor)
        )
    else:
        valid = len(matrix.row) == len(matrix.col) == len(matrix.data)
        valid = valid and _within(matrix.row, matrix.shape[0]) and _within(matrix.col, matrix.shape[1])
    if not valid:
        raise ValueError(
            f"{name} is a malformed {matrix.format.upper()} matrix: "
            "its index arrays are out of range, out of order or of the wrong length"
        )


def _within(indices: Array, count: int) -> bool:
    if indices.ndim != 1 or indices.dtype.kind != "i":
        return False
    return indices.size == 0 or bool(indices.min() >= 0 and indices.max() < count)


def csr_rows(matrix: Chunk, start: int, stop: int) -> Chunk:
    """A copy of some rows, without SciPy's pass over their columns."""
    starts = matrix.indptr[start : stop + 1]
    entries = slice(starts[0], starts[-1])
    arrays = matrix.data[entries].copy(), matrix.indices[entries].copy(), starts - starts[0]
    return sp.csr_array(arrays, shape=(len(starts) - 1, matrix.shape[1]))


def with_values(matrix: Chunk, values: Array) -> Chunk:
    if values is matrix.data and isinstance(matrix, sp.csr_array):  # SciPy's constructor is slow
        return matrix
    return sp.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def repeated_row(values: Array, columns: Array, shape: tuple[int, int]) -> Chunk:
    starts = np.arange(shape[0] + 1) * len(values)
    return sp.csr_array(
        (np.tile(values, shape[0]), np.tile(columns.astype(np.intp), shape[0]), starts), shape
    )


def translated(chunk: Chunk, columns: Array, amounts: Array) -> Chunk:
    """The chunk plus `amounts` in `columns`, in float64, as the sum may need more digits than either."""
    return chunk + (repeated_row(amounts, columns, chunk.shape) if is_sparse(chunk) else amounts)


def with_columns(chunk: Chunk, order: Array) -> Chunk:
    """The chunk with its columns reordered, so that column j is the old column `order[j]`."""
    return sp.csr_array(chunk[:, order]).sorted_indices() if is_sparse(chunk) else chunk[:, order]


def length(chunk: Chunk) -> int:
    return chunk.shape[0] if is_sparse(chunk) else len(chunk)


def pick(chunk: Chunk, indices: Array) -> Chunk:
    return [chunk[index] for index in indices] if isinstance(chunk, list) else chunk[indices]


def concatenate(chunks: Sequence[Chunk]) -> Chunk:
    if is_sparse(chunks[0]):
        return sp.csr_array(sp.vstack(chunks, format="csr"))
    if all(isinstance(chunk, np.ndarray) and chunk.shape[1:] == chunks[0].shape[1:] for chunk in chunks):
        return (np.ma if any(map(np.ma.is_masked, chunks)) else np).concatenate(chunks)
    return [sample for chunk in chunks for sample in chunk]
