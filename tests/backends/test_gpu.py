"""Whole calls on a GPU: the real one if there is one, and else the imitation."""

import copy
import pickle
import time
from functools import partial

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from support import METHODS, aligner, assert_close, budget_that_would_do, close_rows, domains, run_python
from tensors import cuda, home

import kcov

torch = pytest.importorskip("torch")

SOLVERS = ["exact", "landmarks"]
TOLERANCE = {np.float64: 1e-6, np.float32: 1e-3}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_kernel_functions_give_the_formulas(gpu, kernel, dtype):
    A, B = domains(300, 200, 4, dtype=dtype)
    A[5] = B[7] = 0
    V = np.random.default_rng(0).normal(size=(200, 3)).astype(dtype)
    settings, tolerance = {"gamma": 0.3, "degree": 2, "coef0": 0.5}, 1e-9 if dtype == np.float64 else 1e-4
    across, within = (oracle.kernel(kernel, A, other, **settings) for other in (B, A))
    matrix = home(kcov.kernel_matrix(cuda(A), kernel=kernel, **settings))
    assert matrix.dtype == dtype
    assert (matrix == matrix.T).all()
    assert_close(matrix, within, tolerance)
    assert_close(kcov.kernel_matrix(A, B, kernel, device="cuda", **settings), across, tolerance)
    assert_close(
        home(kcov.kernel_matmul(cuda(A), cuda(B), cuda(V), kernel, **settings)), across @ V, tolerance
    )
    product = kcov.kernel_matmul(A, B, V[:, 0], kernel, device=torch.device("cuda"), **settings)
    assert_close(product, across @ V[:, 0], tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 3e-5)])
def test_the_exponential_kernel_between_close_rows(gpu, dtype, tolerance):
    A, B = close_rows(9, dtype)
    K = home(kcov.kernel_matrix(cuda(A), cuda(B), "exponential", gamma=0.3))
    assert_close(K, oracle.kernel("exponential", A, B, 0.3), tolerance)


@pytest.mark.parametrize(("method", "dtype"), [*((m, np.float64) for m in METHODS), ("factor", np.float32)])
@pytest.mark.parametrize("solver", SOLVERS)
def test_models_agree_with_the_core(gpu, method, solver, dtype):
    Xs, Xt = domains(250, 200, dtype=dtype)
    weights = np.arange(250) % 3
    settings = {"solver": solver, "landmarks": 40}
    expected = aligner(method, 4, **settings).fit_transform(Xs, Xt, source_weight=weights)
    model = aligner(method, 4, **settings)
    results = model.fit_transform(cuda(Xs), cuda(Xt), source_weight=cuda(weights))
    assert home(results[0]).dtype == dtype
    assert_close(tuple(map(home, results)), expected, TOLERANCE[dtype])
    assert_close(home(model.transform(cuda(Xs[:1]), "source")), expected[0][:1], TOLERANCE[dtype])
    streamed = aligner(method, 4, device="cuda", **settings).fit_transform(Xs, Xt, source_weight=weights)
    assert_close(streamed, expected, TOLERANCE[dtype])


def test_both_routes_to_the_eigenpairs(gpu, route):
    Xs, Xt = domains(250, 200)
    results = kcov.KOT(3, covariance="mle").fit_transform(cuda(Xs), cuda(Xt))
    assert_close(tuple(map(home, results)), kcov.KOT(3, covariance="mle").fit_transform(Xs, Xt))


@pytest.mark.parametrize("solver", SOLVERS)
def test_groups_and_added_domains(gpu, solver):
    (Xs, Xt), groups = domains(200, 100), np.arange(200) % 2

    def results(moved):
        model = kcov.KOT(3, solver=solver, landmarks=30, center=True)
        fitted = model.fit_transform(moved(Xs + 3), moved(Xt), source_groups=moved(groups))
        blocks = model.invariant_kernel(moved(Xs[:3] + 3), moved(Xt), source_groups=groups[:3])
        return *fitted, blocks.ts, model.add_domain(moved(2 * Xt), "late").transform(moved(Xt), "late")

    assert_close(tuple(map(home, results(cuda))), results(np.asarray))


