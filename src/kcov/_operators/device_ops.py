"""Choosing a call's device, and `Ops` on it: how rows and supports reach it, in pieces within the budget."""

import math
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from .._inputs import chunks, tensors
from .._inputs.readers import TensorReader
from .._inputs.rows import Rows
from .._runtime import checks
from .._runtime.resources import Device, Job
from .._runtime.tiling import ChunkPlan, Tiling
from .._typing import Data, Result, Tensor
from .kernels import Batch, Kernel
from .ops import Ops

_WAY_OUT = 'pass device="cpu" to compute on the host'
# Bytes for each number of a chunk, over the host and the device: the one in work as it came, prepared and
# squared, and the next as it is read, checked, pinned and copied.
_CHUNK_ENTRY = 72
_TILE_ENTRY = 24  # chi2 needs three tiles


def _checked_name(device: object) -> str | None:
    """A checked `device` argument as text, which needs no PyTorch."""
    if device is None:
        return None
    named = isinstance(device, str) or type(device).__module__ == "torch"
    if not (named and re.fullmatch(r"(cpu|cuda)(:(0|[1-9]\d?))?", str(device))):
        raise ValueError(
            f'device must be None, "cpu", "cuda", "cuda:1" or the like, or a torch.device, but is {device!r}'
        )
    return str(device)


def chosen_device(device: object, kernel: object, inputs: Sequence[Rows]) -> Device | None:
    """The device for a call's passes, or None for the core on the host's threads."""
    name = _checked_name(device) or _device_of(inputs)
    if not inputs:
        return None
    gap = _not_covered(kernel, inputs)
    if name.startswith("cpu"):
        backend = checks.one_of(os.environ.get("KCOV_BACKEND") or "core", "KCOV_BACKEND", ("core", "torch"))
        return None if gap or backend == "core" else _opened("cpu", "KCOV_BACKEND=torch")
    if gap:
        raise ValueError(f"{gap}, which kcov cannot run on {name}: {_WAY_OUT}")
    return _opened(name, f"device={name!r}")


def _device_of(inputs: Sequence[Rows]) -> str:
    """The name of the device that holds the rows. Those on the host follow the others."""
    holders = {rows.device_name: rows.name for rows in inputs if rows.device_name}
    if not holders:
        return "cpu"
    whereabouts = " and ".join(f"{name} is on {device}" for device, name in holders.items())
    if len(holders) > 1:
        raise ValueError(f"{whereabouts}: pass device= to say where to compute")
    if not all(map(tensors.is_cuda, holders)):
        raise ValueError(f"{whereabouts}, but the only GPUs that kcov runs on are CUDA's: {_WAY_OUT}")
    return next(iter(holders))


def _not_covered(kernel: object, inputs: Sequence[Rows]) -> str | None:
    if callable(kernel):
        return "the kernel is a callable"
    for rows in inputs:
        if rows.is_remote:
            return f"{rows.name} is a Dask array"
        if chunks.is_sparse(rows.data):
            return f"{rows.name} is sparse"
    return "the given or fitted rows are sparse" if inputs[0].layout.storage == "sparse" else None


def _opened(name: str, reason: str) -> Device:
    try:
        from .._backends.torch_device import TorchDevice
    except ImportError as error:
        raise ImportError(f"{reason} needs PyTorch: install kcov's `torch` extra") from error
    return TorchDevice(name)


class _DeviceBatch:
    """The counterpart of a `Batch` for rows that are on the device."""

    def __init__(self, kernel: Kernel, operand: Any) -> None:
        self.kernel, self.operand, self.count, self.cost = kernel, operand, operand.count, operand.cost
        self.block, self.diagonal = operand.block, operand.diagonal


