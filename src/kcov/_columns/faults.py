"""Faults in a target's columns that no line mends: codes for missing, stuck columns, counters and swaps.

Blocks here are (rows, columns), and the results have an entry for each column.
"""

import numpy as np

from .._inputs.rows import Rows
from .._typing import Array
from .cells import REPEATED, USUAL_CODES, Cells
from .profile import Profile, moments
from .steps import Fill, block_of, through

_ONE_MASS_RATIO = 1.5  # the ratio of two point masses' distances from the rest, up to which they are one mass
_MOST_INPUTS = 64  # that fill a column
_ROWS_AN_INPUT = 8
_BLANKS = 0.04  # the share of zeros among other values that rounding does not explain
_COUNTING = 0.99  # the correlation of a counter with the row's number; a sorted normal column has 0.977
_MOST_FAR = 4  # among more columns that moved far, two could look swapped by chance
_MOST_CORRELATED = 256  # columns, whose correlations are compared
_DECILES = np.linspace(0.05, 0.95, 10)


def target_codes(source: Cells, known: Array, target: Cells) -> tuple[Array, Array]:
    """The target's own codes for missing, and the source's where a recalibration has moved them.

    Both are (columns, k) and padded with NaN, as are the source's `known` codes, which neither `Cells` holds.
    """
    low, high = source.quantiles(0, 1)
    found, moved, typical = target.codes(wild=False), [], [_typical(cells) for cells in (source, target)]
    for end, sign in enumerate((-1, 1)):
        (value, inner), (count, inner_count) = (own.T for own in target.inwards(end, np.arange(2)))
        edge, edge_count = (own[:, 0] for own in source.inwards(end, np.arange(1)))
        code = sign * np.fmax.reduce(sign * known, axis=1, initial=np.nan)
        coded = sign * (code - edge) > 0
        mass = np.where(coded, code, np.where(edge_count >= REPEATED, edge, np.nan))
        reach = (mass - typical[0][0]) * typical[1][1], (value - typical[1][0]) * typical[0][1]
        twin = (np.abs(reach[0]) < _ONE_MASS_RATIO * np.abs(reach[1])) & (
            np.abs(reach[1]) < _ONE_MASS_RATIO * np.abs(reach[0])
        )
        twin |= (2 * edge_count > source.counts) & (2 * count > target.counts)
        twin &= (count >= REPEATED) & (inner != edge)
        found[twin[:, None] & (found == value[:, None])] = np.nan
        moved.append(np.where(twin & coded, value, np.nan))
        # A -1 among amounts or a 99 among ages lies too near to stand apart. The next value is the true end.
        usual = np.isin(value, USUAL_CODES) & (value > 90) if end else (value < 0) & (value % 1 == 0)
        usual &= bool(end) | (inner >= 0) & (low >= 0)
        share = edge_count / np.maximum(source.counts, 1) * target.counts
        usual &= (count >= REPEATED) & (np.abs(inner_count - share) < np.abs(count - share))
        usual &= (count >= REPEATED * inner_count) | (inner == edge) & (not end)
        found = np.column_stack([found, np.where(usual & (target.distinct > 2), value, np.nan)])
    found[(found >= low[:, None]) & (found <= high[:, None])] = np.nan
    # Exact zeros in a column that had none are blanks, unless the other cells trail off into them.
    blank = target.has_spike_at_zero() & (source.count_of(0) == 0) & (target.distinct > 10)
    blank &= target.count_of(0) >= _BLANKS * target.counts
    least, next_least, further = target.inwards(0, np.outer(target.distinct // 10, [0, 0, 1]) + np.arange(3))[
        0
    ].T
    blank &= (least < 0) | (next_least > (further - next_least) / 2) & (source.count_of(low) < REPEATED)
    return np.column_stack([found, np.where(blank, 0, np.nan)]), np.transpose(moved)


def _typical(cells: Cells) -> tuple[Array, Array]:
    """The median and the interquartile range of the distinct values, in which no point mass counts."""
    quartiles = np.outer(np.maximum(cells.distinct - 1, 0), [0.25, 0.5, 0.75])
    low, middle, high = cells.inwards(0, np.rint(quartiles).astype(np.intp))[0].T
    return middle, high - low


def are_counters(source: Cells, target: Cells, row_numbers: Array) -> Array:
    """Whether a column rises with the rows, and in the target goes on from the source or by even steps."""
    (low, high), start = source.quantiles(0, 1), target.quantiles(0)[0]
    found = (start >= high) & (source.distinct > 10) & (target.distinct > 2)
    for column in np.flatnonzero(found):
        rising = [cells.values[column, np.argsort(cells.order[column])] for cells in (source, target)]
        if not all((np.diff(own) >= 0).all() for own in rising):
            found[column] = False
            continue
        steps = np.diff(rising[1]) / np.diff(row_numbers)
        goes_on = start[column] - high[column] < (high[column] - low[column]) / 4
        steady = np.corrcoef(rising[0], np.arange(len(rising[0])))[0, 1] > _COUNTING
        found[column] = steady and (goes_on or np.allclose(steps, steps[0], 1e-3, 0))
    return found


def filling(profile: Profile, source: Rows, outputs: Array) -> tuple[Fill, Array]:
    """The step that predicts some columns of a clean sample from the rest, and its squared errors."""
    view, shares, encode = profile.confined + profile.standardised, source.shares(), profile.encode
    assert encode is not None
    inputs = np.append(profile.numeric, source.layout.width + np.arange(encode.appended))
    inputs = inputs[~np.isin(np.concatenate([profile.numeric, encode.columns, encode.gaps]), outputs)]
    given = block_of(through(view, source.data), inputs)
    wanted = block_of(through(profile.confined, source.data), outputs)
    (centres, deviations), means = moments(given, shares), moments(wanted, shares)[0]
    units, roots = np.where(deviations > 0, deviations, np.inf), np.sqrt(shares)[:, None]
    given, wanted = (given - centres) / units * roots, np.nan_to_num(wanted - means) * roots
    relevance = np.abs(given.T @ wanted / np.linalg.norm(wanted, axis=0).clip(1e-300)).max(axis=1, initial=0)
    best = np.sort(np.argsort(-relevance)[: min(_MOST_INPUTS, source.count // _ROWS_AN_INPUT)])
    given, used = given[:, best], len(best) / source.count
    slopes = np.linalg.solve(given.T @ given + used * np.eye(len(best)), given.T @ wanted)
    errors = ((wanted - given @ slopes) ** 2).sum(axis=0) / (1 - used) ** 2
    slopes /= units[best, None]
    return Fill(outputs, view, inputs[best], slopes, means - centres[best] @ slopes), errors


def are_foreign(source: Cells, target: Cells) -> Array:
    """Whether most of the target's cells in a flag's column vary, and are neither of the flag's values."""
    found = (source.distinct == 2) & (target.distinct > 2)
    values = source.of_columns(found).quantiles(0, 1)[:, :, None]
    known = np.isclose(target.values[found], values, atol=0).any(axis=0).sum(axis=1)
    found[found] = 2 * known < target.counts[found]
    return found


def are_stuck(source: Cells, target: Cells, predicted: Array, errors: Array) -> Array:
    """Whether the target has one value in a column, which the source's range or the other columns contradict.

    Rows that were picked by their value leave its prediction, (rows, columns), steady and close to it.
    `errors` are the prediction's mean squared errors in the source.
    """
    (low, high), value = source.quantiles(0, 1), target.quantiles(0)[0]
    slack = 1e-6 * np.abs(value)  # for a float32 copy of a value at the end of the range
    outside = (value < low - slack) | (value > high + slack)
    means, deviations = moments(source.values.T, np.ones(source.values.shape[1]))
    unusual = ((value - means) / np.where(deviations > 0, deviations, np.inf)) ** 2
    misses = (predicted.mean(axis=0) - value) ** 2
    contradicted = (predicted.var(axis=0) > 2 * errors) | (misses > (9 + unusual) * errors)
    # A flag's value, or one that most rows have, fills a target by selection or by chance.
    contradicted &= (source.distinct > 2) & (2 * source.count_of(value) < source.counts)
    return (target.distinct == 1) & (target.counts > 2) & (outside | contradicted)


def swapped(blocks: list[Array], cells: list[Cells]) -> Array:
    """The pairs of columns that traded places, (pairs, 2), by their quantiles or by their correlations."""
    before, after = (own.quantiles(*_DECILES).T for own in cells)
    units, noise = np.ptp(before, axis=1) / 3.3, sum(1 / len(block) for block in blocks)
    usable = (units > 0) & (np.ptp(after, axis=1) > 0)
    close = (0.05 + 2 * np.sqrt(noise)) * units
    far = usable & (np.abs(after - before).mean(axis=1) > 3 * close)
    correlated = 3 <= np.count_nonzero(usable) <= _MOST_CORRELATED
    columns = np.flatnonzero(usable if correlated else far)
    if np.count_nonzero(far) > _MOST_FAR or len(columns) < 2:
        return np.empty((0, 2), np.intp)
    alike = np.abs(after[columns, None] - before[columns]).mean(axis=2) < close[columns]
    evident = np.outer(far[columns], far[columns])
    if correlated:
        old, new = (_correlations(block[:, columns]) for block in blocks)
        change, products = ((new - old) ** 2).sum(axis=1), new @ old
        own = np.add.outer(change, change)
        # What the swap takes off `own`, the squared change in both columns' correlations with the others.
        gain = 2 * (products + products.T - np.add.outer(*[products.diagonal()] * 2)) + 4 * new * old
        beyond_chance = np.abs(gain) > 60 * noise
        evident = np.where(
            beyond_chance, (gain > 0) & (evident | (gain > 0.7 * own) & (own > change.sum() / 4)), evident
        )
    pairs = alike & alike.T & evident & ~np.eye(len(columns), dtype=bool)
    alone = pairs.sum(axis=1) == 1
    return columns[np.argwhere(np.triu(pairs & np.outer(alone, alone)))]


def _correlations(block: Array) -> Array:
    """The correlations of columns that vary, (columns, columns), with 0 on the diagonal."""
    scores = np.nan_to_num(block - np.nanmean(block, axis=0))
    scores /= np.abs(scores).max(axis=0)
    scores /= np.linalg.norm(scores, axis=0)
    return scores.T @ scores - np.eye(block.shape[1])
