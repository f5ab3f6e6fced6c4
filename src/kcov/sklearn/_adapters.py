"""KWC and KOT as transformers."""

from collections.abc import Callable
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from .._api import aligners
from .._api.growing import resumed
from .._api.locks import lock_of
from .._runtime import checks
from .._runtime.needs import Need
from .._runtime.resources import reserving
from .._typing import Data
from ._base import FITTING, Estimator, wrapping
from ._stack import computed, empty_like, marked


class _NoStreamError(ValueError, AttributeError):
    """Hides `partial_fit` where no stream can go on, as scikit-learn calls it if `hasattr` finds it."""


class _WhereAStreamGoesOn:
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
        super().__setstate__({"center": False} | state)  # pickles of format 1 have no such setting

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_components_

    def fit(
        self, X: Data, y: Data = None, *, sample_domain: Data | None = None, sample_weight: Data | None = None
    ) -> Self:
        """Fit on the rows of all domains.

        Parameters
        ----------
        X : rows
        y : ignored
        sample_domain : array of shape (rows,), optional
            Only the sign counts, unless `separate_sources` is set. Without it the rows serve as both
            domains, with a warning.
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
        """`fit`, and return each row's coordinates under its own domain's map."""
        return self._for_output(self._fit(X, sample_domain, sample_weight, outputs=True))

    @_WhereAStreamGoesOn
    def partial_fit(
        self, X: Data, y: Data = None, *, sample_domain: Data | None = None, sample_weight: Data | None = None
    ) -> Self:
        """Add a batch with rows of either domain or both. Without `sample_domain`, all are target rows."""
        with self._whole_or_not_at_all():
            model, first = self._new_model(), not hasattr(self, "model_")
            if first and self.separate_sources:
                raise ValueError(
                    "a stream starts with one source, but separate_sources is set: call fit first"
                )
            stack = self._stack(X, sample_domain, reset=first)
            model._state, weights = None if first else self.model_._state, stack.weights(sample_weight)
            for name, mask in stack.domains(self._separate):
                places = marked(mask)
                own = None if weights is None or not weights[places].any() else weights[places]
                if weights is None or own is not None or name == "target":
                    with reserving(
                        stack.row_numbers(places) + Need(weights=16 * stack.count * (own is not None))
                    ):
                        model.partial_fit(stack.part(places), name, sample_weight=own)
            self.model_ = model
        return self

    def add_domain(self, X: Data, sample_domain: float, *, sample_weight: Data | None = None) -> Self:
        """Align a further source, whose id is `sample_domain`, after a fit with `separate_sources`."""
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
            if not outputs or 8 * columns * stack.count > self._room():
                with reserving(held):
                    self.model_.fit(*domains, **arguments)
                del source, target, domains, arguments
                return (
                    stack.by_domain(self.model_.transform, self._separate, self._room()) if outputs else None
                )
            with reserving(held):
                parts = [computed(part) for part in self.model_.fit_transform(*domains, **arguments)]
        out = empty_like(parts[0], stack.count)
        out[source], out[target] = parts
        return out


@wrapping(aligners.KWC)
class KWCAdapter(_Adapter):
    """`kcov.KWC` as a transformer, with the same parameters. The fitted `kcov.KWC` is ``model_``.

    Parameters
    ----------
    separate_sources : bool, default False
        Treat each source id in `sample_domain` as a source of its own.
    """


@wrapping(aligners.KOT)
class KOTAdapter(_Adapter):
    """`kcov.KOT` as a transformer, with its parameters and `separate_sources`.

    The fitted `kcov.KOT` is ``model_``.
    """
