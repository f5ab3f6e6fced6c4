import numpy as np
import pytest
from kcov_example import KERNELS, kernel_eigenpairs
from sklearn.metrics.pairwise import pairwise_kernels


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_eigenpairs_against_scikit_learn(kernel, dtype, tolerance):
    rows = np.random.default_rng(0).random((70, 9)).astype(dtype)
    gram = pairwise_kernels(rows.astype(float), metric=kernel, filter_params=True, gamma=0.4)
    values, vectors = kernel_eigenpairs(rows, kernel, 0.4, 4)
    assert np.abs(values - np.linalg.eigvalsh(gram)[:-5:-1]).max() < tolerance * values[0]
    assert np.abs(gram @ vectors - vectors * values).max() < tolerance * values[0]


def test_a_bad_argument_comes_back_as_a_status():
    with pytest.raises(RuntimeError, match="status 1"):
        kernel_eigenpairs(np.eye(3), "rbf", 1.0, 4)
