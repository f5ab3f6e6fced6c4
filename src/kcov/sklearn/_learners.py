"""The classifier and the regressor."""

from importlib import import_module
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from .._adapting.report import Report
from .._api import classifier, regressor
from .._inputs import foreign
from .._inputs.labels import accuracy, read_targets, require_given
from .._runtime.memory import MemoryEstimate
from .._runtime.resources import reserving
from .._typing import Array, Data
from ._base import APPLYING, FITTING, Estimator, weights_if_any, wrapping
from ._stack import SKADA_MASK, Stack, computed, marked, plain, stretch

_CHECKED_LABELS = 4096  # for their kind; the core checks them all


class _LearnerEstimator(Estimator):
    _takes_tables = True
    __metadata_request__fit = FITTING | {"labelled": True}
    __metadata_request__predict = APPLYING
    __metadata_request__score = APPLYING | FITTING

    @property
    def _n_features_out(self) -> int:
        return self.model_.transform(np.empty((0, self.model_._fitted.setup.layout.width))).shape[1]

    def fit(
        self,
        X: Data,
        y: Data,
        *,
        sample_domain: Data | None = None,
        sample_weight: Data | None = None,
        labelled: Data | None = None,
    ) -> Self:
        """The estimator, fitted on the rows of all domains.

        Parameters
        ----------
        X : rows
        y : array with an entry for each row
            Read only in source rows, where -1 is a label like any other, and where `labelled` is true.
        sample_domain : array of shape (rows,), optional
            Sources are pooled unless `separate_sources` is set. Each target gets a fit of its own: the
            largest is ``model_``, and ``further_models_`` has the others by id. Without it the rows serve
            as both domains, with a warning.
        sample_weight : array of shape (rows,), optional
            If it is zero in all target rows, they count equally.
        labelled : array of booleans of shape (rows,), optional
            The target rows whose `y` is known.
        """
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        with self._whole_or_not_at_all():
            stack = self._stack(X, sample_domain, reset=True)
            y = self._shaped(stack.column(y, "y"))
            source, target, arguments, held = self._split(stack, sample_domain, sample_weight)
            require_given(y, source, "y")
            y_source = self._checked(plain(y[source]))
            if len(known := _labelled_indices(stack, labelled, sample_domain)):
                _require_unmasked(plain(y[known]), y_source)
                require_given(y, known, "y")

            def fitted(target: Array | slice, answered: Array) -> Any:
                extras = arguments | {"target_weight": weights_if_any(stack.weights(sample_weight), target)}
                if len(answered):
                    extras |= {"X_labelled": stack.part(stretch(answered)), "y_labelled": plain(y[answered])}
                return self._new_model().fit(stack.part(source), y_source, stack.part(target), **extras)

            with reserving(held + MemoryEstimate(labels=y_source.nbytes * y_source.flags.owndata)):
                ids = stack.ids[known]
                self.model_ = fitted(target, known[~np.isin(ids, self._further)])
                self.further_models_ = {
                    name: fitted(marked(stack.ids == name), known[ids == name]) for name in self._further
                }
            classes = [getattr(model, "classes_", ()) for model in self.further_models_.values()]
            if not all(np.array_equal(other, getattr(self.model_, "classes_", ())) for other in classes):
                raise ValueError(
                    "the targets' labelled rows add different classes: fit each target by itself"
                )
        return self

    def fit_transform(
        self, X: Data, y: Data, *, sample_domain: Data | None = None, allow_source: bool = False, **more: Data
    ) -> Data:
        """The result of `transform` on `X`, (rows, columns), after `fit` on the same rows and domains."""
        self.fit(X, y, sample_domain=sample_domain, **more)
        return self._for_output(self._by_domain("transform", X, sample_domain))

    def predict(self, X: Data, *, sample_domain: Data | None = None, allow_source: bool = False) -> Data:
        """The predictions, (rows,) or (rows, outputs). Takes the arguments of `transform`."""
        return self._by_domain("predict", X, sample_domain)

    def novelty(self, X: Data, *, sample_domain: Data | None = None) -> Data:
        """A score for each row, (rows,), which is higher for rows that are like none of the source's."""
        return self._by_domain("novelty", X, sample_domain)

    def report(self) -> Report:
        """A `Report` of what moved, what was corrected, and how far to trust the result."""
        check_is_fitted(self, "model_")
        return self.model_.report()

    def _to_score(self, stack: Stack, row_bytes: int) -> Data:
        """The predictions for `score`, which count against the budget since they are no output."""
        with reserving(MemoryEstimate(predictions=(row_bytes + 3) * stack.count)):
            return self._applied("predict", stack)

    def _model_of(self, name: Any) -> tuple[Any, Any]:
        return (self.further_models_[name], "target") if name in self._further else (self.model_, name)

    def _shaped(self, y: Array) -> Array:
        return y

    def _checked(self, y: Array) -> Array:
        return y


