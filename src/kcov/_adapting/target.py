"""The target's side of a fit: its samples, and how its columns differ from the source's."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._columns.change import Change
from .._columns.lines import Lines
from .._columns.mixes import under_mix
from .._columns.sampling import in_memory
from .._columns.steps import Clip, Interpolation, Steps, block_of, stepped, through
from .._columns.words import Comparison
from .._inputs.rows import Rows
from .._ridge.samples import SAMPLE_ROWS, Metric, Sampled, sample_target
from .._runtime.resources import Job
from .._solvers.request import Request
from .._typing import Array
from .evidence import Placement, Reference
from .source import EVIDENCE_ROWS, Source, thinned

_FAR = 10  # deviations, over which ranks go on beyond the range
_CHANNELS = 32  # the fewest columns across which chance gives no strong correlation


@dataclass(frozen=True, eq=False)
class Target:
    """Samples of the target beside a fitted source. The request's one domain is the target."""

    source: Source
    request: Request
    sampled: Sampled
    labelled: Sampled | None
    change: Change
    view: Steps  # in which rows of the two domains are compared
    _lines: dict[bytes, Lines] = field(default_factory=dict)
    _comparisons: dict[bytes, Comparison] = field(default_factory=dict)

    @staticmethod
    def of(source: Source, request: Request, labelled: Rows | None) -> "Target":
        """The samples of the request's target and of any labelled rows. Bad cells are refused."""
        random = np.random.default_rng([request.seed, 1])
        sampled = thinned(sample_target(request.target, request, random, EVIDENCE_ROWS), 1, random)
        change = Change.between(source.profile, source.sample, sampled.sample, sampled.indices)
        known = None if labelled is None else sample_target(labelled, request, random, SAMPLE_ROWS)
        if known is not None:  # replicate scans would vouch for each other when one is held out
            scaled = change.clean + source.profile.bounded + source.profile.standardised
            known = known.with_subsample(known.sample.count, scaled, request, random)
        # A column that the classes ignore says little of how they moved. Numbers need every column's word.
        view = source.even_view if source.outcome.classes is None else source.weighted_view
        return Target(source, request, sampled, known, change, _unbounded(view, source.profile.deviations))

    @property
    def job(self) -> Job:
        return self.request.job

    @property
    def sample(self) -> Rows:
        return self.sampled.sample

    @cached_property
    def shares(self) -> Array:
        return self.sample.shares()

    @cached_property
    def reference(self) -> Reference:
        rows = in_memory(stepped(self.source.subsample, self.source.profile.bounded + self.view))
        return Reference(Metric.on(rows, self.request), rows, rows.shares())

    def lines(self, mix: Array) -> Lines:
        """Each column's line to the source under a class mix."""
        if (key := mix.tobytes()) not in self._lines:
            self._lines[key] = self.change.lines(under_mix(self.source.sample, mix))
        return self._lines[key]

    @cached_property
    def inversion(self) -> float:
        """How far the target's rows are low where the source's are high, from a half to 1, or else 0.

        It is minus the correlation of a row of each, across the columns. No rising line undoes that, though
        one may match every moment.
        """
        if len(self.source.profile.movable) < _CHANNELS:
            return 0.0
        lines = self.lines(self.source.prior)
        sides = (lines.level, lines.deviation), (lines.centre, lines.deviation / np.exp(lines.log_gain))
        spreads = [np.sqrt(means.var() + np.mean(deviations**2)) + 1e-150 for means, deviations in sides]
        found = -float(np.cov(lines.level / spreads[0], lines.centre / spreads[1], bias=True)[0, 1])
        return min(found, 1.0) * (found > 0.5)

    def least_overlap(self) -> float:
        """The smallest share, among the numeric columns, of the cells that lie within the source's range."""
        profile = self.source.profile
        cells, (low, high) = (
            block_of(through(self.change.clean, self.sample.data), profile.numeric),
            profile.range,
        )
        return 1 - float((self.shares @ ((cells < low) | (cells > high))).max(initial=0))

    @cached_property
    def filled(self) -> tuple[Array, Array] | None:
        """The base predictor on source rows, with and without the columns that the target lacks."""
        if not self.change.fill:
            return None
        function, rows = self.source.best.function, self.source.subsample
        return function.values(rows, self.job), function.then(after=self.change.fill).values(rows, self.job)

    def placed(self, correction: Steps) -> Placement:
        """Where the subsample lies among the source's rows after a correction."""
        steps = self.change.clean + correction + self.source.profile.bounded + self.view
        return Placement(self.reference, in_memory(stepped(self.sampled.subsample, steps)))

    def compared(self, mix: Array) -> Comparison:
        """The test of each column against the source's under a class mix."""
        if (key := mix.tobytes()) not in self._comparisons:
            source = self.source.sample
            cleaned = in_memory(stepped(self.sample, self.source.profile.clean))
            self._comparisons[key] = Comparison.of(self.change, source, cleaned, under_mix(source, mix))
        return self._comparisons[key]

    def columns_moved(self, mix: Array) -> bool:
        """Whether any column that a correction could move differs from the source's under a class mix."""
        change, movable = self.change, self.source.profile.movable
        movable = np.setdiff1d(movable, np.concatenate([change.stuck, change.absent, change.counters]))
        if not len(movable):
            return False
        return bool(np.isin(self.compared(mix).columns[self.compared(mix).moved], movable).any())


def _unbounded(view: Steps, deviations: Array) -> Steps:
    """The view in which a cell beyond the source's range stays far: unclipped, and with ranks that go on."""
    steps = [step for step in view if not isinstance(step, Clip)]
    for index, step in enumerate(steps):
        if isinstance(step, Interpolation):
            ends = np.zeros(step.knots.shape[1])
            ends[[0, -1]] = -_FAR, _FAR
            knots, values = (
                step.knots + np.outer(deviations, ends),
                step.values + np.outer(deviations > 0, ends),
            )
            steps[index] = replace(step, knots=knots, values=values)
    return tuple(steps)
