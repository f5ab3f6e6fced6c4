"""Merging the batches of a table within a budget: a fit on a sample, and then one pass over the rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._columns.sampling import in_memory, stratified
from .._columns.steps import HOST, Steps, through
from .._inputs.rows import Rows
from .._learning.columns import MOST_LEVELS, Columns
from .._operators.kernels import Kernel
from .._operators.ops import Ops
from .._operators.rowwise import map_rows, row_plan
from .._runtime import planner
from .._runtime.memory import MemoryEstimate, in_turn
from .._runtime.resources import Job
from .._typing import Array, Chunk, Data
from .batches import MOST_AXES, MOST_CLUSTERS, Merge, fit_merge

_FEWEST_SAMPLED = 2_000  # rows, however wide, before those for each batch
_MOST_SAMPLED = 10_000  # rows, however narrow, before those for each batch
_SAMPLED_CELLS = 2**20  # the sample's size in cells, between those limits
_SAMPLED_A_BATCH = 200  # further rows for each batch


def merged(rows: Rows, batches: int, seed: int, job: Job) -> Data:
    """The joint embedding of dense rows whose `groups` are their batches, (rows, features)."""
    layout, random = rows.layout, np.random.default_rng(seed)
    width = layout.width + sum(min(len(levels), MOST_LEVELS) for levels in layout.categories if levels)
    size = max(_FEWEST_SAMPLED, min(_MOST_SAMPLED, _SAMPLED_CELLS // width)) + _SAMPLED_A_BATCH * batches
    tagged = replace(rows, step=_WithBatch(), layout=replace(layout, width=layout.width + 1))
    per_row = MemoryEstimate(features=80 * width, memberships=40 * MOST_CLUSTERS)
    held, fitting = _memory(rows, size, width, batches)
    job.require(
        held + in_turn(fitting, row_plan(tagged, width, per_row).least()),
        f"merging {batches} batches of {width} columns",
        "pass the leading principal components" * (width > MOST_AXES),
    )
    with job.holding(held):
        embedding = _fitted(rows, stratified(rows, size, random)[0], random, job)
        columns, cost = len(embedding.centre), 8 * width * (MOST_CLUSTERS + MOST_AXES)
        return map_rows(tagged, job, embedding, columns, per_row, cost=cost, stage="merging")


def _memory(rows: Rows, size: int, width: int, batches: int) -> tuple[MemoryEstimate, MemoryEstimate]:
    """The memory that is held throughout, and the memory that the fit takes beside it."""
    sample, axes = rows.distinct_sample(size, 0), min(width, MOST_AXES)
    model = 8 * batches * (MOST_CLUSTERS * (width + 4) + axes**2)
    held = MemoryEstimate(batch_numbers=12 * rows.count, moves=model + 8 * width * (axes + 2 * MOST_CLUSTERS))
    fit = MemoryEstimate(
        sampled_rows=100 * sample.count * width,
        memberships=32 * sample.count * MOST_CLUSTERS,
        moves=6 * model + 32 * batches**2,
        covariances=16 * MOST_CLUSTERS * axes**2,
    )
    reading = planner.copy_of(sample) + planner.snapshot_of(sample, sample.count)
    return held, in_turn(
        MemoryEstimate(priorities=80 * min(rows.count, 2**16 + size)), reading, fit
    ) + MemoryEstimate(tiles=2**21)


class _WithBatch:
    """The step that appends each row's batch to it, which is how the number reaches a block."""

    added = 1

    def __call__(self, chunk: Chunk, groups: Array | None, ops: Ops | None = None) -> Chunk:
        assert groups is not None
        ops = ops or HOST
        out = ops.empty((len(groups), chunk.shape[1] + 1), np.float64)
        out[:, :-1], out[:, -1] = chunk, ops.put(groups.astype(np.float64))
        return out


@dataclass(frozen=True, eq=False)
class _Features:
    """The numeric columns, and then an indicator for each level of a category. Missing cells stay NaN."""

    numeric: Array
    owners: Array
    levels: Array
    unit: float  # an indicator's height

    def __call__(self, chunk: Data, ops: Ops = HOST) -> Data:
        values = chunk[:, ops.constant(self.numeric)]
        if not len(self.owners):
            return values
        codes = chunk[:, ops.constant(self.owners)]
        marks = self.unit * ops.put(codes == ops.constant(self.levels), np.float64)
        return ops.xp.hstack([values, ops.xp.where(ops.xp.isnan(codes), codes, marks)])


@dataclass(frozen=True, eq=False)
class _Embedding:
    winsorise: Steps
    features: _Features
    centre: Array
    scale: float
    merge: Merge

    def __call__(self, block: Data, ops: Ops) -> Data:
        """The embedding of rows that end in their batch, (rows, features)."""
        batches = ops.get(block[:, -1]).astype(np.intp)
        order = np.argsort(batches, kind="stable")
        indices, centre = ops.put(order), ops.constant(self.centre)
        cells = block[indices][:, :-1]
        winsorised = self.features(through(self.winsorise, cells, ops), ops)
        values = self.merge((winsorised - centre) / self.scale, batches[order], ops) * self.scale + centre
        out = ops.empty(tuple(values.shape), np.float64)
        # An outlying cell does not affect its row's move, but keeps its value.
        out[indices] = values + ops.xp.where(
            ops.xp.isnan(winsorised), 0.0, self.features(cells, ops) - winsorised
        )
        return out


def _fitted(rows: Rows, indices: Array, random: np.random.Generator, job: Job) -> _Embedding:
    sample, layout = in_memory(rows.take(indices)), rows.layout
    columns = Columns.of(Kernel("linear"), sample, sample, [indices, indices], sparse=False)
    assert sample.groups is not None
    assert columns.encode is not None
    categorical = [column for column, levels in enumerate(layout.categories) if levels is not None]
    numeric = np.setdiff1d(np.arange(layout.width), [*categorical, *layout.left_out]).astype(np.intp)
    if not len(numeric) + len(columns.encode.columns):
        raise ValueError(f"{rows.name} has no column of numbers, and no category that several rows share")
    deviations = columns.deviations[columns.deviations > 0] if categorical else np.empty(0)
    unit = float(np.median(deviations)) if len(deviations) else 1.0
    features = _Features(numeric, columns.encode.columns, columns.encode.levels, unit)
    order = np.argsort(sample.groups, kind="stable")
    values = features(through(columns.winsorise, sample.data[order].astype(np.float64)))
    centre = np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)
    values -= centre
    peak = np.nanmax(abs(values), initial=0)  # squares of the cells themselves could overflow
    scale = float(peak * np.sqrt(np.nansum((values / peak) ** 2) / len(values))) if peak else 1.0
    values /= scale
    merge = fit_merge(values, sample.groups[order], random, partial(job.report, "clustering"))
    return _Embedding(columns.winsorise, features, centre, scale, merge)
