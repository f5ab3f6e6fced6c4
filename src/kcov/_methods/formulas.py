"""The methods of Zhang et al. (CVPR 2018), each a function of two covariances. See docs/method.md."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._linalg.lapack import all_pairs
from .._linalg.symmetric import power, transport
from .._solvers.covariance import Axes, Coordinates, Covariance, InverseRoot, Operator
from .._solvers.request import SourceExtent

COVARIANCES = ("factor", "mle")


class Aligned(NamedTuple):
    axes: Axes  # the target's, on which both domains land
    source: Coordinates
    rho: float


class Method(NamedTuple):
    align: Callable[[Covariance, Covariance, int, float | None], Aligned]
    source_extent: SourceExtent
    untruncated: Callable[[Operator, Operator, float], Coordinates] | None = None  # for `ss`


def kwc(source: Covariance, target: Covariance, count: int, given_rho: float | None) -> Aligned:
    """Proposition 1: z(x) = U' St^(1/2) (Ss + rho I)^(-1/2) phi(x), for the target's axes U."""
    axes, rho = principal(target, count, given_rho, "mle")
    axes.require_precision(10 * rho)
    if given_rho and not 1e-14 * axes.scale <= rho <= 1e100 * axes.scale:
        raise ValueError(
            f"rho={rho:.3g} is out of KWC's range, as the kernel's values are about {axes.scale:.3g}: "
            "below 1e-14 of that, round-off would swamp the result. rho=None follows the data's scale"
        )
    return Aligned(axes, source.apply(InverseRoot(rho), axes.scaled(np.sqrt(axes.variances))), rho)


def untruncated_kwc(source: Operator, target: Operator, rho: float) -> Coordinates:
    """KWC's coordinates b(x) without the axes U. Any square root of St gives the same inner products."""
    return source.apply(InverseRoot(rho), target.root())


def kot(
    source: Covariance, target: Covariance, count: int, given_rho: float | None, estimate: str
) -> Aligned:
    """Proposition 2: z(x) = S (S M S)^+(-1/2) S p(x), for S^2 = U' St U and M = U' Ss U + rho I."""
    axes, rho = principal(target, count, given_rho, estimate)
    if estimate == "factor":
        p, variances, cosines = source.overlap(axes, count)
        Q = cosines * np.sqrt(np.maximum(variances - rho, 0))
        S, M = np.sqrt(axes.variances - rho), Q @ Q.T
    else:
        S, (p, M) = np.sqrt(axes.variances), source.project(axes)
    M = M + rho * np.eye(len(M))
    axes.require_precision(10 * all_pairs(M)[0][-1])
    return Aligned(axes, p.then(transport(power(M, 0.5), np.diag(S))), rho)


def principal(domain: Covariance, count: int, rho: float | None, estimate: str) -> tuple[Axes, float]:
    """The axes that the estimate keeps, and rho, which is by default a tenth of the last variance."""
    axes = domain.axes(count)
    if rho is None:  # a floor would make the factor model drop components
        rho = float(max(0.1 * axes.variances[-1], 0 if estimate == "factor" else 1e-6 * axes.variances[0]))
    if estimate != "factor":
        return axes, rho
    if axes.variances[0] <= rho:
        raise ValueError(
            f"rho={rho:.6g} leaves the factor model no component: the largest eigenvalue is "
            f"{axes.variances[0]:.6g}. Pass a smaller rho, or None"
        )
    return axes.first(int(np.count_nonzero(axes.variances > rho))), rho


METHODS = {
    "kwc": Method(kwc, "all", untruncated_kwc),
    "kot factor": Method(partial(kot, estimate="factor"), "axes"),
    "kot mle": Method(partial(kot, estimate="mle"), "scores"),
}
