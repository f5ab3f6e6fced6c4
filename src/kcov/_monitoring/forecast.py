"""From the evidence to each expected score, its interval and its alert. All the fitted numbers are here."""

from typing import NamedTuple

import numpy as np

from .evidence import ClassEvidence, Evidence, NumberEvidence

_Z = 1.645  # standard errors that leave 5% on each side
_NOTABLE_DROP, _NOTABLE_GROWTH = 0.05, 1.25  # of an accuracy or an AUC, and of an RMSE
_LEAST_ERROR = 0.2  # of the reference's squared error, under which no batch is expected


class Constants(NamedTuple):
    """`python -m bench.monitoring FOLDER` fits these."""

    belief: float = 0.5  # the accuracy that is lost with each point of the probability of being right
    agreement: float = 0.6  # and with each point of agreement, which tells where probabilities are too even
    drop_margin: float = 0.6  # what a shift leaves unknown of an accuracy or AUC, over the root of the drop
    novel: float = (
        0.65  # the error that rows unlike the reference's add, which the judge shares and cannot see
    )
    novel_corrected: float = 1.55  # more of it where they stay so after a correction
    growth_margin: float = 1.5  # what such rows leave unknown of the RMSE's logarithm


FITTED = Constants()


class Score(NamedTuple):
    reference: float
    expected: float
    interval: tuple[float, float]
    alert: bool


def forecast(found: Evidence, constants: Constants = FITTED) -> dict[str, Score]:
    """Each metric's score by its name. The first is "accuracy" or "rmse"."""
    if isinstance(found, NumberEvidence):
        return _of_numbers(found, constants)
    rise = constants.belief * found.belief + constants.agreement * found.agreement
    shares = {"accuracy": (found.accuracy, found.noise, rise), "auc": found.auc}
    return {name: _share(*own, found.shifted, constants) for name, own in shares.items() if own}


def unharmed(found: Evidence) -> Evidence:
    """The evidence for a model that does not use what has changed, whatever the judge makes of that."""
    if isinstance(found, ClassEvidence):
        return found._replace(belief=0, agreement=0, shifted=False, auc=found.auc and (*found.auc[:2], 0))
    variances = (found.variances[0],) * 2
    return found._replace(reweighted=found.error, dissent=0, novel=0, shifted=False, variances=variances)


def _share(reference: float, noise: float, rise: float, shifted: bool, constants: Constants) -> Score:
    margin = np.hypot(_Z * noise, shifted * constants.drop_margin * abs(rise) ** 0.5)
    expected = min(1, max(0, reference + rise))
    interval = float(max(0, expected - margin)), float(min(1, expected + margin))
    return Score(reference, float(expected), interval, bool(-rise > max(_NOTABLE_DROP, _Z * noise)))


def _of_numbers(found: NumberEvidence, constants: Constants) -> dict[str, Score]:
    error, (variance, expected_variance) = found.error, found.variances
    novel = found.novel * found.shifted
    unseen = (
        novel * (constants.novel + constants.novel_corrected * found.corrected) * (error * variance) ** 0.5
    )
    squares = max(_LEAST_ERROR * error, found.reweighted + found.dissent + unseen)
    margin = np.hypot(_Z * found.noise, constants.growth_margin * novel**0.5)
    alert = squares > error * max(_NOTABLE_GROWTH, np.exp(_Z * found.noise)) ** 2
    expected, low, high = (squares**0.5 * np.exp([0, -margin, margin])).tolist()
    scores = {"rmse": Score(error**0.5, expected, (low, high), bool(alert))}
    if variance:
        margin = np.hypot(margin, _Z * found.variance_noise)
        unexplained = squares / (expected_variance + unseen or variance)
        expected, low, high = (1 - unexplained * np.exp([0, 2 * margin, -2 * margin])).tolist()
        scores["r2"] = Score(1 - error / variance, expected, (low, high), False)
    return scores
