"""The domain-invariant kernel."""

import copy
from functools import cached_property

import numpy as np

from .._linalg.lapack import top_pairs
from .._linalg.symmetric import centre_in_place
from .._methods.fitted import Fitted
from .._operators.kernels import Batch
from .._operators.products import KernelMap, fill_matrix, product_bytes, snapshot
from .._rows.rows import Rows
from .._runtime import checks
from .._runtime.errors import BudgetError
from .._runtime.resources import Job
from .._typing import Array, Data

LARGEST_BLOCK = 8 * 10**9  # bytes, unless max_memory is more


class InvariantKernel:
    """The domain-invariant kernel on rows of both domains, from `invariant_kernel`.

    Each block is computed on first use, from a copy of the rows and from the model as it was.
    A block over 8 GB is refused unless `max_memory` is as large.
    """

    def __init__(self, fitted: Fitted, X_source: Data, X_target: Data, job: Job) -> None:
        self._fitted, self._idle_job = fitted, job
        source, target = (
            fitted.open(X_source, "X_source", "source"),
            fitted.open(X_target, "X_target", "target"),
        )
        columns = max(scoring.columns for scoring in fitted.maps.values())
        self._tiles = 2 * product_bytes(source, target, None, columns) + 2**22 + 64 * fitted.support.count
        job.require(self._tiles, "the invariant kernel")
        self._source, self._target = snapshot(source), snapshot(target)
        self._dtype = np.result_type(self._source.result_dtype, self._target.result_dtype)

    @cached_property
    def ss(self) -> Array:
        """Source x source. For KWC it is not truncated, and with the exact solver it costs N^3."""
        maps = self._fitted.maps
        with self._job_for("ss", self._source, self._source) as job:
            if "source_shares" in self._fitted.arrays:
                return self._products(
                    _untruncated(self._fitted, self._source.count, self._tiles, job), None, job
                )
            return self._products(maps.get("untruncated", maps["source"]), None, job)

    @cached_property
    def ts(self) -> Array:
        """Target x source: the inner products of the aligned coordinates."""
        with self._job_for("ts", self._target, self._source) as job:
            return self._products(self._fitted.maps["source"], self._fitted.maps["target"], job)

    @cached_property
    def tt(self) -> Array:
        """Target x target: the kernel itself, centred on the fitted target's mean."""
        fitted, rows = self._fitted, self._target
        with self._job_for("tt", rows, rows) as job:
            mean = fitted.arrays["target_mean"]
            towards_mean = KernelMap.of(fitted.support.converted(fitted.kernel.in_double()), mean[:, None])
            own = towards_mean.on(towards_mean.support, job)[: len(mean), 0]
            halves = towards_mean.values(rows, job)[:, 0] - mean @ own / 2
            kernel = fitted.kernel if self._dtype == np.float32 else fitted.kernel.in_double()
            block = np.empty((rows.count, rows.count), self._dtype)
            fill_matrix(kernel, rows, None, job, block, less=halves)
        return block

    def _job_for(self, name: str, first: Rows, second: Rows) -> Job:
        size = first.count * second.count * self._dtype.itemsize
        if size > max(LARGEST_BLOCK, self._idle_job.budget):
            needed = checks.size_text(size)
            raise BudgetError(
                f"{name} would be {first.count:,} x {second.count:,} and take {needed}: use the aligned "
                f'coordinates from transform, pass fewer rows, or set max_memory="{needed}"'
            )
        return copy.copy(self._idle_job)

    def _products(self, source_map: KernelMap, target_map: KernelMap | None, job: Job) -> Array:
        rows = self._source if target_map is None else self._target
        size = 8 * source_map.columns * (self._source.count + rows.count * (target_map is not None))
        job.require(size + self._tiles, "the coordinates behind this block", "pass fewer rows")
        with job.holding(size):
            right = source_map.values(self._source, job, "invariant kernel")
            left = right if target_map is None else target_map.values(rows, job, "invariant kernel")
        block = np.empty((len(left), len(right)), self._dtype)

        def fill(part: slice) -> None:
            if target_map is not None:
                block[part] = left[part] @ right.T
            else:
                block[part, : part.start] = strip = left[part] @ right[: part.start].T
                block[: part.start, part], block[part, part] = strip.T, left[part] @ left[part].T

        job.split(len(left), fill, 1 + 8 * block.size * job.threads // min(2**24, job.spare - size))
        return block


def _untruncated(fitted: Fitted, rows: int, tiles: int, job: Job) -> KernelMap:
    """b(x) = Cts f(Css) s(x) + t(x) / sqrt(rho), rebuilt from the exact solver's stored rows."""
    support, rho = fitted.support.converted(fitted.kernel.in_double()), fitted.numbers["rho"]
    target_shares, source_shares = fitted.arrays["target_mean"], fitted.arrays["source_shares"]
    nt, ns = len(target_shares), len(source_shares)
    size = 8 * max(2 * ns * ns + 2 * ns * nt, ns * ns + 3 * ns * nt + nt * nt, nt * (nt + ns + rows))
    job.require(
        size + tiles + 4096 * (ns + nt),
        "KWC's ss, which needs the whole kernel matrix",
        'use solver="landmarks"',
    )
    source, target = Batch(support.kernel, support.rows[nt:]), Batch(support.kernel, support.rows[:nt])

    css = source.against(source)
    centre_in_place(css, source_shares)
    variances, vectors = top_pairs(css, ns)
    del css
    root = np.sqrt(np.maximum(variances, 0) + rho)
    f = -1 / (np.sqrt(rho) * root * (np.sqrt(rho) + root))
    vectors *= np.sqrt(source_shares)
    vectors -= np.outer(vectors.sum(axis=1), source_shares)  # now Vs' Js
    cross = source.against(target)
    cross -= (cross @ target_shares)[:, None]
    cross *= np.sqrt(target_shares)
    cross = vectors @ cross
    cross *= f[:, None]

    coefficients = np.empty((nt + ns, nt))
    np.matmul(vectors.T, cross, out=coefficients[nt:])
    del vectors, cross
    gains = np.sqrt(target_shares / rho)
    np.outer(-target_shares, gains, out=coefficients[:nt])
    coefficients[np.arange(nt), np.arange(nt)] += gains
    embedding = KernelMap.of(source, source_shares[:, None]).on(support, job)[:, 0]
    return KernelMap.of(support, coefficients, embedding @ coefficients)
