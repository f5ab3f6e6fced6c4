"""pandas, Polars and Arrow frames, in and out. This loads on first use, to keep `import kcov` quick."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._typing import Array, Data
from . import chunks, foreign
from .readers import Reader, split_by

_EXACT_IN_SINGLE = (nw.Float32, nw.Boolean, nw.Int8, nw.Int16, nw.UInt8, nw.UInt16)
# Where each column is converted by a call of its own, many rows repay it.
_BAND_ENTRIES, _BAND_ROWS = 2**21, (2**11, 2**14)


class FrameReader(Reader):
    in_memory = True
    copies = 4  # Arrow picks rows, joins the pieces of each column, converts it, and then stacks them

    def __init__(self, frame: Any, names: tuple[Any, ...], name: str) -> None:
        self.frame, self.names, self.name, self.shape = frame, names, name, frame.shape
        self._is_pandas = frame.implementation.is_pandas()
        # A wide frame has thousands of columns and few types, so each type is looked at once.
        native, alike = frame.to_native(), defaultdict[Any, list[int]](list)
        for place, stored in enumerate(native.dtypes if hasattr(native, "dtypes") else native.schema.types):
            alike[stored].append(place)
        kinds = [frame.get_column(frame.columns[places[0]]).dtype for places in alike.values()]
        others: list[int] = []
        for kind, places in zip(kinds, alike.values(), strict=True):
            if kind in (nw.Int128, nw.UInt128):  # NumPy has no such integers
                self.frame = self.frame.with_columns(nw.nth(places).cast(nw.Float64))
            elif not (kind.is_float() or kind.is_integer() or kind == nw.Boolean):
                others += places
        self._others = sorted(others)
        single = nw.Float32 in kinds and all(kind in _EXACT_IN_SINGLE for kind in kinds)
        self.dtype = np.dtype(np.float32 if single else np.float64)
        self.is_sparse = all(getattr(kind, "fill_value", 1) == 0 and kind.kind in "biuf" for kind in alike)
        self._has_nulls = not all(isinstance(stored, np.dtype) for stored in alike)
        if (self._has_nulls or len(alike) > 1) and not frame.implementation.is_polars():
            self.grain = int(np.clip(_BAND_ENTRIES // max(1, len(names)), *_BAND_ROWS))

    @property
    def native(self) -> Data:
        return self.frame.to_native()

    def head(self) -> Array:
        return np.asarray(self.frame.head(1).to_native())

    def whole(self) -> Array:
        return np.asarray(self.native)

    def require_numbers(self) -> None:
        """As far as the first row tells."""
        for place in self._others:
            column = f"{self.name} column {self.names[place]!r}"
            values = np.asarray(self.frame.head(1)[:, place].to_native())
            if values.ndim > 1 or any(isinstance(value, list | tuple | np.ndarray) for value in values):
                raise ValueError(
                    f"{column} holds vectors, but each column must hold numbers: expand it into columns, "
                    f"or pass numpy.stack({self.name}[{self.names[place]!r}].to_numpy())"
                )
            chunks.as_floats(values, column)

    def read(self, start: int, stop: int) -> Array:
        whole = stop - start == self.shape[0]  # slicing takes a call for each column
        return self._numbers(self.frame if whole else self.frame[int(start) : int(stop)])

    def pick(self, positions: Array) -> Array:
        # Arrow would join all the pieces of a column to take rows from several.
        groups = split_by(positions, np.searchsorted(self._piece_ends, positions, side="right"))
        parts = [self._numbers(self.frame[int(g[0]) : int(g[-1]) + 1][g - g[0]]) for g in groups]
        return parts[0] if len(parts) == 1 else chunks.concatenate(parts)

    @cached_property
    def _piece_ends(self) -> list[int]:
        """Of the columns that Arrow holds."""
        native = self.native
        columns = native.columns if self.frame.implementation.is_pyarrow() else []
        if self._is_pandas:
            places = (
                p for p, kind in native.dtypes.items() if foreign.is_instance(kind, "pandas", "ArrowDtype")
            )
            columns = [native[place].array.__arrow_array__() for place in places]
        return sorted({end for column in columns for end in accumulate(map(len, column.chunks))})

    def _numbers(self, part: Any) -> Array:
        if not self._others:
            return self._converted(part)
        out, faults = np.empty(part.shape, order="F"), []
        if plain := np.delete(np.arange(self.shape[1]), self._others).tolist():
            out[:, plain] = self._converted(part[:, plain])
        for place in self._others:
            try:
                out[:, place] = chunks.as_floats(part[:, place].to_native(), self.name)
            except chunks.BadValueError as fault:
                faults.append(chunks.BadValueError(self.name, fault.complaint, fault.row, place))
        if faults:
            raise min(faults, key=lambda fault: fault.row)
        return out

    def _converted(self, part: Any) -> Array:
        if self._is_pandas:  # unless it is told the type, it takes mixed columns through Python objects
            return part.to_native().to_numpy(self.dtype, **{"na_value": np.nan} if self._has_nulls else {})
        return part.to_numpy()


def frame_reader(data: Data, name: str) -> FrameReader | None:
    """None if `data` is no frame. A lazy one that `QueryReader` cannot stream is collected."""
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
