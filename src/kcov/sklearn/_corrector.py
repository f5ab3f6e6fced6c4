"""`kcov.Corrector` as a transformer."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .._adapting.report import Report
from .._api import corrector
from .._api.settings import DEFAULT_MEMORY
from .._inputs.holding import as_table, unwrap
from .._runtime import checks
from .._runtime.errors import warn
from .._runtime.resources import reserving
from .._typing import Array, Data, Progress
from ._base import APPLYING, Transformer, as_scikit_learn_takes, called_by_skada, in_memory, record_features
from ._stack import Stack, marked


@dataclass(eq=False, repr=False, kw_only=True)
class Corrector(OneToOneFeatureMixin, Transformer):  # type: ignore[misc]
    """The rows as `kcov.Corrector` corrects them, (rows, columns), as a scikit-learn transformer.

    It takes the parameters of `kcov.Corrector` too, and the fitted one is ``model_``.

    Source rows pass through unchanged. If `sample_domain` has several negative ids, each is a group with a
    correction of its own.

    Parameters
    ----------
    paired : bool, default False
        Whether the i-th source row and the i-th target row are the same item.

    References
    ----------
    Wang, Veltkamp and Kowalski, 1991
        Multivariate instrument standardization. The paired correction is a ridge form of its direct method.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> source, target = np.random.default_rng(0).normal(10, 2, size=(2, 500, 4))
    >>> target[:, 2] *= 60
    >>> X, sample_domain = np.vstack([source, target]), np.repeat([1, -1], 500)
    >>> kcov.sklearn.Corrector().fit_transform(X, sample_domain=sample_domain).mean(axis=0).round().tolist()
    [10.0, 10.0, 10.0, 10.0]
    """

    columns: Any = None
    correction: str = "auto"
    paired: bool = False
    max_memory: int | str = DEFAULT_MEMORY
    n_threads: int | None = None
    random_state: Any = 0
    progress: Progress = False

    _in_skada = False

    __metadata_request__fit = {"sample_domain": True}  # noqa: RUF012
    __metadata_request__transform = APPLYING

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Data, y: Data = None, *, sample_domain: Data | None = None) -> Self:
        """The transformer, fitted on the rows of all domains.

        Parameters
        ----------
        X : rows
        y : ignored
        sample_domain : array of shape (rows,), optional
            0 or more for source rows, and negative for target rows. Without it nothing is corrected, with
            a warning.
        """
        stack, groups = _stacked(X, sample_domain), None
        parts: list[Array | slice] = [slice(0, stack.count)] * 2
        if stack.count < 2:
            raise ValueError(f"X has n_samples = {stack.count}, but fit needs rows of both domains")
        if sample_domain is None:
            warn("sample_domain was not given, so the rows serve as both domains and nothing is corrected")
        else:
            is_source = stack.source_mask()
            parts = [marked(is_source), marked(~is_source)]
            groups = ids if np.ptp(ids := stack.ids[parts[1]]) else None
        model = corrector.Corrector(
            **{item.name: getattr(self, item.name) for item in fields(corrector.Corrector)}
        )
        with reserving(stack.row_numbers(*parts)):
            paired = checks.flag(self.paired, "paired")
            self.model_ = model.fit(
                stack.part(parts[0]), stack.part(parts[1]), target_groups=groups, paired=paired
            )
        record_features(self, stack.held)
        self._in_skada = called_by_skada()
        return self

    def transform(self, X: Data, *, sample_domain: Data | None = None, allow_source: bool = False) -> Data:
        """The rows with the target's corrected, (rows, columns), in the container of `X`.

        In skada's pipelines, which pass on nothing else, they are a NumPy array.

        Parameters
        ----------
        X : rows
        sample_domain : number or array of shape (rows,), optional
            Without it, all rows are target rows, which then must be of one group.
        allow_source : bool
            skada passes it. Source rows are taken either way.
        """
        check_is_fitted(self, "model_")
        stack, model = _stacked(X, sample_domain), self.model_
        if not stack.held.names:  # else the core matches them
            validate_data(self, stack.held.data, reset=False, skip_check_array=True)
        elif list(stack.held.names) != list(getattr(self, "feature_names_in_", stack.held.names)):
            # set_output and the next step would take the columns to be in the order of the fit.
            validate_data(self, X, reset=False, skip_check_array=True)
        if sample_domain is None:
            corrected = model.transform(X)
        else:
            ids = np.minimum(stack.ids, 0) if model._fitted.names else -(stack.ids < 0).astype(np.int8)
            corrected = _beside_source(model).transform(X, ids)
        return in_memory(corrected) if self._in_skada else self._for_output(corrected)

    def fit_transform(
        self, X: Data, y: Data = None, *, sample_domain: Data | None = None, allow_source: bool = False
    ) -> Data:
        """The corrected rows, (rows, columns), after `fit` on the same rows and domains."""
        return self.fit(X, sample_domain=sample_domain).transform(X, sample_domain=sample_domain)

    def report(self, domain: Data = None) -> Report:
        """The `Report` of `kcov.Corrector`, in which a group's name is its id."""
        check_is_fitted(self, "model_")
        return self.model_.report(domain)


def _beside_source(model: corrector.Corrector) -> corrector.Corrector:
    """The model with its groups named by their ids, and one more, 0, that changes nothing."""
    fitted = model._fitted
    groups = (*fitted.groups, replace(fitted.groups[0], steps=()))
    return replace(model)._with(replace(fitted, names=(*(fitted.names or [-1]), 0), groups=groups))


def _stacked(X: Data, sample_domain: Data | None) -> Stack:
    table = as_table(unwrap(as_scikit_learn_takes(X, any_cells=True), "X"), "X", any_cells=True)
    return Stack(table, "linear", sample_domain)
