"""Domains that differ by a plain offset get the right answer, or a warning that names the way to it."""

import warnings

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from support import assert_close, domains

import kcov


@pytest.mark.parametrize("method", [kcov.KWC, kcov.KOT])
@pytest.mark.parametrize("direction", [(0.5, 0.5, 0.5, 0.5), (0.5, -0.5, 0.5, -0.5), (-1, 0, 0, 0)])
def test_every_size_of_offset(method, direction):
    random, y = np.random.default_rng(0), np.arange(300) % 2
    Xs, Xt = random.normal(size=(2, 300, 4)) + 1.5 * y[:, None]

    def accuracy(Zs, Zt):
        return LinearDiscriminantAnalysis().fit(Zs, y).score(Zt, y)

    centred = accuracy(Xs - Xs.mean(axis=0), Xt - Xt.mean(axis=0))
    for size in (0, 0.5, 1, 2.5, 10):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            outputs = method().fit_transform(Xs, Xt + size * np.array(direction))
        assert bool(caught) == (size >= 1)
        if caught:
            assert "center=True" in str(caught[0].message)
            outputs = method(center=True).fit_transform(Xs, Xt + size * np.array(direction))
        assert accuracy(*outputs) > centred - 0.03


def test_center_is_moving_each_source_by_hand():
    Xs, Xt = domains()
    moved = Xs - Xs.mean(axis=0) + Xt.mean(axis=0)
    plain = kcov.KOT(3).fit(moved, Xt)
    model = kcov.KOT(3, center=True).fit(Xs + 9, Xt).add_domain(Xs - 7, "late")
    assert_close(model.transform(Xs + 9, "source"), plain.transform(moved, "source"))
    assert_close(model.transform(Xs - 7, "late"), plain.transform(moved, "source"))
    with pytest.warns(kcov.KcovWarning, match="X lies .* center=True"):
        plain.add_domain(Xs - 7, "late")
    with pytest.raises(ValueError, match=r"center=True .*chi2"):
        kcov.KOT(kernel="chi2", center=True).fit(Xs, Xt)
