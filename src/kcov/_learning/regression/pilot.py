"""The regressor's choices, made on samples: its penalties, its members' weights and its correction."""

from typing import NamedTuple

import numpy as np
import scipy

from ..._operators.kernels import Kernel
from ..._operators.products import matrix_of
from ..._rows.rows import Rows, joined
from ..._runtime import planner
from ..._runtime.needs import Need, together
from ..._solvers.request import Request
from ..._typing import Array
from ..sources import source_weights
from .corrections import PURE, remoteness
from .held_out import RidgePath, coordinates, mean_squares, overall
from .view import View

PILOT_ROWS = 1000
GAUGE_ROWS = 400  # per domain, on which the offset between them is judged
_PENALTIES = np.logspace(-7, 4, 23)
_LEAST_KERNEL_PENALTY = 1e-4  # under it, a float32 kernel's round-off would break the solver
_MEMBER_POWER = 2  # a member's weight falls with this power of its held-out error
_SOURCE_POWER = 4  # and a correction's, with this power of its error on a source that is left out
_REMOTE = 3.0  # the remoteness from which an offset is more likely the instrument's than real
_JUDGED_ROWS, _UNEXPLAINED = 20, 0.8  # so many shuffled rows seldom leave less of their variance
_DOUBT = 0.05  # the least weight of a correction before the evidence of labels


class Trial(NamedTuple):
    """The members on the sources under one correction."""

    rhos: Array
    variances: Array  # of the rows, in each member's feature space
    weights: Array  # members x outputs
    residuals: Array  # of the members' blend, with each row left out
    residuals_abroad: Array  # and with each source left out, if there are several


