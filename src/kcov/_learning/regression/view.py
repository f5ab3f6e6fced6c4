"""How the regressor sees its rows: corrected, in deviations, and with columns weighed by their relevance."""

from dataclasses import replace

import numpy as np

from ..._operators.kernels import Kernel
from ..._operators.survey import survey
from ..._rows.rows import Rows
from ..._solvers.request import Request
from ..._typing import Array
from ..column_map import ColumnMap, block_of, bulk_of, movable_columns
from .corrections import PURE, Corrections, column_sums

_WIDER = 3  # than the aligners' default bandwidth: a smoother function survives a shift better
_LEAST_RELEVANCE = 0.02  # of the mean, so that `novelty` still sees every column


class View:
    """`samples` are of the source and of the target, as read. Reads all rows of the domains once."""

    def __init__(self, request: Request, samples: list[Rows], labelled: Rows | None, sources: int) -> None:
        self._request, kernel = request, request.kernel
        movable = not callable(kernel.function) and kernel.function != "chi2"
        self.columns = columns = movable_columns(samples) if movable else np.arange(0)
        self._rescaled = kernel.function in ("linear", "rbf", "laplacian", "poly") and kernel.gamma is None
        self._centred = self._rescaled or kernel.function in ("linear", "rbf", "laplacian")

        self._unit = _unit_beside(samples[0], columns)

        ones = np.ones((1, len(columns)))
        self._plain = ColumnMap(columns, ones, 0 * ones)
        if len(columns):
            bulk = bulk_of([block_of(rows.read(0, rows.count), columns) for rows in samples])
            self._plain = replace(self._plain, bulk=bulk)
        self._origin = self._plain.bulk.mean(axis=0) if self._plain.bulk is not None else ones[0]

        source, target = request.domains
        parts = [(source, 0), (target, sources)]
        if labelled is not None:
            each = target.total_weight / target.weighted_count
            parts.append((replace(labelled, weights=np.full(labelled.count, each)), sources))
        centred = self._plain.then(ones[0], self._origin)
        sums = [column_sums(centred, rows, sources + 1, own, request.job) for rows, own in parts]
        self._sums = sum(sums[1:], sums[0])
        self.count_sources(np.ones(sources))

    def count_sources(self, weights: Array) -> None:
        """Start again, with each source counting so much."""
        self.corrections = found = Corrections(self._plain, self._origin, self._sums, weights)
        self.centre = found.centre * self._centred
        self.scale = self._unit / found.spread if self._rescaled else np.ones(len(self.columns))

    def under(self, weights: Array) -> ColumnMap:
        """For these weights of the corrections."""
        return self.corrections.blend(weights).then(self.scale, self.centre)

    def weigh_columns(self, sample: Rows, targets: Array) -> None:
        """`sample` is of the sources. With few rows for each column, relevance would be noise."""
        if self._rescaled and 2 * len(self.columns) == 2 * sample.layout.width <= sample.count:
            values = self.under(PURE[2]).on(sample).read(0, sample.count)
            self.scale = self.scale * _relevance(block_of(values, self.columns), targets)

    def kernels(self, source: Rows, target: Rows) -> list[Kernel]:
        """The members': the one that was asked for, settled on the rows as seen, and the linear one."""
        asked, seen = self._request.kernel, self.under(PURE[2])
        samples = [seen.on(source), seen.on(target, -1)]
        kernel = survey(
            asked, samples, self._request.seed, self._request.job, must_vary=False
        ).kernel.in_double()
        if asked.gamma is None and kernel.gamma and kernel.function != "poly":
            kernel = replace(kernel, gamma=kernel.gamma / _WIDER)
        return (
            [kernel]
            if callable(kernel.function) or kernel.function == "linear"
            else [kernel, Kernel("linear")]
        )


def _unit_beside(sample: Rows, columns: Array) -> float:
    """Beside sparse columns that cannot move, the others get the size of a typical entry of those."""
    if sample.layout.storage != "sparse":
        return 1.0
    chunk = sample.read(0, sample.count)
    others = chunk.data[~np.isin(chunk.indices, columns)]
    return float(np.median(np.abs(others[others != 0]))) if others.any() else 1.0


def _relevance(values: Array, targets: Array) -> Array:
    """For each standardised column, the typical slope along it of a smooth fit."""
    width, lengths = values.shape[1], np.einsum("ij,ij->i", values, values)
    gram = np.exp((2 * values @ values.T - lengths - lengths[:, None]) / (8 * width))
    squares = np.zeros(width)
    for solution in np.linalg.solve(gram + 1 + 0.03 * np.eye(len(gram)), targets).T:
        slopes = gram @ (solution[:, None] * values) - (gram @ solution)[:, None] * values
        squares += np.mean(slopes**2, axis=0)
    slopes = np.sqrt(squares)
    return np.maximum(slopes / slopes.mean(), _LEAST_RELEVANCE) if slopes.any() else np.ones(width)
