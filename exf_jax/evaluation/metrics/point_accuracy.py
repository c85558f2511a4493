"""Tier 1, point accuracy: the median's MASE and hit rates (section 5.2, Eq. 11, Table 6)."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from exf_jax.evaluation.arrays import divide_or_nan
from exf_jax.evaluation.metrics.forecast_statistics import ForecastStatistics
from exf_jax.evaluation.metrics.scores import MetricKey, Score
from exf_jax.evaluation.metrics.targets import PerWindow, Targets

TIER = "1"


def compute_scores(targets: Targets, statistics: ForecastStatistics) -> Iterator[Score]:
    """Yields each tier 1 metric at each horizon and change period."""
    for index, horizon in enumerate(targets.task.horizons):
        mase = compute_mase(targets, statistics, index)
        yield targets.compute_mean_score(MetricKey(TIER, "mase_raw", horizon), mase)
        predicted = statistics.medians[:, index]
        actual = targets.outcomes.extract(range(horizon - 2, horizon + 1))
        for period in targets.list_change_periods(horizon):
            metrics = _compute_change_metrics(targets, predicted, actual, horizon, period)
            for metric, values in metrics.items():
                yield targets.compute_mean_score(MetricKey(TIER, metric, horizon, period), values)


def compute_mase(targets: Targets, statistics: ForecastStatistics, horizon_index: int) -> PerWindow:
    """Returns the mean absolute error up to a horizon, over the context's mean absolute step."""
    errors, counts = statistics.absolute_errors, statistics.observed_counts
    return divide_or_nan(errors, counts)[:, horizon_index] / targets.absolute_scale


def compute_hits(
    predicted: PerWindow, actual: PerWindow, tolerance: PerWindow | float = 0.0
) -> PerWindow:
    """Scores the signs of changes.

    Args:
        predicted: The predicted changes.
        actual: The actual changes.
        tolerance: The magnitude up to which a change counts as zero.

    Returns:
        1 for the correct sign, 0 for the opposite sign, 0.5 for a predicted change of zero, and NaN
        if the actual change is zero or missing.
    """
    predicted_sign = np.where(np.abs(predicted) <= tolerance, 0, np.sign(predicted))
    return np.where(np.abs(actual) > tolerance, (1 + predicted_sign * np.sign(actual)) / 2, np.nan)


def _compute_change_metrics(
    targets: Targets,
    predicted: Float[np.ndarray, "window 3"],
    actual: Float[np.ndarray, "window 3"],
    horizon: int,
    period: int,
) -> dict[str, PerWindow]:
    """`predicted` and `actual` are the values at steps `horizon - 2` to `horizon`."""
    base = targets.get_values(-period)
    predicted_change, actual_change = predicted[:, -1] - base, actual[:, -1] - base
    # A straight line's second difference is rounding error, which must not count as a sign.
    tolerance = 1e-9 * targets.absolute_scale + 8 * np.spacing(np.abs(predicted[:, -1]))
    change_hits = compute_hits(predicted_change, actual_change, tolerance)
    first_difference_hits, second_difference_hits = (
        compute_hits(np.diff(predicted, order)[:, -1], np.diff(actual, order)[:, -1], tolerance)
        for order in (1, 2)
    )
    # At one step from the origin, the change and the first difference are the same event.
    strict_hits = (
        change_hits if (horizon, period) == (1, 0) else change_hits * first_difference_hits
    )
    error = np.abs(predicted_change - actual_change)
    return {
        "mase_difference": error / targets.absolute_scale,
        "mase_relative": divide_or_nan(error, base) / targets.relative_scale,
        "hit_rate": change_hits,
        "hit_rate_1": strict_hits,
        "hit_rate_2": strict_hits * second_difference_hits,
    }
