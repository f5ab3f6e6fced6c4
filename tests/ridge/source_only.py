"""The base predictor by itself, with no target and no hypothesis."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

import kcov
from kcov._api.settings import validate_request
from kcov._inputs.opening import open_like, open_tables
from kcov._ridge.base import fit_base, sized
from kcov._ridge.plan import base_memory
from kcov._ridge.samples import sample_source, stored_alike


class SourceOnly:
    """Whole numbers in y are classes, and floats are numbers to predict."""

    def __init__(self, X, y, weights=None, kernel="auto", landmarks="auto", solver="auto", **settings):
        auto, grow = kernel == "auto", isinstance(landmarks, str)
        model = kcov.KOT(kernel="rbf" if auto else kernel, landmarks=1 if grow else landmarks, **settings)
        request = validate_request(model, {"X": X}, {"weights": weights}, open_tables)
        self.classes, labels = (None, y.reshape(len(y), -1)) if y.dtype.kind == "f" else np.unique(y, 0, 1)
        outputs = labels.shape[1] if self.classes is None else len(self.classes)
        request = replace(request, domains=[replace(request.domains[0], labels=labels)])
        request, _, sparse = stored_alike(sized(request, solver, grow), None)
        self.layout, self.model = request.domains[0].layout, model
        self.memory = base_memory(request, request.domains[0], outputs, auto)
        with request.job:
            classes, random = outputs * (self.classes is not None), np.random.default_rng(request.seed)
            self.source, self.profile = sample_source(request, classes, sparse, random)
            self.base = fit_base(
                request, self.source.after(self.profile.clean), self.profile, outputs, auto, grow
            )

    def values(self, X, member=0):
        rows = open_like(self.layout, X, "X")
        with self.model._job(self.base.kernel.function, rows) as job:
            return self.base.members[member].function.then(after=self.profile.clean).values(rows, job)

    def probabilities(self, X, member=0):
        held = self.base.held
        return softmax(self.values(X, member) + np.log(np.bincount(held.labels, held.shares())), axis=1)

    def predict(self, X, member=0):
        if self.classes is None:
            return self.values(X, member).squeeze()
        return self.classes[self.probabilities(X, member).argmax(axis=1)]
