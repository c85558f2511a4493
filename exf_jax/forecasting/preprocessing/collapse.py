"""Prices that have lost most of their value, and the lower bound of a price's quantiles."""

import numpy as np

from .arrays import Contexts, Quantiles, RowFlags, Values, compute_row_means, get_last_values
from .corrections import Correction

# A fall by the larger factor is always a collapse. One by the smaller factor is a collapse if it
# took one step, or if the context's deviation is over 100 recent moves (a walk's is about 10).
_LARGE_FALL, _SMALL_FALL = 8, 2.5
_MAX_DEVIATION_IN_MOVES = 100
_MAX_MEDIAN_MOVE = 0.125
_RECENT_MOVE_COUNT = 16
_FLOOR_WINDOW_LENGTH = 64


def find_collapses(contexts: Contexts, enabled: RowFlags) -> list[Correction]:
    """Finds prices whose earlier level dominates the context's scale and hides recent moves."""
    last, peaks = get_last_values(contexts), np.fmax.reduce(contexts, axis=1)
    corrections = []
    for row in np.flatnonzero(enabled & (last > 0) & (peaks / _SMALL_FALL > last)).tolist():
        if _is_collapse(contexts[row][~np.isnan(contexts[row])] / last[row]):
            index, peak = int(np.nanargmax(contexts[row])), float(peaks[row])
            corrections.append(Correction(row, index, "collapse", 1, peak, float(last[row]) / peak))
    return corrections


def _is_collapse(prices: Values) -> bool:
    """Tests one series of observed values, in units of its last value."""
    if len(prices) < 8 or prices.min() <= 0:
        return False
    returns = np.diff(np.log(prices))
    recent_move = np.abs(returns[-_RECENT_MOVE_COUNT:]).mean()
    is_hidden = prices.std() > _MAX_DEVIATION_IN_MOVES * recent_move
    is_sudden = returns[:-1].min() < -np.log(_SMALL_FALL)  # The last value alone may be an error.
    high = np.flatnonzero(prices > (_SMALL_FALL if is_hidden or is_sudden else _LARGE_FALL))
    if not len(high):
        return False
    is_spike = len(high) < min(5, high[0] + 1)
    is_cycle = prices[high[0] : high[-1] + 1].min() < 1.5
    # Unlike a price, a physical quantity or an exponential decay has predictable moves.
    noise = returns - np.convolve(returns, np.ones(7) / 7, "same")
    is_smooth = noise[1:] @ noise[:-1] > 0.15 * noise @ noise or returns.std() < -returns.mean() / 8
    # A rate that has fallen to nearly zero makes far larger relative moves than a price, or none.
    sizes = np.abs(returns), np.abs(returns[-_RECENT_MOVE_COUNT:])
    is_price = all(0 < np.median(part) < _MAX_MEDIAN_MOVE for part in sizes)
    return is_price and not (is_spike or is_cycle or is_smooth)


def remove_log_trend(prices: Contexts) -> Contexts:
    """Returns log prices net of their mean return, since a past fall does not predict another."""
    log_prices = np.log(prices)
    steps = np.arange(prices.shape[1])
    return log_prices - compute_row_means(np.diff(log_prices))[:, None] * steps


def apply_floor(quantiles: Quantiles, contexts: Contexts, floored: RowFlags, soft: bool) -> None:
    """Bounds the quantiles of the `floored` rows at zero, in place.

    With `soft`, a strictly positive series stays strictly positive: below a quarter of its recent
    minimum, quantiles follow a hyperbola that approaches zero with no change of slope.
    """
    rows = np.flatnonzero(floored)
    threshold = np.zeros(len(rows))
    if soft:
        recent = np.fmin.reduce(contexts[rows, -_FLOOR_WINDOW_LENGTH:], axis=1)
        threshold = np.fmax(np.fmin(recent, get_last_values(contexts)[rows]) / 4, 0)
    is_affected = quantiles[:, 0].min(axis=1)[rows] < threshold
    if not is_affected.any():
        return
    rows, threshold = rows[is_affected], threshold[is_affected, None, None]
    values = quantiles[rows]
    with np.errstate(all="ignore"):
        bounded = np.where(threshold > 0, threshold / (2 - values / threshold), 0)
    quantiles[rows] = np.where(values < threshold, bounded, values)
