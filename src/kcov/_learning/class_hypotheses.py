"""The classifier's hypotheses, each worked out on the target with the evidence on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from .._columns.sampling import labels_of
from .._columns.steps import HOST, Steps, block_of, stepped, through
from .._operators.validation import validation_pass
from .._ridge.function import Function, Term
from .._solvers.choice import solve
from .._typing import Array
from .aligned_lda import ROUNDS, AlignedLDA, TargetEmbedding
from .base import stacking_evidence
from .corrections import quantile_knots, quantiles_matched, under_mix
from .evidence import Placement
from .fitting import Fit
from .hypotheses import (
    COLUMNS,
    COLUMNS_AND_MIX,
    COVARIANCE,
    COVARIANCE_AND_MIX,
    MIX,
    NOTHING,
    Candidate,
    Hypothesis,
    with_context,
)
from .plan import axes_request
from .priors import (
    HeldOut,
    calibrated,
    likeliest_mix,
    mix_beside_drift,
    softmax,
    total_variation,
)
from .score_evidence import score_figures
from .search import Preferences, squared_error

_LEAST_SHARE = 0.01  # the fraction of its share of the source that a class keeps in any mix
_OF_DISTANCES = (
    "misfit as it is",
    "misfit of a selection",
    "distance from the source",
    "move against the correlations",
    "drift",
    "variance ratio across the classes",
)


class Scored(NamedTuple):
    """A predictor on the target under one correction. Its logits hold no class prior."""

    correction: Steps
    function: Function
    logits: Array  # of the target's sample


@dataclass(eq=False, kw_only=True)
class ClassHypotheses(Fit):
    """The stage of the classifier's fit that works out each hypothesis as candidates.

    The source's classes are numbered among themselves, and the labelled rows' among all `classes`.
    """

    classes: Array
    class_indices: Array  # of the source's classes among them
    known_mix: Array | None  # over all classes, or empty for the source's
    method: str
    refine: bool

    preferences = Preferences(1.0, 0.3, True, -0.005, 1.02, 0.5, 0.0, (0.3, 3, 30))

    def candidates(self) -> list[Candidate]:
        """A candidate for each predictor of each hypothesis that the settings allow."""
        self.learn_source()
        self._calibrate()
        view, prior, shares = self.base.members[0].view, self.prior, self.target.sample.shares()
        reference = self.refer_to(view, under_mix(self.source.subsample, prior))

        self._plain = plain = self._scored(())
        matched = self._matched(prior)
        as_it_is = self.placed(reference, view)
        corrected = self.placed(reference, matched[0].correction + view)
        estimate = mix_beside_drift(
            reference.coordinates,
            reference.labels,
            reference.shares,
            as_it_is.coordinates,
            as_it_is.rows.shares(),
        )
        self._embed(matched[0].correction)
        self.lda = self._aligned_lda(prior)
        aligned = self._self_trained(self.lda, matched)
        hypotheses = [(NOTHING, plain, prior), (COLUMNS, matched, prior), (COVARIANCE, [aligned], prior)]
        if self.known_mix is None:
            # The closed form stays too near the prior, so the mix is updated once from its predictions.
            mix = self._shares(self._blended(self._matched(estimate.mix)) + np.log(estimate.mix))
            # One row's worth of the prior, so that a few rows cannot empty a class.
            extra = max(_LEAST_SHARE, float(shares @ shares))
            mix = (mix + extra * prior) / (1 + extra)
            remixed = self._matched(mix)
            hypotheses += [
                (MIX, plain, likeliest_mix(self._blended(plain), shares, prior)),
                (COLUMNS_AND_MIX, remixed, mix),
                (COVARIANCE_AND_MIX, [self._self_trained(self._aligned_lda(mix), remixed)], mix),
            ]

        held = self.held.logits, under_mix(self.base.held, prior)
        aligned_labels = (aligned.logits + np.log(prior)).argmax(axis=1)
        of_scores = score_figures(self._blended(plain), shares, *held, prior, aligned_labels)
        shift = self.shift_figures(reference, as_it_is, corrected) | of_scores
        shift |= {
            "classes": float(np.log(self.outputs)),
            "imbalance": float(prior @ prior),
            "drift": float(np.log(estimate.drift + 0.003)),
            "variance ratio across the classes": float(np.log(estimate.variance_ratio)),
        }
        shift["noise of the moments"] = float(np.exp(-shift["rows"] / 2))
        # In wide sparse rows all distances are alike, so these figures have another scale there.
        for name in (*of_scores, *_OF_DISTANCES):
            shift[f"{name}, if columns cannot move"] = shift[name] * (not self.columns.complete)
        found = []
        for hypothesis, members, mix in hypotheses:
            if self.correction == "auto" or hypothesis.corrects == (self.correction != "none"):
                placement = (
                    corrected if hypothesis.aligns else self.placed(reference, members[0].correction + view)
                )
                found += self._candidates(hypothesis, members, mix, placement, as_it_is, shift)
        return found

    def _calibrate(self) -> None:
        """Give each member of the base predictor the head that turns its scores into logits."""
        members, labels, shares = self.base.members, labels_of(self.base.held), self.base.held.shares()
        self.source_prior = self.prior = np.bincount(labels, shares, self.outputs)
        self._heads = [
            calibrated(m.left_out, labels, shares, m.map.kernel.function == "linear") for m in members
        ]
        each = [head(member.left_out, HOST) for head, member in zip(self._heads, members, strict=True)]
        probabilities = [softmax(logits + np.log(self.prior)) for logits in each]
        errors = [squared_error(chances, self.base.held) + 0.01 for chances in probabilities]
        self._stacking = stacking_evidence(probabilities, self.base.held)
        self._errors = np.log(errors) - np.log(min(errors))
        self.member_weights = scipy.special.softmax(-2 * np.log(errors))
        self._held_logits = each
        self.held = HeldOut(np.tensordot(self.member_weights, each, 1), labels, shares)
        if self.known_mix is not None and len(self.known_mix):
            mix = np.maximum(self.known_mix[self.class_indices], _LEAST_SHARE / 10 * self.prior)
            self.prior = mix / mix.sum()

    def members_under(self, correction: Steps) -> list[Function]:
        """Each member of the base predictor as a function from rows to logits, after the correction."""
        terms = (self.term(member, correction) for member in self.base.members)
        zeros = np.zeros(self.outputs)
        return [
            Function((replace(t, heads=(head,)),), zeros) for t, head in zip(terms, self._heads, strict=True)
        ]

    def _scored(self, correction: Steps) -> list[Scored]:
        return [
            Scored(correction, function, function.values(self.target.sample, self.job))
            for function in self.members_under(correction)
        ]

    def _blended(self, members: list[Scored]) -> Array:
        """The weighted mean of the members' logits on the target's sample, (rows, classes)."""
        return np.tensordot(self.member_weights, [member.logits for member in members], 1)

    def _matched(self, mix: Array) -> list[Scored]:
        """The members, scored with the target's columns matched to the source's under a class mix."""
        if self.correction == "none":
            return self._plain
        if self.columns.complete:
            return self._moved(mix)
        members = self._moved_once
        # Rows that cannot move have their mean moved in feature space.
        wanted, shares, moved = under_mix(self.base.held, mix), self.target.sample.shares(), []
        for (correction, function, logits), held in zip(members, self._held_logits, strict=True):
            gap = wanted @ held - shares @ logits
            moved.append(Scored(correction, replace(function, bias=gap), logits + gap))
        return moved

    def _moved(self, mix: Array) -> list[Scored]:
        if not len(movable := self.columns.movable):
            return self._plain
        if self.base.ranked and self.correction == "auto":
            source = block_of(self.source.subsample.data, movable)
            shares = under_mix(self.source.subsample, mix)
            return self._scored((quantiles_matched(movable, *self._target_knots, source, shares),))
        return self._scored((self.gaps(mix).undone(gains=float(self.correction != "centre")),))

    @cached_property
    def _moved_once(self) -> list[Scored]:
        return self._moved(self.prior)

    @cached_property
    def _target_knots(self) -> tuple[Array, Array]:
        subsample = self.target.subsample
        return quantile_knots(
            block_of(through(self.columns.winsorise, subsample.data), self.columns.movable),
            subsample.shares(),
        )

    def _embed(self, correction: Steps) -> None:
        """Set the target's `embedding`, and the steps that lead to it."""
        view, sample = self.base.view, self.target.sample
        # Columns that share a unit have their variances aligned with the rest.
        if self.base.raw and correction:
            correction = (self.gaps(self.prior).undone(gains=0.0),)
        self.embedding_steps = self.columns.winsorise + correction + view
        rows, source = stepped(sample, self.embedding_steps), stepped(self.source.sample, view)
        # Whatever suits the ridge regression, the axes take the aligners' default kernel and width.
        kernel = validation_pass(
            self.request.kernel, [source, rows], self.request.seed, self.job, False
        ).kernel.in_double()
        request = axes_request(replace(self.request, kernel=kernel), self.solver, rows, self.outputs)
        if not isinstance(request.landmarks, int):
            request = replace(request, landmarks=stepped(request.landmarks, self.columns.winsorise + view))
        axes = solve(request, lambda solver: solver(rows).axes(request.count))
        points = axes.map.values(rows, self.job) if axes.scores is None else axes.scores
        self.embedding = TargetEmbedding(replace(axes, scores=None), points, sample.shares(), self.outputs)
        self._embedding_correction, self._source_points = correction, axes.map.values(source, self.job)

    def _aligned_lda(self, mix: Array) -> AlignedLDA:
        """The discriminants on the source under a mix, mapped onto the target."""
        sample = self.source.sample
        return AlignedLDA(
            self.embedding, self._source_points, labels_of(sample), under_mix(sample, mix), self.method
        )

    def _self_trained(self, lda: AlignedLDA, anchor: list[Scored]) -> Scored:
        """The self-trained discriminants, scaled to the variance of the base predictor's held-out logits."""
        head, sample = lda.self_trained(self._blended(anchor), ROUNDS * self.refine), self.target.sample
        logits, held = lda.scores(head), under_mix(self.base.held, lda.mix)
        weight = float(
            np.sqrt((held @ self.held.logits.var(axis=1)) / (sample.shares() @ logits.var(axis=1) + 1e-12))
        )
        term = Term(self.embedding_steps, self.embedding.axes.map, (head,), weight)
        return Scored(self._embedding_correction, Function((term,), np.zeros(self.outputs)), weight * logits)

    def _shares(self, logits: Array) -> Array:
        """The share of the target's sample that is predicted as each class, (classes,)."""
        return np.bincount(logits.argmax(axis=1), self.target.sample.shares(), logits.shape[1])

    def _candidates(
        self,
        hypothesis: Hypothesis,
        members: list[Scored],
        mix: Array,
        placement: Placement,
        plain: Placement,
        shift: dict[str, float],
    ) -> list[Candidate]:
        """A candidate for each predictor of a hypothesis, with the evidence on it."""
        reference, prior, found = self.reference, np.log(mix) - np.log(mix).mean(), []
        shared = {
            "some mix fits": float(np.exp(-reference.misfit(placement))),
            "its mix fits": float(np.exp(-reference.misfit(placement, mix))),
            "source rows lie uncovered": reference.uncovered(placement, mix),
            "rows lie off the source": reference.unknown_share(placement),
            "some rows stray from the source": reference.stray_share(placement),
            "size of the correction": reference.displacement(placement, plain),
        }
        # Where the classes overlap, any small move of the scores passes for a large change of the mix.
        even = np.full(self.outputs, 1 / self.outputs)
        overlap = (1 - self.held.accuracy(even)) * self.outputs / max(self.outputs - 1, 1)
        for number, scored in enumerate(members):
            logits = scored.logits + prior
            labels, shares = logits.argmax(axis=1), self._shares(logits)
            swing = total_variation(shares, self.prior) * overlap
            agreeing = (
                reference.labels[placement.nearest] == labels[self.target.subsample_indices, None]
            ).mean(axis=1)
            stacking = float(self._stacking[number] if len(members) > 1 else np.log(0.5))
            figures = shared | {
                "share of the held-out blend": stacking,
                "that share, as far as some mix fits": (stacking + np.log(2)) * shared["some mix fits"],
                "neighbours share a label": (smoothness := self.embedding.smoothness(labels)),
                "they do beyond chance": float((smoothness - shares @ shares) / (1.05 - shares @ shares)),
                "the nearest source rows agree": float(placement.rows.shares() @ agreeing - shares @ shares),
                "predicted shares miss its mix": total_variation(shares, mix),
                "shares move though the classes overlap": swing,
                "they move though their mix misfits": swing * (1 - shared["its mix fits"]),
                "confidence": float(self.target.sample.shares() @ softmax(logits).max(axis=1)),
                "held-out error": float(self._errors[number]),
                # Two members split what one would get.
                "has a partner": float(len(members) > 1),
            }
            if number:
                figures |= {"linear": 1.0, "misfit, for the linear one": reference.misfit(placement)}
                figures["distance, for the linear one"] = reference.reach(placement)
            function = replace(scored.function, bias=scored.function.bias + prior)
            found.append(
                Candidate(
                    hypothesis, scored.correction, function, logits, with_context(hypothesis, figures, shift)
                )
            )
        return found
