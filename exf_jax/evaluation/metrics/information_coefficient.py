"""Tier 2, the cross-sectional information coefficient (section 5.2, Eq. 12)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float

from exf_jax.evaluation.arrays import divide_or_nan
from exf_jax.evaluation.data.window_geometry import MIN_ASSET_COUNT
from exf_jax.evaluation.metrics.forecast_statistics import ForecastStatistics
from exf_jax.evaluation.metrics.scores import MetricKey, Score
from exf_jax.evaluation.metrics.targets import Grid, PerWindow, Targets

TIER = "2"


def compute_scores(targets: Targets, statistics: ForecastStatistics) -> Iterator[Score]:
    """Yields the mean information coefficient at each horizon and change period."""
    if len(targets.task.columns) < MIN_ASSET_COUNT:
        return
    for index, horizon in enumerate(targets.task.horizons):
        predicted, actual = statistics.medians[:, index, -1], targets.get_values(horizon)
        for period in targets.list_change_periods(horizon):
            base = targets.get_values(-period)
            coefficients = compute_information_coefficient(
                _compute_changes(targets, predicted, base), _compute_changes(targets, actual, base)
            )
            key = MetricKey(TIER, "ic", horizon, period)
            bootstrap = targets.make_bootstrap(horizon, period)
            origin_count = int(np.isfinite(coefficients).sum())
            yield Score(key, bootstrap.compute_mean(coefficients), bootstrap, origin_count)


def compute_information_coefficient(predicted: Grid, actual: Grid) -> Float[np.ndarray, " origin"]:
    """Computes Spearman's correlation across series, with average ranks for ties.

    Args:
        predicted: The predicted changes. NaN is missing.
        actual: The actual changes. NaN is missing.

    Returns:
        The correlation at each origin. It is 0 if `predicted` is constant, and NaN if `actual` is
        constant or fewer than `MIN_ASSET_COUNT` series have both values.
    """
    is_paired = np.isfinite(predicted) & np.isfinite(actual)
    pair_count = is_paired.sum(axis=1)
    mean_rank = (pair_count[:, None] + 1) / 2
    predicted_ranks, actual_ranks = (
        np.nan_to_num(pd.DataFrame(grid).where(is_paired).rank(axis=1).to_numpy() - mean_rank)
        for grid in (predicted, actual)
    )
    predicted_squares = (predicted_ranks**2).sum(axis=1)
    actual_squares = (actual_ranks**2).sum(axis=1)
    products = (predicted_ranks * actual_ranks).sum(axis=1)
    correlation = divide_or_nan(products, np.sqrt(predicted_squares * actual_squares))
    is_defined = (pair_count >= MIN_ASSET_COUNT) & (actual_squares > 0)
    return np.where(is_defined, np.nan_to_num(correlation), np.nan)


def _compute_changes(targets: Targets, end: PerWindow, base: PerWindow) -> Grid:
    """Returns the rates' differences or the prices' relative changes, whichever are the majority.

    The two have different units, so they cannot be ranked together.
    """
    if targets.is_signed.mean() > 0.5:
        changes = np.where(targets.is_signed, end - base, np.nan)
    else:
        changes = np.where(targets.is_signed, np.nan, divide_or_nan(end - base, base))
    return targets.task.scatter_to_grid(changes)
