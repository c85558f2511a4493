"""Estimates a seasonal profile, so that the network forecasts the seasonally adjusted series."""

import dataclasses

import numpy as np

from .arrays import Contexts, Futures, Quantiles, RowValues, compute_row_means
from .periods import DAYS_PER_WEEK, MIN_STEPS_PER_DAY

# The profile multiplies the distance from an origin, which lies this share of the series' range
# below its minimum. The largest is nearly additive. Zero is not used as the origin, so that
# shifting a series shifts its forecast.
_ORIGIN_OFFSETS = (0.03, 0.15, 0.6, 3.0)
_CYCLE_DECAYS = (0.6, 0.75, 0.87, 0.95, 1.0)
# At weight 1, a cycle's own noise enters its profile and the bands are too narrow. At 0, the
# profile's error is counted twice and they are too wide.
_OWN_CYCLE_WEIGHT = 0.5
_MAX_CYCLE_COUNT = 128


@dataclasses.dataclass(frozen=True)
class SeasonalAdjustment:
    """A decomposition `series = origin + scale * adjusted * factor`, with the future factors."""

    adjusted: Contexts
    future_factors: Futures
    origin: RowValues
    scale: RowValues

    def restore(self, quantiles: Quantiles) -> Quantiles:
        """Converts quantiles of the adjusted series to quantiles of the series."""
        factors = self.scale[:, None] * self.future_factors
        return quantiles * factors[:, None] + self.origin[:, None, None]


def adjust_seasonally(contexts: Contexts, period: int, horizon: int) -> SeasonalAdjustment:
    """Removes a cycle of `period` steps, and a week of such cycles where the data shows one."""
    low = np.fmin.reduce(contexts, axis=1)
    scale = np.fmax.reduce(contexts, axis=1) - low
    scaled = (contexts - low[:, None]) / scale[:, None]
    offsets = _select_origin_offsets(scaled, period)
    shifted = scaled + offsets[:, None]
    factors = np.exp(_estimate_seasonality(np.log(shifted), period, horizon))
    past_factors, future_factors = np.split(factors, [contexts.shape[1]], axis=1)
    return SeasonalAdjustment(shifted / past_factors, future_factors, low - offsets * scale, scale)


def _select_origin_offsets(scaled: Contexts, period: int) -> RowValues:
    """Maximises the likelihood of the seasonal differences, as for a Box-Cox transformation."""
    losses = []
    for offset in _ORIGIN_OFFSETS:
        logs = np.log(scaled + offset)
        error = _compute_mean_change(logs[:, period:] - logs[:, :-period], 1)
        losses.append(np.log(error + 1e-12) + compute_row_means(logs))  # The mean is the Jacobian.
    return np.take(_ORIGIN_OFFSETS, np.argmin(losses, axis=0))


def _estimate_seasonality(values: Contexts, period: int, horizon: int) -> Contexts:
    """Returns the additive seasonal component over the context and the horizon."""
    length = values.shape[1]
    initial = _estimate_profile(values - _compute_trend(values, period), period, horizon)
    remainder = values - initial[:, :length]
    weekly = _estimate_weekly_profile(remainder, period, horizon)
    # With the cycle removed, the moving average is valid up to the ends of the context.
    trend = _compute_trend(remainder - weekly[:, :length], period, truncate=True)
    deviations = values - weekly[:, :length] - trend
    return weekly + _estimate_profile(deviations, period, horizon, _CYCLE_DECAYS, shrink=True)


