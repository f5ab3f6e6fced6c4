"""scikit-learn estimators in skada's convention. Needs the ``sklearn`` extra.

Both domains come in one ``X``. ``sample_domain >= 0`` marks source rows, and a negative value target rows.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import _safe_indexing, assert_all_finite, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from ._api import aligners, classifier  # keep
from ._runtime.errors import warn
from ._typing import Array, Data, Result

__all__ = ["AlignedClassifier", "KOTAdapter", "KWCAdapter"]

_REQUEST = {"sample_domain": True}


def _count(X: Data) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def _is_source(sample_domain: Data, count: int) -> Array:
    domains = np.asarray(sample_domain)
    if domains.dtype.kind not in "iuf" or not np.isfinite(domains).all():
        raise ValueError(
            "sample_domain must hold numbers: 0 or more for source rows, negative for target rows"
        )
    if domains.shape not in ((), (count,)):
        raise ValueError(f"sample_domain has shape {domains.shape}, but X has {count} rows")
    return np.broadcast_to(domains >= 0, count)


def _rows(X: Data, indices: Array) -> Data:
    return X if X is None or len(indices) == _count(X) else _safe_indexing(X, indices)


def _wrapping(core: Any) -> Callable[[type[Result]], type[Result]]:
    """Give an estimator the parameters of the model that it wraps, before any of its own."""

    def decorate(cls: Any) -> Any:
        cls._core, cls.__annotations__ = (
            core,
            {item.name: item.type for item in fields(core)} | cls.__annotations__,
        )
        for item in fields(core):
            setattr(cls, item.name, field(default=item.default, kw_only=bool(item.kw_only)))
        return dataclass(eq=False, repr=False, kw_only=True)(cls)

    return decorate


class _Estimator(BaseEstimator):  # type: ignore[misc]
    _core: ClassVar[Any]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = self.kernel == "chi2"
        return tags

    @contextmanager
    def _whole_or_not_at_all(self) -> Iterator[None]:
        """Validation records the features' names before the fit can fail."""
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _new_model(self) -> Any:
        return self._core(**{item.name: getattr(self, item.name) for item in fields(self._core)})

    def _validated(self, X: Data, reset: bool) -> Data:
        if not reset:
            check_is_fitted(self, "model_")
        if callable(self.kernel):
            return indexable(X)[0]
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32])

    def _split(self, X: Data, sample_domain: Data | None) -> tuple[Array, Array]:
        """The positions of the source rows and of the target rows."""
        if sample_domain is None:
            warn("sample_domain was not given, so the rows serve as both domains and nothing is adapted")
            return np.arange(_count(X)), np.arange(_count(X))
        source = _is_source(sample_domain, _count(X))
        if source.all() or not source.any():
            missing = "target row (negative)" if source.any() else "source row (0 or more)"
            raise ValueError(f"sample_domain marks no {missing}, but fit needs both domains")
        return np.flatnonzero(source), np.flatnonzero(~source)

    def _by_domain(self, method: str, X: Data, sample_domain: Data | None) -> Array:
        X = self._validated(X, reset=False)
        apply = getattr(self.model_, method)
        source = _is_source(-1 if sample_domain is None else sample_domain, _count(X))
        if source.all() or not source.any():
            return apply(X, "source" if source.any() else "target")
        places = np.flatnonzero(source), np.flatnonzero(~source)
        return _interleave(
            places, (apply(_rows(X, places[0]), "source"), apply(_rows(X, places[1]), "target"))
        )


def _interleave(places: tuple[Array, Array], parts: tuple[Array, Array]) -> Array:
    out = np.empty((len(places[0]) + len(places[1]), *parts[0].shape[1:]), parts[0].dtype)
    out[places[0]], out[places[1]] = parts
    return out


