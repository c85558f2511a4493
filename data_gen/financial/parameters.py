"""The parameters of one series' process, and the property of Table 4 that each controls."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32

from data_gen.financial.timeline import PerRow


class Quote(IntEnum):
    """The transform from the latent level to the observed value."""

    LEVEL = 0
    EXPONENTIAL = 1
    FLOORED = 2  # An interest rate with a soft lower bound.
    RETURN = 3
    VOLUME = 4


class ProcessParameters(NamedTuple):
    """One column vector per parameter. An intensity of zero disables its component.

    The time unit of rates and timescales is a year, or one `period` if `period_time` is 1.
    Sizes are multiples of `volatility`, except those marked "absolute".
    """

    step: PerRow  # Duration of one step, in time units.
    period: PerRow  # Main seasonal period, in steps.
    long_period: PerRow  # Second seasonal period, in steps; 0 for none.
    custom_period: PerRow  # If nonzero, replaces both calendar periods.
    period_time: PerRow
    quote: PerRow
    differenced: PerRow  # If 1, `quote` becomes `Quote.RETURN`.
    level: PerRow  # Absolute initial latent level.

    drift: PerRow  # Absolute, per time unit.
    drift_timescale: PerRow  # If nonzero, the drift decays as 1 / (1 + time / drift_timescale).
    drift_walk: PerRow
    season: PerRow
    cycle: PerRow
    cycle_timescale: PerRow
    ar: PerRow
    ma: PerRow
    averaged: PerRow  # 1 if a value is the mean over its step.
    reversion: PerRow  # Rate per time unit.
    momentum: PerRow
    momentum_timescale: PerRow
    fractional: PerRow
    hurst: PerRow
    multi_scale: PerRow
    multi_scale_timescale: PerRow

    profile: PerRow  # Absolute standard deviation of the seasonal profile.
    profile_smoothness: PerRow  # Harmonic k has amplitude k ** -profile_smoothness.
    profile_sharpness: PerRow  # Positive: narrow peaks. Negative: plateaus.
    profile_peak: PerRow  # Height of a peak at the start of the period, relative to `profile`.
    profile_drift: PerRow  # Size of the evolving part of the shape, relative to `profile`.
    profile_drift_timescale: PerRow
    modulation: PerRow  # Standard deviation of the profile's log amplitude.
    modulation_timescale: PerRow
    long_profile: PerRow  # Size of the `long_period` effect, relative to `profile`.
    weekend_damping: PerRow  # Fraction of the daily shape that weekends lack.

    volatility: PerRow  # Absolute, over one time unit.
    clustering: PerRow
    clustering_timescale: PerRow
    fast_volatility: PerRow  # Standard deviation of a short-lived log volatility factor.
    fast_volatility_timescale: PerRow
    schedule: PerRow  # Standard deviation of a slow log volatility factor.
    schedule_timescale: PerRow
    intraday_volatility: PerRow  # Standard deviation of a periodic log volatility factor.

    tail: PerRow  # 1 / degrees of freedom.
    skew: PerRow
    leverage: PerRow
    mixture: PerRow  # Weight of the wide component.

    jump_rate: PerRow
    jump_size: PerRow
    jump_bias: PerRow  # Mean sign, here and in the other biases.
    shock_rate: PerRow
    shock_size: PerRow
    shock_bias: PerRow
    shock_timescale: PerRow
    shock_onset_timescale: PerRow
    regime_rate: PerRow  # Entries into the turbulent regime per time unit.
    regime_timescale: PerRow
    regime_drift: PerRow
    regime_volatility: PerRow  # Log ratio to the calm regime.
    break_rate: PerRow
    break_drift: PerRow
    break_level: PerRow
    break_volatility: PerRow

    loading: PerRow  # Correlation with the group's factor.
    dynamic_correlation: PerRow
    lag: PerRow  # Steps by which the series follows the factor, or the target its driver.
    cointegration: PerRow  # Standard deviation of the spread around the group's trend.
    cointegration_steps: PerRow
    effect: PerRow  # Size of a driver's changes in the target, relative to the target's own.
    event_rate: PerRow  # If nonzero, the driver is an indicator that is 1 on this share of steps.
    event_steps: PerRow

    illiquidity: PerRow  # Share of steps without a trade.
    noise: PerRow
    noise_ar: PerRow  # Lag-1 autocorrelation of the noise.
    outlier_rate: PerRow  # Per step.
    outlier_size: PerRow
    outlier_bias: PerRow
    censoring: PerRow  # Approximate share of values clipped: at a floor, or if negative at a cap.
    tick: PerRow  # Absolute.
    overnight: PerRow  # Share of a bar's variance between the previous close and the open.
    range_scale: PerRow  # Factor on the volatility that sets a bar's high and low.
    range_noise: PerRow  # Standard deviation of that factor's log from bar to bar.


ParameterMatrix = Float32[np.ndarray, "parameters rows 1"]
INDEX = {name: index for index, name in enumerate(ProcessParameters._fields)}

# The values of parameters that a kind omits. Together they define a daily Gaussian random walk.
DEFAULTS = dict.fromkeys(ProcessParameters._fields, 0.0) | {
    "step": 1 / 260,
    "period": 5.0,
    "cycle_timescale": 6.0,
    "momentum_timescale": 0.5,
    "hurst": 0.5,
    "multi_scale_timescale": 0.1,
    "profile_smoothness": 1.5,
    "profile_drift_timescale": 10.0,
    "modulation_timescale": 5.0,
    "volatility": 0.2,
    "clustering_timescale": 0.15,
    "fast_volatility_timescale": 0.02,
    "schedule_timescale": 2.0,
    "jump_size": 0.2,
    "shock_size": 1.0,
    "shock_timescale": 0.5,
    "regime_timescale": 0.5,
    "cointegration_steps": 10.0,
    "event_steps": 1.0,
    "outlier_size": 1.0,
    "overnight": 0.2,
    "range_scale": 1.0,
}

# Table 4: each property, and the intensities that enable it.
PROPERTIES = {
    "trend": ("drift", "drift_walk"),
    "seasonality": ("season", "cycle", "profile"),
    "autocorrelation": ("ar", "ma", "averaged"),
    "mean_reversion": ("reversion",),
    "momentum": ("momentum",),
    "long_range_dependence": ("fractional",),
    "multi_scale": ("multi_scale",),
    "volatility": ("volatility",),
    "volatility_clustering": ("clustering", "fast_volatility"),
    "heteroskedasticity": ("schedule", "intraday_volatility"),
    "fat_tails": ("tail",),
    "skewness": ("skew", "leverage"),
    "non_normality": ("mixture",),
    "jumps": ("jump_rate",),
    "shocks": ("shock_rate",),
    "regime_switching": ("regime_rate",),
    "structural_breaks": ("break_rate",),
    "cross_asset_correlation": ("loading",),
    "time_varying_correlation": ("dynamic_correlation",),
    "lead_lag": ("lag",),
    "cointegration": ("cointegration",),
    "liquidity": ("illiquidity",),
}
# Properties of real data that Table 4 omits.
EXTRA_PROPERTIES = {
    "measurement_noise": ("noise",),
    "ticks": ("tick",),
    "outliers": ("outlier_rate",),
    "censoring": ("censoring",),
}


def make_parameters(row_count: int, **values: float | np.ndarray) -> ParameterMatrix:
    """Builds a parameter matrix from `DEFAULTS`.

    Args:
        row_count: Number of series.
        **values: Parameters that replace the defaults, as a scalar or one value per row.

    Returns:
        The matrix, in the order of `INDEX`.
    """
    matrix = np.empty((len(INDEX), row_count, 1), np.float32)
    for name, value in (DEFAULTS | values).items():
        matrix[INDEX[name], :, 0] = value
    return matrix


def disable_property(matrix: ParameterMatrix, property_name: str) -> None:
    """Resets the intensities of a key of `PROPERTIES` or `EXTRA_PROPERTIES`, in place."""
    for name in (PROPERTIES | EXTRA_PROPERTIES)[property_name]:
        matrix[INDEX[name]] = DEFAULTS[name]
