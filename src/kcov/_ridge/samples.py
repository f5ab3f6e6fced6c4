"""The first stage of a fit: read each domain once into samples."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._columns.profile import Profile, has_columns, is_mostly_zero
from .._columns.sampling import (
    MOST_REPLICATES,
    in_memory,
    merged_copies,
    merged_replicates,
    replicate_radii,
    stratified,
    subset,
)
from .._columns.steps import Steps, stepped
from .._inputs.rows import Rows
from .._operators.kernels import Kernel
from .._operators.products import matrix_of
from .._operators.rowwise import sum_rows
from .._operators.validation import validation_pass
from .._runtime.memory import MemoryEstimate
from .._runtime.resources import Job
from .._solvers.request import Request
from .._typing import Array

SAMPLE_ROWS = 2048  # of a domain, for the columns' profile and the held-out scores
SUBSAMPLE_ROWS = 1000, 750  # of the source and of the target, for all that costs the square of the rows
_SAMPLE_CELLS = 2**22  # the most in a dense sample, so that wide rows are fewer
_LEAST_SAMPLE_ROWS = 600  # of a sample, however wide
_REPLICATE_PROBES = 128  # whose replicates are counted
_REPLICATED = 0.01  # the share of a sample's rows that must be replicates to spoil a held-out score


def stored_alike(request: Request, labelled: Rows | None) -> tuple[Request, Rows | None, bool]:
    """The request and the labelled rows in the storage that suits the source, and if that is mostly zero."""
    if not has_columns(request.kernel):
        return request, labelled, False
    layout, sparse = request.domains[0].layout, is_mostly_zero(request.domains[:1])
    too_wide = layout.width * SAMPLE_ROWS > _SAMPLE_CELLS and request.job.device is None
    layout = replace(layout, storage="dense" if not sparse else "sparse" if too_wide else layout.storage)
    if isinstance(request.landmarks, Rows):
        request = replace(request, landmarks=replace(request.landmarks, layout=layout))
    domains = [replace(rows, layout=layout) for rows in request.domains]
    return replace(request, domains=domains), labelled and replace(labelled, layout=layout), sparse


def sample_size(rows: Rows, classes: int = 1) -> int:
    """The number of rows to sample from a domain."""
    width = rows.layout.width if rows.layout.storage == "dense" else 1
    return max(2 * classes, min(SAMPLE_ROWS, max(_LEAST_SAMPLE_ROWS, _SAMPLE_CELLS // width)))


@dataclass(frozen=True, eq=False)
class Metric:
    """The Euclidean distance, or the feature-space distance for a cosine, chi2 or callable kernel."""

    kernel: Kernel
    job: Job

    @staticmethod
    def on(rows: Rows, request: Request) -> "Metric":
        euclidean = has_columns(request.kernel) and request.kernel.function != "cosine"
        kernel = Kernel("linear") if euclidean else request.kernel
        found = validation_pass(kernel, [rows], request.seed, request.job, must_vary=False)
        return Metric(found.kernel.in_double(), request.job)

    def squares(self, first: Rows, second: Rows | None = None) -> Array:
        """The squared distances, (first.count, second.count). None stands for `first`."""
        squares = matrix_of(self.kernel, first, second, self.job)
        lengths = [squares.diagonal().copy()] * 2
        if second is not None:
            lengths = [self.kernel.batch(rows.read(0, rows.count)).diagonal() for rows in (first, second)]
        squares *= -2
        squares += lengths[0][:, None]
        squares += lengths[1]
        return np.maximum(squares, 0, out=squares)


@dataclass(frozen=True, eq=False)
class Sampled:
    """One domain: all of its rows, a sample of them in memory, and a subsample without replicates."""

    rows: Rows
    sample: Rows
    indices: Array  # of the sample among the domain's rows
    subsample_indices: Array  # among the sample
    subsample_weights: Array
    replicated: bool = False  # whether `rows` holds replicates, which would vouch for each other

    @staticmethod
    def of(rows: Rows, size: int, random: np.random.Generator) -> "Sampled":
        """A sample of about `size` rows, in which copies are merged."""
        indices, weights = stratified(rows, size, random)
        sample = in_memory(subset(rows, indices, weights))
        return Sampled(rows, sample, indices, np.arange(len(indices)), weights).merged(merged_copies(sample))

    @cached_property
    def subsample(self) -> Rows:
        if len(self.subsample_indices) == self.sample.count:
            return self.sample
        return in_memory(subset(self.sample, self.subsample_indices, self.subsample_weights))

    def after(self, steps: Steps) -> "Sampled":
        """The domain as it reads after these steps."""
        sample = in_memory(stepped(self.sample, steps)) if steps else self.sample
        rows = sample if self.rows is self.sample else stepped(self.rows, steps)
        return replace(self, sample=sample, rows=rows)

    def with_subsample(
        self, size: int, view: Steps, request: Request, random: np.random.Generator
    ) -> "Sampled":
        """The domain with a subsample of about `size` rows, in which replicates in a view are merged."""
        indices, weights = stratified(self.sample, size, random)
        subsample = in_memory(stepped(subset(self.sample, indices, weights), view))
        merged = merged_replicates(subsample, Metric.on(subsample, request).squares(subsample))
        if len(indices) == self.sample.count:
            return self.merged(merged)
        kept, replicated = np.flatnonzero(merged), self.replicated or bool(np.mean(merged == 0) > _REPLICATED)
        return replace(
            self, subsample_indices=indices[kept], subsample_weights=merged[kept], replicated=replicated
        )

    def merged(self, weights: Array) -> "Sampled":
        """The domain with new weights on its sample. A sample that holds all the rows replaces them."""
        kept, whole = np.flatnonzero(weights), self.sample.count == self.rows.weighted_count
        sample = self.sample if weights.all() else in_memory(subset(self.sample, kept, weights[kept]))
        replicated = not whole and (self.replicated or bool(np.mean(weights == 0) > _REPLICATED))
        rows = sample if whole else self.rows
        return Sampled(rows, sample, self.indices[kept], np.arange(len(kept)), weights[kept], replicated)


def mean_copies(rows: Rows, targets: Array, request: Request) -> float:
    """The mean number of replicates, itself included, that a row has among these rows in memory."""
    some = np.arange(0, rows.count, -(-rows.count // _REPLICATE_PROBES))
    metric, copies = Metric.on(rows.take(some), request), 0
    for part in np.array_split(some, -(-len(some) * rows.count // 2**19)):
        squares = metric.squares(rows.take(part), rows)
        unlike = np.square(targets[part]).sum(axis=1)[:, None] - 2 * targets[part] @ targets.T
        unlike += np.square(targets).sum(axis=1)
        squares += unlike * (squares.mean() / (unlike.mean() or 1))  # replicates share their answer
        round_off, squares[np.arange(len(part)), part] = 1e-9 * squares.mean(), np.inf
        radii = replicate_radii(squares, min(MOST_REPLICATES, rows.count // 2), round_off)
        copies += len(part) + int(np.count_nonzero(squares <= radii[:, None]))
    return float(copies / len(some))


def sample_source(
    request: Request, classes: int, sparse: bool, random: np.random.Generator
) -> tuple[Sampled, Profile]:
    """The samples of the request's source, as its rows came, and the profile of its columns."""
    rows = request.domains[0]
    source = Sampled.of(rows, sample_size(rows, classes), random)
    profile = Profile.of(request.kernel, source.sample, source.indices, sparse)
    validation_pass(request.kernel, [stepped(source.sample, profile.raw)], request.seed, request.job)
    if len(profile.ids):  # each copy of a row may have an id of its own
        source = source.merged(merged_copies(in_memory(stepped(source.sample, profile.raw))))
    view = profile.clean + profile.bounded + profile.standardised
    return source.with_subsample(max(SUBSAMPLE_ROWS[0], 2 * classes), view, request, random), profile


def sample_target(
    rows: Rows, request: Request, random: np.random.Generator, size: int = SUBSAMPLE_ROWS[1]
) -> Sampled:
    """The samples of a target, whose subsample has about `size` rows. Any bad cell in it is refused."""
    if rows.count > (most := max(size, sample_size(rows))) or rows.weighted_count < rows.count:
        sum_rows(rows, request.job, lambda *_: (), 0, MemoryEstimate(), stage=f"reading {rows.name}")
    target = Sampled.of(rows, most, random)
    indices, weights = stratified(target.sample, size, random)
    return replace(target, subsample_indices=indices, subsample_weights=weights)
