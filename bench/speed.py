"""kcov and its peers in turn: time, peak memory, their ratios, and the share of this run's GEMM rate."""

import argparse
import importlib.util
import os
from dataclasses import dataclass, replace
from functools import partial

from threadpoolctl import threadpool_info

from kcov import _core

from . import contenders as c
from .measure import Contender, Measured, in_fresh_process, race

LANDMARK_ROWS = 400_000  # in each domain


@dataclass(frozen=True)
class Case:
    title: str
    ours: Contender
    peers: dict[str, Contender]  # the fastest counts
    flops: float = 0  # of the matrix products that the work cannot avoid
    dtype: str = "float64"
    repeats: int = 3
    calls: int = 1
    scales: bool = True  # also run on one thread


def _product(width: int, dtype: str) -> Case:
    peers = {f"chunks of {rows}": partial(c.product_chunked, width, dtype, rows) for rows in (64, 256, 1024)}
    flops = 2 * c.PRODUCT_ROWS**2 * (width + c.PRODUCT_COLUMNS)
    ours = partial(c.product_kcov, width, dtype)
    return Case(f"kernel_matmul, {width} features, {dtype}", ours, peers, flops, dtype, repeats=5)


def _landmark_cases(rows: int) -> dict[str, Case]:
    peers = {
        f"Nystroem, PCA {s}": partial(c.landmarks_nystroem, s, rows)
        for s in ("covariance_eigh", "randomized")
    }
    # Multiplications for each row of a domain and each landmark.
    scores, sketch, moments = 64 + 32, 64 + 2 * 72, 64 + 1024 // 2
    table = {
        name: Case(
            f"landmarks, {title}, {rows:,} rows per domain",
            partial(c.landmarks_kcov, method, rows),
            peers,
            flops=2 * rows * 1024 * (summing + 2 * scores),
            dtype="float32",
            repeats=5,
        )
        for name, title, method, summing in (
            ("landmarks", 'KOT "mle"', "mle", sketch),
            ("landmarks-kot", "KOT", "factor", 2 * sketch),
            ("landmarks-kwc", "KWC", "KWC", 2 * moments),
        )
    }
    few, many = (partial(c.landmarks_kcov, "factor", rows, count) for count in (1024, 4096))
    table["landmarks-4096"] = Case(
        "KOT on 1,024 landmarks", few, {"KOT on 4,096": many}, repeats=2, scales=False
    )
    return table


def cases(rows: int = LANDMARK_ROWS) -> dict[str, Case]:
    table = {
        **{
            name: Case(
                'Comp vs Rec, KOT "mle"',
                partial(c.text_kcov, "mle"),
                {f"KernelPCA {solver}, n_jobs={n}": partial(c.text_kernel_pca, solver, n) for n in (1, 2)},
                repeats=7,
            )
            for name, solver in (("mle", "arpack"), ("randomized", "randomized"))
        },
        **{
            name.lower(): Case(
                f"Comp vs Rec, {name}",
                partial(c.text_kcov, name),
                {"dense eigh": partial(c.text_dense, name)},
            )
            for name in ("KWC", "KOT")
        },
        "product64": _product(64, "float64"),
        "product32": _product(64, "float32"),
        "wide64": _product(256, "float64"),
        "wide32": _product(256, "float32"),
        "exact": Case(
            "exact KernelCovariance, 20,000 rows",
            c.exact_kcov,
            {
                f"KernelPCA {solver}": partial(c.exact_kernel_pca, solver)
                for solver in ("arpack", "randomized")
            },
            repeats=5,
        ),
        **_landmark_cases(rows),
    }
    for dtype in ("float64", "float32"):
        bits = dtype[-2:]
        ours, peer = (partial(c.one_row, library, dtype) for library in ("kcov", "sklearn"))
        table[f"row{bits}"] = Case(
            f"transform of one row, {dtype}",
            ours,
            {"Nystroem, PCA": peer},
            calls=c.ONE_ROW_CALLS,
            scales=False,
        )
        ours, title = partial(c.product_kcov, 64, dtype), f"kernel_matmul, 64 features, {dtype}"
        for path in _core.vector_paths()[1:]:
            peer = {f"kcov on {path}": partial(_on_path, path, ours)}
            table[f"{path}{bits}"] = Case(title, ours, peer, scales=False)
        if importlib.util.find_spec("pykeops"):
            table[f"keops{bits}"] = Case(
                title, ours, {"PyKeOps": partial(c.product_keops, 64, dtype)}, repeats=2, scales=False
            )
    for name in ("CORAL", "linear OT", "TCA"):
        peers = {f"skada {name}": partial(c.reuters, name)}
        table[name.split()[-1].lower()] = Case(
            "Reuters, KOT", partial(c.reuters, "kcov"), peers, repeats=2, scales=False
        )
    return table