class _Adapter(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):  # type: ignore[misc]
    __metadata_request__fit = _REQUEST | {"sample_weight": True}
    __metadata_request__transform = _REQUEST

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_components_

    def fit(
        self, X: Data, y: Data = None, *, sample_domain: Data | None = None, sample_weight: Data | None = None
    ) -> Self:
        """Fit on the rows of both domains.

        Parameters
        ----------
        X : rows
        y : ignored
        sample_domain : array of shape (rows,), optional
            Only the sign counts. Without it the rows serve as both domains, with a warning.
        sample_weight : array of shape (rows,), optional
        """
        with self._whole_or_not_at_all():
            self._fit("fit", X, sample_domain, sample_weight)
        return self

    def fit_transform(
        self, X: Data, y: Data = None, *, sample_domain: Data | None = None, sample_weight: Data | None = None
    ) -> Array:
        """`fit`, and return each row's coordinates under its own domain's map."""
        with self._whole_or_not_at_all():
            places, parts = self._fit("fit_transform", X, sample_domain, sample_weight)
        return parts[1] if sample_domain is None else _interleave(places, parts)

    def transform(self, X: Data, *, sample_domain: Data | None = None) -> Array:
        """Aligned coordinates, in the rows' order. Without `sample_domain`, all rows are target rows."""
        return self._by_domain("transform", X, sample_domain)

    def _fit(
        self, method: str, X: Data, sample_domain: Data, weights: Data
    ) -> tuple[tuple[Array, Array], Any]:
        X, model = self._validated(X, reset=True), self._new_model()
        places = self._split(X, sample_domain)
        weights = None if weights is None else np.asarray(weights)
        if weights is not None and weights.shape != (_count(X),):
            raise ValueError(f"sample_weight has shape {weights.shape}, but X has {_count(X)} rows")
        source_weight, target_weight = (_rows(weights, place) for place in places)
        result = getattr(model, method)(
            *(_rows(X, place) for place in places), source_weight=source_weight, target_weight=target_weight
        )
        self.model_ = model
        return places, result


@_wrapping(aligners.KWC)
class KWCAdapter(_Adapter):
    """`kcov.KWC` as a transformer, with the same parameters. The fitted `kcov.KWC` is ``model_``."""


@_wrapping(aligners.KOT)
class KOTAdapter(_Adapter):
    """`kcov.KOT` as a transformer, with the same parameters. The fitted `kcov.KOT` is ``model_``."""


@_wrapping(classifier.AlignedClassifier)
class AlignedClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """`kcov.AlignedClassifier` as a classifier, with the same parameters.

    The fitted `kcov.AlignedClassifier` is ``model_``; ``classes_`` and ``adapted_`` are copied from it.
    """

    __metadata_request__fit = __metadata_request__score = _REQUEST
    __metadata_request__predict = __metadata_request__predict_proba = _REQUEST

    def fit(self, X: Data, y: Data, *, sample_domain: Data | None = None) -> Self:
        """Fit on the rows of both domains.

        Parameters
        ----------
        X : rows
        y : array of shape (rows,)
            Read only in source rows, where -1 is a label like any other.
        sample_domain : array of shape (rows,), optional
            Only the sign counts. Without it the rows serve as both domains, with a warning.
        """
        if y is None:
            raise ValueError("AlignedClassifier requires y to be passed, but the target y is None")
        with self._whole_or_not_at_all():
            X, y = self._validated(X, reset=True), column_or_1d(y, warn=True)
            check_consistent_length(X, y)
            source, target = self._split(X, sample_domain)
            assert_all_finite(y[source], input_name="y")
            check_classification_targets(y[source])
            self.model_ = self._new_model().fit(_rows(X, source), y[source], _rows(X, target))
        self.classes_, self.adapted_ = self.model_.classes_, self.model_.adapted_
        return self

    def predict(self, X: Data, *, sample_domain: Data | None = None) -> Array:
        """Labels, in the rows' order. Without `sample_domain`, all rows are target rows."""
        return self._by_domain("predict", X, sample_domain)

    def predict_proba(self, X: Data, *, sample_domain: Data | None = None) -> Array:
        """Probabilities, with a column for each of ``classes_``."""
        return self._by_domain("predict_proba", X, sample_domain)

    def score(
        self, X: Data, y: Data, sample_weight: Data | None = None, *, sample_domain: Data | None = None
    ) -> float:
        """The accuracy of `predict`."""
        return accuracy_score(y, self.predict(X, sample_domain=sample_domain), sample_weight=sample_weight)
