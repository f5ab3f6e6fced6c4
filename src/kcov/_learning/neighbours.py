"""How far rows lie from the nearest rows of a sample, in a kernel's feature space."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._operators.kernels import Batch
from .._rows.rows import Rows
from .._runtime import planner
from .._runtime.resources import Job
from .._typing import Array, Data
from . import on_device

_NEAREST = 5


@dataclass(frozen=True, eq=False)
class Neighbours:
    sample: Batch
    unit: float

    @staticmethod
    def of(sample: Batch) -> "Neighbours":
        """With distances in units of the median one within the sample."""
        gram = sample.against(sample)
        lengths = gram.diagonal().copy()
        np.fill_diagonal(gram, -np.inf if sample.count > _NEAREST else lengths)
        distances = _mean_nearest(gram, lengths, lengths)
        return Neighbours(sample, float(np.median(distances) or distances.max() or 1))

    def distances(self, rows: Rows, job: Job) -> Data:
        """As one column."""
        sample = self.sample
        walk = planner.tile_walk(rows, sample.count, sample.kernel)
        tiling, lengths = walk.plan(job, sample.count * sample.cost), sample.diagonal()
        if job.device is not None:
            return on_device.mean_nearest(sample, _NEAREST, self.unit, rows, job)
        out = np.empty((rows.count, 1), rows.result_dtype)

        def worker(starts: Iterator[int]) -> Iterator[int]:
            for start in starts:
                chunk = tiling.rows.read(start, start + tiling.chunk)
                for first in range(0, min(tiling.chunk, rows.count - start), tiling.block):
                    batch = sample.kernel.batch(chunk[first : first + tiling.block])
                    found = _mean_nearest(batch.against(sample), batch.diagonal(), lengths)
                    out[start + first : start + first + batch.count, 0] = found / self.unit
                    yield batch.count

        job.run("novelty", rows.count, [worker(starts) for starts in tiling.shared(rows.count)])
        return out

    def is_sound(self) -> bool:
        return self.unit > 0


def _mean_nearest(products: Array, row_lengths: Array, column_lengths: Array) -> Array:
    """From inner products, which it overwrites, and squared lengths."""
    products *= -2
    products += column_lengths
    count = min(_NEAREST, products.shape[1])
    products.partition(count - 1, axis=1)
    return np.sqrt(np.maximum(products[:, :count] + row_lengths[:, None], 0)).mean(axis=1)
