"""`Evaluator`: runs every model on every task, and computes all metrics."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from exf_jax.evaluation.data.tasks import Task
from exf_jax.evaluation.metrics import (
    distribution,
    information_coefficient,
    per_series,
    point_accuracy,
    portfolio,
)
from exf_jax.evaluation.metrics.bootstrap import Replicates
from exf_jax.evaluation.metrics.cells import (
    CELL_COLUMNS,
    TASK_COLUMNS,
    VALUE_COLUMNS,
    describe_task,
    make_cells,
)
from exf_jax.evaluation.metrics.forecast_statistics import ForecastStatistics, reduce_forecasts
from exf_jax.evaluation.metrics.scores import MetricKey, Score
from exf_jax.evaluation.metrics.targets import Targets
from exf_jax.evaluation.models.baselines import BASELINES, RANDOM_WALK
from exf_jax.evaluation.models.group_inference import forecast_groups
from exf_jax.evaluation.models.inference import ForecastBatch, forecast_windows
from exf_jax.evaluation.models.interface import Model, ModelError
from exf_jax.evaluation.models.registry import EQUAL_WEIGHT
from exf_jax.evaluation.models.store import ForecastStore
from exf_jax.progress import ProgressBar


class TaskResult(NamedTuple):
    """One model's results on one task.

    Attributes:
        cells: Rows of `CELL_COLUMNS`.
        series_metrics: The output of `compute_series_metrics`. Empty for a backtest.
        example: The last window's forecast, with one column per level. None for a backtest.
        calibration: The fraction of outcomes below each level's quantile. None for a backtest.
        equity_curve: For a backtest, the value of the widest portfolio at the shortest horizon.
    """

    cells: list[dict[str, Any]]
    series_metrics: Sequence[dict[str, Any]] = ()
    example: pd.DataFrame | None = None
    calibration: dict[float, float] | None = None
    equity_curve: pd.Series | None = None


@dataclass
class _Reference:
    """The data of one task that the scores of all models share."""

    targets: Targets
    random_walk: ForecastStatistics
    replicates: dict[MetricKey, Replicates] = field(default_factory=dict)
    # The statistics of each model that has a variant with groups, by name.
    ungrouped: dict[str, ForecastStatistics] = field(default_factory=dict)


@dataclass
class Evaluator:
    """Scores `models`, and accumulates the results.

    Attributes:
        models: The models to score. The random walk is the reference even if it is not among them.
        store: The store of earlier forecasts, if any.
        cost: The portfolios' cost per unit of traded value.
        progress: Advanced by the number of windows in each batch.
        results: The results by task and model name.
        failures: The error message of each model that failed. Such a model has no results.
        excluded_window_counts: By task, the number of windows that data errors exclude.
    """

    models: Sequence[Model]
    store: ForecastStore | None = None
    cost: float = 0.0
    progress: ProgressBar = field(default_factory=lambda: ProgressBar("windows", enabled=False))
    results: dict[Task, dict[str, TaskResult]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    excluded_window_counts: dict[Task, int] = field(default_factory=dict)

    def run_tasks(self, tasks: Sequence[Task]) -> None:
        """Scores one model at a time, so that large peers are not loaded alternately."""
        window_count = sum(task.window_count for task in tasks)
        self.progress.update(0, window_count * len(self.models))
        references = [self._prepare_reference(task) for task in tasks]
        for model_count, model in enumerate(self.models, start=1):
            for task, reference in zip(tasks, references, strict=True):
                try:
                    self.results[task][model.name] = self._score_model(model, reference)
                except ModelError as error:
                    self._record_failure(model.name, f"{error} (on {task.label})")
                    self.progress.update(model_count * window_count)
                    break

    def build_cells(self) -> pd.DataFrame:
        """Returns every score, with the columns `CELL_COLUMNS`."""
        results = (result for by_model in self.results.values() for result in by_model.values())
        cells = pd.DataFrame(
            [row for result in results for row in result.cells], None, CELL_COLUMNS
        )
        return cells.astype(dict.fromkeys(VALUE_COLUMNS, float))

    def build_series_metrics(self) -> pd.DataFrame:
        """Returns one row for each task, model, series and horizon."""
        names = [*TASK_COLUMNS, "model", *per_series.SERIES_COLUMNS]
        frames = [
            pd.DataFrame(describe_task(task) | {"model": model_name} | columns)
            for task, by_model in self.results.items()
            for model_name, result in by_model.items()
            for columns in result.series_metrics
        ]
        frame = pd.concat(frames or [pd.DataFrame()], ignore_index=True).reindex(columns=names)
        return frame[frame["windows"] > 0].reset_index(drop=True)

    def _prepare_reference(self, task: Task) -> _Reference:
        targets, model = Targets(task), BASELINES[RANDOM_WALK]
        batches = forecast_windows(model, task.windows, median_only=task.is_backtest)
        reference = _Reference(targets, reduce_forecasts(model, targets, batches))
        scores, equity_curve = self._compute_scores(reference, reference.random_walk)
        reference.replicates = {score.key: score.replicates for score in scores}
        self.results[task] = {}
        self.excluded_window_counts[task] = targets.outcomes.excluded_count
        if task.is_backtest:
            # A forecast of no change ties all assets, which gives the equal-weight portfolio.
            cells = make_cells(task, EQUAL_WEIGHT, scores, reference.replicates)
            self.results[task][EQUAL_WEIGHT] = TaskResult(cells, equity_curve=equity_curve)
        return reference

    def _score_model(self, model: Model, reference: _Reference) -> TaskResult:
        targets, task = reference.targets, reference.targets.task
        batches = self._track_progress(
            self._forecast_task(model, task), f"{model.name}: {task.label}"
        )
        statistics = reduce_forecasts(model, targets, batches)
        if any(other.ungrouped_name == model.name for other in self.models):
            reference.ungrouped[model.name] = statistics
        ungrouped = reference.ungrouped.pop(model.ungrouped_name or "", None)
        scores, equity_curve = self._compute_scores(reference, statistics, ungrouped)
        cells = make_cells(task, model.name, scores, reference.replicates)
        if task.is_backtest:
            return TaskResult(cells, equity_curve=equity_curve)
        series_metrics = per_series.compute_series_metrics(
            targets, statistics, reference.random_walk, ungrouped
        )
        return TaskResult(
            cells,
            list(series_metrics),
            pd.DataFrame(statistics.last_forecast.T, columns=statistics.levels),
            distribution.compute_calibration(targets, statistics),
        )

    def _forecast_task(self, model: Model, task: Task) -> Iterator[ForecastBatch]:
        if model.ungrouped_name is not None and task.panel.groups is not None:
            return forecast_groups(model, task)
        if model.frequencies is not None and task.panel.frequency not in model.frequencies:
            model = BASELINES[RANDOM_WALK]
        return forecast_windows(model, task.windows, self.store, task.is_backtest)

    def _track_progress(
        self, batches: Iterable[ForecastBatch], status: str
    ) -> Iterator[ForecastBatch]:
        self.progress.advance(0, status)
        for rows, quantiles in batches:
            yield rows, quantiles
            self.progress.advance(len(rows), status)

    def _compute_scores(
        self,
        reference: _Reference,
        statistics: ForecastStatistics,
        ungrouped: ForecastStatistics | None = None,
    ) -> tuple[list[Score], pd.Series | None]:
        """Returns the scores and, for a backtest, the equity curve."""
        targets = reference.targets
        if not targets.task.is_backtest:
            return [
                *point_accuracy.compute_scores(targets, statistics),
                *information_coefficient.compute_scores(targets, statistics),
                *distribution.compute_scores(targets, statistics, reference.random_walk, ungrouped),
            ], None
        backtests = portfolio.run_strategies(targets, statistics, self.cost)
        plotted = backtests[targets.task.horizons[0], portfolio.TOP_PERCENTS[-1]]
        scores = list(portfolio.compute_scores(targets, backtests))
        return scores, portfolio.compute_equity_curve(targets, plotted)

    def _record_failure(self, model_name: str, message: str) -> None:
        """Discards the model's other results, because a subset of the tasks would bias its rank."""
        self.failures[model_name] = " ".join(message.split())
        for by_model in self.results.values():
            by_model.pop(model_name, None)
