"""Dask arrays, on a real cluster of two worker processes on loopback."""

import os
import pickle
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from support import aligner, assert_close, domains, run_python

import kcov
from kcov._inputs.opening import open_together
from kcov._runtime.resources import Job

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        yield


# The methods share the passes that meet the chunks, so they take turns.
@pytest.mark.parametrize(
    ("method", "chunks"),
    [("kwc", (600, 5)), ("factor", ((1, 0, 699, 800), (8,))), ("mle", (400, 8))],
    ids=str,
)
def test_any_chunking_gives_the_in_memory_result(method, chunks):
    Xs, Xt = domains(1500, 1500)
    model = aligner(method, 4, solver="landmarks", landmarks=60, random_state=5)
    expected = model.fit_transform(Xs, Xt)
    lazy = model.fit_transform(da.from_array(Xs, chunks), da.from_array(Xt, chunks))
    assert all(isinstance(Z, da.Array) for Z in lazy)
    assert_close(da.compute(*lazy), expected)


@pytest.mark.parametrize(
    "settings", [{"solver": "exact"}, {"kernel": "laplacian"}, {"kernel": "linear"}, {"gamma": 0.4}], ids=str
)
def test_weights_and_one_domain_in_memory(settings):
    Xs, Xt = domains(900, 700, dtype=np.float32)
    weights = np.arange(900) % 3 * (np.arange(900) >= 250)
    model = kcov.KWC(4, **{"solver": "landmarks", "landmarks": 40} | settings)
    expected = model.fit_transform(Xs, Xt, source_weight=weights)
    Zs, Zt = model.fit_transform(da.from_array(Xs, 250), Xt, source_weight=weights)
    assert Zs.dtype == np.float32
    assert_close((Zs.compute(), Zt), expected, 1e-3)


def test_sparse_blocks():
    Xs, Xt = (X * (X > 0.3) for X in domains(600, 600))
    model = kcov.KOT(3, solver="landmarks", landmarks=40)
    expected = model.fit_transform(sp.csr_matrix(Xs), sp.csr_matrix(Xt))
    lazy = model.fit_transform(*(da.from_array(X, (250, 8)).map_blocks(sp.csr_matrix) for X in (Xs, Xt)))
    assert_close(da.compute(*lazy), expected)


def test_only_landmarks_and_moments_reach_the_client(monkeypatch):
    from kcov._inputs.rows import Rows

    client, read_here, read = os.getpid(), [], Rows.read
    monkeypatch.setattr(Rows, "read", lambda rows, *span: read_here.append(rows.name) or read(rows, *span))

    def block(start):
        if os.getpid() == client:
            raise AssertionError("a block was made on the client")
        return np.random.default_rng(start[0, 0]).normal(size=(5000, 6))

    X = da.arange(4, chunks=1)[:, None].map_blocks(block, chunks=(5000, 6), meta=np.empty((0, 0)))
    for method in ("kwc", "factor"):  # "mle" makes the passes of "factor"
        assert aligner(method, 3, landmarks=50).fit_transform(X, 2 * X)[1].std().compute() > 0
    assert read_here == []


def test_the_first_bad_row_is_named():
    Xs, Xt = domains(1000, 1000)
    Xt[[433, 900]] = np.nan
    with pytest.raises(ValueError, match=r"X_target has NaN or infinity in row 433\b"):
        kcov.KOT(solver="landmarks", landmarks=20).fit(Xs, da.from_array(Xt, 100))


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.filterwarnings("ignore:trust")  # a move along the classes could be another mix
def test_classifier(shift):
    Xs, Xt = np.random.default_rng(0).normal(size=(2, 800, 4))
    y, Xt = np.where(Xs[:, 0] > 0, "up", "down"), Xt + shift
    model = kcov.AlignedClassifier(solver="landmarks", landmarks=80)
    expected, labels = model.fit(Xs, y, Xt).predict_proba(Xt), model.predict(Xt)
    source, target = da.from_array(Xs, (300, 2)), da.from_array(Xt, 300)
    assert model.fit(source, y, target).adapted_ == shift
    assert_close(model.predict_proba(target).compute(), expected, 1e-5)
    assert np.array_equal(model.predict(target).compute(), labels)


def test_passes_over_some_of_the_rows_leave_out_the_others():
    X = domains(100, 2, 4)[0]
    chosen, weights = np.r_[3:20:2, 70:95], np.arange(34.0)
    rows = open_together({"X": da.from_array(X, (30, 3))}, "rbf")[0].take(chosen, weights)
    with Job("1GB", 1) as job:
        assert_close(rows.reduce(lambda part, _: part.weights @ part.read(0, 30), job), weights @ X[chosen])
        assert_close(rows.map(lambda part, _: part.read(0, 30), 4, job).compute(), X[chosen])


def test_a_worker_can_send_on_a_function_that_its_tasks_are_using():
    from kcov._inputs.dask_rows import _Broadcast

    on_first_worker = pickle.loads(pickle.dumps(_Broadcast({"function": lambda: 7})))
    on_first_worker.value["cache"] = threading.Lock()  # which no pickle can hold
    on_second_worker = pickle.loads(pickle.dumps(on_first_worker))
    assert {name: call() for name, call in on_second_worker.value.items()} == {"function": 7}


def test_wrongly_declared_chunks_are_refused():
    X = domains(100, 2, 4)[0]
    blocks = [da.from_delayed(dask.delayed(part), (50, 4), X.dtype) for part in (X[:40], X[40:])]
    with pytest.raises(ValueError, match=r"X declares wrong chunks.*\((40|60), 4\), not \(50, 4\)"):
        kcov.KernelCovariance(2).fit(da.concatenate(blocks))


PLANNED = """
import dask
dask.config.set({"array.query-planning": True})
import dask.array as da, numpy as np, kcov
X = np.random.default_rng(0).normal(size=(40, 3))
try:
    print(np.allclose(kcov.kernel_matrix(da.from_array(X, 20)), kcov.kernel_matrix(X)))
except ValueError as error:
    print(error)
"""


def test_query_planning_works_or_is_named():
    """Which of the two depends on Dask's version."""
    assert run_python(PLANNED).startswith(("True", "A comes from Dask's experimental query planning"))
