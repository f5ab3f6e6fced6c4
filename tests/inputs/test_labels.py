"""Labels, group names and targets, from every container."""

import numpy as np
import pytest
from containers import COLUMNS, TEXT_COLUMNS
from support import traced_peak

import kcov
from kcov._inputs import labels
from kcov._inputs.opening import open_together


def opened(count, X=None):
    return open_together({"X": np.zeros((count, 1)) if X is None else X}, "rbf")[0]


@pytest.fixture(autouse=True)
def _short_pieces(monkeypatch, request):
    if "million" not in request.node.name:
        monkeypatch.setattr(labels, "_LABELS_AT_ONCE", 7)


@pytest.mark.parametrize(("kind", "text"), [(k, False) for k in COLUMNS] + [(k, True) for k in TEXT_COLUMNS])
def test_every_container_gives_numpys_classes(kind, text, tmp_path):
    y = np.random.default_rng(0).integers(-3, 12, 40)
    y, rows = y.astype(str) if text else y, opened(40)
    held, (expected, codes) = COLUMNS[kind](y, tmp_path), np.unique(y, return_inverse=True)
    assert [part.tolist() for part in labels.read_classes(held, rows, "y")] == [list(expected), list(codes)]
    assert labels.indices_among(expected[1:], held, rows, "y").tolist() == list(codes - 1)
    assert labels.accuracy(y[::-1], held, rows) == np.mean(y == y[::-1])
    if text:
        with pytest.raises(ValueError, match="y holds text"):
            labels.read_targets(held, rows, "y")
    else:
        assert labels.read_targets(held, rows, "y").ravel().tolist() == list(y)


def test_the_first_missing_label_is_named():
    pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
    for present in ("a", 1, True):
        y = [present] * 9 + [None, present, None]
        gaps = [[gap if label is None else label for label in y] for gap in (pd.NA, np.nan, np.ma.masked)]
        masked = np.ma.array([present] * 12, mask=[label is None for label in y])
        series = pd.Series(y), pd.Series(y).convert_dtypes(), pd.Categorical(y), pl.Series(y), pa.array(y)
        for held in (y, masked, *gaps, *series):
            with pytest.raises(ValueError, match=r"y has a missing label in row 9$"):
                labels.read_classes(held, opened(12), "y")
            with pytest.raises(ValueError, match=r"y has a missing label in row 9$"):
                labels.accuracy(np.array([present] * 12), held, opened(12))
            if present != "a":
                with pytest.raises(ValueError, match=r"y has a missing or infinite value in row 9$"):
                    labels.read_targets(held, opened(12), "y")


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([1] * 7 + ["1"], "mixes labels of different kinds: numbers such as 1 and text such as '1'"),
        ([1] * 7, r"has shape \(7,\), but X has 8 rows"),
        (None, r"has shape \(\)"),
        (np.ones((8, 2)), r"has shape \(8, 2\), but one label for each row"),
        ([[1]] * 2 + [[1, 2]] * 6, "must hold one label for each row"),
        (np.arange(8) / 3, "holds continuous values"),
    ],
)
def test_labels_that_are_no_classes(y, cause):
    with pytest.raises(ValueError, match=f"y {cause}"):
        labels.read_classes(y, opened(8), "y")


def test_text_is_not_compared_with_numbers():
    with pytest.raises(ValueError, match="y holds text such as '0', but the classes are numbers such as 0"):
        labels.accuracy(np.array([0, 1]), ["0", "1"], opened(2))
    with pytest.raises(ValueError, match="y holds numbers such as 0, but the classes are text such as '0'"):
        labels.indices_among(np.array(["0", "1"]), [0, 1], opened(2), "y")
    assert labels.accuracy(np.array([True, False]), [1.0, 1.0], opened(2), np.array([3.0, 1])) == 0.75


def test_an_index_in_another_order_warns_and_is_paired_by_position():
    pd = pytest.importorskip("pandas")
    rows = opened(3, pd.DataFrame(np.eye(3), index=[1, 4, 7]))
    with pytest.warns(kcov.KcovWarning, match="y has the index of X in another order"):
        assert labels.read_targets(pd.Series([0, 1, 2], index=[7, 4, 1]), rows, "y").tolist() == [0, 1, 2]
    for index in ([1, 4, 7], [2, 3, 7]):
        assert labels.read_targets(pd.Series([0, 1, 2], index=index), rows, "y").tolist() == [0, 1, 2]


def test_a_million_text_labels_take_little_more_than_their_codes():
    y = ["a" * 200, "b"] * 500_000
    (classes, codes), peak = traced_peak(
        lambda: labels.read_classes(y, opened(10**6, np.ones((10**6, 1), bool)), "y")
    )
    assert (classes.tolist(), classes.dtype.kind, codes.sum()) == (y[:2], "U", 500_000)
    assert peak < 11e6
