"""How the classifier sees its columns: by rank or as they are, and matched to the source's."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._operators.bandwidth import settle
from .._operators.kernels import Kernel
from .._operators.summary import squared_gap
from .._operators.survey import Survey, survey
from .._rows.rows import Rows
from .._solvers.request import Request
from .._typing import Array, Data
from .class_mix import nearest_mixture
from .column_map import FEW_ROWS, WILD, ColumnMap, block_of, bulk_of, matching_scales, movable_columns
from .discriminant import summing
from .pilot import Pilot
from .ranks import Ranks
from .samples import codes_of, copied, stepped
from .shift_test import within_groups

_OTHER_UNITS = 10  # the ratio between large and small deviations of columns
_HEAVY_TAILS = 6  # a kurtosis of twice the normal one
_RANKS_GAIN = 0.015  # in squared error, that columns in like units need
_RANKS_LOSS = 0.05  # in squared error plus squared gap between the domains, at which ranks are refused
_WIDEST_GAP = 4  # squared, in variances: a wider one between the domains does not widen the kernel
_FAR = 0.3  # squared, in pooled variances: where a kernel starts to lose sight of the other domain
_SOURCE_SIGHT, _TARGET_SIGHT = 0.5, 1.0  # the squared gaps, in variances, that are left between the domains


def columns_to_move(kernel: Kernel, samples: list[Rows]) -> Array:
    movable = kernel.function in ("rbf", "laplacian", "linear", "poly")
    return movable_columns(samples) if movable else np.arange(0)


def may_rescale(kernel: Kernel, columns: Array, rows: Rows) -> bool:
    """Not if that would change what was asked for, or fill sparse rows."""
    return kernel.gamma is None and 0 < len(columns) == rows.layout.width


def settled(request: Request, found: Survey, sample: Rows) -> Kernel:
    """The survey's kernel, with a default width that neither a far offset nor a wild sparse row has set."""
    kernel = found.kernel
    if request.kernel.gamma is not None or kernel.function not in ("rbf", "laplacian"):
        return kernel
    source, target = found.summaries
    pooled, gap = (source + target).variance, squared_gap(source, target)
    wanted = min(pooled, (1 + _WIDEST_GAP / 4) * max(source.variance, target.variance)) if gap else pooled
    if sample.layout.storage == "sparse":
        lengths = sample.read(0, sample.count).power(2).sum(axis=1)
        usual = float(np.quantile(lengths, 0.9))
        wanted = usual if 0 < WILD * usual < wanted else wanted
    if not 0 < wanted < pooled:
        return kernel
    gamma = (kernel.gamma or 1) * (pooled / wanted) ** (1 if kernel.function == "rbf" else 0.5)
    return settle(
        replace(request.kernel, gamma=gamma), found.domains, found.summaries, request.seed, request.job
    )


def pilot_on(request: Request, source: Rows, target: Rows) -> Pilot:
    """With the kernel settled on these samples."""
    found = survey(request.kernel, [source, target], request.seed, request.job, must_vary=False)
    return Pilot(settled(request, found, source), source, target, request.job)


def ranks_if_better(request: Request, plain: Pilot) -> tuple[Ranks | None, Pilot]:
    samples = [plain.source, plain.target]
    blocks = [block_of(rows.read(0, rows.count), np.arange(rows.layout.width)) for rows in samples]
    deviations = np.maximum(*(values.std(axis=0, dtype=np.float64) for values in blocks))
    small, large = np.quantile(deviations[deviations > 0], [0.05, 0.95]) if deviations.any() else (1, 1)
    ranks = Ranks.of(blocks)
    ranked = pilot_on(request, *(copied(stepped(rows, ranks)) for rows in samples))
    gain = plain.error - ranked.error
    widening = ranked.means.misfit(ranked.prior) - plain.means.misfit(plain.prior)
    if request.kernel.function in ("linear", "poly"):  # their scale is not that of the error
        widening = 0
    wanted = large > _OTHER_UNITS * small or gain > _RANKS_GAIN or _has_heavy_tails(blocks[0])
    return (ranks, ranked) if wanted and widening - gain < _RANKS_LOSS else (None, plain)


