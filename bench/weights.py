"""Fits the slopes by which the learners weigh their hypotheses, and writes them into the package.

The weights are a softmax of a linear function of the evidence. One set of slopes is fitted for the score,
and a flatter one for the probability that a hypothesis is as good as any. Trust is a logistic regression.
"""

import argparse
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from kcov._learning import outlook
from kcov._learning.priors import temperature
from kcov._learning.weights import Slopes

from . import suite
from .candidates import Record, cache_for, records

_FILE = Path(__file__).parents[1] / "src/kcov/_learning/slopes.json"
# Of each set's tasks of that kind, or of a set by its name.
_KIND_WEIGHTS = {
    "natural": 2,
    "regression": 2,
    "unshifted": 2,
    "paper": 30,
    "paper-skewed": 25,
    "Reuters": 170,
}
_MOST_WARNINGS = 0.19  # of the tasks with no labels
_CLEAR_REGRET = 0.165  # which gets a warning however many do
_REAL_PAIRS = 2  # further weight in the fit of trust, as their accuracy is the hardest to foresee
_TWIN_WEIGHT = 12  # in the fit of the probabilities, since only they show what the rows cannot tell
_NEARLY_BEST = {"classifier": 3.0, "regressor": 0.1}  # in points of accuracy, or in the log of the error


class Settings(NamedTuple):
    made_share: float  # of the weight, for the made shifts
    table_weight: float  # of each large table's tasks, which stand for most users' data
    ridge: float
    lasso: float
    truth: float  # on the log probability of a correction that the made shift calls for
    flatness: float  # both penalties, for the probabilities
    brier: float = 0.0  # on the squared error of the blended probabilities, which rewards blending


SETTINGS = {
    "classifier": Settings(0.39, 22, 0.008, 0.005, 1.5, 3e-4, 10),
    "regressor": Settings(0.5, 4, 5e-4, 3e-4, 0.04, 1e-3),
}


class Outcome(NamedTuple):
    score: float  # as `Task.score` gives it
    trust: float
    warned: bool
    outlook: outlook.Outlook
    calibration: float  # the error of the top label's probability in points, over ten equal bins


def _score(record: Record, scores: np.ndarray) -> float:
    if record.truth.dtype.kind == "f":
        return float(np.sqrt(np.mean((scores[:, 0] - record.truth) ** 2)) / record.truth.std())
    return 100 * float(np.mean(scores.argmax(axis=1) == record.truth))


def outcome(record: Record, slopes: Slopes) -> Outcome:
    """What a fit with these slopes gives on the record's task."""
    found, shares = record.candidates, np.full(len(record.truth), 1 / len(record.truth))
    weights, odds = slopes.weigh([own.figures for own in found])
    regression, classes = record.truth.dtype.kind == "f", found[0].scores.shape[1]
    weights = weights if regression else outlook.reconciled(found, weights, shares)
    seen = (outlook.of_numbers if regression else outlook.of_classes)(
        found, weights, odds, shares, record.held
    )
    trust = seen.trust(slopes)
    trust *= 1 if regression else outlook.skill(record.held.accuracy(np.ones(classes) / classes), classes)
    scores, error = np.tensordot(weights, [own.scores for own in found], 1), np.nan
    if record.kind == "natural":
        prior = np.bincount(record.held.labels, record.held.shares)
        factor = temperature(scores, shares, seen.trust(slopes), prior)
        confidence, right = (
            softmax(factor * scores, axis=1).max(axis=1),
            scores.argmax(axis=1) == record.truth,
        )
        error = (
            100
            * np.abs(np.bincount(np.minimum(10 * confidence, 9).astype(int), confidence - right)).sum()
            / len(right)
        )
    return Outcome(_score(record, scores), trust, seen.caution(trust, slopes) is not None, seen, error)


def _least(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, ridge: float, lasso: float
) -> np.ndarray:
    def penalised(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), sizes = loss(slopes), np.sqrt(slopes**2 + 1e-3)
        return (
            value + ridge * slopes @ slopes + lasso * sizes.sum(),
            gradient + 2 * ridge * slopes + lasso * slopes / sizes,
        )

    return minimize(penalised, start, jac=True, method="L-BFGS-B", options={"maxiter": 150, "ftol": 1e-7}).x


