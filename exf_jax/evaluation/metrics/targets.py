"""`Targets`: the outcomes and error scales of a task, which are the same for every model."""

import functools

import numpy as np
from jaxtyping import Float

from exf_jax.evaluation.arrays import compute_nanmean, divide_or_nan
from exf_jax.evaluation.data.outcomes import CHUNK_SIZE, Outcomes
from exf_jax.evaluation.data.tasks import Task
from exf_jax.evaluation.data.window_geometry import MAX_NEAR_HORIZON
from exf_jax.evaluation.metrics.bootstrap import Bootstrap, make_block_bootstrap
from exf_jax.evaluation.metrics.scores import MetricKey, Score

PerWindow = Float[np.ndarray, " window"]
Grid = Float[np.ndarray, "origin series"]


class Targets:
    """What the metrics of `task` compare forecasts with.

    Attributes:
        task: The task.
        outcomes: The actual values around each origin.
        horizons: The task's horizons.
        risk_steps: The steps at which exceedances are counted. They include step 1, the usual
            horizon of value at risk, unless the task has only far horizons.
        is_signed: Whether each window is of a rate, a spread or a return.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.outcomes = task, Outcomes(task)
        self.horizons = np.array(task.horizons)
        has_near_horizon = task.horizons[0] <= MAX_NEAR_HORIZON
        self.risk_steps = np.union1d(self.horizons, [1]) if has_near_horizon else self.horizons
        self.is_signed = task.panel.is_signed[task.columns][task.grid_indices[1]]

    @property
    def absolute_scale(self) -> PerWindow:
        """The context's mean absolute step."""
        return self._scales[0]

    @property
    def relative_scale(self) -> PerWindow:
        """The context's mean absolute relative step, or NaN unless the series is a price."""
        return self._scales[1]

    @functools.cached_property
    def _scales(self) -> Float[np.ndarray, "2 window"]:
        scales = np.empty((2, self.task.window_count))
        for start in range(0, self.task.window_count, CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            contexts = self.outcomes.extract(range(1 - self.task.context_length, 1), rows)
            step_sizes = np.abs(np.diff(contexts))
            is_price = ~(contexts <= 0).any(axis=1) & ~self.is_signed[rows]
            relative_sizes = compute_nanmean(divide_or_nan(step_sizes, contexts[:, :-1]))
            scales[:, rows] = (
                compute_nanmean(step_sizes),
                np.where(is_price, relative_sizes, np.nan),
            )
        return scales

    def get_values(self, step: int) -> PerWindow:
        """Returns the actual value at offset `step` from each origin."""
        return self.outcomes.extract(range(step, step + 1))[:, 0]

    def list_change_periods(self, horizon: int) -> list[int]:
        """Returns the values of `p` in Eq. 11 for `horizon`."""
        return sorted({0, self.task.panel.protocol.horizons[0], horizon})

    def make_bootstrap(self, horizon: int, change_period: int = 0) -> Bootstrap:
        """Returns the resamples for a metric that spans `change_period + horizon` steps."""
        task = self.task
        return make_block_bootstrap(len(task.origins), task.origin_spacing, horizon + change_period)

    def compute_mean_score(self, key: MetricKey, values: PerWindow) -> Score:
        """Returns the mean of `values` over windows, ignoring NaN."""
        bootstrap = self.make_bootstrap(key.horizon, key.change_period)
        replicates = bootstrap.compute_mean(values, self.task.grid_indices[0])
        return Score(key, replicates, bootstrap, int((~np.isnan(values)).sum()))
