"""A square root of the rows' covariance by QR, which keeps the small variances that sums of squares lose."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy.linalg import lapack

from .._rows import chunks
from .._rows.rows import Rows
from .._runtime.planner import ROOT_ROWS
from .._runtime.resources import Job
from .._typing import Array, Chunk
from . import device_passes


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
    if job.device is not None:
        return reduce(add, (Root(*part) for part in device_passes.roots(rows, job)))
    return reduce(add, map(_centred, rows.chunks(ROOT_ROWS)))


def _centred(chunk: Chunk) -> Root:
    factor = (chunk.toarray() if chunks.is_sparse(chunk) else chunk).astype(np.float64)
    origin = factor[0].copy()
    factor -= origin
    shift = factor.mean(axis=0)
    factor -= shift
    return Root(len(factor), origin + shift, factor)
