import copy
import io
import json
import pickle
import re
import signal
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pytest
import saved_models
import scipy.sparse as sp
from support import assert_close, domains, letter_kernel, traced_peak

import kcov

FIXTURES = sorted(
    path for path in (Path(__file__).parents[1] / "fixtures").glob("*/*.npz") if "." not in path.stem
)
CURRENT = [path for path in FIXTURES if path.parent.name == "v5"]
# Formats 2 to 4 differ from 5 only in the tools.
EDITED = CURRENT + [path for path in FIXTURES if path.match("v1/*") or path.match("v[34]/*_t*ht.npz")]
EDITED += [path for path in FIXTURES if path.match("v[34]/regressor.npz") or path.match("v4/corrector*")]
# Flipped bytes stop at the archive's checksums, whatever model it holds.
FLIPPED = [path for path in FIXTURES if path.match("v[15]/kot_*")]
MODELS = saved_models.fitted_models()


def assert_identical(first, second):
    first, second = (
        saved_models.behaviour(model) | saved_models.refitted(model) for model in (first, second)
    )
    assert first.keys() == second.keys()
    for name, value in first.items():
        assert value.dtype == second[name].dtype
        assert np.array_equal(value, second[name]), name


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_copy_gives_the_same_bits(name, tmp_path):
    model, path = MODELS[name], tmp_path / name
    model.save(path)
    joblib.dump(model, tmp_path / "joblib")
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "joblib", "r")]
    for other in (saved_models.load(path), *copies):
        assert (type(other), repr(other)) == (type(model), repr(model))
        assert_identical(other, model)
    with np.load(path, allow_pickle=False) as archive:
        assert dict(archive)["kcov_format"] == 5


def test_every_kind_has_a_fixture_of_the_current_format():
    assert {path.stem for path in CURRENT} == set(MODELS)
    assert [MODELS[f"classifier_{kind}"].adapted_ for kind in ("aligned", "plain")] == [True, False]
    for name, has_moments in (("kot_stream_held", False), ("kwc_stream_summed", True)):
        with np.load(Path(__file__).parents[1] / f"fixtures/v5/{name}.npz") as archive:
            assert any("moments" in member for member in archive) == has_moments


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_released_files_still_open(path):
    seen = saved_models.behaviour(saved_models.load(path))
    with np.load(path.with_suffix(".expected.npz")) as expected:
        for name, value in expected.items():
            saved_models.assert_as_recorded(seen[name], value, 1e-4 if "landmarks" in path.stem else 1e-9)


@pytest.mark.parametrize(
    "path",
    [path for path in CURRENT if re.match("class|regr|integ|moni", path.stem)],
    ids=lambda path: path.stem,
)
def test_released_tools_go_on_to_new_rows(path):
    """`adapt`, `add_batch` and `check` need more of a file than its predictions do."""
    results = saved_models.refitted(saved_models.load(path))
    assert all(np.isfinite(values).all() and values.any() for values in results.values())


@pytest.mark.parametrize("version", range(1, 5))
def test_a_learner_of_an_earlier_format_says_that_it_cannot_adapt(version):
    model = kcov.load(Path(__file__).parents[1] / f"fixtures/v{version}/classifier_plain.npz")
    with pytest.raises(ValueError, match="fitted by an earlier kcov"):
        saved_models.refitted(model)


def test_column_names_are_kept(tmp_path):
    Xs, Xt = (pytest.importorskip("pandas").DataFrame(X, columns=list("abcdefgé")) for X in domains())
    model = kcov.KOT(2).fit(Xs, Xt)
    model.save(tmp_path / "model")
    assert_close(kcov.load(tmp_path / "model").transform(Xt.iloc[:, ::-1]), model.transform(Xt))


def test_a_callable_is_handed_to_load(tmp_path):
    MODELS["kot_text"].save(tmp_path / "text")
    MODELS["kwc"].save(tmp_path / "named")
    with pytest.raises(ValueError, match=r"load\(path, kernel=...\)"):
        kcov.load(tmp_path / "text")
    with pytest.raises(ValueError, match="named kernel 'rbf'"):
        kcov.load(tmp_path / "named", kernel=letter_kernel)


