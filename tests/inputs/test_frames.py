"""Frames in and out: names, kinds of column, and the index."""

import pickle

import numpy as np
import pytest
from containers import TABLES, anndata
from support import assert_close, domains

import kcov
from kcov._inputs.opening import open_tables

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "lazy": pl.LazyFrame, "arrow": pa.table}
each_library = pytest.mark.parametrize("frame", LIBRARIES.values(), ids=list(LIBRARIES))


@pytest.mark.parametrize(
    "kind", ["integers", "pairs", "arrow", "polars lazy", "xarray on dask", "anndata csr"]
)
def test_columns_in_another_order_are_matched_by_name(kind, tmp_path):
    def named(X, order):
        if kind in ("integers", "pairs"):
            columns = (
                [10, 2, 7, 0] if kind == "integers" else pd.MultiIndex.from_product([["a", "b"], [1, 2]])
            )
            return pd.DataFrame(X, columns=columns).iloc[:, order]
        held = TABLES[kind](X, tmp_path)
        return held.select([f"f{i}" for i in order]) if hasattr(held, "select") else held[:, order]

    (Xs, Xt), model = domains(width=4), kcov.KOT(3)
    expected = kcov.KOT(3).fit_transform(Xs, Xt)
    assert_close(model.fit_transform(named(Xs, [0, 1, 2, 3]), named(Xt, [2, 0, 3, 1])), expected)
    model.save(tmp_path / "model")
    assert_close(kcov.load(tmp_path / "model").transform(named(Xt, [1, 2, 3, 0])), expected[1])
    with pytest.raises(ValueError, match=r"X has other columns than expected: missing \[.+\], extra \[\]"):
        model.transform(named(Xt, [1, 2, 3]))
    Xt[5, 2] = np.nan
    with pytest.raises(ValueError, match=r"column .*(7|'b', 1|f2).* of X has NaN or infinity in row 5"):
        np.asarray(model.transform(named(Xt, [1, 2, 3, 0])))


def test_repeated_names_serve_only_in_the_same_order():
    Xs, Xt = domains(width=3)
    model = kcov.KOT(2).fit(*(pd.DataFrame(X, columns=list("aab")) for X in (Xs, Xt)))
    assert_close(model.transform(Xt), kcov.KOT(2).fit(Xs, Xt).transform(Xt))
    with pytest.raises(ValueError, match="repeated names cannot be matched"):
        model.transform(pd.DataFrame(Xt, columns=list("aba")))


@each_library
def test_a_column_of_vectors_is_named_with_the_way_to_expand_it(frame):
    with pytest.raises(ValueError, match=r"X column 'pixels' holds vectors.*numpy.stack\(X\['pixels'\]"):
        kcov.KernelCovariance(2).fit(frame({"a": [1.0, 2, 3], "pixels": [[1.0, 2], [3.0, 4], [5.0, 6]]}))


@pytest.mark.parametrize("kind", [*LIBRARIES, "nullable", "on arrow"])
def test_bool_integer_and_nullable_columns_give_the_float_result(kind):
    def frame(columns):
        if kind in LIBRARIES:
            return LIBRARIES[kind](columns)
        return pd.DataFrame(columns).convert_dtypes(
            dtype_backend="pyarrow" if "arrow" in kind else "numpy_nullable"
        )

    X = domains(width=4)[0]
    columns = {
        "a": X[:, 0],
        "b": X[:, 1] > 1,
        "c": (9 * X[:, 2]).astype(int),
        "d": (9 * X[:, 3]).astype(np.uint64),
    }
    expected = kcov.KernelCovariance(3).fit_transform(np.column_stack(list(columns.values())))
    assert_close(kcov.KernelCovariance(3).fit_transform(frame(columns)), expected, 1e-10)
    for name in "abc":
        values = columns[name].tolist()
        with pytest.raises(ValueError, match=rf"column '{name}' of X has NaN or infinity in row 7\b"):
            kcov.KernelCovariance(3).fit(frame(columns | {name: [*values[:7], None, *values[8:]]}))


def test_text_far_down_a_column_of_objects_is_named():
    frame = pd.DataFrame(domains(width=3)[0], columns=list("abc")).astype({"b": object})
    frame.loc[60, "b"] = "n/a"
    with pytest.raises(ValueError, match=r"column 'b' of X holds text \('n/a'\) in row 60"):
        kcov.KernelCovariance(2).fit(frame)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_set_output_gives_frames(library):
    Xs, Xt = domains()
    source, target = pd.DataFrame(Xs, index=np.arange(90) * 3), pd.DataFrame(Xt, index=np.arange(70)[::-1])
    expected, model = kcov.KWC(2).fit_transform(Xs, Xt), kcov.KWC(2).set_output(transform=library)
    frames = *model.fit_transform(source, target), pickle.loads(pickle.dumps(model)).transform(target)
    for frame, values, given in zip(frames, (*expected, expected[1]), (source, target, target), strict=True):
        assert type(frame).__module__.startswith(library)
        assert_close(np.column_stack([frame["kwc0"], frame["kwc1"]]), values)
        assert library != "pandas" or frame.index.equals(given.index)
    out = np.empty((70, 2))
    assert model.set_output().transform(target, out=out) is out
    assert isinstance(model.set_output(transform="default").transform(target), np.ndarray)
    with pytest.raises(ValueError, match="transform must be one of"):
        model.set_output(transform="frame")


