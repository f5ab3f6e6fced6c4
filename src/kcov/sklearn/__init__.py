"""scikit-learn estimators in skada's convention. Needs the ``sklearn`` extra.

Both domains come in one ``X``. ``sample_domain >= 0`` marks source rows, and a negative value target rows.
"""

from .. import _publish
from ._adapters import KOTAdapter, KWCAdapter
from ._corrector import Corrector
from ._integrator import Integrator
from ._learners import AlignedClassifier, AlignedRegressor
from ._scoring import make_domain_scorer

__all__ = [
    "AlignedClassifier",
    "AlignedRegressor",
    "Corrector",
    "Integrator",
    "KOTAdapter",
    "KWCAdapter",
    "make_domain_scorer",
]

_publish()  # the tools that these wrap
for _name in __all__:
    globals()[_name].__module__ = __name__  # the path that pickles record
