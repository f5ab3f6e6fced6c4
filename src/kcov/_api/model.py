"""What all models share: their settings, and holding, saving and pickling their fitted state."""

import copy
import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from importlib import import_module
from threading import Lock, RLock
from typing import Any, ClassVar, Generic, Self, TypeVar, cast
from weakref import WeakValueDictionary

from .._inputs import foreign
from .._inputs.rows import Rows
from .._io.codec import Fitted
from .._io.files import for_pickle, from_pickle, write_model
from .._methods.alignment import Stream
from .._methods.streaming import solved
from .._operators.maps import KernelMap
from .._operators.outputs import apply_map
from .._runtime import checks
from .._runtime.errors import NotFittedError
from .._runtime.resources import Job
from .._typing import Data, KernelFunction, Progress
from .settings import DEFAULT_MEMORY, SETTINGS_DOC, job_for, with_settings

State = TypeVar("State", bound=Fitted)
# One lock for each model, kept outside it so that copies and pickles need not know of it.
_in_use = WeakValueDictionary[int, Any]()
_guard = Lock()


def portable_settings(values: dict[str, Any], fitted: bool) -> dict[str, Any]:
    """A model's attributes for a pickle that opens without PyTorch or a GPU: no tensor and no device.

    An unfitted model keeps its device's name, as it may go to a worker.
    """
    changes: dict[str, Any] = {
        name: foreign.as_numpy(value) for name, value in values.items() if foreign.is_tensor(value)
    }
    if values.get("device") is not None:
        changes["device"] = None if fitted else str(values["device"])
    return values | changes


class KeepsDeviceInCopies:
    """A mixin that keeps a copy's device, which `copy` would lose by going through the pickled state."""

    device: Any

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin: Any = memo.setdefault(id(self), object.__new__(type(self)))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        twin.device = self.device
        return twin


