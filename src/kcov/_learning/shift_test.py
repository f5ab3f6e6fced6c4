"""A trial on one small Gram matrix of both domains, which decides whether to align."""

from dataclasses import dataclass

import numpy as np

from .._rows.labels import indicators
from .._typing import Array
from .class_mix import agreed_mix, mix_by_likelihood, nearest_mixture
from .discriminant import RIDGE, fitted_slope, softmax

PILOT_ROWS = 500
LEVEL = 0.01
_DRAWS = 199
_MARGIN_KEPT = 0.9


@dataclass(frozen=True, eq=False)
class Pilot:
    codes: Array  # of its source rows
    scale: float  # the mean of k(x, x)
    pvalue: float
    ratios: Array
    mix_by_means: Array
    # Kernel ridge regression's scores: left one out on the source rows, and on the target rows.
    source_scores: Array
    target_scores: Array

    @staticmethod
    def run(gram: Array, codes: Array, classes: int, random: np.random.Generator) -> "Pilot":
        """`gram` is over the source rows, then the target rows, and is overwritten."""
        count = len(codes)
        scale = float(gram.diagonal()[:count].mean()) or 1.0
        gram /= scale
        targets = indicators(codes, classes)
        mix, inverse = targets.mean(axis=0), np.linalg.inv(gram[:count, :count] + RIDGE * np.eye(count))
        dual = inverse @ (targets - mix)
        left_out, on_target = targets - dual / inverse.diagonal()[:, None], gram[count:, :count] @ dual + mix
        return Pilot(codes, scale, *_test_shift(gram, codes, classes, random), left_out, on_target)

    @property
    def slope(self) -> float:
        return max(1.0, fitted_slope(self.source_scores, self.codes))

    def mix(self, prior: Array) -> Array:
        trained_mix = np.bincount(self.codes) / len(self.codes)
        by_likelihood = mix_by_likelihood(softmax(self.slope * self.target_scores), trained_mix, prior)
        return agreed_mix(prior, self.mix_by_means, by_likelihood)

    def beats(self, aligned_source: Array, aligned_target: Array) -> bool:
        """Whether the shift is harmless, given the aligned head's scores of the pilot's rows.

        It is if ridge regression keeps its margin on the target, and leads on the source by more than the
        shift adds to the two classifiers' disagreement.
        """
        ridge, aligned = self.source_scores.argmax(axis=1), aligned_source.argmax(axis=1)
        lead = np.mean(ridge == self.codes) - np.mean(aligned == self.codes)
        on_target = np.mean(self.target_scores.argmax(axis=1) != aligned_target.argmax(axis=1))
        keeps_margin = _margin(self.target_scores) >= _MARGIN_KEPT * _margin(self.source_scores)
        return keeps_margin and bool(lead > max(0, on_target - np.mean(ridge != aligned)))


def _margin(scores: Array) -> float:
    return float(np.diff(np.sort(scores, axis=1)[:, -2:]).mean())


def _centre(gram: Array) -> None:
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1)[:, None]


def gap_beyond_mix(gram: Array, codes: Array, classes: int) -> float:
    """The squared distance from the target's mean to the nearest mixture of the source's class means."""
    groups = np.append(codes, np.full(len(gram) - len(codes), classes))
    averaging = indicators(groups, classes + 1) / np.bincount(groups)
    _centre(gram)
    products = averaging.T @ gram @ averaging
    contrast = np.append(-nearest_mixture(products[:-1, :-1], products[:-1, -1]), 1)
    return float(contrast @ products @ contrast)


def _test_shift(
    gram: Array, codes: Array, classes: int, random: np.random.Generator
) -> tuple[float, Array, Array]:
    """Is the target a mixture of the source's classes, in its first and second moments in feature space?

    Returns a p-value, each moment's squared misfit over what sampling noise gives, and the mixture.
    """
    groups = np.append(codes, np.full(len(gram) - len(codes), classes))
    counts = np.bincount(groups)
    freedom, averaging = np.maximum(counts - 1, 1), indicators(groups, classes + 1) / counts
    _centre(gram)
    products = averaging.T @ gram @ averaging
    # Noise lengthens the class means, which would pull the mixture toward equal weights.
    products -= np.diag((averaging.T @ gram.diagonal() - products.diagonal()) / freedom)
    mix = nearest_mixture(products[:-1, :-1], products[:-1, -1])
    contrast = averaging @ np.append(-mix, 1)
    # A wild bootstrap flips each row's deviation from its group's mean, or a lone row's from the pooled one.
    draws = random.choice([-1.0, 1.0], (len(gram), _DRAWS))
    draws *= (contrast * np.sqrt(counts / freedom)[groups])[:, None]
    draws -= (averaging.T @ draws)[groups] * (counts[groups] > 1)[:, None]

    pvalues, ratios = [], []
    for _ in range(2):
        noise, misfit = np.einsum("ij,ij->j", draws, gram @ draws), contrast @ gram @ contrast
        round_off = 1e-12 * gram.trace() / len(gram) + 1e-300
        pvalues.append((1 + np.count_nonzero(noise >= misfit - round_off)) / (1 + _DRAWS))
        ratios.append(max(misfit, 0) / max(noise.mean(), round_off))
        gram **= 2  # the kernel of the second moments
        _centre(gram)
    return min(1.0, 2 * float(min(pvalues))), np.array(ratios), mix
