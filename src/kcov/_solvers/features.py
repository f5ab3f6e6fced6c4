"""The landmarks' feature space, and choosing them by randomly pivoted Cholesky.

Each landmark is drawn in proportion to the part of k(x, x) that the earlier ones leave unexplained (Chen,
Epperly, Tropp and Webber), so duplicates are never taken and small clusters are not missed. The candidates
cover the rows evenly.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import lapack, solve_triangular

from .._inputs import chunks
from .._inputs.rows import Rows, call_beside
from .._linalg.lapack import multiply_by_upper, top_pairs
from .._linalg.moments import Moments
from .._linalg.symmetric import EPSILON, centre_in_place, product
from .._operators.copies import gather
from .._operators.kernels import Batch, Kernel, refuse_overflow
from .._operators.maps import KernelMap
from .._operators.moments import covariance_product, kernel_moments
from .._runtime import planner
from .._runtime.planner import PROPOSALS, REPORT_ROWS
from .._runtime.records import stored_as
from .._runtime.resources import Job
from .._typing import Array
from .covariance import SINGLE_RANGE
from .request import Request

CANDIDATES_PER_LANDMARK = 4
_ROWS_AT_ONCE = 1024


@stored_as("Features")
@dataclass(frozen=True, eq=False)
class Features:
    """The span of the landmarks, with the coordinates psi(x) = k(x, support) @ whitening."""

    support: Batch
    whitening: Array | None  # upper triangular; None for the identity
    scale: float
    # Whitening the sums is twice as fast as whitening each tile, but squares the condition number.
    whiten_tiles: bool = False

    def is_valid(self) -> bool:
        return self.whitening is None or self.whitening.shape == (self.support.count,) * 2

    def coefficients(self, directions: Array) -> Array:
        return directions if self.whitening is None else product(self.whitening, directions)

    def map(self, directions: Array, mean: Array) -> KernelMap:
        """The map x -> (psi(x) - mean) @ directions."""
        return KernelMap.of(self.support, self.coefficients(directions), mean @ directions)

    def moments(self, rows: Rows, job: Job) -> Moments:
        per_tile = self.whitening if self.whiten_tiles else None
        moments = rows.reduce(partial(kernel_moments, self.support, per_tile), job)
        if self.whitening is None or self.whiten_tiles:
            return moments
        covariance = moments.covariance
        for _ in range(2):
            _times_upper(covariance, self.whitening, job)
            covariance = covariance.T.copy()
        return Moments(moments.weight, moments.mean @ self.whitening, covariance)

    def covariance_times(self, vectors: Array, rows: Rows, job: Job) -> tuple[Array, Array]:
        """The rows' mean, (m,), and their covariance times `vectors`, (m, columns), in one pass."""
        if (upper := self.whitening) is None:
            return covariance_product(self.support, vectors, rows, job)
        out, parts = np.empty(vectors.shape), -(-len(upper) // 256)
        job.split(len(upper), lambda p: np.matmul(upper[p, p.start :], vectors[p.start :], out=out[p]), parts)
        mean, images = covariance_product(self.support, out, rows, job)
        job.split(len(upper), lambda p: np.matmul(upper[: p.stop, p].T, images[: p.stop], out=out[p]), parts)
        return mean @ upper, out


def _times_upper(matrix: Array, upper: Array, job: Job) -> None:
    job.split(len(matrix), lambda part: multiply_by_upper(matrix[part], upper), -(-len(matrix) // 512))


def linear_features(kernel: Kernel, width: int) -> Features:
    """The linear kernel's feature space, which is the input space: unit vectors span it exactly."""
    return Features(Batch(kernel.in_double(), np.eye(width)), None, 0.0)


def landmark_samples(request: Request) -> tuple[list[Rows], list[Rows]]:
    """The candidate landmarks, the target's first, and a sample of each domain to test the landmarks on."""
    probes = [rows.covering_sample(REPORT_ROWS, request.seed + 1) for rows in request.domains]
    if isinstance(request.landmarks, Rows):
        return [request.landmarks], probes
    (target, *sources), size = request.spanned, CANDIDATES_PER_LANDMARK * request.landmarks
    sizes = [size // 2] + [max(1, size // 2 // len(sources))] * len(sources) if sources else [size]
    return [
        rows.covering_sample(n, request.seed) for rows, n in zip((target, *sources), sizes, strict=True)
    ], probes


def landmark_count(request: Request) -> int:
    if isinstance(request.landmarks, Rows):
        return request.landmarks.count
    return min(request.landmarks, sum(rows.weighted_count for rows in request.spanned))


def landmark_features(request: Request) -> tuple[Features, list[float]]:
    """The landmarks' span, and the share of each domain's variance that lies in it."""
    candidates, probes = landmark_samples(request)
    kernel, seed, most = request.kernel, request.seed, landmark_count(request)
    count, spanned = request.count, len(request.spanned)
    ceiling = 10 * request.rho if request.rho and request.source_extent == "all" else np.inf
    split, arrived = len(candidates), planner.fetched(candidates + probes)

    def build(*samples: Rows, job: Job) -> tuple[Features, list[float]]:
        with job.holding(arrived + planner.candidate_pool(samples[:split])):
            pool = gather(kernel.in_double(), samples[:split], job)
        if pool.count > most:
            pool = Batch(
                pool.kernel,
                chunks.pick(pool.rows, _not_empty(choose(pool, samples[0].count, most, seed, job))),
            )
        support, whitening = _orthonormalise(pool)
        del pool
        reports: list[_Coverage] = []
        with job.holding(arrived + planner.judged_landmarks(most) + planner.packed(samples[0], most)):
            at_once = max(1, job.spare // (2 * planner.probing(samples[split:], most).size))
            for start in range(split, len(samples), at_once):
                read = [(gather(support.kernel, [r], job), r.shares()) for r in samples[start:][:at_once]]
                reports += job.map(lambda sample: _probe(support, whitening, *sample, count), read)
                del read
        smallest = min(ceiling, *(report.smallest for report in reports[-spanned:]))
        scale = max(report.scale for report in reports[-spanned:])
        # The round-off in a whitened moment, per unit of epsilon.
        noise = max(report.variance for report in reports) * float(np.vdot(whitening, whitening))
        if kernel.single and noise * kernel.epsilon < 0.03 * smallest and smallest > SINGLE_RANGE * scale:
            support = support.converted(kernel)
        whiten_tiles = not support.kernel.single and noise * EPSILON > 1e-7 * smallest
        return Features(support, whitening, scale, whiten_tiles), [report.captured for report in reports]

    return call_beside(candidates + probes, build, request.job)


def _not_empty(indices: Array) -> Array:
    if not len(indices):
        raise ValueError("the kernel is zero on every landmark, so they span nothing")
    return indices


def _orthonormalise(landmarks: Batch) -> tuple[Batch, Array]:
    """The landmarks that are linearly independent beyond round-off, and their inverse Cholesky factor."""
    gram = landmarks.against(landmarks)
    lengths = np.sqrt(np.maximum(gram.diagonal(), np.finfo(np.float64).tiny))
    gram /= lengths
    gram /= lengths[:, None]
    factor, order, count, _ = lapack.dpstrf(gram.T, tol=resolution(landmarks), lower=1, overwrite_a=1)
    kept = _not_empty(order[:count] - 1)
    inverse, _ = lapack.dtrtri(factor[:count, :count], lower=1, overwrite_c=1)
    whitening = inverse.T
    for row in range(1, count):  # in place, as a second matrix would outlast the fit in the allocator's heap
        whitening[row, :row] = 0
    whitening /= lengths[kept, None]
    return Batch(landmarks.kernel, chunks.pick(landmarks.rows, kept)), np.ascontiguousarray(whitening)


@dataclass(frozen=True)
class _Coverage:
    """How well the landmarks' span holds one domain."""

    captured: float
    smallest: float  # the variance along the last axis asked for
    variance: float  # the mean variance of k(x, landmark)
    scale: float


def _probe(support: Batch, whitening: Array, batch: Batch, weights: Array, count: int) -> _Coverage:
    """How much of one domain's variance the landmarks capture, from a sample with normalised weights."""
    gram = batch.against(batch)
    scale = float(weights @ gram.diagonal())
    total = scale - float(weights @ gram @ weights)
    features = batch.against(support)
    features -= weights @ features
    variance = float(weights @ np.einsum("ij,ij->i", features, features)) / support.count
    multiply_by_upper(features, whitening)
    gram = features @ features.T
    centre_in_place(gram, weights)
    captured = min(1.0, float(gram.trace()) / total) if total > 1e-12 * scale else 1.0
    return _Coverage(captured, float(top_pairs(gram, count)[0][-1]), variance, scale)


def resolution(batch: Batch) -> float:
    """The share of k(x, x) below which an unexplained part is round-off."""
    return 1e-5 if batch.kernel.coarse else 1e-13


def choose(candidates: Batch, targets: int, count: int, seed: int, job: Job) -> Array:
    """The ascending indices of up to `count` landmarks among the candidates.

    Pivots are proposed in batches and thinned by rejection, which is exact.
    The first `targets` candidates are the target's. They supply the first half, since every output lies on
    the target's axes and a more varied source would otherwise take nearly all the landmarks.
    """
    random = np.random.default_rng(seed)
    residual = candidates.diagonal()
    floor = resolution(candidates) * residual
    factor = np.empty((candidates.count, count))
    chosen: list[int] = []
    while len(chosen) < count:
        residual[residual <= floor] = 0
        reserved = len(chosen) < count // 2 and residual[:targets].any() and targets < len(residual)
        ends = np.cumsum(residual[:targets] if reserved else residual)
        if not ends[-1]:
            break
        proposed = np.searchsorted(ends, random.random(PROPOSALS) * ends[-1], side="right")
        proposed = np.minimum(proposed, len(ends) - 1)
        columns = _unexplained(candidates, proposed, factor[:, : len(chosen)], job)
        bars = np.maximum(random.random(PROPOSALS) * residual[proposed], floor[proposed])
        accepted, triangle = _thin(columns[proposed], bars, (count // 2 if reserved else count) - len(chosen))
        residual[proposed] = columns[proposed, np.arange(PROPOSALS)]
        if accepted:
            mixing = np.zeros((PROPOSALS, len(accepted)))
            mixing[accepted] = solve_triangular(triangle, np.eye(len(accepted)), lower=True).T
            _extend(factor[:, len(chosen) : len(chosen) + len(accepted)], residual, columns, mixing, job)
            residual[proposed[accepted]] = 0
            chosen.extend(proposed[accepted])
        job.report("choosing landmarks", len(chosen), count)
    return np.sort(np.array(chosen, np.intp))


def _unexplained(candidates: Batch, proposed: Array, factor: Array, job: Job) -> Array:
    """The proposed columns of K - factor factor'."""
    batch = Batch(candidates.kernel, chunks.pick(candidates.rows, proposed))
    columns, explained = np.empty((candidates.count, batch.count)), factor[proposed].T

    def fill(part: slice) -> None:
        batch.block(0, batch.count).fill(candidates.operand, part.start, columns[part])
        refuse_overflow(columns[part])
        columns[part] -= factor[part] @ explained

    job.split(candidates.count, fill, -(-candidates.count // _ROWS_AT_ONCE))
    return columns


def _extend(new: Array, residual: Array, columns: Array, mixing: Array, job: Job) -> None:
    """Fill the factor's new columns, and take what they explain from the residual."""

    def fill(part: slice) -> None:
        new[part] = values = columns[part] @ mixing
        residual[part] -= np.einsum("ij,ij->i", values, values)

    job.split(len(new), fill, -(-len(new) // _ROWS_AT_ONCE))


def _thin(block: Array, bars: Array, most: int) -> tuple[list[int], Array]:
    """The proposals that rejection sampling accepts, and their Cholesky factor, (accepted, accepted).

    One is accepted if its residual, after those accepted before it, still clears its bar.
    """
    accepted: list[int] = []
    lower = np.zeros_like(block)
    for index, bar in enumerate(bars):
        column = block[:, index] - lower @ lower[index]
        if column[index] > bar and len(accepted) < most:
            lower[index:, len(accepted)] = column[index:] / np.sqrt(column[index])
            accepted.append(index)
    return accepted, lower[accepted, : len(accepted)]
