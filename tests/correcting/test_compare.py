"""`compare`, on changes whose kind and size are known."""

import doctest
import json
import re
import warnings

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


SEEDS = pytest.mark.parametrize("seed", range(3))


def frames(**columns):
    pd = pytest.importorskip("pandas")
    return [pd.DataFrame({name: pair[side] for name, pair in columns.items()}) for side in (0, 1)]


@SEEDS
@pytest.mark.parametrize("levels", [300, 1000])
@pytest.mark.parametrize("share", [1 / 3, 1 / 2, 1])
def test_many_levels_of_which_some_are_replaced(seed, levels, share):
    source, target = np.random.default_rng(seed).integers(levels, size=(2, 3000))
    target = np.where(target < share * levels, target + levels, target)
    changes = kcov.compare(*frames(store=[np.char.add("s", own.astype(str)) for own in (source, target)]))
    assert changes.moved == ["store"]
    assert changes.columns[0].size == pytest.approx(share, abs=0.06)
    new = np.mean(~np.isin(target, source))
    assert re.search(r"(\d+)% of the rows have a level that is new", str(changes))[1] in {
        str(int(100 * new + end)) for end in (0, 1)
    }


@SEEDS
@pytest.mark.parametrize("values", [(0, 1), ("no", "yes")])
def test_a_rare_event_counts_by_its_ratio(seed, values):
    events = np.random.default_rng(seed).random((2, 10_000)) < [[0.002], [0.016]]
    changes = kcov.compare(*frames(fraud=np.take(values, events * 1), a=normal(10_000, 1, seed)[..., 0]))
    assert changes.moved == ["fraud"]
    assert f"{100 * events[0].mean():.2g}% to {100 * events[1].mean():.2g}%" in changes.words["fraud"]


def test_a_rare_level_among_many_counts_by_its_ratio():
    random = np.random.default_rng(0)
    cells = np.where(
        random.random((2, 10_000)) < [[0.002], [0.016]], 99, random.integers(50, size=(2, 10_000))
    )
    assert kcov.compare(*frames(fault=np.char.add("E", cells.astype(str)))).words["fault"].count("'E99'") == 1


def test_a_long_tail_hides_no_change():
    for seed in range(10):
        source, target = np.exp(10 + 3 * normal(3000, 2, seed))
        assert kcov.compare(source, target * [6, 1]).moved == [0]


@SEEDS
@pytest.mark.parametrize(("gain", "offset"), [(60, 0), (1, 0.4), (1, 273.15)])
def test_sorted_rows_are_no_series(seed, gain, offset):
    source, target = (
        own[own[:, 0].argsort()] for own in 5 + normal(1000, 3, seed) @ np.triu(np.ones((3, 3)))
    )
    changes = kcov.compare(source, target * [gain, 1, 1] + [offset, 0, 0])
    assert (changes.moved, changes.inconclusive) == ([0], [])


def test_a_counter_is_listed_only_in_another_unit():
    source, target = (np.column_stack([np.arange(1000), own]) for own in normal(1000, 2))
    assert kcov.compare(source, target + np.array([1000, 0, 0])).moved == []
    assert kcov.compare(source, target * [60, 1, 1]).moved == [0]


def test_only_a_series_is_told_to_shuffle():
    for seed in range(30):
        source, target = normal(100, 20, seed)
        assert not kcov.compare(source, target + 0.5).inconclusive
    source, target = lfilter([1], [1, -0.98], normal(1000, 5), axis=1)
    changes = kcov.compare(source, target + 2)
    assert changes.inconclusive
    assert "shuffle" in str(changes)


@SEEDS
def test_rounding_is_no_change(seed):
    source, target = normal(1000, 4, seed)
    for own in (source, target):
        own[:, :3] = np.where(own[:, :3] > [9, 0, 0], 0.3, 0.1)
    assert kcov.compare(source, target.astype(np.float32)).moved == []
    assert kcov.compare(source.astype(np.float32), target).moved == []
    assert kcov.compare(source, (target + 0.2) - 0.2).moved == []


def test_a_short_stretch_of_a_series_seldom_raises_an_alarm():
    series = (lfilter([1], [1, -0.9], normal(1100, 5, seed), axis=1)[:, 100:] for seed in range(60))
    assert sum(bool(kcov.compare(source, target[:30]).moved) for source, target in series) <= 6


def test_copied_rows_count_once():
    def copied(seed):
        return normal(100, 8, seed)[:, np.random.default_rng(seed).integers(100, size=600)]

    assert sum(bool(kcov.compare(*copied(seed)).moved) for seed in range(20)) <= 1


