"""How unlike every source class a row is: far from the source's rows, and claimed by no class."""

from dataclasses import dataclass, replace

import numpy as np

from .._operators.maps import Readout
from .._rows import foreign
from .._rows.rows import Rows
from .._runtime.resources import Job
from .._typing import Array, Data
from . import on_device
from .class_mix import distance
from .column_map import ColumnMap
from .neighbours import Neighbours
from .pilot import Pilot
from .samples import stepped
from .surroundings import Surroundings, crowding, neglect
from .vote import Member

_CLAIM_WEIGHT = _SURPLUS_WEIGHT = 2  # where the distance has 1, each in its own deviations over the target
_OTHER_MIX = 0.25  # in total variation: by then a surplus of rows shows a known class that has grown


@dataclass(frozen=True, eq=False)
class Novelty:
    """The distance from the source's rows, plus how far the best class's score falls short of `usual`."""

    neighbours: Neighbours
    view: ColumnMap | None = None
    claims: Member | None = None
    usual: float = 0.0
    surroundings: Surroundings | None = None  # on the top rung of `claims`; their score is added

    def aligned(
        self, claims: Member, source_axes: Member, pilot: Pilot, mix: Array, found: Array, job: Job
    ) -> "Novelty":
        """`mix` is the target's if no class is new, and `found` as estimated."""
        top, shares = claims.rungs[-1], pilot.target.shares()
        unit = float(foreign.as_numpy(self.neighbours.distances(stepped(pilot.target, self.view), job)).std())
        coordinates = claims.scoring.values(pilot.target, job)
        logits, target = claims.logits(coordinates), top.view(coordinates, "target")
        tops = _top(logits)[:, 0]
        scores = -_standardised(tops)
        if (weight := _SURPLUS_WEIGHT * (1 - distance(found, mix) / _OTHER_MIX)) > 0:
            source = source_axes.scoring.values(stepped(pilot.source, source_axes.view), job)
            source_shares = pilot.shares * (mix / pilot.prior)[pilot.codes]
            scores += weight * _standardised(
                neglect(target, shares, top.view(source, "target"), source_shares)
            )
            scores += weight * _standardised(crowding(logits.argmax(axis=1), shares, mix))
        factor = _CLAIM_WEIGHT * unit * _per_deviation(tops)
        return replace(
            self,
            claims=replace(claims, factor=factor),
            usual=factor * float(tops.mean()),
            surroundings=Surroundings(target, unit * scores),
        )

    def scores(self, rows: Rows, job: Job) -> Data:
        """As one column."""
        out = self.neighbours.distances(stepped(rows, self.view), job)
        if (claims := self.claims) is not None and job.device is not None:
            for part, tops, around in on_device.claims(claims, self.surroundings, rows, job):
                job.device.store(out, part, self.usual - tops + around, add=True)
        elif claims is not None:
            sampled = 0 if self.surroundings is None else len(self.surroundings.points)
            readout = Readout(self._unclaimed, 1, 8 * len(claims.rungs[0].intercepts) + sampled)
            replace(claims.scoring, readout=readout).write(rows, job, out, "novelty", add=True)
        return out

    def _unclaimed(self, coordinates: Array) -> Array:
        assert self.claims is not None
        shortfall = self.usual - _top(self.claims.logits(coordinates))
        if self.surroundings is None:
            return shortfall
        return shortfall + self.surroundings.around(self.claims.rungs[-1].view(coordinates, "target"))

    def is_sound(self) -> bool:
        if self.view is not None and len(self.view.scale) != 1:
            return False
        if (claims := self.claims) is None:
            return self.surroundings is None
        return bool(claims.rungs) and self._unclaimed(np.ones((1, claims.scoring.columns))).shape == (1, 1)


def _top(logits: Array) -> Array:
    """Each class is scored against the rest, so a low top score means that no class claims the row."""
    return logits.max(axis=1)[:, None]


def _standardised(values: Array) -> Array:
    return (values - values.mean()) * _per_deviation(values)


def _per_deviation(values: Array) -> float:
    """Nothing for values that differ by round-off alone."""
    return 1 / deviation if (deviation := float(values.std())) > 1e-9 else 0.0
