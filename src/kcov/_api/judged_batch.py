"""A monitor's batch once the judge and the model have answered, and what the model says when it is edited."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._columns.steps import block_of
from .._correcting.fitting import Settings, fitted_groups
from .._inputs.rows import Rows, rows_of
from .._monitoring.baseline import Baseline
from .._monitoring.blame import restored
from .._monitoring.evidence import Opinion, Signs, evidence
from .._monitoring.outputs import Output, asked
from .._runtime.resources import Job
from .._typing import Array, Chunk, Data
from .edited_rows import Editor, with_values

_BLAMED_ROWS, _BLAMED_COLUMNS = 256, 512  # each column takes a call of the model on these rows


@dataclass(frozen=True, eq=False)
class JudgedBatch:
    baseline: Baseline
    X: Data  # as the user gave it
    names: Sequence[Any]  # of the columns, or their positions
    rows: Rows  # with its new levels after the reference's
    indices: Array  # of the sampled rows, which the rest is about
    opinion: Opinion
    output: Output

    @property
    def reference(self) -> Rows:
        return self.baseline.sample(self.rows.layout)

    def evidence(self, output: Output | None = None) -> Signs:
        """The evidence on the model's output as it is, or on another for the sampled rows."""
        return evidence(self.baseline, self.opinion, output or self.output)

    def effects(self, model: Any, moved: Sequence[Any], seed: int, job: Job) -> dict[Any, float]:
        """How far the output moves when each named column alone is restored, the largest first.

        With no model it is the judge's output. Only the first columns are tried, if there are very many.
        """
        if not (moved := moved[:_BLAMED_COLUMNS]):
            return {}
        random, categories = np.random.default_rng(seed), self.rows.layout.categories
        chosen = np.sort(random.permutation(len(self.indices))[:_BLAMED_ROWS])
        rows = self.rows.take(self.indices[chosen])
        chunk, found = rows.read(0, rows.count), {}
        editor = None if model is None else Editor(self.X, self.rows, self.indices[chosen])
        before = self._judged(chunk, job) if editor is None else self.output.at(chosen)
        for name in moved:
            column = np.array([self.names.index(name)])
            cells, known = (block_of(data, column)[:, 0] for data in (chunk, self.baseline.cells))
            is_category = bool(categories) and categories[column[0]] is not None
            values = restored(cells, known, is_category, random)[:, None]
            if editor is None:
                after = self._judged(with_values(chunk, column, values), job)
            else:
                after = asked(model, editor.with_columns(column, values), rows, self.baseline.classes)
            found[name] = after.distance(before)
            job.report("blaming columns", len(found), len(moved))
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def corrected(self, model: Any, seed: int, job: Job) -> Output | None:
        """The model's output for the sampled rows after `Corrector`, or None if that changes nothing."""
        settings = Settings(None, "auto", False, seed, reported=False)
        ((group, _),) = fitted_groups(self.reference, self.rows, settings, job)
        if not len(columns := group.moved):
            return None
        rows = self.rows.take(self.indices)
        values, known = (
            block_of(group(rows.read(0, rows.count)), columns),
            block_of(self.baseline.cells, columns),
        )
        whole = ~(known % 1 > 0).any(axis=0)  # these can then keep an integer type
        X = Editor(self.X, self.rows, self.indices).with_columns(
            columns, np.where(whole, values.round(), values)
        )
        return asked(model, X, rows, self.baseline.classes)

    def _judged(self, chunk: Chunk, job: Job) -> Output:
        """The output of the judge as it was fitted, which stands in for a model that runs elsewhere."""
        judge = self.baseline.judge
        rows = rows_of(chunk, self.rows.name, replace(self.rows.layout, single=False))
        return self.baseline.as_output(judge.members[0].function.values(rows, job))
