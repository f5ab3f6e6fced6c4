"""Linear ridge regression on a view's numbers and on the indicators of many levels, which stay sparse."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .._columns.profile import categorical_columns
from .._columns.sampling import labels_of
from .._columns.steps import Encode, Steps, through
from .._inputs import chunks
from .._inputs.rows import Rows
from .._operators.kernels import Batch, Kernel
from .._operators.maps import KernelMap
from .._runtime.resources import Job
from .._runtime.tiling import ChunkPlan
from .._typing import Array, Chunk
from .dual import DUAL_ROWS, DualSolution, hill_climb, ridges_of, squared_error, targets_of
from .function import Function, LevelEffects, Term
from .primal import LEVERAGE_ROWS, Fit, Primal, Training, conjugate_gradients

MOST_FEATURES = 2048  # whose covariance is formed
MOST_EFFECTS = 1024  # that get an effect, over all the columns, unless the rows are few
_PENALTIES, _HEAVY_PENALTIES = 10.0 ** np.arange(-7, 3), np.array([0.3, 3, 30])  # times the rows' variance
_AMPLE_ROWS = 256  # for each feature, beyond which more rows could save only 0.4% of the error
_MOST_STEPS = 50  # of conjugate gradients
_RESIDUAL_SHARE = 1e-4  # of the first residual's square


class Predictions(NamedTuple):
    """A fit to the regression targets."""

    function: Function
    left_out: Array  # its values for the held rows, each as if it had been left out


@dataclass(frozen=True, eq=False)
class Design:
    """The features of the linear model: blocks of numbers, and of indicators if there are categories."""

    view: Steps
    used: Array | None  # of sparse rows, the columns that are not empty; all might take too much memory
    origin: Array | None  # of dense rows, which is taken off so that their moments do not cancel
    levels: LevelEffects | None
    kept: Array  # those rows of its table that get an effect

    @staticmethod
    def of(view: Steps, sample: Rows) -> "Design":
        layout, none = sample.layout, np.empty(0, np.intp)
        view = tuple(
            replace(s, columns=none, levels=np.empty(0)) if isinstance(s, Encode) else s for s in view
        )
        if layout.storage == "sparse":
            return Design(view, np.unique(through(view, sample.data).indices), None, None, none)
        origin = through(view, sample.data[:: -(-sample.count // 256)]).mean(axis=0, dtype=np.float64)
        if not len(owners := np.setdiff1d(categorical_columns(layout), layout.left_out).astype(np.intp)):
            return Design(view, None, origin, None, none)
        sizes = np.array([len(layout.categories[column]) for column in owners])
        levels = LevelEffects(owners, sizes, np.empty(((sizes + 1).sum(), 0)))
        counts = np.bincount(levels.places(sample.data).ravel(), minlength=len(levels.effects))
        counts[levels.starts] = 0
        kept = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        kept = kept if sample.count <= DUAL_ROWS else kept[:MOST_EFFECTS]
        return Design(view, None, origin, levels, np.sort(kept))

    @property
    def numbers(self) -> int:
        return len(self.origin if self.used is None else self.used)  # type: ignore[arg-type]

    @property
    def width(self) -> int:
        return self.numbers + len(self.kept)

    def blocks(self, chunk: Chunk) -> list[Chunk]:
        """The features of some rows, as blocks of columns side by side."""
        values = through(self.view, chunk)
        if self.used is not None:
            return [_only(values, self.used)]
        if self.levels is None:
            return [values - self.origin]
        places = self.levels.places(chunk)
        arrays = np.ones(places.size), places.ravel(), np.arange(0, places.size + 1, places.shape[1])
        indicators = sp.csr_array(arrays, (len(places), len(self.levels.effects)))
        return [values - self.origin, _only(indicators, self.kept)]

    def dense(self, chunk: Chunk) -> Array:
        return np.hstack([_dense(block) for block in self.blocks(chunk)])

    def function(self, slopes: Array, intercept: Array, width: int) -> Function:
        """The model with these slopes, (features, outputs), for rows of this width. It keeps no row."""
        on_numbers, outputs = np.ascontiguousarray(slopes[: self.numbers].T), len(intercept)
        if self.used is not None:
            pattern = chunks.repeated_row(on_numbers[0], self.used, (outputs, width))
            on_numbers = chunks.with_values(pattern, on_numbers.ravel())
        support = Batch(Kernel("linear", centre=self.origin), on_numbers)
        terms = [Term(self.view, KernelMap.of(support, np.eye(outputs)))]
        if self.levels is not None:
            effects = np.zeros((len(self.levels.effects), outputs))
            effects[self.kept] = slopes[self.numbers :]
            terms.append(Term((), replace(self.levels, effects=effects)))
        return Function(tuple(terms), intercept)


def _only(chunk: Chunk, columns: Array) -> Chunk:
    """Some ascending columns of sparse rows."""
    kept = np.isin(chunk.indices, columns)
    starts = np.append(0, np.cumsum(kept))[chunk.indptr]
    arrays = chunk.data[kept], np.searchsorted(columns, chunk.indices[kept]), starts
    return sp.csr_array(arrays, (chunk.shape[0], len(columns)), np.float64)


def _dense(block: Chunk) -> Array:
    return block.toarray() if chunks.is_sparse(block) else block


def _scaled(block: Chunk, factors: Array) -> Chunk:
    """The block with each row multiplied by its factor."""
    if chunks.is_sparse(block):
        return chunks.with_values(block, block.data * np.repeat(factors, np.diff(block.indptr)))
    return block * factors[:, None]


def _transposed(blocks: list[Chunk], vectors: Array) -> Array:
    """The product features' vectors, (features, columns)."""
    return np.vstack([block.T @ vectors for block in blocks])


