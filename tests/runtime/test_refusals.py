"""A refusal quotes a budget that is then enough, and gives only advice that helps."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_close, budget_that_would_do, domains, traced_peak

import kcov
from kcov._runtime.checks import byte_count

pytestmark = pytest.mark.filterwarnings("ignore::kcov.KcovWarning")
Xs, Xt = domains(1300, 1100, 150)


def streamed(storage, budget, **settings):
    model = kcov.KWC(3, max_memory=budget, **{"landmarks": 100} | settings)
    for rows, name in ((Xs[:700], "source"), (Xt, "target"), (Xs[700:], "source")):
        model.partial_fit(storage(rows), name)
    return model.eigenvalues_


def added(budget):
    model = kcov.KWC(3, solver="landmarks", landmarks=100).fit(Xs[:99], Xt[:99])
    model.max_memory = budget
    return model.add_domain(Xs, "later").transform(Xs[:9], "later")


CALLS = {
    "linear Bures": lambda budget: kcov.bures_distance(Xs, Xt, "linear", max_memory=budget),
    "linear Wasserstein, wide": lambda budget: kcov.wasserstein_distance(
        Xs.T[:, :999], Xt.T[:, :999], "linear", max_memory=budget
    ),
    "linear KOT": lambda budget: (
        kcov.KOT(3, kernel="linear", max_memory=budget).fit(Xs, Xt).transform(Xs[:9], "source")
    ),
    "mmd": lambda budget: kcov.mmd(Xs, Xt, max_rows=300, n_permutations=9, max_memory=budget).statistic,
    "stream": lambda budget: streamed(np.asarray, budget),
    "sparse stream": lambda budget: streamed(lambda X: sp.csr_array(X * (X > 0.06)), budget),
    "stream on given landmarks": lambda budget: streamed(np.asarray, budget, landmarks=Xt[:20], gamma=0.1),
    "add_domain": added,
}


@pytest.mark.parametrize("name", CALLS)
def test_the_quoted_budget_gives_the_result_of_an_ample_one(name):
    budget = budget_that_would_do(CALLS[name])
    result, peak = traced_peak(lambda: CALLS[name](budget))
    assert peak < byte_count(budget)
    assert_close(result, CALLS[name]("1GB"))


class StartedError(Exception):
    pass


def start(*_):
    raise StartedError


def advice(call, budget):
    with pytest.raises(MemoryError, match="too small") as refusal:
        call(max_memory=budget)
    found = re.findall(r'(\w+)=(?:"(\w+)"|(\d+))', str(refusal.value).partition("or more")[2])
    return {name: text or int(number) for name, text, number in found}


@pytest.mark.parametrize(
    ("solver", "budget", "expected"),
    [
        ("exact", "200MB", {"solver"}),
        ("exact", "25MB", {"solver", "landmarks"}),
        ("auto", "25MB", {"landmarks"}),
        ("exact", "1MB", set()),
        ("auto", "1MB", set()),
    ],
)
def test_a_fit_is_advised_of_a_solver_that_then_starts(solver, budget, expected):
    X = np.tile(Xs[:, :4], (200, 1))

    def fit(**settings):
        kcov.KOT(progress=start, **{"solver": solver} | settings).fit(X, X)

    changes = advice(fit, budget)
    assert set(changes) == expected
    if changes:
        with pytest.raises(StartedError):
            fit(max_memory=budget, **changes)


@pytest.mark.parametrize("distance", [kcov.mmd, kcov.bures_distance])
def test_a_distance_is_advised_of_a_sample_that_fits(distance):
    def call(**settings):
        return distance(Xs[:, :4], Xt[:, :4], **settings)

    assert advice(call, "10kB") == {}
    changes = advice(call, "6MB")
    assert_close(call(max_memory="6MB", **changes), call(max_rows=changes["max_rows"]))


def test_rows_of_zero_weight_need_no_room_in_the_exact_solver():
    X, weights = np.tile(Xs[:, :4], (100, 1)), np.arange(130_000) < 200
    model = kcov.KernelCovariance(2, max_memory="40MB").fit(X, sample_weight=weights)
    assert_close(model.eigenvalues_, kcov.KernelCovariance(2).fit(X[:200]).eigenvalues_)
