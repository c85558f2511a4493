"""Plots: sampled series, and the report's Figure 4, with each property of Table 4 on and off."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from data_gen import kernel_synth
from data_gen.financial.compose import Simulation, simulate_series
from data_gen.financial.parameters import INDEX, Quote, make_parameters
from data_gen.financial.process import Process
from data_gen.financial.timeline import Timeline

STEP_COUNT, HISTOGRAM_STEP_COUNT = 520, 100_000
BASELINE_COLOR, PROPERTY_COLOR = "#777777", "#6a3fb5"
PLOT_COLUMN_COUNT = 4
_COLORS = (BASELINE_COLOR, PROPERTY_COLOR)


class Panel(NamedTuple):
    """What to plot, and parameters that are large enough for one path to show the property."""

    view: Literal["level", "change", "density", "pair", "correlation"]
    parameters: dict[str, float]


PANELS = {
    "trend": Panel("level", {"drift": 0.25, "drift_walk": 1}),
    "seasonality": Panel("level", {"season": 0.6, "period": 65}),
    "autocorrelation": Panel("level", {"ar": 0.6, "ma": 0.3}),
    "mean_reversion": Panel("level", {"reversion": 15}),
    "momentum": Panel("level", {"momentum": 5, "momentum_timescale": 0.2}),
    "long_range_dependence": Panel("level", {"fractional": 1.5, "hurst": 0.8}),
    "multi_scale": Panel("level", {"multi_scale": 3, "multi_scale_timescale": 0.04}),
    "volatility": Panel("change", {"volatility": 0.6}),
    "volatility_clustering": Panel("change", {"clustering": 0.9, "clustering_timescale": 0.2}),
    "heteroskedasticity": Panel("change", {"schedule": 0.8, "schedule_timescale": 1}),
    "fat_tails": Panel("density", {"tail": 1 / 3.5}),
    "skewness": Panel("density", {"skew": -0.5}),
    "non_normality": Panel("density", {"mixture": 0.1}),
    "jumps": Panel("level", {"jump_rate": 3, "jump_size": 0.8}),
    "shocks": Panel("level", {"shock_rate": 1.5, "shock_size": 2, "shock_timescale": 0.1}),
    "regime_switching": Panel(
        "change", {"regime_rate": 3, "regime_timescale": 0.25, "regime_volatility": 1.3}
    ),
    "structural_breaks": Panel("level", {"break_rate": 1.5, "break_drift": 4, "break_level": 1}),
    "cross_asset_correlation": Panel("pair", {"loading": 0.95}),
    "time_varying_correlation": Panel("correlation", {"loading": 0.99, "dynamic_correlation": 1}),
    "lead_lag": Panel("pair", {"loading": 0.99, "lag": 30}),
    "cointegration": Panel("pair", {"cointegration": 1}),
    "liquidity": Panel("level", {"illiquidity": 0.93}),
}


def draw_gallery(path: Path, seed: int = 0) -> None:
    """Saves the figure to `path`, in the format of its suffix."""
    figure = Figure(figsize=(16, 9), layout="constrained")
    *property_axes, bar_axes, kernel_axes = figure.subplots(4, 6).flat
    for index, (axes, (name, panel)) in enumerate(zip(property_axes, PANELS.items(), strict=True)):
        _draw_property(axes, panel, [seed, index])
        axes.set_title(name.replace("_", " ").capitalize())
    _draw_bars(bar_axes, seed)
    for series in kernel_synth.sample_series(np.random.default_rng(seed), 3)[:, :200]:
        kernel_axes.plot(series - series.mean(), linewidth=0.8)
    kernel_axes.set_title("KernelSynth")
    for axes in figure.axes:
        axes.tick_params(labelsize=7)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)


def plot_series(path: Path, table: pd.DataFrame) -> None:
    """Saves one panel per series of a table from `generate_tables`, titled by its kind or id."""
    grouped = table.groupby("id", sort=False)
    row_count = -(-len(grouped) // PLOT_COLUMN_COUNT)
    figure = Figure(figsize=(16, 1.5 * row_count))
    for index, (_, series) in enumerate(grouped, start=1):
        axes = figure.add_subplot(row_count, PLOT_COLUMN_COUNT, index, xticks=[], yticks=[])
        values = series["target" if "target" in series else "close"].to_numpy()
        axes.plot(values, color=PROPERTY_COLOR, linewidth=0.7)
        title = series["kind" if "kind" in series else "id"].iloc[0]
        axes.set_title(title, fontsize=9, pad=3, parse_math=False)
    figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.18 / row_count, wspace=0.04, hspace=0.2)
    figure.savefig(path, dpi=90)


def _simulate_pair(seed: list[int], step_count: int, **parameters: float) -> Simulation:
    matrix = make_parameters(2, **parameters)
    matrix[INDEX["lag"], 0] = 0  # The first series leads.
    process = Process(np.random.default_rng(seed), Timeline(step_count), matrix)
    return simulate_series(process, np.zeros(2, int))


def _draw_property(axes: Axes, panel: Panel, seed: list[int]) -> None:
    step_count = HISTOGRAM_STEP_COUNT if panel.view == "density" else STEP_COUNT
    enabled = _simulate_pair(seed, step_count, **panel.parameters).values
    baseline = _simulate_pair(seed, step_count).values
    labels = ("without", "with")
    match panel.view:
        case "level":
            curves = [baseline[0], enabled[0]]
        case "change":
            curves = [np.diff(baseline[0]), np.diff(enabled[0])]
        case "pair":
            curves, labels = list(enabled), ("first series", "second series")
        case "correlation":
            constant = _simulate_pair(seed, step_count, loading=0.7).values
            curves = [_compute_rolling_correlation(pair) for pair in (constant, enabled)]
            labels = ("constant", "time-varying")
        case "density":
            for values, color, label in zip((baseline, enabled), _COLORS, labels, strict=True):
                changes = np.diff(values).ravel()
                density, edges = np.histogram(changes / changes.std(), 60, (-7, 7), density=True)
                axes.stairs(density, edges, color=color, label=label)
            axes.set_yscale("log")
            curves = []
    for curve, color, label, zorder in zip(curves, _COLORS, labels, (2, 1), strict=False):
        axes.plot(curve, color=color, label=label, linewidth=0.7, alpha=0.85, zorder=zorder)
    axes.legend(fontsize=7, frameon=False)


def _compute_rolling_correlation(pair: np.ndarray, window_length: int = 40) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(np.diff(pair), window_length, axis=1)
    return np.array([np.corrcoef(*windows[:, start])[0, 1] for start in range(windows.shape[1])])


def _draw_bars(axes: Axes, seed: int) -> None:
    security = _simulate_pair([seed], 50, quote=Quote.EXPONENTIAL, level=4, clustering=0.5)
    close, high, low, opening, volume = security.simulate_bars(np.zeros(1, int))[:, 0]
    days = np.arange(len(close))
    axes.vlines(days, low, high, color=PROPERTY_COLOR, linewidth=0.7)
    axes.vlines(days, opening, close, color=PROPERTY_COLOR, linewidth=3)
    volume_axes = axes.twinx()
    volume_axes.bar(days, volume, color=BASELINE_COLOR, alpha=0.5)
    volume_axes.set(ylim=(0, 5 * volume.max()), yticks=[])
    axes.set_title("Bars and volume")
