"""The statistical baselines. The random walk is the reference of every skill score."""

import warnings

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from exf_jax.evaluation.arrays import compute_nanmean
from exf_jax.evaluation.models import garch
from exf_jax.evaluation.models.interface import Model, Quantiles, Request
from exf_jax.forecasting.levels import LEVELS

RANDOM_WALK = "random-walk"
GARCH = "garch-t"
MIN_GARCH_RETURN_COUNT = 50
MIN_THETA_VALUE_COUNT = 4
# Prevents an overflow when a simulated log return is exponentiated.
_MAX_LOG_RETURN = 30


def predict_last_value(request: Request) -> Quantiles:
    """Returns the median of the random walk and of GARCH, with one level."""
    return np.repeat(request.contexts[:, -1, None, None], request.horizon, axis=2)


def predict_random_walk(request: Request) -> Quantiles:
    """Forecasts Gaussian steps from the last value, with the context's mean square step."""
    steps = np.arange(1, request.horizon + 1)
    variance = _compute_mean_square(np.diff(request.contexts))[:, None] * steps
    return _compute_gaussian_quantiles(request.contexts[:, -1:], variance)


def predict_drift(request: Request) -> Quantiles:
    """Extrapolates the context's mean step. The variance includes that mean's standard error."""
    changes, steps = np.diff(request.contexts), np.arange(1, request.horizon + 1)
    slope = np.nan_to_num(compute_nanmean(changes))[:, None]
    change_count = np.maximum(np.isfinite(changes).sum(axis=1), 1)[:, None]
    variance = _compute_mean_square(changes - slope)[:, None] * steps * (1 + steps / change_count)
    return _compute_gaussian_quantiles(request.contexts[:, -1:] + slope * steps, variance)


def predict_seasonal_naive(request: Request) -> Quantiles:
    """Repeats the last season, with the last value in the place of its missing values."""
    contexts, season = request.contexts, min(request.season, request.contexts.shape[1])
    cycles, phases = np.divmod(np.arange(request.horizon), season)
    mean = contexts[:, -season:][:, phases]
    mean = np.where(np.isnan(mean), contexts[:, -1:], mean)
    variance = compute_nanmean((contexts[:, season:] - contexts[:, :-season]) ** 2)
    # A context of one season has no seasonal difference, so it takes a random walk's variance.
    fallback_variance = season * _compute_mean_square(np.diff(contexts))
    variance = np.where(np.isnan(variance), fallback_variance, variance)
    return _compute_gaussian_quantiles(mean, variance[:, None] * (cycles + 1))


def predict_garch(request: Request) -> Quantiles:
    """Fits GARCH(1,1)-t to the log returns of a price, or to the differences of other series.

    A window with fewer than `MIN_GARCH_RETURN_COUNT` returns gets the random walk's forecast.
    """
    quantiles = predict_random_walk(request)
    is_price = (np.nanmin(request.contexts, axis=1) > 0) & (not request.signed)
    returns = np.diff(
        np.log(request.contexts, out=request.contexts.copy(), where=is_price[:, None])
    )
    scale = np.sqrt(_compute_mean_square(returns))
    is_fitted = (np.isfinite(returns).sum(axis=1) >= MIN_GARCH_RETURN_COUNT) & (scale > 0)
    if is_fitted.any():
        returns = returns[is_fitted] / scale[is_fitted, None]
        parameters = garch.fit_garch(returns)
        variance = garch.Likelihood(returns).compute_variances(parameters)[-1]
        changes = garch.simulate_cumulative_quantiles(parameters, variance, request.horizon, LEVELS)
        changes *= scale[is_fitted, None, None]
        last_values, is_price = request.contexts[is_fitted, -1, None, None], is_price[is_fitted]
        log_returns = np.minimum(changes[is_price], _MAX_LOG_RETURN)
        changes[is_price] = last_values[is_price] * np.expm1(log_returns)
        quantiles[is_fitted] = last_values + changes
    return quantiles


def predict_theta(request: Request) -> Quantiles:
    """Fits statsmodels' Theta model to each window, with missing values interpolated.

    A window that is constant, or has fewer than `MIN_THETA_VALUE_COUNT` values, gets the random
    walk's forecast.
    """
    quantiles = predict_random_walk(request)
    for row, context in enumerate(request.contexts):
        times = np.flatnonzero(np.isfinite(context))
        if len(times) >= MIN_THETA_VALUE_COUNT and np.ptp(context[times]) > 0:
            values = np.interp(np.arange(times[0], len(context)), times, context[times])
            quantiles[row] = _fit_theta(values, request.horizon, request.season)
    return quantiles


def _fit_theta(
    values: Float[np.ndarray, " time"], horizon: int, season: int
) -> Float[np.ndarray, "level horizon"]:
    # Imported here, because statsmodels takes a second to load and only slow series need it.
    from scipy.signal import lfilter
    from statsmodels.tsa.forecasting.theta import ThetaModel

    scale = np.abs(np.diff(values)).mean()  # The optimiser's tolerances are absolute.
    values = values / scale
    is_seasonal = season > 1 and len(values) >= 2 * season
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Short windows often put alpha on its bound.
        fit = ThetaModel(values, period=season, deseasonalize=is_seasonal).fit()
        components = fit.forecast_components(max(horizon, season))
    trend, level, seasonal = components[["trend", "ses", "seasonal"]].to_numpy().T
    is_multiplicative = fit.model.method.startswith("mul")
    mean = (level + trend / 2) * seasonal if is_multiplicative else level + trend / 2 + seasonal

    # `prediction_intervals` fits a second model, at several times the cost. These are the intervals
    # of the equivalent exponential smoothing with drift (Hyndman and Billah, 2003).
    past_seasonal = seasonal[np.arange(-len(values), 0) % season]
    adjusted = values / past_seasonal if is_multiplicative else values - past_seasonal
    alpha, slope = fit.params["alpha"], fit.params["b0"]
    residuals = lfilter([1], [1, alpha - 1], np.diff(adjusted) - slope / 2)
    degrees_of_freedom = len(residuals) - 2  # Alpha and the slope are estimated.
    variance = residuals @ residuals / degrees_of_freedom * (1 + np.arange(horizon) * alpha**2)
    variance *= seasonal[:horizon] ** 2 if is_multiplicative else 1
    return scale * _compute_gaussian_quantiles(mean[None, :horizon], variance[None])[0]


def _compute_mean_square(changes: Float[np.ndarray, "window time"]) -> Float[np.ndarray, " window"]:
    return np.nan_to_num(compute_nanmean(changes**2))


def _compute_gaussian_quantiles(
    mean: Float[np.ndarray, "window #horizon"], variance: Float[np.ndarray, "window horizon"]
) -> Quantiles:
    return mean[:, None] + ndtri(LEVELS)[:, None] * np.sqrt(variance)[:, None]


# Increment a key's version when its estimator changes, to invalidate the stored forecasts.
BASELINES = {
    model.name: model
    for model in (
        Model(RANDOM_WALK, predict_random_walk, LEVELS, median=predict_last_value),
        Model("drift", predict_drift, LEVELS),
        Model("seasonal-naive", predict_seasonal_naive, LEVELS),
        Model(GARCH, predict_garch, LEVELS, "garch-t-1", batch_size=256, median=predict_last_value),
        Model(
            "theta",
            predict_theta,
            LEVELS,
            "theta-1",
            batch_size=128,
            frequencies=("monthly", "quarterly", "annual"),
        ),
    )
}
