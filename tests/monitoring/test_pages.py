"""The distributions and the page, which `Check`, `Changes` and `Report` share."""

import datetime
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kcov._pages.distributions import distribution
from kcov._pages.page import axis_words, strict, write_page

TAGS = "html meta style title h1 h2 h3 p div section small span bdi br svg path rect"


class Page(HTMLParser):
    """A written page: its elements, and the text that a reader sees."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.lasttag not in ("style", "title") and text.strip():
            self.texts.append(text.strip())


def test_the_bins_hold_the_shares_of_all_rows():
    before, after = np.random.default_rng(0).normal(size=(2, 1000))
    after = np.append(2 * after[:800] + 1, [np.nan] * 200)
    found = distribution(before, after)
    inner = np.array(found["edges"][1:-1])
    for side, cells in (("before", before), ("after", after)):
        assert_allclose(np.cumsum(found[side])[:-1], (cells[:, None] < inner).mean(axis=0))
    assert_allclose([sum(found["after"]), *found["missing"]], [0.8, 0, 0.2])


def test_whole_numbers_get_even_bins_and_long_tails_logarithmic_ones():
    even = distribution(np.arange(5000) % 50, np.arange(5000) % 50)
    assert_allclose(even["before"][:-1], even["before"][0])
    assert axis_words(even["edges"])[1] == ""
    skewed = distribution(*np.random.default_rng(0).lognormal(10, 3, size=(2, 2000)))
    assert max(skewed["before"]) < 0.15
    assert axis_words(skewed["edges"])[1] == "logarithmic"


def test_the_ends_of_an_axis_differ():
    first, _, last = axis_words([1e9 + 1, 1e9 + 2, 1e9 + 3])
    assert (float(first), float(last)) == (1e9 + 1, 1e9 + 3)


def test_the_levels_that_changed_most_are_named():
    before = np.arange(100) % 10
    found = distribution(before, np.where(before == 8, -1, np.where(before < 2, 9, before)), "abcdefghij")
    assert found["levels"][:4] == ["j", "a", "b", "i"]
    assert found["levels"][-1] == "(other)"
    assert_allclose([found["after"][0], found["before"][-1], found["after"][-1]], [0.3, 0.4, 0.5])


def test_strict_json():
    day = datetime.date(2020, 1, 2)
    given = {1: (np.float32(0.5), np.nan, -np.inf), day: np.arange(2), "x": [np.True_, day, np.str_("a")]}
    expected = {"1": [0.5, None, None], "2020-01-02": [0, 1], "x": [True, "2020-01-02", "a"]}
    assert json.loads(json.dumps(strict(given), allow_nan=False)) == expected


@pytest.mark.parametrize("text", ["<b>a</b> & b", "\"x' </title><i>", "größe 体重 $a$"])
def test_users_text_stays_text(text, tmp_path):
    levels = distribution(np.zeros(9), np.ones(9), [text, "other"])
    column = {"column": text, "moved": True, "kind": "shape", "change": text, "distribution": levels}
    result = {
        "title": text,
        "verdict": text,
        "notes": [text],
        "shares": {text: {text: 1}},
        "columns": [column],
    }
    write_page(result, tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert page.texts.count(text) == 8
    assert {tag for tag, _ in page.elements} <= set(TAGS.split())
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.elements)


@pytest.mark.parametrize(
    "after",
    [[np.nan] * 9, [0] * 9, [*[0] * 999, *range(1, 9)], 1e300 * np.arange(9), 1 + 2e-16 * np.arange(9)],
)
def test_awkward_columns_are_drawn(after, tmp_path):
    for before in (after, [np.nan] * 5):
        shares = distribution(np.array(before), np.array(after))
        assert_allclose(sum(shares["after"]) + shares["missing"][1], 1)
        column = {"column": 0, "moved": True, "kind": "shape", "change": "", "distribution": shares}
        write_page(strict({"title": "", "verdict": "", "columns": [column]}), tmp_path / "page.html")
        assert "nan" not in (tmp_path / "page.html").read_text(encoding="utf-8")
