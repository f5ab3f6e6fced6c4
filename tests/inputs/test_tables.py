"""Tables with missing cells, text, categories and dates, as `open_tables` and `open_like` read them."""

import datetime
import enum
import json
import re
import sys
from dataclasses import asdict, replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from containers import TABLES
from numpy.testing import assert_array_equal
from support import domains, run_python

import kcov
from kcov._inputs import columns, encoding
from kcov._inputs.holding import unwrap
from kcov._inputs.opening import open_like, open_tables

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
nan = np.nan


def rows_of(table):
    return [list(row) for row in zip(*table.values(), strict=True)]


def texts(table):
    return [name for name, cells in table.items() if any(isinstance(cell, str) for cell in cells)]


def declared(cells):
    """Categories in descending order, and one that no row has."""
    return ["unused", *sorted(set(cells) - {None}, reverse=True)]


def dictionaries(table):
    def half(part):
        return pa.table(
            {n: c[part].dictionary_encode() if n in texts(table) else c[part] for n, c in whole.items()}
        )

    whole = {name: pa.array(cells) for name, cells in table.items()}
    return pa.concat_tables([half(slice(3)), half(slice(3, None))])


NAMED = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda t: pd.DataFrame(t, dtype=object),
    "pandas nullable": lambda t: pd.DataFrame(t).convert_dtypes(),
    "pandas on arrow": lambda t: dictionaries(t).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas categories": lambda t: pd.DataFrame(
        t | {n: pd.Categorical(t[n], declared(t[n])) for n in texts(t)}
    ),
    "polars": pl.DataFrame,
    "polars categories": lambda t: pl.DataFrame(t).cast(dict.fromkeys(texts(t), pl.Categorical)),
    "polars enum": lambda t: pl.DataFrame(t).cast({n: pl.Enum(declared(t[n])) for n in texts(t)}),
    "lazy": pl.LazyFrame,
    "lazy categories": lambda t: pl.LazyFrame(t).cast(dict.fromkeys(texts(t), pl.Categorical)),
    "arrow": pa.table,
    "arrow dictionaries": dictionaries,
}
MAKERS = NAMED | {"objects": lambda t: np.array(rows_of(t), object), "lists": rows_of}
each_maker = pytest.mark.parametrize("make", MAKERS.values(), ids=list(MAKERS))


@pytest.fixture(autouse=True)
def short_bands(monkeypatch):
    monkeypatch.setattr(columns, "_BAND_ROWS", (16, 16))


def table(count, seed, towns=("Oslo", "Bern", "", "Åre", None)):
    random = np.random.default_rng(seed)

    def drawn(*values):
        return [values[index] for index in random.integers(len(values), size=count)]

    return {
        "size": drawn(0.5, 1.25, -3.0, None),
        "town": drawn(*towns),
        "flag": drawn(True, False, None),
        "when": [datetime.datetime(2020, 1, 1) + datetime.timedelta(row) for row in range(count)],
        "id": [f"row {row}" for row in range(count)],
        "count": drawn(1, 2, 7),
    }


def by_hand(cells, towns):
    def number(name, cell):
        if name in ("when", "id"):
            return 0
        if cell is None:
            return nan
        return cell if name != "town" else towns.index(cell) if cell in towns else -1

    return np.array([[number(name, cell) for cell in column] for name, column in cells.items()], float).T


def read(rows):
    return rows.read(0, rows.count)


def opened(*tables, kernel="rbf"):
    return open_tables(dict(zip(("X_source", "X_target"), tables, strict=False)), kernel)


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(MAKERS)))
def test_every_container_gives_the_same_floats(seed, kind):
    source, target = table(60, seed), table(40, seed + 99, ("Oslo", "Rome"))
    other = list(MAKERS.values())[(seed + 5) % len(MAKERS)]
    with pytest.warns(kcov.KcovWarning, match=r"('when'|3) \(dates.*('id'|4) \(another value") as caught:
        first, second = opened(MAKERS[kind](source), other(target))
    towns, layout = ("", "Bern", "Oslo", "Rome", "Åre"), first.layout
    assert len(caught) == 1
    assert (layout.categories, layout.left_out) == ((None, towns, None, None, None, None), (3, 4))
    assert json.loads(json.dumps(asdict(layout)))["categories"][1] == list(towns)
    assert_array_equal(read(first), by_hand(source, towns))
    assert_array_equal(read(second), by_hand(target, towns))
    picked = np.array([0, 2, 2, 17, 55, 59])
    assert_array_equal(read(first.take(picked)), by_hand(source, towns)[picked])
    assert_array_equal(np.vstack(list(first.reading_ahead(10**6, 2)[0].chunks(7))), by_hand(source, towns))

    later = table(12, 7, ("Bern", "Lima", None))
    assert_array_equal(read(open_like(layout, MAKERS[kind](later), "X")), by_hand(later, towns))
    for row in range(12):  # alone, a missing cell has no type
        alone = {name: cells[row : row + 1] for name, cells in later.items()}
        assert_array_equal(read(open_like(layout, MAKERS[kind](alone), "X")), by_hand(alone, towns))


