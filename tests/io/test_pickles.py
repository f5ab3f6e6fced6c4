import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pickled_models
import pytest
from saved_models import assert_as_recorded

import kcov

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
            assert_as_recorded(seen[name][part], value, 1e-4 if "landmarks" in name else 1e-9)


@pytest.mark.filterwarnings("ignore::kcov.KcovWarning")
def test_new_pickles_name_only_public_paths_and_keep_their_bits():
    named = set()

    class Watchful(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    items = pickled_models.objects()
    copies = Watchful(io.BytesIO(pickle.dumps(items))).load()
    modules = {"kcov": kcov, "kcov.sklearn": kcov.sklearn}
    assert ("kcov", "KOT") in named
    assert all(name in modules[module].__all__ for module, name in named if module.startswith("kcov"))
    for name, item in items.items():
        first, second = pickled_models.behaviour(name, item), pickled_models.behaviour(name, copies[name])
        assert all(np.array_equal(value, second[key]) for key, value in first.items()), name


def test_a_newer_pickle_is_refused():
    state = kcov.KOT(2).fit(pickled_models.Xs, pickled_models.Xt).__getstate__()
    with pytest.raises(ValueError, match="version 99, from a newer kcov"):
        kcov.KOT().__setstate__(state | {"_state": (99, state["_state"][1])})
