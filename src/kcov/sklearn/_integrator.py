"""`kcov.Integrator` as a transformer."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .._api import integration
from .._api.model import KeepsDeviceInCopies, portable_settings
from .._api.settings import DEFAULT_MEMORY
from .._batches.design import FEWEST_ROWS
from .._inputs.holding import Held, as_table, unwrap
from .._runtime.errors import warn
from .._typing import Array, Data, Progress
from ._base import Transformer, as_scikit_learn_takes, record_features


@dataclass(eq=False, repr=False, kw_only=True)
class Integrator(KeepsDeviceInCopies, Transformer):
    """The rows as `kcov.Integrator` merges them, (rows, columns), as a scikit-learn transformer.

    It takes the parameters of `kcov.Integrator` too, and the fitted one is ``model_``. With metadata routing
    on, a pipeline or a search passes it `batches` and `keep`.

    Parameters
    ----------
    reference : a batch's name, optional
        The batch whose numbers come back bit for bit.

    References
    ----------
    Korsunsky et al. (2019)
        Fast, sensitive and accurate integration of single-cell data with Harmony. Nature Methods 16.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> batches = np.repeat([0, 1], 500)
    >>> X = np.random.default_rng(0).normal(size=(1000, 10)) + 3 * batches[:, None]
    >>> Z = kcov.sklearn.Integrator(reference=0).fit_transform(X, batches=batches)
    >>> bool(abs(Z[500:].mean()) < 0.1)
    True
    """

    reference: Any = None
    max_memory: int | str = DEFAULT_MEMORY
    n_threads: int | None = None
    random_state: Any = 0
    progress: Progress = False
    device: Any = None

    __metadata_request__fit = {"batches": True, "keep": True}  # noqa: RUF012
    __metadata_request__transform = {"batches": True}  # noqa: RUF012

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return portable_settings(super().__getstate__(), fitted=hasattr(self, "model_"))

    def fit(self, X: Data, y: Data = None, *, batches: Data = None, keep: Data = None) -> Self:
        """The transformer, fitted.

        Parameters
        ----------
        X : rows
        y : ignored
        batches, keep : as for `kcov.integrate`
            Without `batches` all rows are one batch, with a warning.
        """
        table = _table(X)
        if (count := table.data.shape[0]) < FEWEST_ROWS:
            raise ValueError(f"X has n_samples = {count}, but a batch needs at least {FEWEST_ROWS} rows")
        if one_batch := batches is None:
            warn("batches was not given, so all rows are one batch and nothing is corrected")
        settings = {item.name: getattr(self, item.name) for item in fields(integration.Integrator)}
        self.model_ = integration.Integrator(**settings).fit(
            table, 0 if one_batch else batches, keep=keep, reference=0 if one_batch else self.reference
        )
        self._one_batch = one_batch
        record_features(self, table)
        return self

    def transform(self, X: Data, *, batches: Data = None) -> Data:
        """The merged rows, (rows, columns). A batch that the fit did not see is refused until it is added.

        Parameters
        ----------
        X : rows
        batches : as for `kcov.Integrator.transform`
        """
        check_is_fitted(self, "model_")
        table = _table(X)
        if not table.names:  # else the core matches them
            validate_data(self, table.data, reset=False, skip_check_array=True)
        if batches is None and not self._one_batch:
            raise ValueError("transform needs batches, as the fit had them")
        return self._for_output(self.model_.transform(table, 0 if batches is None else batches))

    def fit_transform(self, X: Data, y: Data = None, *, batches: Data = None, keep: Data = None) -> Data:
        """The merged rows, (rows, columns), after `fit` on the same rows."""
        return self.fit(X, batches=batches, keep=keep).transform(X, batches=batches)

    def add_batch(self, X: Data, batches: Data, *, keep: Data = None) -> Self:
        """The transformer, with a new batch fitted as by `kcov.Integrator.add_batch`."""
        check_is_fitted(self, "model_")
        self.model_.add_batch(_table(X), batches, keep=keep)
        return self

    def get_feature_names_out(self, input_features: Data = None) -> Array:
        """The names of the numeric columns, and then "column_level" for each indicator, (columns,)."""
        names, atlas = OneToOneFeatureMixin.get_feature_names_out(self, input_features), self.model_._fitted
        features, categories = atlas.features, atlas.setup.layout.categories
        pairs = zip(features.owners, features.levels, strict=True)
        marks = [f"{names[column]}_{categories[column][int(level)]}" for column, level in pairs]
        return np.array([*names[features.numeric], *marks], object)


def _table(X: Data) -> Held:
    return as_table(unwrap(as_scikit_learn_takes(X, any_cells=True), "X"), "X", any_cells=True)