def _averaged(
    function: Callable[[list[Chunk], Array, Array], Array], design: Design, rows: Rows, outputs: int, job: Job
) -> Array:
    """The sum of `function(blocks, targets, weights)` over chunks of the rows, per unit of their weight."""
    return rows.reduce(partial(_summed, function, design, outputs), job) / rows.total_weight


def _summed(
    function: Callable[[list[Chunk], Array, Array], Array], design: Design, outputs: int, rows: Rows, job: Job
) -> Array:
    tiling, total = ChunkPlan(rows).tiling(job, 0, share=0.2), np.zeros(())
    for start, chunk in zip(range(0, rows.count, tiling.chunk), tiling.chunks(), strict=True):
        part = slice(start, stop := start + chunks.length(chunk))
        weights = np.ones(stop - start) if rows.weights is None else rows.weights[part]
        total = total + function(design.blocks(chunk), targets_of(labels_of(rows)[part], outputs), weights)
        job.report(f"linear model of {rows.name}", stop, rows.count)
    return total


def _second_moments(blocks: list[Chunk], targets: Array, weights: Array) -> Array:
    """The weighted sums of products of all pairs among the features, the targets and a constant."""
    parts = [_scaled(part, np.sqrt(weights)) for part in (*blocks, targets, np.ones((len(weights), 1)))]
    return np.block([[_dense(left.T @ right) for right in parts] for left in parts])


def has_few_features(design: Design, rows: Rows, copies: float) -> bool:
    """Whether the fit is cheaper on the features' covariance than on the rows' kernel matrix."""
    return design.width <= min(rows.weighted_count / (2 * copies), MOST_FEATURES)


