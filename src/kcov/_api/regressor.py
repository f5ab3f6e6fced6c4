"""A regressor for a shifted target that needs no tuning. docs/regressor.md has the recipe."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._adapting.candidates import Choices
from .._adapting.predictor import Predictor
from .._adapting.regressing import adapted_regressor
from .._adapting.source import Outcome
from .._adapting.target import Target
from .._correcting.applying import corrected_rows
from .._inputs import tensors
from .._inputs.holding import as_table, unwrap
from .._inputs.labels import read_targets
from .._inputs.opening import is_sparse, with_weights
from .._inputs.rows import Rows
from .._operators.ops import Ops
from .._operators.rowwise import RowInfo, sum_rows
from .._ridge.function import Function
from .._runtime import checks
from .._runtime.errors import warn
from .._typing import Array, Chunk, Data
from .learner import Learner, stored


@dataclass(eq=False, repr=False, kw_only=True)
class AlignedRegressor(Learner):
    """A regressor that learns from labelled sources and predicts on a shifted target, with nothing to tune.

    It weighs four hypotheses by evidence that needs no target labels: nothing moved, each column has an
    offset, each has a gain too, or a few columns moved.

    Parameters
    ----------
    {settings}

    References
    ----------
    Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2006, for ridge regression and its
    leave-one-out errors.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X = np.random.default_rng(0).normal(size=(400, 3))
    >>> y, X_target = X[:, 0] - X[:, 1], X[200:] * [60, 1, 1]
    >>> kcov.AlignedRegressor().fit(X[:200], y[:200], X_target).score(X_target, y[200:]) > 0.95
    True
    """

    def _with_answers(self, rows: Rows, y: Data) -> tuple[Rows, Outcome]:
        given = read_targets(y, rows, "y_source")
        labels = _as_columns(given, "y_source")
        return replace(rows, labels=labels), Outcome(labels.shape[1], given.ndim == 1)

    def _with_known(self, rows: Rows | None, y: Data, outcome: Outcome) -> tuple[Rows | None, None]:
        if rows is not None:
            rows = replace(
                rows, labels=_as_columns(read_targets(y, rows, "y_labelled"), "y_labelled", outcome.count)
            )
        return rows, None

    def _adapt(self, target: Target, known: None, choices: Choices) -> tuple[Predictor, list[str]]:
        return adapted_regressor(target, choices)

    def predict(self, X: Data, domain: Data = "target") -> Data:
        """The predictions, (rows,) or (rows, outputs) like `y_source`. Each depends on its own row alone.

        Parameters
        ----------
        X : rows
            A Dask array gives a lazy result.
        domain : "target", "source" or a source's name, default "target"
            Where the rows come from.
        """
        rows, chosen = self._open(X, domain)
        values = self._evaluated(chosen.scores, rows, "predict")
        return values[:, 0] if self._fitted.flat else values

    def predict_interval(self, X: Data, coverage: float = 0.9, domain: Data = "target") -> tuple[Data, Data]:
        """The intervals' ends, each shaped like `predict`, that hold a true value with chance `coverage`.

        Their width comes from the labelled target rows' leave-one-out errors. That takes
        ``coverage / (1 - coverage)`` such rows; with fewer, a warning says that the coverage is the source's.
        """
        fitted, level = self._fitted, checks.finite_number(coverage, "coverage")
        if not 0 < level < 1:
            raise ValueError(f"coverage must lie between 0 and 1, but is {coverage!r}")
        rows, chosen = self._open(X, domain)
        predicted, errors = self.predict(rows, domain), stored(chosen.errors, "intervals")
        if chosen is fitted.domains[-1] and _conformal_rank(count := len(errors), level) > count:
            errors = stored(fitted.domains[0].errors, "intervals")
            warn(
                f"the intervals' coverage is the source's, and may be lower on the target: a coverage of "
                f"{level:g} there takes {np.ceil(level / (1 - level) - 1e-9):.0f} labelled target rows "
                f"(X_labelled), and the fit had {count}"
            )
        reach = errors[min(_conformal_rank(len(errors), level), len(errors)) - 1]
        reach = tensors.delivered(reach.astype(rows.result_dtype), rows.device_name)
        high = predicted + reach
        predicted -= reach
        return predicted, high

    def score(self, X: Data, y: Data, domain: Data = "target", *, sample_weight: Data = None) -> float:
        """The R², as a mean over the outputs. For a constant `y`, 1 if it is predicted and otherwise 0."""
        rows, chosen = self._open(X, domain)
        truth = _as_columns(read_targets(y, rows, "y"), "y", len(chosen.scores.bias))
        if not rows.count:
            raise ValueError("X has no rows to score")
        rows = replace(with_weights(rows, sample_weight, "sample_weight"), labels=truth)
        middle = truth.mean(axis=0) if rows.weights is None else rows.weights @ truth / rows.total_weight
        (memory, more), squares = chosen.scores.cost(rows), partial(_squares, chosen.scores, middle)
        with self._job(self._fitted.setup.kernel.function, rows) as job:
            errors, total = (
                np.array(sum_rows(rows, job, squares, 2 * len(middle), memory, **more)) / rows.total_weight
            )
        varies, exact = (np.ptp(truth, axis=0) > 0) & (total > 0), errors <= (1e-12 * middle) ** 2
        return float(np.mean(np.where(varies, 1 - errors / np.where(varies, total, 1), exact)))

    def transform(self, X: Data, domain: Data = "target") -> Data:
        """The corrected rows, (rows, features), as the sources would have measured them.

        Sparse rows stay sparse, a missing cell is NaN, and a category is its index among the sorted levels.
        `Corrector` returns the container that it is given.
        """
        if self._fitted.setup.layout.storage == "samples":
            raise ValueError("transform corrects columns, but the fitted samples were not a table")
        table = as_table(unwrap(X, "X"), "X", self._fitted.setup.layout.missing)
        rows, chosen = self._open(table, domain)
        rows = replace(
            rows, layout=replace(rows.layout, storage="sparse" if is_sparse(table.data) else "dense")
        )
        with self._job(self._fitted.setup.kernel.function, rows) as job:
            return self._framed(corrected_rows(rows, chosen.correction, job), rows, rows.layout.columns)


def _as_columns(values: Array, name: str, outputs: int | None = None) -> Array:
    columns = values[:, None] if values.ndim == 1 else values
    if outputs not in (None, columns.shape[1]):
        raise ValueError(f"{name} has {columns.shape[1]} outputs, but y_source has {outputs}")
    if columns.size and max(columns.max(), -columns.min()) > 1e140:
        raise ValueError(f"the squares of the values in {name} are beyond float64's range: rescale them")
    return columns


def _conformal_rank(count: int, coverage: float) -> int:
    """The rank from 1, among `count` ascending errors, that a new error stays under with this probability."""
    return max(1, math.ceil((count + 1) * coverage - 1e-9))


def _squares(function: Function, middle: Array, chunk: Chunk, ops: Ops, info: RowInfo) -> list[Data]:
    """The weighted sums of the squared errors of the function, and of those of a constant."""
    truth, weights = ops.put(info.labels), ops.put(info.weights)
    return [weights @ (truth - guess) ** 2 for guess in (function.evaluate(chunk, ops), ops.constant(middle))]