@pytest.mark.filterwarnings("ignore:these columns are left out")
@pytest.mark.parametrize("make", NAMED.values(), ids=list(NAMED))
def test_columns_in_another_order_and_no_rows(make):
    cells, towns = table(50, 0), ("", "Bern", "Oslo", "Åre")
    turned = make({name: cells[name] for name in ("id", "count", "size", "when", "town", "flag")})
    first, second = opened(pd.DataFrame(cells), turned)
    assert_array_equal(read(second), by_hand(cells, towns))
    assert read(open_like(first.layout, turned[:0], "X")).shape == (0, 6)


@pytest.mark.parametrize("kind", TABLES)
def test_missing_cells_and_numeric_categories_in_every_container(kind, hold):
    X = np.round(3 * domains(60, 2, 4)[0])
    X[[3, 41], [1, 2]] = nan
    rows = opened(held := hold(TABLES[kind], X))[0]
    values = read(rows.local())
    assert_array_equal(values.toarray() if sp.issparse(values) else values, X)
    assert (rows.layout.missing, rows.layout.categories, rows.layout.left_out) == (True, (), ())

    frame = pd.DataFrame(np.add(X[:9], [0, 0.5, 0, 0]), columns=["f0", "f1", "f2", "f3"]).astype(
        {"f1": "category"}
    )
    levels = np.unique(np.append(X[:, 1], frame["f1"]))[:-1]  # NaN is last
    rows, expected = opened(frame, held)[1], X.copy()
    expected[:, 1] = np.where(np.isnan(X[:, 1]), nan, levels.searchsorted(X[:, 1]))
    assert rows.layout.categories == (None, tuple(levels), None, None)
    assert_array_equal(read(rows), expected)

    X[50, 1] = -np.inf
    for layout in (rows.layout, replace(rows.layout, categories=())):
        with pytest.raises(ValueError, match=r"^column 'f1' of X has infinity in row 50$"):
            read(open_like(layout, hold(TABLES[kind], X), "X").local())


def test_masked_cells_are_missing():
    mask = [[0, 1], [1, 0], [0, 0]]
    assert_array_equal(
        read(opened(np.ma.array([[1, 2], [3, 4], [5, 6]], mask=mask))[0]), [[1, nan], [nan, 4], [5, 6]]
    )
    words = np.ma.array([["a", "x"], ["b", "y"], ["c", "z"]], mask=mask)
    for held in (words, words.astype(object), [list(row) for row in words]):
        assert_array_equal(read(opened(held)[0]), [[0, nan], [nan, 0], [1, 1]])


@each_maker
def test_a_categorical_of_numbers_matches_plain_numbers(make):
    coded = pd.DataFrame({"a": pd.Categorical([30.0, 10.0, None, 2.5], [30.0, 99.0, 10.0, 2.5])})
    for tables in ((coded, make({"a": [10, None, 20]})), (make({"a": [10, None, 20]}), coded)):
        layout = opened(*tables)[0].layout
        assert json.dumps(layout.categories) == "[[2.5, 10, 20, 30]]"
    assert_array_equal(read(open_like(layout, make({"a": [30, 7, None]}), "X")).ravel(), [3, -1, nan])
    plain = opened(make({"a": [1, 2]}))[0].layout
    assert_array_equal(read(open_like(plain, coded, "X")).ravel(), [30, 10, nan, 2.5])


