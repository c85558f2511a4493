"""Cells: one row for each task, metric and model, with its interval."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy.special import ndtri

from exf_jax.evaluation.data.tasks import Task
from exf_jax.evaluation.metrics import distribution
from exf_jax.evaluation.metrics.bootstrap import CONFIDENCE, Replicates
from exf_jax.evaluation.metrics.scores import MetricKey, Score

TASK_COLUMNS = ["panel", "frequency", "asset_class", "setting", "context"]
KEY_COLUMNS = [*TASK_COLUMNS, *MetricKey._fields]
VALUE_COLUMNS = ["value", "margin", "difference", "difference_margin"]
CELL_COLUMNS = [*KEY_COLUMNS, "model", *VALUE_COLUMNS, "kupiec_p", "observations", "origins"]

_NOMINAL_RATES = distribution.COVERAGE_RATES | distribution.EXCEEDANCE_RATES


def describe_task(task: Task) -> dict[str, Any]:
    """Returns the values of `TASK_COLUMNS`."""
    panel = task.panel
    values = (panel.name, panel.frequency, panel.asset_class, task.setting, task.context_length)
    return dict(zip(TASK_COLUMNS, values, strict=True))


def make_cells(
    task: Task,
    model_name: str,
    scores: Iterable[Score],
    random_walk: Mapping[MetricKey, Replicates],
) -> list[dict[str, Any]]:
    """Returns a row of `CELL_COLUMNS` for each defined score, paired with the random walk's."""
    common = describe_task(task) | {"model": model_name, "origins": len(task.origins)}
    return [
        common | score.key._asdict() | _compute_values(task, score, random_walk.get(score.key))
        for score in scores
        if not math.isnan(score.replicates[0])
    ]


def _compute_values(task: Task, score: Score, random_walk: Replicates | None) -> dict[str, float]:
    value, count = score.replicates[0], score.observation_count
    differences = score.replicates - (np.nan if random_walk is None else random_walk)
    values = {
        "value": value,
        "margin": score.bootstrap.compute_margin(score.replicates),
        "difference": differences[0],
        "difference_margin": score.bootstrap.compute_margin(differences),
        "observations": count,
    }
    if rate := _NOMINAL_RATES.get(score.key.metric):
        # Resamples of zero exceedances have no variance, so the binomial margin is a lower bound.
        binomial_margin = ndtri((1 + CONFIDENCE) / 2) * math.sqrt(rate * (1 - rate) / count)
        values["margin"] = np.maximum(values["margin"], binomial_margin)
        has_overlap = score.key.horizon > task.origin_spacing
        if score.key.metric in distribution.EXCEEDANCE_RATES and not has_overlap:
            values["kupiec_p"] = distribution.compute_kupiec_p_value(value * count, count, rate)
    return values
