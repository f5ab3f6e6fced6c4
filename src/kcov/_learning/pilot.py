"""A trial on samples of both domains: how well ridge regression does, and how the domains differ."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from .._operators.kernels import Kernel
from .._operators.products import matrix_of
from .._rows.labels import indicators
from .._rows.rows import Rows, Step, joined
from .._runtime.resources import Job
from .._typing import Array
from .discriminant import RIDGE, calibration, spread
from .samples import codes_of, stepped
from .shift_test import Means, judged_shift, within_groups

SOURCE_ROWS, TARGET_ROWS = 1000, 750
_FREE_INTERCEPT = 100.0  # added to the kernel, so that the ridge leaves the mean alone


def left_out_scores(gram: Array, codes: Array, shares: Array, classes: int) -> tuple[Array, Array]:
    """Ridge regression's on each row had it been left out, and the variance that the others leave to it."""
    ridges, targets = RIDGE / (len(gram) * shares), indicators(codes, classes)
    system = gram + _FREE_INTERCEPT
    system.flat[:: len(gram) + 1] += ridges
    factor, failed = lapack.dpotrf(system.T, overwrite_a=1)
    if failed:
        raise ValueError("the kernel is not positive semi-definite on these rows")
    root = lapack.dtrtri(factor, overwrite_c=1)[0]
    precisions = np.einsum("ij,ij->i", root, root)
    dual = root @ (root.T @ (targets - shares @ targets))
    return targets - dual / precisions[:, None], 1 / precisions - ridges


@dataclass(eq=False)
class Pilot:
    kernel: Kernel
    source: Rows  # with their class numbers
    target: Rows
    job: Job

    def __post_init__(self) -> None:
        self.codes, self.shares = codes_of(self.source), self.source.shares()
        self.prior = np.bincount(self.codes, self.shares)
        count, classes = len(self.codes), len(self.prior)
        gram = matrix_of(self.kernel.in_double(), joined([self.source, self.target]), None, self.job)
        self.scale = float(self.shares @ gram.diagonal()[:count]) or 1.0
        gram /= self.scale
        self._gram, self.source_gram = gram, gram[:count, :count]
        self._groups = np.append(self.codes, np.full(self.target.count, classes))
        self._weights = np.append(self.shares, self.target.shares())
        self.means = Means.of(gram, self._groups, within_groups(self._groups, self._weights))
        self.left_out, unexplained = left_out_scores(self.source_gram, self.codes, self.shares, classes)
        self.spanned = 1 - float(np.median(unexplained)) / self.means.variance(self.prior)

    @property
    def error(self) -> float:
        """The mean squared one of the left-out scores."""
        return float(
            self.shares @ ((self.left_out - indicators(self.codes, len(self.prior))) ** 2).sum(axis=1)
        )

    @cached_property
    def calibration(self) -> tuple[float, Array]:
        return calibration(self.left_out, self.codes, self.shares)

    @cached_property
    def logits(self) -> Array:
        slope, bias = self.calibration
        return slope * self.left_out + bias

    @cached_property
    def spread(self) -> float:
        return spread(self.logits, self.shares)

    @property
    def accuracy(self) -> float:
        return float(self.shares @ (self.logits.argmax(axis=1) == self.codes))

    def shift(self, random: np.random.Generator) -> tuple[float, Array]:
        """As `judged_shift`. This uses up the Gram matrix."""
        gram = self._gram
        self.forget_gram()
        return judged_shift(gram, self._groups, self._weights, random)

    def forget_gram(self) -> None:
        del self._gram, self.source_gram

    def pvalue_under(self, view: Step | None, mix: Array, random: np.random.Generator) -> float:
        """Of "the target, so corrected, is this mixture of the classes"."""
        both = joined([self.source, stepped(self.target, view)])
        gram = matrix_of(self.kernel.in_double(), both, None, self.job)
        return judged_shift(gram, self._groups, self._weights, random, mix)[0]
