"""Each batch's moves within the soft clusters that it shares with others, and the map of its spread there.

The clusters and their reward for diversity follow Harmony (Korsunsky et al., 2019). docs/batches.md has the
method. Rows here are centred, of unit mean square length, and sorted by batch. NaN is a missing cell.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from .._columns.steps import HOST
from .._linalg.symmetric import power, transport
from .._operators.ops import Ops
from .._typing import Array, Data

MOST_CLUSTERS = 50
MOST_AXES = 64  # principal axes, along which distances and covariances are taken
_ROWS_A_CLUSTER = 30
_COOLING = 8  # the rounds over which the temperature falls
_ROUNDS = 12  # of clustering, in all
_HOT = 0.1  # the first temperature, over the total variance
_COLD = 1.5  # the last, over the largest variance within clusters; above 2 they would fuse
_DIVERSITY = 1.0  # the strength of the reward for clusters that mix the batches
_FLOOR = 0.05  # of a batch's expected count in a cluster; it bounds how far the reward can draw a row
_LOCAL_PRIOR = 0.4  # the ridge penalty on a move within one cluster, over the expected count
_OFFSET_PRIOR = 0.03  # the ridge penalty on a batch's offset, over the sum of those penalties
_STRAY = 0.2  # of the expected count; fewer rows are mostly the tail of another type
_LIKENESS = 4  # the power of the cosine between two batches' covariances
_REFINEMENTS = 2  # of a row's memberships, starting from its batch's offset
_TINY = 1e-12

Spans: TypeAlias = list[tuple[int, slice]]  # each batch that is there, and its rows


def spans_of(batches: Array) -> Spans:
    """Each batch that is present with the slice of its rows, given ascending batch numbers."""
    present, starts = np.unique(batches, return_index=True)
    edges = pairwise([*starts.tolist(), len(batches)])
    return [(int(batch), slice(*ends)) for batch, ends in zip(present, edges, strict=True)]


@dataclass(frozen=True, eq=False)
class Merge:
    """The fitted map from a row of any batch to the joint embedding."""

    offsets: Array  # (batches, columns)
    moves: Array  # (batches, clusters, columns), with the offsets in them
    centres: Array  # (clusters, columns)
    rewards: Array  # (batches, clusters), as logarithms
    temperature: float
    axes: Array  # (columns, axes), orthonormal
    stretches: Array  # (batches, axes, axes): the transport maps, less the identity

    def __call__(self, values: Data, batches: Array, ops: Ops = HOST) -> Data:
        """The merged rows, (rows, columns), with missing cells filled."""
        xp, spans, row_batches = ops.xp, spans_of(batches), ops.put(batches)
        offsets, moves, centres, rewards, axes, stretches = map(
            ops.constant, (self.offsets, self.moves, self.centres, self.rewards, self.axes, self.stretches)
        )
        missing, projected, rewards = xp.isnan(values), centres @ axes @ axes.T, rewards[row_batches]
        merged = values - offsets[row_batches]
        for _ in range(_REFINEMENTS):
            members = _affinities(merged, missing, projected, self.temperature, rewards, ops)
            members /= members.sum(1)[:, None]
            merged = values - _times_by_batch(members, moves, spans, ops)
        merged = xp.where(missing, members @ centres, merged)
        residuals = merged - _softened(members) @ centres
        return merged + _times_by_batch(residuals @ axes, stretches, spans, ops) @ axes.T


def _affinities(
    rows: Data, missing: Data, centres: Data, temperature: float, rewards: Data, ops: Ops = HOST
) -> Data:
    """Each row's affinity to each cluster, (rows, clusters), scaled to peak at 1 in each row.

    It is exp(reward - squared distance / temperature), over the cells that are not missing.
    """
    squares, gaps = centres * centres / temperature, missing.any()
    logs = (ops.xp.where(missing, 0.0, rows) if gaps else rows) @ (centres.T * (2 / temperature))
    logs -= ops.put(~missing, np.float64) @ squares.T if gaps else squares.sum(1)
    logs += rewards
    logs -= ops.xp.amax(logs, 1)[:, None]
    return ops.xp.exp(logs.clip(-60, None))  # denormal numbers are slow


def _softened(members: Data) -> Data:
    """The memberships at four times the temperature, (rows, clusters).

    There one type's clusters blend, so that its covariance shows.
    """
    members = (members**0.5) ** 0.5  # quicker than one power
    return members / members.sum(1)[:, None]


def _times_by_batch(rows: Data, matrices: Data, spans: Spans, ops: Ops = HOST) -> Data:
    """Each row times its batch's matrix, (rows, the matrices' columns)."""
    out = ops.empty((len(rows), matrices.shape[2]), np.float64)
    for batch, part in spans:
        out[part] = rows[part] @ matrices[batch]
    return out


def fit_merge(
    values: Array, batches: Array, random: np.random.Generator, report: Callable[[int, int], None]
) -> Merge:
    """The merge of a sample that has rows of every batch. `report` gets the rounds done and their number."""
    spans, missing = spans_of(batches), np.isnan(values)
    rows = np.where(missing, 0, values)
    for _, part in spans:
        rows[part] += missing[part] * (rows[part].sum(0) / np.maximum((~missing[part]).sum(0), 1))
    axes = _leading_axes(rows, random)
    first = _plain_offsets(rows @ axes, spans) @ axes.T
    rows -= first[batches]
    centres, spread = _k_means(rows @ axes, random)
    hot = _HOT * (rows @ axes).var(0).sum() + _TINY
    cold = max(_COLD * spread, hot / 100)
    centres, merged, rewards = centres @ axes.T, rows, np.ones((len(spans), len(centres)))
    for done in range(_ROUNDS):
        temperature = cold * max(1, hot / cold) ** max(0, 1 - done / _COOLING)
        members = _affinities(merged, missing, centres @ axes @ axes.T, temperature, 0)
        rewards = _rewards(members, spans, rewards)
        members *= rewards[batches]
        members /= members.sum(1)[:, None]
        counts = np.array([members[part].sum(0) for _, part in spans])
        means = np.array([members[part].T @ rows[part] for _, part in spans]) / counts[..., None]
        expected = _expected(counts)
        offsets, moves = _moves(
            means, counts * counts / (counts + _STRAY * expected), _LOCAL_PRIOR * expected + 1
        )
        centres = np.einsum("bk,bkc->kc", counts / counts.sum(0), means - moves)
        merged = rows - _times_by_batch(members, moves, spans)
        if missing.any():
            change = missing * (members @ centres - merged)
            rows += change
            merged += change
        report(done + 1, _ROUNDS)
    members, rewards = _softened(members), np.log(rewards)
    residuals = merged - members @ centres
    stretches = _stretches(residuals, missing, axes, members, spans)
    # The clusters follow part of a wide batch's spread, which a second round finds.
    merged += _times_by_batch(residuals @ axes, stretches, spans) @ axes.T
    members = _softened(_affinities(merged, missing, centres @ axes @ axes.T, temperature, rewards[batches]))
    rest = _stretches(merged - members @ centres, missing, axes, members, spans)
    stretches += rest + stretches @ rest
    return Merge(first + offsets, first[:, None] + moves, centres, rewards, temperature, axes, stretches)


def _leading_axes(rows: Array, random: np.random.Generator) -> Array:
    """The leading principal axes, (columns, axes), by subspace iteration, or the identity if narrow."""
    if rows.shape[1] <= MOST_AXES:
        return np.eye(rows.shape[1])
    axes = random.standard_normal((rows.shape[1], MOST_AXES))
    for _ in range(4):
        axes = np.linalg.qr(rows.T @ (rows @ axes))[0]
    return axes


def _plain_offsets(rows: Array, spans: Spans) -> Array:
    """The part of each batch's mean that no make-up explains, (batches, axes).

    Clusters cannot see an offset that leaves batches with no overlap. Make-up moves a mean along the
    directions in which rows vary, and changes the covariance, so both discount a difference of means.
    """
    identity, parts = np.eye(rows.shape[1]), [rows[part] for _, part in spans]
    shares = np.array([len(batch_rows) / len(rows) for batch_rows in parts])
    means = np.array([p.mean(0) for p in parts])
    covariances = np.array([np.cov(batch_rows.T, bias=True) + _TINY * identity for batch_rows in parts])
    shapes = covariances.reshape(len(parts), -1)
    shapes = shapes / np.linalg.norm(shapes, axis=1)[:, None]
    likeness = (shapes @ shapes.T) ** _LIKENESS * shares
    between = (shares @ (means - shares @ means) ** 2).mean()
    differences = likeness.sum(1)[:, None] * means - likeness @ means
    total = between * identity + np.tensordot(shares, covariances, 1)
    return between * np.linalg.solve(total, differences.T).T


def _k_means(rows: Array, random: np.random.Generator) -> tuple[Array, float]:
    """Centres from k-means++ seeds, (clusters, axes), and the largest variance about them."""
    count = min(MOST_CLUSTERS, max(2, len(rows) // _ROWS_A_CLUSTER))
    centres, lengths = np.empty((count, rows.shape[1])), HOST.squared_norms(rows)
    nearest = np.full(len(rows), 4 * lengths.max())
    for centre in centres:
        centre[:] = rows[np.argmax(nearest / random.exponential(size=len(rows)))]
        nearest = np.minimum(nearest, lengths - 2 * (rows @ centre) + centre @ centre)
    for _ in range(3):
        clusters = (rows @ centres.T - HOST.squared_norms(centres) / 2).argmax(1)
        clusters = np.unique(clusters, return_inverse=True)[1]
        centres = np.column_stack(
            [np.bincount(clusters, column) / np.bincount(clusters) for column in rows.T]
        )
    residuals = rows - centres[clusters]
    return centres, float(np.linalg.eigvalsh(residuals.T @ residuals)[-1]) / len(rows)


def _expected(counts: Array) -> Array:
    """The counts if all batches had the same make-up, (batches, clusters)."""
    return np.outer(counts.sum(1), counts.sum(0)) / counts.sum()


def _rewards(affinities: Array, spans: Spans, rewards: Array) -> Array:
    """The factors that draw a batch's rows to the clusters that lack them, (batches, clusters).

    These are the damped scalings of Sinkhorn's iteration with a soft marginal.
    """
    for _ in range(4):
        parts = ((affinities[part], rewards[batch]) for batch, part in spans)
        counts = np.array([reward * ((1 / (affinity @ reward)) @ affinity) for affinity, reward in parts])
        lack = (1 + _FLOOR) / (counts / _expected(counts) + _FLOOR)
        rewards = (rewards * lack) ** (_DIVERSITY / (1 + _DIVERSITY))
    return rewards


def _moves(means: Array, counts: Array, priors: Array) -> tuple[Array, Array]:
    """Each batch's offset, (batches, columns), and its whole move in each cluster, shaped as `means`.

    Ridge regression of the means on cluster + batch + both, with `priors` as the last term's penalties.
    A cluster with one batch in it says nothing of the offset, and its rows move by the offset alone.
    """
    trust = counts / (counts + priors)
    weights = trust * priors
    votes = weights / weights.sum(0)
    deviations = means - np.einsum("bk,bkc->kc", votes, means)
    system = np.diag(weights.sum(1) + _OFFSET_PRIOR * priors.sum(1)) - weights @ votes.T
    offsets = np.linalg.solve(system, np.einsum("bk,bkc->bc", weights, deviations))
    local = deviations + votes.T @ offsets - offsets[:, None]
    return offsets, offsets[:, None] + trust[..., None] * local


def _stretches(residuals: Array, missing: Array, axes: Array, members: Array, spans: Spans) -> Array:
    """Each batch's transport map less the identity, (batches, axes, axes).

    The map takes the batch's covariance within clusters to that of all batches in the same clusters.
    """
    identity, totals, rows = np.eye(axes.shape[1]), members.sum(0), residuals @ axes
    pooled = np.array([(rows.T * membership) @ rows for membership in members.T]) / totals[:, None, None]
    # A filled cell has no residual, which must not pass for a narrow batch.
    variances = (residuals**2).sum(0) / np.maximum((~missing).sum(0), 1)
    gaps, stretches = members.T @ missing / totals[:, None], []
    for _, part in spans:
        shares, batch_rows = members[part].mean(0), rows[part]
        target = np.tensordot(shares, pooled, 1) + (axes.T * (variances * (shares @ gaps))) @ axes
        source = batch_rows.T @ batch_rows + (axes.T * (variances * missing[part].sum(0))) @ axes
        target += (1e-6 * np.trace(target) + _TINY) * identity
        source = (source + len(identity) * target) / (len(batch_rows) + len(identity))
        root, noise = power(target, 0.5), 1 / len(batch_rows) - 1 / len(rows)
        stretches.append(transport(power(_denoised(source, root, noise), 0.5), root) - identity)
    return np.array(stretches)


def _denoised(covariance: Array, root: Array, noise: float) -> Array:
    """`covariance`, (axes, axes), less what sampling explains of its difference from `root` squared.

    Whitened, entries of variance `noise` give eigenvalues whose squares average `axes * noise`, and reach
    four times that. A change in all directions wants the first as its cut, and one in a single direction
    the second. This takes the middle.
    """
    whitened = np.linalg.solve(root, np.linalg.solve(root, covariance).T)
    excess, vectors = np.linalg.eigh(whitened - np.eye(len(root)))
    excess = np.sign(excess) * np.sqrt(np.maximum(excess**2 - 2 * len(root) * noise, 0))
    return (root @ vectors * (1 + excess)) @ vectors.T @ root
