"""What other libraries attach to their containers: encodings, metadata, unusual types and task graphs."""

import uuid

import numpy as np
import pytest
from containers import TABLES

import kcov
import kcov.sklearn
from kcov._inputs.opening import open_tables

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
each_seed = pytest.mark.parametrize("seed", range(2))


def drifted(seed):
    """A source, and the same items with the first column in a unit a thousand times as large."""
    source = np.random.default_rng(seed).normal([45_000, 5, 5], [900, 1, 1], (200, 3))
    return source, source / [1000, 1, 1]


def corrected(source, target):
    return kcov.Corrector().fit(source, target).transform(target)


@each_seed
@pytest.mark.parametrize("chunks", [None, {}], ids=["loaded", "lazy"])
def test_a_corrected_xarray_is_saved_as_it_was_returned(seed, chunks, tmp_path):
    xr, (source, target) = pytest.importorskip("xarray"), drifted(seed)
    packing = {"v": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -9999}}
    given = xr.DataArray(target, name="v", attrs={"valid_range": [0, 9000], "title": "run 9"})
    given.to_netcdf(tmp_path / "in.nc", engine="scipy", encoding=packing)
    with xr.open_dataarray(tmp_path / "in.nc", engine="scipy", chunks=chunks) as packed:
        result = corrected(source, packed).compute()
        assert packed.encoding["scale_factor"] == 0.01
    result.to_netcdf(tmp_path / "out.nc", engine="scipy")
    assert np.array_equal(xr.load_dataarray(tmp_path / "out.nc", engine="scipy"), result)
    assert np.allclose(result, source, rtol=0.01)
    assert result.attrs == {"title": "run 9"}


@each_seed
@pytest.mark.parametrize("dtype", ["Int64", "UInt8", "int64", "int64[pyarrow]", "Float32"])
def test_a_corrected_arrow_table_converts_to_pandas(seed, dtype):
    source, target = (pd.DataFrame(X, columns=list("abc")) for X in drifted(seed))
    target = target.assign(a=(3 * target.a).round().astype(dtype)).set_axis(np.arange(200)[::-1] ** 2)
    table = corrected(source, pa.Table.from_pandas(target))
    frame = table.to_pandas()
    assert np.allclose(frame.a.to_numpy(float), source.a, rtol=0.01)
    assert np.array_equal(frame.a.to_numpy(float), table["a"])
    pd.testing.assert_frame_equal(frame[["b", "c"]], target[["b", "c"]])


def test_a_corrected_anndata_shares_nothing_with_its_input():
    ad, (source, target) = pytest.importorskip("anndata"), drifted(0)
    notes = {"layers": {"counts": target.copy()}, "obsm": {"pca": target.copy()}, "uns": {"run": {"n": 1}}}
    given = ad.AnnData(target.copy(), **notes)
    given.raw = given.copy()
    result = corrected(source, given)
    assert np.array_equal(result.raw.X, target)
    for values in (result.X, result.layers["counts"], result.obsm["pca"], result.raw.X):
        values[...] = 0
    result.uns["run"]["n"] = 2
    assert all(
        np.array_equal(X, target) for X in (given.X, given.layers["counts"], given.obsm["pca"], given.raw.X)
    )
    assert given.uns["run"] == {"n": 1}


LEVELS = np.random.default_rng(0).integers(3, size=60)
TEXT = np.array(["a", "b", "c"])[LEVELS]
UNUSUAL = {
    "string_view": lambda: pa.table(pl.DataFrame({"odd": TEXT}))["odd"].cast(pa.string_view()),
    "binary_view": lambda: pa.array(TEXT.astype("S").tolist(), pa.binary_view()),
    "Polars' categories": lambda: pa.table(pl.DataFrame({"odd": TEXT}, {"odd": pl.Categorical}))["odd"],
    "intervals": lambda: pa.array(pd.Series(pd.cut(LEVELS, [-1, 0, 1, 2]))),
    "runs": lambda: pytest.importorskip("pyarrow.compute").run_end_encode(TEXT),
    "uuid": lambda: pa.array([uuid.UUID(int=level).bytes for level in LEVELS.tolist()], pa.uuid()),
}


