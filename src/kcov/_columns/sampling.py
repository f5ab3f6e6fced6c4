"""Samples of a domain in memory: no row comes twice, every class has rows, and replicates count once."""

import hashlib
from dataclasses import replace
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from .._inputs import chunks
from .._inputs.rows import Rows
from .._operators.copies import snapshot
from .._typing import Array, Chunk

MOST_REPLICATES = 12  # more equal rows are a level of discrete data, which new rows will repeat too
_REPLICATE_RATIO = 0.1  # the largest squared distance between replicates, over that to any other row
_AT_ODDS = 0.1  # the share of alike rows whose labels may differ, if they are replicates
_BY_CHANCE = 0.01  # the share of the rows that have an equal by chance, from which a table is coarse
_DRAWN_AT_ONCE = 2**16  # rows whose priorities are drawn together, to bound the memory


def labels_of(rows: Rows) -> Array:
    """The rows' class numbers, (rows,), or the numbers to predict, (rows, outputs)."""
    assert rows.labels is not None
    return rows.labels


def subset(rows: Rows, indices: Array, weights: Array | None = None) -> Rows:
    """A view of the rows at ascending indices, with their labels, and these weights or else their own."""
    if weights is None and rows.weights is not None:
        weights = rows.weights[indices]
    return replace(rows.take(indices, weights), labels=None if rows.labels is None else rows.labels[indices])


def in_memory(rows: Rows) -> Rows:
    """A copy in memory of the rows after their steps, with their weights, labels and groups."""
    copy = snapshot(rows)
    return replace(copy, weights=rows.weights, labels=rows.labels, groups=rows.groups)


def stratified(rows: Rows, size: int, random: np.random.Generator) -> tuple[Array, Array]:
    """The ascending indices of about `size` rows, and the weights by which they stand for all, both 1-D.

    Half are drawn by weight, and half evenly from each class of each source, so that a rare class is seen.
    This is priority sampling (Duffield, Lund and Thorup, 2007).
    """
    if rows.weighted_count <= size:
        indices = np.flatnonzero(shares := rows.shares())
        return indices, shares[indices]
    parts = [slice(start, start + _DRAWN_AT_ONCE) for start in range(0, rows.count, _DRAWN_AT_ONCE)]
    cells = sum((_strata(rows, part, weighed=False) for part in parts), np.zeros(1))
    totals = sum((_strata(rows, part, weighed=True) for part in parts), np.zeros(1))
    indices, odds, keys = np.empty(0, np.intp), np.empty(0), np.empty(0)
    for part in parts:
        weights, strata = _weights(rows, part), _stratum(rows, part)
        part_odds = weights / rows.total_weight + (weights > 0) / np.maximum(
            cells[strata], 1
        ) / np.count_nonzero(cells)
        indices, odds = np.append(indices, part.start + np.arange(len(part_odds))), np.append(odds, part_odds)
        keys = np.append(keys, part_odds / (1 - random.random(len(part_odds))))
        order = np.argsort(-keys)
        # The first row of each class stays, however many classes there are.
        firsts = order[np.unique(_classes(rows, indices[order]), return_index=True)[1]]
        kept = np.union1d(order[:size], firsts)
        kept = kept[keys[kept] > 0]
        indices, odds, keys, threshold = indices[kept], odds[kept], keys[kept], keys[order[:size]].min()
    weights, strata = _weights(rows, indices) * np.maximum(1, threshold / odds), _stratum(rows, indices)
    weights *= totals[strata] / np.bincount(strata, weights)[strata]
    return indices, weights / weights.sum()


def _classes(rows: Rows, part: slice | Array) -> Array:
    if rows.labels is not None and rows.labels.ndim == 1:
        return rows.labels[part].astype(np.intp)
    return np.zeros(len(range(rows.count)[part] if isinstance(part, slice) else part), np.intp)


def _stratum(rows: Rows, part: slice | Array) -> Array:
    classes = _classes(rows, part)
    return classes if rows.groups is None else classes * (int(rows.groups.max()) + 1) + rows.groups[part]


def _weights(rows: Rows, part: slice | Array) -> Array:
    return np.ones(len(_classes(rows, part))) if rows.weights is None else rows.weights[part]


def _strata(rows: Rows, part: slice, weighed: bool) -> Array:
    """The weight in each stratum, or the number of its rows that have any, (strata,)."""
    classes = 1 if rows.labels is None or rows.labels.ndim > 1 else int(rows.labels.max()) + 1
    count = classes * (1 if rows.groups is None else int(rows.groups.max()) + 1)
    weights = _weights(rows, part)
    return np.bincount(_stratum(rows, part), weights if weighed else weights > 0, count)


