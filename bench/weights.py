"""Fit the slopes by which the learners weigh their hypotheses and give their trust.

It prints them for src/kcov/_adapting/slopes.py. With a folder of data sets, it first rewrites the table.
"""

import argparse
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from kcov._adapting.slopes import PRIORS, SLOPES, NumberEvidence, NumberTrust

from . import evidence, suite

TABLE = Path(__file__).with_name("evidence.csv.gz")
# How often users are assumed to meet each kind of task. Within a kind, every set weighs the same.
KINDS = {
    "natural": 8,
    "unshifted": 2,
    "recalibrated": 2,
    "selected": 2,
    "skewed": 1.5,
    "small": 1,
    "subset": 0.7,
}
KINDS |= {"regression": 2, "regression-recalibrated": 1, "regression-selected": 1, "made": 2}
_RIDGE = 2e-4  # on the slopes of standardised figures


def _blend_slopes(kind: Any, rows: pd.DataFrame, shares: np.ndarray) -> np.ndarray:
    """The slopes whose blend has the least Brier score, or for numbers the least log of the squared error."""
    groups, free = rows.groupby(["set", "task"], sort=False), ~np.isin(kind._fields, PRIORS)
    place, count = (groups.ngroup(), groups.cumcount()), groups.size().max()
    figures, products = np.zeros((groups.ngroups, count, len(free))), np.zeros((groups.ngroups, count, count))
    figures[place], products[place] = (
        rows[list(kind._fields)],
        rows[[f"e{j}" for j in range(count)]].fillna(0),
    )
    leads = np.full((groups.ngroups, count), -np.inf)
    leads[place] = (figures @ np.where(free, 0, kind()))[place]
    scales = (rows[list(kind._fields)] - groups[list(kind._fields)].transform("mean")).std().to_numpy()[free]
    figures = figures[..., free] / scales

    def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(figures @ slopes + leads, axis=1)
        images = np.einsum("tij,tj->ti", products, weights)
        squares = (weights * images).sum(axis=1) + 1e-3
        values, rates = (np.log(squares), 1 / squares) if kind is NumberEvidence else (squares, 1)
        gradient = 2 * weights * (images + 1e-3 - squares[:, None]) * (shares * rates)[:, None]
        gradient = np.einsum("th,thf->f", gradient, figures)
        return shares @ values + _RIDGE * slopes @ slopes, gradient + 2 * _RIDGE * slopes

    slopes = np.array(kind())
    slopes[free] = minimize(loss, np.zeros(free.sum()), jac=True, method="L-BFGS-B").x / scales
    return slopes


def _trust_slopes(kind: Any, rows: pd.DataFrame, shares: np.ndarray) -> np.ndarray:
    """The slopes whose trust is nearest to the score, in the mean."""
    figures, (error, vouched, score) = (
        rows[list(kind._fields)].to_numpy(),
        rows[["error", "vouched", "score"]].to_numpy().T,
    )

    def loss(slopes: np.ndarray) -> float:
        return shares @ np.hypot((1 - error * np.exp(figures @ slopes)).clip(0) * vouched - score, 0.01)

    return minimize(loss, np.zeros(len(kind._fields))).x


@cache
def _table() -> pd.DataFrame:
    table = pd.read_csv(TABLE)
    return table.assign(family=table["set"].map(suite.family))


def fitted(without: str = "") -> dict[type, Any]:
    """Each record of slopes, fitted without one family of sets."""
    found = {}
    for kind in (kind for kind in SLOPES if set(kind._fields) - set(PRIORS)):
        rows = _table()[(_table()["figures"] == kind.__name__) & (_table()["family"] != without)]
        tasks = rows.drop_duplicates(["set", "task"])
        shares = (tasks["kind"].map(KINDS) / tasks["tasks"]).to_numpy()
        fit = _trust_slopes if kind is NumberTrust else _blend_slopes
        found[kind] = kind(*fit(kind, rows, shares / shares.sum()).round(2).tolist())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="of the data sets that docs/results.md describes")
    if folder := parser.parse_args().folder:
        compression = {"method": "gzip", "mtime": 0}
        evidence.recorded(Path(folder)).to_csv(
            TABLE, index=False, float_format="%.4g", compression=compression
        )
    print(*fitted().values(), sep="\n")


if __name__ == "__main__":
    main()
