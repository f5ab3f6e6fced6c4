"""The classifier's first look at its rows: samples, the columns' scale, and the sources made one."""

from dataclasses import replace

import numpy as np

from .._operators.survey import survey
from .._rows.labels import indicators
from .._rows.rows import Rows
from .._solvers.request import Request
from .._typing import Array
from .class_columns import ColumnMoments, columns_to_move, may_rescale, pilot_on, ranks_if_better, settled
from .classifier_plan import Sizes
from .column_map import ColumnMap
from .copies import merge_copies
from .pilot import TARGET_ROWS, Pilot
from .ranks import Ranks
from .samples import by_class, codes_of, copied, counted, stepped
from .sources import source_weights

_LEAST_WEIGHT = 0.01  # of a source that is not left out


class Preparation:
    """Reads every row once. `source` and `target` are then the rows as the learners see them."""

    def __init__(self, request: Request, sizes: Sizes, random: np.random.Generator) -> None:
        self._asked, job, (source, target) = request, request.job, request.domains
        found = survey(request.kernel, request.domains, request.seed, job)
        self._variance = (found.summaries[0] + found.summaries[1]).variance if found.summaries else 0.0
        if request.kernel.gamma is None:  # a kernel that is given in full sees the rows as a callable would
            source, target = merge_copies(source, codes_of(source), job), merge_copies(target, None, job)
        source, target = counted(source), counted(target)
        # The source's classes are numbered among themselves, and lie at `places` among all.
        present = np.bincount(codes_of(source), minlength=sizes.classes) > 0
        self.places: Array = np.flatnonzero(present)
        if not present.all():
            source = replace(source, labels=(present.cumsum() - 1)[codes_of(source)])

        self.raw_samples = (
            by_class(source, sizes.pilot, random),
            target.covering_sample(TARGET_ROWS, request.seed),
        )
        samples = list(map(copied, self.raw_samples))
        self._columns = columns_to_move(request.kernel, samples)
        self.may_rescale = may_rescale(request.kernel, self._columns, source)
        self.pilot = Pilot(settled(request, found, samples[0]), samples[0], samples[1], job)
        del samples
        self.ranks: Ranks | None = None
        if self.may_rescale:
            self.ranks, self.pilot = ranks_if_better(request, self.pilot)
        self.source, self.target = stepped(source, self.ranks), stepped(target, self.ranks)
        self.together: ColumnMap | None = None
        if sizes.sources > 1:
            self._join_sources(sizes.sources)

        # Samples that hold all rows have been through the steps already.
        pilot, landmarks = self.pilot, request.landmarks
        self.source = pilot.source if pilot.source.count == self.source.count else self.source
        self.target = pilot.target if pilot.target.count == self.target.count else self.target
        landmarks = stepped(landmarks, self.ranks) if isinstance(landmarks, Rows) else landmarks
        self.request = replace(request, kernel=pilot.kernel, landmarks=landmarks)

    def moments(self) -> ColumnMoments | None:
        """None if the target's columns are to stay as they are."""
        found = ColumnMoments(self.pilot.source, self.pilot.target, self._columns, self.may_rescale)
        return found if found.moves_target(self._variance) else None

    def _join_sources(self, count: int) -> None:
        """Take the sources to common moments, and leave out those whose labels say nothing."""
        sample = self.pilot.source
        assert sample.groups is not None
        self._match_sources(sample, count)
        targets = indicators(self.pilot.codes, len(self.places))
        weights = source_weights(self.pilot.left_out, targets, sample.groups, count)
        if weights.min() < 1:
            weights = np.where(weights > _LEAST_WEIGHT, weights, 0)
            # A class that only such a source has stays, since nothing speaks against it.
            alone = np.bincount(self.pilot.codes, weights[sample.groups]) == 0

            def weighed(rows: Rows) -> Rows:
                factors = np.maximum(weights[rows.groups], alone[codes_of(rows)])
                factors *= 1 if rows.weights is None else rows.weights
                return counted(replace(rows, weights=factors))

            self.source = weighed(self.source)
            self._match_sources(weighed(sample), count)
        self.source = stepped(self.source, self.together)

    def _match_sources(self, sample: Rows, count: int) -> None:
        target, kernel = self.pilot.target, self.pilot.kernel
        del self.pilot
        if len(self._columns):
            self.together = ColumnMoments(sample, target, self._columns, self.may_rescale).sources_together(
                sample, count
            )
            sample = copied(stepped(sample, self.together))
        job = self._asked.job
        self.pilot = (
            pilot_on(self._asked, sample, target) if self.may_rescale else Pilot(kernel, sample, target, job)
        )