def merged_copies(sample: Rows) -> Array:
    """New weights, (rows,), in which the first of several copies of a row has the weight of them all.

    Copies have the same values, label and source. Rows of a coarse table are equal by chance, and stay:
    without its equals, a held-out row would meet only the rows like it that have another label.
    """
    weights = sample.shares()
    if sample.layout.storage == "samples":
        return weights
    numbers = (
        np.zeros((sample.count, 0)) if sample.labels is None or sample.labels.ndim == 1 else sample.labels
    )
    keys = np.column_stack([np.unique(_digests(sample.data), return_inverse=True)[1], numbers])
    keys = keys if sample.groups is None else np.column_stack([keys, sample.groups])
    _, firsts, equal, sizes = np.unique(
        keys, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    if not 1 < len(firsts) < sample.count:
        return weights
    classes, equal = _classes(sample, slice(None)), equal.ravel()
    mixed = np.bincount(equal, classes != classes[firsts[equal]]) > 0
    if mixed[sizes > 1].mean() > _AT_ODDS:
        return weights
    if not chunks.is_sparse(sample.data) and _is_coarse(np.hstack([numbers[firsts], sample.data[firsts]])):
        return weights
    copies = ~mixed & (sizes < MOST_REPLICATES)
    totals = np.bincount(equal, weights)
    weights[copies[equal]] = 0
    weights[firsts[copies]] = totals[copies]
    return weights


def _is_coarse(distinct: Array) -> bool:
    """Whether some of these distinct rows would be equal if each column were shuffled by itself."""
    twins = np.full(len(distinct), float(len(distinct)))  # that each row would have
    for column in distinct.T:
        _, values, counts = np.unique(column, return_inverse=True, return_counts=True)
        twins *= (counts[values] - 1) / (len(distinct) - 1)
        if np.minimum(twins, 1).mean() < _BY_CHANCE:
            return False
    return True


def _digests(chunk: Chunk) -> list[bytes]:
    if chunks.is_sparse(chunk):
        spans = (slice(*ends) for ends in pairwise(chunk.indptr))
        texts = (chunk.indices[s].astype(np.int64).tobytes() + chunk.data[s].tobytes() for s in spans)
    else:
        texts = (row.tobytes() for row in chunk)
    return [hashlib.blake2b(text, digest_size=16).digest() for text in texts]


def replicate_radii(squares: Array, most: int, round_off: float) -> Array:
    """For each row of squared distances, the last of the `most` least before a wide gap, or -inf, (rows,)."""
    nearest = np.sort(np.partition(squares, most - 1, axis=1)[:, :most], axis=1)
    gaps = nearest[:, :-1] < _REPLICATE_RATIO * nearest[:, 1:] - round_off
    return np.where(gaps, nearest[:, :-1], -np.inf).max(axis=1)


def merged_replicates(sample: Rows, squares: Array) -> Array:
    """New weights, (rows,), in which one row of each near-identical group has the weight of them all.

    Otherwise a scan would vouch for its twin when it is held out. `squares`, the squared distances between
    the rows, is overwritten. Rows of one group have the same source, and the same or nearly the same answer.
    """
    weights, count, classes = sample.shares(), sample.count, _classes(sample, slice(None))
    if count < 4:
        return weights
    centrality, most = squares @ weights, min(MOST_REPLICATES, count // 2)
    np.fill_diagonal(squares, np.inf)
    round_off = 1e-9 * centrality.mean()
    unequal = squares.min(axis=1) > round_off  # the equal rows that `merged_copies` leaves are no replicates
    for answers in () if sample.labels is None or sample.labels.ndim == 1 else sample.labels.T:
        scale = weights @ centrality / 2 / (weights @ (answers - weights @ answers) ** 2 or 1)
        squares += np.subtract.outer(answers, answers) ** 2 * (scale / sample.labels.shape[1])  # type: ignore[union-attr]
    radii = np.where(unequal, replicate_radii(squares, most, round_off), -np.inf)
    if radii.max() < 0:
        return weights
    from scipy.sparse.csgraph import connected_components  # slow to import

    links = sp.coo_array(squares <= radii[:, None])
    links, strata = sp.coo_array(links.multiply(links.T)), _stratum(sample, slice(None))
    if np.count_nonzero(classes[links.row] != classes[links.col]) > _AT_ODDS * links.nnz:
        return weights
    links.data &= strata[links.row] == strata[links.col]
    links.eliminate_zeros()
    groups = connected_components(links.astype(np.int8), directed=False)[1]
    # A group that is most of its class is a tight class, not replicates.
    alone = 2 * np.bincount(groups)[groups] > np.bincount(classes)[classes]
    groups = np.where(alone, count + np.arange(count), groups)
    order = np.argsort(centrality, kind="stable")
    kept, merged = order[np.unique(groups[order], return_index=True)[1]], np.zeros(count)
    merged[kept] = np.bincount(groups, weights)[groups[kept]]
    return merged
