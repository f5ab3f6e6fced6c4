"""What a fitted `Integrator` is, and the pass that takes rows through it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._columns.steps import Steps, through, within
from .._inputs.rows import Layout, Rows
from .._operators.ops import HOST, Ops
from .._operators.rowwise import map_rows, row_plan
from .._runtime.memory import MemoryEstimate
from .._runtime.records import stored_as
from .._runtime.resources import Job
from .._solvers.request import Setup
from .._typing import Array, Chunk, Data
from .design import Batches, Factor, some_levels
from .merge import MOST_AXES, MOST_CLUSTERS, Merge, parts_of


@stored_as("BatchFeatures")
@dataclass(frozen=True, eq=False)
class BatchFeatures:
    """The numeric columns, and then an indicator for each level of a category. Missing cells stay NaN."""

    numeric: Array
    owners: Array
    levels: Array
    unit: float  # an indicator's height

    @property
    def width(self) -> int:
        return len(self.numeric) + len(self.owners)

    def __call__(self, chunk: Data, ops: Ops = HOST) -> Data:
        values = chunk[:, ops.constant(self.numeric)]
        if not len(self.owners):
            return values
        codes = chunk[:, ops.constant(self.owners)]
        marks = self.unit * ops.put(codes == ops.constant(self.levels), np.float64)
        return ops.xp.hstack([values, ops.xp.where(ops.xp.isnan(codes), codes, marks)])

    def fits(self, layout: Layout) -> bool:
        columns = np.concatenate([self.numeric, self.owners])
        inside = columns.dtype.kind == "i" and bool(((columns >= 0) & (columns < layout.width)).all())
        return inside and columns.ndim == 1 and self.levels.shape == self.owners.shape


@stored_as("BatchMap")
@dataclass(frozen=True, eq=False)
class BatchMap:
    """The map of the batches that were fitted together, from features to merged features."""

    keys: tuple[Factor, ...]
    reference: Array  # its batch under each key, or -1
    tamed: Steps  # codes for missing become NaN, and far cells level off
    centre: Array
    scale: Array  # 0 for a column that the clusters do not see
    merge: Merge
    fixed: Array  # whether a column keeps its values, as flags and ids do
    floor: Array  # whether it is never negative
    scaled: Array  # whether it has many zeros, and gets a gain alone
    gains: Array  # (the batches of each key in turn, features), which are 1 in the other columns

    def _gains(self, batches: Array, ops: Ops = HOST) -> Data:
        """The gains of rows whose batches are (keys, rows), as (rows, features)."""
        starts = np.cumsum([0, *(len(key.gains) for key in self.merge.keys)])
        return ops.constant(self.gains)[ops.put(batches + starts[:-1, None])].prod(0)

    def __call__(self, given: Data, batches: Array, ops: Ops = HOST) -> Data:
        """The merged rows, (rows, features). `batches` is (keys, rows)."""
        xp, centre, scale = ops.xp, ops.constant(self.centre), ops.constant(self.scale)
        cells = given * self._gains(batches, ops) if self.scaled.any() else given
        tamed = through(self.tamed, cells, ops)
        missing = xp.isnan(tamed)
        out = self.merge((tamed - centre) / xp.where(scale > 0, scale, np.inf), batches, ops) * scale + centre
        # A code or an outlying cell does not affect its row's move, but keeps its value.
        out += xp.where(missing, 0.0, cells - tamed)
        if self.floor.any():
            out = xp.where(ops.constant(self.floor) & (out < 0) & ~(cells < 0), 0.0, out)
        if (stays := missing | ops.constant(self.fixed) | ops.constant(self.scaled)).any():
            out = xp.where(stays & ~xp.isnan(cells), cells, out)
        if (named := self.reference >= 0).any():
            ours = ops.put((batches[named] == self.reference[named, None]).all(axis=0))
            out = xp.where(ours[:, None] & ~xp.isnan(given), given, out)
        return out

    def is_valid(self) -> bool:
        width, counts = len(self.merge.axes), [len(key.gains) for key in self.merge.keys]
        shapes = {own.shape for own in (self.centre, self.scale, self.fixed, self.floor, self.scaled)}
        return (
            shapes == {(width,)}
            and self.fixed.dtype == self.floor.dtype == self.scaled.dtype == bool
            and self.reference.shape == (len(self.keys),) == (len(counts),)
            and all(len(key.levels) <= count for key, count in zip(self.keys, counts, strict=True))
            and self.gains.shape == (sum(counts), width)
            and within(self.tamed, width)
        )


@stored_as("Atlas")
@dataclass(frozen=True, eq=False)
class Atlas:
    setup: Setup
    features: BatchFeatures
    maps: tuple[BatchMap, ...]  # that of the fit, and one for each later addition
    kept: tuple[Factor, ...]
    anchors: Array  # a sample of the merged rows, onto which later batches are fitted, (rows, features)
    anchors_kept: Array  # their covariates, (rows, kept)

    def is_valid(self) -> bool:
        width, keys = self.features.width, len(self.maps[0].keys)
        shaped = self.anchors.shape[1:] == (width,) and self.anchors_kept.shape == (
            len(self.anchors),
            len(self.kept),
        )
        return shaped and all((len(own.centre), len(own.keys)) == (width, keys) for own in self.maps)

    def places(self, batches: Batches) -> Array:
        """The first map that knows each combination, or -1, and its batches there, (1 + keys, all)."""
        places = np.full((1 + len(batches.keys), batches.combinations.shape[1]), -1)
        for number, own in reversed(list(enumerate(self.maps))):
            keys = zip(own.keys, batches.keys, batches.combinations, strict=True)
            found = np.array([fitted.index(key.levels)[indices] for fitted, key, indices in keys])
            known = (found >= 0).all(axis=0)
            places[0, known], places[1:, known] = number, found[:, known]
        return places

    def merged(self, rows: Rows, batches: Batches, job: Job) -> Data:
        """The rows without their batches' effects, (rows, features)."""
        if ((places := self.places(batches)) < 0).any():
            known = "; ".join(some_levels(key) for own in self.maps[:3] for key in own.keys)
            raise ValueError(
                f"batches has {batches.named(int(places[0].argmin()))}, which was not fitted: call add_batch "
                f"first. The fitted ones are {known}{'; ...' * (len(self.maps) > 3)}"
            )
        width, function = self.features.width, partial(_merged, self.features, self.maps, places)
        cost, memory = 8 * width * (MOST_CLUSTERS + MOST_AXES), _row_memory(width, len(batches.keys))
        return map_rows(_tagged(rows, batches), job, function, width, memory, cost=cost, stage="merging")


