"""Labelled target rows: their likelihood under each hypothesis, and a Gaussian process on the errors."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
from scipy.linalg import cho_factor, cho_solve

from .._columns.sampling import labels_of, stratified, subset
from .._columns.steps import Steps, stepped
from .._inputs.rows import Rows
from .._operators.copies import gather
from .._operators.kernels import Kernel
from .._operators.maps import KernelMap
from .._operators.products import matrix_of
from .._ridge.function import Function, Term, blend, scaled
from .._ridge.heads import Linear
from .._runtime.resources import Job
from .._solvers.covariance import Axes
from .._typing import Array
from .fitting import Fit
from .hypotheses import Candidate
from .priors import softmax
from .ridge import ridge_path, targets_of
from .weights import Slopes

_WRONG_LABEL = 0.05  # added to each probability, so that one wrong label decides nothing
_FACTORS = np.array([0.05, 0.3, 0.6, 1.2, 2.4])  # on the logits, which the labelled rows weigh
_MIX, _AXES, _LOCAL = 1.0, 5.0, 2.0  # prior variances of the logits' change: a constant, smooth and local
_FOLDS = 5
_CONSTANT, _SLOPE, _MEMBER = 0.3, 0.05, 0.4  # the same for a regression's, in units of y's variance
_LEAST_NOISE = 1e-6
_WEIGHING_ROWS = 128  # the most labelled rows that weigh the candidates


def class_likelihoods(candidates: list[Candidate], known: Rows, indices: Array, job: Job) -> Array:
    """Each candidate's log likelihood of the labelled rows. The source's classes are at `indices`."""
    truth = labels_of(known)[:, None] == indices
    chances = (
        (softmax(candidate.function.values(known, job)) * truth).sum(axis=1) for candidate in candidates
    )
    return np.array([np.log(chance + _WRONG_LABEL).sum() for chance in chances])


def few_shot_classes(
    fit: Fit, function: Function, axes: Axes, steps: Steps, indices: Array
) -> tuple[Function, float]:
    """The classifier's logits after its labelled rows, and their accuracy on those rows when held out.

    `steps` lead to the target's `axes`, and the source's classes are at `indices` among all.
    """
    assert fit.known is not None
    known, job, kernel = fit.known.subsample, fit.job, axes.map.kernel
    truth, logits = targets_of(labels_of(known), len(function.bias)), function.values(known, job)
    familiar = truth * np.isin(np.arange(truth.shape[1]), indices)
    factor = scipy.special.softmax([_log_likelihood(size * logits, familiar) for size in _FACTORS]) @ _FACTORS
    function, logits = blend([(float(factor), function)]), factor * logits
    if (rest := _beyond_sample(fit, function, steps, kernel, softmax)) is not None:
        change = rest.values(known, job)
        length = max(2.0 ** np.arange(6), key=lambda size: _log_likelihood(logits + size * change, truth))
        function, logits = blend([(1.0, function), (float(length), rest)]), logits + length * change

    rows = stepped(known, steps)
    points, gram = axes.map.values(rows, job), matrix_of(kernel, rows, None, job)
    smooth, local = _AXES / axes.variances.sum(), _LOCAL / (gram.diagonal().mean() or 1)
    gram = _MIX + smooth * points @ points.T + local * gram
    dual, held_out = _logistic_dual(gram, logits, truth), logits.copy()
    folds = np.argsort(np.argsort(labels_of(known), kind="stable")) % _FOLDS
    for out in folds == np.unique(folds)[:, None] if known.count > 1 else ():
        held_out[out] += gram[np.ix_(out, ~out)] @ _logistic_dual(
            gram[np.ix_(~out, ~out)], logits[~out], truth[~out]
        )
    terms = (
        Term(steps, axes.map, (Linear(smooth * points.T @ dual, np.zeros(dual.shape[1])),)),
        Term(steps, KernelMap.of(gather(kernel, [rows], job), local * dual)),
    )
    accuracy = float(np.mean(held_out.argmax(axis=1) == labels_of(known)))
    return Function(function.terms + terms, function.bias + _MIX * dual.sum(axis=0)), accuracy


def _log_likelihood(logits: Array, truth: Array) -> float:
    return float(np.sum(scipy.special.log_softmax(logits, axis=1) * truth))


def _logistic_dual(gram: Array, logits: Array, truth: Array) -> Array:
    """The coefficients of the likeliest change of the logits, by Böhning's bound on the curvature."""
    factor, dual = cho_factor(np.eye(len(gram)) + gram / 2), np.zeros(truth.shape)
    for _ in range(30):
        dual += cho_solve(factor, truth - softmax(logits + gram @ dual) - dual, check_finite=False)
    return dual


