"""Rows that have to be fetched or converted, some at a time: files, tensors and lists.

Where a few rows cost as much as a whole band of them, bands are read ahead and written behind.
"""

import threading
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from threading import Lock
from typing import Any

import numpy as np

from .._runtime.resources import stop_if_abandoned
from .._runtime.tiling import SPAN_BYTES
from .._typing import Array, Data
from . import chunks, foreign

_ZARR_THREADS = 8  # that decode in turn, and each keep the pages of a chunk
_LARGEST_KEPT = 2**25  # malloc gives larger blocks back at once
_KEPT_BYTES = 2**24  # of short bands, for the threads that fall behind


class Reader:
    """A source of unchecked rows as NumPy or CSR arrays. One thread uses it at a time."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    grain = 1  # the rows in a band: reading one of them costs about as much as reading all
    in_memory = False  # if so, short reads cost no more, and stay in the cache
    copies = 1  # how many copies of its result a read holds at once
    overhead = 0  # bytes that a read takes beyond its result
    cache = 0  # the bytes among those that a file's library keeps between reads
    starts: Array | None = None  # of sparse rows, as in CSR's indptr

    def require_numbers(self) -> None:
        """Refuse cells that are not numbers, where `dtype` does not show them."""

    def head(self) -> Data:
        """The first row as it is, whatever it holds."""
        return self.read(0, 1)

    def whole(self) -> Data:
        """All the rows as they are, for a callable kernel."""
        return self.read(0, self.shape[0])

    def read(self, start: int, stop: int) -> Data:
        raise NotImplementedError

    def pick(self, positions: Array) -> Data:
        """The rows at ascending positions."""
        passed = positions * self.shape[1] if self.starts is None else self.starts[positions]
        groups = split_by(positions, passed // (SPAN_BYTES // (8 if self.starts is None else 32)))
        return chunks.concatenate([chunks.pick(self.read(g[0], g[-1] + 1), g - g[0]) for g in groups])


def split_by(positions: Array, keys: Array) -> list[Array]:
    return np.split(positions, np.flatnonzero(np.diff(keys)) + 1)


class SliceReader(Reader):
    """A reader of anything with a shape, whose slices NumPy can read."""

    def __init__(self, array: Data) -> None:
        self.array, self.shape = array, array.shape
        dtype = getattr(array, "dtype", None)
        self.dtype = dtype if isinstance(dtype, np.dtype) else self.read(0, 1).dtype

    def read(self, start: int, stop: int) -> Array:
        return foreign.as_numpy(foreign.sliced(self.array, start, stop))


class TensorReader(SliceReader):
    """A reader of a tensor that NumPy cannot view: it is on a device, or is bfloat16."""

    _lock = Lock()  # for all tensors, as two threads that use Apple's MPS at once can abort the process

    @property
    def tensor(self) -> Data:
        return self.array

    def picked(self, positions: Array) -> Data:
        """The rows at these positions, as a tensor on the same device."""
        import torch

        return self.array.index_select(0, torch.tensor(positions, device="cpu").to(self.array.device))

    def read(self, start: int, stop: int) -> Array:
        with self._lock:
            return super().read(start, stop)

    def pick(self, positions: Array) -> Array:
        with self._lock:
            return foreign.as_numpy(self.picked(positions))


class ColumnReader(Reader):
    """A reader of anything 1-D, as a table of one column."""

    def __init__(self, values: Data) -> None:
        self.values, self.shape = values, (values.shape[0] if hasattr(values, "shape") else len(values), 1)
        self.grain = (foreign.stored_chunk(values) or (1,))[0]
        self.dtype = self.read(0, 1).dtype

    def read(self, start: int, stop: int) -> Array:
        return foreign.as_numpy(foreign.sliced(self.values, start, stop))[:, None]


class ListReader(Reader):
    def __init__(self, rows: Data, width: int, has_text: bool) -> None:
        self.rows, self.shape = rows, (len(rows), width)
        # NumPy would turn the numbers beside text into text.
        self._as_array = partial(np.array, dtype=object) if has_text else foreign.as_numpy
        self.dtype = self.read(0, 1).dtype
        if chunks.is_single(self.dtype) and any(foreign.as_numpy(row).dtype != self.dtype for row in rows):
            self.dtype = np.dtype(np.float64)

    def read(self, start: int, stop: int) -> Array:
        return self._as_array(self.rows[start:stop])

    def pick(self, positions: Array) -> Array:
        return self._as_array([self.rows[position] for position in positions])


class StoreReader(Reader):
    """A reader of HDF5, Zarr and their like, which decode whole chunks. No read asks for a chunk twice."""

    def __init__(self, array: Data, stored: tuple[int, ...]) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        # Few enough chunks at once to bound what decoding takes, and enough to repay a call.
        size = max(1, stored[0] * stored[1] * self.dtype.itemsize)
        at_once, across = max(1, SPAN_BYTES // size), -(-self.shape[1] // stored[1])
        self.grain, self._step = stored[0] * max(1, at_once // across), stored[1] * min(at_once, across)
        decoders = _ZARR_THREADS if foreign.is_instance(array, "zarr", "Array") else 1
        self.cache = min(decoders * size, _LARGEST_KEPT)
        if foreign.is_instance(array, "h5py", "Dataset"):
            self.cache += array.id.get_access_plist().get_chunk_cache()[1]
        self.overhead = self.cache + 4 * at_once * size

    def read(self, start: int, stop: int) -> Array:
        return self.pick(np.arange(start, stop))

    def pick(self, positions: Array) -> Array:
        out, done = np.empty((len(positions), self.shape[1]), self.dtype), 0
        for group in split_by(positions, positions // self.grain):
            first, last = int(group[0]), int(group[-1]) + 1
            wanted = slice(None) if (np.diff(group) == 1).all() else group - first
            for left in range(0, self.shape[1], self._step):
                stop_if_abandoned()
                columns = slice(left, left + self._step)
                out[done : done + len(group), columns] = np.asarray(self.array[first:last, columns])[wanted]
            done += len(group)
        return out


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