def test_set_output_keeps_the_names_of_cells_and_of_grouped_rows():
    Xs, Xt = domains(dtype=np.float32)
    cells = anndata(Xs)
    cells.obs_names = [f"cell{row}" for row in range(90)]
    scores = kcov.KernelCovariance(2).set_output(transform="pandas").fit_transform(cells)
    aligned = (
        kcov.KOT(2).set_output(transform="pandas").fit_transform(cells, Xt, source_groups=np.arange(90) % 2)
    )
    assert list(scores.index) == list(aligned[0].index) == list(cells.obs_names)
    assert (list(aligned[1].index), set(scores.dtypes)) == (list(range(70)), {np.dtype(np.float32)})


def test_an_index_that_arrow_stores_as_a_column_is_no_feature():
    X = domains(width=3)[0]
    frame, expected = pd.DataFrame(X, columns=list("abc")), kcov.KernelCovariance(2).fit_transform(X)
    for index in (frame.index, np.arange(90) ** 2, pd.Index(np.arange(90) ** 2, name="id")):
        table = pa.Table.from_pandas(frame.set_index(index))
        assert_close(kcov.KernelCovariance(2).fit_transform(table), expected)


def test_polars_integers_of_128_bits():
    X = np.round(9 * domains(width=3)[0])
    assert_close(kcov.kernel_matrix(pl.DataFrame(X).cast(pl.Int128), kernel="linear"), X @ X.T)


@pytest.mark.parametrize("function", [kcov.whitening_coloring_map, kcov.optimal_transport_map])
def test_covariance_frames_are_matched_by_name(function):
    source, target = (pd.DataFrame(X, columns=list("abc")) for X in domains(width=3))
    T = function(source.cov(), target[list("cab")].cov())
    assert_close(T @ np.cov(source.T) @ T.T, np.cov(target.T))


def test_a_query_runs_once_whatever_order_its_rows_come_in():
    X, runs = domains(3000, 2, 50)[0], []

    def shuffled(frame):
        runs.append(np.random.default_rng(len(runs)).permutation(len(frame)))
        return frame[runs[-1]]

    query = pl.LazyFrame(X).map_batches(shuffled)
    scores = kcov.KernelCovariance(2, kernel="linear").fit_transform(query)
    assert len(runs) == 1
    assert_close(scores, kcov.KernelCovariance(2, kernel="linear").fit_transform(X[runs[0]]))


def test_queries_with_text_with_objects_and_with_nothing():
    words = ["colour", "centre", "grey", "theatre"]
    with pytest.raises(ValueError, match="X column 'word' holds text"):
        kcov.KernelCovariance(2).fit(pl.LazyFrame({"size": range(4), "word": words}))
    values = pl.Series([*np.arange(70_000.0), "n/a"], dtype=pl.Object)
    with pytest.raises(ValueError, match=r"column 'b' of X holds text \('n/a'\) in row 70000"):
        kcov.KernelCovariance(2).fit(pl.LazyFrame({"a": range(70_001), "b": values}))
    runs = []
    counted = pl.LazyFrame({"word": words}).map_batches(lambda frame: runs.append(1) or frame)
    same = kcov.kernel_matrix(counted, kernel=lambda a, b: 1.0 * (a == b.T))
    assert len(runs) == 1
    assert_close(same, np.eye(4))
    model = kcov.KernelCovariance(2).fit(query := pl.LazyFrame(domains()[0]))
    assert model.transform(query.filter(False)).shape == (0, 2)
    with pytest.raises(ValueError, match="other columns than its schema declares"):
        model.transform(query.map_batches(lambda frame: frame[:, 1:], validate_output_schema=False))
    with pytest.raises(ValueError, match="X has 0 features"):
        model.transform(pl.LazyFrame())


def test_sparse_columns_of_several_types_and_empty_ones():
    X = np.round(domains(width=4)[0]) * [1, 0, 1, 1]
    X[:, 0] = X[:, 0] > 1
    kinds = {
        0: pd.SparseDtype(bool),
        1: pd.SparseDtype(float, 0),
        2: pd.SparseDtype(int),
        3: pd.SparseDtype("f4", 0),
    }
    frame = pd.DataFrame(X).astype({0: bool, 2: int}).astype(kinds)
    assert_close(kcov.kernel_matrix(frame, kernel="linear"), X @ X.T)
    assert not kcov.kernel_matrix(frame[[1]], kernel="linear").any()


def test_sparse_columns_whose_unstored_cells_are_nan_are_ambiguous():
    """pandas 3.0's from_spmatrix makes these of a matrix of floats."""
    X = np.round(domains(width=4)[0])
    frame = pd.DataFrame(np.where(X, X, np.nan)).astype(pd.SparseDtype(float, np.nan))
    with pytest.raises(ValueError, match=r"A has sparse columns whose unstored cells are NaN.*fillna\(0\)"):
        kcov.kernel_matrix(frame)
    with pytest.warns(kcov.KcovWarning, match="X has sparse columns whose unstored cells are NaN"):
        assert np.isnan(open_tables({"X": frame}, "rbf")[0].read(0, 90)).sum() == np.sum(X == 0)
    assert_close(kcov.kernel_matrix(frame.fillna(0), kernel="linear"), X @ X.T)
