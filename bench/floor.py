"""The floor on awkward tables with no shift: `python -m bench.floor --draws 500`.

Nothing may raise, each learner must keep up with a one-hot linear model, and `compare` and `Corrector` must
seldom find anything. `tests/test_floor.py` runs a few small draws.
"""

import argparse
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr
from sklearn.linear_model import LogisticRegression, RidgeCV

import kcov

ALLOWED = 0.03  # of accuracy or R², behind the linear model
_SURE = 3  # standard errors

Random = np.random.Generator


def _levels(normal: np.ndarray, random: Random) -> np.ndarray:
    """Level numbers, with 2 to 500 levels that are even or follow Zipf's law."""
    shares = np.arange(1, round(2 * 250 ** random.random() ** 2) + 1) ** -random.choice([0.0, 1.0, 2.0])
    return random.permutation(len(shares))[np.searchsorted(shares.cumsum() / shares.sum(), ndtr(normal))]


# From a standard normal column to one of each kind.
KINDS: dict[str, Callable[[np.ndarray, Random], np.ndarray]] = {
    "measured": lambda x, r: (x + r.choice([0, 7, 100])) * 10 ** r.uniform(-3, 4),
    "rounded": lambda x, r: np.round(70 + 10 * x, r.integers(-1, 2)),
    "skewed": lambda x, r: np.exp(3 + r.uniform(0.5, 2.5) * x),
    "zeros": lambda x, r: np.maximum(x - r.uniform(-0.5, 2), 0) ** 2 * 25,
    "count": lambda x, r: np.minimum(np.floor(np.log(ndtr(-x)) / np.log(0.65)), r.choice([2, 4, 12, 99])),
    "scale": lambda x, r: np.clip(np.round(3 + x), 1, 5),
    "flag": lambda x, r: 1.0 * (x > r.uniform(0, 2.7)),
    "constant": lambda x, r: np.full(len(x), 0.1),
    "postcode": lambda x, r: 10001.0 + _levels(x, r),
    "text": lambda x, r: np.char.add("level ", _levels(x, r).astype(str)).astype(object),
}
_COARSE = ["count", "scale", "flag"]
IDS: dict[str, Callable[[int, int, Random], np.ndarray]] = {
    "id counter": lambda n, m, r: 1000 + np.arange(n + m),
    "id shuffled": lambda n, m, r: np.append(r.permutation(n), n + r.permutation(m)),
    "id scattered": lambda n, m, r: r.choice(10**8, n + m, replace=False),
    "id text": lambda n, m, r: np.char.add("row ", np.arange(n + m).astype(str)).astype(object),
}


class Draw(NamedTuple):
    """Two tables of one population, with a class and a number for each row."""

    source: pd.DataFrame
    target: pd.DataFrame
    classes: list[np.ndarray]  # of the source and of the target
    numbers: list[np.ndarray]
    originals: np.ndarray  # for each target row, the row that it is a copy of
    traits: list[str]


def _columns(count: int, random: Random) -> tuple[pd.DataFrame, np.ndarray]:
    """A table of correlated columns of mixed kinds, and each cell's effect on an outcome, (rows, columns)."""
    width = round(2 * 15 ** random.random())
    kinds = random.choice(_COARSE if random.random() < 0.2 else list(KINDS), width)
    kinds[0] = "scale" if kinds[0] in ("constant", "flag", "text") else kinds[0]  # something must vary
    loadings = random.normal(size=(2, width)) * random.uniform(0, 1.2)
    normal = random.normal(size=(count, 2)) @ loadings + random.normal(size=(count, width))
    normal /= np.sqrt(1 + (loadings**2).sum(axis=0))
    table, effects = {}, np.zeros((count, width))
    for index, kind in enumerate(kinds):
        cells = KINDS[kind](normal[:, index], random)
        levels = np.unique(cells, return_inverse=True)[1]
        if kind in ("text", "postcode"):
            effects[:, index] = random.normal(size=count + 1)[levels]
        elif levels.any():
            effect = cells if random.random() < 0.5 else normal[:, index]
            effects[:, index] = (effect - effect.mean()) / effect.std()
        if kind != "text" and random.random() < 0.1:
            cells[random.random(count) < 10 ** random.uniform(-2.7, -0.7)] = random.choice(
                [-999, -1, 0, 9999]
            )
        if random.random() < 0.15:
            cells[random.random(count) < random.choice([0.01, 0.1, 0.4, 0.95 if index else 0.4])] = np.nan
        table[f"{kind} {index}"] = cells
    return pd.DataFrame(table), effects


