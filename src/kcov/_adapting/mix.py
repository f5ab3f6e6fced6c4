"""The target's class mix without labels: two estimates of it, and a test of whether any mix fits."""

import numpy as np
import scipy

from .._columns.mixes import class_sums
from .._linalg.symmetric import power
from .._typing import Array

LEVEL = 0.01  # a p-value up to this counts as a shift, and none is given as lower
_SHRINKAGE = 0.1  # times the mean diagonal, wherever a covariance is inverted
_PRIOR_ROWS = 2  # of the source's mix, so that a few rows cannot empty a class
_DRIFTS = np.geomspace(0.3, 3e5, 40)  # the variances that a drift may have, in units of sampling noise
_MIX_CHANGES = np.array([0.01, 0.5])  # the variances that a change of mix may have, in units of one draw's


def softmax(logits: Array) -> Array:
    """The probabilities, in the shape of the logits, whose last axis holds the classes."""
    return scipy.special.softmax(logits, axis=-1)


def total_variation(first: Array, second: Array) -> float:
    """The share of the rows that would have to change class to turn one mix into the other."""
    return float(np.abs(first - second).sum() / 2)


def shrunk(covariance: Array) -> Array:
    """The covariance with a ridge on its diagonal, so that it can be inverted."""
    return covariance + (_SHRINKAGE * covariance.trace() / len(covariance) + 1e-9) * np.eye(len(covariance))


def with_prior_rows(mix: Array, shares: Array, prior: Array) -> Array:
    """The mix of rows that have these weights, after a few rows of the `prior` join them, (classes,)."""
    extra = _PRIOR_ROWS * (shares @ shares)
    return (mix + extra * prior) / (1 + extra)


def likeliest_mix(logits: Array, shares: Array, prior: Array) -> Array:
    """The target's class mix, (classes,), by EM on logits that hold no prior (Saerens et al., 2002)."""
    likelihoods, mix = softmax(logits) + 1e-30, prior
    for _ in range(30):
        mix = with_prior_rows(mix * ((shares / (likelihoods @ mix)) @ likelihoods), shares, prior)
    return mix


def mix_test(logits: Array, shares: Array, prior: Array, rows: float) -> float:
    """The p-value of the prior against the likeliest mix, by their likelihood ratio over so many rows."""
    chances = softmax(logits) + 1e-30
    gain = shares @ np.log(chances @ likeliest_mix(logits, shares, prior) / (chances @ prior))
    return float(scipy.special.chdtrc(max(1, len(prior) - 1), 2 * rows * max(float(gain), 0)))


def mix_beside_drift(
    source: Array, labels: Array, shares: Array, target: Array, target_shares: Array
) -> Array:
    """The posterior mean mix, (classes,), if the gap between the domains is a change of mix plus a drift.

    `source` and `target` are coordinates, with the row weights `shares` and `target_shares`. The gap's part
    across the class means shows how large the drift is. Estimating mix and drift in turn would collapse.
    """
    prior, centre = np.bincount(labels, shares), shares @ source
    if not source.shape[1]:
        return prior
    means = class_sums(labels, shares / prior[labels]) @ (source - centre)
    within, draw = source - centre - means[labels], np.diag(prior) - np.outer(prior, prior)
    whitening = power(shrunk((within.T * shares) @ within), -0.5)
    between, axes = np.linalg.eigh(whitening @ means.T @ draw @ means @ whitening)
    means, gap = means @ whitening @ axes, (target_shares @ target - centre) @ whitening @ axes
    noise = shares @ shares + target_shares @ target_shares
    drifts, changes = noise * _DRIFTS[:, None, None], noise + _MIX_CHANGES[:, None]
    variances = drifts + changes * np.maximum(between, 0)
    posterior = scipy.special.softmax(-0.5 * (np.log(variances) + gap**2 / variances).sum(axis=2))[:, :, None]
    mix = prior + draw @ means @ (gap * (posterior * changes / variances).sum(axis=(0, 1)))
    return with_prior_rows(mix.clip(0) / mix.clip(0).sum(), target_shares, prior)


def nearest_mixture(gram: Array, cross: Array) -> Array:
    """The mix m, (classes,), that minimises m' gram m - 2 m' cross, with m >= 0 and sum 1."""
    count, size = len(gram), gram.trace() / len(gram)
    if size < 1e-280:
        return np.full(count, 1 / count)
    values, vectors = np.linalg.eigh(gram / size)
    roots = np.sqrt(np.maximum(values, 0) + 1e-9)
    system = np.vstack([(vectors * roots).T, np.full(count, 1e3)])  # the heavy last row holds the sum at 1
    mix = scipy.optimize.nnls(system, np.append(vectors.T @ cross / size / roots, 1e3), maxiter=100 * count)[
        0
    ]
    return mix / mix.sum() if mix.any() else np.full(count, 1 / count)


def mixture_test(gram: Array, groups: Array, weights: Array) -> tuple[float, Array]:
    """The p-value of "the target is a mixture of the classes", and two moments' misfits over noise, (2,).

    `groups` holds the source rows' classes, and then one more number for the target's rows. A misfit is a
    squared MMD, whose noise is taken as a scaled chi-squared of the same mean and variance.
    """
    within, counts = weights / np.bincount(groups, weights)[groups], np.bincount(groups)
    averaging = class_sums(groups, within).toarray()
    # A lone row has no spread about its group's mean, so it takes its deviation from the pooled one.
    membership = (groups[:, None] == np.arange(len(counts))) * (counts > 1)
    freedom = np.maximum(1 / np.bincount(groups, within**2) - 1, 1)
    pvalues, ratios, contrasts = [], [], []
    for _ in range(2):
        means = gram.mean(axis=0)
        gram -= means
        gram -= (means - means.mean())[:, None]
        gram = (gram / (gram.diagonal().max() or 1)).astype(np.float32, copy=False)  # enough, once centred
        with_means = gram @ averaging.T.astype(np.float32)
        products = averaging @ with_means
        # Each moment has its own mixture, or the first's error in a rare class would count as a misfit.
        cross = products[-1, :-1]
        nearest = nearest_mixture(products[:-1, :-1] - cross - cross[:, None] + products[-1, -1], 0 * cross)
        contrasts.append(np.append(-nearest, 1))
        half = with_means - membership @ products / 2
        deviations = (
            np.hstack([membership, half], dtype=np.float32)
            @ np.hstack([half, membership], dtype=np.float32).T
        )
        np.subtract(gram, deviations, out=deviations)
        spreads, squares = deviations.diagonal().copy(), np.square(deviations, out=deviations)
        observed = (within * contrasts[-1][groups]) ** 2 * (1 + 1 / freedom)[groups]
        # A few rows often understate their own spread, so the noise of typical rows is tried as well.
        sizes = np.array([observed, np.full(len(gram), observed.mean())])
        noises, halved_variances = (
            sizes @ spreads + 1e-12,
            ((sizes.astype(np.float32) @ squares) * sizes).sum(axis=1) + 1e-24,
        )
        misfit = max(contrasts[-1] @ products @ contrasts[-1], 0)
        scales = halved_variances / noises
        pvalues.append(scipy.special.chdtrc(noises / scales, misfit / scales).max())
        ratios.append(max(contrasts[0] @ products @ contrasts[0], 0) / noises[0])
        gram *= gram  # the kernel of the second moments
    return float(np.clip(2 * min(pvalues), LEVEL, 1)), np.array(ratios)
