"""Each batch's moves within the soft clusters that it shares with others, and the map of its spread there.

The clusters and their reward for diversity follow Harmony (Korsunsky et al., 2019). docs/batches.md has the
method. Rows here are centred and of unit mean square length. NaN is a missing cell. A key is one way of
dividing the rows into batches, such as by donor or by day.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from .._columns.clusters import k_means, leading_axes
from .._linalg.symmetric import power, transport
from .._operators.ops import HOST, Ops
from .._runtime.records import stored_as
from .._typing import Array, Data

MOST_CLUSTERS = 50
MOST_AXES = 64  # principal axes, along which distances and covariances are taken
_ROWS_A_CLUSTER = 30
_COOLING = 5  # the rounds over which the temperature falls
_CLUSTER_ROUNDS = 8  # of clustering, in all
_HOT = 0.05  # the first temperature, over the total variance
_COLD = 1.1  # the last, over the largest variance within clusters; above 2 they would fuse
_SOFTER = 8  # times that temperature: there one type's clusters blend, so that its covariance shows
_MOMENTUM = 0.8  # of the offsets: clusters follow a batch that is off, so each round finds only a part
_DIVERSITY = 1.0  # the strength of the reward for clusters that mix the batches
_FLOOR = 0.05  # of a batch's expected count in a cluster; it bounds how far the reward can draw a row
_LOCAL_PRIOR = 0.4  # the ridge penalty on a move within one cluster, over the expected count
_OFFSET_PRIOR = 0.03  # the ridge penalty on a batch's offset, over the sum of those penalties
_STRAY_COUNT = 0.2  # of the expected count; fewer rows are mostly the tail of another type
_LIKENESS = 4  # the power of the cosine between two batches' covariances
_MIX_REACH = 1.5  # how far make-up can put two batches' means apart, over a batch's root mean square radius
_CHANCE = 0.7  # of the squared size of the moves: if random batches show as much, none is real
_CHANCE_ERRORS = 1.6  # the standard errors within which offsets are all chance
_FADING_POWER = 3  # the power by which moves and offsets fade as they near those limits
_DIVISOR_FLOOR = 1e-12
_BLOCK = (30, 64)  # the fewest and the most rows among which a nearest neighbour shows a batch's scale
_LEAST_GAIN = 0.15  # as a logarithm; a smaller one is left to the covariances

Parts: TypeAlias = list[tuple[int, Data]]  # each batch that is there, and a slice or the indices of its rows


def parts_of(batches: Array, ops: Ops = HOST) -> Parts:
    """Each batch that is present, with its rows."""
    if (batches == batches[0]).all():
        return [(int(batches[0]), slice(None))]
    order = np.argsort(batches, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(batches[order])) + 1)
    return [
        (int(batches[own[0]]), slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else ops.put(own))
        for own in groups
    ]


@stored_as("BatchEffects")
@dataclass(frozen=True, eq=False)
class Effects:
    """What is taken out of each batch of one key."""

    gains: Array  # (batches,), by which the rows are multiplied first
    offsets: Array  # (batches, columns)
    moves: Array  # (batches, clusters, columns), with the offsets in them
    rewards: Array  # (batches, clusters), as logarithms
    stretches: Array  # (batches, axes, axes): the transport maps, less the identity

    def is_valid(self) -> bool:
        count, clusters, width = self.moves.shape
        shapes = self.gains.shape, self.offsets.shape, self.rewards.shape, self.stretches.shape[:1]
        return shapes == ((count,), (count, width), (count, clusters), (count,))


@stored_as("Merge")
@dataclass(frozen=True, eq=False)
class Merge:
    """The fitted map from a row of any batch to the joint embedding."""

    keys: tuple[Effects, ...]
    centres: Array  # (clusters, columns)
    temperature: float
    axes: Array  # (columns, axes), orthonormal

    def __call__(self, values: Data, batches: Array, ops: Ops = HOST) -> Data:
        """The merged rows, (rows, columns), with missing cells filled. `batches` is (keys, rows)."""
        xp, centres, axes = ops.xp, ops.constant(self.centres), ops.constant(self.axes)
        keys = [(key, ops.put(own), parts_of(own, ops)) for key, own in zip(self.keys, batches, strict=True)]
        for key, own, _ in keys:
            values = values * ops.constant(key.gains)[own][:, None]
        missing, projected = xp.isnan(values), centres @ axes @ axes.T
        rewards = _total([ops.constant(key.rewards)[own] / _SOFTER for key, own, _ in keys])
        merged = values - _total([ops.constant(key.offsets)[own] for key, own, _ in keys])
        soft = _affinities(merged, missing, projected, _SOFTER * self.temperature, rewards, ops)
        members = soft**2
        members *= members
        members *= members  # the power _SOFTER, for less than a second exponential
        members /= members.sum(1)[:, None]
        moves = [_times_by_batch(members, ops.constant(key.moves), parts, ops) for key, _, parts in keys]
        merged = values - _total(moves)
        if missing.any():
            merged = xp.where(missing, members @ centres, merged)
        residuals = (merged - soft @ centres / soft.sum(1)[:, None]) @ axes
        stretched = [
            _times_by_batch(residuals, ops.constant(key.stretches), own, ops) for key, _, own in keys
        ]
        return merged + _total(stretched) @ axes.T

    def onto(self, key: int, batch: int) -> "Merge":
        """The merge that leaves one batch where it is, and takes the key's others there."""
        own, identity = self.keys[key], np.eye(self.axes.shape[1])
        gain, stretches = (
            own.gains[batch],
            (identity + own.stretches) @ np.linalg.inv(identity + own.stretches[batch]),
        )
        keys = [replace(other, offsets=other.offsets / gain, moves=other.moves / gain) for other in self.keys]
        offsets, moves = keys[key].offsets, keys[key].moves
        keys[key] = Effects(
            own.gains / gain,
            offsets - offsets[batch],
            moves - moves[batch],
            own.rewards,
            stretches - identity,
        )
        return Merge(tuple(keys), self.centres / gain + moves[batch], self.temperature / gain**2, self.axes)

    def is_valid(self) -> bool:
        width, count = self.axes.shape
        shaped = all(
            (key.moves.shape[1:], key.stretches.shape[1:]) == (self.centres.shape, (count, count))
            for key in self.keys
        )
        return shaped and len(self.keys) > 0 and self.centres.shape[1] == width and self.temperature > 0


