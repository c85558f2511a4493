"""The report's tables (Table 7 and ours), as strings that every output format can render."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from exf_jax.evaluation.data.outcomes import format_timestamp
from exf_jax.evaluation.data.window_geometry import PROTOCOLS
from exf_jax.evaluation.metrics.distribution import COVERAGE_RATES, EXCEEDANCE_RATES
from exf_jax.evaluation.metrics.summary import (
    select_longest_context,
    select_primary_frequency,
    summarize_cells,
)
from exf_jax.evaluation.models.baselines import RANDOM_WALK
from exf_jax.evaluation.models.registry import EQUAL_WEIGHT
from exf_jax.evaluation.results import Results
from exf_jax.evaluation.verdict import format_with_margin
from exf_jax.formatting import escape_control_characters, format_count

MISSING_CELL = "–"
MAX_SERIES_ROWS = 200
# The text of each model's cell.
Column = Mapping[str, str]


class Table(NamedTuple):
    """A table of formatted cells. The first cell of each row is its label."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]


def build_tables(results: Results) -> list[Table]:
    """Returns the non-empty tables of both pages, with the leaderboard first."""
    if results.cells.empty:
        return []
    overall = results.summary()
    tables = [
        build_leaderboard(results, overall),
        _build_skill_table(results, overall),
        _build_horizon_table(results),
        _build_point_accuracy_table(results, overall),
        _build_cross_section_table(results, overall),
        _build_coverage_table(results, overall),
        *_build_value_at_risk_tables(results),
        *_build_per_panel_tables(results),
        build_panel_table(results),
    ]
    return [table for table in tables if table.rows]


def build_leaderboard(results: Results, overall: pd.DataFrame, compact: bool = False) -> Table:
    """Builds Table 7, with the skill scores from `overall`. `compact` omits ranks and margins."""
    standings = results.standings
    columns: dict[str, Column] = {"Versus RW": standings["versus_random_walk"].to_dict()}
    for tier in "123":
        if f"tier_{tier}_place" in standings:
            ranks = standings[[f"tier_{tier}_place", f"tier_{tier}_average_rank"]].dropna()
            columns[f"Tier {tier}"] = {
                model: f"{placement:g}" if compact else f"{placement:g} ({average_rank:.2f})"
                for model, placement, average_rank in ranks.itertuples()
            }
    columns["Rank sum"] = {model: f"{total:g}" for model, total in standings["rank_sum"].items()}
    columns["Skill"] = _format_column(overall, "skill", ".3f", margins=not compact)
    columns["Median"] = _format_column(overall, "median_skill", ".3f", margins=not compact)
    columns["80% band"] = _format_column(overall, "coverage_80", ".0%", margins=not compact)
    columns["Versus RW"] = {**columns["Versus RW"], RANDOM_WALK: MISSING_CELL}
    caption = (
        "Models are ordered by their test against the random walk (RW), then by rank sum. "
        f"Each tier gives the placement{'' if compact else ' (and the average rank)'}, with the "
        "models that are worse than the RW last. Skill is the quantiles' loss, and Median the "
        "median's error, divided by the RW's: 1 is no skill, and lower is better."
    )
    table = _build_model_table(results, "Leaderboard", caption, columns)
    failed_cells = ["failed", *[MISSING_CELL] * (len(table.header) - 2)]
    table.rows.extend([escape_control_characters(name), *failed_cells] for name in results.failures)
    return table


def _build_skill_table(results: Results, overall: pd.DataFrame) -> Table:
    cells = results.cells[results.cells["metric"] == "skill"]
    columns = {"All": _format_column(overall, "skill", ".3f")}
    for key, suffix in (("setting", " context"), ("frequency", "")):
        for name, rows in summarize_cells(cells, [key]).groupby(key, sort=False):
            columns[f"{name}{suffix}".capitalize()] = _format_column(rows, "skill", ".3f")
    return _build_model_table(results, "Skill", "By context length, and by frequency.", columns)


