"""The calls that extend a fit: `partial_fit` and `add_domain`."""

from dataclasses import replace
from typing import Any

from .._inputs.opening import with_weights
from .._inputs.rows import Rows, rows_of
from .._methods.alignment import Alignment, Part, Stream
from .._methods.fitting import with_domain
from .._methods.recipe import Recipe, index_of_name, plain_name
from .._methods.streaming import fed
from .._runtime import checks
from .._solvers.choice import chosen_solver
from .._solvers.request import Request
from .._typing import Data
from .settings import validate_request


def with_batch(model: Any, recipe: Recipe, X: Data, domain: object, weights: Data | None) -> Stream:
    """The model's stream, or a new one, with a batch added to one domain."""
    if model.solver == "exact":
        raise ValueError('partial_fit needs the landmark solver, but solver is "exact"')
    if model._state is None:
        request = validate_request(model, {"X": X}, {"sample_weight": weights})
        parts = tuple(map(Part, ("source", "target") if recipe.aligns else ("target",)))
        count = request.landmarks.count if isinstance(request.landmarks, Rows) else request.landmarks
        setup = replace(request.setup(request.kernel), solver="landmarks")
        stream, rows = Stream(setup, recipe, parts, None, count, request.seed), request.target
    else:
        stream = resumed(model._state)
        stream = replace(
            stream, recipe=replace(stream.recipe, method=recipe.method, count=recipe.count, rho=recipe.rho)
        )
        rows = with_weights(stream.setup.open(X, "X"), weights, "sample_weight")
    index = index_of_name(domain, [part.name for part in stream.parts])
    if not rows.single:
        stream = replace(
            stream, setup=replace(stream.setup, layout=replace(stream.setup.layout, single=False))
        )
    with model._job(stream.setup.kernel.function, rows) as job:
        return fed(stream, index, rows, job)


def resumed(state: Alignment | Stream) -> Stream:
    """The stream from which a fitted state can go on. Raises if it has kept no sums."""
    if isinstance(state, Stream):
        return state
    if state.stream is not None and len(state.stream.parts) == len(state.domains):
        return state.stream
    if state.stream is not None:
        cause = "add_domain, as it would move the axes that the added domain lies on"
    elif state.setup.solver == "exact":
        cause = "an exact fit"
    else:
        cause = 'this fit: only one with solver="landmarks" keeps its sums, and KOT\'s "mle" never does'
    raise ValueError(
        f"partial_fit cannot go on after {cause}. Refit: give all the batches to a new model's partial_fit"
    )


def with_source(model: Any, X: Data, name: object, weights: Data | None) -> Alignment:
    """The model's alignment with one more source."""
    fitted, name = model._fitted, plain_name(name, "name")
    if fitted.recipe is None:
        raise ValueError("this model is from format 1, which lacks what add_domain needs: refit it")
    if name in [domain.name for domain in fitted.domains]:
        raise ValueError(f"name is {name!r}, but the model has a domain of that name already")
    setup = fitted.setup
    rows = with_weights(setup.open(X, "X"), weights, "sample_weight")
    solver = chosen_solver("landmarks" if setup.solver == "landmarks" else model.solver, [rows])
    landmarks: int | Rows
    if setup.given_landmarks is None:
        landmarks = checks.whole_number(model.landmarks, "landmarks")
    else:
        landmarks = rows_of(setup.given_landmarks, "landmarks", setup.layout)
    tol = None if model.tol is None else checks.positive_number(model.tol, "tol")
    request = Request(
        setup.kernel,
        [rows],
        solver,
        landmarks,
        tol,
        checks.seed(model.random_state),
        model._job(setup.kernel.function, rows),
    )
    return with_domain(fitted, fitted.recipe, name, request)