def _total(terms: Sequence[Data]) -> Data:
    return sum(terms[1:], terms[0])


def _affinities(
    rows: Data, missing: Data, centres: Data, temperature: float, rewards: Data, ops: Ops = HOST
) -> Data:
    """Each row's affinity to each cluster, (rows, clusters), scaled to peak at 1 in each row.

    It is exp(reward - squared distance / temperature), over the cells that are not missing.
    """
    squares, gaps = centres * centres / temperature, missing.any()
    logs = (ops.xp.where(missing, 0.0, rows) if gaps else rows) @ (centres.T * (2 / temperature))
    logs -= ops.put(~missing, np.float64) @ squares.T if gaps else squares.sum(1)
    if rewards is not None:
        logs += rewards
    logs -= ops.xp.amax(logs, 1)[:, None]
    return ops.xp.exp(ops.xp.clip(logs, -60, None, out=logs), out=logs)  # denormal numbers are slow


def _times_by_batch(rows: Data, matrices: Data, parts: Parts, ops: Ops = HOST) -> Data:
    """Each row times its batch's matrix, (rows, the matrices' columns)."""
    out = ops.empty((len(rows), matrices.shape[2]), np.float64)
    for batch, part in parts:
        out[part] = rows[part] @ matrices[batch]
    return out


def fit_merge(
    values: Array,
    batches: Array,
    covariates: Array,
    random: np.random.Generator,
    report: Callable[[int, int], None],
) -> Merge:
    """The merge of a sample with rows of every batch, (keys, rows). `report` gets the rounds done, of all.

    The `covariates`, (rows, k), are taken out while the batches' effects are fitted. Clusters and stretches
    are blind to the directions in which they act, so the map leaves their effects, and needs none of them.
    """
    keys, missing = [parts_of(own) for own in batches], np.isnan(values)
    rows, gains = np.where(missing, 0, values), []
    for _, part in keys[0] if missing.any() else ():
        rows[part] += missing[part] * (rows[part].sum(0) / np.maximum((~missing[part]).sum(0), 1))
    for parts, own in zip(keys, batches, strict=True):
        gains.append(_gains(rows, parts, random))
        rows *= gains[-1][own, None]
    slopes = _slopes(rows, missing, batches, covariates)
    rows -= covariates @ slopes
    axes, first = _axes(rows, slopes, random), []
    for parts, own in zip(keys, batches, strict=True):
        first.append(_plain_offsets(rows @ axes, parts) @ axes.T)
        rows -= first[-1][own]
    merge, merged = _clustered(rows, missing, batches, axes, random, report)
    effects = _stretched(merge, merged, missing, batches).keys
    whole = []
    for key, gain, plain, own in zip(effects, gains, first, batches, strict=True):
        offsets = key.offsets + plain
        offsets *= _real_share(offsets, np.bincount(own), merged)
        moves = key.moves + (offsets - key.offsets)[:, None]
        whole.append(replace(key, gains=gain, offsets=offsets, moves=moves))
    return replace(merge, keys=tuple(whole))


