"""Adapts forecasts of intraday bars to the overnight gap and to volatility by time of day.

The network treats all steps alike, but a session's first bar includes the move of a whole night.
So each move of the context is divided by the typical size of moves at its position in the session,
and the forecast's spread is then multiplied by that of the positions ahead.

A position is 0 for a session's first bar, and otherwise 1 plus the index of the bar's time of day.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float64, Int

_Values = Float64[np.ndarray, " _steps"]
_Positions = Int[np.ndarray, " _steps"]
_Quantiles = Float64[np.ndarray, "levels horizon"]

_SESSION_COUNT = 30
_MAX_HISTORY_LENGTH = 50_000
_MIN_MOVE_COUNT = 8
# Overnight variance relative to that of a session. This prior has the weight of one observation.
_OVERNIGHT_VARIANCE_RATIO = 0.35
# Larger log returns stay as they are, so that price cleaning still finds splits and bad ticks.
_MAX_LOG_RETURN = 0.3


@dataclasses.dataclass(frozen=True)
class SessionScaling:
    """The transformation of one series' context and forecast.

    Attributes:
        adjustments: For each step of the context, the offset that evens out the moves.
        is_logarithmic: Whether `adjustments` apply to the logarithm of the values.
        spread_factors: For each step of the horizon, the multiplier of the forecast's spread.
    """

    adjustments: _Values
    is_logarithmic: bool
    spread_factors: _Values

    def normalize_context(self, values: _Values) -> _Values:
        """Returns `values` with moves of equal typical size, and with the same last value."""
        adjustments = self.adjustments[-len(values) :]
        return values * np.exp(adjustments) if self.is_logarithmic else values + adjustments

    def compute_offsets(self, quantiles: _Quantiles, levels: Sequence[float]) -> _Quantiles:
        """Returns what to add to the normalized context's `quantiles`. `levels` must span 0.5."""
        median = quantiles[np.abs(np.subtract(levels, 0.5)).argmin()]
        return (quantiles - median) * (self.spread_factors - 1)


def get_history_length(positions: _Positions, context_length: int) -> int:
    """Returns the number of past steps from which `predict_df` fits the scaling."""
    return max(context_length, min(_SESSION_COUNT * int(positions.max()), _MAX_HISTORY_LENGTH))


def fit_session_scaling(values: _Values, positions: _Positions) -> SessionScaling | None:
    """Estimates the scaling of one series from its context alone.

    Args:
        values: The context, oldest value first, with NaN for missing values.
        positions: The session position of each step of the context, and then of the horizon.

    Returns:
        The scaling, or None if the series has too few moves or does not accumulate them as a price
        does. The daily profile of a volume or a load is a season, which `predict` handles.
    """
    is_logarithmic = not np.fmin.reduce(values) < 0
    indices = np.flatnonzero(np.isfinite(values) & ((values > 0) | (not is_logarithmic)))
    moves = np.diff(np.log(values[indices]) if is_logarithmic else values[indices])
    moves[is_logarithmic & (np.abs(moves) > _MAX_LOG_RETURN)] = 0
    bar_count = max(int(positions.max()), 1)
    is_single_step = np.diff(indices) == 1
    move_positions = positions[indices[1:]]
    is_ordinary = is_single_step & (move_positions > 0)
    if np.count_nonzero(moves[is_ordinary]) < _MIN_MOVE_COUNT or not _is_walk(moves, bar_count):
        return None
    sizes = np.abs(moves[is_single_step]) / np.abs(moves[is_ordinary]).mean()
    scales = _estimate_scales(sizes, move_positions[is_single_step], bar_count)

    # The variance of a move across missing values is the sum over the steps that it spans.
    variances = np.cumsum(scales[positions] ** 2)
    changes = moves * (np.sqrt(np.diff(indices) / np.diff(variances[indices])) - 1)
    adjustments = np.zeros(len(values))
    adjustments[indices[:-1]] = -np.cumsum(changes[::-1])[::-1]
    steps = np.arange(len(values), len(positions))
    spread_factors = np.sqrt((variances[steps] - variances[indices[-1]]) / (steps - indices[-1]))
    return SessionScaling(adjustments, is_logarithmic, spread_factors)


def _is_walk(moves: _Values, bar_count: int) -> bool:
    """Applies a variance-ratio test at the lag of one session. The ratio of noise is 1 / lag."""
    if len(moves) < 4 * bar_count:
        return True
    path = np.cumsum(moves)
    ratio = np.mean((path[bar_count:] - path[:-bar_count]) ** 2) / (bar_count * np.mean(moves**2))
    return bool(ratio > min(0.3, 2 / bar_count))


def _estimate_scales(sizes: _Values, positions: _Positions, bar_count: int) -> _Values:
    """Returns the mean of `sizes` at each position. `sizes` has mean 1 apart from the opens."""
    counts = np.bincount(positions, minlength=bar_count + 1)
    sums = np.bincount(positions, sizes, bar_count + 1)
    # Pool about half an hour of a stock session, and shrink towards 1 where data is scarce.
    window = np.ones(bar_count // 26 * 2 + 1)
    pooled = (np.convolve(sums[1:], window, "same") + 10) / (
        np.convolve(counts[1:], window, "same") + 10
    )
    # A bar after a lunch break or a scheduled release stands out from its neighbours.
    by_position = sums[1:] / np.maximum(counts[1:], 1)
    is_distinct = (counts[1:] >= 5) & (by_position > 2 * pooled)
    # The mean of few opens is uncertain, which widens the predictive distribution.
    open_count = counts[0] + 1
    open_scale = (sums[0] + np.sqrt(1 + _OVERNIGHT_VARIANCE_RATIO * bar_count)) / open_count
    return np.append(
        open_scale * (1 + 0.5 / open_count), np.where(is_distinct, by_position, pooled)
    )


def predict_with_sessions(
    predict: Callable[[np.ndarray], np.ndarray],
    contexts: Float64[np.ndarray, "series context"],
    positions: Int[np.ndarray, "series steps"],
    levels: Sequence[float],
) -> Float64[np.ndarray, "series levels horizon"]:
    """Forecasts intraday series as `predict_df` does.

    Args:
        predict: Maps contexts to `(series, levels, horizon)` quantiles.
        contexts: One series in each row, oldest value first, with NaN for missing values.
        positions: The session position of each step of the context, and then of the horizon.
        levels: The levels that `predict` returns. They must include 0.5.

    Returns:
        The quantiles. A series whose quantiles from `predict` are nonnegative stays so.
    """
    scalings = list(map(fit_session_scaling, contexts, positions))
    normalized = [
        scaling.normalize_context(values) if scaling else values
        for scaling, values in zip(scalings, contexts, strict=True)
    ]
    quantiles = np.array(predict(np.stack(normalized)), np.float64)
    for scaling, row in zip(scalings, quantiles, strict=True):
        if scaling:
            floor = 0 if scaling.is_logarithmic and row.min() >= 0 else -np.inf
            np.maximum(row + scaling.compute_offsets(row, levels), floor, out=row)
    return quantiles
