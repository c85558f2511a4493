"""Reduces a model's forecasts, batch by batch, to the statistics that the metrics need."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from exf_jax.evaluation.metrics.targets import Targets
from exf_jax.evaluation.models.inference import ForecastBatch
from exf_jax.evaluation.models.interface import MEDIAN_LEVELS, Model, Quantiles
from exf_jax.forecasting.levels import DECILES, find_level_indices


@dataclass(frozen=True)
class ForecastStatistics:
    """One model's forecasts of one task. Sums run over the observed steps up to each horizon.

    Attributes:
        levels: The model's quantile levels.
        last_forecast: The quantiles of the task's last window, for the report's example.
        medians: The medians at steps `h - 2`, `h - 1` and `h`, for each horizon `h`.
        observed_counts: The number of observed outcomes.
        absolute_errors: The sum of the median's absolute errors.
        pinball_losses: The sum of the pinball losses over the deciles, or NaN without deciles.
        error_signs: The sign of outcome minus quantile at each of `Targets.risk_steps`.
    """

    levels: tuple[float, ...]
    last_forecast: Float[np.ndarray, "level step"]
    medians: Float[np.ndarray, "window horizon 3"]
    observed_counts: Float[np.ndarray, "window horizon"]
    absolute_errors: Float[np.ndarray, "window horizon"]
    pinball_losses: Float[np.ndarray, "window horizon"]
    error_signs: Float[np.ndarray, "window level risk_step"]


def reduce_forecasts(
    model: Model, targets: Targets, batches: Iterable[ForecastBatch]
) -> ForecastStatistics:
    """Consumes `batches`, which cover the task's windows, and keeps one batch in memory."""
    window_count = targets.task.window_count
    arrays: list[np.ndarray] = []
    for rows, quantiles in batches:
        levels = MEDIAN_LEVELS if targets.task.is_backtest else model.get_levels(quantiles)
        parts = _reduce_batch(targets, rows, quantiles, levels)
        arrays = arrays or [np.empty((window_count, *part.shape[1:]), part.dtype) for part in parts]
        for array, part in zip(arrays, parts, strict=True):
            array[rows] = part
        if rows[-1] == window_count - 1:
            last_forecast = quantiles[-1].copy()
    return ForecastStatistics(levels, last_forecast, *arrays)


def _reduce_batch(
    targets: Targets, rows: np.ndarray, quantiles: Quantiles, levels: tuple[float, ...]
) -> list[np.ndarray]:
    actual = targets.outcomes.extract(range(1, targets.horizons[-1] + 1), rows)
    median = quantiles[:, find_level_indices(MEDIAN_LEVELS, levels)][:, 0]
    # The path starts at step -1, so step k has index k + 1.
    path = np.hstack([targets.outcomes.extract(range(-1, 1), rows), median])
    pinball_loss = np.full_like(actual, np.nan)
    if decile_indices := find_level_indices(DECILES, levels):
        pinball_loss = compute_pinball_loss(actual, quantiles[:, decile_indices], DECILES)

    def sum_to_horizons(values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(actual), 0, values).cumsum(axis=1)[:, targets.horizons - 1]

    risk_indices = targets.risk_steps - 1
    return [
        path[:, targets.horizons[:, None] + np.arange(-1, 2)],
        sum_to_horizons(np.ones_like(actual)),
        sum_to_horizons(np.abs(actual - median)),
        sum_to_horizons(pinball_loss),
        np.sign(actual[:, None, risk_indices] - quantiles[:, :, risk_indices]).astype(np.float16),
    ]


def compute_pinball_loss(
    actual: Float[np.ndarray, "window horizon"], quantiles: Quantiles, levels: Sequence[float]
) -> Float[np.ndarray, "window horizon"]:
    """Computes the pinball loss.

    Args:
        actual: The outcomes.
        quantiles: The forecasts.
        levels: The level of each quantile.

    Returns:
        The mean loss over `levels`, for each window and step.
    """
    errors = actual[:, None] - quantiles
    return (np.asarray(levels) @ errors - np.minimum(errors, 0).sum(axis=1)) / len(levels)
