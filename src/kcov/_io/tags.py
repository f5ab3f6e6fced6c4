"""The tags of the core's records. The tools' records carry theirs, by `stored_as`."""

from .._inputs.rows import Layout
from .._linalg.moments import Moments
from .._methods import alignment, offsets, recipe, stream
from .._operators import kernels, maps, reservoir
from .._runtime.records import CLASSES, TAGS, stored_as
from .._solvers.features import Features
from .._solvers.request import Setup

__all__ = ["CLASSES", "TAGS"]

_CORE = {
    "Setup": Setup,
    "Layout": Layout,
    "Kernel": kernels.Kernel,
    "Batch": kernels.Batch,
    "Term": maps.Term,
    "KernelMap": maps.KernelMap,
    "Alignment": alignment.Alignment,
    "Domain": alignment.Domain,
    "Recipe": recipe.Recipe,
    "Place": offsets.Place,
    "Stream": stream.Stream,
    "Part": stream.Part,
    "Reservoir": reservoir.Reservoir,
    "Moments": Moments,
    "Features": Features,
}
for _tag, _cls in _CORE.items():
    stored_as(_tag)(_cls)
