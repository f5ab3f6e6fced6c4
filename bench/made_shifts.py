"""Shifts made on real and on generated rows, so that the weights' fit meets many more kinds of task.

Each task comes with whether its columns need correcting, or None where that is not known.
"""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from sklearn.preprocessing import normalize

from . import suite
from .suite import Task

Made = tuple[Task, bool | None]
_DRIFTS = ("uniform", "uniform", "offset", "columns", "one column", "mixed")


def _log_uniform(random: Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _drifted(X: np.ndarray, like: np.ndarray, how: str, random: Generator) -> np.ndarray:
    """The rows as another instrument would measure them. Yes-or-no columns keep their values."""
    width, mean, deviations = X.shape[1], like.mean(axis=0), like.std(axis=0)
    if how == "uniform":
        moved = X * random.uniform(0.7, 1.4) + random.choice([-3, -2, -1, -0.5, 0.5, 1, 2, 3]) * deviations
    elif how == "offset":
        moved = X + deviations * random.normal(size=width) * _log_uniform(random, 0.3, 10)
    elif how == "columns":
        moved = suite.recalibrated(
            Task(like, like, X, X, False, False), random.choice([1, 0.2]), random
        ).X_target
    elif how == "one column":
        moved, column = X.copy(), random.integers(width)
        moved[:, column] *= random.choice([1, 1, 0.1, 10, 60])
        moved[:, column] += deviations[column] * random.choice([-1, 1]) * _log_uniform(random, 0.6, 30)
    else:
        Z = (X - mean) / np.where(deviations > 0, deviations, 1)
        mixing = random.normal(size=(width, width)) * random.uniform(0.2, 0.9) / np.sqrt(width)
        moved = (Z + Z @ mixing + 0.4 * random.normal(size=width)) * deviations + mean
    return np.where([len(np.unique(column)) > 2 for column in like.T], moved, X)


def _thinned(task: Task, random: Generator) -> Task:
    """Sometimes with another class mix, and sometimes with few rows."""
    mix = "natural" if task.regression else random.choice(["natural"] * 3 + ["subset", "skewed"])
    task = next(suite.varied(task, mix, random), task)
    count = int(_log_uniform(random, 4, 70)) if random.random() < 0.3 else None
    return task.keeping(random.permutation(len(task.y_target))[:count])


def _in_sources(task: Task, how: str, random: Generator) -> Task:
    """Its source as three, which differ from each other as the target does from them."""
    X, groups = task.X_source.copy(), random.integers(3, size=len(task.y_source))
    if how == "selected":
        lean = X @ (random.normal(size=X.shape[1]) / (X.std(axis=0) + 1e-12))
        groups = np.digitize(
            lean / (lean.std() + 1e-12) + 0.7 * random.normal(size=len(X)),
            [-0.5, 0.5] + lean.mean() / (lean.std() + 1e-12),
        )
    for group in range(1, 3) if how in _DRIFTS else ():
        X[groups == group] = _drifted(X[groups == group], task.X_source, how, random)
    return replace(task, X_source=X, source_groups=groups)


def _varied(task: Task, random: Generator) -> Made:
    """Two halves of one domain, under a shift of some kind or none."""
    how = random.choice(["none", "none", "selected", "selected", *_DRIFTS])
    if random.random() < 0.2:
        flags, cuts = random.random(task.X_source.shape[1]) < 0.3, np.median(task.X_source, axis=0)
        task = replace(
            task,
            **{
                side: np.where(flags, getattr(task, side) > cuts, getattr(task, side))
                for side in ("X_source", "X_target")
            },
        )
    if how == "selected":
        options = list(suite.selected(task, random)) or [task]
        task = options[random.integers(len(options))]
    else:
        moved = task.X_target if how == "none" else _drifted(task.X_target, task.X_source, how, random)
        task = _thinned(replace(task, X_target=moved), random)
    if how == "selected" and random.random() < 0.3:  # and one column that no population could explain
        far = np.eye(task.X_target.shape[1])[random.integers(task.X_target.shape[1])] * task.X_source.std(
            axis=0
        )
        task, how = replace(task, X_target=task.X_target + far * _log_uniform(random, 3, 10)), "one column"
    if random.random() < 0.15:
        task = _in_sources(task, random.choice([how, how, "none"]), random)
    classes = np.unique(task.y_source)
    if not task.regression and task.source_groups is None and len(classes) > 3 and random.random() < 0.15:
        known = np.isin(task.y_source, random.permutation(classes)[: random.integers(2, len(classes))])
        return replace(task, X_source=task.X_source[known], y_source=task.y_source[known]), None
    return task, how in _DRIFTS


def on_real_rows(path: Path, regression: bool) -> Iterator[Made]:
    """Small tasks on a set's rows and columns. Numbers are cut into classes, or a column is the number."""
    file, random = np.load(path), np.random.default_rng([zlib.crc32(path.stem.encode()), regression])
    X, y, numbers = file["X"].astype(float), file["y"], bool(file["regression"])
    domains = [np.flatnonzero(file["domain"] == name) for name in np.unique(file["domain"])]
    for turn in range(0 if file["counts"] else 8 if regression and not numbers else 27):
        columns, answers = random.permutation(X.shape[1])[: int(_log_uniform(random, 4, 100))], y
        if regression and not numbers:
            answers, columns = X[:, columns[0]], columns[1:]
        elif numbers and not regression:
            answers = np.searchsorted(
                np.quantile(y, np.sort(random.uniform(0.1, 0.9, random.integers(1, 3)))), y
            )
        first, second = (random.permutation(domains[place]) for place in random.permutation(len(domains))[:2])
        if not regression:
            kept = random.permutation(np.unique(answers[first]))[: random.integers(2, 11)]
            first, second = (rows[np.isin(answers[rows], kept)] for rows in (first, second))
        natural, count = turn % 3 == 0 and (numbers or not regression), random.integers(75, 300)
        source, target = (
            (first[:count], second[:count]) if natural else (first[::2][:count], first[1::2][:count])
        )
        task = Task(
            X[np.ix_(source, columns)],
            answers[source],
            X[np.ix_(target, columns)],
            answers[target],
            regression,
            False,
        )
        if min(len(source), len(target)) >= 30 and len(np.unique(task.y_source)) > (8 if regression else 1):
            yield (_thinned(task, random), None) if natural else _varied(task, random)


def generated(seed: int, regression: bool) -> Iterator[Made]:
    """Normal rows with clusters or a rule. Some tasks come in pairs: the same rows, and two truths."""
    random = np.random.default_rng([seed, regression])
    for turn in range(70):
        width, count = int(_log_uniform(random, 2, 40)), int(_log_uniform(random, 50, 450))
        Z, mixing = random.normal(size=(2 * count, width)), np.eye(width)
        if random.random() < 0.5:
            mixing = random.normal(size=(width, width)) * random.uniform(0.5, 1) ** np.arange(width)[:, None]
        rule = random.normal(size=width) * (np.arange(width) < random.choice([1, 2, width]))
        rule /= np.linalg.norm(rule)
        noise, bend, cut = (
            random.choice([0.02, 0.3]) * random.normal(size=2 * count),
            random.choice([0, 0.5]),
            random.normal(0, 0.5),
        )

        def answers(Z: np.ndarray) -> np.ndarray:
            values = Z @ rule + noise  # noqa: B023
            return values + bend * np.sin(2 * Z[:, 1]) if regression else values > cut  # noqa: B023

        def task(Z: np.ndarray, y: np.ndarray) -> Task:
            X = Z @ mixing  # noqa: B023
            return Task(X[:count], y[:count], X[count:], y[count:], regression, False)  # noqa: B023

        if turn % 4 == 0:
            direction = rule if random.random() < 0.5 else random.normal(size=width) / np.sqrt(width)
            moved = Z + np.outer(np.arange(2 * count) >= count, direction) * _log_uniform(
                random, 0.4, 8 if regression else 1.6
            )
            yield task(moved, answers(moved)), False
            yield task(moved, answers(Z)), True
        elif (
            regression and turn % 8 == 2
        ):  # further than any population goes: all columns, or one beside a real move
            Z[count:] += 0.4 * random.random() * rule * (one := random.random() < 0.5)
            whole, moved = (
                task(Z, answers(Z)),
                np.eye(width)[random.integers(width)] if one else random.normal(size=width),
            )
            far = moved * whole.X_source.std(axis=0) * _log_uniform(random, 3 if one else 15, 1000)
            yield replace(whole, X_target=whole.X_target + far), True
        elif regression or turn % 8 == 1:
            yield _varied(task(Z, answers(Z)), random)
        else:
            classes = random.integers(2, 7)
            y = random.choice(
                classes, 2 * count, p=random.dirichlet(np.full(classes, random.choice([1.5, 20, 20])))
            )
            means = random.normal(size=(classes, width))
            means = means if random.random() < 0.6 else np.outer(0.7 * np.arange(classes), means[0])
            if classes > 4 and random.random() < 0.3:  # a target of other classes, or of some others
                y = np.append(
                    y[:count] % (classes - 2),
                    y[count:] % 2 + classes - 2 if random.random() < 0.5 else y[count:],
                )
                yield task(Z + means[y] * random.uniform(4, 9) / np.sqrt(width), y), None
            elif len(np.unique(y[:count])) > 1:
                yield _varied(task(Z + means[y] * random.uniform(2, 7) / np.sqrt(width), y), random)


def along_the_classes() -> Iterator[Made]:
    """The hardest case to read: an offset along the line between two classes, or else a new mix of them."""
    random = np.random.default_rng(0)
    for turn in range(150):
        width, count, classes = (
            int(_log_uniform(random, 2, 20)),
            int(_log_uniform(random, 60, 400)),
            random.integers(2, 4),
        )
        step = random.normal(size=width)
        step *= random.uniform(2, 5) / np.linalg.norm(step)
        y = random.integers(classes, size=2 * count)
        X = random.normal(size=(2 * count, width)) + np.outer(y, step)
        task = Task(X[:count], y[:count], X[count:], y[count:], False, False)
        if turn % 3:
            offset = step * random.choice([-1, 1]) * _log_uniform(random, 0.2, 2)
            yield replace(task, X_target=task.X_target + offset), True
        else:
            yield from (
                (own, False) for own in suite.varied(task, random.choice(["subset", "skewed"]), random)
            )


def across_the_classes() -> Iterator[Made]:
    """Classes in a row, as grades are. The target lacks some at one end, and has drifted across the row."""
    random = np.random.default_rng(1)
    for _ in range(60):
        width, count, classes = random.integers(3, 10), random.integers(100, 400), random.integers(3, 6)
        step, offset = (
            np.linalg.qr(random.normal(size=(width, 2)))[0].T * random.uniform((2, 0.7), (4, 3))[:, None]
        )
        y, truth = (random.integers(own, size=count) for own in (classes, random.integers(2, classes)))
        Xs, Xt = (random.normal(size=(count, width)) + np.outer(own, step) for own in (y, truth))
        yield Task(Xs, y, Xt + offset, truth, False, False), None


def one_column_off() -> Iterator[Made]:
    """Every column tells the classes apart, and one has an offset, which no mix of them explains."""
    random = np.random.default_rng(7)
    for _ in range(60):
        width, count, classes = random.integers(3, 9), random.integers(150, 400), random.integers(2, 4)
        y, step = random.integers(classes, size=2 * count), random.uniform(2, 4, width) / np.sqrt(width)
        X = random.normal(size=(2 * count, width)) + np.outer(y, step)
        X[count:, 0] += random.choice([-1, 1]) * random.uniform(0.8, 3)
        yield Task(X[:count], y[:count], X[count:], y[count:], False, False), True


def few_rows_of_uneven_classes() -> Iterator[Made]:
    """Classes of unlike spread at uneven steps, with so few rows that the mixes differ by chance."""
    random = np.random.default_rng(2)
    for turn in range(200):
        width, count, classes = random.integers(3, 8), random.integers(50, 150), random.integers(2, 5)
        places, spreads = random.uniform(2, 8, classes).cumsum(), random.uniform(0.4, 1.3, classes)
        y, direction = random.integers(classes, size=2 * count), random.normal(size=width) / np.sqrt(width)
        X = random.normal(size=(2 * count, width)) * spreads[y, None] + np.outer(places[y], direction)
        task = Task(X[:count], y[:count], X[count:], y[count:], False, False)
        if turn % 4:
            offset = X.std(axis=0) * random.uniform(0.3, 0.9) * np.sign(direction * random.normal())
            yield replace(task, X_target=task.X_target + offset), True
        else:
            yield from ((own, False) for own in suite.varied(task, "skewed", random))


def grades_with_an_offset() -> Iterator[Made]:
    """Three or four clear classes in a row, a few dozen rows each, and an offset along that row.

    The mixes differ by chance, so the source's fits badly, and a far other one may fit by accident.
    """
    random = np.random.default_rng(8)
    for _ in range(400):
        width, classes = random.integers(3, 8), random.integers(3, 5)
        count, places = classes * random.integers(15, 40), random.uniform(2.5, 10, classes).cumsum()
        mixes, direction = (
            random.dirichlet(np.full(classes, 30), 2),
            random.normal(size=width) / np.sqrt(width),
        )
        y = np.concatenate([random.choice(classes, count, p=mix) for mix in mixes])
        X = random.normal(size=(2 * count, width)) * random.uniform(0.4, 1.2, (classes, 1))[y]
        X += np.outer(places[y], direction)
        offset = X.std(axis=0) * random.uniform(0.3, 0.8) * np.sign(direction * random.normal())
        yield Task(X[:count], y[:count], X[count:] + offset, y[count:], False, False), True


def overlapping_classes() -> Iterator[Made]:
    """Two classes that the rows hardly tell apart, in two populations that follow the same rule.

    A small move of the scores then passes for a large change of the mix. Flags show who was measured.
    """
    random = np.random.default_rng(3)
    for _ in range(70):
        width, count = random.integers(8, 24), random.integers(400, 750)
        moved = np.repeat([0, 1], count)[:, None] * random.normal(size=width) * (random.random(width) < 0.4)
        slopes = random.normal(size=width) / np.sqrt(width)
        X = random.normal(size=(2 * count, width)) + 0.5 * moved
        X[count:] += random.choice([-1, 1]) * random.uniform(0.1, 0.5) * slopes
        odds = random.uniform(0.4, 1) * X @ slopes + random.uniform(-0.7, 0)
        y = (random.logistic(size=2 * count) < odds).astype(int)
        X[:, : width // 2] = X[:, : width // 2] > random.uniform(0, 1, width // 2)
        yield Task(X[:count], y[:count], X[count:], y[count:], False, False), False


def handfuls() -> Iterator[Made]:
    """Targets of 2 to 10 rows, whose moments are mostly noise. A quarter have drifted, and plainly so."""
    random = np.random.default_rng(4)
    for turn in range(400):
        width, count, classes = random.integers(2, 10), random.integers(80, 200), random.integers(2, 4)
        y = random.integers(classes, size=count + int(_log_uniform(random, 2, 11)))
        X = random.normal(size=(len(y), width)) + 3 * random.normal(size=(classes, width))[y] / np.sqrt(width)
        offset = 4 * random.normal(size=width) * (drifted := turn % 4 == 0)
        yield Task(X[:count], y[:count], X[count:] + offset, y[count:], False, False), drifted


def _documents(topics: np.ndarray, length: float, random: Generator) -> np.ndarray:
    """The logs of counts that are drawn from each row's word frequencies."""
    return np.log1p(random.poisson(topics * random.lognormal(np.log(length), 0.5, (len(topics), 1))))


def new_topics(seed: int) -> Iterator[Made]:
    """Text whose classes are made of topics. The target's are mostly other ones, as in another corpus."""
    random = np.random.default_rng([5, seed])
    for turn in range(24):
        width, count, classes = 1500, random.integers(300, 600), random.choice([2, 2, 2, 3, 4])
        common = 1 / (20 + np.arange(width))

        def vocabulary(size: int, sparsity: float) -> np.ndarray:
            words = common**0.5 * random.gamma(sparsity, size=(size, 1500))  # noqa: B023
            return words / words.sum(axis=1, keepdims=True)

        topics = random.integers(1, 4)  # of each class in each domain
        y, moved = random.integers(classes, size=2 * count), np.arange(2 * count) >= count
        moved &= random.random(2 * count) < (0 if turn % 6 == 0 else random.choice([0.7, 1, 1]))
        topic = (y * 2 + moved) * topics + random.integers(topics, size=2 * count)
        # A class's words lean to one of its topics or another, and a writer's style cuts across them all.
        own = (
            vocabulary(classes, 0.1)[y]
            * random.gamma(random.choice([0.7, 3]), size=(topic.max() + 1, width))[topic]
        )
        parts = (
            own,
            vocabulary(topic.max() + 1, 0.03)[topic],
            vocabulary(8, 0.1)[random.integers(8, size=2 * count)],
        )
        sizes = random.uniform([0.04, 0.05, 0.02], [0.2, 0.3, 0.2]) * random.gamma(2, 0.5, (2 * count, 3))
        words = common / common.sum() + sum(
            size[:, None] * part / part.sum(axis=1, keepdims=True)
            for size, part in zip(sizes.T, parts, strict=True)
        )
        X = _documents(words, random.uniform(40, 90), random)
        X = normalize(X * np.log(2 * count / (1 + (X > 0).sum(axis=0))))
        task = Task(X[:count], y[:count], X[count:], y[count:], False, True)
        yield from ((own, None) for own in suite.varied(task, ("natural", "skewed")[turn % 4 == 1], random))


def sensors_of_few_causes() -> Iterator[Made]:
    """Readings that go together. A drift moves them against that, and a moved cause along it, often far."""
    random = np.random.default_rng(6)
    for turn in range(180):
        causes, count = random.integers(1, 4), int(_log_uniform(random, 60, 500))
        width, Z = causes + random.integers(3, 14), random.normal(size=(2 * count, causes))
        if turn % 3 == 1:
            Z[count:] += random.normal(size=causes) * _log_uniform(random, 0.4, 5)
        X = Z @ random.normal(size=(causes, width))
        X += _log_uniform(random, 0.02, 0.4) * random.normal(size=X.shape)
        y = Z @ random.normal(size=causes) + random.choice([0, 0, 0.3]) * np.sin(2 * Z[:, -1])
        y += _log_uniform(random, 0.003, 0.3) * random.normal(size=len(y))
        if turn % 4 == 0:  # a formula of the readings
            y = X @ random.normal(size=width) + _log_uniform(random, 1e-4, 0.1) * random.normal(size=len(y))
        offset = (turn % 3 == 2) * random.normal(size=width) * _log_uniform(random, 0.2, 2)
        yield Task(X[:count], y[:count], X[count:] + offset, y[count:], True, False), turn % 3 == 2
