"""Several sources joined into one: matched to each other if that helps, and without uninformative ones."""

from dataclasses import replace

import numpy as np
import scipy

from .._columns.change import Change
from .._columns.mixes import classes_of, under_mix
from .._columns.profile import Profile
from .._columns.sampling import in_memory, labels_of, subset
from .._columns.steps import Affine, stepped
from .._inputs.rows import Rows
from .._ridge.dual import DualSolution, targets_of
from .._ridge.samples import Metric, Sampled
from .._runtime.resources import Job
from .._solvers.request import Request
from .._typing import Array

_LEAST_SOURCE_ROWS = 5  # the mean of fewer is mostly those rows' own signal
_MARGIN = 0.15  # of the log error, that matching must save where no class shows each source's make-up
_PRIOR_LOG_ODDS = 2.0  # that a source is valid, so that a few rows alone cannot condemn it
_VALID = 0.8  # a likelier source counts in full
_JUDGED_ROWS = 20  # the fewest rows from which a source can be judged uninformative
_UNEXPLAINED = 0.8  # the share of their variance that so many shuffled rows nearly always leave as error


def join_sources(
    request: Request, source: Sampled, profile: Profile, count: int, correction: str, outputs: int
) -> tuple[tuple[Affine, ...], Array]:
    """The step, if any, that matches the sources to each other, and their weights from 0 to 1, (count,).

    With ``correction="auto"``, each source is predicted from the others: as they are, and matched.
    """
    groups = source.subsample.groups
    if groups is None or not np.ptp(groups):
        return (), np.ones(count)
    options: dict[str, tuple[Affine, ...]] = {"none": ()}
    if len(profile.movable):
        sample = in_memory(stepped(source.sample, profile.clean))
        options["centre"] = (_matching(profile, sample, sample, count, gains=0),)
        centred = in_memory(stepped(sample, options["centre"]))  # or their offsets would count as spread
        options["standardise"] = (_matching(profile, centred, sample, count, gains=1),)
    targets, shares = targets_of(labels_of(source.subsample), outputs), source.subsample.shares()
    if labels_of(source.subsample).ndim > 1:
        targets = (targets - shares @ targets) / np.where(np.ptp(targets, axis=0), targets.std(axis=0), 1)
    view = profile.bounded + (profile.standardised if request.kernel.gamma is None else profile.raw)
    errors = {}
    for name, matching in options.items():
        rows = in_memory(stepped(source.subsample, profile.clean + matching + view))
        squares = Metric.on(rows, request).squares(rows)
        squares /= shares @ squares @ shares or 1
        solution = DualSolution(np.exp(-np.sqrt(squares)), targets, 0.1 / len(shares) / shares, request.job)
        by_source = _mean_squares(solution.groups_left_out(groups) - targets, groups, shares, count)
        errors[name] = float(np.log(by_source + 1e-3) @ np.bincount(groups, shares, count))
    errors["none"] -= _MARGIN * (labels_of(source.subsample).ndim > 1)
    chosen = correction if correction in options else min(errors, key=errors.__getitem__)
    # The sources are judged as they were matched last, where no offset can pass for a wrong label.
    left_out = solution.left_out()
    weights = source_weights(left_out, targets, groups, count)
    informative = ~_uninformative(squares, targets, left_out, source.subsample, count, request.job)
    return options[chosen], weights * informative if weights @ informative else 1.0 * informative


def _matching(profile: Profile, pooled: Rows, sample: Rows, count: int, gains: float) -> Affine:
    """The step that takes each source's columns to the `pooled` ones, under its own mix of the classes."""
    columns, classes = profile.movable, classes_of(sample)
    step = Affine(columns, np.ones((count, len(columns))), np.zeros((count, len(columns))))
    assert sample.groups is not None
    for group in np.flatnonzero(np.bincount(sample.groups) >= _LEAST_SOURCE_ROWS):
        rows = in_memory(subset(sample, indices := np.flatnonzero(sample.groups == group)))
        mix = np.bincount(classes[indices], rows.shares(), classes.max() + 1)
        change = Change.between(profile, pooled, replace(rows, labels=None), 0 * indices)
        step.scale[group], step.shift[group] = change.lines(under_mix(pooled, mix)).undone(1.0, gains)
    return step


def _mean_squares(residuals: Array, groups: Array, shares: Array, count: int) -> Array:
    """The mean squared length of the residuals within each source, (count,)."""
    sums = np.bincount(groups, shares * (residuals**2).sum(axis=1), count)
    return sums / np.maximum(np.bincount(groups, shares, count), 1e-300)


def source_weights(scores: Array, targets: Array, groups: Array, count: int) -> Array:
    """Each source's weight from 0 to 1, (count,), given held-out `scores` for `targets`, (rows, columns).

    Within a valid source, the targets follow the scores with about the best source's slope; within a shuffled
    one the slope is 0. The weight is the probability of half that slope against none.
    """
    sizes = np.maximum(np.bincount(groups, minlength=count), 1)

    def centred(values: Array) -> Array:
        sums = np.zeros((count, values.shape[1]))
        np.add.at(sums, groups, values)
        return values - (sums / sizes[:, None])[groups]

    def products(first: Array, second: Array) -> Array:
        return np.bincount(groups, np.einsum("ij,ij->i", first, second), count)

    scores, targets = centred(scores), centred(targets)
    explained, shared, total = products(scores, scores), products(scores, targets), products(targets, targets)
    if not (total.any() and explained.any()):
        return np.ones(count)
    noise = np.maximum(total / sizes, 1e-3 * total.sum() / len(groups)) / targets.shape[1]
    best = np.argmax(shared / np.sqrt((explained + 1e-9 * explained.sum()) * noise))
    if shared[best] <= 0:
        return np.ones(count)
    slope = shared[best] / explained[best] / 2
    weights = scipy.special.expit(_PRIOR_LOG_ODDS + slope * (shared - slope / 2 * explained) / noise)
    # A source with one class, or a narrow range of targets, has no slope to show, but it errs little.
    errors = (total - 2 * shared + explained) / sizes
    weights = np.where((weights > _VALID) | (errors <= errors[best]), 1.0, weights / _VALID)
    return weights * (weights > 0.01)


def _uninformative(
    squares: Array, targets: Array, left_out: Array, rows: Rows, count: int, job: Job
) -> Array:
    """A mask, (count,), of the sources that no fit explains, while one of about their size is explained.

    A shuffled source among few rows can spoil the pooled fit so far that it hides in it, so each is also
    fitted alone, by linear ridge regression on the squared distances between the rows.
    """
    assert rows.groups is not None
    sizes, variances = np.bincount(rows.groups, minlength=count), np.full(count, np.nan)
    errors = _mean_squares(left_out - targets, rows.groups, rows.shares(), count)
    for group in np.flatnonzero(sizes >= _JUDGED_ROWS):
        own = rows.groups == group
        answers, gram = targets[own], squares[np.ix_(own, own)] / -2
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1)[:, None]
        variances[group] = answers.var(axis=0).sum()
        for penalty in np.geomspace(1e-7, 10, 5) if errors[group] > variances[group] / 4 else ():
            alone = DualSolution(gram.copy(), answers, np.full(len(gram), penalty), job).left_out()
            errors[group] = min(errors[group], ((alone - answers) ** 2).sum(axis=1).mean())
    valid, uninformative = errors < variances / 2, errors > _UNEXPLAINED * variances
    for group in np.flatnonzero(uninformative):
        uninformative[group] = (valid & (2 * errors < errors[group]) & (sizes < 2 * sizes[group])).any()
    return uninformative