def test_rarer_types_of_column():
    colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"}, type=str)
    frame = pd.DataFrame(
        {
            "band": pd.cut([1, 7, 20], [0, 5, 10]),
            "colour": [colour.RED, "red", colour.BLUE],
            "bytes": [b"b", b"a", None],
            "price": [Decimal("1.5"), None, Decimal(2)],
            "sparse": pd.arrays.SparseArray([nan, 2.0, 0.0]),
            "sparse text": pd.arrays.SparseArray([None, "b", "a"]),
            "key": pd.Categorical([2**60 + 1, 2**60, 2**60 + 1]),
            "month": pd.period_range("2020-01", periods=3, freq="M"),
            "zoned": pd.date_range("2020", periods=3, tz="UTC"),
            "span": pd.to_timedelta([1, 2, None], "D"),
            "clock": [datetime.time(9), None, datetime.time(10)],
        }
    )
    with pytest.warns(kcov.KcovWarning, match="'month'.*'zoned'.*'span'.*'clock'"):
        rows = opened(frame)[0]
    assert rows.layout.categories[:3] == (("(0, 5]", "(5, 10]"), ("blue", "red"), ("a", "b"))
    expected = [[0, 1, 1, 1.5, nan, nan, 1], [1, 1, 0, nan, 2, 1, 0], [nan, 0, nan, 2, 0, 0, 1]]
    assert_array_equal(read(rows), np.pad(expected, [(0, 0), (0, 4)]))


@each_maker
@pytest.mark.parametrize("text", ["1,5", "12 "])
def test_numbers_in_one_table_and_text_in_another_are_refused(make, text):
    numbers = pd.DataFrame({"a": range(40), "dose": 1.5})
    words = make({"a": list(range(40)), "dose": [None] * 33 + [text] * 7})
    with pytest.raises(
        ValueError, match=f"'dose' holds numbers such as 1.5 in X_source and text such as '{text}' in X_t"
    ):
        opened(numbers, words)
    later = open_like(opened(numbers)[0].layout, words, "X").reading_ahead(10**6, 1)[0]
    with pytest.raises(ValueError, match=rf"'dose' of X holds text \('{text}'\) in row 33, but held numbers"):
        list(later.chunks(1))
    with pytest.raises(ValueError, match=r"('dose'|1) of X holds numbers \(1.5\) in row 0, but held text"):
        read(open_like(opened(words)[0].layout, numbers, "X"))


def test_unique_text_beside_numbers_is_refused_and_not_left_out():
    with pytest.raises(ValueError, match=r"column 0 holds numbers .* and text"):
        opened([[row + 0.5, 1] for row in range(50)], [[f"{row},5", 1] for row in range(50)])
    with pytest.raises(ValueError, match=r"column 0 holds .*text such as 'n/a' in X_source"):
        opened([[1.5, 1], ["n/a", 2]])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
@pytest.mark.parametrize("cell", [[1.0, 2.0], {"x": 1.0}])
def test_nested_cells_are_refused(make, cell):
    with pytest.raises(ValueError, match=r"column 'b' of X_source holds a (list|ndarray|dict)"):
        opened(make({"a": [1, 2], "b": [cell, cell]}))


NULLS = [
    *(
        pd.DataFrame({"a": pd.Series([None] * 2, dtype=t)})
        for t in ("O", "f8", "string", "category", "M8[s]")
    ),
    *(pl.DataFrame({"a": [None] * 2}, {"a": t}) for t in (pl.Null, pl.String, pl.Int64, pl.Date, pl.Boolean)),
    *(pa.table({"a": pa.nulls(2, t)}) for t in (pa.null(), pa.string(), pa.int8(), pa.date32())),
    np.full((2, 1), nan),
]


@pytest.mark.parametrize(("cells", "expected"), [(["b", "a"], [1, 0]), ([4.0, 3.0], [4, 3])])
def test_a_column_of_nulls_takes_the_type_of_the_other_table(cells, expected):
    for nulls in NULLS:
        empty, full = opened(nulls, pd.DataFrame({"a": cells}))
        assert_array_equal(np.ravel([read(empty), read(full)]), [nan, nan, *expected])
    layout = opened(NULLS[0])[0].layout
    assert_array_equal(read(open_like(layout, pd.DataFrame({"a": cells}), "X")).ravel(), [-1, -1])


