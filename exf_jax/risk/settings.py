"""The validated arguments that a risk report and a backtest share."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from exf_jax.errors import UserError
from exf_jax.forecasting.paths.sampling import validate_path_request
from exf_jax.forecasting.paths.tails import MIN_LEVEL
from exf_jax.forecasting.preprocessing import LAST_VALUE_READINGS, LastValueReading

if TYPE_CHECKING:
    from exf_jax.forecasting import Forecaster

DEFAULT_HORIZONS = (1, 10)
DEFAULT_CONFIDENCE = (0.975, 0.99)
REPORT_PATH_COUNT = 20_000
BACKTEST_PATH_COUNT = 2000


@dataclasses.dataclass(frozen=True)
class RiskSettings:
    """Sorted, distinct horizons and confidence levels, and the options of the simulation."""

    horizons: tuple[int, ...]
    confidence: tuple[float, ...]
    path_count: int
    seed: int
    preprocess: bool
    last_value: LastValueReading


def make_settings(
    horizons: Any,
    confidence: Any,
    path_count: int,
    seed: int = 0,
    preprocess: bool = True,
    last_value: LastValueReading = "auto",
) -> RiskSettings:
    """Validates and sorts the arguments of `compute_risk` that have the same names.

    Returns:
        The settings.

    Raises:
        UserError: If a horizon is not a positive integer, a confidence level is out of range, or
            `path_count` leaves no scenario beyond the highest level.
    """
    steps, levels = np.ravel(horizons), np.ravel(confidence)
    if not steps.size or steps.dtype.kind not in "iu" or steps.min() < 1:
        raise UserError(f"horizons is {horizons!r}: give positive integers, such as 1 and 10")
    is_numeric = levels.size and levels.dtype.kind in "iuf"
    if not is_numeric or not ((levels >= 0.5) & (levels <= 1 - MIN_LEVEL + 1e-9)).all():
        raise UserError(
            f"confidence is {confidence!r}: give levels from 0.5 to {1 - MIN_LEVEL:g}, such as 0.99"
        )
    if last_value not in LAST_VALUE_READINGS:
        raise UserError(f"last_value is {last_value!r}: choose {', '.join(LAST_VALUE_READINGS)}")
    validate_path_request(1, 1, path_count, seed)
    if path_count < (min_path_count := round(1 / (1 - levels.max()))):
        raise UserError(
            f"path_count is {path_count}, which leaves no path beyond the confidence level "
            f"{levels.max():g}: use at least {min_path_count:,}"
        )
    return RiskSettings(
        tuple(np.unique(steps).tolist()),
        tuple(np.unique(levels).tolist()),
        path_count,
        seed,
        preprocess,
        last_value,
    )


def resolve_model(model: Any, trust_code: bool = False) -> "Forecaster":
    """Returns `model` if it is a `Forecaster`, and otherwise what `from_pretrained` loads."""
    from exf_jax.forecasting import Forecaster, from_pretrained

    if model is None:
        return _load_bundled_model()
    # A checkpoint directory is not cached, because it may be rewritten between calls.
    return model if isinstance(model, Forecaster) else from_pretrained(model, trust_code=trust_code)


@functools.cache
def _load_bundled_model() -> "Forecaster":
    from exf_jax.forecasting import from_pretrained

    return from_pretrained()
