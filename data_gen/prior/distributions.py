"""Parameter distributions, which a config holds as text such as `lognormal(0.2, 0.5, 0.9)`."""

import math
import re
from typing import NamedTuple

_PATTERN = re.compile(r"\s*(normal|lognormal)\((.*)\)\s*")


class ParameterPrior(NamedTuple):
    """A parameter is zero, or with `probability` normal or log-normal around `median`."""

    median: float
    deviation: float = 0.0
    probability: float = 1.0
    is_lognormal: bool = False


def normal(mean: float, deviation: float = 0.0, probability: float = 1.0) -> str:
    """Formats a distribution that is normal with `probability`, and otherwise zero."""
    return f"normal({mean:g}, {deviation:g}, {probability:g})"


def lognormal(median: float, log_deviation: float = 0.5, probability: float = 1.0) -> str:
    """Formats a distribution that is log-normal with `probability`, and otherwise zero."""
    return f"lognormal({median:g}, {log_deviation:g}, {probability:g})"


def parse_distribution(value: str | float, key: str) -> ParameterPrior:
    """Parses a distribution.

    Args:
        value: A constant, or `normal(...)` or `lognormal(...)` with two or three numbers.
        key: The config key, for the error message.

    Returns:
        The parsed distribution.

    Raises:
        ValueError: If `value` has another form, or a number is out of range.
    """
    match = _PATTERN.fullmatch(str(value))
    try:
        numbers = [float(text) for text in match[2].split(",")] if match else [float(value)]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) in ((2, 3) if match else (1,)) and all(map(math.isfinite, numbers)):
        median, deviation, probability = (*numbers, *(0.0, 0.0, 1.0)[len(numbers) :])
        if deviation >= 0 and 0 <= probability <= 1:
            is_lognormal = match is not None and match[1] == "lognormal"
            return ParameterPrior(median, deviation, probability, is_lognormal)
    raise ValueError(
        f"{key} is {value!r}: expected a number, 'normal(mean, deviation[, probability])' or "
        "'lognormal(median, log_deviation[, probability])', with probability from 0 to 1"
    )
