"""`max_memory` against the process's real memory. The trials are in tests/budget_trials.py."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from budget_trials import KINDS, OTHERS, READERS
from containers import TABLES

import kcov

# These take no table of rows, and so no budget. An InvariantKernel's blocks are named in its trials.
UNBUDGETED = {"load", "save", "report", "set_output", "get_feature_names_out"} | {
    "top_eigenpairs", "optimal_transport_map", "whitening_coloring_map",
}  # fmt: skip


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("shape", [[], ["--tall"]], ids=["every kind of container", "a million rows"])
def test_every_entry_point_keeps_its_budget(shape):
    script = Path(__file__).parents[1] / "budget_trials.py"
    done = subprocess.run([sys.executable, script, "--quick", *shape], capture_output=True, text=True)
    lines = done.stdout.splitlines()
    assert [line for line in lines if not line.startswith("fits")] == []
    assert "Traceback" not in done.stderr
    assert len(lines) > 10


def test_no_entry_point_or_container_is_left_out_of_the_trials():
    tried = set(re.findall(r"[\w.]+", " ".join(READERS | OTHERS).replace("KWC.", "KOT.")))
    public = {name for name in kcov.__all__ if inspect.isfunction(getattr(kcov, name))} - UNBUDGETED
    for model in (kcov.KOT, kcov.KernelCovariance, kcov.AlignedClassifier, kcov.AlignedRegressor):
        methods = {name for name, _ in inspect.getmembers(model, inspect.isfunction) if name[0] != "_"}
        public |= {f"{model.__name__}.{name}" for name in methods - UNBUDGETED}
    assert public - tried == set()
    assert set(TABLES) == {name for kind in KINDS.values() for name in kind}
