"""The domain-invariant kernel."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._inputs.labels import read_groups
from .._inputs.rows import Layout, Rows, rows_of
from .._inputs.tensors import blank, delivered
from .._io.files import for_pickle, from_pickle
from .._methods.alignment import AlignedDomain, Alignment
from .._methods.formulas import untruncated_kwc
from .._methods.recipe import index_of_name, plain_name
from .._operators.copies import snapshot
from .._operators.kernels import Kernel
from .._operators.maps import KernelMap
from .._operators.outputs import write_by_group
from .._operators.products import fill_matrix
from .._runtime import checks, planner
from .._runtime.errors import BudgetError
from .._runtime.memory import MemoryEstimate, in_turn
from .._runtime.resources import Job
from .._solvers.exact import StoredCovariance
from .._typing import Array, Data
from .model import portable_settings
from .settings import job_for

LARGEST_BLOCK = 8 * 10**9  # bytes, unless max_memory is more
_COLUMNS_AT_ONCE = 2**15  # of a block at once
_SIDE_ATTRIBUTES = "_source", "_target"
_STAGE = "invariant kernel"


def source_indices(fitted: Alignment, groups: Data, rows: Rows) -> Array:
    """Each row's index among the sources, (rows,), from one name or from a name for each."""
    names = [domain.name for domain in fitted.domains[:-1]]
    if groups is None or np.isscalar(groups):
        name = "source" if groups is None and "source" in names else groups
        return np.full(rows.count, index_of_name(name, names, "source_groups"))
    distinct, labels = read_groups(groups, rows, "source_groups")
    indices = [index_of_name(plain_name(name, "source_groups"), names, "source_groups") for name in distinct]
    return np.array(indices, np.intp)[labels]


