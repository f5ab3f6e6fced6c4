"""The floor on a few small awkward tables with no shift. `bench/floor.py` has the long form."""

import pytest

floor = pytest.importorskip("bench.floor", exc_type=ModuleNotFoundError)  # it needs pandas


@pytest.mark.parametrize("check", ["classifier", "regressor"])
@pytest.mark.parametrize("seed", range(6))
def test_a_learner_keeps_up_with_a_linear_model(check, seed):
    assert floor.miss(check, floor.awkward_tables(seed, 10_000 if seed < 1 else 600)) is None


@pytest.mark.parametrize("check", ["compare", "Corrector"])
def test_a_column_is_seldom_listed_or_changed(check):
    found = {seed: floor.miss(check, floor.awkward_tables(seed, 2000)) for seed in range(20)}
    assert sum(map(bool, found.values())) <= 0.05 * len(found), found
