"""Each function builds its inputs and returns the work to be timed."""

from collections.abc import Callable
from typing import Any

import numpy as np

import kcov

from . import peers, synthetic, tasks

Work = Callable[[], Any]
PRODUCT_ROWS, PRODUCT_COLUMNS, GEMM_SIZE, ONE_ROW_CALLS = 16_384, 32, 4096, 1000
_TEXT_GAMMA = 0.5092  # the default on Comp vs Rec


def gemm(dtype: str) -> Work:
    A = synthetic.rows(GEMM_SIZE, GEMM_SIZE, dtype)
    B, out = A.copy(), A.copy()
    return lambda: np.matmul(A, B, out=out)


def text_kcov(method: str, threads: int | None = None) -> Work:
    task = tasks.comp_vs_rec()
    if method == "KWC":
        model = kcov.KWC(10, rho=1e-4, n_threads=threads)
    else:
        model = kcov.KOT(10, rho=1e-4, covariance="mle" if method == "mle" else "factor", n_threads=threads)
    return lambda: model.fit_transform(task.X_source, task.X_target)


def text_kernel_pca(solver: str, n_jobs: int) -> Work:
    task, model = tasks.comp_vs_rec(), peers.kernel_pca(10, _TEXT_GAMMA, solver, n_jobs)
    return lambda: (model.fit_transform(task.X_target), model.transform(task.X_source))


def text_dense(method: str) -> Work:
    task = tasks.comp_vs_rec()
    return lambda: peers.dense_alignment(task.X_source, task.X_target, method, 10, _TEXT_GAMMA, 1e-4)


def _product_inputs(width: int, dtype: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    A, B = (synthetic.rows(PRODUCT_ROWS, width, dtype, shifted) for shifted in (False, True))
    return A, B, synthetic.rows(PRODUCT_ROWS, PRODUCT_COLUMNS, dtype), 1 / width


def product_kcov(width: int, dtype: str, threads: int | None = None) -> Work:
    A, B, V, gamma = _product_inputs(width, dtype)
    return lambda: kcov.kernel_matmul(A, B, V, gamma=gamma, n_threads=threads)


def product_chunked(width: int, dtype: str, rows: int) -> Work:
    inputs = _product_inputs(width, dtype)
    return lambda: peers.chunked_product(*inputs, rows)


def product_keops(width: int, dtype: str) -> Work:
    from pykeops.numpy import Genred

    A, B, V, gamma = _product_inputs(width, dtype)
    variables = [f"a = Vi({width})", f"b = Vj({width})", f"v = Vj({PRODUCT_COLUMNS})", "g = Pm(1)"]
    reduction = Genred("Exp(-g * SqDist(a, b)) * v", variables, axis=1)
    scale = np.array([gamma], dtype)
    reduction(A[:9], B[:9], V[:9], scale, backend="CPU")  # compiles
    return lambda: reduction(A, B, V, scale, backend="CPU")


def exact_kcov(threads: int | None = None) -> Work:
    X = synthetic.rows(20_000, 64)
    return lambda: kcov.KernelCovariance(32, gamma=1 / 64, solver="exact", n_threads=threads).fit_transform(X)


def exact_kernel_pca(solver: str) -> Work:
    X = synthetic.rows(20_000, 64)
    return lambda: peers.kernel_pca(32, 1 / 64, solver, 1).fit_transform(X)


def _landmark_inputs(count: int, dtype: str) -> list[np.ndarray]:
    return [synthetic.rows(count, 64, dtype, shifted) for shifted in (False, True)]


def landmarks_kcov(method: str, count: int, landmarks: int = 1024, threads: int | None = None) -> Work:
    Xs, Xt = _landmark_inputs(count, "float32")
    settings = {"gamma": 1 / 64, "landmarks": landmarks, "n_threads": threads}
    model = kcov.KWC(32, **settings) if method == "KWC" else kcov.KOT(32, covariance=method, **settings)
    return lambda: model.fit_transform(Xs, Xt)


def landmarks_nystroem(solver: str, count: int) -> Work:
    (Xs, Xt), model = _landmark_inputs(count, "float32"), peers.nystroem_pca(1024, 32, 1 / 64, solver)
    return lambda: (model.fit_transform(Xt), model.transform(Xs))


def one_row(library: str, dtype: str) -> Work:
    Xs, Xt = _landmark_inputs(12_000, dtype)
    if library == "kcov":
        transform = kcov.KOT(32, covariance="mle", gamma=1 / 64).fit(Xs, Xt).transform
    else:
        (_, features), (_, pca) = peers.nystroem_pca(1024, 32, 1 / 64, "covariance_eigh").fit(Xt).steps

        def transform(row: np.ndarray) -> np.ndarray:
            return pca.transform(features.transform(row))

    return lambda: [transform(Xt[i : i + 1]) for i in range(ONE_ROW_CALLS)]


def reuters(method: str) -> Work:
    """skada's adapters need dense rows."""
    task = tasks.reuters("org_vs_people")
    if method == "kcov":
        return lambda: kcov.KOT(30).fit_transform(task.X_source, task.X_target)
    import skada

    X = np.vstack([task.X_source.toarray(), task.X_target.toarray()])
    domain = np.repeat([1, -1], [len(task.y_source), len(task.y_target)])
    adapter = {
        "CORAL": lambda: skada.CORALAdapter(reg=0.1),
        "linear OT": lambda: skada.LinearOTMappingAdapter(reg=0.1),
        "TCA": lambda: skada.TransferComponentAnalysisAdapter(n_components=30),
    }[method]
    return lambda: adapter().fit_transform(X, sample_domain=domain)
