"""The arguments that every model takes: their description, and their checks."""

import numbers
from collections.abc import Sequence
from inspect import cleandoc
from typing import Any

import numpy as np

from .._inputs.opening import open_like, open_together, with_weights
from .._inputs.rows import Rows
from .._methods.offsets import centres_by_default
from .._methods.recipe import Recipe
from .._operators.bandwidth import checked_kernel
from .._operators.copies import snapshot
from .._operators.device_ops import chosen_device
from .._runtime import checks
from .._runtime.resources import Job
from .._solvers.choice import chosen_solver
from .._solvers.request import Request
from .._typing import Data, Progress

DEFAULT_MEMORY = "1GB"

SETTINGS_DOC = """\
kernel : str or callable, default "rbf"
        One of "linear", "rbf", "poly", "laplacian", "chi2" and "cosine", with scikit-learn's formulas,
        "exponential", which is exp(-gamma |a - b|) with the Euclidean distance,
        or a function from two batches of samples to their block of kernel values.
    gamma : float, optional
        The kernel's scale. None takes it from the data.
    degree : int, default 3
        Of the "poly" kernel.
    coef0 : float, default 1.0
        Of the "poly" kernel.
    solver : {"auto", "exact", "landmarks"}, default "auto"
        "auto" is exact while no domain has more than 10,000 rows. Beyond that it takes landmarks, and
        sketches their moments where that is quicker and within 0.5% of "landmarks".
    landmarks : int or rows, default 1024
        For the landmark solver: how many to choose, or the rows themselves.
    max_memory : int or str, default "1GB"
        The peak beyond inputs, outputs and the fitted model, in bytes or as text such as "512MB".
    n_threads : int, optional
        None follows the BLAS thread limit, CPU affinity and CPU quota, and is 1 for a callable kernel.
    tol : float, optional
        The relative residual at which the exact solver stops. None is 1e-8, or 1e-5 in float32.
    random_state : int, Generator or None, default 0
        Seeds the landmarks, the samples and the starting vectors.
    progress : bool or callable, default False
        True shows a tqdm bar. A callable receives ``(stage, done, total)``.
    device : str or torch.device, optional
        Where the passes over the rows run: "cpu", "cuda", "cuda:1" and so on. None follows the rows.
        A GPU needs the ``torch`` extra, and `max_memory` bounds its memory too."""


def with_settings(docstring: str | None, settings: str) -> str | None:
    """The docstring with "{settings}" filled in. Both are dedented, since Python 3.13 dedents docstrings."""
    return docstring and cleandoc(docstring).replace("{settings}", cleandoc(settings))


def job_for(
    kernel: object,
    inputs: Sequence[Rows],
    device: object,
    max_memory: object,
    n_threads: object,
    progress: Progress = False,
) -> Job:
    """A job with these settings, on one thread for a user's function unless they ask for more."""
    threads = 1 if n_threads is None and callable(kernel) else n_threads
    return Job(max_memory, threads, progress, chosen_device(device, kernel, inputs))


def validate_request(
    model: Any, data: dict[str, Data], weights: dict[str, Data], opener: Any = open_together
) -> Request:
    """A request with the model's checked settings and its opened domains, the target last."""
    kernel = checked_kernel(model.kernel, model.gamma, model.degree, model.coef0)
    solver = checks.one_of(model.solver, "solver", ("auto", "exact", "landmarks"))
    tol = None if model.tol is None else checks.positive_number(model.tol, "tol")
    opened = opener(data, kernel.function)
    domains = [with_weights(rows, weights[name], name) for rows, name in zip(opened, weights, strict=True)]
    landmarks: int | Rows
    if isinstance(model.landmarks, numbers.Number | np.generic | str | None):
        landmarks = checks.whole_number(model.landmarks, "landmarks")
    else:
        landmarks = open_like(domains[0].layout, model.landmarks, "landmarks")
        if not landmarks.count:
            raise ValueError("landmarks has no rows")
        landmarks = snapshot(landmarks)
    seed, job = checks.seed(model.random_state), model._job(kernel.function, *domains)
    return Request(
        kernel,
        domains,
        chosen_solver(solver, domains),
        landmarks,
        tol,
        seed,
        job,
        may_sketch=solver == "auto",
    )


def recipe_of(model: Any, method: str, center: object = False) -> Recipe:
    rho = None if model.rho is None else checks.positive_number(model.rho, "rho", or_zero=True)
    count = checks.whole_number(model.n_components, "n_components")
    moves = centres_by_default(model.kernel) if center is None else checks.flag(center, "center")
    return Recipe(method, count, rho, moves, model.gamma is None, keep_zeros=center is None)
