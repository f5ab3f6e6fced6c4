"""Scoring each row as one of its own domain, in cross-validation and searches."""

from functools import wraps
from inspect import signature
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.metrics import get_scorer
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from .._inputs.chunks import is_missing
from .._inputs.foreign import as_numpy
from .._typing import Array, Data
from ._stack import SKADA_MASK, plain, values_of


def make_domain_scorer(scoring: Any) -> Any:
    """A scorer that passes `sample_domain` on to the estimator, which scikit-learn's own do not.

    It needs metadata routing. Target rows whose `y` is None or NaN, or is -1 where that is no class, are not
    scored. It also scores a fitted search, and an estimator that takes no `sample_domain`.

    Parameters
    ----------
    scoring : str or scorer
        A name such as "accuracy" or "r2", or the result of `sklearn.metrics.make_scorer`.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> y, sample_domain = np.arange(200) % 2, np.repeat([1, -1], 100)
    >>> X = np.random.default_rng(0).normal(size=(200, 3)) + 6 * y[:, None]
    >>> X[100:] += [9, -9, 0]
    >>> model = kcov.sklearn.AlignedClassifier().fit(X, y, sample_domain=sample_domain)
    >>> kcov.sklearn.make_domain_scorer("accuracy")(model, X, y, sample_domain=sample_domain)
    1.0
    """
    return _DomainScorer(get_scorer(scoring))


class _DomainScorer:
    def __init__(self, scorer: Any) -> None:
        self.scorer = scorer

    def __repr__(self) -> str:
        return f"make_domain_scorer({self.scorer!r})"

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner=type(self).__name__)
        for name in ("sample_domain", "sample_weight"):
            request.score.add_request(param=name, alias=True)
        return request

    def __call__(
        self, estimator: Any, X: Data, y: Data, sample_domain: Data = None, sample_weight: Data = None
    ) -> float:
        if sample_domain is None:
            raise ValueError(
                "this scorer got no sample_domain: call sklearn.set_config(enable_metadata_routing=True), "
                'and pass params={"sample_domain": ...}'
            )
        while hasattr(estimator, "best_estimator_"):  # a search's own `predict` passes nothing on
            estimator = estimator.best_estimator_
        y, is_target = values_of(y), as_numpy(sample_domain).ravel() < 0
        scored = ~(is_target & _is_unlabelled(y, getattr(estimator, "classes_", None)))
        weights = {} if sample_weight is None else {"sample_weight": as_numpy(sample_weight)[scored]}
        return self.scorer(_WithDomains(estimator, sample_domain, scored), X, plain(y[scored]), **weights)


def _is_unlabelled(y: Array, classes: Array | None) -> Array:
    """Whether each row's `y` is only a mask, (rows,)."""
    with np.errstate(invalid="ignore"):  # Python 3.14 can set that flag when it compares a NaN
        masked = np.vectorize(is_missing, otypes=[bool])(y)
    if classes is not None and SKADA_MASK not in classes.tolist():
        masked[~masked] = y[~masked] == SKADA_MASK
    return masked.any(axis=tuple(range(1, y.ndim)))


class _WithDomains:
    """A fitted estimator whose predictions know the rows' domains, and cover only the `scored` rows."""

    def __init__(self, estimator: Any, sample_domain: Data, scored: Array) -> None:
        self.estimator, self.sample_domain, self.scored = estimator, sample_domain, scored

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.estimator, name)
        if name not in ("predict", "predict_proba", "decision_function"):
            return found

        @wraps(found)
        def predict(X: Data) -> Array:
            offered = {"sample_domain": self.sample_domain, "allow_source": True}
            with config_context(enable_metadata_routing=True):
                taken = get_routing_for_object(self.estimator).consumes(name, list(offered))
                taken |= offered.keys() & signature(found).parameters.keys()
                return as_numpy(found(X, **{key: offered[key] for key in taken}))[self.scored]

        return predict
