"""Fit and transform in an environment that has kcov and its four dependencies alone."""

from importlib.metadata import distributions

import numpy as np

import kcov

installed = {package.name.lower() for package in distributions()} - {"pip", "setuptools"}
assert installed == {"kcov", "narwhals", "numpy", "scipy", "threadpoolctl"}, installed

X = np.random.default_rng(0).normal(size=(600, 4))
Z_source, Z_target = kcov.KOT(3, covariance="mle", rho=0).fit_transform(X, 2 * X + 1)
assert np.allclose(np.cov(Z_source.T), np.cov(Z_target.T))
assert kcov.KWC(3).fit(X, 2 * X + 1).transform(X[:5]).shape == (5, 3)
assert kcov.AlignedClassifier().fit(X, X[:, 0] > 0, 2 * X + 1).score(2 * X + 1, X[:, 0] > 0) > 0.9
