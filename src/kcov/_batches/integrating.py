"""The fit of an `Atlas`, and of a later batch onto one, on a sample of the rows and within a budget."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._columns.cells import Cells
from .._columns.clusters import cluster_means
from .._columns.profile import MOST_INDICATORS, Profile, categorical_columns, commonest_levels, moments
from .._columns.sampling import in_memory, stratified
from .._columns.steps import through
from .._inputs.opening import open_tables
from .._inputs.rows import Rows
from .._operators.kernels import Kernel
from .._runtime import planner
from .._runtime.memory import MemoryEstimate, in_turn
from .._runtime.resources import Job
from .._solvers.request import Setup
from .._typing import Array
from .atlas import Atlas, BatchFeatures, BatchMap, pass_memory
from .design import Batches, Covariates, Factor, regressors
from .merge import MOST_AXES, MOST_CLUSTERS, fit_merge

_SAMPLED_ROWS = (2_000, 10_000)  # the fewest, however wide, and the most, before those for each batch
_SAMPLED_CELLS = 2**20  # the sample's size in cells, between those limits
_SAMPLED_A_BATCH = 200  # further rows for each batch
_ANCHORED = 0.4  # the size of the stored sample, over that of a fit's before those for each batch
_WEIGHTS = (0.75, 2.5)  # the least and the most deviation that a column counts with, over the median one
_GAP = 1.6  # the most by which a gap between two types raises a column's weight beyond those
_MANY_ZEROS = 0.05  # of a column's cells
_FEW_CELLS = 3  # positive ones in a batch, which show half of such a column's gain


def fitted_atlas(
    rows: Rows, batches: Batches, covariates: Covariates, reference: Array, seed: int, job: Job
) -> Atlas:
    """The atlas of dense rows, whose `reference` batch under each key stays, unless it is -1."""
    random, layout = np.random.default_rng(seed), rows.layout
    levels = sum(len(own) for own in layout.categories if own)
    width = layout.width + min(levels, MOST_INDICATORS)
    sample, indices = _sample(rows, batches, covariates, width, 0, random, job)
    features, kept = _features(sample), covariates.at(indices)
    cells, own = features(sample.data.astype(np.float64)), batches.combinations[:, batches.groups[indices]]
    found = _fitted_map(
        cells, batches.keys, own, regressors(covariates.factors, kept), reference, random, job
    )
    chosen = random.permutation(len(cells))[: int(_ANCHORED * _sample_size(features.width))]
    anchors = found(cells[chosen], own[:, chosen])
    return Atlas(
        Setup(layout, Kernel("linear"), "exact", None),
        features,
        (found,),
        covariates.factors,
        anchors,
        kept[chosen],
    )


def extended(
    atlas: Atlas, rows: Rows, batches: Batches, covariates: Covariates, seed: int, job: Job
) -> Atlas:
    """The atlas with a map for these batches, fitted with its anchors as their reference batch."""
    random, anchors = np.random.default_rng(seed), atlas.anchors
    sample, indices = _sample(rows, batches, covariates, atlas.features.width, len(anchors), random, job)
    cells, own = (
        atlas.features(sample.data.astype(np.float64)),
        batches.combinations[:, batches.groups[indices]],
    )
    reference, kept = own.max(axis=1) + 1, covariates.at(indices)
    design = regressors(covariates.factors, np.vstack([kept, atlas.anchors_kept]))
    both = np.hstack([own, np.repeat(reference[:, None], len(anchors), axis=1)])
    maps = (
        *atlas.maps,
        _fitted_map(np.vstack([cells, anchors]), batches.keys, both, design, reference, random, job),
    )
    # The new rows join the anchors, so that a type that they brought is there for the next batch.
    size, counts = int(_ANCHORED * _sample_size(anchors.shape[1])), [len(own.keys[0].levels) for own in maps]
    new = random.permutation(len(cells))[: max(size - len(anchors), size * counts[-1] // sum(counts))]
    old = random.permutation(len(anchors))[: size - len(new)]
    anchors = np.vstack([anchors[old], maps[-1](cells[new], own[:, new])])
    kept = np.vstack([atlas.anchors_kept[old], kept[new]])
    return replace(atlas, maps=maps, kept=covariates.factors, anchors=anchors, anchors_kept=kept)


def _sample_size(width: int) -> int:
    return int(np.clip(_SAMPLED_CELLS // width, *_SAMPLED_ROWS))


def _sample(
    rows: Rows,
    batches: Batches,
    covariates: Covariates,
    width: int,
    anchors: int,
    random: np.random.Generator,
    job: Job,
) -> tuple[Rows, Array]:
    """A sample in memory with rows of every batch, and its indices, once the budget is known to suffice."""
    counts = [len(key.levels) for key in batches.keys]
    sizes = [_sample_size(width) // len(counts) + _SAMPLED_A_BATCH * count for count in counts]
    fitting = _fit_memory(rows, sum(sizes), anchors, width, batches, covariates)
    job.require(
        model_memory(rows, batches, width) + in_turn(fitting, pass_memory(rows, batches, width)),
        f"merging {sum(counts)} batches of {width} columns",
        "pass the leading principal components" * (width > MOST_AXES),
    )
    drawn = [
        stratified(replace(rows, groups=batches.under(key)), size, random)[0]
        for key, size in enumerate(sizes)
    ]
    indices = np.unique(np.concatenate(drawn))
    return in_memory(rows.take(indices)), indices


def model_memory(rows: Rows, batches: Batches, width: int) -> MemoryEstimate:
    """The memory that is held from the fit to the end of its pass."""
    count, axes = sum(len(key.levels) for key in batches.keys), min(width, MOST_AXES)
    return MemoryEstimate(
        batch_numbers=(12 if len(batches.keys) == 1 else 56) * rows.count,
        moves=8 * count * (MOST_CLUSTERS * (width + 4) + axes**2) + 8 * width * (axes + 2 * MOST_CLUSTERS),
        anchors=int(8 * width * min(rows.count, _ANCHORED * _sample_size(width))),
    )


def _fit_memory(
    rows: Rows, size: int, anchors: int, width: int, batches: Batches, covariates: Covariates
) -> MemoryEstimate:
    sample, axes, keys = rows.distinct_sample(size, 0), min(width, MOST_AXES), len(batches.keys)
    count, terms = sample.count + anchors, sum(len(key.levels) for key in batches.keys)
    kept = sum(1 if factor.levels is None else len(factor.levels) for factor in covariates.factors)
    fit = MemoryEstimate(
        sampled_rows=(84 + 16 * keys) * count * width,
        memberships=(24 + 8 * keys) * count * MOST_CLUSTERS,
        moves=48 * terms * (MOST_CLUSTERS * (width + 4) + axes**2) + 40 * (terms + kept) ** 2,
        covariances=16 * MOST_CLUSTERS * axes**2,
        regressors=64 * count * kept,
    )
    reading = planner.copy_of(sample) + planner.snapshot_of(sample, sample.count)
    stages = in_turn(MemoryEstimate(priorities=80 * min(rows.count, 2**16 + size)), reading, fit)
    return stages + MemoryEstimate(tiles=2**21, covariates=24 * rows.count * len(covariates.factors))


def _features(sample: Rows) -> BatchFeatures:
    layout = sample.layout
    numeric = np.setdiff1d(np.arange(layout.width), [*categorical_columns(layout), *layout.left_out]).astype(
        np.intp
    )
    owners, levels = commonest_levels(sample, MOST_INDICATORS)
    if not len(numeric) + len(owners):
        raise ValueError(f"{sample.name} has no column of numbers, and no category that several rows share")
    deviations = moments(sample.data[:, numeric], sample.shares())[1] if len(owners) else np.empty(0)
    return BatchFeatures(numeric, owners, levels, _median(deviations))


def _median(deviations: Array) -> float:
    """That of the positive deviations, or 1 if there is none."""
    return float(np.median(deviations[deviations > 0])) if deviations.any() else 1.0


def _fitted_map(
    cells: Array,
    keys: tuple[Factor, ...],
    batches: Array,
    covariates: Array,
    reference: Array,
    random: np.random.Generator,
    job: Job,
) -> BatchMap:
    """The map of a sample's features, (rows, features), whose batches are (keys, rows)."""
    order = np.argsort(batches[0], kind="stable")
    cells, batches, covariates = cells[order], batches[:, order], covariates[order]

    def plain_map(cells: Array) -> BatchMap:
        """The map that treats no column as one of many zeros."""
        profile = Profile.of(Kernel("linear"), open_tables({"X": cells}, "linear")[0], order, sparse=False)
        cells = through(steps := profile.clean + profile.bounded, cells)
        centre, scale = _units(cells, profile)
        values = (cells - centre) / np.where(scale > 0, scale, np.inf)
        merge = fit_merge(values, batches, covariates, random, partial(job.report, "clustering"))
        for key in np.flatnonzero(reference >= 0):
            merge = merge.onto(int(key), reference[key])
        fixed, floor = ~np.isin(np.arange(len(centre)), profile.movable), ~(cells < 0).any(axis=0)
        gains = np.ones((sum(len(key.gains) for key in merge.keys), len(centre)))
        return BatchMap(keys, reference, steps, centre, scale, merge, fixed, floor, fixed & False, gains)

    if not (scaled := _have_many_zeros(cells, batches[0])).any():
        return plain_map(cells)
    # In the logarithms of the positive cells a gain is an offset, which a first merge finds.
    logs = np.where(scaled, np.log(np.where(cells > 0, cells, np.nan)), cells)
    moves = np.where(scaled, plain_map(logs)(logs, batches) - logs, np.nan)
    known, gains = ~np.isnan(moves), []
    for own, stays in zip(batches, reference, strict=True):
        counts = cluster_means(known, own) + _FEW_CELLS / np.bincount(own)[:, None]
        means = cluster_means(np.nan_to_num(moves), own) / counts * (np.arange(len(counts)) != stays)[:, None]
        moves -= means[own]
        cells *= np.exp(means)[own]
        gains.append(np.exp(means))
    return replace(plain_map(cells), scaled=scaled, gains=np.vstack(gains))


