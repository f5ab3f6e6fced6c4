"""KWC and KOT as transformers."""

from collections.abc import Callable
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from .._api import aligners
from .._api.growing import resumed
from .._api.model import lock_of
from .._runtime import checks
from .._runtime.memory import MemoryEstimate
from .._runtime.resources import reserving
from .._typing import Data
from ._base import FITTING, Estimator, weights_if_any, wrapping
from ._stack import computed, empty_like, marked


class _NoStreamError(ValueError, AttributeError):
    """The error that hides `partial_fit` from `hasattr`, and so from scikit-learn, if no stream can go on."""


class _IfResumable:
    """A method that exists only before a fit, or after one that has kept its sums."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, adapter: Any, owner: type | None = None) -> Any:
        try:
            if hasattr(adapter, "model_"):
                resumed(adapter.model_._state)
        except ValueError as error:
            raise _NoStreamError(error) from None
        return self.method.__get__(adapter, owner)


class _Adapter(Estimator):
    __metadata_request__fit = __metadata_request__partial_fit = FITTING

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(aligners.FORMAT1_SETTINGS | state)

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_components_

    def fit(
        self, X: Data, y: Data = None, *, sample_domain: Data | None = None, sample_weight: Data | None = None
    ) -> Self:
        """The transformer, fitted on the rows of all domains.

        Parameters
        ----------
        X : rows of shape (rows, features)
        y : ignored
        sample_domain : array of shape (rows,), optional
            Sources are pooled unless `separate_sources` is set. Of several targets, the largest gives the
            axes. Without it the rows serve as both domains, with a warning.
        sample_weight : array of shape (rows,), optional
            If it is zero in all target rows, they count equally.
        """
        self._fit(X, sample_domain, sample_weight, outputs=False)
        return self

    def fit_transform(
        self,
        X: Data,
        y: Data = None,
        *,
        sample_domain: Data | None = None,
        sample_weight: Data | None = None,
        allow_source: bool = False,
    ) -> Data:
        """Each row's coordinates under its own domain's map after `fit`, (rows, components)."""
        return self._for_output(self._fit(X, sample_domain, sample_weight, outputs=True))

    @_IfResumable
    def partial_fit(
        self, X: Data, y: Data = None, *, sample_domain: Data | None = None, sample_weight: Data | None = None
    ) -> Self:
        """The transformer, with a batch added. Without `sample_domain`, all its rows are the target's."""
        with self._whole_or_not_at_all():
            model, first = self._new_model(), not hasattr(self, "model_")
            if first and self.separate_sources:
                raise ValueError(
                    "a stream starts with one source, but separate_sources is set: call fit first"
                )
            stack = self._stack(X, sample_domain, reset=first)
            model._state, weights = None if first else self.model_._state, stack.weights(sample_weight)
            for name, mask in stack.domains(self._separate):
                indices = marked(mask)
                batch_weights = weights_if_any(weights, indices)
                if weights is None or batch_weights is not None or name == "target":
                    held = MemoryEstimate(weights=16 * stack.count * (batch_weights is not None))
                    with reserving(stack.row_numbers(indices) + held):
                        model.partial_fit(stack.part(indices), name, sample_weight=batch_weights)
            self.model_ = model
        return self

    def add_domain(self, X: Data, sample_domain: float, *, sample_weight: Data | None = None) -> Self:
        """The transformer, with a further source of id `sample_domain`. It needs `separate_sources`."""
        check_is_fitted(self, "model_")
        if not self._separate:
            raise ValueError(
                "add_domain needs a fit with separate_sources=True: this one pools all source ids"
            )
        checks.positive_number(sample_domain, "sample_domain", or_zero=True)
        rows = self._stack(X, sample_domain, reset=False).held
        with lock_of(self):
            self.model_.add_domain(rows, sample_domain, sample_weight=sample_weight)
        return self

    def _fit(self, X: Data, sample_domain: Data, sample_weight: Data, outputs: bool) -> Data:
        with self._whole_or_not_at_all():
            stack, self.model_ = self._stack(X, sample_domain, reset=True), self._new_model()
            source, target, arguments, held = self._split(stack, sample_domain, sample_weight)
            domains = stack.part(source), stack.part(target)
            columns = checks.whole_number(self.n_components, "n_components")
            if not outputs or self._further or 8 * columns * stack.count > self._room():
                with reserving(held):
                    self.model_.fit(*domains, **arguments)
                del source, target, domains, arguments
                for name in self._further:
                    weights = weights_if_any(
                        stack.weights(sample_weight), indices := marked(stack.ids == name)
                    )
                    self.model_.add_domain(stack.part(indices), name, sample_weight=weights)
                return self._applied("transform", stack) if outputs else None
            with reserving(held):
                parts = [computed(part) for part in self.model_.fit_transform(*domains, **arguments)]
        out = empty_like(parts[0], stack.count)
        out[source], out[target] = parts
        return out


@wrapping(aligners.KWC)
class KWCAdapter(_Adapter):
    """Each row's coordinates under `kcov.KWC`, (rows, n_components), as a scikit-learn transformer.

    It takes the parameters of `kcov.KWC` too, and the fitted one is ``model_``.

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
    >>> X, sample_domain = np.random.default_rng(0).normal(size=(200, 4)), np.repeat([1, -1], 100)
    >>> kcov.sklearn.KWCAdapter(3).fit_transform(X, sample_domain=sample_domain).shape
    (200, 3)
    """


@wrapping(aligners.KOT)
class KOTAdapter(_Adapter):
    """Each row's coordinates under `kcov.KOT`, (rows, n_components), as a scikit-learn transformer.

    It takes the parameters of `kcov.KOT` too, and the fitted one is ``model_``.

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
    >>> X, sample_domain = np.random.default_rng(0).normal(size=(200, 4)), np.repeat([1, -1], 100)
    >>> adapter = kcov.sklearn.KOTAdapter(3).fit(X, sample_domain=sample_domain)
    >>> adapter.transform(X[100:]).shape  # with no sample_domain, they are target rows
    (100, 3)
    """
