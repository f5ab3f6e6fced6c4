"""The corrections that a target may need where no rows are paired, and the evidence for each."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from .._columns.steps import Affine, appended, block_of, through
from .._inputs.rows import Layout, Rows, rows_of
from .._learning.columns import Columns
from .._learning.corrections import ColumnMoments, Gaps
from .._learning.distances import Metric
from .._learning.evidence import Placement, Reference
from .._learning.hypotheses import FEW_COLUMNS, GAINS, NOTHING, Hypothesis
from .._learning.priors import total_variation
from .._runtime.resources import Job
from .._typing import Array
from .clusters import Clusters, projection
from .lines import discoveries, plainest_line
from .serial import variance_inflation
from .tables import LINEAR

SUBSAMPLE_ROWS = 400
_WITHIN_NOISE = np.log(2)  # the misfit of a squared MMD as large as its noise
_SURE = 2.0  # standard errors

FEW = FEW_COLUMNS._replace(new_mix=True)
DRIFT = GAINS._replace(
    name="the columns moved",
    reading="the measurement drifted, and the things measured are as before",
)
DRIFT_AND_MIX = DRIFT._replace(
    name="the columns and the population moved",
    reading="the measurement drifted, and the things measured differ too",
    new_mix=True,
)


class Candidate(NamedTuple):
    """A hypothesis, worked out on the target."""

    hypothesis: Hypothesis
    step: Affine  # on the columns that it moves
    figures: dict[str, float]  # the evidence


def needed(candidates: list[Candidate]) -> list[Candidate]:
    """The candidates without "drift and a new mix", if a drift alone fits within noise (Occam's razor)."""
    fits = any(
        found.hypothesis.name == DRIFT.name and found.figures["misfit"] < _WITHIN_NOISE
        for found in candidates
    )
    return [found for found in candidates if not (fits and found.hypothesis.name == DRIFT_AND_MIX.name)]


class Unpaired:
    """A source's sample and a target's, with the source's clusters standing in for classes."""

    def __init__(self, columns: Columns, seed: int, job: Job) -> None:
        self.columns, self._job, self._random = columns, job, np.random.default_rng(seed)
        self._winsorised = [
            through(columns.winsorise, rows.data) for rows in (columns.source, columns.target)
        ]
        standardised = self._standardised(self._winsorised[0])
        self._axes, self._target = (
            projection(standardised, self._random),
            self._standardised(self._winsorised[1]),
        )
        self.clusters = Clusters.of(standardised @ self._axes, self._random)
        values = [block_of(side, columns.movable) for side in self._winsorised]
        samples = replace(columns.source, labels=self.clusters.labels), columns.target
        self._moments = [
            ColumnMoments.of(columns.movable, *pair) for pair in zip(values, samples, strict=True)
        ]
        self._values, self._counts = values[1], [(~np.isnan(side)).sum(axis=0) for side in values]
        self._kurtosis = np.maximum(*map(_kurtosis, values))
        self._plain = self._target @ self._axes
        self._placed: dict[bytes, Placement] = {}

    def _standardised(self, winsorised: Array) -> Array:
        steps, width = self.columns.standardised, self.columns.source.layout.width
        return block_of(
            through(steps, winsorised), np.append(self.columns.numeric, width + np.arange(appended(steps)))
        )

    def _points(self, step: Affine) -> Array:
        """The target's coordinates after a step, (rows, axes), updated for the step's columns alone."""
        values = self._values[:, self.columns.movable.searchsorted(step.columns)]
        indices = self.columns.numeric.searchsorted(step.columns)
        scale = self.columns.standardised[0].scale[0, indices]  # type: ignore[union-attr]
        change = values * (step.scale - 1) + step.shift
        change[np.isnan(change)] = 0
        return self._plain + change @ (scale[:, None] * self._axes[indices])

    def gaps(self, mix: Array) -> Gaps:
        return Gaps.between(self._moments[0], mix, self._moments[1])

    @cached_property
    def _inflation(self) -> float:
        """The variance inflation of a series, taken within clusters so that sorted rows count as none."""
        everything = self.gaps(self.clusters.prior).undone()
        sides = self.clusters.points, self._points(everything)
        return max(variance_inflation([self.clusters.residuals(side) for side in sides])[0])

    def _matched(self, mix: Array, only_outlying: bool = False) -> Affine:
        """The step that gives the columns the source's moments under a mix, if they differ beyond noise."""
        gaps, variance = self.gaps(mix), self._moments[1].of_mixture(np.ones(1))[1]
        counts = self._counts[0] / (mix**2 / self.clusters.prior).sum(), self._counts[1]
        noise = self._inflation * (1 / counts[0] + 1 / counts[1])
        gain_noise = noise * np.maximum(self._kurtosis - 1, 1) / 4
        # The gain is shrunk for few rows, which would leave much of a change of unit in place.
        wanted = self._moments[0].of_mixture(mix)[1]
        varies = (wanted > 0) & (variance > 0)
        log_gain = np.log(np.divide(wanted, variance, out=np.ones(len(wanted)), where=varies)) / 2
        squares = (
            gaps.offset**2 / (noise * np.maximum(gaps.variance, variance)),
            gaps.log_gain**2 / gain_noise,
        )
        pvalues = scipy.special.fdtrc(2, np.maximum(np.minimum(*counts) - 1, 1), sum(squares) / 2)
        pvalues = np.where(varies, pvalues, 1)
        moved = np.zeros(len(varies), bool)
        moved[varies] = discoveries(pvalues[varies])
        if only_outlying:
            moved &= gaps.outlying() > 0.5
        end = gaps.mean + gaps.offset
        gain, offset = plainest_line(gaps.mean, end, log_gain, noise * wanted, gain_noise, _SURE)
        return Affine.of(gaps.columns[moved], gain[moved], offset[moved])

    def candidates(self) -> list[Candidate]:
        """Each hypothesis's correction, with its evidence. Those that move no column are left out."""
        clusters, nothing = self.clusters, Affine.of(np.empty(0, np.intp), 1, 0)
        if not len((drift := self._matched(clusters.prior)).columns):
            return [Candidate(NOTHING, nothing, {})]
        plain_mix = clusters.assigned_mix(self._plain)
        few_mix = clusters.assigned_mix(self._points(self._matched(clusters.prior, only_outlying=True)))
        drifted_mix = clusters.assigned_mix(self._points(self._matched(clusters.drifted_mix(self._plain))))
        near_mix = clusters.assigned_mix(self._points(self._matched(plain_mix)))
        options = [
            (NOTHING, nothing, plain_mix, ""),
            (FEW, self._matched(few_mix, only_outlying=True), few_mix, ""),
            (DRIFT, drift, clusters.prior, ""),
            (DRIFT_AND_MIX, self._matched(drifted_mix), drifted_mix, ""),
            (DRIFT_AND_MIX, self._matched(near_mix), near_mix, ", from the rows as they are"),
        ]
        shift = self._shift_figures(self._place(nothing), self._place(drift))
        found = [
            Candidate(
                hypothesis, step, self._figures(hypothesis, step, mix, shift) | {hypothesis.name + start: 1.0}
            )
            for hypothesis, step, mix, start in options
            if len(step.columns) or hypothesis is NOTHING
        ]
        return needed(found)

    @cached_property
    def _subsamples(self) -> list[Array]:
        """The row indices of a subsample of each domain. Every cluster has a row in the source's."""
        source, target = (
            self._random.permutation(len(side))[:SUBSAMPLE_ROWS]
            for side in (self.clusters.points, self._plain)
        )
        return [np.union1d(source, np.unique(self.clusters.labels, return_index=True)[1]), target]

    def _as_rows(self, points: Array) -> Rows:
        layout = Layout("dense", points.shape[1], None, single=False, nonnegative=False)
        return rows_of(points - self.clusters.points.mean(axis=0), "the sampled rows", layout)

    @cached_property
    def _reference(self) -> Reference:
        indices = self._subsamples[0]
        rows = replace(self._as_rows(self.clusters.points[indices]), labels=self.clusters.labels[indices])
        return Reference(Metric(LINEAR, self._job), rows, rows.shares())

    def _place(self, step: Affine) -> Placement:
        if (key := step.columns.tobytes() + step.shift.tobytes() + step.scale.tobytes()) not in self._placed:
            self._placed[key] = self._reference.place(self._as_rows(self._points(step)[self._subsamples[1]]))
        return self._placed[key]

    def unknown_share(self, step: Affine) -> float:
        """The share of the target's rows that are like no source row after a step."""
        return self._reference.unknown_share(self._place(step))

    def _shift_figures(self, plain: Placement, matched: Placement) -> dict[str, float]:
        return {
            "misfit when matched": self._reference.misfit(matched, self.clusters.prior),
            "distance when matched": self._reference.reach(matched),
            "misfit as it is": self._reference.misfit(plain),
            "misfit of a selection": self._reference.tilted_misfit(plain),
            "distance from the source": self._reference.reach(plain),
            "move against the correlations": self._reference.against_correlations(plain),
            "variance ratio": float(np.log(plain.variance + 0.01)),
        }

    def _figures(
        self, hypothesis: Hypothesis, step: Affine, mix: Array, shift: dict[str, float]
    ) -> dict[str, float]:
        placed, reference = self._place(step), self._reference
        traits = {
            "correcting": hypothesis.corrects,
            "a new mix": hypothesis is not DRIFT,
            "a few": hypothesis is FEW,
        }
        return {
            "misfit": reference.misfit(placed, mix),
            "misfit of the nearest mix": reference.misfit(placed),
            "reach": reference.reach(placed),
            "uncovered": reference.uncovered(placed, mix),
            "change of mix": total_variation(mix, self.clusters.prior),
            "share of the columns": len(step.columns) / len(self.columns.movable),
            "displacement": reference.displacement(placed, next(iter(self._placed.values()))),
        } | {
            f"{name}, for {trait}": value
            for name, value in shift.items()
            for trait, has in traits.items()
            if has
        }


def _kurtosis(values: Array) -> Array:
    squares = (values - np.nanmean(values, axis=0)) ** 2
    squares /= np.nanmean(squares, axis=0) + np.finfo(float).tiny
    return np.nanmean(squares**2, axis=0)
