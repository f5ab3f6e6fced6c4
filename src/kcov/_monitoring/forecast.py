"""From the evidence to each expected score, its interval and its alert. All the fitted numbers are here."""

from typing import NamedTuple

import numpy as np

from .evidence import ClassSigns, NumberSigns, Signs

_Z = 1.645  # standard errors that leave 5% on each side
_NOTABLE_DROP, _NOTABLE_GROWTH = 0.05, 1.25  # of an accuracy or an AUC, and of an RMSE
_LEAST_NOVEL = 0.3  # for the interval, since a shift may change the answers of rows that look familiar
_LEAST_ERROR = 0.2  # of the reference's squared error, under which no batch is expected


class Constants(NamedTuple):
    """`python -m bench.monitoring FOLDER` fits these."""

    belief: float = 0.26  # the accuracy that is lost with each point of the probability of being right
    agreement: float = 0.86  # and with each point of agreement, which tells where probabilities are too even
    drop_margin: float = 0.24  # what a shift leaves unknown of an accuracy or an AUC
    novel: float = 1.2  # the error from rows unlike the reference's, which the judge shares and cannot see
    novel_corrected: float = 1.2  # more of it where they stay so after a correction
    growth_margin: float = 10.1  # how much of such unseen error any shift may hide
    fall_margin: float = 0.6  # how far the judge may overstate a change of the RMSE


FITTED = Constants()


class Score(NamedTuple):
    reference: float
    expected: float
    interval: tuple[float, float]
    alert: bool


def forecast(found: Signs, constants: Constants = FITTED) -> dict[str, Score]:
    """Each metric's score by its name. The first is "accuracy" or "rmse"."""
    if isinstance(found, NumberSigns):
        return _of_numbers(found, constants)
    rise = constants.belief * found.belief + constants.agreement * found.agreement
    shares = {"accuracy": (found.accuracy, found.noise, rise), "auc": found.auc}
    return {name: _share(*own, found.shifted, constants) for name, own in shares.items() if own}


def unharmed(found: Signs) -> Signs:
    """The evidence for a model that does not use what has changed, whatever the judge makes of that."""
    if isinstance(found, ClassSigns):
        return found._replace(belief=0, agreement=0, shifted=False, auc=found.auc and (*found.auc[:2], 0))
    variances = (found.variances[0],) * 2
    return found._replace(reweighted=found.error, dissent=0, novel=0, shifted=False, variances=variances)


def _share(reference: float, noise: float, rise: float, shifted: bool, constants: Constants) -> Score:
    margin = np.hypot(_Z * noise, shifted * constants.drop_margin * min(1, abs(rise) / _NOTABLE_DROP) ** 0.5)
    expected = min(1, max(0, reference + rise))
    interval = float(max(0, expected - margin)), float(min(1, expected + margin))
    return Score(reference, float(expected), interval, bool(-rise > max(_NOTABLE_DROP, _Z * noise)))


def _of_numbers(found: NumberSigns, constants: Constants) -> dict[str, Score]:
    error, (variance, expected_variance) = found.error, found.variances
    unit = found.shifted * (error * variance) ** 0.5  # of unseen error: between the model's and a constant's
    unseen = unit * found.novel * (constants.novel + constants.novel_corrected * found.corrected)
    squares = max(_LEAST_ERROR * error, found.reweighted + found.dissent + unseen)
    growth = np.log(squares / error) / 2 if error else float(squares > 0)
    hidden = unit * (found.novel + _LEAST_NOVEL) * constants.growth_margin / (squares or 1)
    margins = found.shifted * constants.fall_margin * min(1, abs(growth)) ** 0.5, np.log1p(hidden) / 2
    down, up = np.hypot(_Z * found.noise, margins)
    expected, low, high = (squares**0.5 * np.exp([0, -down, up])).tolist()
    alert = growth > max(np.log(_NOTABLE_GROWTH), _Z * found.noise)
    scores = {"rmse": Score(error**0.5, expected, (low, high), bool(alert))}
    if variance:
        down, up = np.hypot([down, up], _Z * found.variance_noise)
        unexplained = squares / (expected_variance + unseen or variance)
        expected, low, high = (1 - unexplained * np.exp([0, 2 * up, -2 * down])).tolist()
        scores["r2"] = Score(1 - error / variance, expected, (low, high), False)
    return scores