def _build_horizon_table(results: Results) -> Table:
    cells = select_primary_frequency(results.cells[results.cells["metric"] == "skill"])
    frequency = cells["frequency"].iloc[0]
    columns = {
        format_count(horizon, PROTOCOLS[frequency].step_name): _format_column(rows, "skill", ".3f")
        for horizon, rows in summarize_cells(cells, ["horizon"]).groupby("horizon")
    }
    caption = f"On {frequency} data. A figure without a margin has too few independent outcomes."
    return _build_model_table(results, "Skill by horizon", caption, columns)


def _build_point_accuracy_table(results: Results, overall: pd.DataFrame) -> Table:
    cells = results.cells
    lagged = cells[(cells["metric"] == "hit_rate") & (cells["change_period"] == cells["horizon"])]
    lagged_summary = summarize_cells(lagged.assign(change_period=0))
    columns = {
        "MASE raw": _format_column(overall, "mase_raw", ".2f", margins=False),
        "MASE diff.": _format_column(overall, "mase_difference", ".2f", margins=False),
        "MASE rel.": _format_column(overall, "mase_relative", ".2f", margins=False),
        "HR": _format_column(overall, "hit_rate", ".1%"),
        "HR′": _format_column(overall, "hit_rate_1", ".1%", margins=False),
        "HR″": _format_column(overall, "hit_rate_2", ".1%", margins=False),
        "HR, p = h": _format_column(lagged_summary, "hit_rate", ".1%"),
    }
    caption = (
        "Changes are measured from the origin (p = 0). The last column measures them from one "
        "horizon earlier, which includes a move that is already known: compare the random walk's."
    )
    return _build_model_table(results, "Tier 1: point accuracy", caption, columns)


def _build_cross_section_table(results: Results, overall: pd.DataFrame) -> Table:
    differences = _select_differences(overall)
    columns = {
        "IC": _format_column(overall, "ic", "+.3f"),
        "Return": _format_column(overall, "return", ".1%", margins=False),
        "Sharpe": _format_column(overall, "sharpe", ".2f", margins=False),
        "Sharpe minus equal weights'": _format_column(differences, "sharpe", "+.2f"),
        "Volatility": _format_column(overall, "volatility", ".1%", margins=False),
        "Drawdown": _format_column(overall, "max_drawdown", ".1%", margins=False),
        "Turnover": _format_column(overall, "turnover", ".1f", margins=False),
    }
    caption = (
        "IC is at p = 0. Portfolio figures are annualised, and averaged over the top 10% and 20%, "
        f"the horizons and the panels, at a cost of {results.evaluator.cost * 1e4:g} basis points. "
        "A model that predicts no change holds equal weights."
    )
    return _build_model_table(results, "Tiers 2 and 3: asset selection", caption, columns)


def _build_coverage_table(results: Results, overall: pd.DataFrame) -> Table:
    columns = {
        f"{rate:.0%} band": _format_column(overall, metric, ".1%")
        for metric, rate in COVERAGE_RATES.items()
    }
    caption = "The fraction of outcomes in each central band. Deciles give only the 80% band."
    return _build_model_table(results, "Coverage", caption, columns)


def _build_value_at_risk_tables(results: Results) -> Iterator[Table]:
    risks = select_primary_frequency(results.value_at_risk)
    for (frequency, setting), rows in risks.groupby(["frequency", "setting"], sort=False):
        columns, p_values = {}, rows.assign(value=rows["kupiec_p"])
        for metric, rate in EXCEEDANCE_RATES.items():
            columns[f"{rate:.0%} exceeded"] = _format_column(rows, metric, ".2%")
            columns[f"Kupiec p, {rate:.0%}"] = _format_column(
                p_values, metric, ".3f", margins=False
            )
        caption = (
            f"The fraction of {rows['trials'].max():,} outcomes that were below the quantile. "
            "Kupiec's test assumes independence, so it rejects too often for correlated assets; "
            "the margins account for the correlation."
        )
        title = f"One-{PROTOCOLS[frequency].step_name} value at risk, {setting} context"
        yield _build_model_table(results, title, caption, columns)


