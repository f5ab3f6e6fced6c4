"""A target's covariance can serve several sources."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from support import assert_same_geometry, domains

import kcov
from kcov._api.settings import validate_request
from kcov._methods.formulas import METHODS
from kcov._solvers.choice import solve, validated


@pytest.mark.parametrize("solver", ["exact", "landmarks"])
def test_no_method_changes_the_covariances_that_it_is_given(solver):
    Xs, Xt = domains()
    request = validate_request(
        kcov.KOT(gamma=0.2, solver=solver), {"X_source": Xs, "X_target": Xt}, {"s": None, "t": None}
    )

    def work(covariance_of):
        source, target = map(covariance_of, request.domains)
        for name in np.tile(list(METHODS), 2):
            axes, moved, _ = METHODS[name].align(source, target, 4, 1e-3)
            expected = oracle.Aligned(name.split()[-1], (Xs, Xt, Xs[:0], Xt[:0]), "rbf", 4, 1e-3, gamma=0.2)
            seen = [
                m.values(rows, request.job)
                for m, rows in zip((moved.map, axes.map), request.domains, strict=True)
            ]
            assert_same_geometry(seen, (expected.source, expected.target))

    with request.job:
        request = validated(replace(request, count=4, source_extent="all"))
        solve(request, work)
