"""A line in words, and the familiar changes of unit that it may be."""

import numpy as np

from .lines import Lines

_MARGIN_ERRORS = 3.0  # standard errors
_NAMED_MARGINS = (
    5  # a gain is named only if it is this many times its margin from 1, or most gains would match some
)
_FAMILIAR = (
    (1.8, 32, "Celsius", "Fahrenheit"),
    (1, 273.15, "Celsius", "kelvin"),
    (1.609344, 0, "miles", "kilometres"),
    (1.852, 0, "knots", "km/h"),
    (2.204623, 0, "kilograms", "pounds"),
    (2.54, 0, "inches", "centimetres"),
    (3.28084, 0, "metres", "feet"),
    (3.6, 0, "m/s", "km/h"),
    (3.785412, 0, "US gallons", "litres"),
    (4.184, 0, "calories", "joules"),
    (7, 0, "weeks", "days"),
    (10, 0, "centimetres", "millimetres"),
    (10.76391, 0, "square metres", "square feet"),
    (12, 0, "years", "months"),
    (14.50377, 0, "bar", "psi"),
    (18.016, 0, "mmol/L of glucose", "mg/dL"),
    (24, 0, "days", "hours"),
    (25.4, 0, "inches", "millimetres"),
    (28.34952, 0, "ounces", "grams"),
    (57.29578, 0, "radians", "degrees"),
    (60, 0, "hours", "minutes"),
    (100, 0, "wholes", "cents or percent"),
    (365.25, 0, "years", "days"),
    (1000, 0, "kilograms", "grams"),
    (1440, 0, "days", "minutes"),
    (3600, 0, "hours", "seconds"),
    (86400, 0, "days", "seconds"),
    (1e6, 0, "millions", "ones"),
)
_BOTH_WAYS = (*_FAMILIAR, *((1 / gain, -offset / gain, new, old) for gain, offset, old, new in _FAMILIAR))


def formula(gain: float, offset: float) -> str:
    """The line as text, such as "1.8 x + 32"."""
    return (
        f"{gain:.4g} " * (gain != 1)
        + "x"
        + f" {'-' if offset < 0 else '+'} {abs(offset):.4g}" * (offset != 0)
    )


def familiar_units(lines: Lines, index: int) -> str:
    """The changes of unit that match one line within its error, such as "from hours to minutes", or ""."""
    found, margin = [], _MARGIN_ERRORS * np.sqrt(lines.noise[index]) * lines.deviation[index]
    for gain, offset, old, new in _BOTH_WAYS:
        if offset:
            miss = (
                abs((lines.centre[index] - offset) / gain - lines.level[index]) / margin if margin else np.inf
            )
            sloped = (lines.log_gain[index] + np.log(gain)) ** 2 <= _MARGIN_ERRORS**2 * lines.gain_noise[
                index
            ]
            matches = miss < 1 and sloped
        else:
            miss = abs(np.log(gain * lines.gain[index])) / (_MARGIN_ERRORS * lines.error[index] + 1e-6)
            sharp = _NAMED_MARGINS * _MARGIN_ERRORS * lines.error[index] < abs(np.log(gain))
            matches = miss < 1 and sharp and not lines.offset[index]
        found += [(miss, f"from {old} to {new}")] * bool(matches)
    return " or ".join(text for _, text in sorted(found)[:2])
