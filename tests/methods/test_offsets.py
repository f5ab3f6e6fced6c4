"""Domains that lie apart are centred by default."""

import pickle
from pathlib import Path

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from support import assert_close, assert_same_geometry, domains, moved

import kcov

each_method = pytest.mark.parametrize("method", [kcov.KWC, kcov.KOT])


def accuracy(Zs, Zt):
    y = np.arange(len(Zs)) % 2
    return LinearDiscriminantAnalysis().fit(Zs, y).score(Zt, y)


def two_classes(seed, count=300):
    return np.random.default_rng(seed).normal(size=(2, count, 4)) + 1.5 * (np.arange(count) % 2)[:, None]


@each_method
@pytest.mark.parametrize(
    ("seed", "direction"), list(enumerate([[1, 1, 1, 1], [1, -1, 1, -1], [-1, 0, 0, 0]]))
)
def test_every_size_of_offset(method, seed, direction):
    Xs, Xt = two_classes(seed)
    for size in (0, 1, 2.5, 10):
        target = Xt + size * np.array(direction)
        outputs = method().fit_transform(Xs, target)
        assert_close(outputs, method(center=True).fit_transform(Xs, target), 1e-12)
        assert accuracy(*outputs) > accuracy(moved(Xs, Xt), Xt) - 0.03


@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_the_default_is_moving_each_source_by_hand(kernel):
    Xs, Xt = domains()
    seen = Xs + 2 if kernel == "chi2" else moved(Xs, Xt)
    expected = oracle.Aligned("factor", (seen, Xt, Xs[:0], Xt[:0]), kernel, 3, 1e-4, gamma=0.2)
    model = kcov.KOT(3, kernel=kernel, gamma=0.2, rho=1e-4).fit(Xs + 2, Xt)
    late = Xs + 2 if kernel == "chi2" else Xs - 7
    for Zs in (model.transform(Xs + 2, "source"), model.add_domain(late, "late").transform(late, "late")):
        assert_same_geometry((Zs, model.transform(Xt)), (expected.source, expected.target))


def test_a_callable_sees_the_rows_as_they_are_unless_asked():
    def of_counts(a, b):
        assert a.min() >= 0
        return oracle.kernel("chi2", a, b, 0.2)

    Xs, Xt = domains()
    expected = kcov.KOT(3, kernel="chi2", gamma=0.2).fit_transform(Xs + 3, Xt)
    assert_close(kcov.KOT(3, kernel=of_counts).fit_transform(3 + Xs, Xt), expected)
    with pytest.raises(ValueError, match=r"center=True .*chi2"):
        kcov.KOT(kernel="chi2", center=True).fit(Xs, Xt)


def mostly_zeros(seed):
    random = np.random.default_rng(seed)
    return random.poisson(
        np.where(np.arange(400) % 2 == np.arange(300)[:, None] % 2, 0.12, 0.02), (2, 300, 400)
    )


@pytest.mark.parametrize("seed", range(3))
def test_rows_of_mostly_zeros_move_as_far_as_needed_in_any_container(seed):
    Xs, Xt = mostly_zeros(seed).astype(float)
    assert_close(kcov.KOT(2).fit_transform(Xs, Xt), kcov.KOT(2, center=False).fit_transform(Xs, Xt), 1e-12)
    Xt[:, :20:2] += 3
    model, sparse = kcov.KOT(2), kcov.KOT(2)
    outputs = model.fit_transform(Xs, Xt)
    assert_close(sparse.fit_transform(sp.csr_array(Xs), sp.csr_array(Xt)), outputs)
    assert accuracy(*outputs) > accuracy(*kcov.KOT(2, center=False).fit_transform(moved(Xs, Xt), Xt)) - 0.02
    assert_close(sparse.add_domain(sp.csr_array(Xs), "late").transform(Xs, "late"), outputs[0])


def test_a_move_that_would_fill_in_sparse_rows_is_reported():
    Xs, Xt = mostly_zeros(0)
    model = kcov.KOT(2).fit(sp.csr_array(Xs + 1), Xt + 1)
    with pytest.warns(kcov.KcovWarning, match="X still lies .* Pass dense rows"):
        model.add_domain(sp.csr_array(Xs), "late")


@pytest.mark.parametrize("seed", range(3))
def test_a_long_stream_is_centred_or_says_that_it_is_not(seed):
    Xs, Xt = two_classes(seed, 6000)
    model, unfair = kcov.KOT(4, landmarks=64), kcov.KOT(4, landmarks=64).partial_fit(Xt)
    for start in range(0, 6000, 500):
        model.partial_fit(Xs[start : start + 500] + 6, "source").partial_fit(Xt[start : start + 500])
    assert accuracy(model.transform(Xs + 6, "source"), model.transform(Xt)) > accuracy(Xs, Xt) - 0.02
    unfair.partial_fit(Xs[::2], "source").partial_fit(Xs[1::2], "source")
    with pytest.warns(kcov.KcovWarning, match="'source' still lies .* first rows"):
        unfair.transform(Xt)


def test_models_from_before_the_setting_refit_as_they_did():
    from kcov.sklearn import KOTAdapter

    assert kcov.load(Path(__file__).parents[1] / "fixtures/v1/kwc.npz").center is False
    for model in (kcov.KOT(), KOTAdapter()):
        assert pickle.loads(pickle.dumps(model)).center is None
        del model.center
        assert pickle.loads(pickle.dumps(model)).center is False