@wrapping(classifier.AlignedClassifier)
class AlignedClassifier(ClassifierMixin, _LearnerEstimator):  # type: ignore[misc]
    """Each row's class from `kcov.AlignedClassifier`, (rows,), as a scikit-learn classifier.

    It takes the parameters of `kcov.AlignedClassifier` too, and the fitted one is ``model_``.

    Parameters
    ----------
    separate_sources : bool, default False
        Treat each source id in `sample_domain` as a source of its own.

    References
    ----------
    Zhang, Wang, Huang and Nehorai, "Aligning Infinite-Dimensional Covariance Matrices in Reproducing Kernel
    Hilbert Spaces for Domain Adaptation", CVPR 2018.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> y, sample_domain = np.arange(400) % 2, np.repeat([1, -1], 200)
    >>> X = np.random.default_rng(0).normal(size=(400, 3)) + 4 * y[:, None]
    >>> X[200:] = 2 * X[200:] + [9, -9, 0]
    >>> model = kcov.sklearn.AlignedClassifier().fit(X, y, sample_domain=sample_domain)  # y[200:] is not read
    >>> model.score(X[200:], y[200:]) > 0.95
    True
    """

    __metadata_request__predict_proba = __metadata_request__decision_function = APPLYING

    def fit(
        self,
        X: Data,
        y: Data,
        *,
        sample_domain: Data | None = None,
        sample_weight: Data | None = None,
        labelled: Data | None = None,
    ) -> Self:
        """The classifier, fitted as by `AlignedRegressor.fit`, with ``classes_`` and ``adapted_`` set."""
        super().fit(X, y, sample_domain=sample_domain, sample_weight=sample_weight, labelled=labelled)
        self.classes_, self.adapted_ = self.model_.classes_, self.model_.adapted_
        return self

    def predict_proba(
        self, X: Data, *, sample_domain: Data | None = None, allow_source: bool = False
    ) -> Data:
        """Each class's probability, (rows, classes), in the order of ``classes_``."""
        return self._by_domain("predict_proba", X, sample_domain)

    def decision_function(
        self, X: Data, *, sample_domain: Data | None = None, allow_source: bool = False
    ) -> Data:
        """A score for each class, (rows, classes). For two classes, the second's log odds, (rows,)."""
        return self._by_domain("decision_function", X, sample_domain)

    def score(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        *,
        sample_domain: Data | None = None,
        allow_source: bool = False,
    ) -> float:
        """The accuracy of `predict`."""
        stack = self._stack(X, sample_domain, reset=False)
        predicted = self._to_score(stack, self.classes_.itemsize + 8 * (sample_weight is not None))
        return accuracy(predicted, y, stack.rows, stack.weights(sample_weight))

    def _shaped(self, y: Array) -> Array:
        if y.ndim != 1:
            column_or_1d(y, warn=True)  # its result would have lost a mask
        return y.ravel()

    def _checked(self, y: Array) -> Array:
        if y.dtype.kind != "O":
            check_classification_targets(y[:: 1 + len(y) // _CHECKED_LABELS])
        return y


@wrapping(regressor.AlignedRegressor)
class AlignedRegressor(RegressorMixin, _LearnerEstimator):  # type: ignore[misc]
    """Predictions of `kcov.AlignedRegressor`, (rows,) or (rows, outputs), as a scikit-learn regressor.

    It takes the parameters of `kcov.AlignedRegressor` too, and the fitted one is ``model_``.

    Parameters
    ----------
    separate_sources : bool, default False
        Treat each source id in `sample_domain` as a source of its own.

    References
    ----------
    Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2006, for ridge regression and its
    leave-one-out errors.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X, sample_domain = np.random.default_rng(0).normal(size=(400, 3)), np.repeat([1, -1], 200)
    >>> y = X[:, 0] - X[:, 1]
    >>> X[200:, 0] *= 60
    >>> model = kcov.sklearn.AlignedRegressor().fit(X, y, sample_domain=sample_domain)  # y[200:] is not read
    >>> model.score(X[200:], y[200:]) > 0.95
    True
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict_interval(
        self, X: Data, coverage: float = 0.9, *, sample_domain: Data | None = None
    ) -> tuple[Data, Data]:
        """The intervals' lower and upper ends, each shaped like `predict`, for this `coverage`."""

        def both_ends(model: Any, rows: Data, domain: Any) -> Data:
            lower, upper = map(computed, model.predict_interval(rows, coverage, domain))
            if foreign.is_tensor(lower):
                return import_module("torch").stack([lower, upper], 1)
            return np.stack([lower, upper], 1)

        ends = self._by_domain(both_ends, X, sample_domain)
        return ends[:, 0], ends[:, 1]

    def score(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        *,
        sample_domain: Data | None = None,
        allow_source: bool = False,
    ) -> float:
        """The R² of `predict`."""
        stack = self._stack(X, sample_domain, reset=False)
        truth = read_targets(y, stack.rows, "y")
        # The predictions, the truth, and the arrays of differences in r2_score.
        predicted = self._to_score(stack, 32 * truth[:1].size + 8 * (sample_weight is not None))
        return float(r2_score(truth, foreign.as_numpy(predicted), sample_weight=stack.weights(sample_weight)))


def _labelled_indices(stack: Stack, labelled: Data | None, sample_domain: Data | None) -> Array:
    if labelled is None or sample_domain is None:
        return np.empty(0, np.intp)
    mask = stack.column(labelled, "labelled")
    if mask.ndim != 1 or not np.isin(mask, (0, 1)).all():
        raise ValueError("labelled must be a mask: true or false for each row of X")
    return np.flatnonzero(mask.astype(bool) & (stack.ids < 0))


def _require_unmasked(y_labelled: Array, y_source: Array) -> None:
    masked = (y_labelled != y_labelled) | ((y_labelled == SKADA_MASK) & ~np.any(y_source == SKADA_MASK))
    if masked.all():
        raise ValueError(
            f"y is {y_labelled.flat[0]} in every labelled row, which is how skada masks target labels: "
            "pass mask_target_labels=False to make_da_pipeline"
        )
