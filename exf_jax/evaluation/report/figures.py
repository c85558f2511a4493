"""The report's Figures 1 and 5 to 10, with calibration plots, examples and equity curves."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import FuncFormatter, NullFormatter

from exf_jax.evaluation.data.outcomes import Outcomes, format_timestamp
from exf_jax.evaluation.data.tasks import Task
from exf_jax.evaluation.metrics.portfolio import TOP_PERCENTS
from exf_jax.evaluation.metrics.ranking import compute_tier_ranks
from exf_jax.evaluation.models.baselines import BASELINES, RANDOM_WALK
from exf_jax.evaluation.models.registry import EQUAL_WEIGHT
from exf_jax.evaluation.report import charts
from exf_jax.evaluation.report.charts import Chart
from exf_jax.evaluation.results import Results
from exf_jax.forecasting.levels import find_level_indices

TIER_TITLES = {"1": "Tier 1: point accuracy", "2": "Tier 2: IC", "3": "Tier 3: portfolios"}
# Bounds the page size for a directory of hundreds of files.
MAX_CHARTS_PER_SECTION = 24


class Section(NamedTuple):
    """A titled group of charts on the HTML page."""

    title: str
    caption: str
    charts: list[Chart]


def build_sections(results: Results) -> list[Section]:
    """Renders all figures, and returns the sections that have any."""
    if results.cells.empty:
        return []
    builder = FigureBuilder(results)
    overall_ranks = compute_tier_ranks(results.cells, results.random_walk_tests)
    has_several_scopes = results.scopes["asset_class"].nunique() > 1
    with charts.use_report_style():
        sections = [
            Section(
                "Calibration",
                "The fraction of outcomes below each quantile, minus its level. A calibrated model "
                "stays near zero. Bands that are too narrow slope downwards, and forecasts that "
                "are too low lie below zero.",
                list(builder.plot_calibration()),
            ),
            Section("Forecasts", "The last window of each panel.", list(builder.plot_examples())),
            Section(
                "Equity curves",
                f"The top {TOP_PERCENTS[-1]}% at the shortest horizon, and equal weights. "
                "Survivorship bias in a panel raises every curve.",
                list(builder.plot_equity_curves()),
            ),
            Section(
                "Ranking in each tier",
                "The geometric mean of a model's ranks, in order of placement. Models that are "
                "worse than the random walk are placed last. Some model is first even if none has "
                "skill, so read these with the verdict.",
                list(builder.plot_rankings(overall_ranks.assign(asset_class="all panels"))),
            ),
            Section(
                "Overview",
                "A percentile of 100 is the best placement. A win rate is the percentage of cells "
                "in which the row's model beats the column's.",
                [builder.plot_percentiles(), builder.plot_win_rates(), *builder.plot_sizes()],
            ),
            Section(
                "Ranking in each scope",
                "",
                list(builder.plot_rankings(results.scopes)) if has_several_scopes else [],
            ),
        ]
    return [section for section in sections if section.charts]


class FigureBuilder:
    """Renders the charts of `results`, with one colour per model."""

    def __init__(self, results: Results) -> None:
        self.results, self.models = results, results.evaluator.models
        self.ranked_names = list(results.standings.index)
        names = [model.name for model in self.models if model.name not in BASELINES]
        self.colors = charts.make_palette(names, list(BASELINES))
        self.colors[EQUAL_WEIGHT] = self.colors[RANDOM_WALK]

    def plot_rankings(self, ranks: pd.DataFrame) -> Iterator[Chart]:
        """Yields the average ranks of each tier and asset class (Figures 5 and 8)."""
        for (tier, scope), rows in ranks.groupby(["tier", "asset_class"]):
            average_ranks = rows.sort_values("place").set_index("model")["average_rank"]
            axes = charts.plot_rank_bars(average_ranks, self.colors)
            yield charts.render_chart(f"{TIER_TITLES[tier]}, {scope}", axes)

    def plot_percentiles(self) -> Chart:
        """Plots each model's percentile in each scope and tier."""
        table = self.results.scopes.pivot(
            index=["tier", "asset_class"], columns="model", values="percentile"
        )
        table.index = [f"{scope}, tier {tier}" for tier, scope in table.index]
        axes = charts.plot_heatmap(table[self.ranked_names])
        return charts.render_chart("Percentile by scope and tier", axes)

    def plot_win_rates(self) -> Chart:
        """Plots the pairwise win rates (Figure 7)."""
        rates = self.results.win_rates.mask(np.eye(len(self.ranked_names), dtype=bool))
        return charts.render_chart("Pairwise win rate", charts.plot_heatmap(100 * rates))

    def plot_sizes(self) -> Iterator[Chart]:
        """Yields the plot of rank against parameter count (Figure 6), if any count is known."""
        totals = self.results.standings.filter(like="average_rank").sum(axis=1)
        points = {
            model.name: pd.Series([totals[model.name]], [model.parameters])
            for model in self.models
            if model.parameters and model.name in totals
        }
        if not points:
            return
        axes = charts.plot_lines(points, self.colors, marker="o", linestyle="")
        axes.axhline(
            totals[RANDOM_WALK], color=charts.FOREGROUND_COLOR, linestyle="--", linewidth=1
        )
        axes.set(xscale="log", xlabel="parameters", ylabel="sum of the tiers' average ranks")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda count, _: f"{count / 1e6:g}M"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.invert_yaxis()
        title = "Rank against size (higher is better; dashed: the random walk)"
        yield charts.render_chart(title, axes)

    def plot_calibration(self) -> Iterator[Chart]:
        """Yields the calibration error at each level, for each frequency."""
        records = [
            (task.panel.frequency, model, level, fraction * task.window_count, task.window_count)
            for task, by_model in self._collect_field("calibration").items()
            for model, fractions in by_model.items()
            for level, fraction in fractions.items()
            if len(fractions) > 1 and np.isfinite(fraction)
        ]
        counts = pd.DataFrame(records, columns=["frequency", "model", "level", "below", "total"])
        for frequency, rows in counts.groupby("frequency", sort=False):
            errors = {}
            for model, model_rows in rows.groupby("model", sort=False):
                totals = model_rows.groupby("level")[["below", "total"]].sum()
                errors[model] = 100 * (totals["below"] / totals["total"] - totals.index)
            axes = charts.plot_lines(errors, self.colors, marker=".", markersize=3)
            axes.axhline(0, color=charts.FOREGROUND_COLOR, linewidth=0.6, linestyle="--")
            axes.set(xlabel="quantile level", ylabel="percentage points")
            yield charts.render_chart(f"{frequency} panels".capitalize(), axes)

    def plot_equity_curves(self) -> Iterator[Chart]:
        """Yields each panel's equity curves, without those that equal the equal-weight curve."""
        curves_by_task = self._collect_field("equity_curve")
        for task in _select_one_task_per_panel(list(curves_by_task)):
            curves = curves_by_task[task]
            distinct_curves = {
                name: curve
                for name, curve in curves.items()
                if name == EQUAL_WEIGHT or not np.allclose(curve, curves[EQUAL_WEIGHT])
            }
            axes = charts.plot_lines(distinct_curves, self.colors)
            axes.set_ylabel("portfolio value")
            if isinstance(task.panel.frame.index, pd.DatetimeIndex):
                locator = AutoDateLocator(minticks=3, maxticks=7)
                axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
            title = f"{task.panel.name}, {task.panel.frequency}, horizon {task.horizons[0]}"
            yield charts.render_chart(title, axes)

    def plot_examples(self) -> Iterator[Chart]:
        """Yields each panel's last forecast, by the first non-baseline and the best other model."""
        names = [model.name for model in self.models if model.name in self.ranked_names]
        primary = next((name for name in names if name not in BASELINES), self.ranked_names[0])
        secondary = next(name for name in self.ranked_names if name != primary)
        examples = self._collect_field("example")
        for task in _select_one_task_per_panel(list(examples)):
            yield self._plot_example(task, examples[task], primary, secondary)

    def _plot_example(
        self, task: Task, forecasts: dict[str, pd.DataFrame], primary: str, secondary: str
    ) -> Chart:
        horizon = task.horizons[-1]
        steps = range(1 - min(task.context_length, max(4 * horizon, 24)), horizon + 1)
        actual, future_steps = Outcomes(task).extract(steps, slice(-1, None))[0], steps[-horizon:]
        axes = charts.make_axes()
        handles: dict[str, Artist] = {"outcome": axes.plot(steps, actual, "k", linewidth=1)[0]}
        for name, style in ((primary, "-"), (secondary, "--")):
            median = forecasts[name].iloc[:, find_level_indices([0.5], list(forecasts[name]))]
            handles[name] = axes.plot(future_steps, median, style, color=self.colors[name])[0]
        for levels, label in (([0.1, 0.9], "80% band"), ([0.25, 0.75], "50% band")):
            if indices := find_level_indices(levels, list(forecasts[primary])):
                bounds = forecasts[primary].to_numpy()[:, indices].T
                handles[label] = axes.fill_between(
                    future_steps, *bounds, color=self.colors[primary], alpha=levels[0], linewidth=0
                )
        axes.axvline(0, color="grey", linewidth=0.5)
        panel, windows = task.panel, task.windows
        axes.set_xlabel(f"steps from {format_timestamp(panel.frame.index[windows.origins[-1]])}")
        charts.add_legend(axes, handles)
        name = panel.frame.columns[task.columns[windows.series_indices[-1]]]
        return charts.render_chart(f"{name} ({panel.name}, {panel.frequency})", axes)

    def _collect_field(self, field: str) -> dict[Task, dict[str, Any]]:
        """Returns one field of `TaskResult` by task and model, for the tasks that have it."""
        values: dict[Task, dict[str, Any]] = {}
        for task, by_model in self.results.evaluator.results.items():
            for model, result in by_model.items():
                if (value := getattr(result, field)) is not None:
                    values.setdefault(task, {})[model] = value
        return values


def _select_one_task_per_panel(tasks: list[Task]) -> list[Task]:
    """Selects, at each panel's first frequency, the longest context and the nearest horizons."""
    selected: dict[str, Task] = {}
    for task in tasks:
        current = selected.setdefault(task.panel.name, task)
        if task.panel is current.panel and task.context_length > current.context_length:
            selected[task.panel.name] = task
    return list(selected.values())[:MAX_CHARTS_PER_SECTION]
