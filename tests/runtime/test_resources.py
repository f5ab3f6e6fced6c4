"""Workers that outnumber the threads."""

import threading

import numpy as np
import oracle
import pytest
from support import METHODS, aligner, assert_same_geometry, domains, moved

from kcov._runtime import tiling
from kcov._runtime.memory import MemoryEstimate
from kcov._runtime.planner import Eigenproblem
from kcov._runtime.resources import Job


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_every_step_runs_once_on_no_more_threads_than_asked_for(threads):
    lengths, steps, reports = [300, 0, 7, 500], [], []

    def worker(index):
        for step in range(lengths[index]):
            steps.append((index, step, threading.get_ident()))
            yield 1

    with Job("1GB", threads, lambda *report: reports.append(report)) as job:
        job.run("steps", sum(lengths), [worker(index) for index in range(4)])
    assert sorted(step[:2] for step in steps) == [(i, s) for i in range(4) for s in range(lengths[i])]
    assert len({step[2] for step in steps}) <= threads
    assert reports == sorted(reports)


def test_an_error_in_a_waiting_worker_stops_the_others():
    def endless():
        while True:
            yield 1

    def failing():
        yield 1
        raise ValueError("a bad row")

    with Job("1GB", 2) as job, pytest.raises(ValueError, match="a bad row"):
        job.run("", 0, [endless(), endless(), failing()])


@pytest.mark.parametrize("solver", ["exact", "landmarks"])
@pytest.mark.parametrize("method", METHODS)
def test_sums_with_a_reserve_are_right_and_repeat_their_bits(method, solver, monkeypatch):
    monkeypatch.setattr(tiling, "_STEP_COST", 1)
    monkeypatch.setattr(tiling, "_THREAD_COST", 1)
    monkeypatch.setattr(Eigenproblem, "dense", lambda *_: MemoryEstimate(kernel_matrix=10**15))
    run, counts = Job.run, {}
    monkeypatch.setattr(Job, "run", lambda *call: (counts.update({call[1]: len(call[-1])}), run(*call)))
    Xs, Xt = domains(400, 350)
    expected = oracle.Aligned(method, (moved(Xs, Xt), Xt, Xs[:0], Xt[:0]), "poly", 4, 1e-3, gamma=0.5)
    model = aligner(method, 4, kernel="poly", gamma=0.5, rho=1e-3, solver=solver, landmarks=200, n_threads=2)
    outputs = model.fit_transform(Xs, Xt)
    assert counts["kernel of X_target, pass 1" if solver == "exact" else "moments of X_target"] == 3
    assert_same_geometry(outputs, (expected.source, expected.target))
    assert np.array_equal(np.vstack(outputs), np.vstack(model.fit_transform(Xs, Xt)))
