"""The few figures by which a model's agreement with the judge on a batch differs from that on the reference.

Each is a difference between the batch and the rows that the judge held out, so what the judge always gets
wrong cancels.
"""

from typing import NamedTuple

import numpy as np
import scipy

from .._adapting.hypotheses import NOTHING
from .._adapting.predictor import Predictor
from .._inputs.rows import Rows
from .._runtime.resources import Job
from .._typing import Array
from .baseline import Baseline, auc, row_errors
from .outputs import Output

_SUREST = 0.99  # beyond this, probabilities differ more by rounding and overconfidence than by merit
_USUAL_NOVELTY = 0.1  # which rows of the reference's own population reach by chance
_NOVELTY_SAMPLE = 256  # rows
_STRATA = 8  # of the judge's predictions, within which rows are taken to be equally hard


class Opinion(NamedTuple):
    """What the adapted judge makes of a batch."""

    values: Array  # probabilities or numbers for the sampled rows, (rows, outputs)
    rows: int  # of all the batch
    shifted: bool  # whether it saw any change
    corrected: float  # the weight of those that change the columns
    novel: float  # from 0 to 1: how far the typical row, once corrected, lies from the reference's

    @staticmethod
    def of(judge: Predictor, sample: Rows, count: int, job: Job) -> "Opinion":
        batch, found = judge.domains[-1], judge.diagnostics
        assert found is not None
        assert batch.novelty is not None
        values, novel = batch.scores.values(sample, job), 0.0
        if judge.classes is None:
            novelty = batch.novelty.values(sample.distinct_sample(_NOVELTY_SAMPLE, 0), job)
            novel = 1 - 1 / max(1, float(np.median(novelty)))
        else:
            values = scipy.special.softmax(values, axis=1)
        return Opinion(values, count, found.hypotheses != (NOTHING.name,), found.corrected, novel)


class ClassSigns(NamedTuple):
    accuracy: float  # on the reference
    noise: float  # the standard error of the batch's accuracy less that
    belief: float  # the rise of the mean probability that the model is right
    agreement: float  # the rise of the share of rows that both label alike, times the judge's skill
    shifted: bool
    auc: tuple[float, float, float] | None  # on the reference, its noise, and its expected rise


class NumberSigns(NamedTuple):
    error: float  # the mean squared one on the reference
    noise: float  # the standard error of the logarithm of the RMSEs' ratio
    reweighted: float  # that error on reference rows like the batch's
    dissent: float  # the rise of the mean squared distance from the judge, less what chance explains
    novel: float
    corrected: float
    shifted: bool
    variances: tuple[float, float]  # of y on the reference, and as expected on the batch
    variance_noise: float  # as `noise`, for y's deviation


Signs = ClassSigns | NumberSigns


def evidence(baseline: Baseline, opinion: Opinion, output: Output) -> Signs:
    """`output` is the model's, for the opinion's rows."""
    return (_of_numbers if baseline.classes is None else _of_classes)(baseline, opinion, output)


def _of_classes(baseline: Baseline, opinion: Opinion, output: Output) -> ClassSigns:
    """The model's own confidence has no say: a broken column makes it surer than ever."""
    held, known, judged = baseline.judge.held, baseline.held, baseline.judged
    assert judged.values is not None
    usual, now = _calibrated(
        _of_label(judged.values, known),
        _of_label(opinion.values, output),
        1 - row_errors(known, held.labels),
        held.shares,
    )
    agreement = np.mean(opinion.values.argmax(axis=1) == output.labels)
    agreement -= held.shares @ (judged.labels == known.labels)
    skill = max(0, 1 - held.shares @ row_errors(judged, held.labels) / (1 - 1 / baseline.judge.outputs))
    return ClassSigns(
        1 - baseline.error,
        _share_noise(baseline.error, baseline.count, opinion.rows),
        float(now.mean() - held.shares @ usual),
        float(skill * agreement),
        opinion.shifted,
        _of_ranking(baseline, judged.values, opinion, output),
    )