def _estimate_weekly_profile(values: Contexts, period: int, horizon: int) -> Contexts:
    """Returns the profile of the week, of 5 or 7 periods, that best predicts held-out weeks."""
    length, lag = values.shape[1], max(period // 4, 1)
    best_profile = np.zeros((len(values), length + horizon))
    best_error = _compute_mean_change(values, lag)
    for week in (period * day_count for day_count in DAYS_PER_WEEK):
        has_two_weeks = (~np.isnan(values)).sum(axis=1) >= 2 * week
        if period < MIN_STEPS_PER_DAY or not has_two_weeks.any():
            continue
        deviations = values - _compute_trend(values, week)
        held_out = _estimate_profile(deviations, week, 0, shrink=True, own_weight=0)
        error = _compute_mean_change(values - held_out, lag)
        is_better = has_two_weeks & (error < best_error)
        best_error[is_better] = error[is_better]
        best_profile[is_better] = _estimate_profile(deviations, week, horizon, shrink=True)[
            is_better
        ]
    return best_profile


def _estimate_profile(
    deviations: Contexts,
    period: int,
    horizon: int,
    decays: tuple[float, ...] = (1.0,),
    shrink: bool = False,
    own_weight: float = _OWN_CYCLE_WEIGHT,
) -> Contexts:
    """Averages each phase over neighbouring cycles, and extends the result over the horizon.

    Args:
        deviations: The series minus their trend.
        period: Steps in a cycle.
        horizon: Steps to append.
        decays: Candidate weights of a cycle relative to the next nearer one. Each row takes the one
            that best predicts its cycles from earlier ones.
        shrink: Whether to shrink each harmonic by its share of sampling error.
        own_weight: The weight of a cycle in its own profile.
    """
    row_count, length = deviations.shape
    cycle_count = -(-length // period)
    cycles = np.full((row_count, cycle_count * period), np.nan)
    cycles[:, -length:] = deviations
    cycles = cycles.reshape(row_count, cycle_count, period)[:, -_MAX_CYCLE_COUNT:]
    observed, cycles = (~np.isnan(cycles)).astype(float), np.nan_to_num(cycles)

    # The extra row is the next cycle.
    distances = np.subtract.outer(np.arange(cycles.shape[1] + 1), np.arange(cycles.shape[1]))
    decay = _select_decays(cycles, observed, distances[:-1], decays)[:, None, None]
    weights = decay ** np.abs(distances) * np.where(distances == 0, own_weight, 1)
    profiles = weights @ cycles / np.maximum(weights @ observed, 1e-30)
    if shrink:
        residuals = (cycles - profiles[:, :-1]) * observed
        profiles = _shrink_harmonics(profiles, residuals, observed.mean(axis=2), weights[:, -1])
    profiles -= profiles.mean(axis=2, keepdims=True)
    steps = np.arange(-length, horizon)
    cycle_indices = np.clip(steps // period + cycles.shape[1], 0, cycles.shape[1])
    return profiles[:, cycle_indices, steps % period]


def _select_decays(
    cycles: np.ndarray, observed: np.ndarray, distances: np.ndarray, decays: tuple[float, ...]
) -> RowValues:
    if len(decays) == 1:
        return np.full(len(cycles), decays[0])
    losses = []
    for decay in decays:
        weights = decay ** np.abs(distances) * (distances > 0)
        total = weights @ observed
        errors = np.abs(cycles - weights @ cycles / np.maximum(total, 1e-30))
        losses.append((errors * observed * (total > 0)).sum(axis=2) @ 0.97 ** distances[-1])
    return np.take(decays, np.argmin(losses, axis=0))


def _shrink_harmonics(
    profiles: np.ndarray, residuals: np.ndarray, coverage: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Applies an empirical Wiener filter. `coverage` and `weights` have an entry for each cycle."""
    period = profiles.shape[2]
    weights = weights * coverage
    effective_count = weights.sum(axis=1) ** 2 / np.maximum((weights**2).sum(axis=1), 1e-300)
    noise = (np.abs(np.fft.rfft(residuals)) ** 2).sum(axis=1)
    noise /= (coverage.sum(axis=1) * (effective_count + 1))[:, None]
    harmonics = np.fft.rfft(profiles)
    power = np.abs(harmonics[:, -1]) ** 2
    if period > 12:  # A long period has few cycles, so pool the estimates of adjacent harmonics.
        indices = np.arange(power.shape[1])
        kernel = np.exp(-0.5 * (np.subtract.outer(indices, indices) / 1.5) ** 2)
        kernel /= kernel.sum(axis=0)
        noise, power = noise @ kernel, (power + power @ kernel) / 2
    gains = np.maximum(1 - noise / np.maximum(power, 1e-300), 0)
    return np.fft.irfft(harmonics * gains[:, None], period)


def _compute_trend(values: Contexts, period: int, truncate: bool = False) -> Contexts:
    """Returns the centred moving average over one period.

    Near either end, the window is moved inwards, or with `truncate` is cut short.
    """
    length, observed = values.shape[1], ~np.isnan(values)
    sums = np.zeros((2, len(values), length + 1))
    np.cumsum([np.where(observed, values, 0), observed], axis=2, out=sums[..., 1:])
    totals = np.zeros((2, *values.shape))
    for shift in {period // 2, (period - 1) // 2}:  # An even period needs two windows.
        starts = np.arange(length)[None, None] - shift
        if not truncate:
            starts = np.clip(starts, observed.argmax(axis=1)[:, None], length - period)
        for bound, sign in ((starts + period, 1), (starts, -1)):
            totals += sign * np.take_along_axis(sums, np.clip(bound, 0, length), axis=2)
    return totals[0] / np.maximum(totals[1], 1)


def _compute_mean_change(values: Contexts, lag: int) -> RowValues:
    return compute_row_means(np.abs(values[:, lag:] - values[:, :-lag]))