def test_a_failed_save_leaves_the_old_file_whole(tmp_path):
    resource, path = pytest.importorskip("resource"), tmp_path / "model.npz"
    MODELS["kwc"].save(path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"model\.npz"):
            MODELS["covariance"].save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(ValueError, match="not fitted"):
        kcov.KOT().save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_foreign_newer_and_boastful_files(tmp_path):
    path = tmp_path / "model.npz"
    MODELS["kwc"].save(path)
    whole, members = path.read_bytes(), dict(np.load(io.BytesIO(path.read_bytes())))

    def refused(cause):
        with pytest.raises(ValueError, match=cause):
            kcov.load(path)

    for content in (b"", b"text", whole[: len(whole) // 2], pickle.dumps(Trap(tmp_path / "ran"))):
        path.write_bytes(content)
        refused("damaged or is not a kcov model")
    np.savez(path, X=np.eye(2))
    refused("no array named 'kcov_format'")
    np.savez(path, **members | {"kcov_format": 6})
    refused("version 6, from a newer kcov")
    np.savez(path, **members | {"state.variances": np.array([Trap(tmp_path / "ran")])})
    refused("neither numbers nor text")
    assert not (tmp_path / "ran").exists()

    np.savez_compressed(path, **members | {"state.variances": np.zeros((10**6, 4))})
    refused("claims the shape")
    del members["state.variances"]
    np.savez(path, **members)
    with zipfile.ZipFile(path, "a") as archive, archive.open("state.variances.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 4)}
        )
    refused("claims the shape")


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("center", [True, False], ids=["held", "summed"])
def test_a_streams_given_landmarks_are_checked(center, storage, tmp_path):
    (Xs, Xt), path = domains(24, 20, 4), tmp_path / "model.npz"
    model = kcov.KWC(2, gamma=0.5, landmarks=np.eye(4, dtype=int), center=center)
    model.partial_fit(storage(Xs), "source").partial_fit(storage(Xt)).save(path)
    assert_identical(kcov.load(path), model)
    members = dict(np.load(io.BytesIO(path.read_bytes())))
    name = "state.setup.given_landmarks" + ("" if storage is np.asarray else ".data")
    for damaged in (members[name][None], members[name][..., 1:], members[name] * np.nan):
        np.savez(path, **members | {name: damaged})
        with pytest.raises(ValueError, match="damaged"):
            kcov.load(path)


def with_flipped_bytes(content, random):
    data = np.frombuffer(content, np.uint8).copy()
    places = random.integers(len(data), size=random.integers(1, 6))
    data[places] = random.choice([0, 1, 127, 255], len(places))
    return data[: random.integers(len(data)) if random.random() < 0.1 else None].tobytes()


def with_an_edited_part(content, random):
    """Damage that checksums do not catch."""
    members = dict(np.load(io.BytesIO(content)))
    name = random.choice(sorted(members))
    if random.random() < 0.4:
        array = np.atleast_1d(members[name])
        edits = [
            array[:-1],
            array[:0],
            array.T,
            array[None],
            array[::-1],
            array.astype(str),
            np.zeros_like(array),
        ]
        edits += (
            []
            if array.dtype.kind == "U"
            else [array * np.nan, array.astype(np.int64) - 9, array.astype("f4")]
        )
        members[name] = edits[random.integers(len(edits))]
    else:
        node = header = json.loads(members["header"].tobytes())
        while True:
            key = random.choice(sorted(node)) if isinstance(node, dict) else random.integers(len(node))
            if isinstance(node[key], str) or not (
                "{" in str(node[key]) and node[key] and random.random() < 0.9
            ):
                break
            node = node[key]
        values = [
            None,
            -1,
            0,
            10**15,
            1e8 + 0.5,
            True,
            "",
            "sparse",
            "KOT",
            [],
            {},
            {"array": str(name)},
            [[1]],
        ]
        node[key] = values[random.integers(len(values))]
        members["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(file := io.BytesIO(), **members)
    return file.getvalue()


@pytest.mark.skipif(not hasattr(signal, "alarm"), reason="the time cap needs SIGALRM")
@pytest.mark.parametrize(
    ("original", "damage"),
    [(path, with_flipped_bytes) for path in FLIPPED] + [(path, with_an_edited_part) for path in EDITED],
    ids=lambda value: f"{value.parent.name}/{value.stem}" if isinstance(value, Path) else None,
)
def test_fuzzed_files_give_an_error_or_a_working_model(original, damage, tmp_path):
    random, path, refusals = np.random.default_rng(len(original.stem)), tmp_path / original.name, []

    def attempt():
        try:
            return saved_models.load(path)
        except ValueError as error:
            refusals.append(str(error))

    def attempt_in_little_memory():
        model, peak = traced_peak(attempt)
        assert peak < 20e6
        return model

    for _ in range(30):
        path.write_bytes(content := damage(original.read_bytes(), random))
        # Tracing makes a load five times as slow, so it is for the files that can claim a huge size.
        may_boast = damage is with_flipped_bytes or b"100000000" in content
        signal.alarm(20)  # ends the process
        try:
            model = attempt_in_little_memory() if may_boast else attempt()
        finally:
            signal.alarm(0)
        if model is not None:
            assert all(
                v.dtype.kind == "U" or np.isfinite(v).all() for v in saved_models.behaviour(model).values()
            )
    assert len(refusals) > 6
    assert all(str(path) in message or "kernel" in message for message in refusals)


def test_given_landmarks_are_saved_as_they_were_at_fit(tmp_path):
    Xs, Xt = domains()
    rows = Xt[:9].copy()
    model = kcov.KOT(2, solver="landmarks", landmarks=rows).fit(Xs, Xt)
    rows[:] = np.nan
    model.save(tmp_path / "model")
    assert np.array_equal(kcov.load(tmp_path / "model").landmarks, Xt[:9])