def _units(cells: Array, profile: Profile) -> tuple[Array, Array]:
    """Each column's centre and its unit in the distances, or 0 if it has no part in them, both (columns,).

    Columns keep their proportions, as principal components should, within limits that other units pass.
    """
    centre, scale = np.zeros((2, cells.shape[1]))
    centre[profile.numeric], varied = profile.means, profile.deviations > 0
    columns, deviations = profile.numeric[varied], profile.deviations[varied]
    deciles = Cells.of(cells[:: 1 + len(cells) // 2000, columns]).quantiles(*np.linspace(0.1, 0.9, 9))
    # That of a normal column with the same usual step, which leaves out any gap between two types:
    spreads = np.nan_to_num(np.median(np.diff(deciles, axis=0), axis=0)) / 0.3
    spreads = np.where(spreads > 0, spreads.clip(deviations / _GAP, deviations), deviations)
    units = spreads / (spreads / _median(spreads)).clip(*_WEIGHTS)
    scale[columns] = units * np.linalg.norm(deviations / units)
    return centre, scale


def _have_many_zeros(cells: Array, batches: Array) -> Array:
    """Whether each column has many zeros, no negative cell, and is no flag, (columns,).

    Most batches must have zeros, or else it holds whole numbers that an offset moved.
    """
    shares, sizes = cluster_means(cells == 0, batches), np.bincount(batches) / len(batches)
    graded = ((cells > 0) & (cells < np.fmax.reduce(cells))).any(axis=0) & ~(cells < 0).any(axis=0)
    return graded & (sizes @ shares >= _MANY_ZEROS) & (sizes @ (shares > 0) > 0.75)
