"""Labelled target rows: their likelihood under each hypothesis, and a Gaussian process on the errors."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
from scipy.linalg import cho_factor, cho_solve

from .._columns.mixes import class_sums
from .._columns.sampling import in_memory, labels_of, stratified, subset
from .._columns.steps import Steps, stepped
from .._inputs.rows import Rows
from .._operators.copies import gather
from .._operators.kernels import Kernel
from .._operators.maps import KernelMap
from .._operators.products import matrix_of
from .._operators.validation import validation_pass
from .._ridge.dual import targets_of
from .._ridge.function import Function, Term, blend
from .._ridge.heads import Linear
from .._ridge.landmarks import landmark_ridge
from .._typing import Array
from .aligned import Embedding
from .hypotheses import Candidate
from .mix import softmax
from .source import Source
from .target import Target
from .weighing import weigh

LANDMARKS = 1024  # for the labelled rows beyond their sample
_WRONG_LABEL = 0.05  # added to each probability, so that one wrong label decides nothing
_TYPICAL_VARIANCE = 4.0  # of the logits' change, over that of a row's about its class's typical ones
_MIX_VARIANCE, _LOCAL_VARIANCE = 2.0, 8.0  # of their further change: a constant, and a function of the row
_MANY = 30  # labelled rows, which may change the logits half as freely even if the rows have not moved
_FOLDS = 5
_CONSTANT, _SLOPE, _MEMBER = 0.3, 0.05, 0.4  # prior variances for a regression, in units of y's variance
_LEAST_NOISE = 1e-6
_WEIGHING_ROWS = 128  # the most labelled rows that weigh the candidates


def _known(target: Target) -> Rows:
    assert target.labelled is not None
    return target.labelled.subsample


def chosen_by_class(labels: Array) -> bool:
    """Whether the classes have equally many rows, as if picked so. They then say nothing of the mix."""
    counts = np.unique(labels, return_counts=True)[1]
    return len(counts) > 1 and counts.min() == counts.max()


def class_likelihoods(target: Target, candidates: list[Candidate], indices: Array) -> Array:
    """Each candidate's log likelihood of the labelled rows. The source's classes are at `indices`."""
    known = _known(target)
    truth, even, likelihoods = labels_of(known)[:, None] == indices, chosen_by_class(labels_of(known)), []
    for candidate in candidates:
        logits = candidate.function.values(known, target.job) + (0 if even else np.log(candidate.mix))
        likelihoods.append(np.log((softmax(logits) * truth).sum(axis=1) + _WRONG_LABEL).sum())
    return np.array(likelihoods)


def taught_classes(
    target: Target, function: Function, embedding: Embedding, mix: Array, indices: Array, misfit: float
) -> tuple[Function, float]:
    """The logits after the labelled rows, and their accuracy on those rows when each is held out.

    One Gaussian process draws each row's logits to those that are typical of its class, so that a row which
    is labelled rightly already still shows where its class went. A second one fits the labels' likelihood.
    `mix` is the class mix that the logits hold, and the source's classes are at `indices` among all. The
    logits may change the more, the larger the `misfit` of the corrected rows, from 0 to 1, or the more rows.
    """
    known, job, kernel, steps = _known(target), target.job, embedding.axes.map.kernel, embedding.steps
    labels, rows, prior = labels_of(known), in_memory(stepped(known, steps)), np.log(mix) - np.log(mix).mean()
    gram, support = matrix_of(kernel, rows, None, job), gather(kernel, [rows], job)
    gram /= (unit := gram.diagonal().mean() or 1)
    many = 1.0 if len(indices) < len(mix) else known.count / (known.count + _MANY)

    def changed(function: Function, dual: Array, constant: Array | float = 0.0) -> Function:
        term = Term(steps, KernelMap.of(support, dual / unit))
        return Function((*function.terms, term), function.bias + constant)

    typical = _typical_logits(target.source, indices, len(mix))[labels] + prior
    variance = _TYPICAL_VARIANCE * target.source.separation * min(1, misfit + many)
    inverse = np.linalg.inv(variance * gram + np.eye(len(gram)))
    dual = inverse @ (typical - function.values(known, job))
    function, logits = changed(function, variance * dual), typical - dual / inverse.diagonal()[:, None]
    del inverse

    truth, at_random = targets_of(labels, len(mix)), not chosen_by_class(labels)
    logits -= prior * (not at_random)
    if (rest := _beyond_sample(target, function, steps, kernel, softmax)) is not None:
        change = rest.values(known, job)
        length = max(2.0 ** np.arange(6), key=lambda own: _log_likelihood(logits + own * change, truth))
        function, logits = blend([(1.0, function), (float(length), rest)]), logits + length * change
    constant, local = at_random * _MIX_VARIANCE, many * _LOCAL_VARIANCE
    dual, accuracy = _cross_validated(constant + local * gram, logits, truth)
    return changed(function, local * dual, constant * dual.sum(axis=0)), accuracy


def _typical_logits(source: Source, indices: Array, count: int) -> Array:
    """Each class's mean held-out logits, (count, count). One that no source has leads as the others do."""
    means = class_sums(source.held.labels, source.held_under(np.ones(source.outputs))) @ source.left_out
    typical = (np.eye(count) - 1 / count) * means.diagonal().mean() * count / max(count - 1, 1)
    typical[np.ix_(indices, indices)] = means
    return typical