def pilot_plan(samples: list[Rows], sources: int, outputs: int) -> planner.Plan:
    """For samples of the sources, of the target and of the labelled rows, if any."""
    first, rows = samples[0], sum(sample.count for sample in samples)
    copies = together(map(planner.copy_of, samples))
    columns = min(first.layout.width, max(64, 2 * copies.size // (8 * rows)))  # that can move
    largest = max(first.count, min(rows, 2 * GAUGE_ROWS))
    resident = Need(column_statistics=160 * (sources + 1) * columns, residuals=128 * rows * outputs)
    working = Need(trial_matrices=48 * largest**2, mapped_samples=24 * rows * columns) + copies
    return planner.Plan(resident + copies, working + planner.product(first, first, 120))


class RegressionPilot:
    """`source` has groups, and the targets as its labels. The trials see those in their deviations."""

    def __init__(self, request: Request, source: Rows, target: Rows, view: View) -> None:
        assert source.labels is not None
        assert source.groups is not None
        self.source, self.target, self.view, self._request = source, target, view, request
        self._groups, self._several = source.groups, bool(np.ptp(source.groups))
        self.shares, targets = source.shares(), source.labels
        self.middle = targets[0] + self.shares @ (targets - targets[0])  # exact for a constant
        deviations = np.sqrt(self.shares @ (targets - self.middle) ** 2)
        self.deviation = np.where(deviations > 0, deviations, 1)
        self._targets = (targets - self.middle) / self.deviation
        self._remoteness = self._gauge()
        view.weigh_columns(source, self._targets)
        self.kernels = view.kernels(source, target)
        self._trials: dict[int, Trial] = {}

    def _gauge(self) -> float:
        request, unmoved = self._request, self.view.under(PURE[0]).then(self.view.corrections.varies)
        samples = self.source.covering_sample(GAUGE_ROWS, request.seed), self.target
        both = joined([unmoved.on(samples[0]), unmoved.on(samples[1], -1)])
        kernel = request.kernel if callable(request.kernel.function) else Kernel("linear")
        points = coordinates(matrix_of(kernel, both, None, request.job))
        width = both.count if callable(kernel.function) else both.layout.width
        return remoteness(points, [rows.shares() for rows in samples], width)

    def trial(self, correction: int) -> Trial:
        """A lone source is where every correction takes the target, so one trial serves."""
        correction = correction if self._several and len(self.view.columns) else 0
        if correction not in self._trials:
            seen = self.view.under(PURE[correction]).on(self.source)
            found = zip(*(self._try_member(kernel, seen) for kernel in self.kernels), strict=True)
            rhos, variances, residuals, abroad = map(np.array, found)
            errors = np.array([mean_squares(part, self.shares) for part in residuals])
            weights = scipy.special.softmax(-_MEMBER_POWER * np.log(errors), axis=0)
            blends = (np.einsum("mo,mro->ro", weights, parts) for parts in (residuals, abroad))
            self._trials[correction] = Trial(rhos, variances, weights, *blends)
        return self._trials[correction]

    def _try_member(self, kernel: Kernel, seen: Rows) -> tuple[float, float, Array, Array]:
        penalties = _PENALTIES[(kernel.function == "linear") | (_PENALTIES >= _LEAST_KERNEL_PENALTY)]
        gram = matrix_of(kernel, seen, None, self._request.job)
        path = RidgePath(gram, self._targets, self.shares, penalties)
        tried = (path.left_out(place) for place in range(len(penalties)))
        errors = np.array([overall(mean_squares(residuals, self.shares)) for residuals in tried])
        best = int(np.flatnonzero(errors <= (1 + 1e-6) * errors.min())[-1])  # round-off breaks no tie
        residuals = path.left_out(best)
        abroad = path.held_out(best, self._groups) if self._several else residuals
        return path.rhos[best], path.variance, residuals, abroad

    def source_weights(self, count: int) -> Array:
        if not self._several:
            return np.ones(count)
        residuals = self.trial(2).residuals
        weights = source_weights(self._targets - residuals, self._targets, self._groups, count)
        kept = 1.0 - self._barren(residuals, count)
        return weights * kept if weights @ kept else kept

    def _barren(self, residuals: Array, count: int) -> Array:
        """Marks the sources that no fit explains, where one of about their size explains itself well.

        A shuffled source among few rows can spoil the pooled fit so far that it hides in it.
        """
        sizes, seen = np.bincount(self._groups, minlength=count), self.view.under(PURE[2]).on(self.source)
        errors, variances = np.full((2, count), np.nan)
        for group in np.flatnonzero(sizes >= _JUDGED_ROWS):
            places = np.flatnonzero(self._groups == group)
            shares, targets = self.shares[places] / self.shares[places].sum(), self._targets[places]
            gram = matrix_of(self.kernels[-1], seen.take(places), None, self._request.job)
            path = RidgePath(gram, targets, shares, _PENALTIES)
            tried = [residuals[places], *map(path.left_out, range(len(_PENALTIES)))]
            errors[group] = min(mean_squares(part, shares).mean() for part in tried)
            variances[group] = mean_squares(targets - shares @ targets, shares).mean()
        sound, barren = errors < variances / 2, errors > _UNEXPLAINED * variances
        for group in np.flatnonzero(barren):
            barren[group] = (sound & (2 * errors < errors[group]) & (sizes < 2 * sizes[group])).any()
        return barren

    def correction_weights(self) -> Array:
        """A target that lies where the sources do needs none. Several sources show what helps among them."""
        unmoved = np.exp(-((self._remoteness / _REMOTE) ** 2))
        weights = np.array([unmoved, (1 - unmoved) / 2, (1 - unmoved) / 2])
        if not (self._several and len(self.view.columns)):
            return weights
        errors = [self._log_error_abroad(self.trial(place)) for place in range(len(PURE))]
        # Sources that need no correction say nothing for a target that lies far from them all.
        prior = np.append(-((self._remoteness / _REMOTE) ** 2), np.log(_DOUBT + weights[1:]))
        return scipy.special.softmax(prior - _SOURCE_POWER * np.array(errors))

    def _log_error_abroad(self, trial: Trial) -> float:
        total = 0.0
        for group in np.unique(self._groups):
            residuals, shares = (
                part[self._groups == group] for part in (trial.residuals_abroad, self.shares)
            )
            total += shares.sum() * np.log(overall(mean_squares(residuals, shares)))
        return total

    def error_quantiles(self, trial: Trial) -> Array:
        """The sizes of the held-out errors, ascending for each output, as if all rows had one weight."""
        marks, columns = (np.arange(len(self.shares)) + 0.5) / len(self.shares), []
        for sizes in np.abs(trial.residuals).T:
            order = np.argsort(sizes)
            columns.append(sizes[order[np.searchsorted(self.shares[order].cumsum(), marks + 1e-9)]])
        return np.column_stack(columns) * self.deviation


def revised(weights: Array, log_evidence: Array) -> Array:
    """Evidence from labels can overrule any weights of the corrections."""
    return scipy.special.softmax(np.log(_DOUBT + (1 - len(weights) * _DOUBT) * weights) + log_evidence)
