"""Kernel ridge regression on landmarks: solved on a large sample, then carried to all rows by a few passes.

The passes are steps of conjugate gradients, which the sample's solution starts and preconditions, as in
Falkon (Rudi, Carratino and Rosasco, 2017).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._columns.sampling import labels_of
from .._columns.steps import Steps, stepped, through
from .._inputs import chunks
from .._inputs.rows import Rows
from .._linalg.lapack import top_pairs
from .._operators.bandwidth import SINGLE_REACH
from .._operators.copies import gather
from .._operators.kernels import Batch, Kernel
from .._operators.maps import KernelMap
from .._operators.ops import Ops
from .._operators.rowwise import RowInfo, row_plan, sum_rows
from .._runtime import planner
from .._runtime.memory import MemoryEstimate, together
from .._runtime.resources import Job
from .._typing import Array, Chunk, Data
from .dual import targets_of
from .function import Function, Term
from .primal import LEVERAGE_ROWS, THREAD_PIECE, TILE_ROWS, Fit, Primal, Training, conjugate_gradients

_TRAINING_ROWS = 2**15  # on which the moments are taken
_TRAINING_BYTES = 2**26  # so that wide rows are fewer
_FIRST_LANDMARKS = 256  # at least
_TUNED_LANDMARKS = 512  # beyond these the penalty stays, and each size is factored once
_DOUBLING_GAIN = 0.005  # of the targets' variance, that the last doubling must save for each 512 landmarks
_CROWDED = 3  # times that, before most rows become landmarks, where the error's estimate grows hopeful
_DOUBLING_SHARE = 0.2  # or else of the error
_VISIBLE = 0.01  # the share of the error that float32's jitter may account for
_FLATTENED_AXES = 32
_SINGLE_ERROR = 1e-4  # of the targets' deviation: the most that float32 may add to a prediction
_PASS_GAIN = 0.003  # the share of the error that a further pass must promise
_MOST_PASSES = 8
_CURVATURE_ROWS = 4  # times the sample's rows: the most that any pass but the first reads


def training_size(rows: Rows, landmarks: int) -> int:
    """The number of rows on which the moments are taken."""
    row_bytes = planner.copy_of(rows).size // rows.count
    return max(landmarks, min(max(_TRAINING_ROWS, 8 * landmarks), _TRAINING_BYTES // row_bytes))


def _picked(rows: Batch, indices: Array) -> Batch:
    return Batch(rows.kernel, chunks.pick(rows.rows, indices))


class Flattening(NamedTuple):
    """The symmetric change of the features that shrinks their few dominant axes.

    The round-off of a covariance follows its largest eigenvalue, and in float32 would hide the smallest.
    """

    axes: Array  # (features, axes)
    removed: Array  # the share of each axis that is taken off

    @staticmethod
    def of(features: Array) -> "Flattening":
        """The flattening for some rows' features. It changes nothing in float64."""
        if features.dtype == np.float64:
            return Flattening(np.empty((features.shape[1], 0)), np.empty(0))
        centred = features - features.mean(axis=0, dtype=np.float64)
        values, vectors = top_pairs(centred @ centred.T, _FLATTENED_AXES)
        kept = values > 1e-9 * values.max()
        values, axes = values[kept], vectors[kept] @ centred / np.sqrt(values[kept, None])
        removed = 1 - np.sqrt(values.min(initial=np.inf) / values)
        return Flattening(axes.T.astype(np.float32), removed.astype(np.float32))

    def __call__(self, features: Array) -> Array:
        """The changed features, (rows, features), which overwrite the given ones."""
        if len(self.removed):
            features -= (features @ self.axes * self.removed) @ self.axes.T
        return features

    def columns(self, vectors: Array) -> Array:
        """The change of each column, (features, columns). It takes coefficients back to the kernel's own."""
        return self(vectors.T.copy()).T


@dataclass(frozen=True, eq=False)
class LandmarkFeatures:
    """The features of rows: their kernel values at the landmarks, less a typical row's, flattened."""

    support: Batch
    origin: Array
    flattening: Flattening

    def __call__(self, rows: Batch, indices: Array) -> Array:
        values = _picked(rows, indices).against(self.support)
        values -= self.origin
        return self.flattening(values)

    def map(self, coefficients: Array, offset: Array) -> KernelMap:
        """The map k(rows, landmarks) @ coefficients - offset, in float64 if float32 would show in it."""
        support = self.support
        if support.kernel.epsilon * np.linalg.norm(coefficients) > _SINGLE_ERROR:
            support = support.converted(support.kernel.in_double())
        return KernelMap.of(support, coefficients, offset)


