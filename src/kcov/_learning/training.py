"""Fitting `AlignedClassifier`. docs/classifier.md has the recipe."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._operators.copies import gather
from .._operators.maps import KernelMap
from .._operators.survey import require_two_rows
from .._rows.rows import Rows
from .._solvers.choice import solve
from .._solvers.covariance import Axes
from .._solvers.request import Request
from .._typing import Array
from . import accounts
from .accounts import LADDER_ROWS, ROUNDS, LadderAccounts, RidgeAccounts, Verdict
from .class_mix import distance
from .class_ridge import fit_class_ridge
from .classification import Classification, Insight
from .classifier_plan import Sizes, require_room, solving
from .classifier_report import NOTABLE_MIX, trust_in, what_moved, what_was_corrected
from .discriminant import RIDGE, calibration, factor_for
from .drift import DOUBTFUL, Drift, drift_of
from .ladder import axes_for
from .neighbours import Neighbours
from .novelty import Novelty
from .preparation import Preparation
from .report import Findings
from .samples import by_class, codes_of, copied, stepped
from .shift_test import LEVEL
from .teaching import rehearsed_accuracy, taught, with_stand_ins
from .vote import NEVER, Member, Vote, blend, widened

_SPANNED = 0.5  # of the variance: landmarks that hold less lose to the exact solver on a sample
_LANDMARKS_PER_CLASS = 8  # and so do fewer than these
_LEAST_SHARE = 1e-3  # of a class's share of the source, so that the ladder has every class
_LABELLED_ROWS = 10  # so many have half a say in the accuracy to expect


@dataclass(eq=False)
class Training:
    """The request's source has class numbers as its labels, and so have the labelled rows."""

    request: Request
    classes: Array
    names: tuple[Any, ...]
    labelled: Rows | None
    known_mix: Array | None  # over all classes, or empty for the source's
    method: str
    refine: bool
    solver: str  # as asked

    def run(self) -> Classification:
        for rows in self.request.domains:
            require_two_rows(rows)
        self._job, self._random = self.request.job, np.random.default_rng(self.request.seed)
        self._sizes = Sizes(len(self.classes), len(self.names))
        with self._job.holding(require_room(self.request, self.solver, self.labelled, self._sizes)):
            self._seen = Preparation(self.request, self._sizes, self._random)
            rehearsed, (pvalue, ratios) = self._rehearsed(), self._seen.pilot.shift(self._random)
            self._drift, self._rival_drift = self._found_drift(pvalue) if pvalue <= DOUBTFUL else Drift()
            if self._drift is not None:
                source, target = self.request.domains
                del self._seen
                matched = replace(self.request, domains=[source, stepped(target, self._drift)])
                self._seen = Preparation(matched, self._sizes, self._random)
                self._seen.pilot.forget_gram()
            labelled = self.labelled and stepped(stepped(self.labelled, self._drift), self._seen.ranks)
            return self._fit(labelled, rehearsed, pvalue, ratios)

    def _rehearsed(self) -> float:
        """What as many labelled rows as the target has achieve on the source."""
        if self.labelled is None:
            return 0.0
        counts = np.bincount(codes_of(self.labelled), minlength=len(self.classes))
        counts = np.where(counts, counts, np.median(counts[counts > 0]))[self._seen.places]
        return rehearsed_accuracy(self._seen.pilot, counts, self._random)

    def _found_drift(self, pvalue: float) -> Drift:
        """It assumes one source."""
        seen = self._seen
        if not (seen.may_rescale and seen.together is None and len(seen.places) > 1):
            return Drift()
        source, target = map(copied, seen.raw_samples)
        return drift_of(self.request, source, target, self._known_mix(), pvalue)

    def _fit(self, labelled: Rows | None, rehearsed: float, pvalue: float, ratios: Array) -> Classification:
        seen, pilot, places, classes = self._seen, self._seen.pilot, self._seen.places, len(self.classes)
        shifted, known = pvalue <= LEVEL and len(places) > 1 and not self._drift, self._known_mix()
        ridges, ladders = self._ridge_accounts(shifted, labelled), None
        verdict = (
            accounts.merely_offset(ridges, known, self._random) if shifted else self._unshifted(ridges, known)
        )
        if verdict is None and seen.target.count >= LADDER_ROWS:
            ladders = self._ladder_accounts(ridges)
        # With no ladder the axes serve only `transform`, and the pilot's rows will do.
        axes = ladders.axes if ladders else self._axes(self._solving(pilot.target))
        verdict = verdict or accounts.shifted(ridges, ladders, known)

        opinion, accuracy, best_seen = verdict.opinion, verdict.accuracy, pilot.accuracy
        if self._rival_drift and known is None and distance(verdict.mix, pilot.prior) > NOTABLE_MIX:
            accuracy /= 2  # the two accounts give other labels, and either may be the right one
        if labelled is not None:
            own = self._ridge(with_stand_ins(ridges, verdict.mix, places, labelled), classes)
            opinion, measured = taught(verdict, ridges, ladders, own, rehearsed, places)
            accuracy += (measured - accuracy) * labelled.count / (labelled.count + _LABELLED_ROWS)
        # They are over all classes only if labelled rows have had their say.
        covered = places if labelled is None else np.arange(classes)
        mix = widened(verdict.mix, places, classes)
        if shifted or labelled is not None:
            opinion = blend([(factor_for(accuracy, opinion.logits, ridges.shares), opinion)])
        if self.known_mix is None and (shifted or self._drift or labelled is not None):
            mix = np.bincount(covered[opinion.logits.argmax(axis=1)], ridges.shares, classes)
        vote = opinion.vote.widened(covered, classes, NEVER)
        if self.known_mix is not None and len(self.known_mix):
            vote, mix = replace(vote, bias=vote.bias + NEVER * (self.known_mix == 0)), self.known_mix

        trust = trust_in(accuracy, max(best_seen, accuracy * (labelled is not None)), len(places))
        findings = self._findings(trust, pvalue <= LEVEL or bool(self._drift), ridges, verdict, mix)
        slope, bias = calibration(pilot.left_out, pilot.codes, pilot.shares, biased=False)
        return Classification(
            seen.request.setup(pilot.kernel),
            self.classes,
            Vote((Member(ridges.ridge, None, (), slope),), bias).widened(places, classes, NEVER),
            vote,
            bool(shifted or self._drift),
            mix,
            pvalue,
            ratios,
            names=self.names,
            drift=self._drift,
            ranks=seen.ranks,
            together=seen.together,
            insight=self._insight(axes, ridges, verdict, mix[places], findings),
        )

    def _unshifted(self, ridges: RidgeAccounts, known: Array | None) -> Verdict:
        """A slight offset along the classes passes for a change of mix, so a doubtful one is not acted on."""
        verdict, prior = accounts.unshifted(ridges, known), ridges.pilot.prior
        changed = known is None and distance(verdict.mix, prior) > NOTABLE_MIX
        if changed and accounts.centring_suffices(ridges.pilot, self._seen.moments(), prior, self._random):
            return accounts.unshifted(ridges, prior)._replace(mix=(verdict.mix + prior) / 2)
        return verdict

    def _solving(self, rows: Rows) -> Request:
        request = self._seen.request
        few = isinstance(request.landmarks, int) and request.landmarks < _LANDMARKS_PER_CLASS * len(
            self.classes
        )
        return solving(request, self.solver, rows, few or self._seen.pilot.spanned < _SPANNED)

    def _ridge(self, rows: Rows, classes: int) -> KernelMap:
        request = self._solving(rows)
        rho = RIDGE * self._seen.pilot.scale / request.target.count
        return fit_class_ridge(request, request.target, classes, rho)

    def _known_mix(self) -> Array | None:
        """Over the source's classes."""
        prior = self._seen.pilot.prior
        if self.known_mix is None or not len(self.known_mix):
            return None if self.known_mix is None else prior
        mix = np.maximum(self.known_mix[self._seen.places], _LEAST_SHARE * prior)
        return mix / mix.sum()

    def _axes(self, request: Request) -> Axes:
        request = replace(request, count=axes_for(len(self._seen.places)))
        return solve(request, lambda solver: solver(request.target).axes(request.count))

    def _ridge_accounts(self, shifted: bool, labelled: Rows | None) -> RidgeAccounts:
        seen, size = self._seen, self._sizes.target
        moments, ridge = seen.moments() if shifted else None, self._ridge(seen.source, len(seen.places))
        known = [by_class(labelled, size, self._random)] if labelled else []
        samples = [seen.target.covering_sample(size, self.request.seed), *known]
        return RidgeAccounts(ridge, seen.pilot, moments, samples, self._job)

    def _ladder_accounts(self, ridges: RidgeAccounts) -> LadderAccounts:
        axes, (head, *known) = self._axes(self._solving(self._seen.target)), ridges.samples
        if axes.scores is None or head.count != self._seen.target.count:
            points = ridges.values(axes.map, ridges.samples)
        else:
            points = np.vstack([axes.scores, *(ridges.values(axes.map, [rows]) for rows in known)])
        axes, source = (
            replace(axes, scores=None),
            by_class(self._seen.source, self._sizes.source, self._random),
        )
        return LadderAccounts(
            ridges, axes, points, source, self.method, ROUNDS * self.refine, self.request.seed
        )

    def _findings(
        self, trust: float, differs: bool, ridges: RidgeAccounts, verdict: Verdict, mix: Array
    ) -> Findings:
        seen, source, prior = self._seen, self._seen.source, self._seen.pilot.prior
        offset = ridges.moments.offset(prior) if ridges.moments else None
        done = {
            "Each column's gain and offset were undone, which left no shift.": self._drift is not None,
            "Columns were replaced by their ranks.": seen.ranks is not None,
            "The sources were matched to each other.": seen.together is not None,
            "The target's columns were matched to the source's.": ridges.moments is not None,
            "The domains were aligned in the kernel's feature space.": verdict.aligned is not None,
            "The classes were reweighted to the target's mix.": distance(verdict.mix, prior)
            > NOTABLE_MIX / 2,
            "The labelled target rows were learnt from.": self.labelled is not None,
        }
        shares = (
            np.empty(0)
            if source.groups is None
            else np.bincount(source.groups, source.weights, len(self.names))
        )
        moved = what_moved(differs, offset, mix, widened(prior, seen.places, len(mix)))
        return Findings(trust, moved, what_was_corrected(done), shares / source.total_weight)

    def _insight(
        self, axes: Axes, ridges: RidgeAccounts, verdict: Verdict, mix: Array, findings: Findings
    ) -> Insight:
        pilot, aligned = self._seen.pilot, verdict.aligned
        neighbours = Neighbours.of(gather(pilot.kernel.in_double(), [pilot.source], self._job))
        novelty = Novelty(neighbours, ridges.moments.target_to(verdict.mix) if ridges.moments else None)
        view = ridges.moments.source_onto_target(verdict.mix) if ridges.moments else None
        source_axes, target_axes = Member(axes.map, view), Member(axes.map)
        if aligned is not None:
            top = aligned.ladder.rungs[-1]
            source_axes = Member(
                axes.map.then(lambda z: z @ top.source_map, top.source_mean), aligned.source_view
            )
            claims, known = Member(axes.map, None, aligned.first_rungs), self._known_mix()
            expected = pilot.prior if known is None else known  # an estimate would count the new rows in
            novelty = novelty.aligned(claims, source_axes, pilot, expected, mix, self._job)
        return Insight(source_axes, target_axes, novelty, findings)
