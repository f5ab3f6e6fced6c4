"""The domain-invariant kernel."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .._io.files import for_pickle, from_pickle
from .._io.format1 import plain_blocks  # keep
from .._methods.alignment import Alignment, Domain
from .._methods.formulas import untruncated_kwc
from .._operators.copies import snapshot
from .._operators.maps import KernelMap
from .._operators.products import fill_matrix
from .._rows.rows import Rows, rows_of
from .._runtime import checks, planner
from .._runtime.errors import BudgetError
from .._runtime.needs import Need
from .._runtime.resources import Job
from .._solvers.stored import StoredCovariance
from .._typing import Array, Data

LARGEST_BLOCK = 8 * 10**9  # bytes, unless max_memory is more
_SIDES = "_source", "_target"


class InvariantKernel:
    """The domain-invariant kernel on rows of both domains, from `invariant_kernel`.

    Each block is computed on first use, from a copy of the rows and from the model as it was.
    A block over 8 GB is refused unless `max_memory` is as large.
    """

    def __init__(self, fitted: Alignment, X_source: Data, X_target: Data, job: Job) -> None:
        source = fitted.setup.open(X_source, "X_source", fitted.domains[0].translation)
        target = fitted.setup.open(X_target, "X_target")
        job.require(_tiles(fitted, source, target), "the invariant kernel")
        self._fitted, self._idle_job, self._source, self._target = (
            fitted,
            job,
            snapshot(source),
            snapshot(target),
        )

    def __getstate__(self) -> dict[str, Any]:
        plain = {side: (rows.data, rows.single) for side in _SIDES for rows in [vars(self)[side]]}
        return (
            vars(self) | plain | {"_fitted": for_pickle(self._fitted), "_idle_job": self._idle_job.arguments}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = plain_blocks(state)
        fitted = from_pickle(state["_fitted"], Alignment)
        vars(self).update(state, _fitted=fitted, _idle_job=Job(*state["_idle_job"]))
        for side in _SIDES:
            data, single = state[side]
            vars(self)[side] = replace(rows_of(data, f"X{side}", fitted.setup.layout), single=single)

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.result_type(self._source.result_dtype, self._target.result_dtype)

    @cached_property
    def ss(self) -> Array:
        """Source x source. For KWC it is not truncated, and with the exact solver it costs N^3."""
        source = self._fitted.domains[0]
        with self._job_for("ss", self._source, self._source) as job:
            whole = source.untruncated or source.map if source.mean is None else self._rebuilt(source, job)
            return self._products(whole, None, job)

    @cached_property
    def ts(self) -> Array:
        """Target x source: the inner products of the aligned coordinates."""
        with self._job_for("ts", self._target, self._source) as job:
            return self._products(self._fitted.domains[0].map, self._fitted.target.map, job)

    @cached_property
    def tt(self) -> Array:
        """Target x target: the kernel itself, centred on the fitted target's mean."""
        fitted, rows = self._fitted, self._target
        with self._job_for("tt", rows, rows) as job:
            support, mean, _ = _stored(fitted.target, job)
            towards_mean = KernelMap.of(support, mean[:, None])
            own = towards_mean.on(support, job)[:, 0]
            halves = towards_mean.values(rows, job)[:, 0] - mean @ own / 2
            kernel = fitted.setup.kernel if self._dtype == np.float32 else support.kernel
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

    def _rebuilt(self, source: Domain, job: Job) -> KernelMap:
        fitted = self._fitted
        need = planner.stored_covariances(
            source.support.count, fitted.target.support.count, self._source.count
        )
        need += _tiles(fitted, self._source, self._target)
        job.require(need, "KWC's ss, which needs the whole kernel matrix", 'use solver="landmarks"')
        return untruncated_kwc(_stored(source, job), _stored(fitted.target, job), fitted.rho).base

    def _products(self, source_map: KernelMap, target_map: KernelMap | None, job: Job) -> Array:
        rows = self._source if target_map is None else self._target
        size = Need(
            coordinates=8 * source_map.columns * (self._source.count + rows.count * (target_map is not None))
        )
        job.require(
            size + _tiles(self._fitted, self._source, self._target),
            "the coordinates behind this block",
            "pass fewer rows",
        )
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

        job.split(len(left), fill, 1 + 8 * block.size * job.threads // min(2**24, job.spare - size.size))
        return block


def _stored(domain: Domain, job: Job) -> StoredCovariance:
    assert domain.mean is not None
    return StoredCovariance(domain.support.converted(domain.map.kernel.in_double()), domain.mean, job)


def _tiles(fitted: Alignment, source: Rows, target: Rows) -> Need:
    widest = max((domain.untruncated or domain.map).columns for domain in fitted.domains)
    stored = sum(domain.support.count for domain in fitted.domains)
    return 2 * planner.product(source, target, widest) + Need(tiles=2**22, mean_embedding=64 * stored)
