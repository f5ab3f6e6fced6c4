"""What the adapters and the learners share: their parameters, and reading `X` and `sample_domain`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from inspect import currentframe
from traceback import walk_stack
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import indexable
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from .._api.model import KeepsDeviceInCopies, lock_of, portable_settings
from .._inputs import chunks, foreign
from .._inputs.holding import Held, as_table, unwrap
from .._inputs.opening import takes_any_cells
from .._runtime import checks
from .._runtime.errors import warn
from .._runtime.memory import MemoryEstimate
from .._typing import Array, Data, Result
from ._stack import Stack, computed, marked

FITTING = {"sample_domain": True, "sample_weight": True}
APPLYING = {"sample_domain": True, "allow_source": True}


class Split(NamedTuple):
    """The rows of the source and of the largest target, and what a fit takes with them."""

    source: Array | slice
    target: Array | slice
    arguments: dict[str, Data]  # the weights and the groups, as the core takes them
    held: MemoryEstimate


def wrapping(core: Any) -> Callable[[type[Result]], type[Result]]:
    """A decorator that gives an estimator the parameters of the `core` model, and `separate_sources`."""

    def decorate(cls: Any) -> Any:
        cls._core, cls.separate_sources = core, False
        cls.__annotations__ = {item.name: item.type for item in fields(core)} | {"separate_sources": bool}
        for item in fields(core):
            setattr(cls, item.name, field(default=item.default, kw_only=bool(item.kw_only)))
        return dataclass(eq=False, repr=False, kw_only=True)(cls)

    return decorate


class Transformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer whose results scikit-learn's `set_output` can take, whatever their container."""

    _output: str | None = None  # the choice of `set_output`, which scikit-learn does not give back

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_output(transform=self._output)

    def set_output(self, *, transform: str | None = None) -> Self:
        """The estimator, set to return arrays or frames, as for any of scikit-learn's transformers."""
        if transform is not None:
            self._output = transform
        return super().set_output(transform=transform)

    def _for_output(self, values: Data) -> Data:
        """The values, in memory and on the host if `set_output` is about to make a frame of them."""
        library = self._output or get_config()["transform_output"]
        return values if library == "default" else in_memory(values, library)


class Estimator(KeepsDeviceInCopies, ClassNamePrefixFeaturesOutMixin, Transformer):  # type: ignore[misc]
    _core: ClassVar[Any]
    _takes_tables: ClassVar[bool] = False  # whether the core opens its rows with `open_tables`
    model_: Any
    _separate = False  # as it was at the fit
    _further: tuple[Any, ...] = ()  # the ids of the targets beside the largest, each of which has its own map

    __metadata_request__transform = APPLYING

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = self.kernel == "chi2"
        # Not `string`, which promises that cells go unchecked: scikit-learn's own encoders leave it unset.
        tags.input_tags.allow_nan = tags.input_tags.categorical = self._takes_any_cells
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _takes_any_cells(self) -> bool:
        return self._takes_tables and takes_any_cells(self.kernel)

    def __getstate__(self) -> dict[str, Any]:
        return portable_settings(super().__getstate__(), fitted=hasattr(self, "model_"))

    def transform(self, X: Data, *, sample_domain: Data | None = None, allow_source: bool = False) -> Data:
        """The aligned coordinates, (rows, components), in the rows' order.

        Parameters
        ----------
        X : rows
        sample_domain : number or array of shape (rows,), optional
            Without it, all rows are target rows.
        allow_source : bool
            skada passes it. Source rows are taken either way.
        """
        return self._for_output(self._by_domain("transform", X, sample_domain))

    @contextmanager
    def _whole_or_not_at_all(self) -> Iterator[None]:
        """A context for one thread's change to the estimator, which is undone if it fails."""
        with lock_of(self):
            before = vars(self).copy()
            try:
                yield
            except BaseException:
                self.__dict__ = before
                raise

    def _new_model(self) -> Any:
        return self._core(**{item.name: getattr(self, item.name) for item in fields(self._core)})

    def _stack(self, X: Data, sample_domain: Data | None, reset: bool) -> Stack:
        if not reset:
            check_is_fitted(self, "model_")
        if callable(self.kernel):
            return Stack(unwrap(indexable(X)[0], "X"), self.kernel, sample_domain)
        any_cells = self._takes_any_cells if reset else self.model_._state.setup.layout.missing
        X = as_scikit_learn_takes(X, any_cells)
        held = as_table(unwrap(X, "X"), "X", any_cells)
        if reset:
            record_features(self, held)
        elif not (held.names and self.model_._state.setup.layout.columns):  # else the core matches them
            # A frame as it was opened, unless it is pandas', whose columns were renamed.
            opened = getattr(held.data, "native", held.data) if held.index is None else X
            validate_data(self, opened, reset=False, skip_check_array=True)
        return Stack(held, self.kernel, sample_domain)

    def _split(self, stack: Stack, sample_domain: Data | None, sample_weight: Data | None) -> Split:
        self._separate = checks.flag(self.separate_sources, "separate_sources") and sample_domain is not None
        weights = stack.weights(sample_weight)
        source: Array | slice
        target: Array | slice
        self._further = stack.further_targets()
        if sample_domain is None:
            warn("sample_domain was not given, so the rows serve as both domains and nothing is adapted")
            source = target = slice(0, stack.count)
        else:
            is_source = stack.source_mask()
            source, target = marked(is_source), marked(~is_source & ~np.isin(stack.ids, self._further))
        arguments: dict[str, Data] = {"source_groups": stack.ids[source]} if self._separate else {}
        if weights is not None:
            arguments["source_weight"] = weights[source]
            arguments["target_weight"] = weights_if_any(weights, target)
        held = MemoryEstimate(weights_and_groups=8 * stack.count * len(arguments))
        return Split(source, target, arguments, stack.row_numbers(source, target) + held)

    def _room(self) -> int:
        """The bytes for one domain's results before they are copied into the rows' order."""
        return checks.byte_count(self.max_memory) // 16

    def _by_domain(self, method: str | Callable[..., Data], X: Data, sample_domain: Data | None) -> Data:
        stack = self._stack(X, sample_domain, reset=False)
        if self._further and sample_domain is None:
            warn("the fit had several targets, and without sample_domain all rows count as the largest one's")
        return self._applied(method, stack)

    def _applied(self, method: str | Callable[..., Data], stack: Stack) -> Data:
        """The result of a core method, or a function of the core model, with each row in its own domain."""

        def apply(rows: Data, name: Any) -> Data:
            model, domain = self._model_of(name)
            if isinstance(method, str):
                return getattr(model, method)(rows, domain)
            return method(model, rows, domain)

        return stack.by_domain(apply, self._separate, self._further, self._room())

    def _model_of(self, name: Any) -> tuple[Any, Any]:
        """The core model that serves a domain, and its name for that domain."""
        return self.model_, name


