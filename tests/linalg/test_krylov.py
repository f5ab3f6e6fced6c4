import numpy as np
import pytest

from kcov._linalg.krylov import Krylov
from kcov._runtime.resources import Job


@pytest.mark.parametrize("classes", [2, 5, 10, 15])
def test_class_indicators_start_a_block_that_is_wider_than_their_rank(classes):
    """Even their rounding errors are constant on each class, and so offer no new direction."""
    random = np.random.default_rng(classes)
    spectrum = random.choice([0.0, 1.0], 3000)
    for seed in range(25):
        vectors = np.eye(classes)[:, random.integers(classes, size=3000)]
        vectors -= vectors.mean(axis=1, keepdims=True)
        krylov = Krylov(lambda block: block * spectrum, 3000, 16, 64, 20, seed, Job("1GB"))
        found = krylov.resolvent_sum(np.ones(1), np.ones(1), vectors, np.full(classes, 1e-9))
        assert np.abs(found - vectors / (spectrum + 1)).max() < 1e-9
