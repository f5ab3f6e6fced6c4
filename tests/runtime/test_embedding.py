"""kcov inside someone else's process."""

import os
import sys
import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import METHODS, aligner, domains, run_python
from threadpoolctl import threadpool_info, threadpool_limits

import kcov

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork or /proc")


def test_import_loads_no_optional_package_and_changes_no_global_state():
    run_python("""
import logging, os, random, signal, sys, threading, warnings
import numpy as np, scipy.linalg, scipy.sparse

def state():
    return (dict(os.environ), list(warnings.filters), np.geterr(), np.get_printoptions(), random.getstate(),
            np.random.get_state()[1].tobytes(), threading.active_count(), signal.getsignal(signal.SIGINT),
            list(logging.root.handlers), list(sys.path), np.float64(1e-310) * 2 > 0)

before, loaded = state(), set(sys.modules)
import kcov
assert state() == before
added = {name.split(".")[0] for name in set(sys.modules) - loaded if "cython" not in name}
assert added - set(sys.stdlib_module_names) <= {"kcov", "numpy", "scipy"}, added
slow = {f"scipy.{name}" for name in scipy.submodules} & set(sys.modules) - loaded
assert not slow, slow
""")


def test_only_the_promised_names_are_public():
    assert {name for name in dir(kcov) if name[0] != "_"} - {"plot", "sklearn"} == set(kcov.__all__)
    assert (Path(kcov.__file__).parent / "py.typed").exists()


def test_the_version_is_that_of_the_build():
    root = Path(__file__).parents[2]
    assert kcov.__version__ == tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
    assert f"version: '{kcov.__version__}'" in (root / "meson.build").read_text()


def test_the_core_loads_none_of_the_tools(tmp_path):
    run_python(f"""
import pickle, sys
import numpy as np, kcov

X, path = np.random.default_rng(0).normal(size=(200, 4)), {str(tmp_path / "model.npz")!r}
for model in kcov.KOT(3), kcov.KWC(3, solver="landmarks", landmarks=40):
    model.fit(X, 2 * X).save(path)
    pickle.loads(pickle.dumps(kcov.load(path))).invariant_kernel(X, X).ss
loaded = {{name for name in sys.modules if name.split(".")[0] == "kcov"}}
assert len(loaded) <= 100, len(loaded)
core = "api backends core inputs io linalg methods operators runtime solvers typing".split()
assert {{name.split(".")[1][1:] for name in loaded - {{"kcov"}}}} == set(core)
assert not loaded & set(kcov._TOOLS.values())
""")


@pytest.mark.parametrize("way", ["kcov.sklearn", "kcov.load(path)"])
def test_a_tool_has_its_public_path_however_it_was_loaded(way):
    if way == "kcov.sklearn":
        pytest.importorskip("sklearn")
    path = Path(__file__).parents[1] / "fixtures/v4/regressor.npz"
    run_python(f"""
import sys, kcov
path = {str(path)!r}
{way}
assert sys.modules["kcov._api.regressor"].AlignedRegressor.__module__ == "kcov"
assert sys.modules["kcov._adapting.report"].Report.__module__ == "kcov"
""")


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_fits_on_several_threads_agree_and_restore_the_blas_limit():
    Xs, Xt = domains(700, 600)

    def fit(index):
        return np.vstack(aligner(METHODS[index % 3], 4, n_threads=2).fit_transform(Xs, Xt)).tobytes()

    with threadpool_limits(3), ThreadPoolExecutor(5) as pool:
        before = blas_threads()
        assert list(pool.map(fit, range(15))) == [fit(index) for index in range(3)] * 5
        with pytest.raises(ValueError, match="NaN"):
            kcov.KOT().fit(Xs, Xt * np.nan)
        assert blas_threads() == before


def test_the_callers_thread_limit_is_respected():
    import threading

    def starts_threads(n_threads):
        names = set()
        model = kcov.KOT(3, n_threads=n_threads)
        model.progress = lambda *_: names.update(thread.name for thread in threading.enumerate())
        model.fit(*domains(1500, 1500))
        return any(name.startswith("kcov") for name in names)

    with threadpool_limits(1):
        assert (starts_threads(None), starts_threads(2)) == (False, True)


@linux_only
def test_a_forked_child_can_fit_even_while_its_parent_is_fitting():
    import multiprocessing

    Xs, Xt = domains(900, 900)
    expected, limits, exits = kcov.KOT(3, n_threads=2).fit(Xs, Xt).eigenvalues_, blas_threads(), []

    def child():
        same = np.array_equal(kcov.KOT(3, n_threads=2).fit(Xs, Xt).eigenvalues_, expected)
        os._exit(0 if same and blas_threads() == limits else 1)

    def fork_once(stage, *_):
        if stage.endswith("pass 2") and not exits:
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                process.start()
            process.join(60)
            exits.append(process.exitcode)

    kcov.KOT(3, n_threads=2, progress=fork_once).fit(Xs, Xt)
    assert exits == [0]


@linux_only
def test_a_thousand_fits_grow_neither_memory_nor_threads(monkeypatch):
    # Left to itself, glibc keeps megabytes of freed blocks for each thread, which would look like a leak.
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")
    run_python("""
import re, threading, time
import numpy as np, scipy.sparse as sp, kcov

def status(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

def fit(times):
    for i in range(times):
        source = Xs if i % 5 else sp.csr_array(Xs)
        solver = "exact" if i % 3 else "landmarks"
        model = (kcov.KOT, kcov.KWC)[i % 2](3, solver=solver, landmarks=16, n_threads=2)
        model.fit_transform(source, Xt if i % 25 else large)

Xs, Xt, large = np.split(np.random.default_rng(0).normal(size=(800, 20)), [60, 120])
fit(150)
memory, threads = status("VmRSS"), status("Threads")
fit(1000)
assert threading.active_count() == 1, threading.enumerate()
deadline = time.monotonic() + 10  # the system may list a thread for a moment after Python has joined it
while status("Threads") > threads:
    assert time.monotonic() < deadline, f"{threads} threads grew to {status('Threads')}"
    time.sleep(0.01)
assert status("VmRSS") - memory < 1500, status("VmRSS") - memory
""")
