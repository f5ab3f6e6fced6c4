"""A square root of the rows' covariance by QR, which keeps the small variances that sums of squares lose."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy.linalg import lapack

from .._inputs import chunks
from .._inputs.rows import Rows
from .._runtime.planner import ROOT_ROWS
from .._runtime.resources import Job
from .._runtime.tiling import ChunkPlan
from .._typing import Array, Chunk
from .device_ops import ops_for
from .ops import Ops


@dataclass(frozen=True, eq=False)
class Root:
    count: int
    mean: Array
    factor: Array  # F, with F' F the scatter about the mean
    triangular: bool = False  # as it is once it would have more rows than columns

    def __add__(self, other: "Root") -> "Root":
        count, gap, width = self.count + other.count, other.mean - self.mean, len(self.mean)
        mean = self.mean + gap * (other.count / count)
        between = gap * math.sqrt(self.count * other.count / count)
        new = np.vstack([*([] if self.triangular else [self.factor]), other.factor, between])
        if len(new) <= width and not self.triangular:
            return Root(count, mean, new)
        top = self.factor if self.triangular else np.zeros((width, width))
        return Root(count, mean, lapack.dtpqrt(0, min(16, width), top, new)[0], triangular=True)


def root_of(rows: Rows, job: Job) -> Root:
    ops = ops_for(job)
    size = ROOT_ROWS if job.device is None else ops.tiling(ChunkPlan(rows), job, 0).chunk
    return reduce(
        add, (_centred(chunk, ops) for _, chunk in ops.chunks(rows, range(0, rows.count, size), size))
    )


def _centred(chunk: Chunk, ops: Ops) -> Root:
    factor = ops.put(chunk.toarray() if chunks.is_sparse(chunk) else chunk, np.float64)
    origin, count = factor[0], len(factor)
    factor = factor - origin
    shift = factor.mean(0)
    factor -= shift
    if ops.xp is not np:  # only a triangle leaves the device
        factor = factor.geqrf()[0][: factor.shape[1]].triu()
    return Root(count, ops.get(origin + shift), ops.get(factor))
