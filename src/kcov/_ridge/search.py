"""The choice of the kernel's view of the columns, its kind, bandwidth and penalty, by held-out error."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._columns.profile import Profile, has_columns
from .._columns.sampling import in_memory, labels_of
from .._columns.steps import Affine, Steps, stepped
from .._inputs.rows import Rows
from .._operators.kernels import UNIT_DIAGONAL, Kernel
from .._operators.products import matrix_of
from .._operators.validation import validation_pass
from .._solvers.request import Request
from .._typing import Array
from .dual import DualSolution, hill_climb, ridges_of
from .primal import Primal, Training
from .samples import SUBSAMPLE_ROWS

_UNLIKE_UNITS = 10  # columns whose deviations span this factor are taken to have different units
_UNITS_MARGIN = 0.015  # the error by which raw columns must then win, and may otherwise lose
_GAIN_PER_COLUMN = 0.25  # times columns over rows, added to what weighting the columns must save
_LEAST_RELEVANCE = 0.02  # of the mean, so that every column is still seen
_OUTLIER = 100  # times the median distance from the centre, beyond which a row does not widen the bandwidth
_MOST_SHARPNESS = 4**6  # of a bandwidth over the first, either way; further, round-off would set rows apart
_SINGLE_RIDGE = 1e-5  # of the kernel matrix's trace: the least ridge that hides the round-off of float32
_SEARCH_ROWS, _SEARCH_CELLS, SEARCH_LANDMARKS = 4096, 2**20, 192  # of a trial on landmarks


def search_size(rows: Rows) -> int:
    """The number of rows for trials on landmarks."""
    return min(_SEARCH_ROWS, _SEARCH_CELLS // max(1, rows.layout.width))


class Preferences(NamedTuple):
    """Where a search starts, and what it leans to since that survives a shift better."""

    gamma: float  # times one over the typical distance
    penalty: float  # in units of the mean of k(x, x)
    tries_raw: bool  # whether the columns may keep their units
    ranks_margin: float  # added to the error of ranked columns
    rough_factor: float  # on the error of the Laplacian or the exponential kernel
    relevance_power: float
    relevance_gain: float = 0.05  # the share of the error that weighting the columns must save
    relevance_rounds: int = 2
    width_gain: float = 0.1  # that a step of the bandwidth must save
    width_step: float = 4
    penalty_gain: float = 0.015  # that a step of the penalty must save


FOR_CLASSES = Preferences(
    gamma=1.0, penalty=0.3, tries_raw=True, ranks_margin=-0.005, rough_factor=1.02, relevance_power=0.5
)
FOR_NUMBERS = Preferences(
    gamma=1 / 3, penalty=0.03, tries_raw=False, ranks_margin=0.02, rough_factor=0.7, relevance_power=1.0
)
# Many rows settle small differences. Few landmarks flatter the smooth kernel, so it must win by a margin.
FOR_MANY_ROWS = FOR_CLASSES._replace(
    ranks_margin=0.0,
    rough_factor=0.9,
    relevance_gain=0.005,
    relevance_rounds=6,
    width_gain=0.002,
    width_step=2.5,
    penalty_gain=0.002,
)


@dataclass(frozen=True, eq=False)
class Trial:
    """Kernel ridge regression on a sample, under one choice of the view, the kernel and the penalty."""

    view: Steps
    rows: Rows  # in that view
    kernel: Kernel
    values: Array  # of the kernel, (rows, support), or their logarithms if the bandwidth is free
    sharpness: float | None = None  # the factor on a free bandwidth's gamma, and so on the logarithms
    unit: float = 1.0  # the mean of k(x, x)
    penalty: float = 0.0
    error: float = np.inf
    coefficients: Array | None = None
    primal: Primal | None = None  # on landmarks, the moments that serve any penalty

    def gram(self, dtype: type[np.floating] = np.float64) -> Array:
        """The kernel matrix, (rows, support), as a new array."""
        if self.sharpness is None:
            return self.values.astype(dtype)
        gram = np.multiply(self.values, self.sharpness, dtype=dtype)
        return np.exp(gram, out=gram)

    @property
    def resolved(self) -> Kernel:
        gamma = self.kernel.gamma
        return replace(self.kernel, gamma=gamma and gamma * (self.sharpness or 1))


@dataclass(frozen=True, eq=False)
class Search:
    """Trials on a sample: exact, or on the rows at `landmarks`. A given kernel or gamma is kept."""

    request: Request
    training: Training
    landmarks: Array | None
    preferences: Preferences

    @staticmethod
    def exact(request: Request, subsample: Training) -> "Search":
        classes = labels_of(subsample.rows).ndim == 1
        return Search(request, subsample, None, FOR_CLASSES if classes else FOR_NUMBERS)

    @staticmethod
    def on_landmarks(request: Request, training: Training, random: np.random.Generator) -> "Search":
        """A search on more rows than an exact one could take."""
        size, outputs = search_size(training.rows), training.targets.shape[1]
        some = Training.of(training.rows, outputs, size, random, training.copies)
        landmarks = np.sort(random.permutation(some.rows.count)[:SEARCH_LANDMARKS])
        return Search(request, some, landmarks, FOR_MANY_ROWS)

    @property
    def _support(self) -> Array | slice:
        return slice(None) if self.landmarks is None else self.landmarks

    def prepared(self, view: Steps, after: Trial | None = None) -> Trial:
        """The unsolved trial of the request's kernel in a view, which may follow another trial's."""
        request, rows = self.request, in_memory(stepped(after.rows if after else self.training.rows, view))
        view = after.view + view if after else view
        kernel = validation_pass(request.kernel, [rows], request.seed, request.job, False).kernel.in_double()
        if request.kernel.gamma is None and kernel.function in UNIT_DIAGONAL:
            return self._free(view, rows, kernel)
        gram = self._matrix(kernel, rows)
        return Trial(view, rows, kernel, gram, unit=float(gram[self._support].diagonal().mean()) or 1.0)

    def _matrix(self, kernel: Kernel, rows: Rows) -> Array:
        support = None if self.landmarks is None else rows.take(self.landmarks)
        return matrix_of(kernel, rows, support, self.request.job)

    def _free(self, view: Steps, rows: Rows, kernel: Kernel, squares: Array | None = None) -> Trial:
        """The trial whose bandwidth is the typical distance. `squares` are an RBF kernel's exponents."""
        if kernel.function != "exponential":
            exponents = self._matrix(replace(kernel, mode="exponent"), rows)
        else:
            if squares is None:
                smooth = replace(kernel, function="rbf", gamma=(kernel.gamma or 1) ** 2, mode="exponent")
                squares = self._matrix(smooth, rows)
            exponents = -np.sqrt(np.abs(squares))
        exponents[np.arange(rows.count)[self._support], np.arange(exponents.shape[1])] = 0
        shares = self.training.shares
        central = exponents[:, np.argmax(shares @ exponents)]
        if not (apart := central[central < -1e-7]).size:  # discrete rows are often equal
            return Trial(view, rows, kernel, exponents, 1.0)
        floor = _OUTLIER * np.median(apart)
        bounded = exponents if 4 * central.min() > floor else exponents.clip(floor)
        typical = -np.average(shares @ bounded, weights=shares[self._support])
        return Trial(view, rows, kernel, exponents, self.preferences.gamma / float(typical))

    def solved(self, trial: Trial, penalty: float | None = None) -> Trial:
        """The trial with its fit. Only its error counts, so it is in float32 unless that would show there."""
        penalty = penalty or self.preferences.penalty * trial.unit
        rows, job = self.training.rows, self.request.job
        if self.landmarks is not None:
            if (primal := trial.primal) is None:
                gram = trial.gram(np.float64 if trial.sharpness is None else np.float32)
                primal = Primal.of(gram.__getitem__, self.training, gram[self.landmarks], job)
            fit = primal.fit(penalty)
            return replace(
                trial, penalty=penalty, error=fit.error, coefficients=fit.coefficients, primal=primal
            )
        ridges = ridges_of(rows, penalty)
        single = trial.sharpness is not None and ridges.min() > _SINGLE_RIDGE * rows.count
        gram = trial.gram(np.float32 if single else np.float64)
        solution = DualSolution(gram, self.training.targets, ridges, job)
        errors = np.square(solution.left_out() - self.training.targets).sum(axis=1)
        error = float(self.training.shares @ errors) + 1e-12
        return replace(trial, penalty=penalty, error=error, coefficients=solution.coefficients)

    def best_view(self, profile: Profile) -> tuple[Steps, Trial]:
        """The best of the profile's views, raw, standardised or ranked, and its trial."""
        kernel, preferences = self.request.kernel, self.preferences
        views = [(profile.raw, 0.0)]
        if kernel.gamma is None and len(profile.numeric) and kernel.function != "cosine":
            low, high = np.percentile(profile.deviations[profile.deviations > 0].tolist() or [1], [5, 95])
            mixed = bool(profile.encode and profile.encode.appended)
            alike = high < _UNLIKE_UNITS * low and not mixed
            views = [(profile.raw, -_UNITS_MARGIN if alike else _UNITS_MARGIN)] * (
                preferences.tries_raw and not (mixed and self.landmarks is not None)
            )
            views += [(profile.standardised, 0.0), (profile.ranked, preferences.ranks_margin)]
            views = views if profile.complete else views[:-1]
        trials = (
            (view, self.solved(self.prepared(profile.confined + view)), margin) for view, margin in views
        )
        return min(trials, key=lambda found: found[1].error + found[2])[:2]

    def tuned(self, trial: Trial, complete: bool, auto: bool) -> Trial:
        """The best trial in this one's view. With `auto`, rougher kernels are tried beside the RBF kernel.

        Unless the rows are `complete`, they are mostly zero, and their columns are not weighted.
        """
        if self.landmarks is not None:
            trial = self.with_penalty(trial)
        if trial.sharpness is not None and has_columns(trial.kernel):
            trial = self.with_relevance(trial) if complete else trial
            # A column that drifts spoils a sum of absolute differences least. Text needs Euclidean distances.
            rough = ["laplacian"] * complete + ["exponential"] * (self.landmarks is not None or not complete)
            trial = self.with_width(self.with_rough(trial, rough) if auto else trial)
        return self.with_penalty(trial)

    def with_relevance(self, trial: Trial) -> Trial:
        """The trial with each column weighted by the typical slope along it, if that helps."""
        # The slopes have seen the held-out rows, which flatters them the more, the more columns there are.
        plain, width = trial, trial.rows.layout.width
        weights, power = np.ones(width), self.preferences.relevance_power
        gain = self.preferences.relevance_gain + _GAIN_PER_COLUMN * min(2, width / trial.rows.count)
        for _ in range(self.preferences.relevance_rounds):
            slopes = self._slopes(trial)
            weights = weights * np.maximum(slopes / (slopes.mean() or 1), _LEAST_RELEVANCE) ** power
            weighted = self.prepared((Affine.of(np.arange(width), weights, 0.0),), after=plain)
            weighted = self.solved(weighted, trial.penalty)
            if weighted.error > (1 - gain) * trial.error:
                break
            trial = weighted
        return trial

    def _slopes(self, trial: Trial) -> Array:
        """The fit's root mean squared slope along each column, (columns,), by the RBF kernel's formula."""
        probes, coefficients = slice(0, None, -(-trial.rows.count // SUBSAMPLE_ROWS[0])), trial.coefficients
        gram, values = replace(trial, values=trial.values[probes]).gram(), trial.rows.data
        if self.landmarks is None:  # the weights are part of the result, so they come from float64
            ridges = ridges_of(self.training.rows, trial.penalty)
            coefficients = DualSolution(
                trial.gram(), self.training.targets, ridges, self.request.job
            ).coefficients
        assert coefficients is not None
        left, lengths, _ = np.linalg.svd(coefficients, full_matrices=False)
        squares, centre = np.zeros(values.shape[1]), values.mean(axis=0)
        rows, support = values[probes] - centre, values[self._support] - centre
        for dual in (left * lengths).T[lengths > 1e-3 * lengths[0]][:4]:
            slopes = gram @ (dual[:, None] * support) - (gram @ dual)[:, None] * rows
            squares += self.training.shares[probes] @ slopes**2
        return np.sqrt(squares)

    def with_rough(self, trial: Trial, functions: list[str]) -> Trial:
        """The best of an RBF kernel's trial and those of rougher kernels."""
        best, least = trial, trial.error / self.preferences.rough_factor
        for function in functions:
            kernel = replace(trial.kernel, function=function, gamma=(trial.kernel.gamma or 1) ** 0.5)
            other = self.solved(self._free(trial.view, trial.rows, kernel, trial.values), trial.penalty / 2)
            best, least = (other, other.error) if other.error < least else (best, least)
        return best

    def with_width(self, first: Trial) -> Trial:
        """The trial with the best bandwidth."""

        def scaled(trial: Trial, factor: float) -> Trial:
            sharpness = (trial.sharpness or 1) * factor
            within = 1 / _MOST_SHARPNESS <= sharpness / (first.sharpness or 1) <= _MOST_SHARPNESS
            return (
                self.solved(replace(trial, sharpness=sharpness, primal=None), trial.penalty)
                if within
                else trial
            )

        return hill_climb(first, scaled, self.preferences.width_step, self.preferences.width_gain)

    def with_penalty(self, trial: Trial) -> Trial:
        """The trial with the best penalty, in steps of 5."""
        least = max(1e-7, trial.rows.count * trial.kernel.epsilon)

        def scaled(trial: Trial, factor: float) -> Trial:
            penalty = trial.penalty * factor
            return self.solved(trial, penalty) if least < penalty / trial.unit < 1e3 else trial

        return hill_climb(trial, scaled, 5, self.preferences.penalty_gain)
