"""The learners' own passes over all rows, for a job that has a device. Their callers describe them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._operators.device_passes import DeviceMap
from .._operators.device_walks import DeviceWalk
from .._operators.kernels import Batch
from .._rows.rows import Rows
from .._runtime.resources import Job
from .._typing import Array, Data, Tensor
from .surroundings import Surroundings


def sum_columns(domains: int, own: int, rows: Rows, job: Job) -> list[Array]:
    """By a product with the groups' indicators, as `index_add` gives other bits at each run on CUDA."""
    walk, width = DeviceWalk(job), rows.layout.width
    device = walk.device
    numbers, totals = device.put(np.arange(domains)[:, None]), [0, 0, 0, 0]
    for part, chunk in walk.chunks(rows, walk.chunk_rows(width, domains), f"columns of {rows.name}"):
        places = np.full(len(chunk), own) if rows.groups is None else rows.groups[part].astype(np.intp)
        weights = device.put(np.ones(len(chunk)) if rows.weights is None else rows.weights[part])
        summing, values = (numbers == device.put(places)) * weights, chunk.double()
        terms = summing.sum(1), summing @ weights, summing @ values, summing @ values.square()
        totals = [total + term for total, term in zip(totals, terms, strict=True)]
    return list(map(device.get, totals))


def mean_nearest(sample: Batch, count: int, unit: float, rows: Rows, job: Job) -> Data:
    walk, out = DeviceWalk(job, held=2 * sample.rows.nbytes), rows.blank(1, job)
    others = walk.operand(sample.kernel, sample.rows)
    block, lengths = others.block(0, others.count), others.diagonal()
    size = walk.chunk_rows(rows.layout.width, sample.count)
    for part, operand in walk.operands(sample.kernel, rows, size, "novelty"):
        products = walk.device.empty((operand.count, others.count), operand.dtype)
        block.fill(operand, 0, products)
        walk.refuse_overflow(products)
        nearest = products.mul_(-2).add_(lengths).topk(min(count, others.count), largest=False)[0]
        distances = nearest.add_(operand.diagonal()[:, None]).clamp_(min=0).sqrt_()
        walk.device.store(out, part, distances.mean(1, keepdim=True) / unit)
    return out


def logits(members: tuple[Any, ...], domain: str, rows: Rows, job: Job) -> Iterator[tuple[slice, Tensor]]:
    """The sum of the members' for each chunk, which is read once for them all."""
    walk = DeviceWalk(job)
    placed = [_Member(member, walk, 1 / len(members)) for member in members]
    columns = max(member.columns for member in placed)
    for part, chunk in walk.chunks(rows, walk.chunk_rows(rows.layout.width, columns), "predict"):
        yield part, sum(member.logits(member.values(chunk), domain) for member in placed)


def claims(
    member: Any, surroundings: Surroundings | None, rows: Rows, job: Job
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """For each chunk of the target, the member's top logit and the score of the surroundings."""
    sampled = 0 if surroundings is None else len(surroundings.points)
    walk = DeviceWalk(job, held=8 * sampled * member.scoring.columns)
    placed, around = _Member(member, walk, 1), surroundings and surroundings.on_device(walk.device.put)
    size = walk.chunk_rows(rows.layout.width, placed.columns + sampled)
    for part, chunk in walk.chunks(rows, size, "novelty"):
        values = placed.values(chunk)
        tops = placed.logits(values, "target").amax(1)[:, None]
        yield part, tops, around(placed.on_rung(values, -1, "target")) if around else 0


class _Member:
    """A `vote.Member` for the length of one pass."""

    def __init__(self, member: Any, walk: DeviceWalk, share: float) -> None:
        self._view, self._factor, self._put = member.view, member.factor, walk.device.put
        self._map, self._prepare = (
            DeviceMap(member.scoring, walk.job, share),
            walk.preparer(member.scoring.kernel),
        )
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
        return self._map.values(self._prepare(chunk)).double()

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
    walk, out = DeviceWalk(job), rows.blank(rows.layout.width, job)
    for part, chunk in walk.chunks(rows, walk.chunk_rows(rows.layout.width)):
        walk.device.store(out, part, chunk)
    return out