class LandmarkFit(NamedTuple):
    features: LandmarkFeatures
    primal: Primal
    fit: Fit

    def left_out(self, held: Training, view: Steps) -> Array:
        """The predictions for some rows of the domain, (rows, outputs), each as if it had been left out."""
        rows = gather(self.features.support.kernel, [stepped(held.rows, view)], self.primal.job)
        shares = self.primal.training.shares_at(held.indices)
        return self.primal.left_out(self.fit, partial(self.features, rows), held.targets, shares)


def fit_on(
    support: Batch, rows: Batch, training: Training, penalty: float, tune: bool, job: Job
) -> LandmarkFit:
    """The fit to the training rows, which come prepared as `rows`."""
    some = _picked(rows, training.probes(4 * _FLATTENED_AXES)[0]).against(support)
    features = LandmarkFeatures(support, some.mean(axis=0), flattening := Flattening.of(some))
    norm = flattening(flattening(support.against(support)).T)
    primal = Primal.of(partial(features, rows), training, norm.T, job)
    return LandmarkFit(features, primal, primal.tuned(penalty) if tune else primal.fit(penalty))


def drawn(training: Training, random: np.random.Generator) -> Array:
    """The training rows in the order in which they become landmarks, (rows,): sooner where the error is."""
    sizes = np.linalg.norm(training.targets - training.shares @ training.targets, axis=1)
    return np.argsort(random.exponential(size=len(sizes)) / (sizes + 0.2 * (sizes.mean() or 1)))


def in_single(kernel: Kernel, rows: Array) -> Kernel:
    """An RBF, Laplacian or exponential kernel in float32, unless these dense rows would lose digits there."""
    if kernel.centre is None or kernel.gamma is None or not 1e-10 < kernel.gamma < 1e10:
        return kernel
    centre = kernel.centre.astype(np.float32).astype(np.float64)
    square = np.square(rows - centre).sum(axis=1).mean()
    reach = kernel.gamma * (square if kernel.function == "rbf" else np.sqrt(square))
    return replace(kernel, single=True, centre=centre) if reach < SINGLE_REACH else kernel