def _beyond_sample(
    fit: Fit, function: Function, steps: Steps, kernel: Kernel, link: Callable[[Array], Array]
) -> Function | None:
    """Ridge regression on the errors in the labelled rows beyond their sample, if there are any."""
    known, request, outputs = fit.known, fit.request, len(function.bias)
    if known is None or known.rows.count == known.sample.count:
        return None
    rows = subset(known.rows, np.delete(np.arange(known.rows.count), known.rows_of_sample)).streamed()
    rows = replace(rows, labels=targets_of(labels_of(rows), outputs) - link(function.values(rows, fit.job)))
    count = request.landmarks if isinstance(request.landmarks, int) else request.landmarks.count
    landmarks = stepped(subset(rows, stratified(rows, count, np.random.default_rng(request.seed))[0]), steps)
    request = replace(request, kernel=kernel, solver="landmarks", landmarks=landmarks)
    ridge = ridge_path(request, stepped(rows, steps), outputs, np.arange(1))(fit.preferences.penalty)
    return Function((Term(steps, ridge.map),), np.zeros(outputs))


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


class ResidualProcess:
    """The regressor's errors on labelled rows: a constant, a slope, and a function in its kernels."""

    def __init__(self, fit: Fit, noise: Array) -> None:
        assert fit.known is not None
        self._fit, self._noise, self.rows = fit, noise, fit.known.subsample
        self._kernels = []
        for member in fit.base.members:
            gram = matrix_of(member.map.kernel, stepped(fit.source.subsample, member.view), None, fit.job)
            self._kernels.append((member, _MEMBER / (float(gram.diagonal().mean() - gram.mean()) or 1)))

    def _updates(self, function: Function, correction: Steps, rows: Rows) -> list[_Update]:
        fit, gram = self._fit, np.zeros((rows.count, rows.count))
        for member, factor in self._kernels:
            gram += factor * matrix_of(
                member.map.kernel, stepped(rows, fit.term(member, correction).steps), None, fit.job
            )
        parts = zip(function.values(rows, fit.job).T, labels_of(rows).T, self._noise, strict=True)
        return [_update(gram, *part) for part in parts]

    def weigh(self, candidates: list[Candidate], slopes: Slopes) -> tuple[Array, Array, Array]:
        """The candidates' weights and probabilities, and what leaving each row out of them adds to its error.

        A row that helped to choose among the candidates would otherwise make the intervals too narrow.
        """
        indices = np.arange(0, self.rows.count, 1 + self.rows.count // _WEIGHING_ROWS)
        rows, figures = subset(self.rows, indices), [candidate.figures for candidate in candidates]
        updates = [self._updates(candidate.function, candidate.correction, rows) for candidate in candidates]
        errors, evidences, without = (
            np.array([[getattr(output, name) for output in outputs] for outputs in updates])
            for name in ("errors", "evidence", "evidences_without")
        )
        weights, odds = slopes.weigh(figures, evidences.sum(axis=1))
        changes = [slopes.weigh(figures, others)[0] - weights for others in without.sum(axis=1).T]
        optimism = np.zeros((self.rows.count, len(self._noise)))
        optimism[indices] = np.einsum("rc,cor->ro", changes, errors)
        return weights, odds, optimism

    def recentred(self, candidate: Candidate) -> Candidate:
        """The candidate with its mean error on the labelled rows taken out, as the process will."""
        errors = labels_of(self.rows) - candidate.function.values(self.rows, self._fit.job)
        return candidate._replace(scores=candidate.scores + errors.mean(axis=0))

    def updated(self, function: Function, correction: Steps) -> tuple[Function, Array]:
        """The function after the labelled rows, and its held-out errors on them, (rows, outputs)."""
        fit, first = self._fit, self._fit.base.members[0]
        if (
            rest := _beyond_sample(
                fit, function, fit.term(first, correction).steps, first.map.kernel, np.asarray
            )
        ) is not None:
            function = blend([(1.0, function), (1.0, rest)])
        constants, slopes, coefficients, errors, *_ = map(
            np.array, zip(*self._updates(function, correction, self.rows), strict=True)
        )
        function = scaled(function, 1 + slopes, constants)
        terms = list(function.terms)
        for member, factor in self._kernels:
            steps = fit.term(member, correction).steps
            support = gather(member.map.kernel, [stepped(self.rows, steps)], fit.job)
            terms.append(Term(steps, KernelMap.of(support, coefficients.T * factor)))
        return Function(tuple(terms), function.bias), errors.T
