"""Displays a forecast: the report, a table on a terminal, and fan charts."""

import io
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from exf_jax.formatting import escape_control_characters
from exf_jax.tables.time.timeline import format_times

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from exf_jax.forecasting.frames.result import TableForecast

PLOT_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
MAX_CHART_COUNT = 12
_MAX_TABLE_COUNT = 4
_MAX_ROW_COUNT = 40
_DEFAULT_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_EAST_ASIAN_FONTS = (
    "Noto Sans CJK JP", "Noto Sans CJK SC", "PingFang SC", "Hiragino Sans", "Apple SD Gothic Neo",
    "Microsoft YaHei", "Yu Gothic", "Malgun Gothic",
)  # fmt: skip


def print_report(lines: Iterable[str], quiet: bool = False) -> None:
    """Prints `lines` to standard error with the warnings last, or only those if `quiet`."""
    for line in sorted(lines, key=lambda line: line.startswith("warning")):
        if not quiet or line.startswith("warning"):
            print(line, file=sys.stderr)


def print_table(console: "Console", table: "Table") -> None:
    """Prints `table` at its full width: a truncated number would read as another number."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    width = console.measure(table, options=console.options.update_width(10_000)).maximum
    console.width = max(console.width, width)
    console.print(table)


def print_forecast(forecast: "TableForecast", all_levels: bool) -> None:
    """Prints a few series step by step, or many series at the last step of the horizon."""
    from rich.console import Console

    series_count, level_count, horizon = forecast.quantiles.shape
    nearest = {int(np.abs(np.subtract(forecast.levels, x)).argmin()) for x in _DEFAULT_LEVELS}
    level_indices = list(range(level_count)) if all_levels else sorted(nearest)
    is_summary = series_count > _MAX_TABLE_COUNT
    if is_summary:
        tables = [[(index, horizon - 1) for index in range(min(series_count, _MAX_ROW_COUNT))]]
    else:
        steps = np.unique(np.linspace(0, horizon - 1, _MAX_ROW_COUNT).round().astype(int))
        tables = [[(index, step) for step in steps] for index in range(series_count)]
    console = Console(markup=False, highlight=False, emoji=False)
    for rows in tables:
        print_table(console, _build_table(forecast, rows, level_indices, is_summary))
    if sum(map(len, tables)) * len(level_indices) < forecast.quantiles.size:
        console.print("For every series, step and level, pass --output FILE.", style="dim")


def _build_table(
    forecast: "TableForecast",
    rows: list[tuple[int, int]],
    level_indices: list[int],
    is_summary: bool,
) -> "Table":
    """Builds a table with one line for each `(series index, step)` in `rows`."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, title_justify="left", title_style="bold", pad_edge=False)
    levels = [forecast.levels[index] for index in level_indices]
    headers = ["median" if level == 0.5 else f"{100 * level:g}%" for level in levels]
    has_outcomes = forecast.request.origin is not None
    for header in ["series"] * is_summary + ["time"]:
        table.add_column(header, no_wrap=True, max_width=32)
    for header in ["last"] * is_summary + headers + ["actual"] * has_outcomes:
        table.add_column(header, justify="right", no_wrap=True, style="bold" * (header == "median"))
    for index, step in rows:
        row, format_value = forecast.rows[index], _make_formatter(forecast.quantiles[index])
        name = escape_control_characters(row.series.id)
        last = format_value(row.history[~np.isnan(row.history)][-1])
        times = format_times(row.series.timeline.to_index(row.future_timestamps))
        time = times[step].replace("T", " ")
        values = list(forecast.quantiles[index, level_indices, step])
        if row.future_values is not None:
            values.append(row.future_values[step])
        table.add_row(*([name, time, last] if is_summary else [time]), *map(format_value, values))
        table.title = None if is_summary else f"{name}, last {last}"
    return table


def _make_formatter(quantiles: np.ndarray) -> Callable[[float], str]:
    """Returns a formatter with enough decimals to distinguish the first step's quantiles."""
    spread = np.ptp(quantiles[:, 0]) or np.abs(quantiles).max() / 100 or 1.0
    decimals = max(2 - math.floor(math.log10(spread)), 2 if spread < 1000 else 0)
    return lambda value: "" if math.isnan(value) else f"{value:,.{decimals}f}"


@contextmanager
def use_plot_fonts() -> Iterator[None]:
    """Adds the installed East Asian fonts to Matplotlib, and ignores missing glyphs."""
    import matplotlib
    from matplotlib.font_manager import get_font_names

    fonts = ["DejaVu Sans", *(name for name in _EAST_ASIAN_FONTS if name in get_font_names())]
    with matplotlib.rc_context({"font.family": fonts}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def save_fan_charts(forecast: "TableForecast", path: Path) -> None:
    """Saves the fan charts of the first `MAX_CHART_COUNT` series to `path`."""
    from matplotlib.figure import Figure

    from exf_jax.forecasting import fan_chart

    rows = forecast.rows[:MAX_CHART_COUNT]
    column_count = 1 if len(rows) < 3 else 2 if len(rows) < 7 else 3
    row_count = math.ceil(len(rows) / column_count)
    size = (9, 4.5) if len(rows) == 1 else (max(9, 5.5 * column_count), 3.4 * row_count)
    with use_plot_fonts():
        figure = Figure(figsize=size, dpi=120, layout="constrained")
        for index, row in enumerate(rows):
            end, timeline = len(row.history), row.series.timeline
            observed = np.flatnonzero(~np.isnan(row.history))
            start = max(min(end - max(4 * len(row.future_timestamps), 100), observed[-2:][0]), 0)
            axes = figure.add_subplot(row_count, column_count, index + 1)
            fan_chart(
                row.history[start:],
                forecast.quantiles[index],
                forecast.levels,
                history_times=timeline.times[start:end],
                forecast_times=timeline.to_index(row.future_timestamps),
                actual=row.future_values,
                title=escape_control_characters(row.series.id)[:80],
                ax=axes,
            )
            if index and (legend := axes.get_legend()):
                legend.remove()
        figure.savefig(path)