def _real_share(offsets: Array, sizes: Array, merged: Array) -> float:
    """How much of the offsets to take out: none if batches drawn at random would have as much."""
    if merged.shape[1] <= min(MOST_AXES, len(merged) / 4):
        whitened = offsets @ power(
            merged.T @ merged / len(merged) + _DIVISOR_FLOOR * np.eye(merged.shape[1]), -0.5
        )
    else:
        whitened = offsets / (merged.std(0) + _DIVISOR_FLOOR)
    freedom = (len(sizes) - 1) * np.count_nonzero(merged.std(0) > _DIVISOR_FLOOR)
    excess = max(sizes @ HOST.squared_norms(whitened) - freedom, _DIVISOR_FLOOR)  # chi-squared, less its mean
    return float(1 - min(1, _CHANCE_ERRORS * np.sqrt(2 * freedom) / excess) ** _FADING_POWER)


def _gains(rows: Array, parts: Parts, random: np.random.Generator) -> Array:
    """The factor that gives each batch the scale of the others, (batches,).

    Make-up changes a batch's whole spread, and noise the distance to a nearest neighbour. A gain changes
    both, so it is the smaller of the two changes.
    """
    sizes = np.array([len(rows[part]) for _, part in parts])
    large, scales, gains = np.flatnonzero(sizes >= _BLOCK[0]), [], np.ones(len(parts))
    block = sizes[large].min(initial=_BLOCK[1])
    for batch in large:
        own = rows[parts[batch][1]]
        own = own - own.mean(0)
        blocks = own[random.choice(len(own), (min(4, len(own) // block), block), replace=False)]
        lengths = (blocks**2).sum(2)
        squares = lengths[:, None] + lengths[..., None] - 2 * blocks @ blocks.transpose(0, 2, 1)
        nearest = (squares + np.diag(np.full(block, np.inf))).min(2)
        scales.append((np.median(HOST.squared_norms(own)), np.median(nearest)))
    if len(large) > 1 and np.min(scales) > _DIVISOR_FLOOR:
        logs = np.log(scales) / 2
        logs -= np.average(logs, 0, sizes[large])
        # With few columns, fewer types also crowd the rows.
        crowding = min(0.5, 1 / rows.shape[1])
        logs[:, 1] = (logs[:, 1] - crowding * logs[:, 0]) / (1 - crowding)
        shared = np.median(np.column_stack([logs, 0 * large]), axis=1)
        gains[large] = np.exp(-shared) if np.ptp(shared) > 2 * _LEAST_GAIN else 1
    return gains


def _slopes(rows: Array, missing: Array, batches: Array, covariates: Array) -> Array:
    """The covariates' coefficients in a regression beside the batches, (k, columns). It fills `rows` anew.

    Only the batches' terms have a penalty, so what either could explain goes to the covariates, and stays.
    """
    if not (count := covariates.shape[1]):
        return rows[:0]
    marks = (sp.csr_array((np.ones(len(own)), (np.arange(len(own)), own))) for own in batches)
    design = sp.hstack([sp.csr_array(covariates), *marks], "csr")
    gram = (design.T @ design).toarray()
    inverse = np.linalg.inv(gram + np.diag(np.where(np.arange(len(gram)) < count, 1e-7, 1e-3)))
    for _ in range(4 if missing.any() else 1):
        terms = inverse @ (design.T @ rows)
        np.copyto(rows, design @ terms, where=missing)
    return terms[:count]


def _axes(rows: Array, slopes: Array, random: np.random.Generator) -> Array:
    """The leading axes that are orthogonal to the slopes, (columns, axes), or a zero one if there is none."""
    axes = leading_axes(rows, MOST_AXES, random)
    if len(slopes):
        _, values, directions = np.linalg.svd(slopes @ axes)
        axes = axes @ directions[np.count_nonzero(values > 1e-6 * values[0]) :].T
    return axes if axes.size else np.zeros((len(axes), 1))


def _clustered(
    rows: Array,
    missing: Array,
    batches: Array,
    axes: Array,
    random: np.random.Generator,
    report: Callable[[int, int], None],
) -> tuple[Merge, Array]:
    """The merge without gains and stretches, and the merged rows.

    Each round fits the keys in turn, to what the others leave. That converges to their joint regression.
    """
    keys, points = [parts_of(own) for own in batches], rows @ axes
    labels, centres = k_means(points, min(MOST_CLUSTERS, max(2, len(rows) // _ROWS_A_CLUSTER)), random)
    within, hot = points - centres[labels], _HOT * points.var(0).sum() + _DIVISOR_FLOOR
    cold = max(_COLD * np.linalg.eigvalsh(within.T @ within)[-1] / len(rows), hot / 100)
    centres, merged, gaps = centres @ axes.T, rows, missing.any()
    rewards = [np.ones((len(parts), len(centres))) for parts in keys]
    fitted = dict[int, tuple[Array, Array]]()
    for done in range(_CLUSTER_ROUNDS):
        temperature = cold * max(1, hot / cold) ** max(0, 1 - done / _COOLING)
        members = _affinities(merged, missing, centres @ axes @ axes.T, temperature, None)
        for key, parts in enumerate(keys):
            rewards[key] = _rewards(members, parts, rewards[key])
            for batch, part in parts:
                members[part] *= rewards[key][batch]
        members /= members.sum(1)[:, None]
        last, earlier = done == _CLUSTER_ROUNDS - 1, dict(fitted)
        taken = {key: _times_by_batch(members, fitted[key][1], keys[key]) for key in fitted if key}
        for key, parts in enumerate(keys):
            left = rows - sum(moves for other, moves in taken.items() if other != key)
            chance = parts_of(random.permutation(batches[key])) if last else None
            offsets, moves, centres = _regressed(left, members, parts, chance)
            fitted[key], taken[key] = (offsets, moves), _times_by_batch(members, moves, parts)
            merged = left - taken[key]
        if gaps:
            change = missing * (members @ centres - merged)
            rows += change
            merged += change
        for key in () if last else earlier:
            merged -= (_MOMENTUM * (fitted[key][0] - earlier[key][0]))[batches[key]]
        report(done + 1, _CLUSTER_ROUNDS)
    effects = (
        Effects(np.ones(len(own)), *fitted[key], np.log(own), np.zeros((len(own), *2 * axes.shape[1:])))
        for key, own in enumerate(rewards)
    )
    return Merge(tuple(effects), centres, float(temperature), axes), merged


def _regressed(rows: Array, members: Array, parts: Parts, chance: Parts | None) -> tuple[Array, Array, Array]:
    """The `_moves` of one key's batches, and the clusters' centres without them.

    The moves within clusters fade as their size nears that of batches drawn by `chance`.
    """

    def fit(parts: Parts) -> tuple[Array, Array, Array, Array]:
        counts = np.array([members[part].sum(0) for _, part in parts])
        means = np.array([members[part].T @ rows[part] for _, part in parts]) / counts[..., None]
        expected = _expected(counts)
        trusted, priors = counts * counts / (counts + _STRAY_COUNT * expected), _LOCAL_PRIOR * expected + 1
        return counts, means, *_moves(means, trusted, priors)

    def size(counts: Array, _: Array, offsets: Array, moves: Array) -> float:
        return float(np.vdot(counts, ((moves - offsets[:, None]) ** 2).sum(2)))

    counts, means, offsets, moves = found = fit(parts)
    if chance is not None:
        noise = size(*fit(chance)) / (_CHANCE * size(*found) + _DIVISOR_FLOOR)
        moves -= (moves - offsets[:, None]) * min(1, noise) ** _FADING_POWER
    return offsets, moves, np.einsum("bk,bkc->kc", counts / counts.sum(0), means - moves)


def _stretched(merge: Merge, merged: Array, missing: Array, batches: Array) -> Merge:
    """The merge with its stretches. It overwrites the `merged` rows."""
    keys, centres, axes = list(merge.keys), merge.centres, merge.axes
    projected = centres @ axes @ axes.T
    rewards = _total([key.rewards[own] for key, own in zip(keys, batches, strict=True)])
    # The clusters follow part of a wide batch's spread, which further rounds find.
    for _ in range(3):
        members = _affinities(merged, missing, projected, _SOFTER * merge.temperature, rewards / _SOFTER)
        members /= members.sum(1)[:, None]
        for index, parts in enumerate(map(parts_of, batches)):
            residuals, so_far = merged - members @ centres, keys[index].stretches
            stretches = _stretches(residuals, missing, axes, members, parts)
            merged += _times_by_batch(residuals @ axes, stretches, parts) @ axes.T
            keys[index] = replace(keys[index], stretches=so_far + stretches + so_far @ stretches)
    return replace(merge, keys=tuple(keys))


def _plain_offsets(rows: Array, parts: Parts) -> Array:
    """The part of each batch's mean that no make-up explains, (batches, axes).

    Clusters cannot see an offset that leaves batches with no overlap. Make-up moves a mean along the
    directions in which rows vary, and changes the covariance, so both discount a difference of means.
    """
    identity, groups = np.eye(rows.shape[1]), [rows[part] for _, part in parts]
    shares = np.array([len(batch_rows) / len(rows) for batch_rows in groups])
    means = np.array([batch_rows.mean(0) for batch_rows in groups])
    covariances = np.array(
        [np.cov(batch_rows.T, bias=True) + _DIVISOR_FLOOR * identity for batch_rows in groups]
    )
    shapes = covariances.reshape(len(parts), -1)
    norms = np.linalg.norm(shapes, axis=1)
    # With few rows for their columns, even equal covariances look unlike.
    noise = (np.trace(covariances, axis1=1, axis2=2) / norms) ** 2 / (shares * len(rows) - 1)
    cosines = shapes @ shapes.T / np.outer(norms, norms) + np.add.outer(noise, noise) / 2
    likeness = np.minimum(cosines, 1) ** _LIKENESS * shares
    between = (shares @ (means - shares @ means) ** 2).mean()
    within = np.tensordot(shares, covariances, 1)
    # Types lie only so far apart, so the rest of a greater distance is an offset, however unlike the batches.
    distances = np.linalg.norm(means[:, None] - means, axis=2) + _DIVISOR_FLOOR
    likeness = np.maximum(likeness, shares * (1 - _MIX_REACH**2 * np.trace(within) / distances**2))
    differences = likeness.sum(1)[:, None] * means - likeness @ means
    total = between * identity + within
    return between * np.linalg.solve(total, differences.T).T


def _expected(counts: Array) -> Array:
    """The counts if all batches had the same make-up, (batches, clusters)."""
    return np.outer(counts.sum(1), counts.sum(0)) / counts.sum()


def _rewards(affinities: Array, parts: Parts, rewards: Array) -> Array:
    """The factors that draw a batch's rows to the clusters that lack them, (batches, clusters).

    These are the damped scalings of Sinkhorn's iteration with a soft marginal.
    """
    for _ in range(4):
        groups = ((affinities[part], rewards[batch]) for batch, part in parts)
        counts = np.array([reward * ((1 / (affinity @ reward)) @ affinity) for affinity, reward in groups])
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


def _stretches(residuals: Array, missing: Array, axes: Array, members: Array, parts: Parts) -> Array:
    """Each batch's transport map less the identity, (batches, axes, axes).

    The map takes the batch's covariance within clusters to that of all batches in the same clusters.
    """
    identity, totals, rows = np.eye(axes.shape[1]), members.sum(0), residuals @ axes
    mixes = np.array([members[part].mean(0) for _, part in parts])
    if len(parts) < len(totals):  # the same sums, in the cheaper order
        targets = np.array([(rows.T * weights) @ rows for weights in mixes / totals @ members.T])
    else:
        targets = np.tensordot(mixes / totals, [(rows.T * weights) @ rows for weights in members.T], 1)
    # A filled cell has no residual, which must not pass for a narrow batch.
    variances = (residuals**2).sum(0) / np.maximum((~missing).sum(0), 1)
    # Heavy tails make a covariance noisier than normal rows would.
    lengths = HOST.squared_norms(rows @ power(rows.T @ rows / len(rows) + _DIVISOR_FLOOR * identity, -0.5))
    tails = max(1, np.mean(lengths**2) / (len(identity) * (len(identity) + 2)))
    gaps, stretches = members.T @ missing / totals[:, None], []
    for (_, part), shares, within in zip(parts, mixes, targets, strict=True):
        batch_rows, target = rows[part], within + (axes.T * (variances * (shares @ gaps))) @ axes
        source = batch_rows.T @ batch_rows + (axes.T * (variances * missing[part].sum(0))) @ axes
        target += (1e-6 * np.trace(target) + _DIVISOR_FLOOR) * identity
        source = (source + len(identity) * target) / (len(batch_rows) + len(identity))
        root, noise = power(target, 0.5), tails * (1 / len(batch_rows) - 1 / len(rows))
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
