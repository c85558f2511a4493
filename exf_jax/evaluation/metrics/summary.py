"""Averages cells into summary figures, and propagates their intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from exf_jax.evaluation.data.window_geometry import PROTOCOLS
from exf_jax.evaluation.metrics.cells import VALUE_COLUMNS
from exf_jax.evaluation.metrics.distribution import (
    EXCEEDANCE_RATES,
    SKILL_METRICS,
    compute_kupiec_p_value,
)


def summarize_cells(cells: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """Averages each metric and model, at change period 0, and at one step for value at risk.

    Cells have equal weight within a frequency, frequencies within a panel, and panels overall.
    Cells without an interval are excluded, unless no cell of that average has one.

    Args:
        cells: Rows of `Evaluation.cells`.
        by: Further columns to group by.

    Returns:
        The columns `by`, `metric`, `model` and `VALUE_COLUMNS`.
    """
    is_exceedance = cells["metric"].isin(EXCEEDANCE_RATES)
    cells = cells[(cells["change_period"] == 0) & (~is_exceedance | (cells["horizon"] == 1))]
    keys = [*by, "metric", "model"]
    has_interval = cells["margin"].notna()
    group_has_interval = has_interval.groupby([cells[key] for key in keys]).transform("any")
    means = _convert_skills_to_logs(cells[has_interval | ~group_has_interval])
    for levels in (["asset_class", "panel", "frequency"], ["asset_class", "panel"]):
        groups = means.groupby(list(dict.fromkeys([*keys, *levels])), sort=False, as_index=False)
        means = groups[VALUE_COLUMNS].mean()
    totals = _sum_with_margins(means.assign(panel_count=1), keys, [*VALUE_COLUMNS, "panel_count"])
    means = totals[VALUE_COLUMNS].div(totals["panel_count"], axis=0).reset_index()
    return _convert_skills_from_logs(means)


def summarize_value_at_risk(cells: pd.DataFrame) -> pd.DataFrame:
    """Pools the one-step exceedances of `cells` by frequency, setting, metric and model.

    Returns:
        Those keys, with `trials`, `exceedances`, the rate's `value` and `margin`, and `kupiec_p`.
    """
    cells = cells[cells["metric"].isin(EXCEEDANCE_RATES) & (cells["horizon"] == 1)]
    trials = cells["observations"]
    counts = cells.assign(
        trials=trials, exceedances=cells["value"] * trials, margin=cells["margin"] * trials
    )
    keys = ["frequency", "setting", "metric", "model"]
    table = _sum_with_margins(counts, keys, ["trials", "exceedances", "margin"]).reset_index()
    rates = table["metric"].map(EXCEEDANCE_RATES)
    return table.assign(
        exceedances=table["exceedances"].astype(float).round().astype(int),
        value=table["exceedances"] / table["trials"],
        margin=table["margin"] / table["trials"],
        kupiec_p=list(map(compute_kupiec_p_value, table["exceedances"], table["trials"], rates)),
    )


def select_primary_frequency(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows of `table` at its highest frequency."""
    subsets = (table[table["frequency"] == frequency] for frequency in PROTOCOLS)
    return next((subset for subset in subsets if len(subset)), table)


def select_longest_context(table: pd.DataFrame) -> pd.DataFrame:
    """Returns each panel's rows at its longest context, the closest to that of `exf forecast`."""
    longest = table.groupby(["panel", "frequency"])["context"].transform("max")
    return table[table["context"] == longest]


def _sum_with_margins(rows: pd.DataFrame, keys: list[str], columns: list[str]) -> pd.DataFrame:
    """Sums by `keys`. Margins add linearly within an asset class, and in quadrature across them."""
    margin_columns = [name for name in columns if name.endswith("margin")]
    class_keys = list(dict.fromkeys([*keys, "asset_class"]))
    class_totals = _sum_propagating_nan(rows.set_index(class_keys)[columns], class_keys)
    class_totals[margin_columns] **= 2
    totals = _sum_propagating_nan(class_totals, keys)
    totals[margin_columns] **= 0.5
    return totals


def _sum_propagating_nan(frame: pd.DataFrame, levels: list[str]) -> pd.DataFrame:
    # `GroupBy.sum` has no `skipna` before pandas 3.
    has_nan = frame.isna().groupby(level=levels, sort=False).any()
    return frame.groupby(level=levels, sort=False).sum().mask(has_nan)


def _convert_skills_to_logs(cells: pd.DataFrame) -> pd.DataFrame:
    is_skill, values = cells["metric"].isin(SKILL_METRICS), cells["value"]
    skills = values.where(is_skill, 1)
    return cells.assign(
        value=values.mask(is_skill, np.log(skills)), margin=cells["margin"] / skills
    )


def _convert_skills_from_logs(table: pd.DataFrame) -> pd.DataFrame:
    is_skill = table["metric"].isin(SKILL_METRICS)
    skills = np.exp(table["value"].where(is_skill, 0))
    margins = table["margin"] * skills
    return table.assign(
        value=table["value"].mask(is_skill, skills),
        margin=margins,
        difference=table["difference"].mask(is_skill, skills - 1),
        difference_margin=table["difference_margin"].mask(is_skill, margins),
    )
