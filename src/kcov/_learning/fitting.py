"""The stages that both learners share: sample the domains, join the sources, and fit the base predictor."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._adapting.predictor import Predictor
from .._adapting.report import Diagnostics
from .._columns.sampling import in_memory
from .._columns.steps import Affine, Steps, stepped
from .._inputs.rows import Rows
from .._operators.copies import gather
from .._ridge.function import Function, NearestRows, Term
from .._runtime.memory import MemoryEstimate
from .._solvers.request import Request, Setup
from .._typing import Array
from .base import Member, fit_base
from .changes import largest_changes, share_changes
from .columns import Columns
from .corrections import ColumnMoments, Gaps, classes_of
from .distances import Metric
from .evidence import Placement, Reference
from .hypotheses import Candidate
from .outlook import Outlook
from .plan import require_room
from .samples import Sampled, sampled, stored_alike
from .search import Preferences
from .sources import Joined, join_sources, source_shares
from .weights import Slopes, by_hypothesis

_NOVELTY_ROWS = 5  # the nearest source rows, over which novelty averages the distance


@dataclass(eq=False, kw_only=True)
class Fit:
    """One call of a learner's `fit`. The request's source and the `labelled` rows have labels."""

    request: Request
    names: tuple[Any, ...]  # of the sources; none without source_groups
    labelled: Rows | None
    correction: str
    auto_kernel: bool
    solver: str  # as it was asked for
    outputs: int  # classes of the source, or columns of y

    preferences: ClassVar[Preferences]

    # What `learn_source` leaves.
    source: Sampled = field(init=False)
    target: Sampled = field(init=False)
    known: Sampled | None = field(init=False)
    columns: Columns = field(init=False)

    def run(self, slopes: Slopes) -> tuple[Predictor, str | None]:
        """The fitted learner, and the warning that it deserves."""
        with self.request.job.holding(self.planned()):
            return self.concluded(self.candidates(), slopes)

    def candidates(self) -> list[Candidate]:
        raise NotImplementedError

    def concluded(self, candidates: list[Candidate], slopes: Slopes) -> tuple[Predictor, str | None]:
        raise NotImplementedError

    def planned(self) -> MemoryEstimate:
        """The memory that is held throughout. A fit that cannot be done is refused here."""
        self.request, self.labelled, self._sparse = stored_alike(self.request, self.labelled)
        self._placed: dict[Steps, Placement] = {}
        self.job, labels = self.request.job, self.request.domains[0].labels
        self._classes = self.outputs * (labels is not None and labels.ndim == 1)
        return require_room(
            self.request, self.solver, self.labelled, self.outputs, self._classes, self.auto_kernel
        )

    def learn_source(self) -> None:
        """Sample the domains, join the informative sources, and fit the base predictor."""
        joined = self._sample_and_join()
        if (joined.weights < 1).any():
            source, target = self.request.domains
            classes, factors = classes_of(source), joined.weights[source.groups]
            # A class that only an uninformative source has stays, since nothing speaks against it.
            factors[np.bincount(classes, factors * source.shares())[classes] == 0] = 1
            self.request = replace(
                self.request, domains=[replace(source, weights=source.shares() * factors), target]
            )
            joined = self._sample_and_join()
        self.joined, self.source = joined, self.source.after(self.columns.winsorise + joined.matching)
        subsample = stepped(self.target.subsample, self.columns.winsorise)
        self.base = fit_base(
            self.request,
            self.auto_kernel,
            self.source,
            subsample,
            self.columns,
            self.outputs,
            self.preferences,
        )

    def _sample_and_join(self) -> Joined:
        random = np.random.default_rng(self.request.seed)
        samples = sampled(self.request, self.labelled, self._sparse, max(1, self._classes), random)
        self.source = samples.source
        self.target = samples.target
        self.known = samples.labelled
        self.columns = samples.columns
        return join_sources(
            self.request, samples, len(self.names), self.correction, self.outputs, self.preferences
        )

    @cached_property
    def _moments(self) -> tuple[ColumnMoments, ColumnMoments]:
        source = replace(self.columns, winsorise=()).moments(self.source.sample)  # it is winsorised already
        return source, self.columns.moments(self.target.sample)

    def gaps(self, mix: Array) -> Gaps:
        """How far the target's columns lie from the source's under a class mix."""
        return Gaps.between(self._moments[0], mix, self._moments[1])

    def term(self, member: Member, correction: Steps, weight: float = 1.0) -> Term:
        return Term(self.columns.winsorise + correction + member.view, member.map, weight=weight)

    @property
    def even_view(self) -> Steps:
        """The view in which every column counts, whatever its unit or relevance."""
        return self.columns.standardised if self.request.kernel.gamma is None else self.columns.raw

    def refer_to(self, view: Steps, shares: Array) -> Reference:
        """The source's subsample in this view, which is also kept as `reference` for novelty."""
        rows = in_memory(stepped(self.source.subsample, view))
        self.reference, self._reference_view = Reference(Metric.on(rows, self.request), rows, shares), view
        return self.reference

    def placed(self, reference: Reference, steps: Steps) -> Placement:
        """Where the target's subsample lies after the steps. The result is cached."""
        steps = tuple(step for step in steps if not isinstance(step, Affine) or len(step.columns))
        if steps not in self._placed:
            self._placed[steps] = reference.place(
                in_memory(stepped(self.target.subsample, self.columns.winsorise + steps))
            )
        return self._placed[steps]

    def shift_figures(self, reference: Reference, plain: Placement, corrected: Placement) -> dict[str, float]:
        """The evidence on the shift as a whole, from the target as it is and with its columns matched."""
        notes, noises = share_changes(self.columns, np.bincount(reference.labels, reference.shares))
        target_weights = plain.rows.shares()
        return {
            "misfit as it is": reference.misfit(plain),
            "misfit when matched": reference.misfit(corrected),
            "misfit of a selection": reference.tilted_misfit(plain),
            "distance from the source": reference.reach(plain),
            "move against the correlations": reference.against_correlations(plain),
            "variance ratio": float(np.log(plain.variance + 0.01)),
            "rows": float(-np.log(target_weights @ target_weights)),
            "change in shares": max(
                [0.0, *(abs(note.size) - noise for note, noise in zip(notes, noises, strict=True))]
            ),
            "gain from matching the sources": self.joined.gain,
            "columns that cannot move": float(not self.columns.complete),
        }

    def source_steps(self, source_index: int) -> Steps:
        """The first steps of one source's rows, which `Member.view` follows."""
        return tuple(
            step.for_group(source_index) for step in self.joined.matching if isinstance(step, Affine)
        )

    @cached_property
    def _nearest(self) -> tuple[NearestRows, float]:
        rows = gather(self.reference.kernel, [self.reference.rows], self.job)
        return NearestRows(rows, _NOVELTY_ROWS), self.reference.typical_distance(_NOVELTY_ROWS)

    def distance(self, correction: Steps) -> Function:
        """The function for a row's distance from the nearest source rows, 1 for a typical row.

        It does not winsorise, since an outlying cell should count as novel.
        """
        body, unit = self._nearest
        return Function((Term(correction + self._reference_view, body, weight=1 / unit),), np.zeros(1))

    def setup(self) -> Setup:
        kernel = replace(self.base.members[0].map.kernel, centre=None, centre_columns=None)
        return self.request.setup(kernel)

    def diagnostics(
        self, candidates: list[Candidate], weights: Array, mix: Array, outlook: Outlook, **figures: Any
    ) -> Diagnostics:
        weighed = {
            hypothesis: float(weight) for hypothesis, weight in by_hypothesis(candidates, weights).items()
        }
        return Diagnostics(
            source_shares=source_shares(self.request.domains[0], len(self.names)),
            hypotheses=tuple(hypothesis.name for hypothesis in weighed),
            weights=np.array(list(weighed.values())),
            columns=largest_changes(self.columns, self.gaps(mix), mix),
            corrected=float(sum(weight for hypothesis, weight in weighed.items() if hypothesis.corrects)),
            aligned=float(sum(weight for hypothesis, weight in weighed.items() if hypothesis.aligns)),
            doubt=outlook.doubt,
            unknown_share=outlook.unknown_share,
            ranked=self.base.ranked,
            sources_matched=bool(self.joined.matching),
            labelled=self.labelled.count if self.labelled else 0,
            **figures,
        )
