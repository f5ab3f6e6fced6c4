"""A Polars query, which runs once: its rows need not come in the same order at each run."""

import pickle
import threading
import weakref
from collections.abc import Iterator
from itertools import pairwise
from tempfile import SpooledTemporaryFile
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._runtime.tiling import SPAN_BYTES
from .._typing import Array, Data
from .columns import band_rows
from .frames import FrameReader

_BATCH_ENTRIES, _LEAST_BATCH_ROWS = 2**16, 256  # a batch costs a call for each column


class _Spool:
    """A list whose items are in a temporary file."""

    def __init__(self) -> None:
        self._file, self._lock = SpooledTemporaryFile(SPAN_BYTES), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.offsets = [0]

    def append(self, item: Any) -> None:
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        self.offsets.append(self._file.tell())

    def __getitem__(self, index: int) -> Any:
        with self._lock:
            self._file.seek(self.offsets[index])
            return pickle.load(self._file)


class QueryReader(FrameReader):
    """A reader that streams a query into a temporary file, since its result may be over the budget.

    Its `frame` has the first row alone.
    """

    in_memory = False

    def __init__(self, query: Data, name: str) -> None:
        empty = nw.from_native(query.clear().collect())
        super().__init__(empty, tuple(empty.columns), name)
        width, self._batches, self._edges = len(self.names), _Spool(), [0]
        size = max(_LEAST_BATCH_ROWS, _BATCH_ENTRIES // max(1, width))
        self.grain = band_rows(width) if self.others else size
        for batch in filter(len, query.collect_batches(chunk_size=self.grain)):
            if tuple(batch.columns) != self.names:
                raise ValueError(f"{name} gives other columns than its schema declares: collect it first")
            self._append(self._without_wide_integers(nw.from_native(batch)))
        self.shape = self._edges[-1], width
        self.overhead = 2 * int(np.diff(self._batches.offsets).max(initial=0))

    def _append(self, batch: Any) -> None:
        self.frame = self.frame if len(self.frame) else batch[[0]]
        try:  # an array loads five times as fast as a frame
            self._batches.append(batch.to_native() if self.others else batch.to_numpy())
        except OSError as error:
            error.add_note(
                f"{self.name} is lazy and goes to a temporary file: set TMPDIR, or collect it first"
            )
            raise
        self._edges.append(self._edges[-1] + len(batch))

    def whole(self) -> Array:
        batches = [np.asarray(self._batches[index]) for index in range(len(self._edges) - 1)]
        return np.concatenate(batches or [self.head()])

    def pieces(self, rows: slice | Array) -> Iterator[Any]:
        ends = [rows.start, rows.stop - 1] if isinstance(rows, slice) else rows[[0, -1]]
        first, last = np.searchsorted(self._edges, ends, side="right") - 1
        for index, (top, bottom) in enumerate(pairwise(self._edges[first : last + 2]), first):
            within: slice | Array
            if isinstance(rows, slice):
                within = slice(max(rows.start, top) - top, rows.stop - top)
            elif not len(within := rows[slice(*rows.searchsorted([top, bottom]))] - top):
                continue
            yield nw.from_native(self._batches[index][within], pass_through=True)

    def numbers(self, piece: Any) -> Array:
        return piece if isinstance(piece, np.ndarray) else piece.to_numpy()
