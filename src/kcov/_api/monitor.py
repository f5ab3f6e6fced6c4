"""Whether a user's own model still works on a batch without labels. docs/monitoring.md has the method."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from .._adapting.plan import adapting_memory
from .._correcting import tables
from .._correcting.comparing import comparison_memory
from .._correcting.fitting import correction_memory
from .._inputs import foreign
from .._inputs.holding import as_table, unwrap
from .._inputs.labels import read_classes, read_targets
from .._inputs.opening import open_like, open_tables
from .._inputs.rows import Rows
from .._monitoring.baseline import Baseline
from .._monitoring.evidence import Opinion
from .._monitoring.forecast import Score, forecast, unharmed
from .._monitoring.outputs import Output, asked, read_output, task_of
from .._runtime import checks, planner
from .._runtime.errors import warn
from .._runtime.memory import MemoryEstimate, in_turn, together
from .._runtime.resources import Job
from .._typing import Array, Data, Progress
from .changes import Changes, changes_between
from .check import Check, RankedChanges
from .classifier import AlignedClassifier
from .edited_rows import with_own_levels
from .judged_batch import JudgedBatch
from .learner import Learner
from .model import Savable
from .regressor import AlignedRegressor
from .settings import DEFAULT_MEMORY

__all__ = ["Check", "Monitor"]

_JUDGES = {"classification": AlignedClassifier, "regression": AlignedRegressor}
_ROWS_TO_JUDGE = 10
_KEPT_ROWS = 4096  # of the reference, and of a batch
_OF_LOSS, _OF_SPREAD = 0.25, 0.05  # the shares of these under which a move of the output is negligible
_WORTHWHILE = 0.25  # of the loss, for a correction to be advised


@dataclass(eq=False, repr=False)
class Monitor(Savable[Baseline]):
    """A watch on a frozen model: the score to expect on each batch without labels, and the columns to blame.

    One of kcov's learners is fitted on the reference and adapted to the batch. The model has lost about as
    much as it now disagrees with that judge. The model is only ever asked for predictions.

    Parameters
    ----------
    model : object with ``predict``, or a function of rows, optional
        It gets rows in the container and types that you pass. ``predict_proba`` or ``decision_function`` is
        used too, if it has one. Without a model, pass `predictions` to `fit` and `check`.
        A file never holds it: set `monitor.model` after `kcov.load`.
    task : "classification" or "regression", optional
        Needed where the model does not show it by scikit-learn's conventions.
    max_memory, n_threads, random_state, progress : as for `kcov.KOT`

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X, X_batch, noise = np.random.default_rng(0).normal(10, 2, size=(3, 500, 4))
    >>> monitor = kcov.Monitor(lambda X: X[:, 2] + 10, task="regression").fit(X, X[:, 2] + noise[:, 0])
    >>> monitor.check(X_batch).alert
    False
    >>> check = monitor.check(X_batch * [1, 1, 60, 1])
    >>> check.alert, check.columns.moved
    (True, [2])
    """

    model: Any = None
    _: KW_ONLY
    task: str | None = None
    max_memory: int | str = DEFAULT_MEMORY
    n_threads: int | None = None
    random_state: Any = 0
    progress: Progress = False

    _state_type = Baseline
    _unsaved = ("model",)

    def fit(self, X_reference: Data, y_reference: Data, *, predictions: Data = None) -> Self:
        """The monitor, fitted on rows with known answers. It warns if the model seems trained on them.

        Parameters
        ----------
        X_reference : rows, of shape (rows, columns)
            Rows that the model was not trained on. They may have missing cells, text and categories.
        y_reference : array with an entry for each row
        predictions : array with an entry for each row, optional
            The model's, in place of asking it: numbers, labels, a probability for each of the sorted
            classes, or for two classes that of the second. A function may return any of these too.
        """
        task, seed = self._task(), checks.seed(self.random_state)
        X = _settled(X_reference)
        table = unwrap(X, "X_reference")
        (rows,) = open_tables({"X_reference": table}, tables.LINEAR.function)
        _require_rows(rows)
        classes, truth = _answers(y_reference, rows, task)
        output = self._output(X, rows, classes, predictions, truth.shape[-1])
        if output.labels is not None and (output.labels < 0).all():
            raise ValueError(f"none of the model's answers is a class of y_reference, {classes!s:.200}")
        judge = self._judge(task, seed)._learnt(rows, truth if classes is None else classes[truth])
        indices = tables.sample_indices(rows, _sample_size(rows), seed)
        cells = tables.sample_at(replace(rows, layout=judge.setup.layout), indices).data
        baseline = Baseline.of(judge, _plain_names(table.names), cells, output, truth)
        if baseline.seems_trained_on():
            warn(
                "the model seems to have been trained on X_reference, as it errs far less there than a model "
                "does on rows that it has not seen. If so, the expected scores are too good: use other rows"
            )
        self._state = baseline
        return self

    def check(self, X_batch: Data, *, predictions: Data = None, name: Any = None) -> Check:
        """A `Check` of the model on a batch: the score to expect, an interval, an alert and what changed.

        Parameters
        ----------
        X_batch : rows, of shape (rows, columns)
            At least 10, with the reference's columns.
        predictions : array with an entry for each row, optional
            As for `fit`. The model is then never called: the judge's output orders the columns, and the
            gain from `Corrector` is not given.
        name : optional
            For the page and for `kcov.plot.history`, such as "week 14" or a date.
        """
        seed, model = checks.seed(self.random_state), self.model if predictions is None else None
        batch = self._batch(X_batch, predictions, seed)
        metrics, corrected = forecast(found := batch.evidence()), None
        with self._job() as job:
            changes = changes_between(batch.reference, batch.rows, batch.names, seed, job)
            effects = batch.effects(model, changes.moved, seed, job)
            if model is not None and effects and sum(effects.values()) <= _negligible(self._fitted, metrics):
                metrics = forecast(unharmed(found))
            if model is not None and (score := _main(metrics)).alert:
                output = batch.corrected(model, seed, job)
                after = _main(forecast(batch.evidence(output))).expected
                if (after - score.expected) / (score.reference - score.expected) >= _WORTHWHILE:
                    corrected = after
        return Check(name, batch.rows.count, metrics, _ranked(changes, effects), effects, corrected)

    def _batch(self, X_batch: Data, predictions: Data, seed: int) -> JudgedBatch:
        baseline, X = self._fitted, _settled(X_batch)
        table = as_table(unwrap(X, "X_batch"), "X_batch", any_cells=True)
        judged = baseline.setup.open(table, "X_batch")
        _require_rows(judged)
        self._job().require(_check_memory(baseline, judged), "the check")
        indices = tables.sample_indices(judged, _sample_size(judged), seed)
        sample = tables.sample_at(judged, indices)
        output = self._output(X, judged, baseline.classes, predictions, baseline.judge.outputs)
        task = "regression" if baseline.classes is None else "classification"
        predictor = self._judge(task, seed)._adapted(baseline.judge, sample)[0]
        with self._job() as job:
            opinion = Opinion.of(predictor, sample, judged.count, job)
        rows = open_like(with_own_levels(judged.layout, table, "X_batch", indices), table, "X_batch")
        names = baseline.names or table.names or range(rows.layout.width)
        return JudgedBatch(baseline, X, names, rows, indices, opinion, output.at(indices))

    def _output(self, X: Data, rows: Rows, classes: Array | None, predictions: Data, width: int) -> Output:
        """The model's output for all the rows. A regression's has `width` numbers a row."""
        if predictions is not None:
            output = read_output(predictions, rows, classes, "predictions")
        elif self.model is None:
            raise ValueError("this Monitor has no model: set monitor.model, or pass predictions=")
        else:
            output = asked(self.model, X, rows, classes)
        if classes is None and output.values is not None and output.values.shape[1] != width:
            raise ValueError(
                f"the model's answers have shape {output.values.shape}, but y_reference has {width} a row"
            )
        return output

    def _task(self) -> str:
        if self.model is not None and not callable(getattr(self.model, "predict", self.model)):
            raise TypeError(f"model needs a predict method or to be a function, but is {self.model!r:.80}")
        if (task := task_of(self.model) if self.task is None else self.task) is None:
            raise ValueError('the model does not show its task: pass task="classification" or "regression"')
        return checks.one_of(task, "task", _JUDGES)

    def _judge(self, task: str, seed: int) -> Learner:
        return _JUDGES[task](
            max_memory=self.max_memory, n_threads=self.n_threads, random_state=seed, progress=self.progress
        )

    def _job(self) -> Job:
        return Job(self.max_memory, self.n_threads, self.progress)


def _settled(X: Data) -> Data:
    """`X`, or for a Polars query one on its result, since a query's rows may come in any order."""
    return X.collect().lazy() if foreign.is_instance(X, "polars", "LazyFrame") else X