def pass_memory(rows: Rows, batches: Batches, width: int) -> MemoryEstimate:
    """The least memory of `Atlas.merged`, for this many features."""
    return row_plan(_tagged(rows, batches), width, _row_memory(width, len(batches.keys))).least()


def _row_memory(width: int, keys: int) -> MemoryEstimate:
    return MemoryEstimate(features=(96 + 16 * keys) * width, memberships=(32 + 8 * keys) * MOST_CLUSTERS)


def _tagged(rows: Rows, batches: Batches) -> Rows:
    layout = replace(rows.layout, width=rows.layout.width + 1)
    return replace(rows, groups=batches.groups, step=_WithGroup(), layout=layout)


class _WithGroup:
    """The step that appends each row's group to it, which is how the number reaches a block."""

    added = 1

    def __call__(self, chunk: Chunk, groups: Array | None, ops: Ops | None = None) -> Chunk:
        assert groups is not None
        ops = ops or HOST
        out = ops.empty((len(groups), chunk.shape[1] + 1), np.float64)
        out[:, :-1], out[:, -1] = chunk, ops.put(groups.astype(np.float64))
        return out


def _merged(
    features: BatchFeatures, maps: tuple[BatchMap, ...], places: Array, block: Data, ops: Ops
) -> Data:
    """The merged features of rows that end in their combination of batches, (rows, features)."""
    cells, places = features(block, ops), places[:, ops.get(block[:, -1]).astype(np.intp)]
    out = ops.empty(tuple(cells.shape), np.float64)
    for number, part in parts_of(places[0], ops):
        out[part] = maps[number](cells[part], places[1:, places[0] == number], ops)
    return out
