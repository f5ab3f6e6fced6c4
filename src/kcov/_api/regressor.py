"""A regressor for a shifted target that needs no tuning. docs/regressor.md has the recipe."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._learning import on_device
from .._learning.regression.corrections import CORRECTIONS
from .._learning.regression.state import Predictor, Regression, conformal_rank
from .._learning.regression.training import RegressionTraining
from .._learning.report import Findings, Report
from .._rows import chunks, tensors
from .._rows.labels import read_targets
from .._rows.opening import with_weights
from .._rows.rows import Rows
from .._runtime import checks
from .._runtime.errors import warn
from .._runtime.resources import Job
from .._runtime.tiling import Walk
from .._typing import Array, Chunk, Data, KernelFunction
from .learner import Learner, Posed, domain_number


@dataclass(eq=False, repr=False, kw_only=True)
class AlignedRegressor(Learner[Regression]):
    """Learns numbers from labelled sources and predicts them on a target, with nothing to tune.

    It corrects each domain's columns as far as the evidence asks, and averages a kernel and a linear ridge
    regression. Here `kernel` is "laplacian" by default, ``solver="auto"`` is exact up to 4,096 source rows,
    and `tol` has no effect.

    Parameters
    ----------
    correction : {"auto", "none", "centre", "standardise"}, default "auto"
        What the domains' columns need. "none" if they differ because the things measured do, "centre" if the
        measurement has an offset, and "standardise" if it has a gain too. "auto" weighs the three.
    {settings}
    """

    correction: str = "auto"
    kernel: str | KernelFunction = "laplacian"

    _state_type = Regression

    def _learn(self, posed: Posed, y_source: Data, y_labelled: Data) -> tuple[Regression, Findings]:
        correction = checks.one_of(self.correction, "correction", ("auto", *CORRECTIONS))
        request, names, labelled = posed
        source, target = request.domains
        given = read_targets(y_source, source, "y_source")
        targets = _as_columns(given, "y_source")
        request = replace(request, domains=[replace(source, labels=targets), target])
        if labelled is not None:
            answers = read_targets(y_labelled, labelled, "y_labelled")
            answers = _as_columns(answers, "y_labelled", targets.shape[1])
            labelled = replace(labelled, labels=answers) if labelled.count else None
        state = RegressionTraining(request, names, labelled, correction, self.solver).run(given.ndim == 1)
        return state, state.findings

    def predict(self, X: Data, domain: Data = "target") -> Data:
        """Of shape (rows,) or (rows, outputs), like `y_source`. A row's result does not depend on the others.

        Parameters
        ----------
        X : rows
            A Dask array gives a lazy result.
        domain : "target", "source" or a source's name, default "target"
            Where the rows come from.
        """
        fitted = self._fitted
        predictor, rows = fitted.predicting(fitted.setup.open(X, "X"), domain_number(fitted.names, domain))
        with self._job(fitted.setup.kernel.function, rows) as job:
            values = rows.map(partial(_predicted, predictor), predictor.outputs, job)
        return values[:, 0] if fitted.flat else values

    def predict_interval(self, X: Data, coverage: float = 0.9, domain: Data = "target") -> tuple[Data, Data]:
        """The lower and the upper ends of intervals that hold each true value with probability `coverage`.

        Their width comes from the labelled target rows' leave-one-out errors. That takes
        ``coverage / (1 - coverage)`` such rows; with fewer, a warning says that the coverage is the source's.
        """
        fitted, level = self._fitted, checks.finite_number(coverage, "coverage")
        if not 0 < level < 1:
            raise ValueError(f"coverage must lie between 0 and 1, but is {coverage!r}")
        rows = fitted.setup.open(X, "X")
        predicted, errors = self.predict(rows, domain), fitted.source_errors
        if domain_number(fitted.names, domain) == len(fitted.correction.scale) - 1:
            if conformal_rank(count := len(fitted.labelled_errors), level) <= count:
                errors = fitted.labelled_errors
            else:
                warn(
                    f"the intervals' coverage is the source's, and may be lower on the target: a coverage of "
                    f"{level:g} there takes {np.ceil(level / (1 - level) - 1e-9):.0f} labelled target rows "
                    f"(X_labelled), and the fit had {count}"
                )
        reach = errors[min(conformal_rank(len(errors), level), len(errors)) - 1]
        reach = tensors.delivered(reach.astype(rows.result_dtype), rows.home)
        high = predicted + reach
        predicted -= reach
        return predicted, high

    def score(self, X: Data, y: Data, domain: Data = "target", *, sample_weight: Data = None) -> float:
        """R², as a mean over the outputs. For a constant `y`, 1 if it is predicted and otherwise 0."""
        fitted = self._fitted
        predictor, rows = fitted.predicting(fitted.setup.open(X, "X"), domain_number(fitted.names, domain))
        truth = _as_columns(read_targets(y, rows, "y"), "y", predictor.outputs)
        if not rows.count:
            raise ValueError("X has no rows to score")
        rows = replace(with_weights(rows, sample_weight, "sample_weight"), labels=truth)
        middle = truth.mean(axis=0) if rows.weights is None else rows.weights @ truth / rows.total_weight
        with self._job(fitted.setup.kernel.function, rows) as job:
            errors, total = rows.reduce(partial(predictor.squares, middle), job) / rows.total_weight
        varies, exact = (np.ptp(truth, axis=0) > 0) & (total > 0), errors <= (1e-12 * middle) ** 2
        return float(np.mean(np.where(varies, 1 - errors / np.where(varies, total, 1), exact)))

    def transform(self, X: Data, domain: Data = "target") -> Data:
        """The corrected rows, as the sources would have measured them. Sparse rows stay sparse."""
        fitted = self._fitted
        rows = fitted.correction.on(fitted.setup.open(X, "X"), domain_number(fitted.names, domain))
        if rows.layout.storage == "samples":
            raise ValueError("transform corrects columns, but the fitted samples were not a table")
        with self._job(fitted.setup.kernel.function, rows) as job:
            return self._framed(rows.map(_corrected, rows.layout.width, job), rows, rows.layout.columns)

    def novelty(self, X: Data, domain: Data = "target") -> Data:
        """Each corrected row's distance from the nearest source rows: about 1 for a source's own."""
        fitted = self._fitted
        seen = replace(fitted.view, bulk=None)  # a wild cell is news
        rows = seen.on(fitted.setup.open(X, "X"), domain_number(fitted.names, domain))
        with self._job(fitted.setup.kernel.function, rows) as job:
            return rows.map(fitted.neighbours.distances, 1, job)[:, 0]

    def report(self) -> Report:
        """What moved, what was corrected, how much each source counted, and how far to trust the result."""
        return self._fitted.findings.report(self._fitted.names)


def _as_columns(values: Array, name: str, outputs: int | None = None) -> Array:
    columns = values[:, None] if values.ndim == 1 else values
    if outputs not in (None, columns.shape[1]):
        raise ValueError(f"{name} has {columns.shape[1]} outputs, but y_source has {outputs}")
    if columns.size and max(columns.max(), -columns.min()) > 1e140:
        raise ValueError(f"the squares of the values in {name} are beyond float64's range: rescale them")
    return columns


def _predicted(predictor: Predictor, rows: Rows, job: Job) -> Array:
    return predictor.values(rows, job, rows.blank(predictor.outputs, job))


def _corrected(rows: Rows, job: Job) -> Chunk:
    tiling = Walk(rows).plan(job, 0)
    if job.device is not None:
        return on_device.copy_rows(rows, job)
    if rows.layout.storage == "sparse" and rows.count:
        return chunks.concatenate([chunk.astype(rows.result_dtype) for chunk in tiling.chunks()])
    out = np.empty((rows.count, rows.layout.width), rows.result_dtype)
    for place, chunk in enumerate(tiling.chunks()):
        out[place * tiling.chunk :][: len(chunk)] = chunk
    return out
