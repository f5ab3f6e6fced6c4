"""Is the target a mixture of the source's classes? A test on one small kernel matrix of both domains."""

import numpy as np

from .._typing import Array, Data
from .corrections import class_sums
from .priors import nearest_mixture

LEVEL = 0.01  # a p-value up to this counts as a shift
_DRAWS = 199  # of the wild bootstrap


def _nearest_mixture(gram: Array, averaging: Data) -> Array:
    """The mix of the classes, (classes,), whose mean in feature space is nearest to the target's."""
    products = averaging @ (averaging @ gram).T
    cross = products[-1, :-1]
    return nearest_mixture(
        products[:-1, :-1] - cross - cross[:, None] + products[-1, -1], np.zeros(len(cross))
    )


def mixture_test(
    gram: Array, groups: Array, weights: Array, random: np.random.Generator
) -> tuple[float, Array]:
    """A p-value, and the misfit of the first and second moments over their sampling noise, (2,).

    `groups` holds the source rows' classes, and then one more number for the target's. Overwrites `gram`.
    """
    within, counts = weights / np.bincount(groups, weights)[groups], np.bincount(groups)
    averaging = class_sums(groups, within, len(counts))
    freedom = np.maximum(1 / np.bincount(groups, within**2) - 1, 1)
    # A wild bootstrap flips each row's deviation from its group's mean, or a lone row's from the pooled one.
    flips = random.choice([-1.0, 1.0], (len(gram), _DRAWS))
    pvalues, ratios, contrasts = [], [], []
    for _ in range(2):
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1)[:, None]
        # Each moment has its own mixture, or the first's error in a rare class would count as a misfit.
        nearest = _nearest_mixture(gram, averaging)
        contrast = within * np.append(-nearest, 1)[groups]
        misfit, round_off = contrast @ gram @ contrast, 1e-12 * gram.trace() / len(gram) + 1e-300
        contrasts.append(contrast)
        observed = contrast * np.sqrt(1 + 1 / freedom)[groups]
        # A few rows often understate their own spread, so the noise of typical rows is tried as well.
        typical = np.full(len(gram), np.sqrt(contrast @ contrast / max(1, len(gram) - len(counts))))
        noises, single = [], (gram / (gram.diagonal().max() or 1)).astype(np.float32)  # enough for the draws
        for sizes in (observed, typical):
            draws = flips * sizes[:, None]
            sums = class_sums(groups, np.ones(len(gram)), len(counts)) @ draws
            draws -= averaging.T @ (sums * (counts > 1)[:, None])
            noises.append(
                np.einsum("ij,ij->j", draws, single @ draws.astype(np.float32)) * gram.diagonal().max()
            )
        as_large = max(np.count_nonzero(noise >= misfit - round_off) for noise in noises)
        pvalues.append((1 + as_large) / (1 + _DRAWS))
        ratios.append(max(contrasts[0] @ gram @ contrasts[0], 0) / max(noises[0].mean(), round_off))
        gram /= gram.diagonal().max() or 1
        gram **= 2  # the kernel of the second moments
    return min(1.0, 2 * float(min(pvalues))), np.array(ratios)
