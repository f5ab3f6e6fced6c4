import numpy as np
import pytest
from sklearn.datasets import make_blobs


@pytest.fixture
def shuffled():
    """Rows of two source ids and a target's, in no order."""
    X, y = make_blobs(400, 5, cluster_std=1.5, random_state=1)
    domain = np.random.default_rng(0).choice([0, 3, -2, -2], 400)
    X[domain < 0] = 1.3 * X[domain < 0] + 1
    return X, y, domain