def test_only_columns_with_too_many_levels_are_left_out(monkeypatch):
    monkeypatch.setattr(columns, "_BAND_ROWS", (2048, 2048))
    codes = np.random.default_rng(0).integers(3000, size=20_000)
    frame = pl.DataFrame({"code": [f"{code:04}" for code in codes], "a": codes})
    assert_array_equal(read(opened(frame)[0])[:, 0], np.unique(codes, return_inverse=True)[1])
    assert opened([["a"], ["b"], ["c"]])[0].layout.categories == (("a", "b", "c"),)
    monkeypatch.setattr(encoding, "MOST_LEVELS", 2500)
    with pytest.warns(kcov.KcovWarning, match=r"'code' \(over 2,500 different values"):
        assert opened(frame)[0].layout.left_out == (0,)
    with pytest.raises(ValueError, match="no column is left"):
        opened(frame[["code"]])


@pytest.mark.filterwarnings("ignore:these columns are left out")
@each_maker
@pytest.mark.parametrize("parts", [(slice(0, 30), slice(30, 50)), (np.arange(0, 50, 2), np.arange(1, 50, 2))])
def test_parts_of_a_stacked_table(make, parts):
    cells, towns = table(52, 0), ("", "Bern", "Oslo", "Åre")
    cells["town"][51] = "in neither part"
    held = unwrap(make(cells), "X")
    for rows, part in zip(opened(*(replace(held, part=part) for part in parts)), parts, strict=True):
        assert rows.layout.categories[1] == towns
        assert_array_equal(read(rows), by_hand(cells, towns)[part])


@pytest.mark.parametrize("kernel", ["chi2", np.dot])
def test_some_kernels_see_only_the_users_own_values(kernel):
    rows = opened(np.array([[1.0, nan]]), kernel=kernel)[0]
    assert (rows.layout.missing, rows.layout.categories) == (False, ())
    with pytest.raises(ValueError, match="has NaN"):
        read(rows)
    assert read(opened(["one", "two"], kernel=np.dot)[0]) == ["one", "two"]


@each_maker
@pytest.mark.parametrize("cells", [["x", "y", "z"], [1.0, None, 2.0], [None, "y", "z"]])
def test_the_other_models_name_the_column_and_point_to_the_learners(make, cells):
    X = make({"a": [1.0, 2.0, 4.0], "b": cells})
    for call in (kcov.KWC(1).fit, kcov.KOT(1).fit, kcov.mmd, kcov.kernel_matrix):
        with pytest.raises(ValueError, match=r"column ('b'|1) .*AlignedClassifier and AlignedRegressor take"):
            call(X, X)


@pytest.mark.filterwarnings("ignore:these columns are left out")
@each_maker
def test_the_wrappers_pass_tables_through(make):
    from kcov.sklearn import KOTAdapter

    class Taking(KOTAdapter):
        _takes_tables = True

    cells, ids = table(50, 0), np.arange(50) % 2 * -1
    stack = Taking()._stack(make(cells), ids, reset=True)
    source, _ = opened(stack.part(np.flatnonzero(ids == 0)), stack.part(np.flatnonzero(ids)))
    assert_array_equal(read(source), by_hand(cells, ("", "Bern", "Oslo", "Åre"))[::2])
    models = Taking(), Taking(kernel="chi2"), KOTAdapter()
    assert [model.__sklearn_tags__().input_tags.allow_nan for model in models] == [True, False, False]


