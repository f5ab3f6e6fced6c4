"""Files as input and output, progress, and Ctrl-C."""

import _thread

import numpy as np
import pytest
from support import METHODS, aligner, assert_close, domains, traced_peak

import kcov


def stored(kind, X, path):
    if kind == "h5py":
        return pytest.importorskip("h5py").File(path, "w").create_dataset("X", data=X)
    if kind == "zarr":
        array = pytest.importorskip("zarr").open(
            path, mode="w", shape=X.shape, chunks=(700, 5), dtype=X.dtype
        )
    else:
        array = np.memmap(path, X.dtype, "w+", shape=X.shape)
    array[:] = X
    return array


@pytest.mark.parametrize("kind", ["memmap", "h5py", "zarr"])
@pytest.mark.parametrize("solver", ["exact", "landmarks"])
@pytest.mark.parametrize("method", METHODS)
def test_files_give_the_in_memory_result(method, solver, kind, tmp_path):
    Xs, Xt = domains(1500, 900)
    model = aligner(method, 4, solver=solver, landmarks=64)
    expected = model.fit_transform(Xs, Xt)
    source, target = stored(kind, Xs, tmp_path / "s"), stored(kind, Xt, tmp_path / "t")
    assert_close(model.fit_transform(source, target), expected)
    out = stored(kind, np.zeros((1500, 4)), tmp_path / "out")
    assert model.transform(source, "source", out=out) is out
    assert_close(out[:], expected[0])


def test_conversion_and_validation_make_no_whole_copy(tmp_path):
    X = stored("memmap", np.random.default_rng(0).integers(0, 9, (300_000, 40), np.int16), tmp_path / "X")
    out = stored("memmap", np.zeros((300_000, 8)), tmp_path / "out")
    model = kcov.KWC(8, landmarks=32, max_memory="20MB")
    _, peak = traced_peak(lambda: model.fit(X, X).transform(X, out=out))
    assert peak < 12e6 < X.nbytes
    assert_close(out[-9:], model.transform(X[-9:]))


def test_a_bad_row_leaves_out_alone():
    Xs, Xt = domains(100, 20_000)
    model, out = kcov.KOT(3).fit(Xs, Xs + 1), np.zeros((20_000, 3))
    Xt[-1] = np.nan
    with pytest.raises(ValueError, match="row 19999"):
        model.transform(Xt, out=out)
    assert not out.any()
    with pytest.raises(ValueError, match="float32 or float64"):
        model.transform(Xs, out=np.zeros((100, 3), int))


def test_progress(capsys):
    calls = []
    kcov.KOT(3, progress=lambda *call: calls.append(call)).fit(*domains())
    assert calls[0][0] == "reading X_source"
    assert all(0 <= done <= total for _, done, total in calls)
    assert capsys.readouterr() == ("", "")
    kcov.KOT(3, progress=True).fit(*domains())
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(("solver", "stage"), [("exact", "kernel of"), ("landmarks", "moments of")])
@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_stops_within_a_tile_and_leaves_the_model_as_it_was(solver, stage):
    Xs, Xt = domains(40_000, 40_000)
    model, seen = kcov.KOT(3, solver=solver, landmarks=200), []
    before = model.fit(Xs[:99], Xt[:99]).transform(Xt[:9])

    def interrupt(name, done, total):
        if name.startswith(stage):
            seen.append(done / total)
            _thread.interrupt_main()

    model.progress = interrupt
    with pytest.raises(KeyboardInterrupt):
        model.fit(Xs, Xt)
    model.progress = False
    assert max(seen) < 0.5
    assert np.array_equal(model.transform(Xt[:9]), before)