def test_streams(gpu):
    Xs, Xt = domains(1500, 1500)

    def result(moved):
        model = kcov.KOT(3, landmarks=20)
        for part in (slice(1100), slice(1100, None)):
            model.partial_fit(moved(Xs[part]), "source").partial_fit(moved(Xt[part]))
        return model.transform(moved(Xs[:99]), "source")

    assert_close(home(result(cuda)), result(np.asarray))


def test_far_apart_domains_with_the_linear_kernel(gpu):
    Xs, Xt = domains()
    expected = kcov.KOT(3, kernel="linear").fit_transform(Xs, Xt)
    results = kcov.KOT(3, kernel="linear").fit_transform(cuda(Xs + 1e6), cuda(Xt))
    assert_close(tuple(map(home, results)), expected)


@pytest.mark.parametrize("distance", [kcov.mmd, kcov.bures_distance, kcov.wasserstein_distance])
def test_distances(simulated, distance):
    Xs, Xt = domains()
    expected = distance(Xs, Xt)
    assert_close(np.array(distance(cuda(Xs), cuda(Xt))), np.array(expected))
    assert_close(np.array(distance(Xs, Xt, device="cuda:1")), np.array(expected))
    assert simulated.worked_on == {"cuda:0", "cuda:1"}


def test_linear_bures_with_columns_of_very_different_scales(simulated):
    Xs, Xt = domains(400, 300)
    Xs[:, 0] = 1e9 * np.tile([-1, 1], 200)
    Xt[:, 0] = 1e9 * np.tile([-1, 1], 150)
    expected = kcov.bures_distance(Xs, Xt, "linear")
    assert kcov.bures_distance(cuda(Xs), cuda(Xt), "linear") == pytest.approx(expected, rel=1e-5)
    assert simulated.to_host < Xs.nbytes / 4


def test_the_invariant_kernel_is_on_the_device_and_its_pickle_is_not(gpu):
    Xs, Xt = domains()
    model = kcov.KWC(3).fit(Xs, Xt)
    expected, blocks = model.invariant_kernel(Xs, Xt), model.invariant_kernel(cuda(Xs), cuda(Xt))
    assert_close(home(blocks.ss), expected.ss)
    assert_close(home(blocks.tt), expected.tt)
    restored = pickle.loads(pickle.dumps(blocks))
    assert_close(home(blocks.ts), expected.ts)
    assert type(restored.ss) is type(restored.ts) is np.ndarray


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int32", "bool"])
def test_other_types_gradients_and_strides(gpu, dtype):
    X = torch.tensor(3 * domains(width=12)[0]).floor().to(getattr(torch, dtype))
    tensor = X.to("cuda").requires_grad_(X.is_floating_point())[::2, ::3]
    result = kcov.kernel_matrix(tensor, gamma=0.1)
    assert not result.requires_grad
    rows = X.double().numpy()[::2, ::3]
    assert_close(home(result), oracle.kernel("rbf", rows, rows, 0.1, 3, 1))


def test_no_rows_and_lists_of_rows(gpu):
    Xs, Xt = domains()
    model, none = kcov.KOT(3).fit(Xs, Xt), cuda(Xs[:0])
    assert home(model.transform(none)).shape == (0, 3)
    assert home(kcov.kernel_matrix(Xs, none)).shape == (90, 0)
    assert (home(kcov.kernel_matmul(Xs, none, none)) == np.zeros((90, 8))).all()
    assert_close(home(model.transform(list(cuda(Xt)))), model.transform(Xt))


def test_other_kinds_of_gpu_are_refused_unless_the_host_is_asked_for(monkeypatch):
    rows = torch.eye(3, dtype=torch.bfloat16)
    monkeypatch.setattr(kcov._inputs.tensors, "device_of", lambda _: "mps:0")
    with pytest.raises(ValueError, match=r'A is on mps:0, but .* pass device="cpu"'):
        kcov.kernel_matrix(rows, kernel="linear")
    assert (kcov.kernel_matrix(rows, kernel="linear", device="cpu") == np.eye(3)).all()


def test_two_threads_never_read_tensors_at_once(monkeypatch):
    A, B = (torch.tensor(X).bfloat16() for X in domains(2000, 2000))
    copied, readers, counts = torch.Tensor.cpu, [], []

    def slowly(tensor):
        readers.append(tensor)
        time.sleep(0.001)
        counts.append(len(readers))
        readers.pop()
        return copied(tensor)

    monkeypatch.setattr(torch.Tensor, "cpu", slowly)
    monkeypatch.delenv("KCOV_BACKEND", raising=False)
    kcov.kernel_matrix(A, B, gamma=0.3, n_threads=4)
    assert max(counts) == 1


