import pickle
from pathlib import Path

import joblib
import numpy as np
import pickled_models
import pytest
from support import assert_close

RELEASED = sorted(Path(pickled_models.__file__).parent.glob("fixtures/*/objects.*[eb]"))


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 cannot read the arrays that NumPy 2 pickled")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}{path.suffix}")
def test_released_pickles_still_load(path):
    items = joblib.load(path) if path.suffix == ".joblib" else pickle.loads(path.read_bytes())
    seen = {name: pickled_models.behaviour(name, item) for name, item in items.items()}
    with np.load(path.with_suffix(".expected.npz")) as expected:
        assert {key.split(".")[0] for key in expected} == set(seen)
        for key, value in expected.items():
            name, part = key.split(".")
            if value.dtype.kind == "U":
                assert seen[name][part] == value
            else:
                assert_close(seen[name][part], value, 1e-4 if "landmarks" in name else 1e-9)
