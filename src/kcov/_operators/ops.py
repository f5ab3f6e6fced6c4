"""The operations in which every pass is written, on the host. `DeviceOps` has the same on a device."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from .._inputs.rows import Rows
from .._linalg.moments import RunningSums
from .._linalg.symmetric import make_symmetric
from .._runtime.resources import Job, stop_if_abandoned
from .._runtime.tiling import ChunkPlan, Tiling, spans
from .._typing import Chunk, Data, Result
from .kernels import Batch, Kernel, refuse_overflow


class Ops:
    """Arrays and kernel tiles where a pass runs. Its threads share one, and arrays come from `put`.

    `xp` is NumPy or PyTorch. What they spell alike needs no method here: operators, slices, `xp.exp`,
    `xp.where`, `xp.amax(x, 1)`, `x.sum(1)`, `x.argmax(1)` and so on.
    """

    xp: Any = np
    longest_side = 2**62  # of a square tile that is held whole

    def put(self, values: Data, dtype: Any = None) -> Data:
        """The values where the pass runs, in the NumPy `dtype` if one is given. They may not be a copy."""
        return values if dtype is None else values.astype(dtype, copy=False)

    def constant(self, array: Data, start: int = 0, stop: int | None = None) -> Data:
        """`put(array[start:stop])` for an array that every block needs. A device gets it only once."""
        return array[start:stop]

    def get(self, values: Data) -> Data:
        """The values as a NumPy array."""
        return values

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Data:
        return np.empty(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: Any = np.float64) -> Data:
        return np.zeros(shape, dtype)

    def store(self, out: Data, index: Any, values: Data, add: bool = False) -> None:
        """out[index] = values, or +=, wherever `out` lives."""
        out[index] = out[index] + values if add else values

    def squared_norms(self, values: Data) -> Data:
        """The squared length of each dense row, (rows,)."""
        return np.einsum("ij,ij->i", values, values)

    def smallest(self, values: Data, count: int) -> Data:
        """The `count` smallest values of each row in any order, (rows, count). May reorder `values`."""
        values.partition(count - 1, axis=1)
        return values[:, :count]

    def make_symmetric(self, square: Data) -> None:
        make_symmetric(square)

    def refuse_overflow(self, values: Data) -> None:
        refuse_overflow(values)

    def sums(self, width: int) -> Any:
        """Empty `RunningSums`, for tiles where the pass runs."""
        return RunningSums(width)

    def batch(self, kernel: Kernel, chunk: Chunk) -> Batch:
        """A chunk from `read` or `put`, prepared for the kernel."""
        return kernel.batch(chunk)

    def tile(self, batch: Batch, support: Batch) -> Data:
        """The kernel matrix k(batch, support), (batch.count, support.count), for a batch from `batch`."""
        return batch.against(support)

    # The rest serves the passes themselves.

    def spans(self, support: Batch, stop: int, cost: int, columns: int = 0) -> Iterator[tuple[int, int]]:
        """Rows [0, stop) of a support, in pieces between which the pass can be interrupted.

        Each row takes `cost` multiplications, and has `columns` coefficients.
        """
        for span in spans(0, stop, cost):
            stop_if_abandoned()
            yield span

    def operand(self, support: Batch, start: int, stop: int) -> tuple[Any, int]:
        """An operand that holds one of the `spans`, and the index of the span's first row in it."""
        return support.operand, start

    def block(self, support: Batch, start: int, stop: int) -> Any:
        """One of the `spans` as the left side of tiles."""
        operand, first = self.operand(support, start, stop)
        return operand.block(first, first + stop - start)

    def split(self, support: Batch, work: Callable[[slice], object], columns: int, job: Job) -> None:
        """Call `work` on slices of a support's rows, each of which can be a `block`."""
        job.split(support.count, work, 1 + support.count // 96)

    def cached(self, key: Hashable, size: int, make: Callable[[], Result]) -> Result:
        """`make()`, which a device keeps for the rest of the pass if it has room for `size` bytes."""
        return make()

    def tiling(self, chunk_plan: ChunkPlan, job: Job, cost: int, **limits: Any) -> Tiling:
        return chunk_plan.tiling(job, cost, **limits)

    def read(self, rows: Rows, start: int, stop: int) -> Chunk:
        """The checked rows, (rows, width), which must not be written to."""
        return rows.read(start, stop)

    def chunks(self, rows: Rows, starts: Iterable[int], size: int) -> Iterator[tuple[slice, Chunk]]:
        """The slice and the checked rows of each chunk."""
        for start in starts:
            yield slice(start, min(rows.count, start + size)), self.read(rows, start, start + size)


HOST = Ops()  # for work outside a pass
