"""All that files and pickles of format 1 need. They keep the state as dictionaries, on one joined support."""

import sys
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from .._inputs.rows import Layout
from .._methods.alignment import AlignedDomain, Alignment
from .._operators.kernels import Batch, Kernel
from .._operators.maps import KernelMap, KernelTerm
from .._solvers.request import Setup
from . import format3

# The private modules that those pickles name, and what they take from each.
_MODULES = {
    "_aligners": "KWC KOT",
    "_classifier": "AlignedClassifier",
    "_covariance": "KernelCovariance",
    "_distances": "MMDResult mmd bures_distance wasserstein_distance",
    "_errors": "KcovWarning",
    "_fitted": "Fitted",
    "_functions": "kernel_matrix kernel_matmul",
    "_invariant": "InvariantKernel",
    "_job": "Job",
    "_kernels": "Batch Kernel",
    "_matrices": "top_eigenpairs whitening_coloring_map optimal_transport_map",
    "_products": "KernelMap",
    "_rows": "Layout Rows",
    "_saving": "load",
}
_RUNG = "source_mean", "source_map", "stretch", "weights", "intercepts"


class _OldObject(SimpleNamespace):
    """Receives the attributes of a private class of that release."""

    def __init__(self, *arguments: Any, **attributes: Any) -> None:
        super().__init__(**dict(zip(("kernel", "rows"), arguments, strict=False)), **attributes)


class _StandIn(Loader):
    def exec_module(self, module: ModuleType) -> None:
        for name in _MODULES[module.__name__.removeprefix("kcov.")].split():
            setattr(module, name, getattr(sys.modules["kcov"], name, _OldObject))


def old_module(name: str) -> ModuleSpec | None:
    """The spec of a stand-in for a module of that release, or None if it had none of that name."""
    return ModuleSpec(name, _StandIn()) if name.removeprefix("kcov.") in _MODULES else None


def from_file(header: dict[str, Any], landmarks: Any, get: Callable[[Any], Any]) -> Any:
    def read(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: get(entry) for key, entry in entries.items()}

    kernel = header["kernel"] | {"function": header["kernel"]["function"] or {"callable": None}}
    support = _OldObject(_OldObject(**read(kernel)), get(header["support"]))
    fitted = _OldObject(
        layout=_OldObject(**read(header["layout"])),
        solver=header["solver"],
        maps={name: _OldObject(support=support, **read(entries)) for name, entries in header["maps"].items()},
        numbers=header["numbers"],
        arrays=read(header["arrays"]),
        given_landmarks=None if isinstance(landmarks, int) else landmarks,
    )
    if ("source" in fitted.maps) != (header["class"] in ("KWC", "KOT")):
        raise ValueError("its maps do not match its class")
    return from_record(fitted)


def from_record(old: Any) -> Any:
    numbers, arrays, joined = old.numbers, old.arrays, old.maps["target"].support
    kernel, edge = Kernel(**vars(joined.kernel)), len(old.maps["target"].coefficients)
    first = Batch(kernel, joined.rows[:edge] if "source_shares" in arrays else joined.rows)

    def migrated(name: str) -> KernelMap:
        coefficients = old.maps[name].coefficients
        terms = [KernelTerm(first, coefficients[:edge])]
        if len(coefficients) > edge:
            terms.append(KernelTerm(Batch(kernel, joined.rows[edge:]), coefficients[edge:]))
        return KernelMap(tuple(terms), old.maps[name].offset)

    setup = Setup(Layout(**vars(old.layout)), kernel, old.solver, old.given_landmarks)
    translation = arrays.get("source_translation")
    if "classes" in arrays:
        indices = range(sum(key.endswith(".weights") for key in arrays))
        rungs = tuple(
            _OldObject(**{part: arrays[f"rung{index}.{part}"] for part in _RUNG}) for index in indices
        )
        members = (_OldObject(scoring=migrated("target"), view=None, rungs=rungs, factor=numbers["slope"]),)
        return format3.classifier(
            setup=setup,
            classes=arrays["classes"],
            source=_OldObject(members=members, bias=arrays["source_bias"]),
            target=_OldObject(members=members, bias=arrays["target_bias"]),
            adapted=bool(rungs) or translation is not None,
            target_mix=arrays["target_mix"],
            shift_pvalue=numbers["shift_pvalue"],
            shift_ratios=arrays["shift_ratios"],
            translation=translation,
        )
    domains = [AlignedDomain("target", migrated("target"), numbers["captured_target"], arrays["target_mean"])]
    if "source" in old.maps:
        whole = migrated("untruncated") if "untruncated" in old.maps else None
        shares = arrays.get("source_shares")
        domains.insert(
            0,
            AlignedDomain(
                "source", migrated("source"), numbers["captured_source"], shares, translation, whole
            ),
        )
    return Alignment(setup, tuple(domains), arrays["eigenvalues"], numbers["rho"], numbers.get("noise", 0.0))


def plain_blocks(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled `InvariantKernel`, as it writes them today."""
    job = state["_idle_job"]
    sides = {side: (state[side].data, state[side].single) for side in ("_source", "_target")}
    kept = {key: value for key, value in state.items() if key not in ("_tiles", "_dtype")}
    return kept | sides | {"_idle_job": (job.budget, job._asked_threads, job._progress)}