def _build_per_panel_tables(results: Results) -> Iterator[Table]:
    summary = results.summary("panel", "frequency")
    skill_cells = results.cells[results.cells["metric"] == "skill"]
    by_setting = summarize_cells(skill_cells, ["setting", "panel", "frequency"])
    specifications = [("Skill", summary, "skill", ".3f")]
    if by_setting["setting"].nunique() > 1:
        specifications += [
            (f"Skill at the {setting} context", rows, "skill", ".3f")
            for setting, rows in by_setting.groupby("setting", sort=False)
        ]
    specifications += [
        ("Loss with the added series over the loss without", summary, "group_skill", ".3f"),
        ("The median's error over the last value's", summary, "median_skill", ".3f"),
        ("IC", summary, "ic", "+.3f"),
        ("Sharpe ratio minus equal weights'", _select_differences(summary), "sharpe", "+.2f"),
    ]
    for title, table, metric, format_spec in specifications:
        rows = {
            f"{panel}, {frequency}": _format_column(scores, metric, format_spec)
            for (panel, frequency), scores in table.groupby(["panel", "frequency"], sort=False)
        }
        yield _build_transposed_table(results, f"{title}, by panel", "", "Panel", rows)


def build_series_table(results: Results) -> Table:
    """Builds the table of each series' skill, for the first `MAX_SERIES_ROWS` series."""
    series = select_longest_context(results.series.dropna(subset="skill"))
    keys = ["panel", "frequency", "series"]
    log_skills = series.assign(skill=np.log(series["skill"].astype(float)))
    skills = np.exp(log_skills.groupby([*keys, "model"], sort=False)["skill"].mean())
    rows: dict[str, dict[str, str]] = {}
    for (panel, frequency, name, model), skill in skills.items():
        rows.setdefault(f"{name} ({panel}, {frequency})", {})[model] = f"{skill:.3f}"
    caption = (
        "At the longest context, averaged over horizons. One series has few windows, so most "
        f"differences are noise. series.csv has the margins, and all {len(rows):,} series."
    )
    rows = dict(list(rows.items())[:MAX_SERIES_ROWS])
    return _build_transposed_table(results, "Skill by series", caption, "Series", rows)


def build_panel_table(results: Results, compact: bool = False) -> Table:
    """Builds the table of each panel's settings. `compact` omits the range of origins."""
    header = ["Panel", "Frequency", "Class", "Investable", "Series", "Windows", "Origins"]
    rows = [
        [
            escape_control_characters(row.panel),
            row.frequency,
            escape_control_characters(row.asset_class),
            "yes" if row.investable else "no",
            f"{row.series_scored}" + f" of {row.series}" * (row.series_scored < row.series),
            f"{row.windows:,}",
            f"{format_timestamp(row.first_origin)} to {format_timestamp(row.last_origin)}",
        ]
        for row in results.panels.itertuples()
    ]
    columns = slice(-1 if compact else None)
    return Table("Panels", "", header[columns], [row[columns] for row in rows])


def _select_differences(summary: pd.DataFrame) -> pd.DataFrame:
    return summary.assign(value=summary["difference"], margin=summary["difference_margin"])


def _format_column(
    summary: pd.DataFrame, metric: str, format_spec: str, margins: bool = True
) -> Column:
    return {
        row.model: format_with_margin(
            row.value, row.margin if margins and row.margin > 1e-9 else math.nan, format_spec
        )
        for row in summary[summary["metric"] == metric].itertuples()
    }


def _build_model_table(
    results: Results, title: str, caption: str, columns: Mapping[str, Column]
) -> Table:
    """Builds a table with one row per model, in the order of the standings."""
    columns = {name: column for name, column in columns.items() if column}
    rows = [
        [
            escape_control_characters(model),
            *(column.get(model, MISSING_CELL) for column in columns.values()),
        ]
        for model in [*results.standings.index, *[EQUAL_WEIGHT] * ("Sharpe" in columns)]
        if any(model in column for column in columns.values())
    ]
    return Table(title, caption, ["Model", *columns], rows)


def _build_transposed_table(
    results: Results, title: str, caption: str, row_header: str, rows: Mapping[str, Column]
) -> Table:
    """Builds a table with one column per model, except the random walk."""
    models = [
        model
        for model in results.standings.index
        if model != RANDOM_WALK and any(model in row for row in rows.values())
    ]
    cells = [
        [escape_control_characters(label), *(row.get(model, MISSING_CELL) for model in models)]
        for label, row in rows.items()
        if row
    ]
    return Table(title, caption, [row_header, *map(escape_control_characters, models)], cells)
