"""The corrections that a target may need where no rows are paired.

Clusters of the source stand in for the classes that nobody labelled, so a new population is a new mix.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from .._adapting import hypotheses
from .._adapting.evidence import Placement, Reference
from .._adapting.hypotheses import Hypothesis
from .._adapting.mix import likeliest_mix, mix_beside_drift, shrunk, total_variation
from .._columns.change import Change
from .._columns.clusters import closeness, k_means, leading_axes
from .._columns.lines import Lines
from .._columns.steps import Steps, appended, block_of, through
from .._inputs.rows import Layout, Rows, rows_of
from .._linalg.symmetric import power
from .._ridge.samples import Metric
from .._runtime.resources import Job
from .._typing import Array
from .tables import LINEAR

_WEIGHED_CELLS, _WEIGHED_ROWS = 2**20, (128, 400)
_MOST_SOURCE_CLUSTERS = 24
_CLUSTER_AXES = 30  # on which the clusters are found
_ROWS_A_SOURCE_CLUSTER = 30
_WITNESSES = 3  # columns that differ; with fewer, some mix would explain any line

UNMOVED = hypotheses.NOTHING
FEW_MOVED = hypotheses.FEW_COLUMNS._replace(
    reading="a few columns are measured otherwise",
    arguments="their names as columns=",
    new_mix=True,
)
DRIFT = hypotheses.GAINS._replace(
    name="the columns moved", reading="the measurement drifted, and the things measured are as before"
)
DRIFT_AND_MIX = DRIFT._replace(
    name="the columns and the population moved",
    reading="the measurement drifted, and the things measured differ too",
    arguments="paired=True",
    new_mix=True,
)
MIX_AND_DRIFT = DRIFT_AND_MIX._replace(
    reading="mostly the things measured differ, and the measurement drifted a little",
    arguments='control samples as both tables, with correction="standardise"',
)


class CorrectionCandidate(NamedTuple):
    """A hypothesis, worked out on the target."""

    hypothesis: Hypothesis
    lines: Lines  # to the source under a mix of its clusters
    moved: Array  # the mask of the lines that it applies
    remixed: float  # the share of the rows by which that mix differs from the source's
    placement: Placement
    misfit: float  # of the corrected rows to that mix; 0 within noise

    @property
    def leeway(self) -> float:
        """From 0 to 1. A wide drift beside a far other population could explain almost any rows."""
        return float(self.moved.mean()) * self.remixed


@dataclass(frozen=True, eq=False)
class Unpaired:
    """A source's sample in clusters, and a target's."""

    change: Change
    target: Rows
    differs: Array  # whether the test of change finds each movable column moved
    axes: Array  # principal ones of the standardised source, (columns of the view, axes)
    points: Array  # the source's rows on them
    labels: Array
    centres: Array
    reference: Reference
    drawn: Array  # the rows of the target that are placed among the source's

    @staticmethod
    def of(change: Change, source: Rows, target: Rows, differs: Array, seed: int, job: Job) -> "Unpaired":
        random, values = np.random.default_rng(seed), _viewed(change, change.profile.clean, source)
        axes = leading_axes(values - values.mean(axis=0), _CLUSTER_AXES, random)
        count = int(np.clip(source.count // _ROWS_A_SOURCE_CLUSTER, 1, _MOST_SOURCE_CLUSTERS))
        labels, centres = k_means(points := values @ axes, count, random, turns=8)
        most = weighed_rows(len(change.columns))
        known, drawn = (random.permutation(rows.count)[:most] for rows in (source, target))
        known = np.union1d(known, np.unique(labels, return_index=True)[1])  # every cluster has a row
        rows = replace(_as_rows(values[known]), labels=labels[known])
        reference = Reference(Metric(LINEAR, job), rows, rows.shares())
        return Unpaired(change, target, differs, axes, points, labels, centres, reference, drawn)

    @cached_property
    def prior(self) -> Array:
        return np.bincount(self.labels) / len(self.labels)

    def candidates(self) -> list[CorrectionCandidate]:
        """Each hypothesis's correction. The first is none, and any other that moves no column is left out."""
        points = _viewed(self.change, self.change.clean, self.target) @ self.axes
        near = self._assigned_mix(points, np.empty(0, np.intp))
        found = [self._candidate(UNMOVED, near), self._candidate(DRIFT, self.prior)]
        if np.count_nonzero(self.differs) >= _WITNESSES:
            even = np.full(len(self.labels), 1 / len(self.labels))
            drifted = mix_beside_drift(self.points, self.labels, even, points, self.target.shares())
            # Each mix is estimated on rows that were corrected under a first guess of it.
            for hypothesis, guess in (
                (FEW_MOVED, self.prior),
                (DRIFT_AND_MIX, drifted),
                (MIX_AND_DRIFT, near),
            ):
                lines, moved = self._lines(hypothesis, guess)
                points, suspects = (
                    self._corrected(lines, moved) @ self.axes,
                    lines.columns[moved & hypothesis.few],
                )
                found.append(self._candidate(hypothesis, self._assigned_mix(points, suspects)))
        elif not found[1].moved.all():
            found[1:] = found[1]._replace(hypothesis=FEW_MOVED), self._candidate(FEW_MOVED, self.prior)
        return [own for own in found if own.moved.any() or own.hypothesis is UNMOVED]

    def placed(self, lines: Lines, moved: Array) -> Placement:
        """Where the target's rows lie among the source's, after the lines of some columns."""
        return Placement(self.reference, _as_rows(self._corrected(lines, moved)[self.drawn]))

    def _candidate(self, hypothesis: Hypothesis, mix: Array) -> CorrectionCandidate:
        lines, moved = self._lines(hypothesis, mix)
        placement = self.placed(lines, moved)
        return CorrectionCandidate(
            hypothesis, lines, moved, total_variation(mix, self.prior), placement, placement.misfit(mix)
        )

    def _lines(self, hypothesis: Hypothesis, mix: Array) -> tuple[Lines, Array]:
        """The lines under a mix of the source's clusters, and the mask of those that a hypothesis applies."""
        lines = self.change.lines((mix / self.prior)[self.labels])
        moved = self.differs & lines.moved & hypothesis.corrects
        return lines, moved & (lines.outlying() > 0.5) if hypothesis.few else moved

    def _corrected(self, lines: Lines, moved: Array) -> Array:
        step = lines.line(moved, lines.gain, lines.offset)
        return _viewed(self.change, (*self.change.clean, step), self.target)

    @cached_property
    def _whitening(self) -> Array:
        within = self.points - self.centres[self.labels]
        return power(shrunk(within.T @ within / len(within)), -0.5)

    def _assigned_mix(self, points: Array, suspects: Array) -> Array:
        """The clusters' shares among points, (clusters,), whatever a few suspect columns hold."""
        whitening = self._whitening
        if 0 < 2 * len(suspects) <= len(whitening):
            moves = self.axes[self.change.columns.searchsorted(suspects)] @ whitening
            whitening = whitening @ scipy.linalg.null_space(moves)
        logits = closeness(points @ whitening, self.centres @ whitening)
        return likeliest_mix(logits, self.target.shares(), self.prior)


def weighed_rows(width: int) -> int:
    """The most rows of a domain on which the hypotheses are compared. Each hypothesis holds a copy."""
    return int(np.clip(_WEIGHED_CELLS // max(1, width), *_WEIGHED_ROWS))


def _viewed(change: Change, steps: Steps, rows: Rows) -> Array:
    """The standardised rows after the steps, (rows, numeric columns and indicators)."""
    profile = change.profile
    steps += profile.bounded + profile.standardised
    columns = np.append(profile.numeric, rows.layout.width + np.arange(appended(steps)))
    return block_of(through(steps, rows.data), columns)


def _as_rows(values: Array) -> Rows:
    return rows_of(values, "the sampled rows", Layout("dense", values.shape[1], None, False, False))
