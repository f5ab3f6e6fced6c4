"""The arguments that every model takes."""

from dataclasses import dataclass
from typing import Any

from .._typing import Data, KernelFunction, Progress

DEFAULT_MEMORY = "1GB"

SETTINGS_DOC = """\
kernel : str or callable, default "rbf"
        One of "linear", "rbf", "poly", "laplacian", "chi2" and "cosine", with scikit-learn's formulas,
        or a function from two batches of samples to their block of kernel values.
    gamma : float, optional
        The kernel's scale. None takes it from the data.
    degree : int, default 3
        Of the "poly" kernel.
    coef0 : float, default 1.0
        Of the "poly" kernel.
    solver : {"auto", "exact", "landmarks"}, default "auto"
        "auto" is exact while no domain has more than 10,000 rows.
    landmarks : int or rows, default 1024
        For the landmark solver: how many to choose, or the rows themselves.
    max_memory : int or str, default "1GB"
        The peak beyond inputs, outputs and the fitted model, in bytes or as text such as "512MB".
    n_threads : int, optional
        None follows the BLAS thread limit and CPU affinity, and is 1 for a callable kernel.
    tol : float, optional
        The relative residual at which the exact solver stops. None is 1e-8, or 1e-5 in float32.
    random_state : int, Generator or None, default 0
        Seeds the landmarks, the samples and the starting vectors.
    progress : bool or callable, default False
        True shows a tqdm bar. A callable receives ``(stage, done, total)``."""


def default_threads(kernel: object, n_threads: int | None) -> int | None:
    """A user's function is not called from several threads unless they ask for it."""
    return 1 if n_threads is None and callable(kernel) else n_threads


@dataclass(eq=False, repr=False, kw_only=True)
class Settings:
    kernel: str | KernelFunction = "rbf"
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0
    solver: str = "auto"
    landmarks: Data = 1024
    max_memory: int | str = DEFAULT_MEMORY
    n_threads: int | None = None
    tol: float | None = None
    random_state: Any = 0
    progress: Progress = False
