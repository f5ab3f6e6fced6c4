"""The learners' own passes over all rows, for a job that has a device. Their callers describe them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._operators.device_ops import DeviceOps
from .._operators.kernels import Batch
from .._rows.rows import Rows
from .._runtime.resources import Job
from .._runtime.tiling import Walk
from .._typing import Array, Data, Tensor
from .surroundings import Surroundings


def _chunks(ops: DeviceOps, rows: Rows, columns: int, job: Job) -> Iterator[tuple[slice, Tensor]]:
    tiling = ops.tiling(Walk(rows), job, 0)
    size = max(1, min(tiling.chunk, job.spare // (192 * (columns + 1))))
    return ops.chunks(tiling.rows, range(0, rows.count, size), size)


def sum_columns(domains: int, own: int, rows: Rows, job: Job) -> list[Array]:
    """By a product with the groups' indicators, as `index_add` gives other bits at each run on CUDA."""
    device = DeviceOps(job)
    numbers, totals = device.put(np.arange(domains)[:, None]), [0, 0, 0, 0]
    for part, chunk in _chunks(device, rows, domains, job):
        places = np.full(len(chunk), own) if rows.groups is None else rows.groups[part].astype(np.intp)
        weights = device.put(np.ones(len(chunk)) if rows.weights is None else rows.weights[part])
        summing, values = (numbers == device.put(places)) * weights, chunk.double()
        terms = summing.sum(1), summing @ weights, summing @ values, summing @ values.square()
        totals = [total + term for total, term in zip(totals, terms, strict=True)]
    return list(map(device.get, totals))


def mean_nearest(sample: Batch, count: int, unit: float, rows: Rows, job: Job) -> Data:
    ops, out = DeviceOps(job), rows.blank(1, job)
    lengths = ops.put(sample.diagonal(), sample.kernel.dtype)
    for part, chunk in _chunks(ops, rows, sample.count, job):
        batch = ops.batch(sample.kernel, chunk)
        nearest = ops.smallest(ops.tile(batch, sample).mul_(-2).add_(lengths), min(count, sample.count))
        distances = nearest.add_(batch.diagonal()[:, None]).clamp_(min=0).sqrt_()
        ops.store(out, part, distances.mean(1, keepdim=True) / unit)
    return out


def logits(members: tuple[Any, ...], domain: str, rows: Rows, job: Job) -> Iterator[tuple[slice, Tensor]]:
    """The sum of the members' for each chunk, which is read once for them all."""
    walk = DeviceOps(job)
    placed = [_Member(member, walk) for member in members]
    columns = max(member.columns for member in placed)
    for part, chunk in _chunks(walk, rows, columns, job):
        yield part, sum(member.logits(member.values(chunk), domain) for member in placed)


def claims(
    member: Any, surroundings: Surroundings | None, rows: Rows, job: Job
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """For each chunk of the target, the member's top logit and the score of the surroundings."""
    sampled = 0 if surroundings is None else len(surroundings.points)
    walk = DeviceOps(job, held=8 * sampled * member.scoring.columns)
    placed, around = _Member(member, walk), surroundings and surroundings.on_device(walk.put)
    for part, chunk in _chunks(walk, rows, placed.columns + sampled, job):
        values = placed.values(chunk)
        tops = placed.logits(values, "target").amax(1)[:, None]
        yield part, tops, around(placed.on_rung(values, -1, "target")) if around else 0


class _Member:
    """A `vote.Member` for the length of one pass."""

    def __init__(self, member: Any, walk: DeviceOps) -> None:
        self._view, self._factor, self._put = member.view, member.factor, walk.put
        self._map, self._ops = member.scoring, walk
        self._rungs = [
            [
                self._put(part, np.float64)
                for part in (r.source_mean, r.source_map, r.stretch, r.weights, r.intercepts)
            ]
            for r in member.rungs
        ]
        self.columns = member.scoring.columns + max(
            (len(rung.intercepts) for rung in member.rungs), default=0
        )

    def values(self, chunk: Tensor) -> Tensor:
        if self._view is not None:
            chunk = self._view.on_device(chunk.double(), None, self._put)
        return self._map.evaluate(chunk, self._ops).double()

    def on_rung(self, values: Tensor, place: int, domain: str) -> Tensor:
        mean, mapping, stretch = self._rungs[place][:3]
        points = values[:, : len(stretch)]
        points = ((points - mean) @ mapping if domain == "source" else points) * stretch
        points /= points.square().sum(1, keepdim=True).sqrt_().clamp_(min=1e-300)
        return points

    def logits(self, values: Tensor, domain: str) -> Tensor:
        total = 0
        for place, (*_, weights, intercepts) in enumerate(self._rungs):
            total += self.on_rung(values, place, domain) @ weights + intercepts
        return self._factor * (total / len(self._rungs) if self._rungs else values)


def copy_rows(rows: Rows, job: Job) -> Data:
    walk, out = DeviceOps(job), rows.blank(rows.layout.width, job)
    for part, chunk in _chunks(walk, rows, 0, job):
        walk.store(out, part, chunk)
    return out
