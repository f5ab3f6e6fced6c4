"""What models of format 1 need. Their pickles name modules that have moved."""

import sys
from importlib import import_module

_MOVED = {
    "aligners": "_api.aligners", "classifier": "_api.classifier", "covariance": "_api.covariance",
    "distances": "_api.distances", "functions": "_api.kernel_functions", "invariant": "_api.invariant",
    "fitted": "_methods.fitted", "job": "_runtime.resources", "kernels": "_operators.kernels",
    "products": "_operators.products",
}  # fmt: skip


def restore_old_names() -> None:
    for old, new in _MOVED.items():
        sys.modules[f"kcov._{old}"] = import_module(f"kcov.{new}")
    rows = import_module("kcov._rows.rows")
    vars(sys.modules["kcov._rows"]).update(Layout=rows.Layout, Rows=rows.Rows)