class Fitter:
    """One learner's tasks as arrays, (tasks, candidates, ...), on any part of which slopes are fitted."""

    def __init__(self, tasks: Sequence[Record], learner: str) -> None:
        self.tasks, self._learner, self._settings = tasks, learner, SETTINGS[learner]
        self._names = sorted({name for task in tasks for own in task.candidates for name in own.figures})
        shape = len(tasks), max(len(task.candidates) for task in tasks)
        figures, self._absent = np.full((*shape, len(self._names)), np.nan), np.full(shape, -1e4)
        self._losses, self._true = np.zeros(shape), np.ones(shape)
        self._products, self._overlaps = np.zeros((*shape, shape[1])), np.zeros(shape)
        for place, task in enumerate(tasks):
            own = slice(len(task.candidates))
            figures[place, own] = [
                [c.figures.get(name, np.nan) for name in self._names] for c in task.candidates
            ]
            self._absent[place, own] = 0
            self._tabulate(place, own, task)
        self._ranges = np.nanpercentile(figures, [0.2, 99.8], axis=(0, 1))
        figures = np.nan_to_num(figures.clip(*self._ranges))
        figures -= figures.mean(axis=1, keepdims=True, where=self._absent[:, :, None] == 0)
        figures *= self._absent[:, :, None] == 0
        self._scales = figures.std(axis=(0, 1)) + 1e-9
        self._evidence = (figures / self._scales).reshape(-1, len(self._names))
        # Tasks with the same rows and different truths follow each other.
        same = (figures[1:] == figures[:-1]).all(axis=(1, 2))
        self._twins = np.append(same, False) | np.append(False, same)
        self._starts = np.zeros((2, len(self._names)))
        self._outcomes: list[Outcome] | None = None
        self.digest = hashlib.sha256(
            figures.round(3).tobytes() + self._losses.round(3).tobytes()
        ).hexdigest()[:16]

    def _tabulate(self, place: int, own: slice, task: Record) -> None:
        """The candidates' losses, and the products from which the squared error of any blend follows."""
        scores, truth = np.array([c.scores for c in task.candidates], np.float64), task.truth
        found = np.array([_score(task, z) for z in scores])
        if self._learner == "regressor":
            parts, self._losses[place, own] = (scores[:, :, 0] - truth) / truth.std(), np.log(found + 0.03)
        else:
            parts, self._losses[place, own] = softmax(scores, axis=2), 100 - found
            self._overlaps[place, own] = (parts[:, np.arange(len(truth)), truth] * (truth >= 0)).mean(axis=1)
        parts = parts.reshape(len(parts), -1)
        self._products[place, own, own] = parts @ parts.T / len(truth)
        if task.needs_correcting is not None:
            self._true[place, own] = [c.hypothesis.corrects == task.needs_correcting for c in task.candidates]

    def _shares(self, used: np.ndarray) -> np.ndarray:
        counts, made = (
            Counter(task[:2] for task in self.tasks),
            np.array([task.kind == "made" for task in self.tasks]),
        )
        weights = _KIND_WEIGHTS | {"table": self._settings.table_weight}
        shares = used * np.array(
            [
                weights.get(task.data if task.kind == "paper" else task.kind, weights.get(task.kind, 1))
                / counts[task[:2]]
                for task in self.tasks
            ]
        )
        share = self._settings.made_share
        return np.where(made, used * share / (used & made).sum(), shares * (1 - share) / shares[~made].sum())

    def _softmax_fit(
        self,
        which: int,
        shares: np.ndarray,
        loss: Callable[..., tuple[np.ndarray, np.ndarray]],
        *penalties: float,
    ) -> dict[str, float]:
        """`loss(weights)` gives each task's, and its gradient in the weights."""

        def total(slopes: np.ndarray) -> tuple[float, np.ndarray]:
            weights = softmax((self._evidence @ slopes).reshape(self._absent.shape) + self._absent, axis=1)
            values, gradient = loss(weights)
            gradient = (
                weights * (gradient - (weights * gradient).sum(axis=1, keepdims=True)) * shares[:, None]
            )
            return float(shares @ values), gradient.ravel() @ self._evidence

        slopes = _least(total, self._starts[which], *penalties)
        self._starts[which] = slopes if self._outcomes is None else self._starts[which]
        return {
            name: float(f"{value:.5g}")
            for name, value in zip(self._names, slopes / self._scales, strict=True)
        }

    def _answer_loss(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        images, settings = np.einsum("tij,tj->ti", self._products, weights), self._settings
        true = (weights * self._true).sum(axis=1, keepdims=True) + 0.02
        if self._learner == "regressor":
            squares = (weights * images).sum(axis=1, keepdims=True) + 1e-3
            values, gradient = np.log(squares) / 2, images / squares
        else:
            values = (weights * (self._losses + settings.brier * (images - 2 * self._overlaps))).sum(
                axis=1, keepdims=True
            )
            gradient = self._losses + 2 * settings.brier * (images - self._overlaps)
        return (values - settings.truth * np.log(true))[:, 0], gradient - settings.truth * self._true / true

    def _plausibility_loss(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses = self._losses - self._absent
        good = np.exp((losses.min(axis=1, keepdims=True) - losses) / _NEARLY_BEST[self._learner])
        chance = (weights * good).sum(axis=1, keepdims=True) + 1e-3
        return -np.log(chance[:, 0]), -good / chance

    def fitted(self, used: np.ndarray | None = None) -> Slopes:
        """The slopes from the tasks that a mask marks. The first call must be for them all."""
        used = np.ones(len(self.tasks), bool) if used is None else used
        shares, settings = self._shares(used), self._settings
        answer = self._softmax_fit(0, shares, self._answer_loss, settings.ridge, settings.lasso)
        plausibility = self._softmax_fit(
            1,
            shares * np.where(self._twins, _TWIN_WEIGHT, 1),
            self._plausibility_loss,
            settings.flatness,
            settings.flatness,
        )
        ranges = {
            name: [float(f"{end:.5g}") for end in ends]
            for name, ends in zip(self._names, self._ranges.T, strict=True)
        }
        slopes = Slopes(answer, plausibility, {}, ranges, 1.0, self.digest)
        self._outcomes = self._outcomes or [outcome(task, slopes) for task in self.tasks]
        slopes = self._with_trust(slopes, shares * np.where(self._twins, _TWIN_WEIGHT / 2, 1))
        return self._with_limits(slopes, used)

    def _with_trust(self, slopes: Slopes, shares: np.ndarray) -> Slopes:
        assert self._outcomes is not None
        names = ["constant", *self._outcomes[0].outlook.figures]
        figures = np.array([[1.0, *own.outlook.figures.values()] for own in self._outcomes])
        ranges, scores = (
            np.percentile(figures, [0.2, 99.8], axis=0),
            np.array([own.score for own in self._outcomes]),
        )
        truth = scores / 100 if self._learner == "classifier" else np.clip(1 - scores**2, 0, 1)
        figures = figures.clip(*ranges)
        scales = np.sqrt(np.mean(figures**2, axis=0)) + 1e-9

        vouched = np.array([own.outlook.vouched for own in self._outcomes])
        shares = shares * [1 + _REAL_PAIRS * (task.kind in ("natural", "regression")) for task in self.tasks]

        def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
            expected = expit(figures @ (slopes / scales))
            errors = expected * vouched - truth
            return 2 * shares @ errors**2, 4 * (
                shares * errors * vouched * expected * (1 - expected)
            ) @ figures / scales

        fitted = _least(loss, np.zeros(len(names)), 2e-4, 0) / scales
        more = {
            name: [float(f"{end:.5g}") for end in ends] for name, ends in zip(names, ranges.T, strict=True)
        }
        return slopes._replace(
            trust={name: float(f"{value:.5g}") for name, value in zip(names, fitted, strict=True)},
            ranges=slopes.ranges | more,
        )

    def _with_limits(self, slopes: Slopes, used: np.ndarray) -> Slopes:
        """The lowest regret for a warning that leaves most tasks without one."""
        assert self._outcomes is not None
        kinds = suite.UNLABELLED if self._learner == "classifier" else suite.REGRESSION[:3]
        seen = [
            own.outlook
            for own, task, use in zip(self._outcomes, self.tasks, used, strict=True)
            if use and task.kind in kinds
        ]
        regrets = [
            1 if own._replace(regret=0).caution(own.trust(slopes), slopes) else own.regret for own in seen
        ]
        limit = min(float(np.quantile(regrets, 1 - _MOST_WARNINGS)), _CLEAR_REGRET)
        return slopes._replace(regret_limit=round(limit, 3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the data sets that docs/results.md describes")
    parser.add_argument("--cache", type=Path, help="by default under build/shift, by the code's hash")
    options = parser.parse_args()
    cache = options.cache or cache_for(options.folder)
    fitted = {own: Fitter(records(options.folder, cache, own), own).fitted()._asdict() for own in SETTINGS}
    _FILE.write_text(json.dumps(fitted, indent=1, ensure_ascii=True) + "\n")


if __name__ == "__main__":
    main()
