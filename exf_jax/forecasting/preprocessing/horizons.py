"""Regularises forecasts at far horizons.

The network forecasts each patch separately, so its band steps at patch boundaries, and far beyond
the length of a short history its output is arbitrary. Every rule here reads only earlier steps, so
a shorter horizon is still the start of a longer one.
"""

import numpy as np

from .arrays import Futures, Indices, Quantiles, RowFlags, RowValues

UNSMOOTHED_STEP_COUNT = 32
MIN_TRUSTED_STEP_COUNT = 8
_SHORT_HISTORY_LENGTH = 20
_BLOCK_LENGTH = 16
_RECENCY_POWER = 4  # Weights proportional to step ** 4 have their mean at 5/6 of the steps.
_MIN_WIDENING_EXPONENT = 0.2


def count_trusted_steps(lengths: Indices) -> Indices:
    """Returns the horizon up to which the network's forecast is used: twice the history."""
    return np.maximum(2 * lengths, MIN_TRUSTED_STEP_COUNT)


def count_unchanged_steps(lengths: Indices) -> Indices:
    """Returns the horizon up to which `regularize_horizon` changes nothing."""
    is_short = lengths < _SHORT_HISTORY_LENGTH
    return np.where(is_short, MIN_TRUSTED_STEP_COUNT, UNSMOOTHED_STEP_COUNT)


def regularize_horizon(
    quantiles: Quantiles, median: Futures, last: RowValues, lengths: Indices
) -> None:
    """Smooths the band along the horizon, and extrapolates beyond the trusted steps, in place.

    Args:
        quantiles: Sorted quantiles of series without a cycle, over more than 8 steps.
        median: Their median.
        last: The last observed value of each series.
        lengths: The number of steps in each history.
    """
    horizon = quantiles.shape[2]
    # A few values cannot show that a series is stationary, so their band never narrows.
    is_short = lengths < _SHORT_HISTORY_LENGTH
    if is_short.any():
        steps = slice(MIN_TRUSTED_STEP_COUNT - 1, UNSMOOTHED_STEP_COUNT)
        offsets = quantiles[is_short, :, steps] - median[is_short, None, steps]
        quantiles[is_short, :, steps] += _accumulate_sizes(offsets) - offsets
    if horizon > UNSMOOTHED_STEP_COUNT:
        _smooth_band(quantiles, median, is_short)
    trusted_counts = count_trusted_steps(lengths)
    for count in np.unique(trusted_counts[trusted_counts < horizon]).tolist():
        rows = trusted_counts == count
        offsets = quantiles[rows, :, :count] - median[rows, None, :count]
        drift = median[rows, count - 1] - last[rows]
        moves = _extrapolate(drift, offsets, horizon, is_short[rows])
        quantiles[rows, :, count:] = last[rows, None, None] + moves


def _estimate_exponents(quantiles: Quantiles) -> RowValues:
    """Fits `width = c * step ** exponent`. The exponent is 0 for noise, and 0.5 for a walk."""
    widths = np.maximum(quantiles[:, -1] - quantiles[:, 0], 1e-300)
    log_steps = np.log(np.arange(1, widths.shape[1] + 1))
    log_steps -= log_steps.mean()
    return np.clip((np.log(widths) * log_steps).sum(axis=1) / (log_steps @ log_steps), 0, 1)


def _accumulate_sizes(offsets: Quantiles) -> Quantiles:
    """Returns offsets from the median whose size never decreases along the last axis."""
    return np.copysign(np.maximum.accumulate(np.abs(offsets), axis=2), offsets)


def _smooth_band(quantiles: Quantiles, median: Futures, is_short: RowFlags) -> None:
    """Interpolates the later offsets from the median between knots, one block of steps apart.

    Each knot is a weighted average of the earlier blocks, net of the band's growth.
    """
    start, (row_count, level_count, horizon) = UNSMOOTHED_STEP_COUNT, quantiles.shape
    block_count = -(-(horizon - start) // _BLOCK_LENGTH)
    boundaries = start + _BLOCK_LENGTH * np.arange(-1, block_count + 1)
    means = [
        np.add.reduceat(values[..., : boundaries[-2]], boundaries[:-2], axis=2) / _BLOCK_LENGTH
        for values in (quantiles, median[:, None])
    ]
    exponents = _estimate_exponents(quantiles[..., :start])[:, None, None]
    centres = boundaries[:-2] + (_BLOCK_LENGTH + 1) / 2
    weights = centres**_RECENCY_POWER
    averages = np.cumsum((means[0] - means[1]) * (weights / centres**exponents), axis=2)
    averages *= boundaries[2:] ** exponents / np.cumsum(weights)
    first = quantiles[..., start - 1 : start] - median[:, None, start - 1 : start]
    knots = np.concatenate([first, averages], axis=2)
    is_widening = is_short | (exponents.ravel() > _MIN_WIDENING_EXPONENT)
    knots[is_widening] = _accumulate_sizes(knots[is_widening])

    offsets = np.diff(knots)[..., None] * (np.arange(1, _BLOCK_LENGTH + 1) / _BLOCK_LENGTH)
    offsets += knots[..., :-1, None]
    offsets = offsets.reshape(row_count, level_count, -1)[..., : horizon - start]
    np.add(offsets, median[:, None, start:], out=quantiles[..., start:])


def _extrapolate(
    drift: RowValues, offsets: Quantiles, horizon: int, is_short: RowFlags
) -> Quantiles:
    """Returns the quantiles after the trusted steps, minus the last observed value.

    Args:
        drift: The median at the last trusted step, minus the last observed value.
        offsets: The quantiles of the trusted steps, minus their median.
        horizon: The total number of steps.
        is_short: Whether a history is too short to show that it is stationary.
    """
    count, final_offsets = offsets.shape[2], offsets[..., -1]
    steps = np.arange(count + 1, horizon + 1) / count
    exponents = _estimate_exponents(offsets)
    is_widening = is_short | (exponents > _MIN_WIDENING_EXPONENT)
    # A drift continues to the extent that it exceeds the band. Its error then grows linearly.
    deviation = (final_offsets[:, -1] - final_offsets[:, 0]) / 4
    noise_share = deviation / np.maximum(np.abs(drift), np.maximum(deviation, 1e-300))
    persistence = is_widening * (1 - noise_share**2)
    exponents = np.where(is_widening, 0.5 + 0.5 * persistence, exponents)
    median = drift[:, None] * (1 + persistence[:, None] * (steps - 1))
    return median[:, None] + final_offsets[..., None] * (steps ** exponents[:, None])[:, None]