class InvariantKernel:
    """The blocks `ss`, `ts` and `tt` of the domain-invariant kernel, from a model's `invariant_kernel`.

    Train a kernel method on `ss`, and predict with `ts`. Each block is computed on first use, from a copy of
    the rows and from the model as it was. A block over 8 GB is refused unless `max_memory` is as large.

    References
    ----------
    Zhang, Wang, Huang and Nehorai, "Aligning Infinite-Dimensional Covariance Matrices in Reproducing Kernel
    Hilbert Spaces for AlignedDomain Adaptation", CVPR 2018.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X_source, X_target = np.random.default_rng(0).normal(size=(2, 100, 4))
    >>> K = kcov.KOT(3).fit(X_source, X_target).invariant_kernel(X_source, X_target[:20])
    >>> K.ss.shape, K.ts.shape, K.tt.shape
    ((100, 100), (20, 100), (20, 20))
    """

    _codes: Array | None = None  # each source row's index among the domains, if they have names
    _device_name: str | None = None  # the PyTorch device that the rows came on

    def __init__(self, fitted: Alignment, source: Rows, target: Rows, groups: Data, job: Job) -> None:
        if groups is None and fitted.domains[0].name == "source":
            source = replace(source, translation=fitted.domains[0].translation)
        else:
            self._codes = source_indices(fitted, groups, source)
        tiles = tiles_memory(fitted, source, target)
        least = in_turn(tiles, *(planner.snapshot_of(rows, rows.count) for rows in (source, target)))
        if least.size > job.spare:  # then quote enough for the blocks that come from coordinates
            for_ts = len(fitted.variances) * (source.count + target.count)
            for_ss = _widest(fitted) * source.count * (4 * source.count**2 <= LARGEST_BLOCK)
            coordinates = MemoryEstimate(coordinates=8 * max(for_ts, for_ss))
            job.require(in_turn(least, tiles + coordinates), "the invariant kernel")
        self._fitted = fitted
        self._idle_job = job
        self._device_name = source.device_name or target.device_name
        self._source, self._target = snapshot(source), snapshot(target)

    def __getstate__(self) -> dict[str, Any]:
        plain = {side: (rows.data, rows.single) for side in _SIDE_ATTRIBUTES for rows in [vars(self)[side]]}
        state = {"_fitted": for_pickle(self._fitted), "_idle_job": self._idle_job.arguments}
        return portable_settings(vars(self), fitted=True) | plain | state | {"_device_name": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not isinstance(state["_idle_job"], tuple):
            from .._io import format1

            state = format1.plain_blocks(state)
        fitted = from_pickle(state["_fitted"])
        vars(self).update(state, _fitted=fitted)
        for side in _SIDE_ATTRIBUTES:
            data, single = state[side]
            vars(self)[side] = replace(rows_of(data, f"X{side}", fitted.setup.layout), single=single)
        self._idle_job = job_for(fitted.setup.kernel.function, [self._source], None, *state["_idle_job"])

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.result_type(self._source.result_dtype, self._target.result_dtype)

    @cached_property
    def ss(self) -> Data:
        """The block (source rows, source rows). KWC's is not truncated, and costs N^3 on the exact solver."""
        with self._job_for("ss", self._source, self._source) as job:
            return self._products(partial(self._untruncated, job), None, job)

    @cached_property
    def ts(self) -> Data:
        """The block (target rows, source rows): the inner products of the aligned coordinates."""
        with self._job_for("ts", self._target, self._source) as job:
            return self._products(lambda source: source.map, self._fitted.target.map, job)

    @cached_property
    def tt(self) -> Data:
        """The block (target rows, target rows): the kernel itself, centred on the fitted target's mean."""
        fitted, rows = self._fitted, self._target
        with self._job_for("tt", rows, rows) as job:
            support, mean, _ = _stored(fitted.target, job)
            towards_mean = KernelMap.of(support, mean[:, None])
            on_support = towards_mean.on(support, job)[:, 0]
            halves = towards_mean.values(rows, job)[:, 0] - mean @ on_support / 2
            kernel = fitted.setup.kernel if self._dtype == np.float32 else support.kernel
            block = blank((rows.count, rows.count), self._dtype, self._device_name, job)
            fill_matrix(kernel, rows, None, job, block, less=halves)
        return delivered(block, self._device_name)

    def _job_for(self, name: str, first: Rows, second: Rows) -> Job:
        size = first.count * second.count * self._dtype.itemsize
        if size > max(LARGEST_BLOCK, self._idle_job.budget):
            needed = checks.size_text(size)
            raise BudgetError(
                f"{name} would be {first.count:,} x {second.count:,} and take {needed}: use the aligned "
                f'coordinates from transform, pass fewer rows, or set max_memory="{needed}"'
            )
        return copy.copy(self._idle_job)

    def _untruncated(self, job: Job, source: AlignedDomain) -> KernelMap:
        fitted = self._fitted
        if source.mean is None:
            if source.untruncated is None and any(
                d.untruncated or d.mean is not None for d in fitted.domains[:-1]
            ):
                raise ValueError(
                    f"KWC's ss needs the rows of {source.name!r}, which was added on another solver than the "
                    "target's: use ts or transform, or refit with it among source_groups"
                )
            return source.untruncated or source.map
        memory = planner.stored_covariances(
            source.support.count, fitted.target.support.count, self._source.count
        )
        memory += tiles_memory(fitted, self._source, self._target)
        job.require(memory, "KWC's ss, which needs the whole kernel matrix", 'use solver="landmarks"')
        return untruncated_kwc(_stored(source, job), _stored(fitted.target, job), fitted.rho).base

    def _coordinates(
        self, map_of: Callable[[AlignedDomain], KernelMap], beside: int, job: Job
    ) -> tuple[Array, MemoryEstimate]:
        """The source's coordinates, (rows, columns), and their memory with that of `beside` more rows."""
        out, size = np.empty((0, 1)), MemoryEstimate()
        for index in [0] if self._codes is None or not len(self._codes) else np.unique(self._codes):
            source = self._fitted.domains[index]
            with job.holding(size):
                scoring = map_of(source)
            size = MemoryEstimate(coordinates=8 * scoring.columns * (self._source.count + beside))
            job.require(
                size + tiles_memory(self._fitted, self._source, self._target),
                "the coordinates behind this block",
                "pass fewer rows",
            )
            out = out if len(out) else np.empty((self._source.count, scoring.columns))
            with job.holding(size):
                if self._codes is None:
                    scoring.write(self._source, job, out, _STAGE)
                else:
                    write_by_group(
                        {index: (scoring, source.translation)}, self._codes, self._source, job, out, _STAGE
                    )
            del scoring
        return out, size

    def _products(
        self, map_of: Callable[[AlignedDomain], KernelMap], target_map: KernelMap | None, job: Job
    ) -> Array:
        right, size = self._coordinates(map_of, 0 if target_map is None else self._target.count, job)
        with job.holding(size):
            left = right if target_map is None else target_map.values(self._target, job, _STAGE)
        block = blank((len(left), len(right)), self._dtype, self._device_name, job)
        if job.device is not None:
            layout = Layout("dense", right.shape[1], None, single=False, nonnegative=False)
            first, second = (rows_of(side, "the coordinates", layout) for side in (left, right))
            fill_matrix(Kernel("linear"), first, None if left is right else second, job, block)
            return block

        def fill(part: slice) -> None:
            if target_map is not None:
                for start in range(0, len(right), _COLUMNS_AT_ONCE):  # as even one row may be too long
                    block[part, start : start + _COLUMNS_AT_ONCE] = (
                        left[part] @ right[start : start + _COLUMNS_AT_ONCE].T
                    )
            else:
                block[part, : part.start] = strip = left[part] @ right[: part.start].T
                block[: part.start, part], block[part, part] = strip.T, left[part] @ left[part].T

        job.split(len(left), fill, 1 + 8 * block.size * job.threads // min(2**24, job.spare - size.size))
        return delivered(block, self._device_name)


def _stored(domain: AlignedDomain, job: Job) -> StoredCovariance:
    assert domain.mean is not None
    return StoredCovariance(domain.support.converted(domain.map.kernel.in_double()), domain.mean, job)


def _widest(fitted: Alignment) -> int:
    return max((domain.untruncated or domain.map).columns for domain in fitted.domains)


def tiles_memory(fitted: Alignment, source: Rows, target: Rows) -> MemoryEstimate:
    stored = sum(domain.support.count for domain in fitted.domains)
    products = 2 * planner.product(source, target, _widest(fitted))
    return products + MemoryEstimate(tiles=2**22, mean_embedding=64 * stored)
