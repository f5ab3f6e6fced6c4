"""Settings as files and pickles keep them, so that they open on a machine with no GPU and no PyTorch."""

import copy
from typing import Any, Self

from .._inputs import foreign


def portable_settings(values: dict[str, Any], fitted: bool) -> dict[str, Any]:
    """The values without tensors. An unfitted model keeps its device's name, as it may go to a worker."""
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