@SEEDS
def test_a_mostly_missing_category_counts_by_its_rows(seed):
    random = np.random.default_rng(seed)
    notes = [
        np.where(random.random(4000) < 0.95, None, random.choice(list(own), 4000)) for own in ("ab", "cd")
    ]
    changes = kcov.compare(*frames(note=notes, a=normal(4000, 1, seed)[..., 0] + [[0], [0.6]]))
    assert changes.moved == ["a", "note"]
    assert changes.columns[1].size == pytest.approx(0.05, abs=0.01)


@SEEDS
def test_changes_in_the_columns_own_words(seed):
    random, x = np.random.default_rng(seed), normal(2000, 6, seed).transpose(2, 0, 1)
    price = [104 + 20 * x[0, 0], 80 + random.exponential(45, 2000)]
    plan = [random.choice(["basic", "plus", "pro"], 2000, p=p) for p in ([0.5, 0.3, 0.2], [0.2, 0.3, 0.5])]
    pulse = 70 + 10 * x[1]
    pulse[1, :5] = -999
    source, target = frames(
        price=price,
        plan=plan,
        pulse=pulse,
        wait=(8 + x[2]) * [[1], [60]],
        air=(15 + 6 * x[3]) * [[1], [1.8]] + [[0], [32]],
        other=(8 + x[4]) * [[1], [5]],
        id=random.permutation(2000) + np.array([[0], [2000]]),
    )
    changes = kcov.compare(source, target)
    words, medians = changes.words, [np.quantile(own, 0.5, method="lower") for own in price]
    assert "the median went from {:.0f} to {:.0f};".format(*medians) in words["price"]
    assert re.search(r"'pro' \(\d+% to \d+%\) gained most; 'basic' \(\d+% to \d+%\) lost most", words["plan"])
    assert (by_name(changes)["pulse"].kind, words["pulse"][:22]) == ("code", "-999 appeared in 0.25%")
    assert "as from hours to minutes" in words["wait"]
    assert "as from Celsius to Fahrenheit" in words["air"]
    assert "as from" not in words["other"]
    assert (changes.ids, "id" in changes.moved) == (["id"], False)
    assert "from minutes to hours" in kcov.compare(target, source).words["wait"]


def test_a_swap_is_named():
    source, target = normal(1000, 4) + np.array([170, 70, 0, 0])
    changes = kcov.compare(source, target[:, [1, 0, 2, 3]])
    assert changes.words == {0: "it seems swapped with column 1", 1: "it seems swapped with column 0"}


def test_spectra_move_in_bands():
    source, target = lfilter([1], [1, -0.98], normal(200, 500), axis=2)[..., 100:]
    target[:, 240:280] += 10
    changes = kcov.compare(source, target)
    assert changes.bands == [(240, 279)]
    assert changes.verdict == "40 of 400 columns moved, in the band 240 to 279."


def test_a_result_as_json_and_as_a_page(tmp_path):
    source, target = frames(**{"<b>": normal(500, 1)[..., 0] + [[0], [3]], "same": np.ones((2, 500))})
    changes = kcov.compare(source.assign(gone="a"), target)
    result = json.loads(json.dumps(changes.to_dict(), allow_nan=False))
    assert result["verdict"] == str(changes).splitlines()[0] == changes.verdict
    shown = next(own for own in result["columns"] if own["column"] == "<b>")["distribution"]
    for side, table in (("before", source), ("after", target)):
        counts = np.histogram(table["<b>"].clip(shown["edges"][0], shown["edges"][-1]), shown["edges"])[0]
        assert shown[side] == pytest.approx(counts / 500)
    changes.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<b>" not in page
    assert "2 of 3 columns moved" in page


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
    assert [label.get_text() for label in ax.get_yticklabels()] == names[:2]


def test_bad_input():
    source, target = normal(40_000, 2)
    with pytest.raises(ValueError, match="features"):
        kcov.compare(source, target[:, :1])
    with pytest.raises(ValueError, match="X_target"):
        kcov.compare(source, target[:1])
    target[31_234, 1] = np.inf
    with pytest.raises(ValueError, match="infinity in row 31234"):
        kcov.compare(source, target)


def test_a_learners_report_names_bands():
    source, target = lfilter([1], [1, -0.98], normal(200, 160), axis=2)[..., 100:]
    target[:, 20:40] += 10
    with warnings.catch_warnings(action="ignore", category=kcov.KcovWarning):
        report = kcov.AlignedRegressor().fit(source, source[:, 0], target).report()
    assert "the band of columns 20 to 39 (at " in report.moved
    assert {own["column"] for own in report.to_dict()["columns"]} == set(range(20, 40))
