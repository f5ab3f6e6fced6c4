"""Reading ahead and writing behind, where a few rows cost as much as a whole band of them."""

import threading
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from .._runtime.tiling import SPAN_BYTES
from .._typing import Array, Data
from . import chunks, foreign

_KEPT_BYTES = 2**24  # of short bands, for the threads that fall behind


def fitted_bands(
    edges: Array, size_of: Callable[[int], int], allowance: int, at_once: int
) -> tuple[Array, int, int]:
    """The bands' edges, how many to keep, and their bytes, after cutting them until `at_once` fit."""
    longest = int(np.diff(edges).max())
    pieces, kept = 1, min(len(edges) - 1, at_once)
    while (length := -(-longest // pieces)) > 1 and kept * size_of(length) > allowance:
        pieces += 1 + pieces // 8
        kept = min(pieces * (len(edges) - 1), at_once)
    edges = np.concatenate([*(np.arange(first, last, length) for first, last in pairwise(edges)), edges[-1:]])
    size = max(1, size_of(length))
    kept = min(len(edges) - 1, max(kept, min(allowance, _KEPT_BYTES) // size))
    return edges, kept, kept * size


class Bands:
    """A cache of the bands that one pass has used last."""

    def __init__(self, fetch: Callable[[int, int], Data], edges: Array, kept: int) -> None:
        self._fetch, self._edges, self._kept = fetch, edges, kept
        self._bands: dict[int, Data] = {}
        self._lock = threading.Lock()

    def read(self, start: int, stop: int) -> Data:
        first, last = np.searchsorted(self._edges, [start, stop - 1], side="right") - 1
        with self._lock:
            parts = [self._copied(band, start, stop) for band in range(first, last + 1)]
        return parts[0] if len(parts) == 1 else chunks.concatenate(parts)

    def _copied(self, band: int, start: int, stop: int) -> Data:
        """A copy of one band's share of these rows. A view would keep the whole band alive."""
        top, bottom = map(int, self._edges[band : band + 2])
        if (rows := self._bands.pop(band, None)) is None:
            if len(self._bands) == self._kept:
                del self._bands[next(iter(self._bands))]
            rows = self._fetch(top, bottom)
        self._bands[band] = rows
        start, stop = max(start, top) - top, min(stop, bottom) - top
        return chunks.csr_rows(rows, start, stop) if chunks.is_sparse(rows) else rows[start:stop].copy("K")


def along_chunks(out: Data, allowance: int, threads: int) -> tuple[Data, int]:
    """A wrapper of `out` that writes whole stored chunks, and its bytes. Rows come once, nearly in order."""
    stored = foreign.stored_chunk(out, writing=True)
    if stored is None or not out.shape[0]:
        return out, 0
    count, row_bytes = out.shape[0], out.shape[1] * out.dtype.itemsize
    edges = np.append(np.arange(0, count, stored[0] * max(1, SPAN_BYTES // (stored[0] * row_bytes))), count)
    # A worker can leave a band open at each end of its rows, and encoding one takes a copy.
    edges, _, size = fitted_bands(edges, lambda rows: 2 * rows * row_bytes, allowance, 2 * threads)
    return _Collector(out, edges), min(size, allowance)


class _Collector:
    """Writes a band when it has all its rows. One thread uses it at a time."""

    def __init__(self, out: Data, edges: Array) -> None:
        self._out, self._edges = out, edges
        self._open: dict[int, tuple[Array, int]] = {}

    def __setitem__(self, rows: slice, values: Array) -> None:
        first, last = np.searchsorted(self._edges, [rows.start, rows.stop - 1], side="right") - 1
        for band in range(first, last + 1):
            top, bottom = map(int, self._edges[band : band + 2])
            start, stop = max(rows.start, top), min(rows.stop, bottom)
            held, filled = self._open.pop(band, None) or (
                np.empty((bottom - top, values.shape[1]), self._out.dtype),
                0,
            )
            held[start - top : stop - top] = values[start - rows.start : stop - rows.start]
            if filled + stop - start < len(held):
                self._open[band] = held, filled + stop - start
            else:
                self._out[top:bottom] = held
