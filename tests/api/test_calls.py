"""Calls from several threads, stated limits, the errors' names and both spellings."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_close, domains

import kcov
from kcov._runtime import checks
from kcov.sklearn import KOTAdapter

Xs, Xt = domains(400, 2400, 3)


def in_threads(work, items):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, items))


@pytest.mark.parametrize("kind", ["covariance", "aligner", "adapter"])
def test_batches_from_four_threads_all_count(kind):
    model = {"covariance": kcov.KernelCovariance, "aligner": kcov.KOT, "adapter": KOTAdapter}[kind](
        3, kernel="linear", landmarks=Xt[:6]
    )
    if kind != "covariance":
        model.partial_fit(Xs, **{"domain": "source"} if kind == "aligner" else {"sample_domain": 1})

    def feed(batch):
        model.partial_fit(batch).transform(batch)  # which solves the stream, and so replaces the state too

    in_threads(feed, np.split(Xt, 48))
    assert_close(
        getattr(model, "model_", model).eigenvalues_, np.linalg.eigvalsh(np.cov(Xt.T, bias=True))[::-1], 1e-9
    )


def test_domains_added_from_four_threads_all_stay():
    model = kcov.KOT(2).fit(Xs[:100], Xt[:100])
    in_threads(lambda name: model.add_domain(Xs + name, name), range(12))
    assert set(model.captured_variance_) == {"source", "target", *range(12)}


def test_requests_past_a_limit_are_refused_before_a_row_is_read():
    unreadable = np.full((20_000, 2), np.inf)
    with pytest.raises(ValueError, match="n_permutations must be at most 1,000,000"):
        kcov.mmd(unreadable, unreadable, n_permutations=10**12)
    groups = np.arange(20_000) // 2
    with pytest.raises(ValueError, match="source_groups names 10,000 groups, but at most 1,000"):
        kcov.KOT().fit(unreadable, unreadable, source_groups=groups)
    with pytest.raises(ValueError, match="source_groups names 10,000 groups, but at most 1,000"):
        kcov.AlignedRegressor().fit(unreadable, groups, unreadable, source_groups=groups)


def test_the_errors_are_public():
    with pytest.raises(kcov.NotFittedError):
        kcov.KOT().transform(Xt)
    with pytest.raises(kcov.BudgetError) as refusal:
        kcov.KOT(max_memory="1kB").fit(Xs, Xt)
    assert type(pickle.loads(pickle.dumps(refusal.value))) is kcov.BudgetError


@pytest.mark.parametrize("choices", [("centre", "standardise"), ("center", "standardize")])
def test_a_setting_takes_both_spellings(choices):
    for spellings in (("centre", "standardise"), ("center", "standardize")):
        assert tuple(checks.one_of(word, "correction", choices) for word in spellings) == choices
    with pytest.raises(ValueError, match="correction must be one of"):
        checks.one_of("central", "correction", choices)