class Savable(Generic[State]):
    """The base of a dataclass of settings with one fitted state. It gives `save`, `load`, pickles and repr.

    A subclass names the record that `fit` puts in `_state`, and has the settings `max_memory`, `n_threads`,
    `random_state` and `progress`.
    """

    _state_type: ClassVar[Any]
    _unsaved: ClassVar[tuple[str, ...]] = ("device",)  # the settings that a file leaves out
    _state: Any = None

    def __repr__(self) -> str:
        changed = []
        for item in sorted(fields(cast(Any, self)), key=lambda item: bool(item.kw_only)):
            value = getattr(self, item.name)
            if type(value) is not type(item.default) or value != item.default:
                changed.append(f"{item.name}={repr(value) if getattr(value, 'shape', ()) == () else '...'}")
        return f"{type(self).__name__}({', '.join(changed)})"

    def __getstate__(self) -> dict[str, Any]:
        return portable_settings(vars(self), self._state is not None) | {"_state": for_pickle(self._state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _state=from_pickle(state["_state"]))

    @property
    def _fitted(self) -> State:
        if self._state is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        return self._state

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as one ``.npz`` file, for `kcov.load`.

        Parameters
        ----------
        path : str or path
            Used as given. A file that is there already stays whole if the save fails.
        """
        state = self._state or self._fitted  # a stream is saved unsolved
        self._check_settings()
        write_model(path, self._public_class().__name__, self._saved_settings(), state)

    def _public_class(self) -> Any:
        """kcov's own class, of which a user's may be a subclass."""
        return next(cls for cls in type(self).__mro__ if cls.__module__.partition(".")[0] == "kcov")

    def _saved_settings(self) -> dict[str, Any]:
        """The settings as a file keeps them: without a random generator or a progress callback."""
        names = [item.name for item in fields(self._public_class()) if item.name not in self._unsaved]
        settings = {name: getattr(self, name) for name in names}
        seed = settings["random_state"] if isinstance(settings["random_state"], numbers.Integral) else None
        return settings | {"random_state": seed, "progress": settings["progress"] is True}

    @classmethod
    def _restored(cls, settings: dict[str, Any], state: State) -> Self:
        """The model that `load` makes of a file's settings and its verified state."""
        if not cls._can_hold(state):
            raise ValueError("its state does not match its class")
        checks.seed(settings["random_state"])
        model = cls(**settings)
        model._check_settings()
        model._state = state
        return model

    @classmethod
    def _can_hold(cls, state: State) -> bool:
        """Whether the state is this class's, where several share a `_state_type`."""
        return True

    def _check_settings(self: Any) -> None:
        """Raise for settings that no call would accept, so that `save` writes no file that `load` refuses."""
        Job(self.max_memory, self.n_threads, self.progress)


@dataclass(eq=False, repr=False, kw_only=True)
class Model(KeepsDeviceInCopies, Savable[State]):
    """The base of the models with a kernel: their settings, and the jobs that these describe."""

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
    device: Any = None

    _output = "default"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__doc__ = with_settings(cls.__doc__, SETTINGS_DOC)

    @property
    def _fitted(self) -> State:
        # Solved on first use, so that a batch costs only its pass.
        if not isinstance(state := super()._fitted, Stream):
            return state
        with lock_of(self):
            if isinstance(stream := self._state, Stream):
                with self._job(stream.setup.kernel.function) as job:
                    self._state = solved(stream, job)
            return self._state

    @property
    def gamma_(self) -> float | None:
        """The kernel's scale, or None for a kernel without one."""
        return self._fitted.setup.kernel.gamma

    @property
    def solver_(self) -> str:
        """The solver that ran: "exact" or "landmarks"."""
        return self._fitted.setup.solver

    @property
    def n_features_in_(self) -> int:
        """The number of features. Absent if the samples were not a table."""
        if self._fitted.setup.layout.storage == "samples":
            raise AttributeError("the fitted samples were not a table, so there is no n_features_in_")
        return self._fitted.setup.layout.width

    def set_output(self, *, transform: str | None = None) -> Self:
        """The model, set to return arrays or frames from `transform` and `fit_transform`.

        A pickle keeps the choice, and `save` does not.

        Parameters
        ----------
        transform : "default", "pandas", "polars" or "pyarrow", optional
            "default" is an array, and the others are frames. One of pandas has the input's index.
            None changes nothing.
        """
        if transform is not None:
            if checks.one_of(transform, "transform", ("default", "pandas", "polars", "pyarrow")) != "default":
                import_module(transform)  # if it is missing, say so before a long fit
            self._output = transform
        return self

    def _saved_settings(self) -> dict[str, Any]:
        settings = super()._saved_settings()
        settings["kernel"] = None if callable(self.kernel) else self.kernel  # a function is not data
        if not isinstance(self.landmarks, numbers.Integral | str):
            settings["landmarks"] = None  # the state has them as they were at the fit
        return settings

    @classmethod
    def _restored(cls, settings: dict[str, Any], state: State) -> Self:
        settings["kernel"] = settings["kernel"] or state.setup.kernel.function
        if settings["landmarks"] is None:
            given = state.setup.given_landmarks
            settings["landmarks"] = Model.landmarks if given is None else given
        return super()._restored(settings, state)

    def _check_settings(self) -> None:
        self._job(self.kernel)

    def _job(self, kernel: object, *inputs: Rows) -> Job:
        """A job for passes over the `inputs`, which decide the device unless that is set."""
        return job_for(kernel, inputs, self.device, self.max_memory, self.n_threads, self.progress)

    def _apply(self, scoring: KernelMap, rows: Rows, out: Data | None = None) -> Data:
        return apply_map(scoring, rows, self._job(scoring.kernel.function, rows), out)

    def _transformed(self, scoring: KernelMap, rows: Rows, out: Data | None) -> Data:
        values = self._apply(scoring, rows, out)
        return self._framed(values, rows) if out is None else out

    def _framed(self, values: Data, rows: Rows, columns: Sequence[str] | None = None) -> Data:
        """The values in the container that `set_output` asks for, by default with columns kot0, kot1..."""
        if self._output == "default":
            return values
        from .._inputs.frames import as_frame

        columns = columns or [f"{type(self).__name__.lower()}{column}" for column in range(values.shape[1])]
        return as_frame(values, self._output, columns, rows.index)


def lock_of(model: object) -> Any:
    """The re-entrant lock for calls that read the model's state and then replace it."""
    with _guard:
        return _in_use.setdefault(id(model), RLock())