class DeviceOps(Ops):
    """`Ops` on a device, which give a quarter of the spare budget each to chunks, supports and tiles.

    Pieces shrink to one row, so a budget that the host accepts is never refused.
    """

    def __init__(self, job: Job, held: int = 0) -> None:
        assert job.device is not None
        self._device, self._job, self.xp = job.device, job, job.device.namespace
        self._room = self._quarter = max(0, job.spare - held) // 4
        self._tile_values = max(1, min(self._device.tile_values, self._quarter // _TILE_ENTRY))
        self._cache: dict[Hashable, Any] = {}
        self.longest_side = math.isqrt(self._tile_values)

    def put(self, values: Data, dtype: Any = None) -> Tensor:
        return self._device.put(values, dtype)

    def constant(self, array: Data, start: int = 0, stop: int | None = None) -> Tensor:
        part = array[start:stop]
        if not isinstance(array, np.ndarray):
            return part
        # The cache holds the array too, so that no other can take its id.
        return self.cached((id(array), start, stop), part.nbytes, lambda: (self.put(part), array))[0]

    def get(self, values: Tensor) -> Data:
        return self._device.get(values)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Tensor:
        return self._device.empty(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: Any = np.float64) -> Tensor:
        return self.empty(shape, dtype).zero_()

    def store(self, out: Data, index: Any, values: Data, add: bool = False) -> None:
        self._device.store(out, index, values, add)

    def squared_norms(self, values: Tensor) -> Tensor:
        return values.square().sum(1)

    def smallest(self, values: Tensor, count: int) -> Tensor:
        return values.topk(count, largest=False)[0]

    def make_symmetric(self, square: Data) -> None:
        if isinstance(square, np.ndarray):
            return super().make_symmetric(square)
        square.tril_().add_(square.tril(-1).T)

    def refuse_overflow(self, values: Tensor) -> None:
        if not values.isfinite().all():
            super().refuse_overflow(self.get(values))

    def sums(self, width: int) -> Any:
        return self._device.sums(width)

    def batch(self, kernel: Kernel, chunk: Tensor) -> Batch:
        if kernel.function == "cosine":
            chunk = chunk.double() / _nonzero(chunk.abs().amax(1, keepdim=True))
            chunk /= _nonzero(chunk.square().sum(1, keepdim=True).sqrt_())
        elif kernel.centre is not None:
            chunk = chunk - self.put(self.constant(kernel.centre), kernel.dtype)
        return cast(Batch, _DeviceBatch(kernel, self._prepared(kernel, self.put(chunk, kernel.dtype))))

    def _prepared(self, kernel: Kernel, rows: Data) -> Any:
        return self._device.operand(kernel.formula, rows, self._tile_values)

    def tile(self, batch: Batch, support: Batch) -> Tensor:
        out = self.empty((batch.count, support.count), batch.operand.dtype)
        for start, stop in self.spans(support, support.count, 0):
            self.block(support, start, stop).fill(batch.operand, 0, out[:, start:stop])
        self.refuse_overflow(out)
        return out

    def _row_bytes(self, support: Batch, columns: int = 0) -> int:
        return self._device.precision(support.kernel.dtype).itemsize * (support.rows.shape[1] + 1 + columns)

    def spans(self, support: Batch, stop: int, cost: int, columns: int = 0) -> Iterator[tuple[int, int]]:
        size = support.count
        if isinstance(support, Batch):  # a piece that the cache has no room for comes and goes beside it
            fitting = self._quarter // (4 * self._row_bytes(support, columns))
            size = max(1, min(math.isqrt(self._device.tile_values), fitting))
        return ((start, min(stop, start + size)) for start in range(0, stop, size))

    def operand(self, support: Batch, start: int, stop: int) -> tuple[Any, int]:
        if isinstance(support, _DeviceBatch):
            return support.operand, start
        size = (stop - start) * self._row_bytes(support)
        key = support, start, stop
        return self.cached(key, size, lambda: self._prepared(support.kernel, support.rows[start:stop])), 0

    def split(self, support: Batch, work: Callable[[slice], object], columns: int, job: Job) -> None:
        for start, stop in self.spans(support, support.count, 0, 2 * columns):
            work(slice(start, stop))

    def cached(self, key: Hashable, size: int, make: Callable[[], Result]) -> Result:
        if key not in self._cache:
            if size > self._room:
                return make()
            self._cache[key], self._room = make(), self._room - size
        return self._cache[key]

    def tiling(self, chunk_plan: ChunkPlan, job: Job, cost: int, **limits: Any) -> Tiling:
        """One worker's tiling, with as many rows as fit beside 256-wide tiles and the next chunk's copy."""
        job.require(chunk_plan.least(), f"the tiles of {chunk_plan.rows.name}")
        rows, width = chunk_plan.rows, chunk_plan.rows.layout.width
        fitting = self._quarter // (_CHUNK_ENTRY * width + 48 + 3 * chunk_plan.per_row.beside("tiles") // 2)
        size = max(1, min(fitting, self._device.tile_values // max(256, 4 * width)))
        return Tiling(
            size, size, 1, 0, rows if _is_on_device(rows) else rows.reading_ahead(self._quarter, 1)[0]
        )

    def read(self, rows: Rows, start: int, stop: int) -> Tensor:
        return next(self.chunks(rows, [start], stop - start))[1]

    def chunks(self, rows: Rows, starts: Iterable[int], size: int) -> Iterator[tuple[slice, Tensor]]:
        given, starts = replace(rows, translation=None, step=None), list(starts)
        tensors: Iterator[Tensor]
        if _is_on_device(rows):
            tensors = (self._read_in_place(given, start, min(rows.count, start + size)) for start in starts)
        else:
            tensors = self._device.streamed(lambda at: given.read(at, at + size), starts, self._job.copier)
        for start, chunk in zip(starts, tensors, strict=True):
            part = slice(start, start + len(chunk))
            if rows.translation is not None:
                chunk = chunk + self.constant(rows.translation)[1]
            if rows.step is not None:
                chunk = rows.step(chunk, rows.groups_of(start, part.stop), self)
            yield part, chunk

    def _read_in_place(self, rows: Rows, start: int, stop: int) -> Tensor:
        """The checked rows as from `Rows.read`, (rows, width), without a trip to the host."""
        reader, indices = rows.data, rows.selection
        raw = reader.tensor[start:stop] if indices is None else reader.picked(indices[start:stop])
        chunk = self.put(raw, np.float32 if rows.single else np.float64)
        least, most = map(float, chunk.aminmax())  # both are NaN if any entry is
        if not -np.inf < least <= most < np.inf or (rows.layout.nonnegative and least < 0):
            rows.read(start, stop)  # raises the error that names the row
        return chunk


def _is_on_device(rows: Rows) -> bool:
    return bool(rows.device_name) and isinstance(rows.data, TensorReader)


def _nonzero(divisors: Tensor) -> Tensor:
    return divisors.masked_fill_(divisors == 0, 1)


def ops_for(job: Job, held: int = 0) -> Ops:
    """The operations for one pass, which holds so many bytes of its own on the job's device."""
    return Ops() if job.device is None else DeviceOps(job, held)
