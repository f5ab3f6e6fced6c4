"""How rows and supports reach a device, in pieces that fit the budget."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._rows.readers import TensorReader
from .._rows.rows import Rows
from .._runtime.device import Device
from .._runtime.resources import Job
from .._typing import Array, Data, Tensor
from .kernels import Batch, Kernel, refuse_overflow

# Bytes for each number of a chunk, over the host and the device: the one in work as it came, prepared and
# squared, and the next as it is read, checked, pinned and copied.
_CHUNK_ENTRY = 72
_COLUMN_ENTRY = 48  # for each result of a chunk's row
_TILE_ENTRY = 24  # chi2 needs three tiles


class DeviceWalk:
    """One pass. A quarter of the spare budget each goes to chunks, to their other side and to tiles.

    Pieces shrink to one row, so a budget that the host's passes accept is never refused.
    """

    def __init__(self, job: Job, held: int = 0) -> None:
        assert job.device is not None
        self.device: Device = job.device
        self.job, self.quarter = job, max(0, job.spare - held) // 4
        self.tile_values = max(1, min(self.device.tile_values, self.quarter // _TILE_ENTRY))
        self.side = math.isqrt(self.tile_values)  # of a square tile

    def chunk_rows(self, width: int, columns: int = 0) -> int:
        """As many as fit, while tiles stay 256 wide and there is a next chunk to copy meanwhile."""
        fitting = self.quarter // (_CHUNK_ENTRY * width + _COLUMN_ENTRY * (columns + 1))
        return max(1, min(fitting, self.device.tile_values // max(256, 4 * width)))

    def chunks(
        self, rows: Rows, size: int, stage: str = "", stop: int | None = None
    ) -> Iterator[tuple[slice, Tensor]]:
        """Checked rows, which must not be written to."""
        starts = range(0, rows.count if stop is None else stop, size)
        tensors: Iterator[Tensor]
        given = replace(rows, translation=None, step=None)
        if rows.home and isinstance(rows.data, TensorReader):
            tensors = (self._read_in_place(given, start, min(rows.count, start + size)) for start in starts)
        else:
            read = given.reading_ahead(self.quarter, 1)[0].read
            tensors = self.device.streamed(lambda start: read(start, start + size), starts, self.job.copier)
        for start, chunk in zip(starts, tensors, strict=True):
            part = slice(start, start + len(chunk))
            if rows.translation is not None:
                chunk = chunk + self.device.put(rows.translation[1])
            if rows.step is not None:
                chunk = rows.step.on_device(chunk.double(), rows.groups_of(start, part.stop), self.device.put)
            yield part, chunk
            self.job.report(stage, part.stop, rows.count)

    def _read_in_place(self, rows: Rows, start: int, stop: int) -> Tensor:
        """`Rows.read`, without a trip to the host."""
        reader, places = rows.data, rows.selection
        raw = reader.tensor[start:stop] if places is None else reader.picked(places[start:stop])
        chunk = self.device.put(raw, np.float32 if rows.single else np.float64)
        least, most = map(float, chunk.aminmax())  # both are NaN if any entry is
        if not -np.inf < least <= most < np.inf or (rows.layout.nonnegative and least < 0):
            rows.read(start, stop)  # raises the error that names the row
        return chunk

    def operands(
        self, kernel: Kernel, rows: Rows, size: int, stage: str = "", stop: int | None = None
    ) -> Iterator[tuple[slice, Any]]:
        prepare = self.preparer(kernel)
        return ((part, prepare(chunk)) for part, chunk in self.chunks(rows, size, stage, stop))

    def preparer(self, kernel: Kernel) -> Callable[[Tensor], Any]:
        """`Kernel.batch`, from a chunk to its operand."""
        centre = None if kernel.centre is None else self.device.put(kernel.centre, kernel.dtype)

        def prepare(chunk: Tensor) -> Any:
            if kernel.function == "cosine":
                chunk = chunk.double() / _nonzero(chunk.abs().amax(1, keepdim=True))
                chunk /= _nonzero(chunk.square().sum(1, keepdim=True).sqrt_())
            elif centre is not None:
                chunk = chunk - centre
            return self.operand(kernel, self.device.put(chunk, kernel.dtype))

        return prepare

    def operand(self, kernel: Kernel, prepared: Data) -> Any:
        return self.device.operand(kernel.formula, prepared, self.tile_values)

    def refuse_overflow(self, values: Tensor) -> None:
        if not values.isfinite().all():
            refuse_overflow(self.device.get(values))


def _nonzero(divisors: Tensor) -> Tensor:
    return divisors.masked_fill_(divisors == 0, 1)


class Support:
    """A batch and its coefficients, in pieces that stay on the device if they fit, or else come each time."""

    def __init__(
        self, walk: DeviceWalk, batch: Batch, coefficients: Array | None = None, share: float = 1
    ) -> None:
        self._walk, self._batch, self._coefficients = walk, batch, coefficients
        row = 8 * (batch.rows.shape[1] + 1 + (0 if coefficients is None else coefficients.shape[1]))
        room = int(walk.quarter * share)
        self._size = max(1, min(math.isqrt(walk.device.tile_values), room // (4 * row)))
        self._kept: dict[int, tuple[slice, Any, Tensor]] = {}
        self._most_kept = room // row

    def pieces(self, stop: int | None = None) -> Iterator[tuple[slice, Any, Tensor]]:
        """(rows, their operand, their coefficients)."""
        for start in range(0, stop or self._batch.count, self._size):
            piece = self._kept.get(start) or self._piece(
                slice(start, min(self._batch.count, start + self._size))
            )
            if piece[0].stop <= self._most_kept:
                self._kept[start] = piece
            yield piece

    def _piece(self, part: slice) -> tuple[slice, Any, Tensor]:
        operand = self._walk.operand(self._batch.kernel, self._batch.rows[part])
        if self._coefficients is None:
            return part, operand, None
        return part, operand, self._walk.device.put(self._coefficients[part], operand.dtype)
