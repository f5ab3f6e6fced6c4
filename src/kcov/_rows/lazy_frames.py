"""A Polars query, which runs once: its rows need not come in the same order at each run."""

import weakref
from tempfile import SpooledTemporaryFile

import numpy as np

from .._runtime.tiling import SPAN_BYTES
from .._typing import Array, Data
from . import chunks
from .frames import FrameReader, frame_reader
from .readers import Reader

_BATCH_ENTRIES, _LEAST_BATCH_ROWS = 2**16, 256  # a batch costs a call for each column


class QueryReader(Reader):
    """Streams the numbers into a temporary file, since all of them may outweigh the budget."""

    def __init__(self, query: Data, name: str) -> None:
        self._query, self._name = query, name
        self._first = self._reader(query.clear().collect())
        self.names, self.dtype, count = self._first.names, self._first.dtype, 0
        self._file = SpooledTemporaryFile(SPAN_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._fault: ValueError | None = None  # it waits, as a callable kernel takes any values
        size = max(_LEAST_BATCH_ROWS, _BATCH_ENTRIES // max(1, len(self.names)))
        for batch in filter(len, query.collect_batches(chunk_size=size)):
            if tuple(batch.columns) != self.names:
                raise ValueError(f"{name} gives other columns than its schema declares: collect it first")
            self._first = self._first if count else self._reader(batch[[0]])
            self._fault = self._fault or self._append(batch, count)
            count += len(batch)
        self.shape = count, len(self.names)

    def _reader(self, frame: Data) -> FrameReader:
        reader = frame_reader(frame, self._name)
        assert reader is not None
        return reader

    def _append(self, batch: Data, first_row: int) -> ValueError | None:
        try:
            values = self._reader(batch).read(0, len(batch))
        except chunks.BadValueError as fault:
            column = self.names[int(str(fault.column))]
            return ValueError(
                chunks.BadValueError(fault.name, fault.complaint, first_row + fault.row, column)
            )
        except ValueError as fault:
            return fault
        try:
            self._file.write(np.ascontiguousarray(values, self.dtype).data)
        except OSError as error:
            error.add_note(
                f"{self._name} is lazy and goes to a temporary file: set TMPDIR, or collect it first"
            )
            raise
        return None

    @property
    def native(self) -> Data:
        """With the first row alone."""
        return self._first.native

    def require_numbers(self) -> None:
        self._first.require_numbers()
        if self._fault is not None:
            raise self._fault

    def head(self) -> Array:
        return self._first.head()

    def whole(self) -> Array:
        return np.asarray(self._query.collect())

    def read(self, start: int, stop: int) -> Array:
        out = np.empty((min(stop, self.shape[0]) - start, self.shape[1]), self.dtype)
        self._file.seek(int(start) * self.shape[1] * self.dtype.itemsize)
        self._file.readinto(out.data)
        return out