def _has_heavy_tails(values: Array) -> bool:
    """In most of the columns with more than two values, of which some hundred will tell."""
    values = values[:, :: 1 + values.shape[1] // 256].astype(np.float64)
    values = values[:, ((values > values.min(axis=0)) & (values < values.max(axis=0))).any(axis=0)]
    squares = ((values - values.mean(axis=0)) / np.ptp(values, axis=0)) ** 2
    return bool(
        squares.size and np.median((squares**2).mean(axis=0) / squares.mean(axis=0) ** 2) > _HEAVY_TAILS
    )


class ColumnMoments:
    """The means and variances of the columns that can move: of each class, and of the target."""

    def __init__(self, source: Rows, target: Rows, columns: Array, rescale: bool) -> None:
        self._columns, self._rescale = columns, rescale
        self._codes, self._shares = codes_of(source), source.shares()
        self._prior = np.bincount(self._codes, self._shares)
        blocks = [
            block_of(rows.read(0, rows.count), columns) if len(columns) else np.empty((rows.count, 0))
            for rows in (source, target)
        ]
        low, high = bulk_of(blocks)
        reach = WILD * np.maximum(high - low, np.sum(high - low) / max(1, len(columns)))
        self._origin = (low + high) / 2
        self._tamed = partial(np.clip, a_min=low - reach, a_max=high + reach) if reach.any() else np.asarray
        averaging = summing(self._codes, within_groups(self._codes, self._shares), len(self._prior))
        self._means, self._squares = self._moments(averaging, blocks[0])
        shares = target.shares()
        self._target_mean, squares = self._moments(shares, blocks[1])
        self._target_variance = np.maximum(squares - self._target_mean**2, 0)
        self._target_size = 1 / (shares @ shares)

    def _moments(self, averaging: Data, values: Array) -> tuple[Array, Array]:
        values = self._tamed(values) - self._origin
        return averaging @ values, averaging @ np.square(values, out=values)

    def _mixture(self, mix: Array) -> tuple[Array, Array]:
        mean = mix @ self._means
        return mean, np.maximum(mix @ self._squares - mean**2, 0)

    def _matching(self, mean: Array, variance: Array, size: Array, mix: Array) -> ColumnMap:
        """For each domain, which is a row of the arguments."""
        wanted_mean, wanted_variance = self._mixture(mix)
        usual = (variance + wanted_variance).mean(axis=1, keepdims=True) / 2
        scale = matching_scales(variance, wanted_variance, usual, size * self._rescale)
        return ColumnMap(self._columns, scale, wanted_mean - scale * mean + (1 - scale) * self._origin)

    def _offset(self, shift: Array) -> ColumnMap | None:
        return ColumnMap(self._columns, np.ones((1, len(shift))), shift[None]) if shift.any() else None

    def _beyond(self, gap: Array, reach: float) -> Array:
        """The part of a gap past a squared length of `reach` variances."""
        variance = (self._mixture(self._prior)[1].sum() + self._target_variance.sum()) / 2
        return gap * max(0, 1 - np.sqrt(reach * variance / (gap @ gap + 1e-300)))

    def moves_target(self, variance: float) -> bool:
        """Where columns must keep their scale, they are moved only if the domains lie far apart."""
        gap = self._target_mean - self._prior @ self._means
        return self._rescale or bool(len(gap) and gap @ gap > _FAR * variance)

    def target_to(self, mix: Array) -> ColumnMap:
        """Gives the target the moments that the source would have under a class mix."""
        size = np.array([self._target_size])
        return self._matching(self._target_mean[None], self._target_variance[None], size, mix[None])

    def target_within_sight(self) -> ColumnMap | None:
        """Leaves the target alone, unless it lies far from every mixture of the classes."""
        if not self._beyond(self._prior @ self._means - self._target_mean, _TARGET_SIGHT).any():
            return None
        gaps = self._means - self._target_mean
        return self._offset(
            self._beyond(nearest_mixture(gaps @ gaps.T, np.zeros(len(gaps))) @ gaps, _TARGET_SIGHT)
        )

    def source_within_sight(self, mix: Array) -> ColumnMap | None:
        """From further away, a kernel shows the source mirrored on the target's axes."""
        return self._offset(self._beyond(self._target_mean - mix @ self._means, _SOURCE_SIGHT))

    def sources_together(self, source: Rows, count: int) -> ColumnMap:
        """Gives each source the pooled classes' moments under its own mix, so that no mix misleads."""
        groups, values = source.groups, block_of(source.read(0, source.count), self._columns)
        assert groups is not None
        within = within_groups(groups, self._shares)
        means, squares = self._moments(summing(groups, within, count), values)
        mixes = np.zeros((count, len(self._prior)))
        np.add.at(mixes, (groups, self._codes), within)
        sizes = 1 / np.maximum(np.bincount(groups, within**2, count), 1e-300) * mixes.any(axis=1)
        found = self._matching(means, np.maximum(squares - means**2, 0), sizes, mixes)
        believed = (sizes >= FEW_ROWS)[:, None]
        return replace(found, scale=np.where(believed, found.scale, 1), shift=found.shift * believed)

    def target_centred(self, mix: Array) -> ColumnMap | None:
        return self._offset(mix @ self._means - self._target_mean)

    def source_onto_target(self, mix: Array) -> ColumnMap | None:
        return self._offset(self._target_mean - mix @ self._means)

    def offset(self, mix: Array) -> float:
        """Between the target and a mixture, in deviations: the root mean square over the columns."""
        mean, variance = self._mixture(mix)
        total = (variance + self._target_variance).sum() / 2
        return float(np.sqrt(np.sum((self._target_mean - mean) ** 2) / (total or 1)))