def _require_rows(rows: Rows) -> None:
    if rows.count < _ROWS_TO_JUDGE:
        raise ValueError(
            f"{rows.name} has too few rows to judge a model: {rows.count}, for at least {_ROWS_TO_JUDGE}"
        )


def _sample_size(rows: Rows) -> int:
    return min(_KEPT_ROWS, tables.sample_size(rows))


def _check_memory(baseline: Baseline, batch: Rows) -> MemoryEstimate:
    """The peak of all the stages, so that a refusal comes first and its budget then does for each."""
    judge, sample = baseline.judge, batch.distinct_sample(_sample_size(batch), 0)
    domains = tables.stored_by_zeros([baseline.sample(batch.layout), batch])
    adapting = adapting_memory(judge.sample, sample, None, judge.outcome)
    stages = in_turn(adapting, comparison_memory(domains), together(correction_memory(domains)))
    return stages + 3 * planner.copy_of(sample) + MemoryEstimate(answers=32 * batch.count * judge.outputs)


def _answers(y: Data, rows: Rows, task: str) -> tuple[Array | None, Array]:
    """The sorted classes and each row's index among them, or None and the numbers, (rows, outputs)."""
    if task == "regression":
        return None, read_targets(y, rows, "y_reference").reshape(rows.count, -1)
    classes, labels = read_classes(y, rows, "y_reference")
    if len(classes) < 2:
        raise ValueError("y_reference has one class, but a classifier is judged on two or more")
    return classes, labels


def _plain_names(names: tuple[Any, ...] | None) -> tuple[Any, ...]:
    """The columns' names as a file can hold them."""
    values = (name.item() if isinstance(name, np.number) else name for name in names or ())
    return tuple(name if type(name) in (int, float) else str(name) for name in values)


def _negligible(baseline: Baseline, metrics: dict[str, Score]) -> float:
    """A move of the output that is small beside the error or the expected loss, and reorders no rows."""
    loss = max(abs(own.expected - own.reference) for name, own in metrics.items() if name != "r2")
    loss = max(loss, baseline.error**0.5 if baseline.classes is None else baseline.error)
    shuffled = np.random.default_rng(0).permutation(len(baseline.judge.held.indices))
    return min(_OF_LOSS * loss, _OF_SPREAD * baseline.held.distance(baseline.held.at(shuffled)))


def _main(metrics: dict[str, Score]) -> Score:
    return next(iter(metrics.values()))


def _ranked(changes: Changes, effects: dict[Any, float]) -> RankedChanges:
    columns = tuple(sorted(changes.columns, key=lambda own: -effects.get(own.column, -1)))
    moved = [own.column for own in columns if own.moved]
    return replace(RankedChanges(**vars(changes)), columns=columns, moved=moved)
