"""How unlike every source class a row is: far from the source's rows, and claimed by no class."""

from dataclasses import dataclass, replace

import numpy as np

from .._operators.maps import Readout
from .._rows import foreign
from .._rows.rows import Rows
from .._runtime.resources import Job
from .._typing import Array, Data
from . import on_device
from .column_map import ColumnMap
from .neighbours import Neighbours
from .samples import stepped
from .vote import Member

_CLAIM_WEIGHT = 3  # of the distance's, each in its own deviations over the target


@dataclass(frozen=True, eq=False)
class Novelty:
    """The distance from the source's rows, plus how far the best class's score falls short of `usual`."""

    neighbours: Neighbours
    view: ColumnMap | None = None
    claims: Member | None = None
    usual: float = 0.0

    def with_claims(self, claims: Member, sample: Rows, job: Job) -> "Novelty":
        """`sample` is of the target."""
        distances = self.neighbours.distances(stepped(sample, self.view), job)
        tops = _top(claims.logits(claims.scoring.values(sample, job)))
        factor = _CLAIM_WEIGHT * float(foreign.as_numpy(distances).std() / (tops.std() or np.inf))
        return replace(self, claims=replace(claims, factor=factor), usual=factor * float(tops.mean()))

    def scores(self, rows: Rows, job: Job) -> Data:
        """As one column."""
        out = self.neighbours.distances(stepped(rows, self.view), job)
        if (claims := self.claims) is not None and job.device is not None:
            for part, logits in on_device.logits(
                (replace(claims, view=None),), "target", rows, job, "novelty"
            ):
                job.device.store(out, part, self.usual - logits.amax(1)[:, None], add=True)
        elif claims is not None:
            working = 8 * len(claims.rungs[0].intercepts)
            readout = Readout(lambda values: self.usual - _top(claims.logits(values)), 1, working)
            replace(claims.scoring, readout=readout).write(rows, job, out, "novelty", add=True)
        return out

    def is_sound(self) -> bool:
        claims = self.claims
        if self.view is not None and len(self.view.scale) != 1:
            return False
        return claims is None or (
            bool(claims.rungs) and claims.logits(np.ones((1, claims.scoring.columns))).ndim == 2
        )


def _top(logits: Array) -> Array:
    """Each class is scored against the rest, so a low top score means that no class claims the row."""
    return logits.max(axis=1)[:, None]