def _cost(measured: Measured, calls: int) -> str:
    if calls > 1:
        return f"{1e6 * measured.best / calls:.0f} µs"
    return f"{measured.best:.2f} s, {measured.rise / 1e6:,.0f} MB"


def _kernels() -> str:
    """A BLAS held to older instructions than kcov's would flatter every ratio."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return " and ".join(sorted({pool.get("architecture", pool["internal_api"]) for pool in pools}))


def _on_path(path: str, contender: Contender) -> c.Work:
    _core.use_vector_path(path)
    return contender()


def report(case: Case, path: str, repeats: int | None, timed: dict[str, Measured]) -> str:
    """A row of the table. A peer that is in `timed` from an earlier row is not run again."""
    contenders = {"kcov": case.ours} | {
        name: peer for name, peer in case.peers.items() if repr(peer) not in timed
    }
    if case.scales:
        # Two one-thread processes share nothing, so they show what the machine's second core adds.
        contenders["one thread"] = contenders["two processes"] = partial(case.ours, threads=1)
        contenders["kcov"] = partial(case.ours, threads=2)
    if case.flops:
        contenders["GEMM"] = partial(c.gemm, case.dtype)
    contenders = {name: partial(_on_path, path, contender) for name, contender in contenders.items()}
    results = race(
        contenders, repeats or case.repeats, case.peers.keys() & contenders, twins=["two processes"]
    )
    for name, peer in case.peers.items():
        results[name] = timed.setdefault(repr(peer), results.get(name))
    ours, name = results["kcov"], min(case.peers, key=lambda name: results[name].best)
    share = scaling = ""
    if case.flops:
        rate = 2 * c.GEMM_SIZE**3 / results["GEMM"].best
        share = f"{case.flops / ours.best / rate:.0%} of {rate / 1e9:.0f} GFLOP/s"
    if case.scales:
        one, two = results["one thread"].best, results["two processes"].best / 2
        scaling = f"{one / ours.best:.2f} x, {two / ours.best:.0%} of {one / two:.2f} x"
    ratio, kernels = f"{results[name].best / ours.best:.1f} x", f"{path}, {in_fresh_process(_kernels)}"
    costs = _cost(ours, case.calls), name, _cost(results[name], case.calls)
    return " | ".join(("", case.title, *costs, ratio, share, scaling, kernels, "")).strip()


def main() -> None:
    table = cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(table)}; all by default")
    parser.add_argument("--avx2", action="store_true", help="hold kcov, OpenBLAS and NumPy to AVX2")
    parser.add_argument("--repeats", type=int, help="in place of each case's own 2 to 7")
    parser.add_argument("--no-scaling", action="store_true", help="leave out the runs on one thread")
    parser.add_argument(
        "--peer", action="append", help="run only the peers with this text in their names, if any"
    )
    parser.add_argument("--rows", type=int, default=LANDMARK_ROWS, help="per domain, in the landmark cases")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(table):
        parser.error(f"there is no case named {', '.join(sorted(unknown))}")
    if arguments.avx2:  # read by each contender's process as it starts
        os.environ.update(
            OPENBLAS_CORETYPE="Haswell", NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR"
        )
    print("| work | kcov | fastest peer | its cost | speed-up | share of GEMM | second thread | kcov, BLAS |")
    print("|---" * 8 + "|")
    path = "avx2" if arguments.avx2 else _core.vector_paths()[0]
    table, timed = cases(arguments.rows), {}
    for case in map(table.get, arguments.names or table):
        named = {
            name: peer
            for name, peer in case.peers.items()
            if any(text in name for text in arguments.peer or ())
        }
        case = replace(case, peers=named or case.peers, scales=case.scales and not arguments.no_scaling)
        print(report(case, path, arguments.repeats, timed), flush=True)


if __name__ == "__main__":
    main()