def linear_ridge(design: Design, rows: Rows, training: Training, held: Training, job: Job) -> Predictions:
    """The fit to all the rows, or to the training rows if those are ample.

    Without few features, the `held` rows are predicted from each other alone.
    """
    outputs, width, targets = training.targets.shape[1], design.width, held.targets
    if training.rows.count >= _AMPLE_ROWS * width * training.copies:
        rows, held_shares = training.rows, training.shares_at(held.indices)
    else:
        held_shares = training.copies * rows.shares()[held.indices]
    # Few rows of classes take a heavy penalty, which survives a shift better.
    cautious = labels_of(rows).ndim == 1 and design.levels is None and rows.weighted_count <= DUAL_ROWS
    penalties = _HEAVY_PENALTIES if cautious else _PENALTIES
    if has_few_features(design, rows, training.copies):
        moments = _averaged(_second_moments, design, rows, outputs, job)
        mean = moments[-1, :-1].copy()
        moments = moments[:-1, :-1] - np.outer(mean, mean)
        features, answers = slice(width), slice(width, None)
        covariance, variance = moments[features, features], float(moments[answers, answers].trace())
        probes = training.probes(DUAL_ROWS if rows.weighted_count <= DUAL_ROWS else LEVERAGE_ROWS)
        centred = mean[features], covariance, moments[features, answers], mean[answers], variance
        probed = design.dense(training.rows.data[probes[0]])
        primal = Primal(rows.weighted_count, *centred, None, training, probes, probed, job)
        fit = _best(primal.fit, penalties * (float(covariance.trace()) or 1))
        left_out = primal.left_out(fit, lambda some: design.dense(held.rows.data[some]), targets, held_shares)
        slopes, intercept = fit.coefficients, mean[answers] - mean[features] @ fit.coefficients
        return Predictions(design.function(slopes, intercept, rows.layout.width), left_out)

    blocks = design.blocks(held.rows.data)
    gram, shares = reduce(np.add, (_dense(block @ block.T) for block in blocks)), held.shares
    solutions: dict[float, tuple[Array, Array]] = {}

    def dual(penalty: float) -> Fit:
        solution = DualSolution(gram.copy(), targets, ridges_of(held.rows, penalty), job)
        solutions[penalty] = solution.intercept, (left_out := solution.left_out())
        return Fit(penalty, squared_error(left_out, held.rows), solution.coefficients)

    fit = _best(dual, penalties * (max(0, float(shares @ gram.diagonal() - shares @ gram @ shares)) or 1))
    slopes, (intercept, left_out) = _transposed(blocks, fit.coefficients), solutions[fit.penalty]
    if held.rows.count < rows.weighted_count:
        slopes, intercept = _iterated(design, rows, training, fit.penalty, job)
    return Predictions(design.function(slopes, intercept, rows.layout.width), left_out)


def _best(fitted: Callable[[float], Fit], penalties: Array) -> Fit:
    """The fit at the end of a descent from the middle one of penalties that are a factor of 10 apart."""

    def moved(fit: Fit, by: float) -> Fit:
        return fitted(fit.penalty * by) if penalties[0] / 2 < fit.penalty * by < 2 * penalties[-1] else fit

    return hill_climb(fitted(float(penalties[len(penalties) // 2])), moved, 10, 0)


def _normal_sums(coefficients: Array | None, blocks: list[Chunk], targets: Array, weights: Array) -> Array:
    """The weighted sums of (features, 1) times (values, 1), for the values of a fit or else the targets."""
    if coefficients is not None:
        parts = np.split(coefficients, [block.shape[1] for block in blocks[:-1]])
        targets = reduce(np.add, (block @ part for block, part in zip(blocks, parts, strict=True)))
    sides = np.column_stack([targets * weights[:, None], weights])
    return np.vstack([_transposed(blocks, sides), sides.sum(axis=0)])


def _iterated(
    design: Design, rows: Rows, training: Training, penalty: float, job: Job
) -> tuple[Array, Array]:
    """The slopes, (features, outputs), and the intercept of the fit to all rows, by conjugate gradients."""
    outputs, whole = training.targets.shape[1], training.rows.count == rows.weighted_count
    blocks = design.blocks(training.rows.data) if whole else []

    def moments(coefficients: Array | None) -> tuple[Array, Array, Array]:
        """The covariance of the features with the values, and the means of both."""
        function = partial(_normal_sums, coefficients)
        if whole:
            sums = function(blocks, training.targets, training.shares)
        else:
            sums = _averaged(function, design, rows, outputs, job)
        return sums[:-1, :-1] - np.outer(sums[:-1, -1], sums[-1, :-1]), sums[:-1, -1], sums[-1, :-1]

    def product(vectors: Array) -> Array:
        return moments(vectors)[0] + penalty / rows.weighted_count * vectors

    cross, mean, target_mean = moments(None)
    slopes = conjugate_gradients(
        product, cross, np.asarray, _RESIDUAL_SHARE**2 * np.vdot(cross, cross), _MOST_STEPS
    )
    return slopes, target_mean - mean @ slopes