def awkward_tables(seed: int, most_rows: int = 10_000) -> Draw:
    """A draw with no shift. Each table has from 50 to `most_rows` rows, evenly on a logarithmic scale."""
    random = np.random.default_rng(seed)
    n, m = np.rint(50 * (most_rows / 50) ** random.random(2)).astype(int)
    (table, effects), traits = _columns(n + m, random), []
    count = random.integers(2, 6)
    slopes = random.normal(size=(table.shape[1], count)) * (random.random((table.shape[1], 1)) < 0.6)
    signal = effects @ slopes
    signal *= random.choice([0.3, 1, 3]) / (signal.std() or 1)
    prior = np.log(random.dirichlet(np.full(count, 4.0))) - 4 * (np.arange(count) == 2) * random.random()
    classes = (signal + prior + random.gumbel(size=signal.shape)).argmax(axis=1)
    classes[:2] = 0, 1
    numbers = 50 + signal[:, 0] + random.normal(size=n + m)

    sides = [np.arange(n), np.arange(n, n + m)]
    if random.random() < 0.3:
        traits.append("repeated rows")
        pools = [np.arange(n + m)] * 2 if random.random() < 0.5 else sides
        kept = random.uniform(0.3, 0.9)
        pools = [pool[: round(kept * len(pool))] for pool in pools]
        sides = [random.choice(pool, len(side)) for pool, side in zip(pools, sides, strict=True)]
        sides[0][:2] = 0, 1
    if random.random() < 0.3:
        name = random.choice([*table.columns, "class", "number"])
        traits.append(f"sorted by {name}")
        key = table.assign(**{"class": classes, "number": numbers})[name].rank(method="min").to_numpy()
        sides = [side[np.argsort(key[side], kind="stable")] for side in sides]
    table = table.iloc[np.concatenate(sides)].reset_index(drop=True)
    for name, make in IDS.items():
        if random.random() < 0.1:
            table[name] = make(n, m, random)
    source, target = table[:n], table[n:]
    if random.random() < 0.1:
        traits.append("float32 target")
        target = target.astype(dict.fromkeys(target.select_dtypes(float), np.float32))
    return Draw(source, target, *([y[side] for side in sides] for y in (classes, numbers)), sides[1], traits)


def one_hot(draw: Draw) -> list[np.ndarray]:
    """Both tables for a linear model: without ids, standardised, with indicators of levels and of gaps."""
    table = pd.concat([draw.source, draw.target]).drop(columns=list(IDS), errors="ignore")
    numbers, count = table.select_dtypes("number").astype(float), len(draw.source)
    deviations = numbers[:count].std().where(lambda deviation: deviation > 1e-9)
    parts = [((numbers - numbers[:count].mean()) / deviations).fillna(0), numbers.isna()]
    parts += [pd.get_dummies(table[name], dummy_na=True) for name in table if name not in numbers]
    return np.split(np.hstack([part.to_numpy(float) for part in parts]), [count])


def _shortfall(gaps: np.ndarray, originals: np.ndarray) -> float:
    """The mean of each row's loss beyond the linear model's, less its sampling noise."""
    sums = np.bincount(originals, gaps - gaps.mean())
    return float(gaps.mean() - _SURE * np.linalg.norm(sums) / len(gaps))


def classifier_shortfall(draw: Draw) -> float:
    (source, target), (y, truth) = one_hot(draw), draw.classes
    linear = LogisticRegression(max_iter=300).fit(source, y).predict(target)
    ours = kcov.AlignedClassifier(n_threads=1).fit(draw.source, y, draw.target).predict(draw.target)
    return _shortfall(1.0 * (linear == truth) - (ours == truth), draw.originals)


def regressor_shortfall(draw: Draw) -> float:
    (source, target), (y, truth) = one_hot(draw), draw.numbers
    linear = RidgeCV(np.logspace(-2, 4, 7)).fit(source, y).predict(target)
    ours = kcov.AlignedRegressor(n_threads=1).fit(draw.source, y, draw.target).predict(draw.target)
    return _shortfall(((ours - truth) ** 2 - (linear - truth) ** 2) / truth.var(), draw.originals)


def listed_columns(draw: Draw) -> list[str]:
    return kcov.compare(draw.source, draw.target, n_threads=1).moved


def corrected_columns(draw: Draw) -> list[str]:
    corrected = kcov.Corrector(n_threads=1).fit(draw.source, draw.target).transform(draw.target)
    return [name for name in corrected if not corrected[name].equals(draw.target[name])]


CHECKS: dict[str, Callable[[Draw], Any]] = {
    "classifier": classifier_shortfall,
    "regressor": regressor_shortfall,
    "compare": listed_columns,
    "Corrector": corrected_columns,
}


def miss(check: str, draw: Draw) -> Any:
    """The shortfall if it is more than allowed, or the columns that were listed or changed, or else None."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        warnings.simplefilter("error", RuntimeWarning)
        found = CHECKS[check](draw)
    return (found or None) if isinstance(found, list) else None if found <= ALLOWED else round(found, 3)


def summary(seeds: Sequence[int], checks: Sequence[str]) -> str:
    """A table of the misses and errors of each check. Each is printed as it is found."""
    counts = {check: [0, 0] for check in checks}
    for seed in seeds:
        draw = awkward_tables(seed)
        for check in checks:
            try:
                found = miss(check, draw)
            except Exception as error:  # it is counted, and the other draws go on
                found = error
            if found is not None:
                counts[check][isinstance(found, Exception)] += 1
                print(seed, check, repr(found), draw.source.shape, len(draw.target), draw.traits, flush=True)
    rows = [f"| {check} | {len(seeds)} | {missed} | {raised} |" for check, (missed, raised) in counts.items()]
    return "\n".join(["| check | draws | missed | raised |", "|---|---|---|---|", *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--seeds", type=int, nargs="+", help="these draws alone")
    parser.add_argument("--checks", nargs="+", choices=list(CHECKS), default=list(CHECKS))
    arguments = parser.parse_args()
    print(summary(arguments.seeds or range(arguments.draws), arguments.checks))


if __name__ == "__main__":
    main()
