"""`Integrator` and its shorthand `integrate`, which take the batches' differences out of their rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._batches.atlas import Atlas
from .._batches.design import Batches, Covariates
from .._batches.integrating import extended, fitted_atlas, model_memory
from .._inputs.opening import open_tables
from .._inputs.rows import Rows
from .._runtime import checks
from .._runtime.resources import Job
from .._typing import Data, Progress
from .model import KeepsDeviceInCopies, Savable, lock_of
from .settings import DEFAULT_MEMORY, job_for


@dataclass(eq=False, repr=False, kw_only=True)
class Integrator(KeepsDeviceInCopies, Savable[Atlas]):
    """The stored form of `integrate`: it maps more rows of its batches, and takes in later batches.

    It holds a sample of up to 4,000 merged rows with their covariates, and so does its file.

    Parameters
    ----------
    max_memory, n_threads, random_state, progress, device : as for `kcov.KOT`

    References
    ----------
    Korsunsky et al. (2019)
        Fast, sensitive and accurate integration of single-cell data with Harmony. Nature Methods 16.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X = np.random.default_rng(0).normal(size=(3, 500, 10)) + [[[0]], [[3]], [[7]]]
    >>> atlas = kcov.Integrator().fit(np.vstack(X[:2]), np.repeat(["a", "b"], 500), reference="a")
    >>> later = atlas.add_batch(X[2], "c").transform(X[2], "c")
    >>> bool(abs(later.mean()) < 0.1), np.array_equal(atlas.transform(X[0], "a"), X[0])
    (True, True)
    """

    max_memory: int | str = DEFAULT_MEMORY
    n_threads: int | None = None
    random_state: Any = 0
    progress: Progress = False
    device: Any = None

    _state_type = Atlas

    def fit(self, X: Data, batches: Data, *, keep: Data = None, reference: Data = None) -> Self:
        """The integrator, fitted. The arguments are those of `integrate`."""
        self._state = self._fit(X, batches, keep, reference)[0]
        return self

    def fit_transform(self, X: Data, batches: Data, *, keep: Data = None, reference: Data = None) -> Data:
        """The merged rows, (rows, columns), as from `fit` and then `transform`."""
        atlas, rows, found = self._fit(X, batches, keep, reference)
        merged = self._merged(atlas, rows, found)
        self._state = atlas
        return merged

    def transform(self, X: Data, batches: Data) -> Data:
        """The rows without their batches' effects, (rows, columns). Each row's result is its own.

        Parameters
        ----------
        X : rows of shape (rows, columns)
        batches : a name for all rows, or an array or frame as in `fit`
            The batches must have been fitted or added. With several keys, a dict or a tuple gives one name
            for each. The covariates are not needed.
        """
        atlas = self._fitted
        rows = atlas.setup.open(X, "X")
        return self._merged(atlas, rows, Batches.of(batches, rows, atlas.maps[0].keys))

    def add_batch(self, X: Data, batches: Data, *, keep: Data = None) -> Self:
        """The integrator, with a new batch fitted onto its result. No earlier row's result changes.

        Parameters
        ----------
        X : rows of shape (rows, columns)
        batches : the new batch's name, or names as for `transform`
            Several new batches may come at once. With several keys, each row must be new under one of them.
        keep : as in `fit`
            These rows' covariates, if the fit had any.
        """
        with lock_of(self):
            atlas, seed = self._fitted, checks.seed(self.random_state)
            if (keep is None) == bool(atlas.kept):
                raise ValueError(
                    "the fit had keep, so add_batch needs the same covariates for the new rows"
                    if atlas.kept
                    else "add_batch cannot take keep, as the fit had none"
                )
            rows = _with_rows(atlas.setup.open(X, "X"))
            found = Batches.of(batches, rows, atlas.maps[0].keys)
            if (known := atlas.places(found)[0] >= 0).any():
                raise ValueError(
                    f"batches has {found.named(int(known.argmax()))}, which is fitted already: "
                    "transform maps its rows, and a new batch needs a new name"
                )
            found.require_rows()
            with self._job(rows) as job:
                self._state = extended(atlas, rows, found, Covariates.of(keep, rows, atlas.kept), seed, job)
        return self

    def _fit(self, X: Data, batches: Data, keep: Data, reference: Data) -> tuple[Atlas, Rows, Batches]:
        (rows,), seed = open_tables({"X": X}, "linear"), checks.seed(self.random_state)
        job, rows = self._job(rows), _with_rows(replace(rows, layout=replace(rows.layout, storage="dense")))
        if batches is None or isinstance(batches, str):
            raise ValueError(f"batches must name the batch of each row of X, but is {batches!r}")
        found, covariates = Batches.of(batches, rows), Covariates.of(keep, rows)
        found.require_rows()
        covariates.require_apart_from(found)
        with job:
            return fitted_atlas(rows, found, covariates, found.reference(reference), seed, job), rows, found

    def _merged(self, atlas: Atlas, rows: Rows, batches: Batches) -> Data:
        with self._job(rows) as job, job.holding(model_memory(rows, batches, atlas.features.width)):
            return atlas.merged(rows, batches, job)

    def _job(self, rows: Rows) -> Job:
        return job_for("linear", [rows], self.device, self.max_memory, self.n_threads, self.progress)


def integrate(
    X: Data,
    batches: Data,
    *,
    keep: Data = None,
    reference: Data = None,
    max_memory: int | str = DEFAULT_MEMORY,
    n_threads: int | None = None,
    random_state: int | np.random.Generator | None = 0,
    progress: Progress = False,
    device: object = None,
) -> Data:
    """The rows with the differences between their batches taken out, as an array of shape (rows, columns).

    It needs no labels and no reference batch. All batches are clustered together, and each is moved and
    stretched to match the others within the clusters that they share. So a type of row that one batch alone
    has stays apart, and a batch of one type is not spread over the others. `Integrator` stores the fit.

    Parameters
    ----------
    X : rows of shape (rows, columns)
        Measurements or principal components. The result keeps their order and units.
        A missing cell is filled from its row's clusters. A column of text or categories gives way to an
        indicator for each level, after the numeric columns.
    batches : array of shape (rows,), or a frame or dict of several
        The name of each row's batch, under one key or several, which may be crossed or nested. A batch needs
        at least 5 rows.
    keep : array of shape (rows,), or a frame or dict of several, optional
        Numbers or categories whose effects stay in the rows, even where they go with the batches.
    reference : a batch's name, optional
        The batch whose numbers come back bit for bit, and onto which the others go. With several keys, a dict
        says which key's.
    max_memory, n_threads, random_state, progress, device
        As for the models. The result is float32 if `X` is, and lazy if `X` is a Dask array.

    References
    ----------
    Korsunsky et al. (2019)
        Fast, sensitive and accurate integration of single-cell data with Harmony. Nature Methods 16.
    Johnson, Li and Rabinovic (2007)
        Adjusting batch effects in microarray expression data using empirical Bayes methods. Biostatistics 8.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> batches = np.repeat([0, 1], 500)
    >>> X = np.random.default_rng(0).normal(size=(1000, 10)) + 3 * batches[:, None]
    >>> Z = kcov.integrate(X, batches)
    >>> Z.shape, bool(abs(Z[:500].mean() - Z[500:].mean()) < 0.1)
    ((1000, 10), True)
    """
    integrator = Integrator(
        max_memory=max_memory,
        n_threads=n_threads,
        random_state=random_state,
        progress=progress,
        device=device,
    )
    return integrator.fit_transform(X, batches, keep=keep, reference=reference)


def _with_rows(rows: Rows) -> Rows:
    if not rows.count:
        raise ValueError(f"{rows.name} has no rows")
    return rows