def opened(table):
    rows = open_tables({"X": table}, "rbf")[0]
    return rows.read(0, rows.count), rows.take(np.arange(1, 60, 7)).read(0, 9)


@pytest.mark.parametrize("in_pandas", [False, True], ids=["arrow", "pandas"])
@pytest.mark.parametrize("kind", UNUSUAL)
def test_arrows_other_kinds_of_text_are_taken(kind, in_pandas):
    table = pa.table({"x": np.arange(60.0), "odd": UNUSUAL[kind]()})
    whole, picked = opened(table.to_pandas(types_mapper=pd.ArrowDtype) if in_pandas else table)
    assert np.array_equal(whole, np.column_stack([np.arange(60), LEVELS]))
    assert np.array_equal(picked, whole[1::7])


def test_arrows_other_extension_types_are_left_out_or_refused_by_name():
    table = pa.Table.from_pandas(pd.DataFrame({"x": LEVELS, "odd": pd.period_range("2020", periods=60)}))
    with pytest.warns(kcov.KcovWarning, match=r"left out: 'odd' \(dates"):
        assert np.array_equal(opened(table)[0][:, 0], LEVELS)
    with pytest.raises(ValueError, match="column 'odd' holds dates"):
        kcov.KOT().fit(table, table)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((60, 2)))
    with pytest.raises(
        ValueError, match=r"column 'odd' has Arrow's extension type arrow\.fixed_shape_tensor"
    ):
        opened(pa.table({"x": LEVELS, "odd": tensors}))


@each_seed
@pytest.mark.parametrize("dtype", [">f8", ">f4", ">i4"])
def test_big_endian_columns(seed, dtype):
    source, target = (pd.DataFrame(X.round(), columns=list("abc")) for X in drifted(seed))
    y, swapped = (source.b > 5).to_numpy(dtype), target.astype(dtype).assign(text="t")
    source, target = source.assign(text="t"), target.astype(dtype[1:]).assign(text="t")
    assert np.array_equal(corrected(source, swapped), corrected(source, target))
    model = kcov.AlignedClassifier(correction="none").fit(swapped, pd.Series(y), swapped)
    assert model.score(target, y) > 0.95


def test_a_standardised_dask_array_is_not_read_again_for_each_block():
    dask, da, loads = pytest.importorskip("dask"), pytest.importorskip("dask.array"), []
    X = np.random.default_rng(0).normal(size=(1000, 3))
    X[:, 2] = np.arange(1000) % 2  # which is -1 or 1 once it is standardised
    X, y = (X - X.mean(0)) / X.std(0), X[:, 0] > 0

    def load(block):
        loads.append(1)
        return block

    raw = da.from_array(3 * X + 1, (50, 3)).map_blocks(load, meta=X[:0])
    lazy = ((raw - raw.mean(0)) / raw.std(0)).round(9)
    frame = pd.DataFrame(X.round(9)).astype({2: "category"})
    model = kcov.AlignedClassifier(correction="none").fit(frame, y, frame)
    calls = [
        lambda rows: model.score(rows, y),
        model.predict,
        lambda rows: kcov.kernel_matrix(X[:2], rows, "linear", max_memory="4MB"),
    ]
    for call, most in zip(calls, (60, 60, 80), strict=True):
        loads.clear()
        with dask.config.set(scheduler="synchronous"):
            assert np.allclose(call(lazy), call(X.round(9)))
        assert 20 <= len(loads) <= most


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("kind", ["dask", "polars lazy", "xarray on dask", "arrow", "anndata"])
def test_the_transformers_set_output_takes_any_rows(kind, library, tmp_path):
    X, domain = np.vstack(drifted(0)), np.repeat([1, -1], 200)
    expected = kcov.sklearn.Corrector().fit_transform(X, sample_domain=domain)
    transformer = kcov.sklearn.Corrector().set_output(transform=library)
    frame = transformer.fit_transform(TABLES[kind](X, tmp_path), sample_domain=domain)
    assert isinstance(frame, {"pandas": pd, "polars": pl}[library].DataFrame)
    assert np.allclose(frame.to_numpy(), expected)
