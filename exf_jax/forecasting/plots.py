"""The fan chart: one series and the prediction intervals of its forecast."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from exf_jax.errors import UserError
from exf_jax.forecasting.levels import TOLERANCE, LevelSelector
from exf_jax.forecasting.series import convert_to_floats, has_time_index, sort_by_time

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BANDS = ((0.98, 0.12), (0.8, 0.22), (0.5, 0.34))  # Coverage and opacity.
_HISTORY_COLOR, _FORECAST_COLOR, _ACTUAL_COLOR = "#222222", "#1f5fa8", "#d95f02"


def fan_chart(
    history: Any,
    forecast: Float[np.ndarray, "levels horizon"],
    levels: Sequence[float],
    *,
    history_times: Any = None,
    forecast_times: Any = None,
    actual: Any = None,
    title: str | None = None,
    ax: "Axes | None" = None,
) -> "Figure":
    """Draws one series, its median forecast, and the 50%, 80% and 98% bands.

    Args:
        history: The series, oldest value first.
        forecast: Its quantiles, with a row for each level.
        levels: The level of each row of `forecast`.
        history_times: The time of each value. Defaults to the index of a pandas series that has
            dates, and otherwise to step numbers.
        forecast_times: The time of each step. Defaults to the history's mean spacing.
        actual: The realised values over the horizon.
        title: The title, drawn as plain text.
        ax: The axes to draw on. Defaults to those of a new figure.

    Returns:
        The figure. Save it with `savefig`.

    Raises:
        UserError: If the shapes of the arguments do not match.
    """
    from matplotlib.figure import Figure

    past, forecast = convert_to_floats(history, "history"), convert_to_floats(forecast, "forecast")
    if past.ndim != 1 or forecast.ndim != 2 or len(forecast) != len(levels):
        raise UserError(
            f"history has shape {past.shape} and forecast {forecast.shape}: "
            f"draw one series at a time, with a row for each of {len(levels)} levels"
        )
    if history_times is None and has_time_index(history):
        history_times = sort_by_time(history).index
    past_times, future_times = _resolve_times(
        history_times, forecast_times, len(past), forecast.shape[1]
    )

    axes = ax or Figure(figsize=(9, 4.5), dpi=120, layout="constrained").add_subplot()
    axes.plot(past_times, past, color=_HISTORY_COLOR, linewidth=1.1, label="history")
    # A value between two gaps has no line segment, so it needs a marker.
    observed = np.pad(~np.isnan(past), 1)
    isolated = observed[1:-1] & ~observed[:-2] & ~observed[2:]
    axes.plot(past_times[isolated], past[isolated], ".", color=_HISTORY_COLOR, markersize=3)
    # The bands start at the last value, so that a one-step forecast is visible.
    origin = np.broadcast_to(past[-1:], (len(levels), len(past[-1:])))
    _draw_fan(
        axes, np.concatenate([past_times[-1:], future_times]), np.hstack([origin, forecast]), levels
    )
    if actual is not None:
        outcome = convert_to_floats(actual, "actual")[: len(future_times)]
        axes.plot(
            future_times[: len(outcome)],
            outcome,
            color=_ACTUAL_COLOR,
            linewidth=1.1,
            label="actual",
        )
    _format_axes(axes, title, has_dates=past_times.dtype.kind == "M")
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def _draw_fan(
    axes: "Axes",
    times: np.ndarray,
    forecast: Float[np.ndarray, "levels steps"],
    levels: Sequence[float],
) -> None:
    order = np.argsort(levels)
    sorted_levels, quantiles = np.asarray(levels)[order].tolist(), forecast[None, order]
    max_coverage = 2 * min(0.5 - sorted_levels[0], sorted_levels[-1] - 0.5)
    bands = {round(min(coverage, max_coverage), 6): opacity for coverage, opacity in _BANDS}
    for coverage, opacity in bands.items():
        if coverage > TOLERANCE:
            selector = LevelSelector.create(sorted_levels, [0.5 - coverage / 2, 0.5 + coverage / 2])
            low, high = selector.select(quantiles)[0]
            label = f"{100 * coverage:g}% band"
            axes.fill_between(
                times, low, high, color=_FORECAST_COLOR, alpha=opacity, lw=0, label=label
            )
    if max_coverage < -TOLERANCE:  # All levels are on one side of the median, so there is no band.
        for level, values in zip(sorted_levels, quantiles[0], strict=True):
            axes.plot(times, values, linewidth=1, label=f"level {level:g}")
    else:
        median = LevelSelector.create(sorted_levels, [0.5]).select(quantiles)[0, 0]
        axes.plot(times, median, color=_FORECAST_COLOR, linewidth=1.6, label="median")


def _resolve_times(
    past_times: Any, future_times: Any, length: int, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    if past_times is None and future_times is not None:
        raise UserError("forecast_times is given without history_times: pass both")
    past_times = np.arange(1 - length, 1) if past_times is None else _convert_to_axis(past_times)
    if future_times is None:
        # The mean spacing approximates weekends and holidays, which is enough for a plot.
        step = (past_times[-1] - past_times[0]) / (length - 1) if length > 1 else 1
        future_times = past_times[-1] + step * np.arange(1, horizon + 1)
    future_times = _convert_to_axis(future_times)
    if (len(past_times), len(future_times)) != (length, horizon):
        raise UserError(
            f"there are {len(past_times)} history_times and {len(future_times)} forecast_times: "
            f"pass {length} and {horizon}"
        )
    return past_times, future_times


def _convert_to_axis(times: Any) -> np.ndarray:
    if np.asarray(times).dtype.kind in "iuf":
        return np.asarray(times)
    import pandas as pd

    index = pd.Index(times)
    dates = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else pd.DatetimeIndex(index)
    return dates.tz_localize(None).as_unit("us").to_numpy()


def _format_axes(axes: "Axes", title: str | None, has_dates: bool) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    if title is not None:
        axes.set_title(str(title), loc="left", parse_math=False, usetex=False)
    if has_dates:
        locator = AutoDateLocator()
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    else:
        axes.set_xlabel("step")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.legend(loc="best", frameon=False, fontsize="small")
