"""Regresses a target on covariates whose future is known. The network forecasts the residual.

The regression is on changes, so that two unrelated trends do not appear related.
"""

import math
from typing import NamedTuple

import numpy as np

from .arrays import Contexts, Futures, Indices, Values, fill_forward

_LAGS = (1, 3)
_MIN_CHANGE_COUNT = 8
# Shrinkage makes a weak coefficient nearly harmless, so the threshold can be low.
_MIN_T_STATISTIC = 1.5
_MIN_DRIFT_T_STATISTIC = 3
_MIN_DELAYED_T_STATISTIC = 3
_UNUSUAL_CHANGE = 3


class _Fit(NamedTuple):
    columns: Indices
    coefficients: Values
    score: float


def complete_covariates(past: Contexts, future: Futures) -> Contexts:
    """Joins past and future. Gaps are interpolated, and the first and last values are held."""
    joined = np.hstack([past, future])
    steps = np.arange(joined.shape[1])
    for row in np.flatnonzero(np.isnan(joined).any(axis=1)).tolist():
        observed = ~np.isnan(joined[row])
        joined[row] = np.interp(steps, steps[observed], joined[row, observed])
    return joined


def fit_regression(
    target: Values, past: Contexts, completed: Contexts, period: int
) -> tuple[Values, int]:
    """Estimates the effect of the covariates on one target.

    Args:
        target: The target's context.
        past: The covariates' contexts, with their gaps.
        completed: The result of `complete_covariates`.
        period: The target's seasonal period, or 0. Changes are then taken over that period, so
            that a shared cycle does not appear as a relation.

    Returns:
        The effect over the context and the horizon, which is 0 at the origin, and the number of
        covariates that are significant.
    """
    # An effect may also arrive one step late.
    past = np.vstack([past, np.pad(past[:, :-1], ((0, 0), (1, 0)), constant_values=np.nan)])
    completed = np.vstack([completed, np.pad(completed[:, :-1], ((0, 0), (1, 0)), "edge")])
    lags = (period,) if period else _LAGS
    fits = [
        _fit_changes(target[lag:] - target[:-lag], past[:, lag:] - past[:, :-lag], lag)
        for lag in lags
    ]
    fit = max((fit for fit in fits if fit is not None), key=lambda fit: fit.score, default=None)
    if fit is None:
        return np.zeros(completed.shape[1]), 0
    selected = completed[fit.columns]
    effect = fit.coefficients @ (selected - selected[:, len(target) - 1, None])
    return effect, len(set(fit.columns % (len(past) // 2)))


def has_unusual_change(contexts: Contexts, index: int) -> bool:
    """Returns whether any row changes at `index` by several times its mean change."""
    sizes = np.nan_to_num(np.abs(np.diff(fill_forward(contexts), axis=1, prepend=np.nan)))
    counts = (~np.isnan(contexts)).sum(axis=1)
    return bool((sizes[:, index] * counts > _UNUSUAL_CHANGE * sizes.sum(axis=1)).any())


def _fit_changes(target: Values, covariates: Contexts, lag: int) -> _Fit | None:
    """Fits least squares, and removes the least significant term until all are significant.

    The second half of `covariates` repeats the first half with a delay.
    """
    steps = ~np.isnan(target) & ~np.isnan(covariates).all(axis=0)
    count = int(steps.sum())
    if count < _MIN_CHANGE_COUNT:
        return None
    # The last row is the intercept, which is the target's own drift.
    rows, scales = _normalize(np.vstack([target[steps], covariates[:, steps], np.ones(count)]))
    y, x, intercept = rows[0], rows[1:], len(covariates)
    centred = x - x.mean(axis=1, keepdims=True)
    deviations = np.linalg.norm(centred, axis=1)
    candidates = np.flatnonzero(deviations > 1e-6)
    if not len(candidates) or y.std() < 1e-9:
        return None
    # More candidates make a chance relation more likely, and few values a large t.
    thresholds = np.repeat([_MIN_T_STATISTIC, _MIN_DELAYED_T_STATISTIC], intercept // 2) ** 2
    thresholds = (thresholds + 2 * math.log(max(len(candidates) / 2, 1))) * (1 + 4 / count)
    thresholds = np.r_[thresholds, _MIN_DRIFT_T_STATISTIC**2]
    correlations = np.abs(centred[candidates] @ y) / deviations[candidates]
    strongest = candidates[np.argsort(-correlations, kind="stable")[: min(count // 4, 32)]]
    columns = np.r_[strongest, intercept]
    while (is_covariate := columns != intercept).any():
        design = x[columns]
        # The ridge only makes duplicate covariates solvable.
        inverse = np.linalg.inv(design @ design.T + 1e-7 * np.eye(len(columns)))
        coefficients = inverse @ design @ y
        residuals = y - coefficients @ design
        variance = max(residuals @ residuals, 1e-12) / (count - len(columns))
        variance *= _estimate_variance_inflation(design, residuals, lag)
        t_squared = coefficients**2 / (variance * np.diag(inverse))
        significance = t_squared / thresholds[columns]
        if significance.min() > 1:
            shrunk = coefficients * (1 - 1 / t_squared) * scales[0] / scales[1:][columns]
            score = float(t_squared[is_covariate].sum())
            return _Fit(columns[is_covariate], shrunk[is_covariate], score)
        columns = np.delete(columns, significance.argmin())
    return None


def _normalize(rows: Contexts) -> tuple[Contexts, Values]:
    """Returns rows of unit norm, with 0 for NaN, and their original norms."""
    rows = np.nan_to_num(rows)
    magnitudes = np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-300)
    norms = np.maximum(np.linalg.norm(rows / magnitudes, axis=1, keepdims=True), 1)
    return rows / magnitudes / norms, (norms * magnitudes)[:, 0]


def _estimate_variance_inflation(design: Contexts, residuals: Values, lag: int) -> Values:
    """Applies Bartlett's formula for the variance of a correlation between autocorrelated rows."""
    length = len(residuals)
    spectra = np.fft.rfft(np.vstack([residuals, design]), 2 * length)
    covariances = np.fft.irfft(np.abs(spectra) ** 2)[:, : min(lag + 8, length // 4 + 1)]
    correlations = covariances[:, 1:] / np.maximum(covariances[:, :1], 1e-300)
    return np.maximum(1 + 2 * correlations[1:] @ correlations[0], 1)
