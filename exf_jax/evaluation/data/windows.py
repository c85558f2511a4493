"""Windows: a series' context up to an origin, and its values after that origin."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

MIN_OBSERVED_FRACTION = 0.8
MIN_CHANGED_FRACTION = 0.3
# The kinds of series to which price cleaning applies.
PRICE_KINDS = ("price", "level")

RowSelection = slice | np.ndarray
ALL_ROWS = slice(None)


@dataclass(frozen=True, eq=False)
class WindowSet:
    """The windows that a model forecasts, as indices into the series as given.

    Attributes:
        values: The series. NaN is missing.
        kinds: The `read_table` kind of each series.
        series_indices: The series of each window.
        origins: The time index of the last context value of each window.
        context_length: The number of steps that a model sees.
        horizon: The number of steps to forecast.
        season_length: The seasonal period in steps.
        preprocess: Whether contexts are cleaned, and scaled by session position.
        session_positions: For intraday bars, each time's position in its trading session.
    """

    values: Float[np.ndarray, "series time"]
    kinds: Shaped[np.ndarray, " series"]
    series_indices: Int[np.ndarray, " window"]
    origins: Int[np.ndarray, " window"]
    context_length: int
    horizon: int
    season_length: int
    preprocess: bool
    session_positions: Int[np.ndarray, " time"] | None = None

    def __len__(self) -> int:
        return len(self.origins)

    def extract_contexts(
        self, rows: RowSelection = ALL_ROWS, length: int | None = None
    ) -> Float[np.ndarray, "window context"]:
        """Returns the last `length` values up to each origin, by default `context_length`."""
        steps = range(1 - (length or self.context_length), 1)
        return extract_windows(self.values, self.series_indices[rows], self.origins[rows], steps)


def extract_windows(
    values: Float[np.ndarray, "series time"],
    series_indices: Int[np.ndarray, " window"],
    origins: Int[np.ndarray, " window"],
    steps: range,
) -> Float[np.ndarray, "window step"]:
    """Copies consecutive values around each origin.

    Args:
        values: The series.
        series_indices: The row of `values` for each window.
        origins: The column of `values` for each window.
        steps: The offsets from the origin. Offset 0 is the origin itself.

    Returns:
        One row per window, with NaN for offsets outside `values`.
    """
    starts = origins + steps.start
    if starts.min() >= 0 and starts.max() + len(steps) <= values.shape[1]:
        views = np.lib.stride_tricks.sliding_window_view(values, len(steps), axis=1)
        return views[series_indices, starts]
    times = starts[:, None] + np.arange(len(steps))
    is_inside = (times >= 0) & (times < values.shape[1])
    selected = values[series_indices[:, None], np.where(is_inside, times, 0)]
    return np.where(is_inside, selected, np.nan)


def find_valid_origins(
    values: Float[np.ndarray, "series time"], context_length: int
) -> Bool[np.ndarray, "series time"]:
    """Marks the times at which a window can be scored, from its context alone.

    Errors are scaled by the context's mean absolute step, which excludes pegs and halted prices.

    Args:
        values: The series.
        context_length: The number of steps in a context.

    Returns:
        True where the value is observed, as is `MIN_OBSERVED_FRACTION` of the context, and
        `MIN_CHANGED_FRACTION` of the context's steps are nonzero.
    """
    is_observed, step_count = np.isfinite(values), context_length - 1
    has_changed = np.abs(np.diff(values, prepend=np.nan)) > 0
    observed_counts = _compute_trailing_sum(is_observed, context_length)
    is_valid = is_observed & (observed_counts >= MIN_OBSERVED_FRACTION * context_length)
    is_valid &= _compute_trailing_sum(has_changed, step_count) >= MIN_CHANGED_FRACTION * step_count
    is_valid[:, :step_count] = False
    return is_valid


def _compute_trailing_sum(
    flags: Bool[np.ndarray, "series time"], length: int
) -> Int[np.ndarray, "series time"]:
    totals = flags.cumsum(axis=1, dtype=np.int32)
    totals[:, length:] -= totals[:, :-length].copy()
    return totals
