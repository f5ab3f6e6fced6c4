"""`map_rows` and `sum_rows`: one function of a block serves the host, sparse rows, a GPU and Dask."""

import threading
from dataclasses import replace

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from scipy.special import softmax
from support import assert_close, budget_that_would_do, domains, traced_peak
from tensors import cuda, home

from kcov._inputs.opening import open_together
from kcov._operators.device_ops import chosen_device
from kcov._operators.kernels import Kernel
from kcov._operators.maps import KernelMap
from kcov._operators.rowwise import map_rows, sum_rows
from kcov._runtime import checks
from kcov._runtime.memory import MemoryEstimate
from kcov._runtime.resources import Job

X, SUPPORT = domains(1500, 200)
COEFFICIENTS, HEAD = np.random.default_rng(0).normal(size=(200, 5)), np.arange(15.0).reshape(5, 3) / 20
SCORES = oracle.kernel("rbf", X, SUPPORT, 0.3) @ COEFFICIENTS - 1
NEED = MemoryEstimate(distances=24 * 200)


@pytest.fixture(params=["dense", "sparse", "gpu", "streamed", "dask"])
def place(request):
    if request.param in ("gpu", "streamed"):
        request.getfixturevalue("gpu")
    return request.param


def opened(place, budget="1GB", threads=3):
    """The rows, their job, and a map that gives SCORES."""
    holders = {"sparse": sp.csr_array, "gpu": cuda}
    if place == "dask":
        holders["dask"] = lambda rows: pytest.importorskip("dask.array").from_array(rows, (400, 8))
    (rows,) = open_together({"X": holders.get(place, np.asarray)(X)}, "rbf")
    job = Job(budget, threads, device=chosen_device("cuda" if place == "streamed" else None, "rbf", [rows]))
    support = Kernel("rbf", 0.3).batch(sp.csr_array(SUPPORT) if place == "sparse" else SUPPORT)
    return rows, job, KernelMap.of(support, COEFFICIENTS, np.ones(5))


def mapped(place, **resources):
    rows, job, scoring = opened(place, **resources)

    def function(block, ops):
        odds = ops.xp.exp(scoring.evaluate(block, ops) @ ops.constant(HEAD))
        batch = ops.batch(scoring.kernel, block)
        squares = 2 * (batch.diagonal()[:, None] - ops.tile(batch, scoring.terms[0].support))
        return ops.xp.hstack([odds / odds.sum(1)[:, None], ops.smallest(squares, 3).sum(1)[:, None]])

    with job:
        return map_rows(rows, job, function, 4, NEED, maps=[scoring], cost=10**5)


def test_a_function_of_each_row(place):
    result = mapped(place)
    nearest = np.sort(2 - 2 * np.exp(-0.3 * cdist(X, SUPPORT, "sqeuclidean")))[:, :3].sum(axis=1)
    assert hasattr(result, "compute") == (place == "dask")
    expected = np.column_stack([softmax(SCORES @ HEAD, axis=1), nearest])
    assert_close(home(result) if place == "gpu" else np.asarray(result), expected, 1e-10)


def test_it_keeps_the_budget_that_it_quotes():
    budget = budget_that_would_do(lambda size: mapped("dense", budget=size))
    result, peak = traced_peak(lambda: mapped("dense", budget=budget))
    assert peak - result.nbytes < checks.byte_count(budget) < 8 * 1500 * 200


def test_a_sum_sees_each_rows_weight_and_group_and_repeats_its_bits(place):
    weights, groups = np.random.default_rng(0).random(1500), np.arange(1500) // 7 % 3

    def summed():
        rows, job, scoring = opened(place)

        def function(block, ops, info):
            members = ops.put((info.groups == np.arange(3)[:, None]) * info.weights)
            return members @ scoring.evaluate(block, ops), members.sum()

        with job:
            rows = replace(rows, weights=weights, groups=groups)
            return sum_rows(rows, job, function, 16, NEED, maps=[scoring], cost=10**5)

    sums, total = summed()
    assert_close(sums, np.array([weights[groups == g] @ SCORES[groups == g] for g in range(3)]), 1e-10)
    assert total == pytest.approx(weights.sum(), 1e-12)
    assert np.array_equal(sums, summed()[0])


@pytest.mark.parametrize("failing", ["MainThread", "kcov"])
def test_an_error_on_one_thread_stops_a_long_block_on_another(failing, monkeypatch):
    monkeypatch.delenv("KCOV_BACKEND", raising=False)  # with PyTorch, the caller's thread runs every block
    (rows, job, scoring), started, steps = opened("dense", threads=2), threading.Event(), []

    def function(block, ops):
        if threading.current_thread().name.startswith(failing):
            started.wait(60)
            raise ArithmeticError
        while len(steps) < 20_000:
            steps.append(scoring.evaluate(block[:1], ops))
            started.set()
        return block

    with pytest.raises(ArithmeticError), job:
        map_rows(rows, job, function, 8, MemoryEstimate(), cost=10**6)
    assert len(steps) < 20_000
