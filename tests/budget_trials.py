"""Every public entry point on rows that outweigh its budget, measured on the process's real memory.

`python tests/budget_trials.py [WORD...]` runs each with every container, or the trials that have all the
words in their name. `--quick`, which the test suite runs, takes the containers of one kind in turn.
`--tall` has so many rows that one number for each is over the budget.
"""

import copy
import gc
import os
import pickle
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from containers import TABLES, TEXT_COLUMNS
from support import budget_that_would_do, resident_peak

import kcov
from kcov._runtime.checks import byte_count

TALL, LEAST = "--tall" in sys.argv, 8_000_000
COUNT, WIDTH = (1_000_000, 2) if TALL else (30_000, 48)  # 16 or 11.5 MB
ROWS = np.random.default_rng(0).standard_normal((COUNT, WIDTH)) * 0.9 ** np.arange(WIDTH)
FEW, VALUES, CLASSES = ROWS[:64] * 1.1, ROWS[:, 0].copy(), (ROWS[:, 0] > 0).astype(int)
IDS, RARELY = 1 - np.arange(COUNT) % 3, np.arange(COUNT) % (COUNT // 200) == 0
WEIGHTS = np.abs(VALUES)  # made in a trial, they would count against its budget
TEXT = np.array(["a rather long label", "another"])
SMALL = {"solver": "landmarks", "landmarks": 16}

# These become one of the others by a copy that counts as input.
COPIED = ["coo", "lil", "dok", "dia", "bsr", "sparse frame", *(name for name in TABLES if "view" in name)]
KINDS = {
    "arrays": [
        "array",
        "fortran",
        "strided",
        "read-only",
        "memory map",
        "masked",
        "tensor",
        "tensor with gradient",
    ],
    "lists": ["list", "list of arrays"],
    "sparse": ["csr", "csc", "anndata csr"],
    "frames": [name for name in TABLES if name.startswith(("pandas", "polars", "arrow"))]
    + ["xarray", "anndata"],
    "lazy": ["dask", "xarray on dask"],
    "files": [
        name for name in TABLES if name.startswith(("hdf5", "zarr", "anndata backed")) and name not in COPIED
    ],
}


@cache
def _fitted(name, wrapped):
    X, y = ROWS[:128], (VALUES if "Regressor" in name else CLASSES)[:128]
    model = getattr(kcov.sklearn if wrapped else kcov, name)(**SMALL)
    if not name.startswith("Aligned"):
        model.n_components = 2
    if wrapped:
        return model.fit(X, y, sample_domain=IDS[:128])
    return model.fit(*{"KernelCovariance": (X,), "KOT": (X, FEW), "KWC": (X, FEW)}.get(name, (X, y, FEW)))


def fitted(name, budget, wrapped=False):
    model = copy.deepcopy(_fitted(name, wrapped))
    model.max_memory = getattr(model, "model_", model).max_memory = budget
    return model


@cache
def _corrector():
    return kcov.Corrector().fit(FEW, FEW + (np.arange(WIDTH) % 2 == 0), paired=True)


def corrected(X, budget):
    model = copy.copy(_corrector())
    model.max_memory = budget
    return model.transform(X)


@cache
def _monitor():
    return kcov.Monitor(task="regression").fit(ROWS[:128], VALUES[:128], predictions=VALUES[:128] + 1)


def checked(X, budget):
    model = copy.copy(_monitor())
    model.max_memory = budget
    return model.check(X, predictions=VALUES)


def into_out(X, budget):
    return fitted("KOT", budget).transform(X, out=np.empty((COUNT, 2)))


def block(name, X, budget):
    blocks = fitted("KWC", budget).invariant_kernel(*((X, FEW[:2]) if name == "ts" else (FEW, X)))
    getattr(blocks, "ts" if name == "ts" else "ss")
    return blocks


def drawn(picture, X, budget):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    from kcov import plot

    place = {"ax": figure.subplots()} if picture == "spectra" else {"axes": figure.subplots(1, 2)}
    getattr(plot, picture)(fitted("KWC", budget), X, X, **place)


def applied(name, method, *arguments, wrapped=False, **more):
    return lambda X, budget: getattr(fitted(name, budget, wrapped), method)(X, *arguments, **more)


def stacked(name, method, *arguments):
    return applied(name, method, *arguments, wrapped=True, sample_domain=IDS)


def new(name, budget, wrapped=False, **settings):
    return getattr(kcov.sklearn if wrapped else kcov, name)(2, max_memory=budget, **SMALL | settings)


# Those that read the rows in a way of their own meet every kind of container.
READERS = {
    "KOT.fit_transform": lambda X, b: new("KOT", b).fit_transform(X, FEW),
    "KWC.fit, exact": lambda X, b: new("KWC", b, solver="exact").fit(FEW, X, target_weight=RARELY),
    "KOT.fit, groups": lambda X, b: new("KOT", b, center=True).fit(X, FEW, source_groups=CLASSES),
    "KernelCovariance.partial_fit": lambda X, b: new("KernelCovariance", b).partial_fit(X),
    "KWC.transform": applied("KWC", "transform", "source"),
    "KWC.invariant_kernel, InvariantKernel.ts": partial(block, "ts"),
    "Corrector.transform": corrected,
    "AlignedClassifier.score": applied("AlignedClassifier", "score", CLASSES),
    "kernel_matmul": lambda X, b: kcov.kernel_matmul(FEW[:2], X, IDS.astype(np.int8), max_memory=b),
    "mmd": lambda X, b: kcov.mmd(X, FEW, max_rows=200, n_permutations=9, max_memory=b),
    "sklearn.KOTAdapter.fit_transform": lambda X, b: new("KOTAdapter", b, wrapped=True).fit_transform(
        X, sample_domain=IDS
    ),
}
# The others read through those, or cost too much to. They take the kinds in turn.
OTHERS = {
    "bures_distance": lambda X, b: kcov.bures_distance(FEW, X, "linear", max_rows=200, max_memory=b),
    "kernel_matrix": lambda X, b: kcov.kernel_matrix(X, FEW[:2], max_memory=b),
    "AlignedRegressor.score": applied("AlignedRegressor", "score", VALUES),
    "KOT.partial_fit": applied("KOT", "partial_fit", "source"),
    "KWC.add_domain": applied("KWC", "add_domain", "later"),
    "KernelCovariance.fit": lambda X, b: new("KernelCovariance", b).fit(X, sample_weight=WEIGHTS),
    "KernelCovariance.fit_transform": lambda X, b: new("KernelCovariance", b, kernel="linear").fit_transform(
        X
    ),
    "KernelCovariance.transform": applied("KernelCovariance", "transform"),
    "KOT.transform, out": into_out,
    "KWC.invariant_kernel, InvariantKernel.ss": partial(block, "ss"),
    "plot.joint_embedding": partial(drawn, "joint_embedding"),
    "plot.spectra": partial(drawn, "spectra"),
    "compare": lambda X, b: kcov.compare(X, FEW, max_memory=b),
    "Corrector.fit": lambda X, b: kcov.Corrector(max_memory=b).fit(FEW * 3, X),
    "Corrector.fit, paired groups": lambda X, b: kcov.Corrector(max_memory=b).fit(
        ROWS[::-1], X, target_groups=CLASSES, paired=True
    ),
    "sklearn.Corrector.fit_transform": lambda X, b: kcov.sklearn.Corrector(max_memory=b).fit_transform(
        X, sample_domain=IDS
    ),
    "wasserstein_distance": lambda X, b: kcov.wasserstein_distance(X, FEW, max_rows=200, max_memory=b),
    "AlignedClassifier.fit": lambda X, b: kcov.AlignedClassifier(max_memory=b, **SMALL).fit(X, CLASSES, FEW),
    "AlignedRegressor.fit": lambda X, b: kcov.AlignedRegressor(max_memory=b, **SMALL).fit(
        ROWS[:128], VALUES[:128], X
    ),
    "sklearn.AlignedClassifier.fit": stacked("AlignedClassifier", "fit", CLASSES),
    "sklearn.KWCAdapter.fit": stacked("KWCAdapter", "fit"),
    "sklearn.KWCAdapter.partial_fit": stacked("KWCAdapter", "partial_fit"),
    "sklearn.KWCAdapter.transform": stacked("KWCAdapter", "transform"),
    "sklearn.AlignedClassifier.score": stacked("AlignedClassifier", "score", CLASSES),
    "sklearn.AlignedRegressor.score": stacked("AlignedRegressor", "score", VALUES),
    "sklearn.AlignedRegressor.predict_interval": stacked("AlignedRegressor", "predict_interval"),
} | {
    f"{name}.{method}": applied(name, method)
    for name in ("AlignedClassifier", "AlignedRegressor")
    for method in (
        "predict",
        "predict_proba",
        "decision_function",
        "predict_interval",
        "transform",
        "novelty",
    )
    if hasattr(getattr(kcov, name), method)
}
OTHERS |= {
    "integrate": lambda X, b: kcov.integrate(X, IDS, max_memory=b),
    "integrate, keys and keep": lambda X, b: kcov.integrate(
        X, {"a": IDS, "b": CLASSES}, keep=VALUES, max_memory=b
    ),
    "AlignedRegressor.adapt": applied("AlignedRegressor", "adapt"),
    "Monitor.fit": lambda X, b: kcov.Monitor(task="regression", max_memory=b).fit(
        X, VALUES, predictions=VALUES + 1
    ),
    "Monitor.check": checked,
    "AlignedClassifier.adapt": applied("AlignedClassifier", "adapt"),
}


# These have an array with an entry for each row, beside their outputs.
BY_ROW = (
    "integrate",
    "groups",
    "Covariance.fit",
    ".ts",
    "kernel_matrix",
    "Regressor.score",
    "interval",
    "Adapter.partial",
)


def many_rows():
    X = np.resize(ROWS[:, :2].astype(np.float32), (5_000_000, 2))
    model = kcov.AlignedClassifier(solver="landmarks", landmarks=4).fit(X[:128], CLASSES[:128] > 0, X[:128])

    def call(X, budget):
        model.max_memory = budget
        return model.predict(X)

    return call, X


def many_labels(method, y):
    X = np.resize(ROWS[:, :2], (1_000_000, 2))
    model = kcov.AlignedClassifier(solver="landmarks", landmarks=4).fit(X[:128], TEXT[CLASSES[:128]], X[:128])

    def call(y, budget):
        model.max_memory = budget
        return model.score(X, y) if method == "score" else copy.copy(model).fit(X, y, X[:128])

    return call, y


def trials(quick, folder):
    """Each one's name, and what makes its call and its data."""
    holding = lru_cache(1)(lambda name: TABLES[name](ROWS, Path(tempfile.mkdtemp(dir=folder))))
    for entry, name in pairs(quick):
        yield f"{entry} on {name}", lambda: ((READERS | OTHERS)[entry], holding(name))  # noqa: B023
    if not TALL:
        return
    yield "AlignedClassifier.predict on 5 million rows", many_rows
    labels = TEXT[np.resize(CLASSES, 1_000_000)]
    for method, name in (
        [("score", "array"), ("fit", "list")] if quick else product(("score", "fit"), TEXT_COLUMNS)
    ):
        yield (
            f"AlignedClassifier.{method} on a million text labels, {name}",
            lambda: many_labels(method, TEXT_COLUMNS[name](labels, None)),  # noqa: B023
        )


def computed(result):
    if isinstance(result, tuple):
        return tuple(map(computed, result))
    # `compute` would hold the blocks and their concatenation at once.
    return result.persist(scheduler="synchronous") if hasattr(result, "dask") else result


def size_of(result):
    buffers = []
    rest = pickle.dumps(result, 5, buffer_callback=buffers.append)
    return len(rest) + sum(buffer.raw().nbytes for buffer in buffers)


def trial(call, X):
    """The budget that a refusal quotes, or LEAST if that is more, and what the call then takes."""
    budget = max(LEAST, byte_count(budget_that_would_do(lambda budget: computed(call(X, budget)))))
    for _ in range(2):  # the first may also load code, or the pages of a mapped file
        result, peak = resident_peak(lambda: computed(call(X, budget)))
        used = peak - size_of(result)
        del result
        if used <= budget:
            break
    return budget, used


def pairs(quick):
    if TALL:
        return [(entry, "array") for entry in READERS | OTHERS if not quick or any(map(entry.count, BY_ROW))]
    if not quick:
        refused = set(product(["KOT.transform, out"], KINDS["lazy"]))
        return [
            (e, name)
            for name in TABLES
            if name not in COPIED
            for e in READERS | OTHERS
            if (e, name) not in refused
        ]
    kinds = list(KINDS.values())
    chosen = [(entry, kind[turn % len(kind)]) for turn, entry in enumerate(READERS) for kind in kinds]
    for turn, entry in enumerate(OTHERS):
        kind = kinds[turn % len(kinds)]
        chosen.append((entry, kind[turn // len(kinds) % len(kind)]))
    return sorted(chosen, key=lambda pair: pair[1])


def main(quick, words):
    with suppress(ImportError):
        import dask

        dask.config.set(scheduler="synchronous")  # the budget is that of each task
    failed, tried = False, 0
    with tempfile.TemporaryDirectory() as folder:
        for name, make in trials(quick, folder):
            if not all(word in name for word in words):
                continue
            try:
                call, X = make()
                gc.freeze()  # else each collection walks over all the libraries
                started = time.process_time()
                budget, used = trial(call, X)
            except pytest.skip.Exception:
                continue
            except (Exception, pytest.fail.Exception) as error:
                failed = True
                print(f"FAIL {name}: {error!r}", flush=True)
                continue
            failed, tried = failed or used > budget, tried + 1
            print(
                f"{'OVER' if used > budget else 'fits'} {used / 1e6:6.1f} of {budget / 1e6:5.1f} MB",
                f"{time.process_time() - started:5.2f} s  {name}",
                flush=True,
            )
    return failed or not tried


if __name__ == "__main__":
    # Arrow's and Polars' allocators would keep freed pages, and so hide a copy that reuses them.
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
    os.environ["_RJEM_MALLOC_CONF"] = "dirty_decay_ms:0,muzzy_decay_ms:0"
    # Zarr's own threads keep more pages than the least budgets have. test_budget.py tries its default.
    os.environ["ZARR_THREADING__MAX_WORKERS"] = "1"
    warnings.simplefilter("ignore", UserWarning)
    sys.exit(main("--quick" in sys.argv, [word for word in sys.argv[1:] if word[0] != "-"]))
