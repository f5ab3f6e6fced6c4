"""The source's half of a fit: all that a learner knows before it sees a target."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from .._columns.mixes import classes_of
from .._columns.profile import Profile
from .._columns.sampling import in_memory, stratified, subset
from .._columns.steps import Affine, Steps, within
from .._inputs import chunks
from .._inputs.rows import Layout, Rows, rows_of
from .._operators.kernels import Kernel
from .._ridge.base import Member, fit_base
from .._ridge.function import Function, blend
from .._ridge.samples import Sampled, sample_source
from .._runtime.records import stored_as
from .._solvers.request import Request, Setup
from .._typing import Array, Data
from .joining import join_sources

EVIDENCE_ROWS = 600  # of each domain, for all that costs the square of the rows
_MOST_CELLS = 3_000_000  # of a dense sample whose columns are sorted and tested, at about 100 bytes each
_LEAST_ROWS = 100


def most_rows(layout: Layout, classes: int) -> int:
    """The most rows in a subsample, which is also the sample where there are thousands of dense columns."""
    wide = _MOST_CELLS // (layout.width if layout.storage == "dense" else 1)
    return max(2 * classes, _LEAST_ROWS, min(EVIDENCE_ROWS, wide))


def thinned(domain: Sampled, classes: int, random: np.random.Generator) -> Sampled:
    """The domain with a subsample of about `most_rows`, and with no larger sample if rows are very wide."""
    some, shares = stratified(domain.subsample, most := most_rows(domain.sample.layout, classes), random)
    indices = domain.subsample_indices[some]
    if most >= EVIDENCE_ROWS:
        return replace(domain, subsample_indices=indices, subsample_weights=shares)
    sample = in_memory(subset(domain.sample, indices, shares))
    return Sampled(domain.rows, sample, domain.indices[indices], np.arange(len(indices)), shares)


@stored_as("Outcome")
@dataclass(frozen=True, eq=False)
class Outcome:
    """What a learner predicts."""

    count: int  # of the columns of y, or of the classes that have weight
    flat: bool = False  # whether a regression's y_source had one dimension
    classes: Data = None  # all those in y_source, sorted
    present: Array | None = None  # the indices of those that have weight

    def is_valid(self) -> bool:
        if self.classes is None or self.present is None:
            return self.classes is self.present
        known = np.isin(self.present, range(len(self.classes)))
        return known.shape == (self.count,) and bool(known.all())


@stored_as("Answers")
@dataclass(frozen=True, eq=False)
class Answers:
    """The labels and the weights of some source rows, and their indices in what they were drawn from."""

    indices: Array
    labels: Array  # class numbers, (rows,), or the numbers to predict, (rows, outputs)
    shares: Array

    @staticmethod
    def of(rows: Rows, indices: Array) -> "Answers":
        assert rows.labels is not None
        return Answers(indices, rows.labels, rows.shares())

    def is_valid(self) -> bool:
        shaped = self.indices.shape == self.shares.shape == self.labels.shape[:1]
        return shaped and self.indices.dtype.kind == "i" and bool((self.shares > 0).all())


@stored_as("Source")
@dataclass(frozen=True, eq=False)
class Source:
    """A profile of the columns, a sample of the rows, and the base predictor with its held-out answers."""

    setup: Setup
    kernel: Kernel  # as it was asked for, before any bandwidth was chosen
    names: Data  # of the sources, as a tuple; empty without source_groups
    source_shares: Array
    profile: Profile
    matching: tuple[Affine, ...]  # none, or the step that takes each source to the others
    cells: Data  # the sample's, cleaned and matched
    sampled: Answers
    subsampled: Answers  # among the sample, without replicates
    held: Answers  # the rows that each member left out in turn
    members: tuple[Member, ...]
    view: Steps  # the kernel's, before and after its columns are weighted by their relevance
    weighted_view: Steps
    ranked: bool
    raw: bool
    outcome: Outcome

    @cached_property
    def sample(self) -> Rows:
        rows = rows_of(self.cells, "X_source", replace(self.setup.layout, single=False))
        return replace(rows, labels=self.sampled.labels, weights=self.sampled.shares)

    @cached_property
    def subsample(self) -> Rows:
        return in_memory(subset(self.sample, self.subsampled.indices, self.subsampled.shares))

    @property
    def outputs(self) -> int:
        return self.outcome.count

    @cached_property
    def prior(self) -> Array:
        """Each class's share, (classes,). A regression has one class."""
        return np.bincount(classes_of(self.sample), self.sampled.shares)

    @cached_property
    def unit(self) -> Array:
        """The deviation of each number to predict, or 1 for a constant, (outputs,)."""
        values, shares = self.sampled.labels - self.sampled.labels[0], self.sampled.shares
        deviations = np.sqrt(shares @ (values - shares @ values) ** 2)
        return np.where(deviations > 0, deviations, 1)

    @cached_property
    def noise(self) -> Array:
        """A regressor's held-out mean squared errors over y's variances, (outputs,)."""
        return self.held.shares @ ((self.held.labels - self.best.left_out) / self.unit) ** 2

    @property
    def even_view(self) -> Steps:
        """The view in which every column counts, whatever its unit or relevance."""
        return self.profile.standardised if self.kernel.gamma is None else self.profile.raw

    @property
    def best(self) -> Member:
        """The member of least held-out error."""
        return min(self.members, key=lambda member: member.error)

    @cached_property
    def member_weights(self) -> Array:
        return scipy.special.softmax([-2 * np.log(member.error + 1e-9) for member in self.members])

    @cached_property
    def blend(self) -> Function:
        """A mean of the members, for a shift that may harm either. The lower error has the more weight."""
        return blend(zip(self.member_weights.tolist(), (own.function for own in self.members), strict=True))

    @cached_property
    def left_out(self) -> Array:
        """The held-out values of `blend`, (held rows, outputs)."""
        return np.tensordot(self.member_weights, [member.left_out for member in self.members], 1)

    @cached_property
    def separation(self) -> float:
        """A classifier's held-out accuracy over even classes, from 0 at chance to 1."""
        if (count := self.outputs) == 1:
            return 1.0
        right = self.left_out.argmax(axis=1) == self.held.labels
        return max(0.0, float(self.held_under(np.ones(count)) @ right - 1) / (count - 1))

    def held_under(self, mix: Array) -> Array:
        """The weights of the held rows under a class mix, (held rows,)."""
        labels, shares = self.held.labels, self.held.shares
        return shares * mix[labels] / np.bincount(labels, shares)[labels]

    def steps_of(self, index: int) -> Steps:
        """The steps that clean one source's rows and match them to the others."""
        return self.profile.clean + self.matching[index : index + 1]

    def fits(self, layout: Layout) -> bool:
        count, shape = len(self.sampled.indices), (len(self.held.indices), self.outputs)
        return (
            chunks.length(self.cells) == count > self.subsampled.indices.max()
            and (layout.storage == "samples" or self.cells.shape[1:] == (layout.width,))
            and all(member.left_out.shape == shape for member in self.members)
            and all(within(steps, layout.width) for steps in (self.matching, self.view, self.weighted_view))
            and len(self.matching) in (0, len(self.names))
        )


