"""Kernel whitening-coloring and kernel optimal transport. docs/method.md has the formulas."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._inputs.labels import read_groups
from .._methods.fitting import Groups, fit_alignment
from .._methods.formulas import COVARIANCES
from .._methods.recipe import Recipe, plain_name
from .._operators.validation import require_two_rows
from .._runtime import checks
from .._solvers.choice import EXACT_ROWS
from .._typing import Data
from .covariance import AxesModel
from .growing import with_batch, with_source
from .invariant import InvariantKernel
from .model import lock_of
from .settings import recipe_of, validate_request

FORMAT1_SETTINGS = {"center": False}  # what KWC and KOT did before they had the setting


@dataclass(eq=False, repr=False)
class Aligner(AxesModel):
    """What `KWC` and `KOT` share. Each adds only the name of its formula."""

    center: bool | None = field(default=None, kw_only=True)

    _aligns = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(FORMAT1_SETTINGS | state)

    @classmethod
    def _restored(cls, settings: dict[str, Any], state: Any) -> Self:
        return super()._restored(FORMAT1_SETTINGS | settings, state)

    @property
    def captured_variance_(self) -> dict[Any, float]:
        """By domain, the share of its variance in feature space that the landmarks span. 1 if exact."""
        return {domain.name: domain.captured for domain in self._fitted.domains}

    def fit(
        self,
        X_source: Data,
        X_target: Data,
        *,
        source_weight: Data | None = None,
        target_weight: Data | None = None,
        source_groups: Data | None = None,
    ) -> Self:
        """The model, fitted: the target's principal axes, and the map that carries the source onto them.

        Parameters
        ----------
        X_source, X_target : rows of shape (rows, features)
            For a callable kernel, any sequences of samples.
        source_weight, target_weight : array of shape (rows,), optional
            Whole numbers act as repeated rows.
        source_groups : array of shape (rows,), optional
            A name for each source row. Each group, of up to 1,000, is then a domain with a map of its own.
        """
        self._fit(X_source, X_target, (source_weight, target_weight), source_groups, outputs=False)
        return self

    def fit_transform(
        self,
        X_source: Data,
        X_target: Data,
        *,
        source_weight: Data | None = None,
        target_weight: Data | None = None,
        source_groups: Data | None = None,
    ) -> tuple[Data, Data]:
        """The source's and the target's coordinates after `fit`, each (rows, `n_components_`)."""
        weights = source_weight, target_weight
        source, target = self._fit(X_source, X_target, weights, source_groups, outputs=True)
        return source, target

    def partial_fit(self, X: Data, domain: Hashable = "target", *, sample_weight: Data | None = None) -> Self:
        """The model, with a batch of a stream added to one domain on the landmark solver.

        The model can be used, and saved, between any two batches. Each batch moves the axes.

        Parameters
        ----------
        X : rows of shape (rows, features)
        domain : {"target", "source"}, default "target"
        sample_weight : array of shape (rows,), optional
        """
        with lock_of(self):
            self._state = with_batch(self, self._recipe(), X, domain, sample_weight)
        return self

    def add_domain(self, X: Data, name: Hashable, *, sample_weight: Data | None = None) -> Self:
        """The model, with a further source aligned to its target. No other domain's coordinates change.

        Parameters
        ----------
        X : rows of shape (rows, features)
        name : text or number
            By which `transform` will know it.
        sample_weight : array of shape (rows,), optional
        """
        with lock_of(self):
            self._state = with_source(self, X, name, sample_weight)
        return self

    def transform(self, X: Data, domain: Hashable = "target", *, out: Data | None = None) -> Data:
        """Aligned coordinates, of shape (rows, `n_components_`).

        Parameters
        ----------
        X : rows of shape (rows, features)
            A Dask array gives a lazy result.
        domain : "target", "source" or a group's name, default "target"
            Where the rows come from.
        out : array, optional
            Receives the result. It may be a memory map.
        """
        fitted = self._fitted
        chosen = fitted.domain(domain)
        return self._transformed(chosen.map, fitted.setup.open(X, "X", chosen.translation), out)

    def invariant_kernel(
        self, X_source: Data, X_target: Data, *, source_groups: Data | None = None
    ) -> InvariantKernel:
        """The domain-invariant kernel on any rows of the two domains.

        Parameters
        ----------
        X_source, X_target : rows
        source_groups : a name, or array of shape (rows,), optional
            The domain of all the source rows, or of each. Needed after a fit with groups.

        Returns
        -------
        InvariantKernel
            With blocks ``ss``, ``ts`` (target x source) and ``tt``, each computed on first use.
        """
        fitted = self._fitted
        rows = fitted.setup.open(X_source, "X_source"), fitted.setup.open(X_target, "X_target")
        return InvariantKernel(fitted, *rows, source_groups, self._job(fitted.setup.kernel.function, *rows))

    def _fit(
        self, source: Data, target: Data, weights: tuple[Data, Data], names: Data, outputs: bool
    ) -> list[Data]:
        recipe, groups = self._recipe(), None
        weighed = {"source_weight": weights[0], "target_weight": weights[1]}
        request = validate_request(self, {"X_source": source, "X_target": target}, weighed)
        request = replace(request, wants_scores=outputs)
        if names is not None:
            require_two_rows(request.domains[0])
            distinct, labels = read_groups(names, request.domains[0], "source_groups")
            groups = Groups([plain_name(name, "source_groups") for name in distinct], labels)
            if self.solver == "auto":
                counts = np.bincount(labels, request.domains[0].shares() > 0)
                small = max(counts.max(), request.target.weighted_count) <= EXACT_ROWS
                request = replace(request, solver="exact" if small else "landmarks")
        self._state, results = fit_alignment(request, recipe, groups, resumable=self.solver == "landmarks")
        return list(map(self._framed, results, request.domains))

    def _recipe(self) -> Recipe:
        return recipe_of(self, self._method(), self.center)

    def _method(self) -> str:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class KWC(Aligner):
    """Coordinates that two domains share, (rows, n_components), by kernel whitening-coloring.

    The source is mapped by St^(1/2) (Ss + rho I)^(-1/2) in feature space, where Ss and St are the domains'
    covariances. The coordinates lie along the target's principal axes.

    Parameters
    ----------
    n_components : int, default 30
        The number of the target's principal axes to keep.
    rho : float, optional
        Added to the source's covariance; positive. None is a tenth of the last eigenvalue.
    center : bool, optional
        Whether to move each source's rows onto the target's mean before the kernel sees them. None does,
        unless the kernel is "chi2" or a callable. False is the paper's method.
    {settings}

    References
    ----------
    Zhang, Wang, Huang and Nehorai, "Aligning Infinite-Dimensional Covariance Matrices in Reproducing Kernel
    Hilbert Spaces for Domain Adaptation", CVPR 2018.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X_source, X_target = np.random.default_rng(0).normal(size=(2, 100, 4))
    >>> model = kcov.KWC(3).fit(2 * X_source + 5, X_target)
    >>> model.transform(2 * X_source[:10] + 5, domain="source").shape, model.transform(X_target).shape
    ((10, 3), (100, 3))
    """

    def _method(self) -> str:
        if self.rho == 0:
            raise ValueError("rho must be positive for KWC, which divides by its square root")
        return "kwc"


@dataclass(eq=False, repr=False)
class KOT(Aligner):
    """Coordinates that two domains share, (rows, n_components), by kernel optimal transport.

    The source takes the cheapest linear map in feature space that gives it the target's covariance. The
    coordinates lie along the target's principal axes.

    Parameters
    ----------
    n_components : int, default 30
        The number of the target's principal axes to keep.
    covariance : {"factor", "mle"}, default "factor"
        "factor" is the paper's estimate of both covariances. "mle" needs no eigenpairs of the source,
        and takes about half the time.
    rho : float, optional
        Added to the source's covariance, and the factor model's noise. None is a tenth of the last
        eigenvalue.
    center : bool, optional
        Whether to move each source's rows onto the target's mean before the kernel sees them. None does,
        unless the kernel is "chi2" or a callable. False is the paper's method.
    {settings}

    References
    ----------
    Zhang, Wang, Huang and Nehorai, "Aligning Infinite-Dimensional Covariance Matrices in Reproducing Kernel
    Hilbert Spaces for Domain Adaptation", CVPR 2018.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X_source, X_target = np.random.default_rng(0).normal(size=(2, 100, 4))
    >>> model = kcov.KOT(3, covariance="mle", rho=0)
    >>> Z_source, Z_target = model.fit_transform(2 * X_source + 5, X_target)
    >>> Z_source.shape, np.allclose(np.cov(Z_source.T), np.cov(Z_target.T))
    ((100, 3), True)
    """

    covariance: str = field(default="factor", kw_only=True)

    def _method(self) -> str:
        return f"kot {checks.one_of(self.covariance, 'covariance', COVARIANCES)}"
