"""`Results`: the scores of an evaluation and their aggregates, which `report/` renders."""

import functools
from collections.abc import Iterator, Sequence

import pandas as pd

from exf_jax.evaluation.data.outcomes import tabulate_corrections
from exf_jax.evaluation.data.panels import Panel
from exf_jax.evaluation.data.tasks import Task
from exf_jax.evaluation.evaluator import Evaluator
from exf_jax.evaluation.metrics import ranking
from exf_jax.evaluation.metrics.comparison import RandomWalkTest, compare_with_random_walk
from exf_jax.evaluation.metrics.summary import summarize_cells, summarize_value_at_risk
from exf_jax.evaluation.verdict import Verdict, build_verdicts
from exf_jax.formatting import format_count

MAX_DESCRIBED_CORRECTIONS = 5


class Results:
    """The results of `evaluator`, as data frames.

    Attributes:
        evaluator: The evaluator, after `run_tasks`.
        cells: Every score: one row for each task, metric, horizon, change period and model.
        corrections: One row for each series and time that preprocessing corrected.
        failures: The error message of each model that failed.
        notes: What was skipped or corrected, and why.
    """

    def __init__(self, evaluator: Evaluator, notes: Sequence[str] = ()) -> None:
        self.evaluator = evaluator
        self.cells = ranking.add_ranks(evaluator.build_cells())
        self.corrections = tabulate_corrections(list(evaluator.results))
        self.failures = evaluator.failures
        self.notes = [*notes, *self._describe_corrections(), *self._describe_store_errors()]

    def summary(self, *by: str) -> pd.DataFrame:
        """Averages each metric for each model.

        Args:
            *by: Columns of `cells` to group by, such as "panel" or "horizon".

        Returns:
            The mean `value` and its 95% `margin`, and the same of the `difference` from the random
            walk.
        """
        return summarize_cells(self.cells, by)

    @functools.cached_property
    def series(self) -> pd.DataFrame:
        """The main metrics of each sampled series, by context, horizon and model."""
        return self.evaluator.build_series_metrics()

    @functools.cached_property
    def random_walk_tests(self) -> dict[str, RandomWalkTest]:
        """Each model's test against the random walk."""
        return compare_with_random_walk(self.cells)

    @functools.cached_property
    def standings(self) -> pd.DataFrame:
        """The placements, average ranks and rank sum of each model, best first (Table 7)."""
        return ranking.compute_standings(self.cells, self.random_walk_tests)

    @functools.cached_property
    def win_rates(self) -> pd.DataFrame:
        """The fraction of cells in which each row's model beats each column's."""
        return ranking.compute_win_rates(self.cells, list(self.standings.index))

    @functools.cached_property
    def scopes(self) -> pd.DataFrame:
        """The tier ranks within each asset class."""
        tables = {
            asset_class: ranking.compute_tier_ranks(cells, compare_with_random_walk(cells))
            for asset_class, cells in self.cells.groupby("asset_class")
        }
        if not tables:
            return ranking.compute_tier_ranks(self.cells, {}).assign(asset_class="")
        return pd.concat(tables, names=["asset_class"]).reset_index(level=0).reset_index(drop=True)

    @functools.cached_property
    def value_at_risk(self) -> pd.DataFrame:
        """The one-step exceedances by frequency and setting, with Kupiec's test."""
        return summarize_value_at_risk(self.cells)

    @functools.cached_property
    def verdicts(self) -> list[Verdict]:
        """The verdict of each model except the random walk."""
        names = [model.name for model in self.evaluator.models]
        return build_verdicts(self.cells, self.random_walk_tests, names, self.failures)

    @functools.cached_property
    def panels(self) -> pd.DataFrame:
        """Each scored panel's settings, origins and window count."""
        tasks_by_panel: dict[Panel, list[Task]] = {}
        for task in self.evaluator.results:
            tasks_by_panel.setdefault(task.panel, []).append(task)
        return pd.DataFrame([_describe_panel(*item) for item in tasks_by_panel.items()])

    def _describe_corrections(self) -> Iterator[str]:
        # The weekly view of a daily panel repeats its corrections at other timestamps.
        first_frequency = self.corrections.groupby("panel")["frequency"].transform("first")
        corrections = self.corrections[self.corrections["frequency"] == first_frequency]
        for row in corrections.head(MAX_DESCRIBED_CORRECTIONS).itertuples():
            yield f"{row.panel}, {row.series}: {row.description}"
        if len(corrections):
            excluded_count = sum(self.evaluator.excluded_window_counts.values())
            excluded = format_count(excluded_count, "window")
            yield (
                f"{format_count(len(corrections), 'correction')} in total, for all models "
                "(corrections.csv in --output; --no-preprocess scores the values as given)"
                + f"; not scored: {excluded} with an error that only later values reveal"
                * (excluded_count > 0)
            )

    def _describe_store_errors(self) -> Iterator[str]:
        if (store := self.evaluator.store) is not None and store.errors:
            path, message = next(iter(store.errors.items()))
            yield (
                f"forecasts were not stored, because {path} cannot be written ({message}): "
                "choose another --store, or delete the file if it is corrupt"
            )


def _describe_panel(panel: Panel, tasks: list[Task]) -> dict[str, object]:
    return {
        "panel": panel.name,
        "frequency": panel.frequency,
        "asset_class": panel.asset_class,
        "investable": panel.investable,
        "series": panel.frame.shape[1],
        "series_scored": len({column for task in tasks for column in task.columns}),
        "first_origin": panel.frame.index[min(task.origins[0] for task in tasks)],
        "last_origin": panel.frame.index[max(task.origins[-1] for task in tasks)],
        "windows": sum(task.window_count for task in tasks),
    }