def _cross_validated(gram: Array, logits: Array, truth: Array) -> tuple[Array, float]:
    """The `_logistic_dual`, and its accuracy on rows that are held out."""
    labels, held_out = truth.argmax(axis=1), logits.copy()
    folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    for out in folds == np.unique(folds)[:, None] if len(labels) > 1 else ():
        others = _logistic_dual(gram[np.ix_(~out, ~out)], logits[~out], truth[~out])
        held_out[out] += gram[np.ix_(out, ~out)] @ others
    return _logistic_dual(gram, logits, truth), float(np.mean(held_out.argmax(axis=1) == labels))


def _log_likelihood(logits: Array, truth: Array) -> float:
    return float(np.sum(scipy.special.log_softmax(logits, axis=1) * truth))


def _logistic_dual(gram: Array, logits: Array, truth: Array) -> Array:
    """The coefficients of the likeliest change of the logits, by Böhning's bound on the curvature."""
    factor, dual = cho_factor(np.eye(len(gram)) + gram / 2), np.zeros(truth.shape)
    for _ in range(30):
        dual += cho_solve(factor, truth - softmax(logits + gram @ dual) - dual, check_finite=False)
    return dual


def _beyond_sample(
    target: Target, function: Function, steps: Steps, kernel: Kernel, link: Callable[[Array], Array]
) -> Function | None:
    """Ridge regression on the errors in the labelled rows beyond their sample, if there are any."""
    known, job = target.labelled, target.job
    if known is None or known.rows.count <= known.sample.count:
        return None
    rows = subset(known.rows, np.delete(np.arange(known.rows.count), known.indices)).streamed()
    rows = replace(
        rows, labels=targets_of(labels_of(rows), function.columns) - link(function.values(rows, job))
    )
    landmarks = subset(rows, stratified(rows, LANDMARKS, np.random.default_rng(target.request.seed))[0])
    ridge = landmark_ridge(kernel, stepped(rows, steps), stepped(landmarks, steps), 0.1, job)
    return Function((Term(steps, ridge),), np.zeros(function.columns))


class _Update(NamedTuple):
    """For one output: prediction += constant + slope x prediction + kernel @ coefficients."""

    constant: float
    slope: float
    coefficients: Array
    errors: Array  # of each row, had it been left out
    evidence: float  # the log likelihood
    evidences_without: Array  # that of the other rows, for each row


def _update(kernel: Array, predicted: Array, targets: Array, error: float) -> _Update:
    """The posterior, averaged over sizes of the function and the noise. `error` is the source's MSE."""
    residuals, error, middle = targets - predicted, max(error, _LEAST_NOISE), predicted.mean()
    constant = _CONSTANT + residuals.mean() ** 2
    fixed = constant + _SLOPE * np.outer(predicted - middle, predicted - middle)
    sizes = [error / 3]
    while len(sizes) < 3 or sizes[-1] < 3 * residuals.var():
        sizes.append(sizes[-1] * (3 if sizes[-1] > 1e-3 * residuals.var() else 30))
    trials = np.array([(size, noise) for size in sizes for noise in (error, (error + size) / 2)])

    solutions, precisions = np.empty((2, len(trials), len(targets)))
    evidences, identity = np.empty(len(trials)), np.eye(len(targets))
    for trial, (size, noise) in enumerate(trials):
        round_off = 1e-10 * (constant + size * kernel.trace())
        factor = cho_factor(fixed + size * kernel + (noise + round_off) * identity)
        inverse = cho_solve(factor, identity)
        solutions[trial], precisions[trial] = inverse @ residuals, inverse.diagonal()
        evidences[trial] = -solutions[trial] @ residuals / 2 - np.log(factor[0].diagonal()).sum()

    # A row that is left out has no say in the trials' weights either.
    own_evidences = (np.log(precisions) - solutions**2 / precisions) / 2
    without = evidences[:, None] - own_evidences
    left_out = scipy.special.softmax(without, axis=0)
    weights = scipy.special.softmax(evidences)
    solution = weights @ solutions
    slope = _SLOPE * solution @ (predicted - middle)
    return _Update(
        constant * solution.sum() - slope * middle,
        slope,
        weights * trials[:, 0] @ solutions,
        np.sum(left_out * solutions / precisions, axis=0),
        float(scipy.special.logsumexp(evidences) - np.log(len(trials))),
        scipy.special.logsumexp(without, axis=0) - np.log(len(trials)),
    )


