"""Running a method on a solver's covariances."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from .._runtime.errors import warn
from .._solvers.choice import Solver, require_room, solve, surveyed
from .._solvers.covariance import Operator
from .._solvers.request import Request
from .._typing import Array, Data
from .alignment import Alignment, Domain
from .formulas import Method, principal


class _Outcome(NamedTuple):
    alignment: Alignment
    existing: int  # components before rho removed any
    scores: list[Array | None]  # each domain's outputs, if they came for free


def fit_alignment(request: Request, method: Method | str) -> tuple[Alignment, list[Data]]:
    """And each domain's outputs, if wanted. With no source, `method` names the covariance's estimate."""
    with request.job as job:
        require_room([request])
        request = surveyed(request)
        alignment, existing, scores = solve(request, partial(_align, request, method))
        outputs = []
        for domain, rows in (
            zip(alignment.domains, request.domains, strict=True) if request.wants_scores else ()
        ):
            if (own := scores.pop(0)) is None or rows.is_remote:
                outputs.append(domain.map.apply(rows, job, f"transform of {rows.name}"))
            else:
                outputs.append(np.ascontiguousarray(own, rows.result_dtype))
    _warn_if_fewer(request, alignment, existing)
    return alignment, outputs


def _align(request: Request, method: Method | str, solver: Solver) -> _Outcome:
    target, domains, scores, noise = solver(request.target), [], [], 0.0
    if isinstance(method, str):
        axes, rho = principal(target, request.count, request.rho, method)
        noise = rho * (method == "factor")
    else:
        for rows in request.sources:
            source = solver(rows)
            axes, moved, rho = method.align(source, target, request.count, request.rho)
            domain = Domain("source", moved.map, source.captured, translation=rows.translation)
            if method.untruncated is not None:
                if (shares := source.stored_shares()) is None:
                    whole = method.untruncated(cast(Operator, source), cast(Operator, target), rho).map
                domain = replace(domain, mean=shares, untruncated=whole if shares is None else None)
            domains.append(domain)
            scores.append(moved.of_own_rows(request.job) if request.wants_scores else None)
    domains.append(Domain("target", axes.map, target.captured, axes.mean))
    alignment = Alignment(request.setup(axes.map.kernel), tuple(domains), axes.variances, rho, noise)
    return _Outcome(alignment, len(target.axes(request.count).variances), [*scores, axes.scores])


def _warn_if_fewer(request: Request, alignment: Alignment, existing: int) -> None:
    count, reasons = len(alignment.variances), []
    if existing < request.count:
        within = " within the landmarks' span" if request.solver == "landmarks" else ""
        reasons.append(f"{request.target.name} has rank {existing} in feature space{within}")
    if count < existing:
        reasons.append(f"rho={alignment.rho:.3g} is above all but {count} eigenvalues")
    if reasons:
        warn(f"n_components={request.count} was asked, but {' and '.join(reasons)}: n_components_ is {count}")
