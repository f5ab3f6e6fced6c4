"""The name under which each kind of record is stored. A class may be renamed or moved, and its tag never."""

from .._correcting import stored
from .._inputs.rows import Layout
from .._learning import heads, predictor, report, steps
from .._linalg.moments import Moments
from .._methods import alignment, offsets, recipe, stream
from .._operators import kernels, maps, reservoir
from .._solvers.features import Features
from .._solvers.request import Setup

CLASSES: dict[str, type] = {
    "Setup": Setup,
    "Layout": Layout,
    "Kernel": kernels.Kernel,
    "Batch": kernels.Batch,
    "Term": maps.Term,
    "KernelMap": maps.KernelMap,
    # KWC, KOT and KernelCovariance
    "Alignment": alignment.Alignment,
    "Domain": alignment.Domain,
    "Recipe": recipe.Recipe,
    "Place": offsets.Place,
    "Stream": stream.Stream,
    "Part": stream.Part,
    "Reservoir": reservoir.Reservoir,
    "Moments": Moments,
    "Features": Features,
    # The learners
    "Learner": predictor.Predictor,
    "LearnerDomain": predictor.Domain,
    "Classes": predictor.Classes,
    "Function": predictor.Function,
    "FunctionTerm": predictor.Term,
    "NearestRows": predictor.NearestRows,
    "Affine": steps.Affine,
    "Interpolation": steps.Interpolation,
    "Winsorise": steps.Winsorise,
    "Encode": steps.Encode,
    "Linear": heads.Linear,
    "Discriminant": heads.Discriminant,
    "MultiScale": heads.MultiScale,
    "Largest": heads.Largest,
    "NeighbourMean": heads.NeighbourMean,
    "Diagnostics": report.Diagnostics,
    "ColumnNote": report.ColumnNote,
    # Corrector
    "Correction": stored.Correction,
    "CorrectionGroup": stored.Group,
    "Mixing": stored.Mixing,
}
TAGS = {cls: tag for tag, cls in CLASSES.items()}
