"""Matplotlib helpers that render small, self-contained SVG charts for an HTML report."""

import base64
import io
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from exf_jax.formatting import escape_control_characters

WIDTH_INCHES = 4.4
MAX_LABEL_LENGTH = 24
STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "exf",
    "font.size": 9,
    "legend.fontsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
FOREGROUND_COLOR = "#222222"
BASELINE_COLORS = (FOREGROUND_COLOR, "#8c8c8c", "#c4b59c", "#5f8a8b", "#a58aa8")
MODEL_COLORS = (
    "#1f5fa8", "#d95f02", "#1b9e77", "#c2318c", "#7a4fc9", "#c99700", "#d62728", "#17becf",
)  # fmt: skip


class Chart(NamedTuple):
    """A rendered chart. `image` is a data URI."""

    title: str
    image: str


@contextmanager
def use_report_style() -> Iterator[None]:
    """Applies `STYLE`, under which users' text is never parsed as TeX or mathtext."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        # The SVG keeps text as text, so the browser's fonts supply the glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def make_palette(models: Sequence[str], baselines: Sequence[str]) -> dict[str, str]:
    """Returns a saturated colour for each of `models`, and a muted one for each of `baselines`."""
    palette = dict(zip(models, itertools.cycle(MODEL_COLORS)))
    return palette | dict(zip(baselines, itertools.cycle(BASELINE_COLORS)))


def format_label(name: str) -> str:
    """Returns `name` on one line, with its middle elided beyond `MAX_LABEL_LENGTH` characters."""
    text = escape_control_characters(name)
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[:11]}…{text[-12:]}"


def make_axes(height_inches: float = 3.0) -> Axes:
    """Returns the axes of a new figure that is not registered with pyplot."""
    return Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained").add_subplot()


def render_chart(title: str, axes: Axes) -> Chart:
    """Renders the figure of `axes` as a reproducible SVG."""
    svg = io.BytesIO()
    _get_figure(axes).savefig(
        svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type"))
    )
    encoded = base64.b64encode(svg.getvalue()).decode()
    return Chart(escape_control_characters(title), f"data:image/svg+xml;base64,{encoded}")


def add_legend(axes: Axes, handles: Mapping[str, Artist]) -> None:
    """Adds a legend below `axes`, with one entry for each label and artist in `handles`."""
    labels = [format_label(name) for name in handles]
    _get_figure(axes).legend(
        list(handles.values()),
        labels,
        loc="outside lower center",
        ncols=3 if max(map(len, labels)) <= 18 else 2,
        frameon=False,
        columnspacing=0.8,
        handlelength=1.2,
    )


def plot_rank_bars(ranks: pd.Series, colors: Mapping[str, str]) -> Axes:
    """Plots a horizontal bar for each model's average rank, from top to bottom."""
    ranks = ranks.iloc[::-1]
    axes = make_axes(0.6 + 0.22 * len(ranks))
    bars = axes.barh(
        range(len(ranks)),
        ranks,
        color=[colors[name] for name in ranks.index],
        tick_label=[format_label(name) for name in ranks.index],
    )
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set(xlim=(0, ranks.max() * 1.15), xlabel="average rank (lower is better)")
    return axes


def plot_heatmap(percentages: pd.DataFrame) -> Axes:
    """Plots an annotated heat map of values from 0 to 100, with 50 as the neutral colour."""
    values = percentages.to_numpy(float)
    axes = make_axes(1.3 + 0.24 * len(values))
    axes.pcolormesh(values, cmap="RdBu", vmin=-50, vmax=150)
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            axes.text(column + 0.5, row + 0.5, f"{value:.0f}", ha="center", va="center", size=8)
    column_labels = [format_label(name) for name in percentages.columns]
    row_labels = [format_label(name) for name in percentages.index]
    axes.set_xticks(np.arange(len(column_labels)) + 0.5, column_labels, rotation=40, ha="right")
    axes.set_yticks(np.arange(len(row_labels)) + 0.5, row_labels)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    return axes


def plot_lines(series: Mapping[str, pd.Series], colors: Mapping[str, str], **style: Any) -> Axes:
    """Plots each of `series` against its index, with a legend. `style` goes to `Axes.plot`."""
    axes = make_axes(2.7 + 0.06 * len(series))
    handles = {
        name: axes.plot(values.index, values, color=colors[name], linewidth=1.2, **style)[0]
        for name, values in series.items()
    }
    axes.grid(alpha=0.2)
    add_legend(axes, handles)
    return axes


def _get_figure(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure
