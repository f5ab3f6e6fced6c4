"""Fit the slopes by which `kcov.Corrector` weighs its hypotheses: python -m bench.corrector_weights FOLDER

It writes src/kcov/_correcting/slopes.json, and prints the frozen models' accuracy with each family of sets
left out of the fit.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from kcov._columns.steps import through
from kcov._correcting import tables
from kcov._correcting.unpaired import Candidate, Unpaired
from kcov._correcting.weighing import blended
from kcov._inputs.opening import open_tables
from kcov._learning.weights import Slopes
from kcov._runtime.resources import Job

from . import suite
from .corrections import KINDS, frozen_model, labelled_sets

SLOPES = Path(__file__).parents[1] / "src/kcov/_correcting/slopes.json"
MADE_TASKS = 800
SELECTED_TASKS = 200  # of those, whose target is selected by its features
POINTS = 20  # of accuracy, that an error of one deviation in corrected rows costs where the truth is known
RIDGE = 0.01
DOUBT_LIMIT = 0.3
SHARES = dict.fromkeys(KINDS, 1.0) | {"selected": 0.3, "made": 3.0}


class Trial(NamedTuple):
    name: str
    kind: str
    candidates: list[Candidate]
    worth: np.ndarray  # of each candidate, in points of accuracy


def candidates_for(source: np.ndarray, target: np.ndarray) -> list[Candidate]:
    domains = tables.stored_by_zeros(open_tables({"source": source, "target": target}, "linear"))
    places = [np.arange(rows.count) for rows in domains]
    columns = tables.typed(list(map(tables.sample_at, domains, places)), places)
    with Job("1GB", 1) as job:
        return Unpaired(columns, 0, job).candidates()


def cost(corrected: np.ndarray, truth: np.ndarray, source: np.ndarray) -> float:
    errors = np.sqrt(((corrected - truth) ** 2).mean(axis=0)) / (source.std(axis=0) + 1e-12)
    return POINTS * float(np.sqrt(np.mean(np.minimum(errors, 2) ** 2)))


def real_tasks(folder: Path) -> Iterator[tuple[str, str, suite.Task]]:
    for path in labelled_sets(folder):
        for kind in (*KINDS, "selected"):
            yield from ((path.stem, kind, task) for task in suite.tasks(path, kind))


def real_trial(name: str, kind: str, task: suite.Task) -> Trial:
    candidates, worth = candidates_for(task.X_source, task.X_target), []
    for candidate in candidates:
        rows = through((candidate.step,), task.X_target)
        harm = cost(rows, task.X_target, task.X_source) if kind in ("unshifted", "selected") else 0
        worth.append(task.score(frozen_model(task).predict(rows)) - harm)
    return Trial(name, kind, candidates, np.array(worth))


def made_trial(seed: int) -> Trial:
    """Normal rows in one to five clumps. The population may change, and none, a few or all columns."""
    random = np.random.default_rng(seed)
    width, clumps = random.choice([1, 2, 3, 5, 8, 12, 20, 40]), random.choice([1, 1, 2, 3, 5])
    mixing = np.eye(width) + random.choice([0, 0, 1, 3]) * random.normal(size=(width, width)) / np.sqrt(width)
    centres = random.normal(size=(clumps, width)) * random.uniform(4, 10) / np.sqrt(width)
    mix = random.dirichlet(np.ones(clumps)) if random.random() < 0.6 else None
    source, truth = (
        (centres[random.choice(clumps, count, p=own)] + random.normal(size=(count, width))) @ mixing
        for count, own in ((random.choice([150, 400, 1000]), None), (random.choice([60, 300, 1000]), mix))
    )
    shares = [0, 0, 0.01, 0.25, 1] if clumps > 1 and mix is not None else [0.01, 0.25, 1]
    if seed >= MADE_TASKS - SELECTED_TASKS:
        leaning = truth @ random.normal(size=width)
        leaning = (leaning - leaning.mean()) / leaning.std() + random.normal(
            size=len(truth)
        ) * random.random()
        truth, shares = truth[leaning > np.quantile(leaning, random.uniform(0.3, 0.7))], [0, 0, 0, 0.01, 1]
    moved = random.permutation(width) < width * random.choice(shares)
    gain = np.exp(random.choice([0, 0.4, 2]) * random.normal(size=width))
    offset = random.choice([0.7, 1.5, 4]) * random.normal(size=random.choice([1, width])) * source.std(axis=0)
    target = np.where(moved, truth * gain + offset, truth)
    candidates = candidates_for(source, target)
    worth = [-cost(through((own.step,), target), truth, source) for own in candidates]
    return Trial("made", "made", candidates, np.array(worth))


def fitted(trials: list[Trial], ridge: float = RIDGE) -> Slopes:
    """The answer's slopes give the best expected worth, and plausibility's the odds of being the best."""
    counts, sets = Counter((own.name, own.kind) for own in trials), Counter[str]()
    sets.update(kind for _, kind in counts)
    trials = [own for own in trials if len(own.candidates) > 1]
    shares = np.array([SHARES[own.kind] / counts[own.name, own.kind] / sets[own.kind] for own in trials])[
        :, None
    ]
    seen = defaultdict(list)
    for name, value in (
        item for own in trials for candidate in own.candidates for item in candidate.figures.items()
    ):
        seen[name].append(value)
    ranges = {
        name: np.quantile(values, [0.01, 0.99]).round(3).tolist() for name, values in sorted(seen.items())
    }
    scales = np.array([np.clip(seen[name], *ends).std() or 1 for name, ends in ranges.items()])
    worth = np.full((len(trials), max(len(own.worth) for own in trials)), -np.inf)
    figures = np.zeros((*worth.shape, len(ranges)))
    for place, own in enumerate(trials):
        worth[place, : len(own.worth)] = own.worth - own.worth.max()
        figures[place, : len(own.worth)] = [
            [
                min(max(one.figures[name], low), high) if name in one.figures else 0
                for name, (low, high) in ranges.items()
            ]
            for one in own.candidates
        ]
    figures /= scales
    absent, best, regret = (
        np.where(np.isinf(worth), -1e3, 0),
        softmax(worth / 2, axis=1),
        np.where(np.isinf(worth), 0, -worth),
    )

    def loss(slopes: np.ndarray, of_answer: bool) -> tuple[float, np.ndarray]:
        weights = softmax(figures @ slopes + absent, axis=1)
        each = weights * regret if of_answer else -best * np.log(weights + 1e-300)
        pull = each - weights * each.sum(axis=1, keepdims=True) if of_answer else weights - best
        gradient = np.tensordot(shares * pull, figures, 2) + 2 * ridge * slopes
        return (shares * each).sum() + ridge * slopes @ slopes, gradient

    plausibility = minimize(loss, np.zeros(len(ranges)), False, jac=True, method="L-BFGS-B").x
    answer = minimize(loss, plausibility, True, jac=True, method="L-BFGS-B").x
    named = (
        dict(zip(ranges, (own / scales).round(4).tolist(), strict=True)) for own in (answer, plausibility)
    )
    return Slopes(*named, {}, ranges, DOUBT_LIMIT, f"{counts.total()} tasks")


def held_out(folder: Path, trials: list[Trial]) -> str:
    """The accuracy on each kind of task, under slopes fitted without the set's family."""
    families = {suite.family(own.name) for own in trials} - {"made"}
    slopes = {
        family: fitted([own for own in trials if suite.family(own.name) != family]) for family in families
    }
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for (name, kind, task), trial in zip(real_tasks(folder), trials, strict=False):
        weights = slopes[suite.family(name)].weigh([own.figures for own in trial.candidates])[0]
        step = blended([own.step for own in trial.candidates], weights, np.arange(task.X_target.shape[1]))
        scores[kind][name].append(task.score(frozen_model(task).predict(through((step,), task.X_target))))
    return ", ".join(
        f"{kind} {np.mean(list(map(np.mean, own.values()))):.1f}" for kind, own in scores.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the data sets that docs/results.md describes")
    folder = parser.parse_args().folder
    trials = [real_trial(*own) for own in real_tasks(folder)] + list(map(made_trial, range(MADE_TASKS)))
    SLOPES.write_text(json.dumps(fitted(trials)._asdict(), indent=1) + "\n")
    print(held_out(folder, trials))


if __name__ == "__main__":
    main()
