"""A source as a problem of ridge regression: its targets, their scale, and the samples that hold them."""

from dataclasses import dataclass, replace

import numpy as np

from .._columns.profile import Profile
from .._columns.sampling import in_memory, labels_of
from .._columns.steps import stepped
from .._inputs.rows import Rows
from .._solvers.features import landmark_count
from .._solvers.request import Request
from .calibration import Link, has_long_tail
from .dual import DUAL_ROWS, DualSolution, ridges_of, targets_of
from .heads import finished
from .landmarks import training_size
from .primal import Training
from .samples import Sampled, mean_copies
from .search import Search

_LOG_GAIN = 0.1  # the share of the error that logarithms must save
_LINK_PENALTY = 0.1


@dataclass(frozen=True, eq=False)
class Problem:
    """A source's rows with labels on the scale of the fit, and three samples of them with their targets."""

    request: Request
    profile: Profile
    link: Link | None  # None for classes
    rows: Rows
    training: Training  # the largest
    sample: Training
    subsample: Training  # without replicates

    @staticmethod
    def of(
        request: Request, source: Sampled, profile: Profile, outputs: int, random: np.random.Generator
    ) -> "Problem":
        link = _link(request, source, profile)
        rows, sample, subsample = (
            part if link is None else replace(part, labels=link(labels_of(part)))
            for part in (source.rows, source.sample, source.subsample)
        )
        training = Training.of(rows, outputs, training_size(rows, landmark_count(request)), random)
        if source.replicated:
            viewed = in_memory(stepped(training.rows, profile.bounded + profile.standardised))
            training = replace(training, copies=mean_copies(viewed, training.targets, request))
        indices = np.arange(rows.count) if source.rows is source.sample else source.indices
        if training.rows.count == rows.weighted_count:  # the rows need not be read again
            rows, indices = training.rows, np.searchsorted(training.indices, indices)
            training = replace(training, indices=np.arange(rows.count))
        samples = [
            Training(part, places, targets_of(labels_of(part), outputs))
            for part, places in ((sample, indices), (subsample, indices[source.subsample_indices]))
        ]
        return Problem(request, profile, link, rows, training, *samples)

    @property
    def has_many_rows(self) -> bool:
        return self.rows.weighted_count > DUAL_ROWS


def _link(request: Request, source: Sampled, profile: Profile) -> Link | None:
    """The scale on which numbers are fitted: logarithms, if a long tail is predicted better through them."""
    if (y := labels_of(source.rows)).ndim == 1:
        return None
    shares, rows = source.rows.shares(), source.subsample
    plain = Link.of(y, shares)
    if y[shares > 0].min() <= 0 or not has_long_tail(labels_of(source.sample), source.sample.shares()):
        return plain
    links = [plain, Link.of(np.where(y > 0, y, 1), shares, logarithm=True)]
    y, shares = labels_of(rows), rows.shares()
    training = Training(rows, source.subsample_indices, np.hstack([link(y) for link in links]))
    view = profile.standardised if request.kernel.gamma is None else profile.raw
    trial = Search.exact(request, training).prepared(profile.bounded + view)
    gram = trial.gram()
    if trial.sharpness and trial.kernel.function == "rbf":  # a linear kernel, so that tails need not fade out
        gram += trial.sharpness * (trial.values - trial.values[:1] - trial.values[:, :1])
    solution = DualSolution(gram, training.targets, ridges_of(rows, _LINK_PENALTY * trial.unit), request.job)
    errors = []
    for link, left_out in zip(links, np.hsplit(solution.left_out(), 2), strict=True):
        predicted = finished(link.heads(left_out, y, shares), left_out)
        errors.append(shares @ np.abs(plain(predicted) - plain(y)).sum(axis=1))
    return links[int(errors[1] < (1 - _LOG_GAIN) * errors[0])]
