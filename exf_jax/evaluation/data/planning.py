"""Plans the tasks of each panel: context lengths, horizons, origins and the sample of series."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from exf_jax.errors import UserError
from exf_jax.evaluation.data.outcomes import correct_outcomes
from exf_jax.evaluation.data.panels import Panel
from exf_jax.evaluation.data.tasks import Task
from exf_jax.evaluation.data.window_geometry import (
    INTRADAY_FREQUENCIES,
    MAX_NEAR_HORIZON,
    MIN_ASSET_COUNT,
)
from exf_jax.evaluation.data.windows import find_valid_origins
from exf_jax.formatting import format_list
from exf_jax.tables import parse_time_like

DEFAULT_WINDOW_COUNT = 1000
MIN_ORIGIN_COUNT = 10
MIN_CONTEXT_LENGTH = 4
BACKTEST_YEARS = 3
MIN_HOLDING_PERIODS = 4


@dataclass(frozen=True)
class Budget:
    """The approximate size of each task of a panel.

    Attributes:
        near_windows: The number of windows for horizons up to `MAX_NEAR_HORIZON`.
        far_windows: The number of windows for longer horizons. 0 skips them.
        backtest_windows: The number of windows in a portfolio backtest. 0 skips it.
        series_count: The number of series to sample. Defaults to 0.8 * sqrt(windows).
        weekly: Whether a daily panel is also scored at weekly frequency.
        reduced: Whether to limit backtests to near horizons, and long contexts to near horizons
            with no backtest.
    """

    near_windows: int = DEFAULT_WINDOW_COUNT
    far_windows: int = 200
    backtest_windows: int = 2000
    series_count: int | None = None
    weekly: bool = True
    reduced: bool = False

    @classmethod
    def from_options(cls, windows: int | None, assets: int | None, weekly: bool) -> Self:
        """Scales the default budget to the `windows` and `assets` options of `evaluate`.

        Raises:
            UserError: If `windows` or `assets` is not positive.
        """
        for name, value in (("windows", windows), ("assets", assets)):
            if value is not None and value < 1:
                raise UserError(f"{name} is {value}: choose a number above 0")
        windows = windows or DEFAULT_WINDOW_COUNT
        return cls(windows, max(1, windows // 5), 2 * windows, assets, weekly)

    def get_series_count(self, window_count: int) -> int:
        """Grows with the square root of `window_count`, because origins narrow the intervals."""
        return self.series_count or max(MIN_ASSET_COUNT, round(0.8 * math.sqrt(window_count)))


class Plan(NamedTuple):
    """Tasks, and messages that explain any part of the protocol that was skipped."""

    tasks: list[Task]
    notes: list[str]


def plan_evaluation(
    panels: Iterable[tuple[Panel, Budget]],
    max_horizon: float = math.inf,
    trained_until: Sequence[str | int] = (),
    preprocess: bool = True,
) -> Plan:
    """Plans the tasks of all panels, so that every model can be scored on the same windows.

    Args:
        panels: Each panel with its budget.
        max_horizon: The smallest maximum horizon among the models.
        trained_until: The last training time of each model that has seen real data.
        preprocess: Whether to correct outcomes and contexts.

    Returns:
        The plan. A panel that cannot be scored has a note and no task.
    """
    plan = Plan([], [])
    for source_panel, budget in panels:
        for panel in _list_frequency_views(source_panel, budget, preprocess):
            try:
                first_origin = find_first_unseen_origin(trained_until, panel.frame.index)
                tasks, reasons = plan_panel(panel, budget, first_origin, max_horizon, preprocess)
            except UserError as error:
                tasks, reasons = [], [str(error)]
            plan.tasks.extend(tasks)
            if reasons:
                prefix = f"{panel.name} ({panel.frequency}): {'' if tasks else 'skipped, '}"
                plan.notes.append(prefix + "; ".join(reasons))
    return plan


def find_first_unseen_origin(trained_until: Iterable[str | int], times: pd.Index) -> int:
    """Finds the first origin whose outcomes are all later than every model's training data.

    Args:
        trained_until: The last training time of each model that has seen real data.
        times: The time axis of the data to score.

    Returns:
        An index into `times`, or `len(times)` if there is no such origin.

    Raises:
        UserError: If a model was trained on dated series and `times` is undated, or the reverse.
    """
    first_origin = 0
    for value in trained_until:
        cutoff = parse_time_like(value, times)
        origin = int(times.searchsorted(cutoff))
        if isinstance(cutoff, pd.Timestamp) and cutoff == cutoff.normalize():
            # A date covers all of that day's bars, because a daily close is the last of them.
            origin = max(origin, int(times.searchsorted(cutoff + pd.DateOffset(days=1))) - 1)
        first_origin = max(first_origin, origin)
    return first_origin


def _list_frequency_views(panel: Panel, budget: Budget, preprocess: bool) -> list[Panel]:
    panel = correct_outcomes(panel) if preprocess else panel
    is_daily = panel.frequency == "daily" and isinstance(panel.frame.index, pd.DatetimeIndex)
    # Bars and covariates have no general weekly equivalent, so a panel with groups has no view.
    if budget.weekly and is_daily and panel.groups is None:
        return [panel, panel.resample_weekly()]
    return [panel]


def plan_panel(
    panel: Panel,
    budget: Budget,
    first_origin: int = 0,
    max_horizon: float = math.inf,
    preprocess: bool = True,
) -> Plan:
    """Plans one panel, with no origin before row `first_origin`. See `plan_evaluation`."""
    horizons = tuple(horizon for horizon in panel.protocol.horizons if horizon <= max_horizon)
    if not horizons:
        return Plan([], [f"a model forecasts at most {max_horizon} steps"])
    plan = Plan([], [])
    if horizons != panel.protocol.horizons:
        plan.notes.append(f"no horizon past {horizons[-1]}: a model stops at {max_horizon} steps")
    context_lengths, value_count = panel.protocol.context_lengths, int(panel.frame.count().max())
    if MIN_CONTEXT_LENGTH <= value_count // 2 < (shortest := min(context_lengths.values())):
        context_lengths = {"short": value_count // 2}
        plan.notes.append(
            f"with only {value_count} values, the context is {value_count // 2} steps, "
            f"not {shortest}"
        )
    for setting, context_length in context_lengths.items():
        planner = _ContextPlanner(panel, budget, setting, context_length, first_origin, preprocess)
        plan.tasks.extend(planner.plan_tasks(horizons))
        plan.notes.extend(f"context {context_length}: {note}" for note in planner.notes)
    return plan


class _ContextPlanner:
    """Plans the tasks of one panel at one context length."""

    def __init__(
        self,
        panel: Panel,
        budget: Budget,
        setting: str,
        context_length: int,
        first_origin: int,
        preprocess: bool,
    ) -> None:
        self.panel, self.budget, self.setting = panel, budget, setting
        self.context_length, self.first_origin = context_length, first_origin
        self.make_task = functools.partial(
            Task, panel, setting, context_length, preprocess=preprocess
        )
        self.is_valid = find_valid_origins(panel.frame.to_numpy(float).T, context_length)
        self.is_valid[:, :first_origin] = False
        self.last_row = len(panel.frame) - 1
        self.notes: list[str] = []

    def plan_tasks(self, requested_horizons: tuple[int, ...]) -> list[Task]:
        times = np.flatnonzero(self.is_valid.any(axis=0))
        span = times[-1] - times[0] if len(times) else 0
        # A horizon needs two outcomes that do not overlap.
        horizons = tuple(horizon for horizon in requested_horizons if 2 * horizon <= span)
        if not horizons:
            self.notes.append(self._explain_no_windows(requested_horizons[0]))
            return []
        if skipped_horizons := requested_horizons[len(horizons) :]:
            self.notes.append(f"too short for horizons of {skipped_horizons[0]} steps or more")
        invalid_series = self.panel.frame.columns[~self.is_valid.any(axis=1)]
        is_additional = self.setting == "long" and len(self.panel.protocol.context_lengths) > 1
        if len(invalid_series) and not is_additional:
            names = format_list(map(str, invalid_series), 4)
            self.notes.append(f"excluded {names}, with too few values or too few changes")

        near_horizons = tuple(horizon for horizon in horizons if horizon <= MAX_NEAR_HORIZON)
        tasks = [self._plan_spaced_origins(near_horizons, self.budget.near_windows)]
        if self.budget.reduced and is_additional:
            return tasks
        if (far_horizons := horizons[len(near_horizons) :]) and self.budget.far_windows:
            tasks.append(self._plan_spaced_origins(far_horizons, self.budget.far_windows))
        if self.panel.investable and self.budget.backtest_windows:
            tasks += self._plan_backtest(near_horizons if self.budget.reduced else horizons)
        return tasks

    def _explain_no_windows(self, horizon: int) -> str:
        required_count = self.context_length + 2 * horizon
        if (value_count := self.panel.frame.count().max()) < required_count:
            return f"needs {required_count} values, and has {value_count}"
        if self.first_origin:
            return (
                f"only {max(self.last_row - self.first_origin, 0)} steps follow the training data"
            )
        return "the series have too many missing values or too few changes"

    def _sample_columns(
        self, is_valid: Bool[np.ndarray, "series time"], window_count: int
    ) -> Int[np.ndarray, " sample"]:
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(is_valid.any(axis=1)))
        return np.sort(shuffled[: self.budget.get_series_count(window_count)])

    def _plan_spaced_origins(self, horizons: tuple[int, ...], window_count: int) -> Task:
        """Spreads origins over all the times at which the longest horizon has an outcome."""
        is_valid = self.is_valid[:, : self.last_row + 1 - horizons[-1]]
        columns = self._sample_columns(is_valid, window_count)
        times = np.flatnonzero(is_valid[columns].any(axis=0))
        origin_count = min(len(times), max(MIN_ORIGIN_COUNT, window_count // len(columns)))
        if self.panel.frequency in INTRADAY_FREQUENCIES:
            # Stratified, because a constant spacing can alias with the time of day.
            edges = np.arange(origin_count + 1) * len(times) // origin_count
            indices = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        else:
            indices = np.linspace(0, len(times) - 1, origin_count).round().astype(int)
        return self.make_task(horizons, columns, times[indices])

    def _plan_backtest(self, horizons: tuple[int, ...]) -> list[Task]:
        """Plans consecutive origins up to the panel's end, as dense as the budget allows."""
        window_count = self.budget.backtest_windows
        columns = self._sample_columns(self.is_valid & ~self.panel.is_signed[:, None], window_count)
        times = np.flatnonzero(self.is_valid[columns].sum(axis=0) >= MIN_ASSET_COUNT)
        if not len(times):
            self.notes.append(f"no backtest, which needs {MIN_ASSET_COUNT} prices at a time")
            return []
        origin_count = max(MIN_ORIGIN_COUNT, window_count // len(columns))
        available_steps = self.last_row - times[0]
        target_steps = min(BACKTEST_YEARS * self.panel.annualization_factor, available_steps)
        stride = next(
            (horizon for horizon in horizons if origin_count * horizon >= target_steps),
            horizons[-1],
        )
        origin_count = min(origin_count, available_steps // stride)
        holding_periods = tuple(
            horizon
            for horizon in horizons
            if horizon % stride == 0 and MIN_HOLDING_PERIODS * horizon <= origin_count * stride
        )
        if not holding_periods:
            self.notes.append("too short for a backtest")
            return []
        origins = self.last_row - stride * np.arange(origin_count, 0, -1)
        return [self.make_task(holding_periods, columns, origins, stride)]
