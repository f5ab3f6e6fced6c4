"""The view and kernel that were chosen on the subsample, refined by quick fits on all of the source.

A thousand rows show little of which columns matter, least of all where y is noisy.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from .._columns.sampling import in_memory, stratified, subset
from .._columns.steps import Steps, stepped
from .._operators.copies import gather
from .._operators.kernels import Kernel
from .._operators.products import matrix_of
from .._solvers.request import Request
from .._typing import Array
from .ridge import LandmarkMoments
from .samples import Sampled
from .search import Search, relevance, typical_slopes

_LANDMARKS = 384  # of each quick fit
_RELEVANCE_POWER = 0.5  # as in recursive feature machines (Radhakrishnan et al., 2024)
_PENALTIES = 4.0 ** np.arange(-3, 4)  # times the subsample's


class Choice(NamedTuple):
    view: Steps
    kernel: Kernel
    penalty: float


class _QuickFit(NamedTuple):
    error: float  # by generalised cross-validation
    choice: Choice
    coefficients: Array


class Refinement:
    def __init__(self, request: Request, search: Search, source: Sampled, outputs: int) -> None:
        self._job, self._search, self._source, self._outputs = request.job, search, source, outputs
        indices = stratified(source.subsample, _LANDMARKS, np.random.default_rng(request.seed))[0]
        self._landmarks = in_memory(subset(source.subsample, indices))

    def of(self, choice: Choice, plain: Steps, auto: bool) -> Choice:
        """The best of `choice`, the `plain` view with new column weights, and with `auto` the Laplacian."""
        start = self._search.resolved(choice.view, Kernel(choice.kernel.function))[0]
        sharpness = cast(float, choice.kernel.gamma) / cast(float, start.gamma)
        view = self._weighted(plain, choice.penalty)
        reweighted = Choice(view, self._kernel(view, choice.kernel, sharpness), choice.penalty)
        fits = [self._fit(choice), self._fit(reweighted)]
        best = min(fits, key=lambda fit: fit.error).choice
        if auto and best.kernel.function != "laplacian":
            fits.append(self._fit(best._replace(kernel=self._kernel(best.view, Kernel("laplacian"), 1.0))))
        return min(fits, key=lambda fit: fit.error).choice

    def _kernel(self, view: Steps, like: Kernel, sharpness: float) -> Kernel:
        kernel = self._search.resolved(view, Kernel(like.function))[0]
        return replace(kernel, gamma=sharpness * cast(float, kernel.gamma))

    def _weighted(self, view: Steps, penalty: float) -> Steps:
        """The view with each column weighted by the slopes of an RBF fit."""
        source, kernel = self._source, self._kernel(view, Kernel("rbf"), 1.0)
        coefficients = self._fit(Choice(view, kernel, penalty)).coefficients
        rows, support = (in_memory(stepped(part, view)) for part in (source.subsample, self._landmarks))
        gram = matrix_of(kernel, rows, support, self._job)
        slopes = typical_slopes(rows.data, support.data, gram, coefficients, rows.shares())
        # It fades in with the share of the rows that the subsample has not seen, so accuracy has no step.
        return *view, relevance(slopes, _RELEVANCE_POWER * (1 - rows.count / source.rows.weighted_count))

    def _fit(self, choice: Choice) -> _QuickFit:
        support = gather(choice.kernel, [stepped(self._landmarks, choice.view)], self._job)
        moments = LandmarkMoments(support, stepped(self._source.rows, choice.view), self._outputs, self._job)
        error, penalty, coefficients = moments.cross_validated(choice.penalty * _PENALTIES)
        return _QuickFit(error, choice._replace(penalty=penalty), coefficients)
