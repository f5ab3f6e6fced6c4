"""The covariance of one sample in a kernel's feature space."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .._methods.alignment import Alignment, Stream
from .._methods.fitting import fit_alignment
from .._methods.formulas import COVARIANCES
from .._methods.recipe import Recipe
from .._runtime import checks
from .._typing import Array, Data
from .growing import with_batch
from .model import Model, lock_of
from .settings import recipe_of, validate_request


@dataclass(eq=False, repr=False)
class AxesModel(Model[Alignment]):
    """A model whose outputs lie on principal axes: those of its one sample, or of its target."""

    n_components: int = 30
    rho: float | None = field(default=None, kw_only=True)

    _state_type = Alignment | Stream
    _aligns = False

    @classmethod
    def _can_hold(cls, state: Alignment | Stream) -> bool:
        return (len(state.parts if isinstance(state, Stream) else state.domains) > 1) == cls._aligns

    @property
    def n_components_(self) -> int:
        """The number of output columns."""
        return len(self._fitted.variances)

    @property
    def eigenvalues_(self) -> Array:
        """The variances along the principal axes, (`n_components_`,), descending, in the units of `rho`."""
        return self._fitted.eigenvalues

    @property
    def rho_(self) -> float:
        """The regulariser that was used."""
        return self._fitted.rho


@dataclass(eq=False, repr=False)
class KernelCovariance(AxesModel):
    """Kernel PCA scores, (rows, n_components), and the leading part of the covariance in feature space.

    Parameters
    ----------
    n_components : int, default 30
        The number of principal axes.
    covariance : {"mle", "factor"}, default "mle"
        "factor" takes `rho` off each variance as noise, and drops the axes that have nothing left.
    rho : float, optional
        The factor model's noise variance. None is a tenth of the last eigenvalue.
    {settings}

    References
    ----------
    Schölkopf, Smola and Müller, "Nonlinear Component Analysis as a Kernel Eigenvalue Problem", Neural
    Computation 10, 1998.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> model = kcov.KernelCovariance(3)
    >>> scores = model.fit_transform(X)
    >>> scores.shape, np.allclose(scores.var(axis=0), model.eigenvalues_)
    ((100, 3), True)
    """

    covariance: str = field(default="mle", kw_only=True)

    @property
    def covariance_(self) -> Array:
        """The estimate, as a diagonal matrix in the coordinates of `transform`, (components, components)."""
        return np.diag(self.eigenvalues_ - self._fitted.noise)

    @property
    def captured_variance_(self) -> float:
        """The share of the variance in feature space that the landmarks span. 1 if exact."""
        return self._fitted.target.captured

    def fit(self, X: Data, *, sample_weight: Data | None = None) -> Self:
        """The model, fitted with the principal axes of `X`.

        Parameters
        ----------
        X : rows of shape (rows, features)
            For a callable kernel, any sequence of samples.
        sample_weight : array of shape (rows,), optional
            Whole numbers act as repeated rows.
        """
        self._fit(X, sample_weight, outputs=False)
        return self

    def fit_transform(self, X: Data, *, sample_weight: Data | None = None) -> Data:
        """The scores of `X` after `fit`, (rows, `n_components_`)."""
        return self._fit(X, sample_weight, outputs=True)[0]

    def partial_fit(self, X: Data, *, sample_weight: Data | None = None) -> Self:
        """The model, with a batch of a stream added on the landmark solver. Takes the arguments of `fit`."""
        with lock_of(self):
            self._state = with_batch(self, self._recipe(), X, "target", sample_weight)
        return self

    def transform(self, X: Data, *, out: Data | None = None) -> Data:
        """Kernel PCA scores, of shape (rows, `n_components_`).

        Parameters
        ----------
        X : rows of shape (rows, features)
            A Dask array gives a lazy result.
        out : array, optional
            Receives the result. It may be a memory map.
        """
        fitted = self._fitted
        return self._transformed(fitted.target.map, fitted.setup.open(X, "X"), out)

    def _fit(self, X: Data, weights: Data | None, outputs: bool) -> list[Data]:
        recipe, request = self._recipe(), validate_request(self, {"X": X}, {"sample_weight": weights})
        request = replace(request, wants_scores=outputs)
        self._state, results = fit_alignment(request, recipe, None, resumable=self.solver == "landmarks")
        return list(map(self._framed, results, request.domains))

    def _recipe(self) -> Recipe:
        return recipe_of(self, checks.one_of(self.covariance, "covariance", COVARIANCES))
