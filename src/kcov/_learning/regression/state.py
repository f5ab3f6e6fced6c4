"""What the regressor's fit leaves behind."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from ..._operators.kernels import Batch
from ..._operators.maps import KernelMap
from ..._rows import chunks, foreign
from ..._rows.rows import Rows
from ..._runtime.needs import Need
from ..._runtime.resources import Job
from ..._solvers.request import Request, Setup
from ..._typing import Array, Data
from ..column_map import ColumnMap
from ..neighbours import Neighbours
from ..report import Findings
from ..ridge import fit_ridge


@dataclass(frozen=True, eq=False)
class Predictor:
    """The sum of maps with different kernels."""

    members: tuple[KernelMap, ...]

    @property
    def outputs(self) -> int:
        return self.members[0].columns

    def values(self, rows: Rows, job: Job, out: Data = None) -> Data:
        out = np.empty((rows.count, self.outputs)) if out is None else out
        for place, member in enumerate(self.members):
            member.write(rows, job, out, "predict", add=place > 0)
        return out

    def squares(self, middle: Array, rows: Rows, job: Job) -> Array:
        """Two rows of weighted sums: of its squared errors on the rows' labels, and of those of `middle`."""
        assert rows.labels is not None
        sums, each = np.zeros((2, self.outputs)), Need(predictions_and_errors=24 + 32 * self.outputs)
        size = min(rows.count, max(16, job.spare // (4 * each.size)))
        with job.holding(size * each):
            for start in range(0, rows.count, size):
                truth = rows.labels[start : start + size]
                piece = rows if size == rows.count else rows.take(start + np.arange(len(truth)))
                weights = np.ones(len(truth)) if rows.weights is None else rows.weights[start : start + size]
                sums += [weights @ (truth - guess) ** 2 for guess in (self.values(piece, job), middle)]
        return sums

    def __add__(self, other: "Predictor") -> "Predictor":
        return Predictor(self.members + other.members)

    def refined(self, request: Request, rows: Rows, prior: float) -> "Predictor":
        """Plus a ridge regression on what it misses of the rows' labels, with rho = `prior` / rows."""
        assert rows.labels is not None
        residuals = rows.labels
        if self.members:
            residuals = residuals - foreign.as_numpy(rows.map(self.values, self.outputs, request.job))
        return self + Predictor((_compact(fit_ridge(request, rows, residuals, prior / rows.weighted_count)),))

    def times(self, factors: Array) -> "Predictor":
        """With one factor for each output."""
        return Predictor(tuple(member.then(lambda values: values * factors) for member in self.members))

    def plus(self, amounts: Array) -> "Predictor":
        first, *others = self.members
        return Predictor((replace(first, offset=first.offset - amounts), *others))

    def is_sound(self) -> bool:
        return len({member.columns for member in self.members}) == 1


def _compact(member: KernelMap) -> KernelMap:
    """A linear function is one row of slopes for each output."""
    (term,) = member.terms
    if member.kernel.function != "linear":
        return member
    if chunks.is_sparse(rows := term.support.rows):
        columns, places = np.unique(rows.indices, return_inverse=True)  # all would take too much memory
        used = sp.csr_array((rows.data, places, rows.indptr), shape=(rows.shape[0], len(columns)))
        values = (used.T @ term.coefficients).T
        slopes = chunks.repeated_row(values[0], columns, (len(values), rows.shape[1]))
        slopes = chunks.with_values(slopes, values.ravel())
    else:
        slopes = term.coefficients.T @ rows
    return KernelMap.of(Batch(member.kernel, slopes), np.eye(member.columns), member.offset)


@dataclass(frozen=True, eq=False)
class Regression:
    setup: Setup
    names: Data  # of the sources, as a tuple; empty without source_groups
    correction: ColumnMap  # of each source and, last, of the target
    centre: Array  # the members see (corrected columns - centre) * scale
    scale: Array
    source: Predictor
    target: Predictor
    flat: bool  # whether y_source had one dimension
    source_errors: Array  # the sizes of held-out errors, ascending for each output
    labelled_errors: Array
    neighbours: Neighbours
    findings: Findings

    @property
    def view(self) -> ColumnMap:
        return self.correction.then(self.scale, self.centre)

    def predicting(self, rows: Rows, domain: int) -> tuple[Predictor, Rows]:
        """A domain's predictor, and its rows as that sees them."""
        is_target = domain == len(self.correction.scale) - 1
        return self.target if is_target else self.source, self.view.on(rows, domain)

    def is_sound(self) -> bool:
        columns, width, outputs = self.correction.columns, self.setup.layout.width, self.source.outputs
        every = self.setup.layout.storage != "dense" or len(columns) in (0, width)
        errors = self.source_errors, self.labelled_errors
        return (
            isinstance(self.names, tuple)
            and len(self.correction.scale) == max(1, len(self.names)) + 1
            and self.centre.shape == self.scale.shape == columns.shape
            and every
            and bool((columns < width).all())
            and self.target.outputs == outputs
            and all(part.shape[1:] == (outputs,) for part in errors)
            and len(self.source_errors) > 0
        )


def conformal_rank(count: int, coverage: float) -> int:
    """Which of `count` ascending errors, from 1, a new error stays under with this probability."""
    return max(1, math.ceil((count + 1) * coverage - 1e-9))
