"""Ridge regression from the moments of explicit features, with its leave-one-out error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from .._columns.sampling import in_memory, labels_of, stratified, subset
from .._inputs.rows import Rows
from .._runtime.resources import Job
from .._typing import Array, Result
from .dual import hill_climb, targets_of, upper_factor

TILE_ROWS = 2048  # whose features are held at once. No budget changes it, so float32 sums keep their bits
LEVERAGE_ROWS = 512  # rows on which the mean leverage is measured
THREAD_PIECE = 256  # rows or columns that one thread takes
# Of the covariance's trace, by the bytes of a float: more than its round-off.
_COVARIANCE_JITTER = {4: 5e-8, 8: 2e-15}
_MOST_LEVERAGE = 0.95  # with replicates, whose number is only an estimate
_BELOW_ONE = 1 - 1e-9
_PENALTY_GAIN = 0.001  # the share of the error that a step of the penalty must save


@dataclass(frozen=True, eq=False)
class Training:
    """Rows in memory with their regression targets, which stand for a larger domain or are all of it."""

    rows: Rows
    indices: Array  # among the domain's rows
    targets: Array  # (rows, outputs)
    copies: float = 1.0  # how many replicates of a row it holds

    @staticmethod
    def of(rows: Rows, outputs: int, size: int, random: np.random.Generator, copies: float = 1) -> "Training":
        indices, weights = stratified(rows, size, random)
        sample = in_memory(subset(rows, indices, weights))
        copies = 1 + (copies - 1) * sample.count / rows.weighted_count
        return Training(sample, indices, targets_of(labels_of(sample), outputs), copies)

    @cached_property
    def shares(self) -> Array:
        return self.rows.shares()

    def probes(self, count: int = LEVERAGE_ROWS) -> tuple[Array, Array]:
        """The indices and the weights, both 1-D, of up to `count` rows, most of them far from the mean."""
        if self.rows.count <= count:
            return np.arange(self.rows.count), self.shares
        sizes = np.square(self.targets - self.shares @ self.targets).sum(axis=1)
        sizes += self.shares @ sizes or 1
        indices = replace(self.rows, weights=self.shares * sizes).sample_indices(count, 0)
        return indices, 1 / sizes[indices]

    def shares_at(self, indices: Array) -> Array:
        """The share that each of these rows of the domain has here with its replicates, or 0, (indices,)."""
        places = np.searchsorted(self.indices, indices).clip(max=len(self.indices) - 1)
        return self.copies * self.shares[places] * (self.indices[places] == indices)


class Fit(NamedTuple):
    penalty: float
    error: float  # the mean squared error of rows that are left out
    coefficients: Array
    jitter: float = 0.0  # what was added to the diagonal, so that round-off does not decide the result
    bias: float = 0.0  # the part of the error that this accounts for


@dataclass(frozen=True, eq=False)
class Primal:
    """The centred moments of features and targets, from which the fit for any penalty follows."""

    count: int  # of the rows
    mean: Array
    covariance: Array
    cross: Array  # (features, outputs)
    target_mean: Array
    variance: float  # of the targets, in all
    norm: Array | None  # |f|^2 is c' norm c for coefficients c; None is the identity
    training: Training
    probes: tuple[Array, Array]  # as the training rows give them
    probed: Array  # their features
    job: Job

    @staticmethod
    def of(features: Callable[[Array], Array], training: Training, norm: Array, job: Job) -> "Primal":
        """The moments of `features(part)`, (part's rows, features), in the precision of `norm`."""
        size, dtype, shares, count = len(norm), norm.dtype, training.shares, training.rows.count
        target_mean, probing = shares @ training.targets, training.probes()
        roots = np.sqrt(count * shares).astype(dtype)[:, None]
        sides = np.column_stack([training.targets - target_mean, np.ones(count)]).astype(dtype) * roots
        # Sums are taken about a typical row, since a covariance would drown in the square of the mean.
        probed = features(probing[0])
        origin, square, cross = probed.mean(axis=0), np.zeros_like(norm), np.zeros((size, sides.shape[1]))
        width = max(THREAD_PIECE, -(-size // 4))
        pairs = [*combinations_with_replacement([slice(at, at + width) for at in range(0, size, width)], 2)]
        buffer = np.empty((min(count, TILE_ROWS), size), dtype)

        def fill(first: int, indices: Array) -> None:
            piece = buffer[indices[0] : indices[-1] + 1]
            np.subtract(features(first + indices), origin, out=piece)
            piece *= roots[first + indices]

        def add(tile: Array, pair: tuple[slice, slice]) -> None:
            square[pair] += tile[:, pair[0]].T @ tile[:, pair[1]]

        for first in range(0, count, TILE_ROWS):
            tile = buffer[: count - first]
            in_pieces(partial(fill, first), len(tile), size, job)
            job.map(partial(add, tile), pairs)
            cross += tile.T @ sides[first : first + TILE_ROWS]
            job.report("ridge regression" * (count > 3 * TILE_ROWS), first + len(tile), count)
        shift = (cross[:, -1] / count).astype(dtype)
        for rows, columns in pairs:
            square[rows, columns] = square[rows, columns] / count - np.outer(shift[rows], shift[columns])
            square[columns, rows] = square[rows, columns].T
        variance = float(shares @ np.square(training.targets - target_mean).sum(axis=1))
        moments = origin + shift, square, cross[:, :-1] / count, target_mean, variance
        return Primal(count, *moments, norm, training, probing, probed, job)

    def factor(self, penalty: float) -> tuple[Array, float]:
        """The upper Cholesky factor of the system, and the jitter that it took."""
        size, ridge = len(self.covariance), penalty / self.count
        jitter = _COVARIANCE_JITTER[self.covariance.itemsize] * (
            float(self.covariance.trace()) + ridge * size
        )
        while True:
            system = self.covariance.copy() if self.norm is None else ridge * self.norm
            if self.norm is not None:
                system += self.covariance
            system.flat[:: size + 1] += jitter + ridge * (self.norm is None)
            try:
                return upper_factor(system, self.job), jitter
            except ValueError:
                if not (jitter := 4 * jitter) < np.inf:
                    raise

    def fit(self, penalty: float) -> Fit:
        """The fit. Unless every row is a probe, its error is by generalised cross-validation."""
        (factor, jitter), training = self.factor(penalty), self.training
        coefficients = self.solved(factor, self.cross)
        penalised = (
            penalty / self.count * self.normed(coefficients.astype(factor.dtype)) + jitter * coefficients
        )
        error = self.variance - np.vdot(coefficients, self.cross + penalised)
        indices, weights = self.probes
        shares = training.shares[indices]
        values, leverages = self._values(factor, coefficients, self.probed.__getitem__, len(indices))
        leverages = np.minimum(leverages * shares * training.rows.count / self.count, _BELOW_ONE)
        squares = np.square(training.targets[indices] - values).sum(axis=1)
        if len(shares) == self.count and training.copies == 1:
            error = shares @ (squares / (1 - leverages) ** 2)
        else:  # a row's leverage counts as much as its error
            leverage = np.average(leverages, weights=weights * squares / (1 - leverages) + 1e-300)
            error = max(error, 0) / (1 - min(training.copies * leverage, _MOST_LEVERAGE)) ** 2
        bias = jitter**2 * np.vdot(coefficients, self.solved(factor, coefficients))
        return Fit(penalty, float(error) + 1e-12, coefficients, jitter, float(bias))

    def tuned(self, penalty: float) -> Fit:
        """The fit with the best penalty, which is sought in steps of 4 from this one."""

        def moved(fit: Fit, by: float) -> Fit:
            return self.fit(fit.penalty * by)

        return hill_climb(self.fit(penalty), moved, 4, _PENALTY_GAIN)

    def solved(self, factor: Array, sides: Array) -> Array:
        return cho_solve((factor, False), sides.astype(factor.dtype), check_finite=False).astype(np.float64)

    def normed(self, coefficients: Array) -> Array:
        return coefficients if self.norm is None else self.norm @ coefficients

    def left_out(self, fit: Fit, features: Callable[[Array], Array], targets: Array, shares: Array) -> Array:
        """The predictions, (rows, outputs), for rows with these shares of the fit, each without its own."""
        values, leverages = self._values(
            self.factor(fit.penalty)[0], fit.coefficients, features, len(targets)
        )
        leverages = np.minimum(shares * leverages, _MOST_LEVERAGE if self.training.copies > 1 else _BELOW_ONE)
        return targets - (targets - values) / (1 - leverages)[:, None]

    def _values(
        self, factor: Array, coefficients: Array, features: Callable[[Array], Array], count: int
    ) -> tuple[Array, Array]:
        """The values of some rows, (count, outputs), and their leverages over their shares, (count,)."""

        def of_piece(indices: Array) -> Array:
            centred = features(indices) - self.mean
            values = centred @ coefficients.astype(centred.dtype) + self.target_mean
            whitened = solve_triangular(factor, centred.T, trans=1, overwrite_b=True, check_finite=False)
            return np.column_stack([values, 1 + np.einsum("ij,ij->j", whitened, whitened)])

        both = np.vstack(in_pieces(of_piece, count, len(factor), self.job))
        return both[:, :-1], both[:, -1]


def in_pieces(work: Callable[[Array], Result], count: int, width: int, job: Job) -> list[Result]:
    """`work(indices)` for fixed pieces of range(count), on the threads that have room for `width` floats."""
    pieces = np.split(np.arange(count), range(THREAD_PIECE, count, THREAD_PIECE))
    at_once = 1 + max(0, job.spare) // (32 * THREAD_PIECE * width + 1)
    return [
        done for at in range(0, len(pieces), at_once) for done in job.map(work, pieces[at : at + at_once])
    ]


def conjugate_gradients(
    product: Callable[[Array], Array],
    residual: Array,
    precondition: Callable[[Array], Array],
    enough: float,
    steps: int,
) -> Array:
    """The x with product(x) = residual, or as near as `steps` get while each promises more than `enough`."""
    found, direction, before = np.zeros_like(residual), np.zeros_like(residual), 1.0
    for _ in range(steps):
        solved = precondition(residual)
        if (size := float(np.vdot(residual, solved))) <= enough:
            break
        direction, before = solved + size / before * direction, size
        image = product(direction)
        length = size / np.vdot(direction, image)
        found, residual = found + length * direction, residual - length * image
    return found
