"""`max_memory` against the process's real memory. The trials are in tests/budget_trials.py."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from budget_trials import COPIED, KINDS, OTHERS, READERS
from containers import TABLES
from support import run_python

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
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert len(lines) > 10


FRESH = """
import os, sys
os.environ["POLARS_MAX_THREADS"] = "2"  # each reads ahead by itself
import numpy as np, kcov, {library}
sys.path.insert(0, {tests!r})
from support import resident_peak
path = {path!r}
X, few = {opening}, np.random.default_rng(0).normal(size=(200, 48))
model = kcov.KOT(2, solver="landmarks", landmarks=16, n_threads=4, max_memory={budget})
model.fit(few, few)
(scores, _), peak = resident_peak(lambda: model.fit_transform(X, few))
print(len(scores), peak - scores.nbytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("library", "opening", "copies", "budget"),
    [
        ("h5py", "h5py.File(path)['X']", 1, 32_000_000),
        ("zarr", "zarr.open(path)", 1, 32_000_000),
        ("polars", "polars.scan_parquet([path] * 5)", 5, 256_000_000),
    ],
)
def test_files_keep_the_budget_under_their_libraries_defaults(library, opening, copies, budget, tmp_path):
    """In a new process, where no freed page can hide a cache or a copy."""
    module, path = pytest.importorskip(library), str(tmp_path / "X")
    X = np.random.default_rng(0).random((180_000, 48))
    if library == "h5py":
        with module.File(path, "w") as file:
            file.create_dataset("X", data=X, chunks=(20_000, 2), shuffle=True)
    elif library == "zarr":
        module.create_array(path, data=X, chunks=(4096, 48))
    else:
        module.DataFrame(X).write_parquet(path, compression="uncompressed", row_group_size=5000)
    tests = str(Path(__file__).parents[1])
    code = FRESH.format(library=library, opening=opening, budget=budget, path=path, tests=tests)
    count, used = map(int, run_python(code).split())
    assert count == copies * len(X)
    assert used <= budget < copies * X.nbytes


def test_no_entry_point_or_container_is_left_out_of_the_trials():
    tried = set(re.findall(r"[\w.]+", " ".join(READERS | OTHERS).replace("KWC.", "KOT.")))
    public = {name for name in kcov.__all__ if inspect.isfunction(getattr(kcov, name))} - UNBUDGETED
    for model in (
        kcov.KOT,
        kcov.KernelCovariance,
        kcov.AlignedClassifier,
        kcov.AlignedRegressor,
        kcov.Corrector,
    ):
        methods = {name for name, _ in inspect.getmembers(model, inspect.isfunction) if name[0] != "_"}
        public |= {f"{model.__name__}.{name}" for name in methods - UNBUDGETED}
    assert public - tried == set()
    assert set(TABLES) == {name for kind in KINDS.values() for name in kind} | set(COPIED)