def learn_source(
    request: Request,
    sparse: bool,
    names: tuple[object, ...],
    outcome: Outcome,
    correction: str,
    auto: tuple[bool, bool],
) -> Source:
    """The fit of the request's first domain. `auto` says whether to choose the kernel and the landmarks."""
    rows, outputs = request.domains[0], outcome.count
    sampled, profile = _sampled(request, sparse, outcome)
    matching, weights = join_sources(request, sampled, profile, len(names), correction, outputs)
    if (weights < 1).any():
        rows = _reweighted(rows, weights)
        request = replace(request, domains=[rows])
        sampled, profile = _sampled(request, sparse, outcome)
        matching = join_sources(request, sampled, profile, len(names), correction, outputs)[0]
    sampled = sampled.after(profile.clean + matching)
    if matching:  # the columns' ranges and spreads held the gaps between the sources
        profile = replace(
            Profile.of(request.kernel, sampled.sample, sampled.indices, sparse), clean=profile.clean
        )
    base = fit_base(request, sampled, profile, outputs, *auto)
    sampled = thinned(sampled, outputs, np.random.default_rng(request.seed))
    return Source(
        setup=request.setup(replace(base.kernel, centre=None, centre_columns=None)),
        kernel=request.kernel,
        names=names,
        source_shares=np.empty(0)
        if rows.groups is None
        else np.bincount(rows.groups, rows.shares(), len(names)),
        profile=profile,
        matching=tuple(step.for_group(group) for step in matching for group in range(len(names))),
        cells=sampled.sample.data,
        sampled=Answers.of(sampled.sample, sampled.indices),
        subsampled=Answers.of(sampled.subsample, sampled.subsample_indices),
        held=Answers.of(base.held, base.held_rows),
        members=base.members,
        view=base.view,
        weighted_view=base.weighted_view,
        ranked=base.ranked,
        raw=base.raw,
        outcome=outcome,
    )


def _sampled(request: Request, sparse: bool, outcome: Outcome) -> tuple[Sampled, Profile]:
    count = 1 if outcome.classes is None else outcome.count
    return sample_source(request, count, sparse, np.random.default_rng(request.seed))


def _reweighted(rows: Rows, weights: Array) -> Rows:
    """The rows with each source's weight. A class that only a source of no weight has stays as it is."""
    classes, factors = classes_of(rows), weights[rows.groups]
    factors[np.bincount(classes, factors * rows.shares())[classes] == 0] = 1
    return replace(rows, weights=rows.shares() * factors)
