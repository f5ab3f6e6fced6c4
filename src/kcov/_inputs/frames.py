"""pandas, Polars and Arrow frames, in and out. This loads on first use, to keep `import kcov` quick."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from importlib import import_module
from itertools import accumulate
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._typing import Array, Data
from . import chunks, foreign
from .columns import ColumnsReader, band_rows
from .readers import split_by

_EXACT_IN_SINGLE = (nw.Float32, nw.Boolean, nw.Int8, nw.Int16, nw.UInt8, nw.UInt16)
_ARROW_VIEWS = {"string_view": "large_string", "binary_view": "large_binary"}
_NAN_FILL = (
    "has sparse columns whose unstored cells are NaN, as pandas 3.0's from_spmatrix makes them: "
    "call fillna(0) if they stand for zeros, or sparse.to_dense() if they are missing"
)


class FrameReader(ColumnsReader):
    """A reader of a pandas, Polars or Arrow frame, through Narwhals."""

    in_memory = True

    def __init__(self, frame: Any, names: tuple[Any, ...], name: str) -> None:
        self.frame, self.names, self.name, self.shape = frame, names, name, frame.shape
        self._is_pandas = frame.implementation.is_pandas()
        # A wide frame has thousands of columns and few types, so each type is looked at once.
        native, alike = frame.to_native(), defaultdict[Any, list[int]](list)
        for index, stored in enumerate(native.dtypes if hasattr(native, "dtypes") else native.schema.types):
            alike[stored].append(index)
        self._unusual = [index for stored in alike if _is_unusual(stored) for index in alike[stored]]
        first = self._usual(frame.head(1)) if self._unusual else frame
        kinds = [first.get_column(first.columns[indices[0]]).dtype for indices in alike.values()]
        by_kind = list(zip(kinds, alike.values(), strict=True))

        def where(test: Callable[[Any], bool]) -> list[int]:
            return sorted(index for kind, indices in by_kind if test(kind) for index in indices)

        self._wide_integers = where(lambda kind: kind in (nw.Int128, nw.UInt128))
        self.frame = self._without_wide_integers(frame)
        self.others = where(lambda kind: not (kind.is_float() or kind.is_integer() or kind == nw.Boolean))
        self.categorical = where(lambda kind: kind in (nw.Categorical, nw.Enum))
        refusing = partial(chunks.as_floats, name=name, advice=chunks.ONLY_LEARNERS)
        self.converters = dict.fromkeys(self.others, refusing)
        single = nw.Float32 in kinds and all(kind in _EXACT_IN_SINGLE for kind in kinds)
        self.dtype = np.dtype(np.float32 if single else np.float64)
        sparse = all(foreign.is_instance(k, "pandas", "SparseDtype") and k.kind in "biuf" for k in alike)
        fills = [kind.fill_value for kind in alike] if sparse else []
        gaps = list(map(chunks.is_missing, fills))
        self.is_sparse = sparse and not any(gaps) and not any(fills)
        self.doubtful_gaps = _NAN_FILL if gaps and all(gaps) and native.sparse.density < 1 else ""
        self._has_nulls = not all(isinstance(stored, np.dtype) for stored in alike)
        if (self._has_nulls or self._unusual or len(alike) > 1) and not frame.implementation.is_polars():
            self.grain = band_rows(len(names))

    def _without_wide_integers(self, frame: Any) -> Any:
        """The frame with floats for integers of 128 bits, which NumPy lacks."""
        indices = self._wide_integers
        return frame.with_columns(nw.nth(indices).cast(nw.Float64)) if indices else frame

    def _usual(self, piece: Any) -> Any:
        """The piece with its `_is_unusual` columns converted to types that pandas and Arrow compute on."""
        if not self._unusual:
            return piece
        native = piece.to_native().copy(deep=False) if self._is_pandas else piece.to_native()
        for index in self._unusual:
            column = f"{self.name} column {self.names[index]!r}"
            if not self._is_pandas:
                native = native.set_column(index, self.names[index], _usual_arrow(native[index], column))
            elif isinstance(dtype := native[index].dtype, np.dtype):
                native[index] = native[index].to_numpy().astype(dtype.newbyteorder("="))
            else:
                cells = native[index].array
                native[index] = type(cells)(_usual_arrow(cells.__arrow_array__(), column))
        return nw.from_native(native)

    @property
    def native(self) -> Data:
        return self.frame.to_native()

    def head(self) -> Array:
        return np.asarray(self._usual(self.frame.head(1)).to_native())

    def whole(self) -> Array:
        return np.asarray(self._usual(self.frame).to_native())

    def require_numbers(self) -> None:
        """Refuses other columns, as far as the first row tells."""
        if self.doubtful_gaps:
            raise ValueError(f"{self.name} {self.doubtful_gaps}")
        for index in self.others:
            column = f"{self.name} column {self.names[index]!r}"
            values = np.asarray(self._usual(self.frame.head(1))[:, index].to_native())
            if values.ndim > 1 or any(isinstance(value, list | tuple | np.ndarray) for value in values):
                raise ValueError(
                    f"{column} holds vectors, but each column must hold numbers: expand it into columns, "
                    f"or pass numpy.stack({self.name}[{self.names[index]!r}].to_numpy())"
                )
            chunks.as_floats(values, column, chunks.ONLY_LEARNERS)

    def pieces(self, rows: slice | Array) -> Iterator[Any]:
        if isinstance(rows, slice):
            whole = rows.stop - rows.start == self.shape[0]  # slicing takes a call for each column
            yield self._usual(self.frame if whole else self.frame[rows])
            return
        # Arrow would join all the pieces of a column to take rows from several.
        keys = np.searchsorted(self._piece_ends, rows, side="right")
        for group in split_by(rows, keys + rows // self.grain if self._unusual else keys):
            yield self._usual(self.frame[int(group[0]) : int(group[-1]) + 1])[group - group[0]]

    def column(self, piece: Any, index: int) -> Data:
        return nw.to_native(piece[:, index], pass_through=True)

    @cached_property
    def _piece_ends(self) -> list[int]:
        """The rows at which a piece of any column that Arrow holds ends."""
        native = self.native
        columns = native.columns if self.frame.implementation.is_pyarrow() else []
        if self._is_pandas:
            keys = (key for key, kind in native.dtypes.items() if getattr(kind, "storage", "") == "pyarrow")
            columns = [native[key].array.__arrow_array__() for key in keys]
        return sorted({end for column in columns for end in accumulate(map(len, column.chunks))})

    def numbers(self, piece: Any) -> Array:
        if self._is_pandas:  # unless it is told the type, it takes mixed columns through Python objects
            return piece.to_native().to_numpy(self.dtype, **{"na_value": np.nan} if self._has_nulls else {})
        return piece.to_numpy()


def _is_unusual(stored: Any) -> bool:
    """Whether this is a type that its own library can slice but not gather or factorise."""
    if isinstance(stored, np.dtype):
        return not stored.isnative
    stored = getattr(stored, "pyarrow_dtype", stored)
    if foreign.is_instance(stored, "pyarrow", "DictionaryType"):
        stored = stored.value_type
    if foreign.is_instance(stored, "pyarrow", "BaseExtensionType", "RunEndEncodedType"):
        return True
    return foreign.is_instance(stored, "pyarrow", "DataType") and str(stored) in _ARROW_VIEWS


def _usual_arrow(cells: Any, column: str) -> Any:
    """An Arrow column of an unusual type as plain text, numbers or dates."""
    pa, stored = import_module("pyarrow"), cells.type
    if str(stored) in _ARROW_VIEWS:
        return cells.cast(_ARROW_VIEWS[str(stored)])
    if pa.types.is_run_end_encoded(stored):
        return import_module("pyarrow.compute").run_end_decode(cells)
    if pa.types.is_dictionary(stored):
        parts = [
            pa.DictionaryArray.from_arrays(part.indices, _usual_arrow(part.dictionary, column))
            for part in cells.chunks or [cells.combine_chunks()]
        ]
        return pa.chunked_array(parts)
    if stored.extension_name == "pandas.period":  # only its kind matters, as no model reads dates
        return cells.cast(pa.int64()).cast(pa.timestamp("ns"))
    if stored.extension_name == "arrow.bool8":
        return cells.cast(pa.int8())
    if stored.extension_name in ("arrow.uuid", "arrow.json", "pandas.interval"):
        return pa.array([cell and str(cell) for cell in cells.to_pylist()], pa.large_string())
    raise ValueError(
        f"{column} has Arrow's extension type {stored.extension_name}, which kcov cannot read: "
        "drop the column, or convert it to numbers or text"
    )


def frame_reader(data: Data, name: str) -> FrameReader | None:
    """A reader of `data`, or None if it is no frame. A lazy frame is collected."""
    names = None
    if foreign.is_instance(data, "pandas", "DataFrame"):
        names, data = tuple(data.columns), data.copy(deep=False)
        data.columns = range(len(names))  # narwhals refuses repeated names
    elif foreign.is_instance(data, "pyarrow", "Table", "RecordBatch"):
        # A table that pandas wrote keeps its index in columns, which are no features.
        index = (data.schema.pandas_metadata or {}).get("index_columns", ())
        data = nw.from_arrow(data, backend="pyarrow").drop([c for c in index if c in data.schema.names])
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return None
    return FrameReader(frame, names or tuple(frame.columns), name)


def as_frame(values: Data, library: Any, columns: Sequence[str], index: Data) -> Data:
    if chunks.is_sparse(values):
        raise ValueError(
            f'the result is sparse, so it cannot be a {library} frame: set_output(transform="default")'
        )
    frame = nw.from_numpy(foreign.as_numpy(values), list(columns), backend=library).to_native()
    if library == "pandas" and index is not None:
        frame.index = index
    return frame