def test_set_output_gives_frames_for_tensors(gpu):
    sklearn, _ = pytest.importorskip("sklearn"), pytest.importorskip("pandas")
    X, ids = domains()[0], np.array([0, -1] * 45)
    expected = kcov.sklearn.KOTAdapter(2).fit_transform(X, sample_domain=ids)
    adapter = sklearn.clone(kcov.sklearn.KOTAdapter(2).set_output(transform="pandas"))
    assert_close(adapter.fit_transform(cuda(X), sample_domain=ids).to_numpy(), expected)
    adapter = kcov.sklearn.KOTAdapter(2).fit(cuda(X), sample_domain=ids)
    with sklearn.config_context(transform_output="pandas"):
        assert_close(adapter.transform(cuda(X), sample_domain=ids).to_numpy(), expected)


def test_out_may_be_a_tensor(gpu):
    Xs, Xt = domains()
    model, out = kcov.KOT(3).fit(Xs, Xt), cuda(np.zeros((70, 3)))
    assert model.transform(cuda(Xt), out=out) is out
    assert_close(home(out), model.transform(Xt))
    assert_close(model.transform(cuda(Xt), out=np.zeros((70, 3))), model.transform(Xt))
    square, rows = cuda(np.zeros((8, 8), np.float32)), cuda(Xs[:8])
    assert kcov.kernel_matrix(Xs[:8], out=square, device="cuda") is square
    assert_close(home(square), kcov.kernel_matrix(Xs[:8]))
    with pytest.raises(ValueError, match="out shares memory with A"):
        kcov.kernel_matrix(rows, out=rows.T)
    with pytest.raises(ValueError, match="out must be a float32 or float64"):
        model.transform(cuda(Xt), out=out.half())
    with pytest.raises(ValueError, match="out is on cuda:0, but the work is on the host"):
        model.transform(Xt, out=out)
    before, Xt[60, 1] = home(out).copy(), np.nan
    with pytest.raises(ValueError, match="row 60"):
        model.transform(cuda(Xt), out=out)
    assert (home(out) == before).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1])
def test_bad_rows_are_named(gpu, value):
    Xs, Xt = domains(400)
    Xs[333, 2] = value
    for rows in (Xs, cuda(Xs)):
        with pytest.raises(ValueError, match=r"X_source has .* in row 333"):
            kcov.KOT(2, kernel="chi2", device="cuda").fit(rows, Xt)


def test_only_samples_and_support_rows_go_to_the_host(simulated, small_tiles):
    small_tiles["cuda"] = 2**21
    traffic = []
    for count in (10_000, 15_000):  # both fill the samples
        Xs, Xt, V = map(cuda, (*domains(count, count), np.ones((count, 3))))
        simulated.to_host = 0
        for method in METHODS:
            aligner(method, 3, solver="landmarks", landmarks=20).fit_transform(Xs, Xt)
        model = kcov.KOT(3, solver="landmarks", landmarks=20).fit(Xs[:99], Xt[:99])
        model.partial_fit(Xs, "source").add_domain(Xt, "late").transform(Xt, "late", out=V)
        kcov.kernel_matmul(Xs[:50], Xt, V)
        traffic.append(simulated.to_host)
    assert 0 < traffic[1] < traffic[0] + 5_000  # under a byte for each further row


def test_host_rows_are_copied_beside_the_work(simulated, tmp_path):
    Xs, Xt = domains(target=1000)
    np.save(tmp_path / "rows.npy", Xt)
    model = kcov.KOT(3).fit(Xs, Xt[:70])
    expected, model.device = model.transform(Xt), "cuda"
    assert_close(model.transform(np.load(tmp_path / "rows.npy", mmap_mode="r")[::-1]), expected[::-1])
    assert simulated.overlapped == Xt.nbytes
    assert simulated.queued > 5
    assert simulated.most_ahead == 1  # chunks that the GPU may not have finished, when another is sent


