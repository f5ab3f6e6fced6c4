"""Kernel whitening-coloring and kernel optimal transport. docs/method.md has the formulas."""

from dataclasses import dataclass, field, replace
from typing import Self

from .._methods.alignment import Alignment
from .._methods.fitting import fit_alignment
from .._methods.formulas import COVARIANCES, METHODS, Method
from .._runtime import checks
from .._typing import Array, Data
from .invariant import InvariantKernel
from .model import Model
from .settings import pose, size_and_rho


@dataclass(eq=False, repr=False)
class Aligner(Model[Alignment]):
    n_components: int = 30
    rho: float | None = field(default=None, kw_only=True)

    _state_type = Alignment

    @property
    def n_components_(self) -> int:
        """The number of output columns."""
        return len(self._fitted.variances)

    @property
    def eigenvalues_(self) -> Array:
        """The target's variances along its axes, descending, in the units of `rho`."""
        return self._fitted.eigenvalues

    @property
    def rho_(self) -> float:
        """The regulariser that was used."""
        return self._fitted.rho

    @property
    def captured_variance_(self) -> dict[str, float]:
        """By domain, the share of its variance in feature space that the landmarks span. 1 if exact."""
        return {domain.name: domain.captured for domain in self._fitted.domains}

    def fit(
        self,
        X_source: Data,
        X_target: Data,
        *,
        source_weight: Data | None = None,
        target_weight: Data | None = None,
    ) -> Self:
        """Find the target's principal axes, and the map that carries the source onto them.

        Parameters
        ----------
        X_source, X_target : rows
            Tables of rows by features, or any sequences of samples for a callable kernel.
        source_weight, target_weight : array of shape (rows,), optional
            Whole numbers act as repeated rows.
        """
        self._fit(X_source, X_target, source_weight, target_weight, outputs=False)
        return self

    def fit_transform(
        self,
        X_source: Data,
        X_target: Data,
        *,
        source_weight: Data | None = None,
        target_weight: Data | None = None,
    ) -> tuple[Data, Data]:
        """`fit`, and return the aligned coordinates of the source and of the target."""
        source, target = self._fit(X_source, X_target, source_weight, target_weight, outputs=True)
        return source, target

    def transform(self, X: Data, domain: str = "target", *, out: Data | None = None) -> Data:
        """Aligned coordinates, of shape (rows, `n_components_`).

        Parameters
        ----------
        X : rows
            A Dask array gives a lazy result.
        domain : {"target", "source"}, default "target"
            Where the rows come from.
        out : array, optional
            Receives the result. It may be a memory map.
        """
        fitted = self._fitted
        own = fitted.domain(domain)
        return self._apply(own.map, fitted.setup.open(X, "X", own.translation), out)

    def invariant_kernel(self, X_source: Data, X_target: Data) -> InvariantKernel:
        """The domain-invariant kernel on any rows of the two domains.

        Returns
        -------
        InvariantKernel
            With blocks ``ss``, ``ts`` (target x source) and ``tt``, each computed on first use.
        """
        fitted = self._fitted
        return InvariantKernel(fitted, X_source, X_target, self._job(fitted.setup.kernel.function))

    def _fit(self, source: Data, target: Data, first: Data, second: Data, outputs: bool) -> list[Data]:
        asked, method = size_and_rho(self), self._method()
        request = pose(
            self, {"X_source": source, "X_target": target}, {"source_weight": first, "target_weight": second}
        )
        request = replace(request, source_need=method.source_need, wants_scores=outputs, **asked)
        self._state, results = fit_alignment(request, method)
        return results

    def _method(self) -> Method:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class KWC(Aligner):
    """Kernel whitening-coloring: the source is mapped by St^(1/2) (Ss + rho I)^(-1/2) in feature space.

    Parameters
    ----------
    n_components : int, default 30
        The number of the target's principal axes to keep.
    rho : float, optional
        Added to the source's covariance; positive. None is a tenth of the last eigenvalue.
    {settings}
    """

    def _method(self) -> Method:
        if self.rho == 0:
            raise ValueError("rho must be positive for KWC, which divides by its square root")
        return METHODS["kwc"]


@dataclass(eq=False, repr=False)
class KOT(Aligner):
    """Kernel optimal transport: the cheapest linear map in feature space that matches the covariances.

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
    {settings}
    """

    covariance: str = field(default="factor", kw_only=True)

    def _method(self) -> Method:
        return METHODS[f"kot {checks.one_of(self.covariance, 'covariance', COVARIANCES)}"]
