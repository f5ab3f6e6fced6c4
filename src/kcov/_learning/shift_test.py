"""Is the target a mixture of the source's classes? Judged on one small Gram matrix of both domains."""

from dataclasses import dataclass

import numpy as np

from .._typing import Array
from .class_mix import nearest_mixture
from .discriminant import summing

LEVEL = 0.01
_DRAWS = 199


@dataclass(frozen=True, eq=False)
class Means:
    """Of each class and, last, of the target, in feature space."""

    products: Array  # between them, less what sampling noise adds
    noise: Array
    lengths: Array  # the mean of k(x, x) in each

    @staticmethod
    def of(gram: Array, groups: Array, within: Array) -> "Means":
        """`within` is each row's share of its group."""
        averaging = summing(groups, within, groups[-1] + 1)
        products, lengths = averaging @ (averaging @ gram).T, averaging @ gram.diagonal()
        noise = (lengths - products.diagonal()) / _freedom(groups, within)
        return Means(products - np.diag(noise), noise, lengths)

    def nearest_mixture(self) -> Array:
        """The noise counts here, or the mixture would lean on the classes with the fewest rows."""
        cross = self.products[-1, :-1]
        gaps = self.products[:-1, :-1] + np.diag(self.noise[:-1]) - cross - cross[:, None]
        gaps += self.products[-1, -1] + self.noise[-1]
        return nearest_mixture(gaps, np.zeros(len(gaps)))

    def misfit(self, mix: Array) -> float:
        """The squared distance from the target's mean to that of a mixture."""
        contrast = np.append(-mix, 1)
        return max(0.0, float(contrast @ self.products @ contrast))

    def variance(self, mix: Array | None = None) -> float:
        """Of a mixture, or of the target."""
        shares = np.arange(len(self.lengths)) == len(self.lengths) - 1 if mix is None else np.append(mix, 0)
        return max(1e-300, float(shares @ self.lengths - shares @ self.products @ shares))

    def between_classes(self, mix: Array) -> float:
        classes = self.products[:-1, :-1]
        return max(1e-300, float(mix @ classes.diagonal() - mix @ classes @ mix))


def within_groups(groups: Array, weights: Array) -> Array:
    return weights / np.bincount(groups, weights)[groups]


def _freedom(groups: Array, within: Array) -> Array:
    return np.maximum(1 / np.bincount(groups, within**2) - 1, 1)


def judged_shift(
    gram: Array, groups: Array, weights: Array, random: np.random.Generator, mix: Array | None = None
) -> tuple[float, Array]:
    """A p-value, and the misfit in the first and in the second moments over what sampling noise gives.

    `groups` holds the source rows' classes, and then one more number for the target's. Overwrites `gram`.
    With a `mix`, no other mixture will do.
    """
    within, counts = within_groups(groups, weights), np.bincount(groups)
    averaging, freedom = summing(groups, within, len(counts)), _freedom(groups, within)
    # A wild bootstrap flips each row's deviation from its group's mean, or a lone row's from the pooled one.
    flips = random.choice([-1.0, 1.0], (len(gram), _DRAWS))
    pvalues, ratios, contrasts = [], [], []
    for _ in range(2):
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1)[:, None]
        # Each moment has its own mixture, or the first's error in a rare class would count as a misfit.
        nearest = Means.of(gram, groups, within).nearest_mixture() if mix is None else mix
        contrast = within * np.append(-nearest, 1)[groups]
        misfit, round_off = contrast @ gram @ contrast, 1e-12 * gram.trace() / len(gram) + 1e-300
        contrasts.append(contrast)
        own = contrast * np.sqrt(1 + 1 / freedom)[groups]
        # A few rows often understate their own spread, so the noise of typical rows is tried as well.
        typical = np.full(len(gram), np.sqrt(contrast @ contrast / max(1, len(gram) - len(counts))))
        noises = []
        for sizes in (own, typical):
            draws = flips * sizes[:, None]
            sums = summing(groups, np.ones(len(gram)), len(counts)) @ draws
            draws -= averaging.T @ (sums * (counts > 1)[:, None])
            noises.append(np.einsum("ij,ij->j", draws, gram @ draws))
        as_large = max(np.count_nonzero(noise >= misfit - round_off) for noise in noises)
        pvalues.append((1 + as_large) / (1 + _DRAWS))
        ratios.append(max(contrasts[0] @ gram @ contrasts[0], 0) / max(noises[0].mean(), round_off))
        gram /= gram.diagonal().max() or 1
        gram **= 2  # the kernel of the second moments
    return min(1.0, 2 * float(min(pvalues))), np.array(ratios)
