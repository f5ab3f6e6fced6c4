"""Several sources joined into one: matched to each other if that helps, and without uninformative ones."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from .._columns.sampling import in_memory, labels_of, subset
from .._columns.steps import Affine, Steps, block_of, stepped, through
from .._inputs.rows import Rows
from .._operators.kernels import Kernel
from .._solvers.request import Request
from .._typing import Array
from .columns import has_columns
from .corrections import ColumnMoments, Gaps, classes_of
from .ridge import targets_of
from .samples import Samples
from .search import Preferences, Search, squared_error

_LEAST_ROWS = 5  # the mean of fewer is mostly those rows' own signal
_PRIOR_LOG_ODDS = 2.0  # that a source is valid, so that a few rows alone cannot condemn it
_VALID = 0.8  # a likelier source counts in full
_LEAST_WEIGHT = 0.01  # of a source that is not left out
_JUDGED_ROWS = 20  # the fewest rows from which a source can be judged uninformative
_UNEXPLAINED = 0.8  # the share of their variance that so many shuffled rows nearly always leave as error


class Joined(NamedTuple):
    matching: Steps  # with a row for each source
    gain: float  # the log of how much matching cuts the error on a source that is left out
    weights: Array  # of each source, from 0 to 1


def join_sources(
    request: Request, samples: Samples, count: int, correction: str, outputs: int, preferences: Preferences
) -> Joined:
    """The steps that match the sources to each other, what matching gains, and each source's weight.

    With ``correction="auto"``, each source is predicted from the others, as they are and matched.
    """
    columns, subsample = samples.columns, samples.source.subsample
    if subsample.groups is None or not np.ptp(subsample.groups):
        return Joined((), 0.0, np.ones(count))
    options: dict[str, Steps] = {"none": ()}
    if len(columns.movable):
        options |= {
            name: (_matching(samples, count, name == "standardise"),) for name in ("centre", "standardise")
        }
    errors: dict[str, Any] = {}
    view, trials = columns.standardised if request.kernel.gamma is None else columns.raw, {}
    for name, matching in options.items():
        rows = in_memory(stepped(subsample, columns.winsorise + matching))
        search = Search(request, rows, outputs, preferences)
        trial = search.with_penalty(search.tried(view))
        from_others, trials[name] = trial.solution.groups_left_out(subsample.groups), (rows, trial.left_out)
        errors[name] = np.log(_errors_by_source(from_others, subsample, count) + 1e-3) @ np.bincount(
            subsample.groups, subsample.shares(), count
        )
    errors["none"] -= preferences.matching_margin
    chosen = correction if correction in options else min(errors, key=errors.__getitem__)
    rows, left_out = trials[list(options)[-1]]
    weights = source_weights(left_out, targets_of(labels_of(subsample), outputs), subsample.groups, count)
    kernel = Kernel("linear") if has_columns(request.kernel) else request.kernel
    informative = ~_uninformative(
        replace(request, kernel=kernel), in_memory(stepped(rows, view)), left_out, count, preferences
    )
    gain = errors["none"] - min(errors.get("centre", errors["none"]), errors.get("standardise", np.inf))
    return Joined(
        options[chosen], float(gain), weights * informative if weights @ informative else 1.0 * informative
    )


def _matching(samples: Samples, count: int, gains: bool) -> Affine:
    """The step that gives each source the pooled classes' moments, under its own mix of the classes."""
    sample, columns = samples.source.sample, samples.columns.movable
    values, classes = block_of(through(samples.columns.winsorise, sample.data), columns), classes_of(sample)
    step = Affine(columns, np.ones((count, len(columns))), np.zeros((count, len(columns))))
    assert sample.groups is not None
    for turn in range(3):  # the pooled variances hold the sources' offsets until those are gone
        pooled = ColumnMoments.of(
            columns, values * step.scale[sample.groups] + step.shift[sample.groups], sample
        )
        for group in np.flatnonzero(np.bincount(sample.groups) >= _LEAST_ROWS):
            group_rows = subset(sample, indices := np.flatnonzero(sample.groups == group))
            moments = ColumnMoments.of(columns, values[indices], replace(group_rows, labels=None))
            mix = np.bincount(classes[indices], group_rows.shares(), len(pooled.first))
            undone = Gaps.between(pooled, mix, moments).undone(gains=float(gains and turn == 2))
            step.scale[group], step.shift[group] = undone.scale[0], undone.shift[0]
    return step


def _errors_by_source(predicted: Array, rows: Rows, count: int) -> Array:
    """The mean squared error within each source, (count,)."""
    assert rows.groups is not None
    squares, shares = (predicted - targets_of(labels_of(rows), predicted.shape[1])) ** 2, rows.shares()
    squares = squares.sum(axis=1) if labels_of(rows).ndim == 1 else squares.mean(axis=1)
    return np.bincount(rows.groups, shares * squares, count) / np.maximum(
        np.bincount(rows.groups, shares, count), 1e-300
    )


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
    return np.where(weights > _LEAST_WEIGHT, weights, 0)


def _uninformative(
    request: Request, subsample: Rows, left_out: Array, count: int, preferences: Preferences
) -> Array:
    """A mask, (count,), of the sources that no fit explains, while one of about their size is explained.

    A shuffled source among few rows can spoil the pooled fit so far that it hides in it.
    """
    assert subsample.groups is not None
    sizes = np.bincount(subsample.groups, minlength=count)
    errors = _errors_by_source(left_out, subsample, count)
    variances, outputs = np.full(count, np.nan), left_out.shape[1]
    for group in np.flatnonzero(sizes >= _JUDGED_ROWS):
        group_rows = subset(subsample, np.flatnonzero(subsample.groups == group))
        mean = group_rows.shares() @ targets_of(labels_of(group_rows), outputs)
        variances[group] = squared_error(np.tile(mean, (group_rows.count, 1)), group_rows)
        search = Search(request, group_rows, outputs, preferences)
        for penalty in preferences.linear_penalties if errors[group] > variances[group] / 4 else ():
            errors[group] = min(errors[group], search.tried((), penalty=penalty).error)
    valid, uninformative = errors < variances / 2, errors > _UNEXPLAINED * variances
    for group in np.flatnonzero(uninformative):
        uninformative[group] = (valid & (2 * errors < errors[group]) & (sizes < 2 * sizes[group])).any()
    return uninformative


def source_shares(source: Rows, count: int) -> Array:
    """Each source's share of the weight in the fit, (count,). Empty for rows with no groups."""
    if source.groups is None:
        return np.empty(0)
    return np.bincount(source.groups, source.weights, count) / source.total_weight