def in_memory(values: Data, library: str | None = None) -> Data:
    """A table as a NumPy or sparse array. With a `library`, a frame becomes one of its, keeping its types."""
    import narwhals.stable.v2 as nw

    values = values.X if foreign.is_instance(values, "anndata", "AnnData") else values
    values = values.collect() if foreign.is_instance(values, "polars", "LazyFrame") else computed(values)
    if chunks.is_sparse(values) or foreign.is_instance(values, library or "", "DataFrame"):
        return values
    if library and isinstance(frame := nw.from_native(values, pass_through=True), nw.DataFrame):
        return frame.to_pandas() if library == "pandas" else frame.to_polars()
    return foreign.as_numpy(values)


def called_by_skada() -> bool:
    """Whether a step of skada's pipelines is the caller. Those refuse any result but a NumPy array."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    outside = (name for name in modules if not name.startswith(("kcov.", "sklearn.utils.")))
    return next(outside, "").startswith("skada.")


def record_features(estimator: Any, table: Held) -> None:
    """Set `n_features_in_`, and `feature_names_in_` if all the columns' names are text."""
    vars(estimator).pop("feature_names_in_", None)
    estimator.n_features_in_ = int(table.data.shape[1])
    if table.names and all(isinstance(name, str) for name in table.names):
        estimator.feature_names_in_ = np.array(table.names, object)


def weights_if_any(weights: Array | None, indices: Array | slice) -> Array | None:
    """The weights of these rows, or None if all are zero: skada's reweighters weigh only the source."""
    return weights[indices] if weights is not None and weights[indices].any() else None


def as_scikit_learn_takes(X: Data, any_cells: bool) -> Data:
    """`X` with scikit-learn's checks of its shape, and text read as numbers unless `any_cells` is set.

    The core names the row and column of other faults.
    """
    if any_cells:
        is_array = isinstance(X, np.ndarray) or chunks.is_sparse(X)
        if is_array and (X.ndim != 2 or 0 in X.shape or X.dtype.kind == "c"):
            check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
        return X
    if isinstance(X, np.ndarray) or chunks.is_sparse(X):
        if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
            X = X.filled(np.nan) if np.ma.is_masked(X) and X.dtype.kind == "O" else X
            return check_array(X, accept_sparse="csr", dtype=np.float64, ensure_all_finite=False)
        return X
    with suppress(ValueError, TypeError, LookupError):
        if foreign.is_instance(X, "pandas", "DataFrame"):
            text = {name: np.float64 for name, dtype in X.dtypes.items() if dtype.kind in "OU"}
            return X.astype(text) if text else X
        if isinstance(X, list | tuple) and any(isinstance(value, str) for value in X[0]):
            return np.array(X, np.float64)
    return X