@pytest.mark.parametrize("work", ["transform", "product", "matrix"])
def test_a_support_that_fits_is_sent_once(simulated, work):
    A, B = np.random.default_rng(0).random((2, 600, 200), np.float32)
    model, V = kcov.KernelCovariance(2, gamma=0.03).fit(B), np.ones((600, 1), np.float32)
    model.max_memory = "2500kB"  # a quarter of it holds the support in float32, but not in float64
    on_device, simulated.to_device = cuda(A), 0
    if work == "transform":
        model.transform(on_device)
    elif work == "product":
        kcov.kernel_matmul(on_device, B, V, gamma=0.03)
    else:
        kcov.kernel_matrix(on_device, B, gamma=0.03)
    checks = 0 if work == "transform" else 1  # the functions first read the rows for their centre
    assert B.nbytes <= simulated.to_device - checks * B.nbytes < 1.1 * B.nbytes


def test_no_cdist_is_as_large_as_the_largest_tile(simulated, small_tiles):
    small_tiles["cuda"] = 2**24
    A = np.linspace(0, 1, 4096, dtype=np.float32)[:, None]
    K = home(kcov.kernel_matrix(cuda(A), None, "laplacian", gamma=1.0, max_memory="4GB"))
    assert_close(K[::97], oracle.kernel("laplacian", A[::97], A, 1.0))


def test_the_device_that_was_asked_for_works_and_results_follow_the_rows(simulated):
    A, B = domains()
    expected = oracle.kernel("rbf", A, B, 0.3, 3, 1)
    for device, worked_on in (("cpu", set()), (None, {"cuda:1"}), ("cuda", {"cuda:0"})):
        simulated.worked_on.clear()
        assert_close(
            home(kcov.kernel_matrix(A, cuda(B, "cuda:1"), gamma=0.3, device=device), "cuda:1"), expected
        )
        assert simulated.worked_on == worked_on
    with pytest.raises(ValueError, match="A is on cuda:0 and B is on cuda:1: pass device="):
        kcov.kernel_matrix(cuda(A), cuda(B, "cuda:1"))
    with pytest.raises(RuntimeError, match="'cuda:2' does not exist"):
        kcov.kernel_matrix(A, device="cuda:2")


@pytest.mark.parametrize(
    "work",
    [
        lambda A, B, **s: kcov.KWC(3, **s).fit_transform(A[:500], B[:500]),
        lambda A, B, **s: kcov.KOT(3, solver="landmarks", landmarks=100, **s).fit_transform(A, B),
        lambda A, B, **s: kcov.kernel_matmul(A[:400], B[:900], B[:900], **s),
        lambda A, B, **s: kcov.kernel_matrix(A[:500, :3], kernel="chi2", **s),
    ],
    ids=["exact", "landmarks", "product", "matrix"],
)
def test_max_memory_bounds_the_device(simulated, small_tiles, work):
    small_tiles["cuda"] = 2**24
    A, B = map(cuda, np.random.default_rng(0).random((2, 2000, 64)))
    budget = kcov._runtime.checks.byte_count(budget_that_would_do(lambda size: work(A, B, max_memory=size)))
    inputs = simulated.used
    results = work(A, B, max_memory=budget)
    assert 0 < simulated.peak - simulated.used <= budget
    del results
    assert simulated.used == inputs


def test_a_full_gpu_leaves_the_model_as_it_was(simulated):
    Xs, Xt = domains(400, 300)
    model = kcov.KOT(3, device="cuda").fit(Xs[:50], Xt[:50])
    expected, simulated.capacity = model.transform(Xt), 50_000
    with pytest.raises(MemoryError, match=r"cuda:0 is out of memory: .* lower max_memory") as caught:
        model.fit(Xs, Xt)
    assert isinstance(caught.value, torch.OutOfMemoryError)
    simulated.capacity = np.inf
    assert (model.transform(Xt) == expected).all()


@pytest.mark.parametrize(
    ("status", "error"),
    [("ALLOC_FAILED", MemoryError), ("NOT_INITIALIZED", MemoryError), ("INVALID_VALUE", RuntimeError)],
)
def test_a_full_gpu_may_show_as_an_error_of_cublas(gpu, monkeypatch, status, error):
    def fail(*_, **__):
        raise RuntimeError(f"CUDA error: CUBLAS_STATUS_{status} when calling `cublasCreate(handle)`")

    monkeypatch.setattr(torch.Tensor, "addmm_", fail)
    with pytest.raises(error) as caught:
        kcov.kernel_matrix(cuda(domains()[0]))
    assert isinstance(caught.value, MemoryError) == (error is MemoryError)


