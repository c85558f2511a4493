"""The main metrics of each series, which the other modules average over a panel."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from exf_jax.evaluation.arrays import compute_nanmean
from exf_jax.evaluation.metrics import distribution, point_accuracy
from exf_jax.evaluation.metrics.forecast_statistics import ForecastStatistics
from exf_jax.evaluation.metrics.targets import Targets

SERIES_COLUMNS = [
    "series", "horizon", "windows", "skill", "skill_margin", "median_skill", "median_skill_margin",
    "group_skill", "group_skill_margin", "mase_raw", "hit_rate", "coverage_80", "var_1", "var_5",
]  # fmt: skip


def compute_series_metrics(
    targets: Targets,
    statistics: ForecastStatistics,
    random_walk: ForecastStatistics,
    ungrouped: ForecastStatistics | None = None,
) -> Iterator[dict[str, Any]]:
    """Yields, for each horizon, some of `SERIES_COLUMNS` with one entry per sampled series.

    The arguments are those of `distribution.compute_scores`. `var_1` and `var_5` are exceedance
    rates one step ahead, so they repeat across horizons.
    """
    task = targets.task
    last_values = targets.get_values(0)
    exceedances = {}
    if 1 in targets.risk_steps:
        indicators = distribution.compute_indicators(targets, statistics, 1)
        exceedances = {name: indicators.get(name) for name in distribution.EXCEEDANCE_RATES}
    losses = {"median_skill": (statistics.absolute_errors, random_walk.absolute_errors)}
    if not np.isnan(statistics.pinball_losses).any():
        losses["skill"] = statistics.pinball_losses, random_walk.pinball_losses
        if ungrouped is not None:
            losses["group_skill"] = statistics.pinball_losses, ungrouped.pinball_losses

    for index, horizon in enumerate(task.horizons):
        mase = point_accuracy.compute_mase(targets, statistics, index)
        columns: dict[str, Any] = {
            "series": task.panel.frame.columns[task.columns],
            "horizon": horizon,
            "windows": np.isfinite(task.scatter_to_grid(mase)).sum(axis=0),
        }
        per_window = exceedances | {
            "mase_raw": mase,
            "hit_rate": point_accuracy.compute_hits(
                statistics.medians[:, index, -1] - last_values,
                targets.get_values(horizon) - last_values,
                1e-9 * targets.absolute_scale,
            ),
            "coverage_80": distribution.compute_indicators(targets, statistics, horizon).get(
                "coverage_80"
            ),
        }
        for metric, values in per_window.items():
            if values is not None:
                columns[metric] = compute_nanmean(task.scatter_to_grid(values).T)
        bootstrap = targets.make_bootstrap(horizon)
        for metric, (model_losses, reference_losses) in losses.items():
            log_skills = distribution.compute_log_skill_by_series(
                targets, horizon, model_losses[:, index], reference_losses[:, index]
            )
            skills = np.exp(log_skills.T)
            columns[metric] = skills[:, 0].copy()
            columns[f"{metric}_margin"] = [bootstrap.compute_margin(row) for row in skills]
        yield columns
