"""One lock for each model, kept outside it so that copies and pickles need not know of it."""

from threading import Lock, RLock
from typing import Any
from weakref import WeakValueDictionary

_in_use = WeakValueDictionary[int, Any]()
_guard = Lock()


def lock_of(model: object) -> Any:
    """The re-entrant lock for calls that read the model's state and then replace it."""
    with _guard:
        return _in_use.setdefault(id(model), RLock())
