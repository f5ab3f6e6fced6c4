"""The estimates of the class mix and of each source's worth, against made truths."""

import numpy as np
import pytest

from kcov._adapting.joining import source_weights
from kcov._adapting.mix import mix_beside_drift


@pytest.mark.parametrize("drift", [0, 0.5])
def test_a_change_of_mix_is_told_from_a_drift(drift):
    random, shares = np.random.default_rng(0), np.full(900, 1 / 900)
    labels, truth = np.arange(900) % 3, random.choice(3, 900, p=[0.7, 0.2, 0.1])
    source, target = (random.normal(size=(900, 30)) + 8 * np.eye(30)[own] for own in (labels, truth))
    found = mix_beside_drift(source, labels, shares, target + drift * random.normal(size=30), shares)
    assert found == pytest.approx(np.bincount(truth) / 900, abs=0.02 + drift / 4)


def test_only_a_source_without_signal_is_dropped():
    random = np.random.default_rng(0)
    scores, groups = random.normal(size=(800, 1)), np.arange(800) // 200
    targets = scores + random.normal(size=(800, 1)) * np.array([0.3, 0.3, 1.5, 0.3])[groups, None]
    targets[:200] = random.permutation(targets[:200])
    assert source_weights(scores, targets, groups, 4) == pytest.approx([0, 1, 1, 1], abs=0.01)
