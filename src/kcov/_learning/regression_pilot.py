"""The regressor's choices, made on samples: its penalties, its members' weights and its correction."""

from typing import NamedTuple

import numpy as np
import scipy

from .._operators.kernels import Kernel
from .._operators.products import matrix_of
from .._rows.rows import Rows
from .._runtime import planner
from .._runtime.needs import Need, together
from .._runtime.resources import Job
from .._typing import Array
from .held_out import RidgePath, items, mean_squares, overall

PILOT_ROWS = 1000
GAUGE_ROWS = 400  # per domain, on which the offset between them is judged
_PENALTIES = np.logspace(-7, 4, 23)
_LEAST_KERNEL_PENALTY = 1e-4  # a kernel of full rank gains nothing below it
_SLACK, _SLACK_REMOTENESS = 0.15, 0.2
_MEMBER_POWER, _SOURCE_POWER = 2, 4
_REMOTE = 2.0
_DOUBT = 0.05


class Trial(NamedTuple):
    """The members on the sources under one correction."""

    rhos: Array
    variances: Array  # of the rows, in each member's feature space
    weights: Array  # members x outputs
    residuals: Array  # of the members' blend, with each item left out
    residuals_abroad: Array  # and with each source left out, if there are several
    error: float  # the better member's


def pilot_plan(samples: list[Rows], sources: int, outputs: int) -> planner.Plan:
    """For samples of the sources, of the target and of the labelled rows, if any."""
    first, rows = samples[0], sum(sample.count for sample in samples)
    copies = together(map(planner.copy_of, samples))
    columns = min(first.layout.width, max(64, 2 * copies.size // (8 * rows)))  # that can move
    largest = max(first.count, min(rows, 2 * GAUGE_ROWS))
    resident = Need(column_statistics=160 * (sources + 1) * columns, residuals=128 * rows * outputs)
    working = Need(trial_matrices=48 * largest**2, mapped_samples=40 * rows * columns) + copies
    return planner.Plan(resident + copies, working + planner.product(first, first, 120))


def run_trial(kernels: list[Kernel], sample: Rows, targets: Array, remoteness: float, job: Job) -> Trial:
    """`sample` has its weights and groups. The more remote the target, the more accuracy goes for safety."""
    shares, folds = sample.shares(), items(targets)
    groups = sample.groups_of(0, sample.count)
    slack = 1 + _SLACK * remoteness / (remoteness + _SLACK_REMOTENESS)
    rhos, variances, residuals, abroad = [], [], [], []
    for kernel in kernels:
        penalties = _PENALTIES[(kernel.function == "linear") | (_PENALTIES >= _LEAST_KERNEL_PENALTY)]
        path = RidgePath(matrix_of(kernel, sample, None, job), targets, shares, penalties)
        errors = np.array(
            [overall(mean_squares(path.residuals(p, folds), shares)) for p in range(len(penalties))]
        )
        place = int(np.flatnonzero(errors <= slack * errors.min())[-1])
        rhos.append(path.rhos[place])
        variances.append(path.rhos[0] / penalties[0] * sample.count)
        residuals.append(path.residuals(place, folds))
        abroad.append(
            residuals[-1] if groups is None or not np.ptp(groups) else path.residuals(place, groups)
        )
        del path
    errors = np.array([mean_squares(part, shares) for part in residuals])
    weights = scipy.special.softmax(-_MEMBER_POWER * np.log(errors), axis=0)
    blends = (np.einsum("mo,mro->ro", weights, np.array(parts)) for parts in (residuals, abroad))
    return Trial(
        np.array(rhos), np.array(variances), weights, next(blends), next(blends), overall(errors).min()
    )


def prior_weights(remoteness: float) -> Array:
    """Of the corrections. A target that lies where the sources do needs none."""
    unmoved = np.exp(-((remoteness / _REMOTE) ** 2))
    return np.array([unmoved, (1 - unmoved) / 2, (1 - unmoved) / 2])


def revised(weights: Array, log_evidence: Array) -> Array:
    """Evidence from labels can overrule any weights."""
    return scipy.special.softmax(np.log(_DOUBT + (1 - len(weights) * _DOUBT) * weights) + log_evidence)


def evidence_abroad(trial: Trial, sample: Rows) -> float:
    """How well the correction predicts each source from the others."""
    groups, shares = sample.groups_of(0, sample.count), sample.shares()
    assert groups is not None
    present = np.unique(groups)
    errors = [
        overall(mean_squares(trial.residuals_abroad[groups == g], shares[groups == g])) for g in present
    ]
    sizes = np.bincount(groups, shares)[present]
    return float(-_SOURCE_POWER * sizes @ np.log(errors) - _MEMBER_POWER * np.log(trial.error))