def test_what_is_not_covered_is_refused(gpu):
    Xs, Xt = domains()
    model = kcov.KOT(3, device="cuda").fit(Xs, Xt)
    expected = model.transform(Xt)
    with pytest.raises(
        ValueError, match=r'X_source is sparse, which kcov cannot run on cuda: pass device="cpu"'
    ):
        model.fit(sp.csr_array(Xs), Xt)
    assert (model.transform(Xt) == expected).all()
    with pytest.raises(ValueError, match="are sparse"):
        kcov.KOT(3).fit(sp.csr_array(Xs), Xt).transform(cuda(Xt))
    for rows, device in ((Xs, "cuda"), (cuda(Xs), None), (cuda(Xs[:, 0]), None)):
        with pytest.raises(ValueError, match="the kernel is a callable"):
            kcov.kernel_matrix(rows, kernel=lambda a, b: a @ b.T, device=device)
    assert_close(home(kcov.kernel_matrix(cuda(Xs), kernel=lambda a, b: a @ b.T, device="cpu")), Xs @ Xs.T)


def test_dask_arrays_are_refused(gpu):
    rows = pytest.importorskip("dask.array").from_array(domains()[0], (30, 8))
    with pytest.raises(ValueError, match="X is a Dask array, which kcov cannot run on cuda"):
        kcov.KernelCovariance(2, device="cuda").fit(rows)


@pytest.mark.parametrize("setting", ["ieee", "tf32"])
def test_tf32_and_autocast_are_left_alone_and_have_no_effect(gpu, request, monkeypatch, setting):
    A, B = domains(width=64, dtype=np.float32)
    multiply, types = torch.Tensor.addmm_, set()
    switch = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, switch, "fp32_precision", switch.fp32_precision))
    switch.fp32_precision = setting
    monkeypatch.setattr(
        torch.Tensor, "addmm_", lambda out, *a, **k: types.add(out.dtype) or multiply(out, *a, **k)
    )
    with torch.autocast("cuda"):
        result = home(kcov.kernel_matrix(cuda(A), cuda(B), gamma=0.3))
        assert torch.is_autocast_enabled("cuda")
    assert switch.fp32_precision == setting
    assert (result.dtype, types) == (np.float32, {torch.float32 if setting == "ieee" else torch.float64})
    assert_close(result, oracle.kernel("rbf", A, B, 0.3, 3, 1), 1e-5)


def test_saved_and_pickled_models_need_no_pytorch(gpu, tmp_path):
    Xs, Xt = domains()
    model = kcov.KWC(3, solver="landmarks", landmarks=cuda(Xt[:30]), device=torch.device("cuda"))
    assert pickle.loads(pickle.dumps(model)).device == "cuda"  # it has yet to be fitted there
    model.fit(cuda(Xs), cuda(Xt)).save(tmp_path / "model.npz")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(model))
    assert model.device == copy.copy(model).device == copy.deepcopy(model).device == torch.device("cuda")
    np.savez(tmp_path / "rows.npz", X=Xs, Z=model.transform(Xs, "source"))
    code = """
import pickle, sys
sys.modules["torch"] = None
import kcov, numpy as np
rows = np.load("rows.npz")
for model in kcov.load("model.npz"), pickle.load(open("model.pickle", "rb")):
    print(model.device, np.allclose(model.transform(rows["X"], "source"), rows["Z"]))
"""
    assert run_python(code, cwd=tmp_path).split() == ["None", "True"] * 2


def test_no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match=r"device='cuda' needs a GPU, but PyTorch .* finds none"):
        kcov.KOT(device="cuda").fit(*domains())


def test_the_environment_sends_dense_rows_through_cpu_tensors(monkeypatch):
    from kcov._backends.torch_tiles import TorchOperand

    A, block, seen = domains()[0], TorchOperand.block, []
    monkeypatch.setattr(TorchOperand, "block", lambda *arguments: seen.append(1) or block(*arguments))
    for backend, rows, used in (("torch", A, True), ("torch", sp.csr_array(A), False), ("", A, False)):
        seen.clear()
        monkeypatch.setenv("KCOV_BACKEND", backend)
        assert_close(kcov.kernel_matrix(rows, kernel="linear"), A @ A.T)
        assert bool(seen) == used