def grown(
    kernel: Kernel, view: Steps, training: Training, order: Array, penalty: float, job: Job
) -> LandmarkFit:
    """The fit on the first rows in `order`, whose number doubles while that lowers the error enough.

    A kernel in float32 gives way to float64 as soon as its round-off could show.
    """
    rows = gather(kernel, [stepped(training.rows, view)], job)
    size = -(-len(order) // 2 ** max(0, int(np.log2(len(order) / _FIRST_LANDMARKS))))
    answers, error = targets_of(labels_of(training.rows), training.targets.shape[1]), np.inf
    variance = training.shares @ np.square(answers - training.shares @ answers).sum(axis=1)
    while True:
        support = _picked(rows, order[:size])
        found = fit_on(
            support, rows, training, penalty, size <= _TUNED_LANDMARKS or not rows.kernel.single, job
        )
        fit, error = found.fit, min(error, found.primal.variance)
        if rows.kernel.single and fit.bias > _VISIBLE * fit.error:
            del found, rows
            rows = gather(kernel.in_double(), [stepped(training.rows, view)], job)
            continue
        # Accuracy follows the squared error, and numbers are judged by its root.
        scale = variance if labels_of(training.rows).ndim == 1 else np.sqrt(variance * error)
        scale *= _CROWDED if 4 * size > training.rows.count and size > _TUNED_LANDMARKS else 1
        wanted = min(_DOUBLING_GAIN * size / _TUNED_LANDMARKS * scale, _DOUBLING_SHARE * error)
        if size >= len(order) or error - fit.error <= wanted:
            return found
        size, error, penalty = 2 * size, fit.error, fit.penalty
        del found


def on_all_rows(found: LandmarkFit, rows: Rows, view: Steps, baseline: Function, job: Job) -> KernelMap:
    """The sample's fit, carried to all the rows of its domain. It predicts what the `baseline` leaves."""
    features, primal, fit = found
    support, flattened, outputs = features.support, features.flattening.columns, fit.coefficients.shape[1]
    coefficients = flattened(fit.coefficients)
    if primal.count == rows.weighted_count:
        offset = features.origin @ coefficients + primal.mean @ fit.coefficients - primal.target_mean
        return features.map(coefficients, offset)
    whole = Function((Term(view, KernelMap.of(support, coefficients)), *baseline.terms), np.zeros(outputs))
    need, more = whole.cost(rows)
    need += MemoryEstimate(tiles=12 * support.count)
    # The plan is for float64, and what float32 saves gives the passes longer blocks.
    unused = MemoryEstimate(landmark_matrices=2 * (8 * support.count**2 - primal.covariance.nbytes))

    def moments(vectors: Array, some: Rows, against_targets: bool = False) -> tuple[Array, Array, Array]:
        """The slope of half the objective, the mean of the kernel's values, and the mean of the residuals."""
        function = partial(_sums, view, support, flattened(vectors), against_targets, baseline)
        size, stage = support.count * (outputs + 1), f"ridge regression on {rows.name}"
        with job.holding(-1 * unused):
            sums = sum_rows(some, job, function, size, need, stage=stage, **more)
        products, residual = (part / some.total_weight for part in sums)
        slope = flattened(products[:, :-1] - np.outer(products[:, -1], residual)) + fit.jitter * vectors
        return slope + fit.penalty / rows.weighted_count * primal.normed(vectors), products[:, -1], residual

    # The slope needs every row, and the curvature only many. The sums' last bits follow the budget, so from
    # here on all is in float64, where they stay the last.
    slope, mean, offset = moments(fit.coefficients, rows, against_targets=True)
    many = rows.covering_sample(_CURVATURE_ROWS * primal.count, 1)
    solve = partial(primal.solved, primal.factor(fit.penalty)[0].astype(np.float64, copy=False))
    step = conjugate_gradients(
        lambda v: moments(v, many)[0], -slope, solve, _PASS_GAIN * fit.error, _MOST_PASSES
    )
    step, support = flattened(step), support.converted(support.kernel.in_double())
    return KernelMap.of(support, coefficients + step, offset + mean @ step)


def _sums(
    view: Steps,
    support: Batch,
    coefficients: Array,
    against_targets: bool,
    baseline: Function,
    chunk: Chunk,
    ops: Ops,
    info: RowInfo,
) -> tuple[Data, Data]:
    """Weighted sums of the kernel times (residuals, 1), (landmarks, outputs + 1), and of the residuals."""
    tile = ops.put(ops.tile(ops.batch(support.kernel, through(view, chunk, ops)), support), np.float64)
    sides = ops.zeros((len(tile), coefficients.shape[1] + 1)) + 1
    sides[:, :-1] = tile @ ops.constant(coefficients)
    if against_targets:
        assert info.labels is not None
        sides[:, :-1] -= ops.put(targets_of(info.labels, coefficients.shape[1]))
        sides[:, :-1] += baseline.evaluate(chunk, ops)
    sides *= ops.put(info.weights, np.float64)[:, None]
    return (sides.T @ tile).T, sides[:, :-1].sum(0)


def landmark_ridge(kernel: Kernel, rows: Rows, landmarks: Rows, penalty: float, job: Job) -> KernelMap:
    """The fit to labels of shape (rows, outputs), for a resolved kernel."""
    size, outputs = training_size(rows, landmarks.count), labels_of(rows).shape[1]
    training = Training.of(rows, outputs, size, np.random.default_rng(0))
    with job.holding(landmark_plan(rows, training.rows, landmarks.count, outputs).resident):
        support, prepared = (gather(kernel, [part], job) for part in (landmarks, training.rows))
        found = fit_on(support, prepared, training, penalty, False, job)
        return on_all_rows(found, rows, (), Function((), np.zeros(outputs)), job)


def landmark_plan(rows: Rows, sample: Rows, landmarks: int, outputs: int) -> planner.Plan:
    """The memory for a fit on so many landmarks, beside the sample of the rows on which it is solved."""
    landmarks = min(landmarks, rows.weighted_count)
    tile, probes = (min(sample.count, size) for size in (TILE_ROWS, LEVERAGE_ROWS))
    matrices = MemoryEstimate(
        # The moments and the kernel's matrix; then a tile while it is summed, or a factor while it is made.
        landmark_matrices=8 * landmarks * (2 * landmarks + max(tile + landmarks // 2, landmarks + 768)),
        tiles=8 * landmarks * (probes + 3 * THREAD_PIECE),
        targets_and_coefficients=40 * (sample.count + 4 * landmarks) * (outputs + 1),
    )
    copies = (
        planner.copy_of(sample) + planner.packed(sample, landmarks) + 2 * planner.packed(sample, THREAD_PIECE)
    )
    passing = row_plan(rows, outputs, MemoryEstimate(tiles=12 * landmarks)).least()
    return planner.Plan(matrices + copies, 4 * passing + MemoryEstimate(sums=24 * landmarks * (outputs + 1)))


def landmark_memory(rows: Rows, landmarks: int, outputs: int) -> MemoryEstimate:
    """The least memory for `landmark_ridge`."""
    sample = rows.distinct_sample(training_size(rows, landmarks), 0)
    reading = planner.copy_of(sample) + planner.snapshot_of(rows, sample.count)
    return reading + together(landmark_plan(rows, sample, landmarks, outputs))
