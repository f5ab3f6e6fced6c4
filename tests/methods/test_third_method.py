"""A new method needs no change to any solver. This one matches only the variance along each target axis."""

import numpy as np
import oracle
import pytest
from support import assert_same_geometry, domains

import kcov
from kcov._methods.formulas import METHODS, Aligned, Method


def match_variances(source, target, count, rho):
    axes = target.axes(count)
    coordinates, covariance = source.project(axes)
    return Aligned(axes, coordinates.then(np.diag(np.sqrt(axes.variances / covariance.diagonal()))), 0.0)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("solver", ["exact", "landmarks"])
def test_it_runs_on_every_solver(solver, kernel, monkeypatch):
    X, model = np.vstack(domains(90, 70)), kcov.KOT(4, kernel=kernel, gamma=0.2, solver=solver, center=False)
    monkeypatch.setitem(METHODS, "kot factor", Method(match_variances, "scores"))
    features = oracle.explicit_features(oracle.kernel(kernel, X, X, 0.2))
    axes = oracle.top(oracle.covariance(features[90:]), 4)[1]
    source, target = ((part - part.mean(axis=0)) @ axes for part in (features[:90], features[90:]))
    expected = source * target.std(axis=0) / source.std(axis=0), target
    assert_same_geometry(model.fit_transform(X[:90], X[90:]), expected)
