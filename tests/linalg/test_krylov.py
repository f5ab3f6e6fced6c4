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


@pytest.mark.parametrize("error", [1e-7, 3e-5])
def test_refinement_meets_the_exact_operators_tolerance_whatever_the_coarse_ones_error(error):
    random, spectrum = np.random.default_rng(0), 0.8 ** np.arange(300)
    noise = random.normal(size=(300, 300))
    coarse = np.diag(spectrum) + error * (noise + noise.T) / 25
    krylov = Krylov(lambda block: block @ coarse, 300, 5, 60, 100, 0, Job("1GB"))
    values, vectors, _ = krylov.refined(
        lambda block: block * spectrum, krylov.eigenpairs(5, 1e-5, 0), 1e-10, 0
    )
    assert (np.linalg.norm(vectors * (spectrum - values[:, None]), axis=1) < 1e-10 * values).all()
    assert values == pytest.approx(spectrum[:5], 1e-12)
