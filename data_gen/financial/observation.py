"""Table 4, observation: the transform from the latent level to published values."""

import numpy as np
from jaxtyping import Float32
from scipy.special import ndtri

from data_gen.financial.parameters import Quote
from data_gen.financial.process import Process
from data_gen.financial.timeline import Paths

BAR_FIELDS = ("close", "high", "low", "open", "volume")

MAX_LOG_VALUE = 60.0
FLOOR_SOFTNESS = 0.35


def simulate_measurement_noise(process: Process, volatility: Paths) -> Paths:
    """Returns the sampling error of a statistic, or the bid-ask bounce of a price."""
    noise = process.draw_normal()
    noise *= np.sqrt(volatility)
    process.apply_component(process.parameters.noise_ar, _correlate_noise, noise)
    noise *= process.parameters.noise
    return noise


def _correlate_noise(process: Process, noise: Paths) -> Paths:
    decay = np.clip(process.parameters.noise_ar, -0.95, 0.95)
    noise *= np.sqrt(1 - decay**2)
    return process.timeline.solve_recurrence(decay, noise, process.draw_row_normal())


def simulate_outliers(process: Process) -> Paths:
    """Returns spikes that last one step."""
    parameters = process.parameters
    events = process.draw_events(parameters.outlier_rate / parameters.step)
    sizes = process.draw_event_sizes(events, parameters.outlier_size, parameters.outlier_bias)
    return process.make_impulses(events, sizes)


def apply_illiquidity(process: Process, level: Paths, volatility: Paths) -> Paths:
    """Repeats the previous level on steps without a trade, which low volatility makes likelier."""
    log_probability = np.log(np.clip(process.parameters.illiquidity, 1e-30, 0.98))
    is_idle = process.draw_uniform() < np.exp(np.maximum(log_probability * volatility, -30))
    is_idle[:, 0] = False
    return process.timeline.solve_recurrence(is_idle.astype(np.float32), level * ~is_idle)


def apply_censoring(process: Process, level: Paths) -> Paths:
    """Clips the level at a floor or cap, which depends on the context alone."""
    share = process.parameters.censoring
    sign = np.sign(share)
    level *= sign
    context = process.timeline.split_paths(level)[0]
    score = ndtri(np.minimum(np.abs(share), 0.6))
    floor = context.mean(axis=1, keepdims=True) + score * context.std(axis=1, keepdims=True)
    return sign * np.maximum(level, floor)


def simulate_log_volume(process: Process, volatility: Paths, innovations: Paths) -> Paths:
    """Returns a log volume that rises with volatility and with the absolute innovation."""
    activity = process.simulate_ornstein_uhlenbeck(8 * process.parameters.step)
    activity += process.simulate_ornstein_uhlenbeck(300 * process.parameters.step)
    activity += 1.2 * process.draw_normal() + np.minimum(np.abs(innovations), 6)
    activity *= 0.17 * np.exp(0.35 * process.draw_row_normal())
    return 13 + 0.6 * np.log(volatility) + activity


def quote_values(process: Process, level: Paths) -> Paths:
    """Applies each row's `quote` and `tick` to `level`, which is absolute and starts near zero."""
    quote = process.parameters.quote
    values = _exponentiate_level(process, level)
    for other_quote, transform in (
        (Quote.LEVEL, _shift_level),
        (Quote.FLOORED, _floor_level),
        (Quote.RETURN, _difference_level),
    ):
        rows = np.flatnonzero(quote == other_quote)
        if len(rows):
            values[rows] = transform(process.select_rows(rows), level[rows])
    process.apply_component(process.parameters.tick, _round_to_tick, values)
    return values


def _exponentiate_level(process: Process, level: Float32[np.ndarray, "... rows time"]) -> Paths:
    # The initial level is a factor: added to `level`, it would cost float32 precision.
    values = np.clip(level, -MAX_LOG_VALUE, MAX_LOG_VALUE)
    np.exp(values, out=values)
    values *= np.exp(np.clip(process.parameters.level, -20, 20))
    return values


def _shift_level(process: Process, level: Paths) -> Paths:
    return level + process.parameters.level


def _floor_level(process: Process, level: Paths) -> Paths:
    rate = _shift_level(process, level)
    softplus = np.log(1 + np.exp(-np.minimum(np.abs(rate) / FLOOR_SOFTNESS, 30)))
    # The last term keeps a rate at its lower bound from being constant.
    return np.maximum(rate, 0) + FLOOR_SOFTNESS * softplus + 0.04 * level


def _difference_level(process: Process, level: Paths) -> Paths:
    level -= process.timeline.lag_paths(level)
    level[:, 0] = np.nan
    return level


def _round_to_tick(process: Process, values: Paths) -> Paths:
    return np.rint(values / process.parameters.tick) * process.parameters.tick


def simulate_bars(
    process: Process, log_close: Paths, volatility: Paths, innovations: Paths
) -> Float32[np.ndarray, "fields rows time"]:
    """Returns the `BAR_FIELDS` of each step. High and low are a Brownian bridge's extremes."""
    parameters = process.parameters
    previous_close = process.timeline.lag_paths(log_close)
    previous_close[:, 0] = log_close[:, 0]
    overnight = np.clip(parameters.overnight, 0, 0.9)
    deviation = volatility * (parameters.volatility * np.sqrt(parameters.step))
    deviation *= parameters.range_scale * np.exp(parameters.range_noise * process.draw_normal())
    log_open = previous_close + overnight * (log_close - previous_close)
    log_open += deviation * np.sqrt(overnight * (1 - overnight)) * process.draw_normal()
    middle, squared_change = (log_open + log_close) / 2, np.square(log_close - log_open)
    session_variance = (1 - overnight) * deviation**2
    rise, fall = (
        np.sqrt(squared_change - 2 * session_variance * np.log(process.draw_uniform())) / 2
        for _ in range(2)
    )
    log_high = np.maximum(middle + rise, np.maximum(log_open, log_close))
    log_low = np.minimum(middle - fall, np.minimum(log_open, log_close))
    close, high, low, opening = _exponentiate_level(
        process, np.stack([log_close, log_high, log_low, log_open])
    )
    # A vectorised float32 `exp` is not exactly monotonic.
    high = np.maximum(high, np.maximum(opening, close))
    low = np.minimum(low, np.minimum(opening, close))
    volume = np.exp(simulate_log_volume(process, volatility, innovations))
    return np.stack([close, high, low, opening, volume])
