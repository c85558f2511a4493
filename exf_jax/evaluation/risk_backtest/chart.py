"""The picture of a backtest."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from exf_jax.evaluation.risk_backtest.replay import METHODS, Replay
from exf_jax.evaluation.risk_backtest.statistics import compute_joint_score
from exf_jax.evaluation.risk_backtest.verdict import METHOD_NAMES
from exf_jax.risk.settings import RiskSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_backtest(
    replay: Replay, ids: Sequence[str], times: pd.Index, settings: RiskSettings, step_name: str
) -> "Figure":
    """Plots the first row that has outcomes, at the highest confidence level.

    Args:
        replay: The forecasts and the outcomes.
        ids: The id of each row of `replay`.
        times: The timestamp of each origin.
        settings: The horizons and the confidence levels of `replay`.
        step_name: The noun for one step, such as "day".

    Returns:
        For each horizon, the losses against each method's value at risk, and each baseline's
        cumulative joint score minus the model's.
    """
    from matplotlib.dates import ConciseDateFormatter
    from matplotlib.figure import Figure

    from exf_jax.evaluation.report.charts import MODEL_COLORS, format_label

    row, confidence = np.isfinite(replay.losses).any(axis=(1, 2)).argmax(), settings.confidence[-1]
    figure = Figure((12, 0.6 + 3.2 * len(settings.horizons)), dpi=120, layout="constrained")
    grid = figure.subplots(len(settings.horizons), 2, squeeze=False, width_ratios=(2, 1))
    for index, (horizon, (left, right)) in enumerate(zip(settings.horizons, grid, strict=True)):
        losses = replay.losses[row, :, index]
        value_at_risk, expected_shortfall = np.moveaxis(
            replay.forecasts[:, row, :, index, -1], -1, 0
        )
        scores = compute_joint_score(losses, value_at_risk, expected_shortfall, confidence)
        left.plot(times, losses, ".", color="#b0b0b0", markersize=2, label="realised loss")
        for rank, method in enumerate(METHODS):
            style = {"color": MODEL_COLORS[rank], "linewidth": 0.8 if rank else 1.3}
            left.plot(
                times, value_at_risk[rank], label=METHOD_NAMES[method], zorder=9 - rank, **style
            )
            right.plot(times, np.nancumsum(scores[rank] - scores[0]), **style)
        is_breach = losses > value_at_risk[0]
        left.plot(
            times[is_breach], losses[is_breach], "kx", markersize=4, label="exf breach", zorder=10
        )
        title = (
            f"{format_label(ids[row])}: {horizon}-{step_name} {100 * confidence:g}% value at risk"
        )
        left.set_title(title, loc="left", parse_math=False, usetex=False)
        left.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
        right.set_title("Cumulative score (above 0, exf leads)", loc="left")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        if isinstance(times, pd.DatetimeIndex):
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return figure
