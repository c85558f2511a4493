"""Recognises returns, whose tails the network estimates better from their cumulative sum."""

import numpy as np

from .arrays import Contexts, Futures, Indices, Quantiles, compute_row_means

_MIN_VALUE_COUNT = 60
_MAX_AUTOCORRELATION = 0.25


def find_returns(contexts: Contexts) -> Indices:
    """Returns the rows that are uncorrelated, continuous and roughly symmetric about their mean."""
    rows = np.flatnonzero(_compute_autocorrelations(contexts[:, -_MIN_VALUE_COUNT:]) < 0.6)
    if not len(rows):
        return rows
    values = contexts[rows]
    counts = (~np.isnan(values)).sum(axis=1)
    share_above = (values > compute_row_means(values)[:, None]).sum(axis=1) / counts
    share_repeated = (values[:, 1:] == values[:, :-1]).sum(axis=1) / counts
    is_uncorrelated = np.abs(_compute_autocorrelations(values)) < _MAX_AUTOCORRELATION
    is_symmetric = (np.abs(share_above - 0.5) < 0.12) & (share_repeated < 0.2)
    return rows[(counts >= _MIN_VALUE_COUNT) & is_uncorrelated & is_symmetric]


def accumulate_returns(returns: Contexts) -> Contexts:
    """Returns the cumulative sum of the centred rows, up to each one's last observed value."""
    centred = returns - compute_row_means(returns)[:, None]
    is_missing = np.isnan(returns)
    # Trailing gaps are closed, because the next step's return does not include theirs.
    trailing_counts = is_missing[:, ::-1].argmin(axis=1)
    sums = np.where(is_missing, np.nan, np.nancumsum(centred, axis=1))
    columns = (np.arange(returns.shape[1]) - trailing_counts[:, None]) % returns.shape[1]
    return np.take_along_axis(sums, columns, axis=1)


def combine_return_forecasts(direct: Quantiles, median: Futures, next_move: Contexts) -> Quantiles:
    """Gives each step the distribution of `next_move`, scaled as the direct forecast's band is.

    Args:
        direct: The network's forecast from the returns themselves.
        median: The median of `direct`.
        next_move: The first step's quantiles from the cumulative sum, minus their median.
    """
    widths = np.abs(direct - median[:, None]).mean(axis=1)
    growth = widths / np.maximum(widths[:, :1], 1e-300)
    return median[:, None] + next_move[..., None] * growth[:, None]


def _compute_autocorrelations(values: Contexts) -> np.ndarray:
    """Estimates the lag-1 autocorrelation from the changes. It is NaN for a constant row."""
    centred = values - compute_row_means(values)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        centred /= np.fmax.reduce(np.abs(centred), axis=1, keepdims=True)
        return 1 - compute_row_means(np.diff(centred) ** 2) / (2 * compute_row_means(centred**2))
