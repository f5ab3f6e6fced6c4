"""Adding a batch to a stream, and solving a stream. Neither changes the stream that it is given."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import cast

import numpy as np

from .._inputs.rows import Rows, call_beside, rows_of
from .._linalg.lapack import multiply_by_upper
from .._operators.bandwidth import resolve
from .._operators.copies import with_rows
from .._operators.summary import summarise
from .._operators.validation import validation_pass
from .._runtime import planner
from .._runtime.errors import NotFittedError
from .._runtime.memory import in_turn
from .._runtime.resources import Job
from .._solvers.choice import least_room, require_room, solve
from .._solvers.features import Features
from .._solvers.landmarks import FiniteCovariance
from .._solvers.request import Request
from .alignment import Alignment, Part, Stream
from .fitting import Side, align, validate_domains, warn_if_fewer
from .offsets import Place, most_added, warn_if_apart

# A stream holds rows back until every domain has enough to choose the landmarks and the bandwidth.
_ENOUGH = 1024  # rows, or twice the number of landmarks if that is more
_HELD = 4  # a domain that waits for another holds up to this multiple of enough rows
_FIXED_ON = 2  # the batch that ends the wait is sampled down to this multiple
_JUDGED = 64  # rows of a batch, on which the captured variance is estimated
_UNFAIR_START = (
    "it was centred on its first rows, and later ones differ. Mix the batches, or pass center=False"
)


def fed(stream: Stream, index: int, rows: Rows, job: Job) -> Stream:
    """The stream with a batch added to the domain at `index`."""
    rows = rows.without_zero_weights()
    if not rows.count:
        return stream
    if stream.features is None and _needs_no_rows(stream):
        stream = _fixed_on_landmarks(stream, rows, job)
    if stream.features is None:
        enough, part = max(_ENOUGH, 2 * stream.landmarks), stream.parts[index]
        fixing = min(p.count + rows.count * (p is part) for p in stream.parts) >= enough
        most = (_FIXED_ON if fixing else _HELD) * enough
        _require_room_to_hold(stream, part, rows, most, job)
        if rows.count + part.count > most and rows.layout.storage != "samples":
            rows.reduce(summarise, job)  # checks the rows that the sample leaves out
        random = np.random.default_rng([stream.seed, index, part.count])
        reservoir = with_rows(part.reservoir, rows, most, random)
        holding = _with_part(stream, index, replace(part, count=part.count + rows.count, reservoir=reservoir))
        if not fixing:
            return holding
        with job.holding(planner.copy_of(rows_of(reservoir.rows, "", rows.layout))):
            stream = _fixed(holding, stream, job)  # so that all of this batch counts
        del holding, reservoir
    return _summed(stream, index, rows, rows.count, job)


def solved(stream: Stream, job: Job) -> Alignment:
    """The alignment of all the batches so far."""
    for part in stream.parts:
        if part.count < 2:
            raise NotFittedError(
                f"partial_fit has seen {part.count} rows of the domain {part.name!r}, "
                "but a covariance needs at least 2"
            )
    fixed = _fixed(stream, stream, job) if stream.features is None else stream
    features = fixed.features
    assert features is not None
    job.require(planner.stream_solution(features.support.count), "solving this stream")

    def side(part: Part) -> Side:
        assert part.moments is not None
        inside = float(part.moments.covariance.trace())
        captured = inside / (inside + part.outside) if inside > 0 else 1.0
        covariance = FiniteCovariance(features, part.moments, f"the {part.name}", part.count, captured, job)
        return Side(part.name, covariance, part.translation)

    *sources, target = fixed.parts
    if target.place is not None:
        places = {f"the domain {part.name!r}": part.place for part in sources if part.place is not None}
        warn_if_apart(places, target.place, fixed.setup.kernel, fixed.recipe, _UNFAIR_START)
    alignment, existing, _ = align(
        fixed.setup, stream.recipe, map(side, sources), side(target).covariance, job
    )
    warn_if_fewer(alignment, stream.recipe.count, existing, "the target")
    return replace(alignment, stream=stream, place=fixed.place)


def _with_part(stream: Stream, index: int, part: Part) -> Stream:
    return replace(stream, parts=(*stream.parts[:index], part, *stream.parts[index + 1 :]))


def _require_room_to_hold(stream: Stream, part: Part, rows: Rows, most: int, job: Job) -> None:
    """Refuse a batch that is over the budget, and quote one that lasts until the landmarks are chosen."""
    held = {p.name: rows_of(p.reservoir.rows, "", rows.layout) for p in stream.parts if p.reservoir}
    memory = planner.holding_back(rows, [held[part.name]] if part.name in held else [], most)
    if memory.size > job.spare:
        longest = max(some.entries(1) for some in (rows, *held.values()))
        longest += most_added(stream.recipe, rows.layout, longest)
        count = _FIXED_ON * max(_ENOUGH, 2 * stream.landmarks)
        outline = SimpleNamespace(starts=longest * np.arange(count + 1))  # all that a plan reads of the data
        full = Rows(outline, rows.name, rows.layout, count, rows.single, np.ones(count))
        later = planner.copy_of(full) + least_room(_request(stream, [full] * len(stream.parts), job))
        job.require(in_turn(memory, later, planner.stream_solution(stream.landmarks)), "this stream")


def _needs_no_rows(stream: Stream) -> bool:
    kernel = stream.setup.kernel
    scaled = kernel.gamma is not None or callable(kernel.function) or kernel.function in ("linear", "cosine")
    return scaled and stream.setup.given_landmarks is not None and not stream.recipe.center


def _request(stream: Stream, domains: list[Rows], job: Job) -> Request:
    setup = stream.setup
    landmarks = (
        stream.landmarks
        if setup.given_landmarks is None
        else rows_of(setup.given_landmarks, "landmarks", setup.layout)
    )
    return Request(
        setup.kernel, domains, "landmarks", landmarks, None, stream.seed, job, stream.recipe.count, "axes"
    )


def _with_features(stream: Stream, request: Request) -> Stream:
    """`stream` with its landmark features, in float64: later batches may need more digits than these."""
    request = replace(request, kernel=request.kernel.in_double())
    features = solve(request, lambda solver: cast(FiniteCovariance, solver(request.target)).features)
    return replace(stream, setup=replace(stream.setup, kernel=features.support.kernel), features=features)


def _fixed_on_landmarks(stream: Stream, rows: Rows, job: Job) -> Stream:
    landmarks = rows_of(stream.setup.given_landmarks, "landmarks", stream.setup.layout)
    kernel = stream.setup.kernel
    request = _request(stream, [landmarks], job)
    require_room([request], planner.stream_step(rows, landmarks))
    if callable(kernel.function):
        kernel = validation_pass(kernel, [landmarks], stream.seed, job, must_vary=False).kernel
    else:
        kernel = resolve(kernel, [landmarks], [summarise(landmarks, job)], stream.seed, job)
    return _with_features(stream, replace(request, kernel=kernel))


def _fixed(sampled: Stream, stream: Stream, job: Job) -> Stream:
    """`stream` with its held rows summed into moments. Landmarks and bandwidth are chosen on `sampled`."""
    layout = stream.setup.layout
    domains = [part.reservoir.opened(f"the {part.name}", layout) for part in sampled.parts if part.reservoir]
    request = _request(stream, domains, job)
    request, places = validate_domains(request, stream.recipe, must_vary=False)
    parts = tuple(
        Part(part.name, translation=rows.translation)
        for part, rows in zip(stream.parts, request.domains, strict=True)
    )
    fixed = _with_features(replace(stream, parts=parts, place=places[-1]), request)
    for index, part in enumerate(stream.parts):
        if part.reservoir is not None:
            fixed = _summed(fixed, index, part.reservoir.opened("X", layout), part.count, job)
    return fixed


def _summed(stream: Stream, index: int, rows: Rows, count: int, job: Job) -> Stream:
    """`stream` with `rows` added to the moments of one part, where they stand for `count` rows."""
    assert stream.features is not None
    part, support = stream.parts[index], stream.features.support.converted(stream.setup.kernel.in_double())
    rows = replace(rows, translation=part.translation)
    job.require(planner.stream_step(rows, rows_of(support.rows, "", rows.layout)), "this batch")
    features = replace(stream.features, support=support, whiten_tiles=True)
    moments = features.moments(rows, job)
    outside = call_beside([rows.sample(_JUDGED, stream.seed)], partial(_outside, features), job)
    place = None
    if stream.tracks_places and (part.place is not None or part.moments is None):
        place = Place.of(rows, rows.reduce(summarise, job))
    if part.moments is not None:
        share = moments.weight / (moments.weight + part.moments.weight)
        outside = part.outside + (outside - part.outside) * share
        place = part.place and place and part.place.pooled(place, share)
        moments = part.moments + moments
    summed = replace(part, count=part.count + count, moments=moments, outside=outside, place=place)
    return _with_part(stream, index, summed)


def _outside(features: Features, rows: Rows, *, job: Job) -> float:
    """The mean squared distance of the rows from the landmarks' span."""
    batch = features.support.kernel.batch(rows.read(0, rows.count))
    inside = batch.against(features.support)
    if features.whitening is not None:
        multiply_by_upper(inside, features.whitening)
    return max(0.0, float(rows.shares() @ (batch.diagonal() - np.einsum("ij,ij->i", inside, inside))))
