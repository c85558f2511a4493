"""The picture of a risk report."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from exf_jax.formatting import escape_control_characters
from exf_jax.risk.inputs import PORTFOLIO_ID
from exf_jax.risk.report import RiskReport

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_BAR_COUNT = 20
_BLUE, _ORANGE, _BLACK = "#1f5fa8", "#d95f02", "#222222"


def plot_risk_report(report: RiskReport, step_name: str = "step") -> "Figure":
    """Plots the risk at the longest horizon and the highest confidence level.

    Args:
        report: The report.
        step_name: The noun for one step, such as "day".

    Returns:
        The portfolio's distribution beside the positions' contributions or, without a portfolio,
        each asset's value at risk and expected shortfall.
    """
    from matplotlib.figure import Figure

    frame = report.frame
    horizon, confidence = frame["horizon"].max(), frame["confidence"].max()
    rows = frame[(frame["horizon"] == horizon) & (frame["confidence"] == confidence)].set_index(
        "id"
    )
    label = f"{horizon}-{step_name} {100 * confidence:g}%"
    figure = Figure(figsize=(11, 4.8), dpi=120, layout="constrained")
    if report.portfolio_returns is None:
        bars = rows[["expected_shortfall", "value_at_risk"]]
        _plot_bars(figure.add_subplot(), bars, f"{label} risk of each asset")
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    else:
        left, right = figure.subplots(1, 2)
        _plot_distribution(left, report.portfolio_returns, rows.loc[PORTFOLIO_ID], label)
        positions = rows.drop(PORTFOLIO_ID).query("weight != 0")[["shortfall_contribution"]]
        _plot_bars(right, positions, "Contribution to expected shortfall")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
    return figure


def _plot_distribution(axes: "Axes", returns: np.ndarray, row: pd.Series, label: str) -> None:
    low = min(np.quantile(returns, 0.001), -1.2 * row["expected_shortfall"])
    edges = np.histogram_bin_edges(returns, 80, (low, np.quantile(returns, 0.999)))
    counts, _ = np.histogram(returns, edges)
    colors = np.where(edges[:-1] + np.diff(edges) / 2 < -row["value_at_risk"], _ORANGE, _BLUE)
    axes.bar(edges[:-1], counts, np.diff(edges), align="edge", color=colors, alpha=0.75)
    for name, color in (("value_at_risk", _BLACK), ("expected_shortfall", _ORANGE)):
        text = f"{name.replace('_', ' ')} {row[name]:.2%}"
        axes.axvline(-row[name], color=color, linestyle="--", linewidth=1.2, label=text)
    axes.set(xlabel="return", ylabel="paths")
    axes.set_title(f"{label} risk of the portfolio", loc="left")
    axes.legend(loc="upper left", fontsize="small", framealpha=1)


def _plot_bars(axes: "Axes", values: pd.DataFrame, title: str) -> None:
    shown = values.loc[values.iloc[:, 0].abs().nlargest(_MAX_BAR_COUNT).index]
    shown = shown.sort_values(values.columns[0])
    positions = np.arange(len(shown))
    for (name, column), color in zip(shown.items(), (_ORANGE, _BLUE), strict=False):
        axes.barh(positions, column, color=color, label=str(name).replace("_", " "))
    labels = [escape_control_characters(name)[:30] for name in shown.index]
    axes.set_yticks(positions, labels, parse_math=False, usetex=False)
    axes.axvline(0, color=_BLACK, linewidth=0.8)
    axes.set_xlabel("loss, as a share of value")
    suffix = f" (largest {len(shown)} of {len(values):,})" if len(shown) < len(values) else ""
    axes.set_title(title + suffix, loc="left")
