"""The regressor's fit to a target, as a list of stages. docs/regressor.md describes it."""

from typing import NamedTuple

import numpy as np

from .._columns.sampling import labels_of
from .._columns.steps import Steps
from .._ridge.function import Function, blend
from .._ridge.heads import AtLeast
from .._typing import Array
from .candidates import Choices, number_candidates, undone_fractions
from .describing import described
from .few_shot import Residuals
from .hypotheses import NOTHING, OFFSETS, Candidate
from .novelty import distance_from_source
from .predictor import Domain, Predictor
from .slopes import (
    LABELLED_ROWS,
    NumberEvidence,
    expected_r2,
    mean_square,
    number_evidence,
    number_trust_evidence,
    scored,
)
from .source import Source
from .target import Target
from .weighing import Outlook, doubt_of, pruned, weigh

_LEAST_VARIANCE = 1e-6  # of y's variance


class RegressorAnswer(NamedTuple):
    function: Function  # of the target's rows
    correction: Steps
    errors: Array  # on the labelled rows when each is held out, (rows, outputs)
    trust: float


def adapted_regressor(target: Target, choices: Choices) -> tuple[Predictor, list[str]]:
    """The regressor for this target, and its warnings."""
    source = target.source
    candidates = number_candidates(target, choices)
    evidence = number_evidence(target, candidates)
    scores = scored(evidence)
    residuals = Residuals.of(target, source.unit, source.noise) if target.labelled else None
    weights, optimism = residuals.weighed(candidates, scores) if residuals else (weigh(scores), None)
    outlook = _outlook(target, candidates, weights, evidence, residuals)
    trust = expected_r2(*number_trust_evidence(target, outlook)) * outlook.vouched
    answer = _blended(target, candidates, pruned(weights), trust)
    if residuals and optimism is not None:
        answer = _taught(target, answer, residuals, optimism)

    diagnostics, warnings = described(target, outlook, answer.trust)
    domains = _domains(target, answer)
    return Predictor(
        source.setup, source.names, domains, diagnostics, None, source.outcome.flat, source
    ), warnings


def _outlook(
    target: Target,
    candidates: list[Candidate],
    weights: Array,
    evidence: list[NumberEvidence],
    residuals: Residuals | None,
) -> Outlook:
    """The weighed candidates. A rival is as far off as the share of the variance that would be error."""
    source, shares = target.source, target.shares
    answers = np.array([own.answers + (residuals.mean_error(own) if residuals else 0) for own in candidates])
    answers /= source.unit

    def apart(first: Array, second: Array) -> float:
        gap, signal = (mean_square(own, shares) for own in (first - second, first - shares @ first))
        return float(gap / (gap + min(signal, 4) + source.noise.mean() + _LEAST_VARIANCE))

    # Labelled rows can rule out a reading that the others fit.
    fits = _unrefuted(target, candidates, evidence) if evidence and not residuals else 0.0
    doubt = doubt_of([own.hypothesis for own in candidates], weights, answers, apart, fits)
    return Outlook(candidates, weights, doubt, target.inversion)


def _unrefuted(target: Target, candidates: list[Candidate], evidence: list[NumberEvidence]) -> Array:
    """How far each candidate fits the rows, (candidates,).

    Offsets may be the things' own, unless they break the columns' correlations or leave a column's range.
    """
    fits = np.array([own.exact_fit for own in evidence])
    offsets = fits[[own.hypothesis == OFFSETS for own in candidates]].max(initial=0)
    if candidates[0].hypothesis == NOTHING and len(target.source.profile.movable):
        along = min(1, np.exp(-candidates[0].placement.against_correlations()))
        fits[0] = max(fits[0], offsets * along * target.least_overlap())
    return fits


def _blended(target: Target, candidates: list[Candidate], weights: Array, trust: float) -> RegressorAnswer:
    """The weighted mean of the predictions, and the correction that undoes as much on average."""
    function = blend(zip(weights.tolist(), (own.function for own in candidates), strict=True))
    correction: Steps = ()
    if any(own.hypothesis.corrects for own in candidates):
        fractions = undone_fractions(target)
        mean = np.tensordot(weights, [fractions[own.hypothesis] for own in candidates], 1)
        correction = target.lines(target.source.prior).step(*mean)
    return RegressorAnswer(function, correction, np.empty((0, function.columns)), trust)


def _taught(
    target: Target, answer: RegressorAnswer, residuals: Residuals, optimism: Array
) -> RegressorAnswer:
    """The answer after the labelled rows. A number that neither domain ever has below 0 stays above it."""
    assert target.labelled is not None
    source, truth = target.source, labels_of(target.labelled.subsample)
    function, errors = residuals.taught(answer.function, answer.correction)
    if (positive := np.vstack([source.sampled.labels, truth]).min(axis=0) >= 0).all():
        function = function.then(AtLeast(0.0 * positive))
    errors += optimism
    predicted = function.values(target.sample, target.job)
    variances = np.maximum(truth.var(axis=0), target.shares @ (predicted - target.shares @ predicted) ** 2)
    measured = max(
        0.0, 1 - float(np.mean((errors / source.unit) ** 2) / max(np.mean(variances / source.unit**2), 1e-9))
    )
    trust = answer.trust + (measured - answer.trust) * len(errors) / (len(errors) + LABELLED_ROWS)
    return RegressorAnswer(function, answer.correction, errors, trust)


def _domains(target: Target, answer: RegressorAnswer) -> tuple[Domain, ...]:
    """The functions of each source's rows, and then the target's."""
    source, distance, errors = target.source, distance_from_source(target), _held_errors(target.source)
    domains = []
    for index in range(len(source.names) or 1):
        steps, matching = source.steps_of(index), source.matching[index : index + 1]
        scores = source.best.function.then(after=steps)
        domains.append(Domain(scores, distance.then(after=steps), None, matching, errors))
    novelty = distance.then(after=target.change.clean + answer.correction)
    return *domains, Domain(
        answer.function, novelty, None, answer.correction, np.sort(abs(answer.errors), axis=0)
    )


def _held_errors(source: Source) -> Array:
    """The absolute held-out errors, (rows, outputs), ascending and resampled to equal weights."""
    shares, columns = source.held.shares, []
    marks = (np.arange(len(shares)) + 0.5) / len(shares)
    for sizes in np.abs(source.held.labels - source.best.left_out).T:
        order = np.argsort(sizes)
        columns.append(sizes[order[np.searchsorted(shares[order].cumsum(), marks + 1e-9)]])
    return np.column_stack(columns)
