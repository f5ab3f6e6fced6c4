"""The paper's data, and the code that runs its experiments."""

import functools
import hashlib
import http.server
import threading

import numpy as np
import oracle
import pytest
from scipy.linalg import eigh
from support import assert_same_geometry, domains

import kcov
from bench import comp_vs_rec, download, experiments, harm, peers, tasks

needs_data = pytest.mark.usefixtures("data_folder")


@needs_data
def test_comp_vs_rec_reaches_the_papers_figures():
    accuracies = comp_vs_rec.accuracies(tasks.comp_vs_rec())
    assert round(accuracies["no adaptation"], 2) == 61.19
    assert accuracies["KWC"] >= 94.11
    assert accuracies["KOT"] >= 95.99
    assert abs(accuracies["KOT, 1,024 landmarks"] - accuracies["KOT"]) <= 1


@needs_data
@pytest.mark.filterwarnings("ignore:trust")
@pytest.mark.parametrize(
    ("name", "mix", "least"),
    [
        ("Reuters", "auto", 75.5),
        pytest.param("Reuters", "same", 77.5, marks=pytest.mark.xfail(reason="it reaches 76.5")),
        ("COIL20", "auto", 91),
        ("SURF", "auto", 51.5),
    ],
)
def test_classifier_averages(name, mix, least):
    built = (build() for build in tasks.all_tasks()[name].values())
    model = kcov.AlignedClassifier(target_mix=mix)
    assert np.mean([task.accuracy(model.fit(*task[:3]).predict(task.X_target)) for task in built]) >= least


@needs_data
@pytest.mark.filterwarnings("ignore:trust")  # a new mix and a drift both fit these rows, and it may say so
@pytest.mark.parametrize("majority", [-1, 1])
def test_classifier_on_skewed_reuters(majority):
    task = harm.skewed_reuters(majority, 0)
    model = kcov.AlignedClassifier().fit(*task[:3])
    assert task.accuracy(model.predict(task.X_target)) >= harm.svm_accuracy(task) - 5


@needs_data
@pytest.mark.filterwarnings("ignore:trust")
def test_classifier_does_not_take_a_lean_of_its_predictions_for_a_new_mix():
    task = tasks.comp_vs_rec()
    assert task.accuracy(kcov.AlignedClassifier().fit(*task[:3]).predict(task.X_target)) >= 95


def test_there_are_236_tasks():
    assert [len(group) for group in tasks.all_tasks().values()] == [216, 6, 2, 12]


def test_tca_solves_its_generalised_eigenproblem():
    X = np.vstack(domains(40, 30))
    K, e, H = oracle.kernel("rbf", X, X, 0.5), np.repeat([1 / 40, -1 / 30], [40, 30]), np.eye(70) - 1 / 70
    values, vectors = eigh(K @ H @ K, K @ np.outer(e, e) @ K + np.eye(70))
    assert_same_geometry([experiments.tca(K, 40, 3)], [vectors[:, -3:] / np.sqrt(values[-3:])])


@pytest.mark.parametrize("method", ["KWC", "KOT"])
def test_the_dense_peer_does_the_same_work(method):
    Xs, Xt = domains()
    ours = getattr(kcov, method)(4, gamma=0.3, rho=1e-3, center=False).fit_transform(Xs, Xt)
    assert_same_geometry(peers.dense_alignment(Xs, Xt, method, 4, 0.3, 1e-3), ours)


def test_an_interrupted_run_resumes(tmp_path):
    pytest.importorskip("matplotlib")
    from bench import paper

    wanted, asked = paper.pieces(quick=True), []

    def two_then_stop(_, pieces):
        for piece in pieces[:2]:
            asked.append(piece)
            yield piece, {"order": len(asked)}
        if pieces[2:]:
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            paper.complete(wanted, tmp_path, two_then_stop)
    assert list(paper.complete(wanted, tmp_path, two_then_stop).values()) == [
        {"order": n} for n in range(1, 6)
    ]
    assert asked == wanted


def test_download_from_loopback_checks_the_checksum(tmp_path, monkeypatch):
    pooch = pytest.importorskip("pooch")
    (tmp_path / "place").mkdir()
    for name in ("good", "bad"):
        (tmp_path / "place" / f"{name}.mat").write_bytes(name.encode())
    checksum = hashlib.sha256(b"good").hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.delenv("KCOV_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
        monkeypatch.setattr(download, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(download, "FILES", {"place": {"good": checksum, "bad": checksum}})
        try:
            assert download.locate("good").read_bytes() == b"good"
            with pytest.raises(ValueError, match="SHA256"):
                download.locate("bad")
        finally:
            server.shutdown()


def test_the_checksums_are_those_of_the_files(data_folder):
    for sums in download.FILES.values():
        for name, checksum in sums.items():
            assert hashlib.sha256((data_folder / f"{name}.mat").read_bytes()).hexdigest() == checksum
