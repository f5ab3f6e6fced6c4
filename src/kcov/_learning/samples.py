"""The first stage of a fit: read the domains once into samples, and find the columns' types."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._columns.sampling import in_memory, merged_copies, merged_replicates, stratified, subset
from .._columns.steps import Steps, stepped
from .._inputs.rows import Rows
from .._operators.rowwise import sum_rows
from .._operators.validation import validation_pass
from .._runtime.memory import MemoryEstimate
from .._solvers.request import Request
from .._typing import Array
from .columns import Columns, has_columns, is_mostly_zero
from .distances import Metric

SAMPLE_ROWS = 2048  # of a domain, for the columns' moments, the held-out scores and the aligned hypothesis
SUBSAMPLE_ROWS = 1000, 750  # of the source and of the target, for all that costs the square of the rows
_SAMPLE_CELLS = 2**22  # the most in a dense sample, so that wide rows are fewer
_LEAST_ROWS = 600  # of a sample, however wide
_REPLICATED = 0.02  # the share of a sample's rows that must be replicates to spoil a held-out score


def stored_alike(request: Request, labelled: Rows | None) -> tuple[Request, Rows | None, bool]:
    """The request and the labelled rows in the storage that suits their zeros, and whether most are zeros."""
    layout = request.target.layout
    if not has_columns(request.kernel):
        return request, labelled, False
    sparse = is_mostly_zero(request.domains)
    too_wide = layout.width * SAMPLE_ROWS > _SAMPLE_CELLS and request.job.device is None
    layout = replace(layout, storage="dense" if not sparse else "sparse" if too_wide else layout.storage)
    landmarks = (
        request.landmarks if isinstance(request.landmarks, int) else replace(request.landmarks, layout=layout)
    )
    domains = [replace(rows, layout=layout) for rows in request.domains]
    return (
        replace(request, domains=domains, landmarks=landmarks),
        labelled and replace(labelled, layout=layout),
        sparse,
    )


def sample_size(rows: Rows, classes: int = 1) -> int:
    """The number of rows to sample from a domain."""
    width = rows.layout.width if rows.layout.storage == "dense" else 1
    return max(2 * classes, min(SAMPLE_ROWS, max(_LEAST_ROWS, _SAMPLE_CELLS // width)))


@dataclass(frozen=True, eq=False)
class Sampled:
    """One domain: all of its rows, a sample of them in memory, and a subsample without replicates."""

    rows: Rows
    sample: Rows
    indices: Array  # of the sample among the rows
    subsample_indices: Array  # among the sample
    subsample_weights: Array
    replicated: bool = False  # whether `rows` holds replicates, which would vouch for each other

    @staticmethod
    def of(rows: Rows, size: int, random: np.random.Generator) -> "Sampled":
        indices, weights = stratified(rows, size, random)
        sample = in_memory(subset(rows, indices, weights))
        return Sampled(rows, sample, indices, np.arange(len(indices)), weights)._merged(merged_copies(sample))

    def after(self, steps: Steps) -> "Sampled":
        """The domain as it reads after these steps."""
        sample = in_memory(stepped(self.sample, steps))
        return replace(
            self, sample=sample, rows=sample if self.rows is self.sample else stepped(self.rows, steps)
        )

    @cached_property
    def subsample(self) -> Rows:
        return in_memory(subset(self.sample, self.subsample_indices, self.subsample_weights))

    def with_subsample(
        self, size: int, metric: Metric, view: Steps, random: np.random.Generator
    ) -> "Sampled":
        """The domain with a subsample of about `size` rows, in which replicates are merged."""
        indices, weights = stratified(self.sample, size, random)
        subsample = in_memory(stepped(subset(self.sample, indices, weights), view))
        merged = merged_replicates(subsample, metric.squares(subsample))
        if len(indices) == self.sample.count:
            return self._merged(merged)
        kept, replicated = np.flatnonzero(merged), self.replicated or np.mean(merged == 0) > _REPLICATED
        return replace(
            self, subsample_indices=indices[kept], subsample_weights=merged[kept], replicated=bool(replicated)
        )

    def _merged(self, weights: Array) -> "Sampled":
        """The domain with new weights on its sample. A sample that holds all the rows replaces them."""
        kept, whole = np.flatnonzero(weights), self.sample.count == self.rows.weighted_count
        sample = self.sample if weights.all() else in_memory(subset(self.sample, kept, weights[kept]))
        replicated = not whole and (self.replicated or np.mean(weights == 0) > _REPLICATED)
        rows = sample if whole else self.rows
        return Sampled(
            rows, sample, self.indices[kept], np.arange(len(kept)), weights[kept], bool(replicated)
        )

    @property
    def rows_of_sample(self) -> Array:
        """The indices of the sample's rows in `rows`, (sample rows,)."""
        return np.arange(self.sample.count) if self.rows.count == self.sample.count else self.indices


@dataclass(frozen=True, eq=False)
class Samples:
    source: Sampled
    target: Sampled
    labelled: Sampled | None
    columns: Columns


def sampled(
    request: Request, labelled: Rows | None, sparse: bool, classes: int, random: np.random.Generator
) -> Samples:
    """The samples of a request's source and target, and of the labelled rows. Bad rows are refused."""
    job, kernel = request.job, request.kernel
    for rows in filter(None, (request.target, labelled)):  # the ridge solver reads all of the source's
        sum_rows(rows, job, lambda *_: (), 0, MemoryEstimate(), stage=f"reading {rows.name}")
    source, target = (Sampled.of(rows, sample_size(rows, classes), random) for rows in request.domains)
    columns = Columns.of(kernel, source.sample, target.sample, [source.indices, target.indices], sparse)
    view = columns.winsorise + columns.standardised
    validation_pass(
        kernel, [stepped(domain.sample, columns.raw) for domain in (target, source)], request.seed, job
    )
    metric = Metric.on(stepped(source.sample, view), request)
    source = source.with_subsample(max(SUBSAMPLE_ROWS[0], 2 * classes), metric, view, random)
    target = target.with_subsample(SUBSAMPLE_ROWS[1], metric, view, random)
    if labelled is None:
        return Samples(source, target, None, columns)
    known = Sampled.of(labelled, max(SAMPLE_ROWS, 2 * classes), random)
    return Samples(source, target, known.with_subsample(known.sample.count, metric, view, random), columns)
