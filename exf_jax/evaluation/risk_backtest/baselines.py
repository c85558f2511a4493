"""The standard risk methods. Each reads only the log returns of one asset or portfolio."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float64
from scipy.special import ndtr, ndtri

from exf_jax.evaluation.models import garch
from exf_jax.risk.measures import compute_tail_risk, count_tail_scenarios

# Oldest first, and NaN where a return is missing.
Returns = Float[np.ndarray, "rows time"]
# The last axis holds the value at risk and the expected shortfall.
Forecasts = Float64[np.ndarray, "rows horizons confidence 2"]

HISTORICAL_LENGTH = 500
EWMA_DECAY = 0.94
GARCH_FIT_LENGTH = 2000
GARCH_REFIT_INTERVAL = 250
GARCH_PATH_COUNT = 4000

_LOG_VARIANCE_SPACING = 0.25


def forecast_historical(
    returns: Returns, horizons: Sequence[int], confidence: Sequence[float]
) -> Forecasts:
    """Historical simulation, from the overlapping returns of the last `HISTORICAL_LENGTH` steps.

    Args:
        returns: The log returns up to each origin.
        horizons: Numbers of steps.
        confidence: Confidence levels.

    Returns:
        The forecasts, or NaN for a row with fewer returns than the horizon.
    """
    returns = returns[:, -HISTORICAL_LENGTH:]
    is_observed = ~np.isnan(returns)
    levels = np.zeros((len(returns), returns.shape[1] + 1))
    np.cumsum(np.where(is_observed, returns, 0), axis=1, out=levels[:, 1:])
    has_started = np.logical_or.accumulate(is_observed, axis=1)
    forecasts = np.full((len(returns), len(horizons), len(confidence), 2), np.nan)
    for index, horizon in enumerate(horizons):
        is_valid = is_observed[:, horizon - 1 :] & has_started[:, : 1 - horizon or None]
        totals = np.where(is_valid, levels[:, horizon:] - levels[:, :-horizon], np.inf)
        totals.sort(axis=1)
        counts = is_valid.sum(axis=1)
        for count in np.unique(counts[counts > 0]).tolist():
            rows = counts == count
            lowest = np.expm1(totals[rows, : count_tail_scenarios(count, confidence)])
            forecasts[rows, index] = np.stack(compute_tail_risk(lowest, count, confidence), axis=-1)
    return forecasts


def forecast_ewma(
    returns: Returns, horizons: Sequence[int], confidence: Sequence[float]
) -> Forecasts:
    """RiskMetrics: Gaussian log returns, with an exponentially weighted variance.

    Args:
        returns: The log returns up to each origin.
        horizons: Numbers of steps.
        confidence: Confidence levels.

    Returns:
        The forecasts, or NaN for a row without returns.
    """
    weights = EWMA_DECAY ** np.arange(returns.shape[1])[::-1]
    is_observed = ~np.isnan(returns)
    total_weight = np.where(is_observed.any(axis=1), is_observed @ weights, np.nan)
    variance = np.square(np.where(is_observed, returns, 0)) @ weights / total_weight
    deviation = np.sqrt(np.outer(variance, horizons))[..., None]
    tail_probability = 1 - np.asarray(confidence)
    score = ndtri(tail_probability)
    tail_mean = np.exp(deviation**2 / 2) * ndtr(score - deviation) / ndtr(score)
    return np.stack([-np.expm1(score * deviation), 1 - tail_mean], axis=-1)


class GarchModel(NamedTuple):
    """GJR-GARCH of returns in units of `scale`, with the standardised residuals of its fit."""

    scale: float
    omega: float
    alpha: float
    asymmetry: float
    beta: float
    residuals: Float64[np.ndarray, " observed"]

    def compute_next_variance(self, returns: Returns) -> Float64[np.ndarray, " rows"]:
        """Returns the conditional variance after each row, in units of `scale` squared."""
        scaled = returns / self.scale
        impacts = np.where(np.isnan(scaled), 1, scaled * (scaled - self.asymmetry * np.abs(scaled)))
        weights = self.beta ** np.arange(returns.shape[1])[::-1]
        return self.omega * weights.sum() + self.alpha * impacts @ weights + self.beta * weights[0]

    def forecast(
        self, returns: Returns, horizons: Sequence[int], confidence: Sequence[float]
    ) -> Forecasts:
        """Filtered historical simulation, with `GARCH_PATH_COUNT` paths.

        The distribution depends on the origin only through the next variance. It is simulated on a
        fixed lattice of log variances, and interpolated.

        Args:
            returns: The log returns up to each origin.
            horizons: Numbers of steps, in increasing order.
            confidence: Confidence levels.

        Returns:
            The forecasts.
        """
        positions = np.log(self.compute_next_variance(returns)) / _LOG_VARIANCE_SPACING
        lower = np.floor(positions)
        nodes = np.union1d(lower, lower + 1)
        table = self._simulate(np.exp(nodes * _LOG_VARIANCE_SPACING), horizons, confidence)
        # Risk is close to linear in the volatility.
        half_spacing = _LOG_VARIANCE_SPACING / 2
        fraction = np.expm1((positions - lower) * half_spacing) / math.expm1(half_spacing)
        fraction, indices = fraction[:, None, None, None], np.searchsorted(nodes, lower)
        return (1 - fraction) * table[indices] + fraction * table[indices + 1]

    def _simulate(
        self,
        variances: Float[np.ndarray, " rows"],
        horizons: Sequence[int],
        confidence: Sequence[float],
    ) -> Forecasts:
        rng = np.random.default_rng(0)
        strata = (np.arange(GARCH_PATH_COUNT) + 0.5) / GARCH_PATH_COUNT
        shocks = np.sort(self.residuals)[(strata * len(self.residuals)).astype(int)]
        variance, total = variances[:, None], np.zeros((len(variances), GARCH_PATH_COUNT))
        lowest_count, results = count_tail_scenarios(GARCH_PATH_COUNT, confidence), []
        for step in range(1, horizons[-1] + 1):
            rng.shuffle(shocks)
            total += np.sqrt(variance) * shocks
            impacts = shocks * (shocks - self.asymmetry * np.abs(shocks))
            variance = self.omega + (self.alpha * impacts + self.beta) * variance
            if step in horizons:
                lowest = np.expm1(self.scale * np.sort(total, axis=1)[:, :lowest_count])
                tail_risk = compute_tail_risk(lowest, GARCH_PATH_COUNT, confidence)
                results.append(np.stack(tail_risk, axis=-1))
        return np.stack(results, axis=1)


def fit_garch_models(returns: Returns) -> list[GarchModel | None]:
    """Fits GJR-GARCH with Student-t shocks to each row.

    Args:
        returns: The log returns up to the date of the fit.

    Returns:
        A model for each row, or None for a row that has no nonzero return.
    """
    counts = (~np.isnan(returns)).sum(axis=1)
    scales = np.sqrt(np.nansum(returns**2, axis=1) / np.maximum(counts, 1))
    models: list[GarchModel | None] = [None] * len(returns)
    if not len(rows := np.flatnonzero(scales > 0)):
        return models
    scaled = returns[rows] / scales[rows, None]
    # Leading gaps move to the end, where they do not affect the likelihood.
    scaled = np.stack([np.roll(row, -np.isnan(row).argmin()) for row in scaled])
    scaled = scaled[:, : 1 + np.flatnonzero(~np.isnan(scaled).all(axis=0))[-1]]
    parameters = garch.fit_garch(scaled, asymmetric=True)
    residuals = scaled / np.sqrt(garch.Likelihood(scaled).compute_variances(parameters)[:-1].T)
    for index, (omega, alpha, beta) in enumerate(
        zip(*garch.get_coefficients(parameters), strict=True)
    ):
        observed = residuals[index][~np.isnan(residuals[index])]
        models[rows[index]] = GarchModel(
            scales[rows[index]],
            omega,
            alpha,
            parameters[index, 4],
            beta,
            observed - observed.mean(),
        )
    return models