def _of_ranking(
    baseline: Baseline, judged: Array, opinion: Opinion, output: Output
) -> tuple[float, float, float] | None:
    """The AUC's evidence, in which each row belongs to both classes by the judge's probabilities."""
    if baseline.auc is None or baseline.held.values is None or output.values is None:
        return None
    chances = opinion.values + 1e-9
    usual = auc(baseline.held.values[:, 1], *baseline.judge.held.shares * judged.T)
    # By Hanley and McNeil's formula, an AUC varies about as a share of this many rows does.
    rows = 3 * baseline.count * baseline.judge.prior.prod(), 3 * opinion.rows * chances.mean(axis=0).prod()
    return baseline.auc, _share_noise(baseline.auc, *rows), auc(output.values[:, 1], *chances.T) - usual


def _of_label(chances: Array, output: Output) -> Array:
    """The probability of each row's label, (rows,), which is 0 for an unknown class."""
    assert output.labels is not None
    return chances[np.arange(len(chances)), output.labels] * (output.labels >= 0)


def _share_noise(share: float, *counts: float) -> float:
    """The standard error of the difference of two shares, which is not 0 even if no row was wrong."""
    smooth = (share * counts[0] + 1) / (counts[0] + 2)
    return float(np.sqrt(smooth * (1 - smooth) * sum(1 / count for count in counts)))


def _calibrated(before: Array, after: Array, truth: Array, shares: Array) -> tuple[Array, Array]:
    """The judge's probabilities that the model is right, calibrated, for the held rows and for the batch.

    It is a logistic regression on their log odds, fitted on the held rows and drawn towards no change. So the
    judge counts only as far as it has told the model's mistakes before.
    """
    known, new = (
        np.column_stack([np.ones(len(own)), scipy.special.logit(own.clip(1 - _SUREST, _SUREST))])
        for own in (before, after)
    )
    weights, prior = shares * len(shares), np.array([0.0, 1.0])

    def loss(slopes: Array) -> tuple[float, Array]:
        odds, away = known @ slopes, slopes - prior
        value = weights @ (np.logaddexp(0, odds) - truth * odds) + away @ away / 2
        return value, known.T @ (weights * (scipy.special.expit(odds) - truth)) + away

    slopes = scipy.optimize.minimize(loss, prior, jac=True, method="L-BFGS-B").x
    return scipy.special.expit(known @ slopes), scipy.special.expit(new @ slopes)


def _of_numbers(baseline: Baseline, opinion: Opinion, output: Output) -> NumberSigns:
    held, judged = baseline.judge.held, baseline.judged.values
    assert judged is not None
    shares = _reweighted(judged[:, 0], held.shares, opinion.values[:, 0])
    errors, usual = row_errors(baseline.held, held.labels), row_errors(baseline.held, judged)
    rise = row_errors(output, opinion.values).mean() - shares @ usual
    # A model far better than its judge would seem to swing with the judge's own sampling noise.
    chance = 2 * np.sqrt(shares @ (usual - shares @ usual) ** 2 * (shares @ shares + 1 / len(opinion.values)))
    unexplained = baseline.variance - np.mean(held.shares @ (judged - held.shares @ judged) ** 2)
    rows = np.sqrt(1 / baseline.count + 1 / opinion.rows)
    return NumberSigns(
        baseline.error,
        baseline.spread / (2 * baseline.error or 1) * rows,
        baseline.error * (shares @ errors) / (held.shares @ errors or 1),
        _beyond(rise, chance),
        _beyond(opinion.novel, _USUAL_NOVELTY),
        opinion.corrected,
        opinion.shifted,
        (baseline.variance, max(0, unexplained) + opinion.values.var(axis=0).mean()),
        rows / np.sqrt(2),
    )


def _beyond(value: float, chance: float) -> float:
    """0 for a value within `chance` of 0, and nearly the value itself far outside (Breiman's garrote)."""
    return float(value - chance**2 / value if abs(value) > chance else 0)


def _reweighted(known: Array, shares: Array, new: Array) -> Array:
    """Weights for the `known` values, (rows,), under which they are distributed like the `new` ones."""
    edges = np.quantile(known, np.arange(1, _STRATA) / _STRATA)
    strata = edges.searchsorted(known)
    wanted = np.bincount(edges.searchsorted(new), minlength=_STRATA) + 1e-9
    weights = shares * wanted[strata] / np.bincount(strata, shares)[strata]
    return weights / weights.sum()
