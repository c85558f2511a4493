"""Metrics of the whole forecast distribution: skill, coverage and value at risk."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from scipy.special import chdtrc, rel_entr

from exf_jax.evaluation.arrays import compute_nanmean, divide_or_nan
from exf_jax.evaluation.metrics.forecast_statistics import ForecastStatistics
from exf_jax.evaluation.metrics.scores import MetricKey, Score
from exf_jax.evaluation.metrics.targets import PerWindow, Targets
from exf_jax.forecasting.levels import find_level_indices

TIER = "distribution"
# Each metric's nominal rate.
COVERAGE_RATES = {f"coverage_{percent}": percent / 100 for percent in (50, 80, 90, 98)}
EXCEEDANCE_RATES = {f"var_{percent}": percent / 100 for percent in (1, 5)}
# Ratios of losses, which are averaged geometrically.
SKILL_METRICS = ("skill", "median_skill", "group_skill")
# Added to both sums of scaled losses, so that a perfect forecast has a finite log ratio.
LOSS_OFFSET = 1e-3


def compute_scores(
    targets: Targets,
    statistics: ForecastStatistics,
    random_walk: ForecastStatistics,
    ungrouped: ForecastStatistics | None = None,
) -> Iterator[Score]:
    """Yields each metric that the model's levels allow, at each horizon.

    Args:
        targets: The task's outcomes.
        statistics: The model's forecasts.
        random_walk: The reference of `skill` and `median_skill`.
        ungrouped: The same model's forecasts without groups, the reference of `group_skill`.
    """
    for index, horizon in enumerate(targets.task.horizons):
        errors = statistics.absolute_errors[:, index], random_walk.absolute_errors[:, index]
        yield _compute_skill(targets, MetricKey(TIER, "median_skill", horizon), *errors)
        losses = statistics.pinball_losses[:, index]
        if np.isnan(losses).any():
            continue
        for metric, reference in (("skill", random_walk), ("group_skill", ungrouped)):
            if reference is not None:
                key = MetricKey(TIER, metric, horizon)
                yield _compute_skill(targets, key, losses, reference.pinball_losses[:, index])
        mean_losses = divide_or_nan(losses, statistics.observed_counts[:, index])
        key = MetricKey(TIER, "pinball", horizon)
        yield targets.compute_mean_score(key, mean_losses / targets.absolute_scale)
    for step in targets.risk_steps.tolist():
        for metric, indicators in compute_indicators(targets, statistics, step).items():
            yield targets.compute_mean_score(MetricKey(TIER, metric, step), indicators)


def compute_indicators(
    targets: Targets, statistics: ForecastStatistics, step: int
) -> dict[str, PerWindow]:
    """Returns each exceedance and coverage metric at `step` as 0 or 1, or NaN with no outcome."""
    signs = statistics.error_signs[:, :, targets.risk_steps.searchsorted(step)]
    indicators = {}
    for metric, rate in EXCEEDANCE_RATES.items():
        if indices := find_level_indices([rate], statistics.levels):
            indicators[metric] = signs[:, indices[0]] < 0
    for metric, rate in COVERAGE_RATES.items() if step in targets.task.horizons else ():
        if indices := find_level_indices([(1 - rate) / 2, (1 + rate) / 2], statistics.levels):
            indicators[metric] = (signs[:, indices[0]] >= 0) & (signs[:, indices[1]] <= 0)
    is_missing = np.isnan(signs[:, 0])
    return {metric: np.where(is_missing, np.nan, flags) for metric, flags in indicators.items()}


def compute_log_skill_by_series(
    targets: Targets, horizon: int, losses: PerWindow, reference_losses: PerWindow
) -> Float[np.ndarray, "replicate series"]:
    """Returns the log ratio of each series' total scaled loss to the reference's."""
    counts, task = targets.make_bootstrap(horizon).counts, targets.task
    totals, reference_totals = (
        counts @ np.nan_to_num(task.scatter_to_grid(values / targets.absolute_scale))
        for values in (losses, reference_losses)
    )
    log_ratios = np.log((totals + LOSS_OFFSET) / (reference_totals + LOSS_OFFSET))
    return np.where(totals + reference_totals > 0, log_ratios, np.nan)


def _compute_skill(
    targets: Targets, key: MetricKey, losses: PerWindow, reference_losses: PerWindow
) -> Score:
    log_ratios = compute_log_skill_by_series(targets, key.horizon, losses, reference_losses)
    bootstrap = targets.make_bootstrap(key.horizon)
    return Score(key, np.exp(compute_nanmean(log_ratios)), bootstrap, targets.task.window_count)


def compute_calibration(targets: Targets, statistics: ForecastStatistics) -> dict[float, float]:
    """Returns the fraction of outcomes below each level's quantile, over the task's horizons."""
    signs = statistics.error_signs[:, :, np.isin(targets.risk_steps, targets.horizons)]
    fractions = divide_or_nan((signs < 0).sum(axis=(0, 2)), np.isfinite(signs).sum(axis=(0, 2)))
    return dict(zip(statistics.levels, fractions, strict=True))


def compute_kupiec_p_value(exceedance_count: float, trial_count: float, level: float) -> float:
    """Applies Kupiec's proportion-of-failures test.

    Args:
        exceedance_count: The number of outcomes below the quantile.
        trial_count: The number of outcomes, which are assumed to be independent.
        level: The quantile's level, which is the exceedance rate under the null hypothesis.

    Returns:
        The p-value of the likelihood ratio.
    """
    rate = exceedance_count / trial_count
    divergence = rel_entr(rate, level) + rel_entr(1 - rate, 1 - level)
    return float(chdtrc(1, max(2 * trial_count * divergence, 0)))
