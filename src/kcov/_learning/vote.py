"""A classifier's logits as a sum of members, each of which is one kernel map."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._operators.maps import KernelMap, Readout
from .._operators.ops import Ops
from .._rows import chunks
from .._rows.rows import Rows
from .._runtime.needs import Need
from .._runtime.resources import Job
from .._runtime.tiling import cached_block, chunk_of
from .._typing import Array, Data, Tensor
from . import on_device
from .column_map import ColumnMap
from .discriminant import spread
from .ladder import Rung, head_scores

NEVER = -1e4  # the logit of a class that cannot occur


@dataclass(frozen=True, eq=False)
class Member:
    """factor x scores. Without rungs, the scores are the map's own values on the rows under `view`."""

    scoring: KernelMap
    view: ColumnMap | None = None
    rungs: tuple[Rung, ...] = ()
    factor: float = 1.0

    def logits(self, values: Array, domain: str = "target") -> Array:
        values = values.astype(np.float64, copy=False)
        return self.factor * (head_scores(self.rungs, values, domain) if self.rungs else values)

    def then(self, step: Callable[[Array], Array]) -> "Member":
        """Followed by a step that is linear in each row's logits."""
        if not self.rungs:
            return replace(self, scoring=self.scoring.then(step))
        rungs = (
            replace(r, weights=step(r.weights), intercepts=step(r.intercepts[None])[0]) for r in self.rungs
        )
        return replace(self, rungs=tuple(rungs))

    def __add__(self, other: "Member") -> "Member":
        """For members with the same map and view."""
        if not self.rungs:
            return replace(self, factor=self.factor + other.factor)
        rungs = (
            replace(
                first,
                weights=self.factor * first.weights + other.factor * second.weights,
                intercepts=self.factor * first.intercepts + other.factor * second.intercepts,
            )
            for first, second in zip(self.rungs, other.rungs, strict=True)
        )
        return replace(self, rungs=tuple(rungs), factor=1.0)

    def is_sound(self) -> bool:
        return self.view is None or len(self.view.scale) == 1


class LastStep(NamedTuple):
    """From logits to what the user gets."""

    on_host: Callable[[Array], Array]
    on_device: Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Vote:
    members: tuple[Member, ...]
    bias: Array

    def as_one_map(self, domain: str, last: LastStep, width: int) -> KernelMap:
        """The only member's, followed by `last` on the logits."""
        (member,) = self.members
        readout = Readout(
            lambda values: last.on_host(member.logits(values, domain) + self.bias), width, 8 * len(self.bias)
        )
        return replace(member.scoring, readout=readout)

    def read_out(
        self, domain: str, last: LastStep, width: int, rows: Rows, job: Job, out: Data = None
    ) -> Data:
        """`last` on the logits of the rows, which are read once for all members."""
        out, classes = rows.blank(width, job) if out is None else out, len(self.bias)
        widest = max((member.scoring for member in self.members), key=lambda scoring: scoring.columns)
        walk = widest.walk(rows)
        seen = chunk_of(replace(rows, step=self.members[0].view or rows.step), 16).size // 16
        walk = replace(walk, per_row=walk.per_row + Need(logits=64 * classes, corrected_rows=2 * seen))
        cost = sum(member.scoring.row_cost for member in self.members)
        tiling = walk.plan(job, cost, longest_block=cached_block(rows, widest.kernel.dtype))
        if job.device is not None:
            bias = job.device.put(self.bias)
            for part, logits in on_device.logits(self.members, domain, rows, job):
                job.device.store(out, part, last.on_device(logits + bias))
            return out

        def worker(starts: Iterator[int]) -> Iterator[int]:
            for start in starts:
                chunk = tiling.rows.read(start, start + tiling.chunk)
                for first in range(0, chunks.length(chunk), tiling.block):
                    block = chunk[first : first + tiling.block]
                    logits = np.tile(self.bias, (chunks.length(block), 1))
                    for member in self.members:
                        corrected = block if member.view is None else member.view(block, None)
                        logits += member.logits(member.scoring.evaluate(corrected, Ops()), domain)
                    out[start + first : start + first + len(logits)] = last.on_host(logits)
                    yield len(logits)

        job.run("predict", rows.count, [worker(starts) for starts in tiling.shared(rows.count)])
        return out

    def widened(self, places: Array, classes: int, others: float) -> "Vote":
        """With its classes at `places` among more, whose logit is `others`."""
        if len(places) == classes:
            return self
        bias = np.full(classes, others)
        bias[places] = self.bias
        return Vote(
            tuple(member.then(lambda z: widened(z, places, classes)) for member in self.members), bias
        )

    def is_sound(self) -> bool:
        shapes = {member.logits(np.ones((1, member.scoring.columns))).shape[1:] for member in self.members}
        return shapes == {self.bias.shape}


def widened(values: Array, places: Array, classes: int) -> Array:
    out = np.zeros((*values.shape[:-1], classes), values.dtype)
    out[..., places] = values
    return out


@dataclass(frozen=True, eq=False)
class Opinion:
    """A vote during a fit, with its logits on a sample of the target."""

    vote: Vote
    logits: Array

    def plus(self, bias: Array) -> "Opinion":
        return Opinion(replace(self.vote, bias=self.vote.bias + bias), self.logits + bias)

    def spread(self, shares: Array) -> float:
        return spread(self.logits, shares)


def blend(parts: Iterable[tuple[float, Opinion]]) -> Opinion:
    """The weighted sum, in which members that share a pass over the rows become one."""
    members: dict[tuple[int, int], Member] = {}
    parts = [(weight, opinion) for weight, opinion in parts if weight]
    for weight, opinion in parts:
        for member in opinion.vote.members:
            key, scaled = (
                (id(member.scoring), id(member.view)),
                replace(member, factor=float(weight * member.factor)),
            )
            members[key] = members[key] + scaled if key in members else scaled
    bias = np.sum([weight * opinion.vote.bias for weight, opinion in parts], axis=0)
    logits = np.zeros(parts[0][1].logits.shape)
    for weight, opinion in parts:
        logits += weight * opinion.logits
    return Opinion(Vote(tuple(members.values()), bias), logits)