class Residuals(NamedTuple):
    """A Gaussian process on a regressor's errors: a constant, a slope, and a function of the row."""

    target: Target
    kernels: list[
        tuple[Kernel, Steps, float]
    ]  # each with its view, and the factor that gives it its variance
    unit: Array  # y's deviation in the source, (outputs,)
    noise: Array  # the held-out mean squared errors, in that unit

    @staticmethod
    def of(target: Target, unit: Array, noise: Array) -> "Residuals":
        source, kernels = target.source, []
        choices = [(source.kernel, source.weighted_view)]
        if len(source.members) > 1:
            choices = [
                (Kernel("laplacian"), source.weighted_view),
                (Kernel("linear"), source.profile.bounded + source.even_view),
            ]
        for asked, view in choices:
            rows = in_memory(stepped(source.subsample, view))
            kernel = validation_pass(asked, [rows], target.request.seed, target.job, False).kernel.in_double()
            gram = matrix_of(kernel, rows, None, target.job)
            variance = rows.shares() @ (gram.diagonal() - gram @ rows.shares())
            kernels.append((kernel, view, _MEMBER / (float(variance) or 1)))
        return Residuals(target, kernels, unit, noise)

    def _updates(self, function: Function, correction: Steps, rows: Rows) -> list[_Update]:
        job, steps, gram = self.target.job, self.target.change.clean + correction, np.zeros((rows.count,) * 2)
        for kernel, view, factor in self.kernels:
            gram += factor * matrix_of(kernel, stepped(rows, steps + view), None, job)
        predicted, truth = function.values(rows, job) / self.unit, labels_of(rows) / self.unit
        return [_update(gram, *output) for output in zip(predicted.T, truth.T, self.noise, strict=True)]

    def weighed(self, candidates: list[Candidate], scores: Array) -> tuple[Array, Array]:
        """The candidates' weights, and what leaving each labelled row out of them adds to its error.

        A row that helped to choose among the candidates would otherwise make the intervals too narrow.
        """
        known = _known(self.target)
        indices = np.arange(0, known.count, 1 + known.count // _WEIGHING_ROWS)
        updates = [self._updates(own.function, own.correction, subset(known, indices)) for own in candidates]
        errors, evidences, without = (
            np.array([[getattr(output, name) for output in outputs] for outputs in updates])
            for name in ("errors", "evidence", "evidences_without")
        )
        weights = weigh(scores, evidences.sum(axis=1))
        changes = [weigh(scores, others) - weights for others in without.sum(axis=1).T]
        optimism = np.zeros((known.count, len(self.noise)))
        optimism[indices] = np.einsum("rc,cor->ro", changes, errors)
        return weights, optimism * self.unit

    def mean_error(self, candidate: Candidate) -> Array:
        """The candidate's mean error on the labelled rows, (outputs,), which the process will take out."""
        known = _known(self.target)
        return (labels_of(known) - candidate.function.values(known, self.target.job)).mean(axis=0)

    def taught(self, function: Function, correction: Steps) -> tuple[Function, Array]:
        """The function after the labelled rows, and its held-out errors on them, (rows, outputs)."""
        known, steps = _known(self.target), self.target.change.clean + correction
        kernel, view, _ = self.kernels[0]
        if (rest := _beyond_sample(self.target, function, steps + view, kernel, np.asarray)) is not None:
            function = blend([(1.0, function), (1.0, rest)])
        updates = zip(*self._updates(function, correction, known), strict=True)
        constants, slopes, coefficients, errors, *_ = map(np.array, updates)
        terms = [Term((), function, (Linear(np.diag(1 + slopes), constants * self.unit),))]
        for kernel, view, factor in self.kernels:
            support = gather(kernel, [stepped(known, steps + view)], self.target.job)
            terms.append(Term(steps + view, KernelMap.of(support, coefficients.T * factor * self.unit)))
        return Function(tuple(terms), np.zeros(len(slopes))), errors.T * self.unit
