"""`compare`, on changes whose kind and size are known."""

import doctest

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.signal import lfilter
from scipy.stats import wasserstein_distance

import kcov


def normal(rows, width, seed=0):
    return np.random.default_rng(seed).normal(size=(2, rows, width))


def by_name(changes):
    return {own.column: own for own in changes.columns}


@pytest.mark.parametrize("item", [kcov.compare, kcov.Corrector])
def test_the_docstring_examples_run(item):
    example = doctest.DocTestParser().get_doctest(item.__doc__, {}, item.__name__, None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert not failed
    assert tried


UNSHIFTED = {
    "one column": lambda seed: normal(200, 1, seed),
    "many columns": lambda seed: normal(60, 40, seed),
    "a series": lambda seed: lfilter([1], [1, -0.9], normal(600, 5, seed), axis=1)[:, 100:],
    "heavy tails, few rows": lambda seed: np.split(np.exp(2 * normal(500, 5, seed)[0]), [480]),
}


@pytest.mark.parametrize("make", UNSHIFTED.values(), ids=UNSHIFTED)
def test_no_shift_seldom_lists_anything(make):
    found = [kcov.compare(*make(seed)) for seed in range(40)]
    assert sum(bool(own.moved) for own in found) <= 2
    assert sum(bool(own.pairs) for own in found) <= 2


def test_a_small_offset_in_one_of_thirty_columns_is_found():
    draws = (normal(1000, 30, seed) for seed in range(20))
    assert sum(7 in kcov.compare(a, b + 0.3 * (np.arange(30) == 7)).moved for a, b in draws) >= 19


def test_a_trifling_offset_is_not_listed_however_many_the_rows():
    source, target = normal(1_000_000, 2)
    assert kcov.compare(source, target + np.array([0.02, 0.1])).moved == [1]


def test_each_kind_of_change_in_a_frame():
    pd, random = pytest.importorskip("pandas"), np.random.default_rng(0)
    names = ["same", "offset", "minutes", "fahrenheit", "shape", "gaps", "stuck", "empty", "dropped"]
    source, target = (pd.DataFrame(10 + 2 * own, columns=names) for own in normal(3000, 9))
    source["kind"], target["kind"] = (random.choice(list("abc"), 3000, p=p) for p in (None, [0.6, 0.2, 0.2]))
    source["flag"], target["flag"] = random.random((2, 3000)) < [[0.2], [0.8]]
    target = target.drop(columns="dropped").assign(
        offset=target.offset + 1,
        minutes=60 * target.minutes,
        fahrenheit=1.8 * target.fahrenheit + 32,
        shape=8 + random.exponential(2, 3000),
        gaps=target.gaps.mask(random.random(3000) < 0.3),
        stuck=9.0,
        empty=np.nan,
    )
    changes = kcov.compare(source, target[target.columns[::-1]])
    found = by_name(changes)
    assert {name: own.kind for name, own in found.items()} == {
        "same": "none", "offset": "offset", "minutes": "gain", "fahrenheit": "gain", "shape": "shape",
        "gaps": "share missing", "stuck": "stuck", "empty": "absent", "dropped": "absent",
        "kind": "category shares", "flag": "category shares",
    }  # fmt: skip
    assert changes.moved[:2] == ["minutes", "fahrenheit"]
    assert set(changes.moved) == set(found) - {"same"}
    assert (found["minutes"].gain, found["minutes"].offset) == (pytest.approx(60, rel=0.02), 0)
    assert (found["fahrenheit"].gain, found["fahrenheit"].offset) == pytest.approx((1.8, 32), rel=0.06)
    assert (found["offset"].gain, found["offset"].offset) == pytest.approx((1, 1), abs=0.15)
    assert [found[name].size for name in ("gaps", "kind", "flag")] == pytest.approx(
        [0.3, 0.267, 0.6], abs=0.04
    )
    for name in ("offset", "minutes", "shape", "stuck"):
        size = wasserstein_distance(source[name], target[name])
        assert (found[name].size, found[name].distance) == pytest.approx(
            (size, size / source[name].std(ddof=0))
        )
    assert changes.to_frame().query("moved")["column"].tolist() == changes.moved
    assert all(name in str(changes) for name in changes.moved)


def test_a_change_in_how_columns_go_together():
    source, target = normal(1000, 10)
    target[:, 6] = 0.5 * target[:, 2] + 0.75**0.5 * target[:, 6]
    changes = kcov.compare(source, target)
    assert changes.moved == []
    assert changes.pairs == [pytest.approx((2, 6, 0, 0.5), abs=0.1)]
    assert "go together differently" in str(changes)


def test_sorted_rows_are_said_to_hide_a_change():
    source, target = np.sort(normal(1000, 1), axis=1)
    changes = kcov.compare(source, target + 0.3)
    assert (changes.moved, changes.inconclusive) == ([], [0])
    assert "shuffle" in str(changes)


def test_mostly_zero_rows_give_the_same_from_any_container():
    source, target = (normal(300, 300) > 2.2).astype(float)
    target[::3, 17] = 1
    assert (
        kcov.compare(source, target).moved
        == kcov.compare(sp.csr_array(source), sp.csc_array(target)).moved
        == [17]
    )


def test_names_stay_text_in_a_notebook_and_in_a_picture():
    pd, figure = pytest.importorskip("pandas"), pytest.importorskip("matplotlib.figure").Figure()
    names = ["<script>a&b</script>", r"$\frac{$", "same"]
    source, target = (pd.DataFrame(own, columns=names) for own in normal(200, 3))
    changes = kcov.compare(source, target + np.array([5, 2, 0]))
    assert "<script>" not in changes._repr_html_()
    assert "<td>&lt;script&gt;a&amp;b&lt;/script&gt;</td>" in changes._repr_html_()
    ax = kcov.plot.columns(changes, ax=figure.subplots())
    figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_yticklabels()] == names
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([5, 2, 0], abs=0.5)


def test_bad_input():
    source, target = normal(40_000, 2)
    with pytest.raises(ValueError, match="features"):
        kcov.compare(source, target[:, :1])
    with pytest.raises(ValueError, match="X_target"):
        kcov.compare(source, target[:1])
    target[31_234, 1] = np.inf
    with pytest.raises(ValueError, match="infinity in row 31234"):
        kcov.compare(source, target)