STREAMED = """
import os, sys, time
os.environ["POLARS_MAX_THREADS"] = "2"  # each reads ahead by itself
import numpy as np, polars as pl
sys.path.insert(0, {tests!r})
from support import resident_peak
from kcov._inputs.opening import open_tables

query = pl.scan_parquet([{path!r}] * 20).with_row_index("id").cast({{"id": pl.String}})
for _ in query.collect_batches(chunk_size=2**14):  # Polars keeps the pages that its scan takes
    time.sleep(0.01)

def total():
    rows = open_tables({{"X": query}}, "rbf")[0].reading_ahead(2**24, 1)[0]
    return sum(chunk.sum() for chunk in rows.chunks(4096))

print(*resident_peak(total))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_parquet_file_with_ids_is_never_held_whole(tmp_path):
    codes = np.random.default_rng(0).integers(2000, size=(50_000, 29))
    frame = pl.DataFrame(codes).with_columns(pl.nth(0, 1).cast(pl.String).str.zfill(4))
    frame.write_parquet(path := str(tmp_path / "X"), row_group_size=10_000)
    total, peak = run_python(STREAMED.format(path=path, tests=str(Path(__file__).parents[1]))).split()
    assert float(total) == 20 * codes.sum()
    assert int(peak) < 20 * codes.nbytes / 2


@each_maker
def test_levels_match_whatever_their_case_spaces_and_compatibility_forms(make):
    source = {"a": ["Male", "Female", "Straße", "ﬁne", "x", "X"]}
    target = {"a": ["male", " Female ", "STRASSE", "\uff26ine\xa0", "X", "x", " x", "Other"]}
    first, second = opened(make(source), make(target))
    levels = (" x", "Female", "Male", "Other", "Straße", "X", "x", "ﬁne")
    assert first.layout.categories == (levels,)
    meant = ["Male", "Female", "Straße", "ﬁne", "X", "x", " x", "Other"]
    assert_array_equal(read(second).ravel(), list(map(levels.index, meant)))
    later = make({"a": ["MALE\t", "other", "X ", "mal"]})  # "X " could be either
    assert_array_equal(read(open_like(first.layout, later, "X")).ravel(), [2, 3, -1, -1])


@pytest.mark.parametrize("make", NAMED.values(), ids=list(NAMED))
def test_many_rows_with_new_levels_are_named(make):
    def towns(new):
        return make({"town": ["oslo"] * (30 - new) + ["Rome"] * new + [None] * 20, "a": [1.0] * 50})

    source = pd.DataFrame({"a": 1.0, "town": ["Oslo", "Bern"] * 9})
    first, few, many = open_tables({"X_source": source, "few": towns(9), "many": towns(10)}, "rbf")
    layout = opened(source)[0].layout
    later_few, later_many = (open_like(layout, towns(new), "X") for new in (9, 10))
    for rows in (first, few, many, later_few, later_many):
        read(rows)
    encoding.warn_of_new_levels(few, first)
    encoding.warn_of_new_levels(later_few)
    for arguments in ((many, first), (later_many,)):
        with pytest.warns(kcov.KcovWarning, match=r"column 'town' in 20%, such as 'Rome'$"):
            encoding.warn_of_new_levels(*arguments)


@pytest.mark.parametrize("digits", [1, 9])
@pytest.mark.parametrize("odd", ["?", "", "<0.5"])
def test_an_odd_cell_among_decimals_is_named(odd, digits):
    numbers = pd.DataFrame({"a": 1.0, "kg": np.random.default_rng(0).normal(70, 10, 500).round(digits)})
    text = numbers.assign(kg=numbers.kg.astype(str).mask(numbers.index % 50 == 9, odd))
    for tables in ((text, text), (numbers, text), (text, numbers), (text.astype(object), text[:5])):
        with pytest.raises(ValueError, match=f"column 'kg' .*'{re.escape(odd)}'"):
            opened(*tables)
    with pytest.raises(ValueError, match=rf"'kg' of X holds text \('{re.escape(odd)}'\) in row 9"):
        read(open_like(opened(numbers)[0].layout, text, "X"))
    if digits == 1:
        assert odd in opened(text.astype({"kg": "category"}), text)[0].layout.categories[1]


def test_text_that_may_be_numbers_or_codes():
    ages = [str(age) for age in range(20, 60)] * 3
    for cells in ([*ages, "?"], [f"{age}.5" for age in ages]):
        with pytest.warns(kcov.KcovWarning, match="'a' holds numbers as text.* read as categories"):
            opened(pd.DataFrame({"a": cells}))
    diagnoses = [f"{age}.1" for age in ages] + [f"V{age}" for age in ages]
    for cells in (ages, diagnoses, ["0" + age for age in ages] + ["none"], ["1.0", "1.1", "beta"] * 9):
        assert set(opened(pd.DataFrame({"a": cells}))[0].layout.categories[0]) == set(cells)


@pytest.mark.parametrize("seed", range(2))
def test_a_learner_reads_respelt_levels_and_warns_of_new_ones(seed):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=400)
    source = pd.DataFrame({"sex": np.take(["Male", "Female"], y), "a": random.normal(size=400)})
    respelt, new = (source.assign(sex=np.take(own, y)) for own in (["male", " Female "], ["Male", "F"]))
    model = kcov.AlignedClassifier().fit(source[:200], y[:200], respelt[200:])
    assert_array_equal(model.predict(respelt), y)
    with pytest.warns(kcov.KcovWarning, match=r"column 'sex' in \d\d%, such as 'F'"):
        model.predict(new)
    with pytest.warns(kcov.KcovWarning) as caught:
        kcov.AlignedClassifier().fit(source[:200], y[:200], new[200:])
    assert any("such as 'F'" in str(warning.message) for warning in caught)
