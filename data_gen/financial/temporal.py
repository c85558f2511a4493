"""Table 4, temporal dependence. Results are multiples of `volatility`."""

import numpy as np
from jaxtyping import Float32
from scipy import fft

from data_gen.financial.process import Process
from data_gen.financial.timeline import Paths, PerRow

HARMONIC_COUNT = 6
# The changes of a random walk's period averages are MA(1) with this coefficient.
AVERAGING_MA = 2 - 3**0.5


def compute_trend(process: Process) -> Paths:
    """Returns the integral of a drift that is constant, or decays over `drift_timescale`."""
    parameters = process.parameters
    time = parameters.step * process.timeline.steps.astype(np.float32)
    process.apply_component(parameters.drift_timescale, _damp_time, time)
    time *= parameters.drift / parameters.volatility
    return time


def _damp_time(process: Process, time: Paths) -> Paths:
    """Under an exponential quote, this makes the growth polynomial."""
    timescale = process.parameters.drift_timescale
    return timescale * np.log(1 + time / timescale)


def simulate_drift_walk(process: Process) -> Paths:
    """Returns the integral of a drift that is a random walk."""
    parameters, timeline = process.parameters, process.timeline
    increments = process.draw_standard_uniform() * (parameters.drift_walk * parameters.step**1.5)
    return timeline.accumulate_changes(timeline.accumulate_changes(increments))


def simulate_fourier_season(process: Process) -> Paths:
    """Returns harmonics of the calendar periods, with slowly varying coefficients."""
    parameters, timeline = process.parameters, process.timeline
    pattern = _draw_fourier_series(process, parameters.period)
    cycles = np.arange(timeline.span, dtype=np.float32) / parameters.period
    weight = np.sin(cycles * 0.06 * process.draw_row_normal() + 3 * process.draw_row_normal())
    weight *= 0.35 * process.draw_row_normal()
    pattern += weight * _draw_fourier_series(process, parameters.period)
    process.add_component(parameters.long_period, _draw_long_fourier_series, pattern)
    return timeline.repeat_future(parameters.season * pattern)


def _draw_long_fourier_series(process: Process) -> Float32[np.ndarray, "rows span"]:
    amplitude = 0.6 * process.draw_row_normal()
    return amplitude * _draw_fourier_series(process, process.parameters.long_period)


def _draw_fourier_series(process: Process, period: PerRow) -> Float32[np.ndarray, "rows span"]:
    order = np.arange(1, HARMONIC_COUNT + 1, dtype=np.float32)
    smoothness = process.draw_row_uniform(-0.2, 2.2)
    amplitude = process.draw_row_normal(HARMONIC_COUNT) * order**-smoothness
    amplitude *= (2 * order <= period) | (order == 1)
    amplitude *= np.sqrt(2 / np.sum(amplitude**2, axis=1, keepdims=True))
    phase = process.draw_row_uniform(0, 2 * np.pi, HARMONIC_COUNT)[..., None]
    angle = np.arange(process.timeline.span, dtype=np.float32) * (2 * np.pi / period)
    waves = np.cos(angle[:, None] * order[:, None] + phase)
    return np.einsum("rh,rht->rt", amplitude, waves)


def simulate_business_cycle(process: Process) -> Paths:
    """Returns a sinusoid whose phase is a random walk, so that turning points are uncertain."""
    parameters = process.parameters
    angle = 2 * np.pi * parameters.step / parameters.cycle_timescale
    increments = angle + process.draw_uniform(-0.5, 0.5) * np.sqrt(2 * angle)
    phase = process.timeline.accumulate_changes(increments)
    return parameters.cycle * 2**0.5 * np.cos(phase + 10 * process.draw_row_normal())


def apply_moving_average(process: Process, changes: Paths) -> Paths:
    """Applies the MA(1) filter of the ARMA innovations."""
    coefficient = process.parameters.ma + AVERAGING_MA * process.parameters.averaged
    changes += coefficient * process.timeline.lag_paths(changes)
    return changes


def apply_autoregression(process: Process, changes: Paths) -> Paths:
    """Applies the AR(1) filter of the ARMA innovations."""
    return process.timeline.solve_recurrence(np.clip(process.parameters.ar, -0.9, 0.9), changes)


def integrate_changes(process: Process, changes: Paths) -> Paths:
    """Sums `changes` to a random walk, or with `reversion` to a stationary Ornstein-Uhlenbeck."""
    parameters = process.parameters
    reverts = parameters.reversion > 0
    rate = np.where(reverts, parameters.reversion, 1)
    decay = np.where(reverts, process.compute_decay(1 / rate), 1)
    variance = 1 + 2 * parameters.momentum**2 * parameters.momentum_timescale
    initial = reverts * np.sqrt(variance / (2 * rate)) * process.draw_row_normal()
    # Part of each change has already reverted by the end of its step.
    exponent = 2 * rate * parameters.step
    remaining = np.where(reverts, np.sqrt(-np.expm1(-exponent) / exponent), 1)
    return process.timeline.solve_recurrence(decay, remaining * changes, initial)


def simulate_momentum(process: Process) -> Paths:
    """Returns the changes due to a drift that persists for `momentum_timescale`."""
    parameters = process.parameters
    # A step longer than the timescale averages the drift, which reduces its variance.
    half_step = parameters.step / (2 * parameters.momentum_timescale)
    drift = process.simulate_ornstein_uhlenbeck(
        parameters.momentum_timescale, process.draw_normal()
    )
    drift *= parameters.momentum * parameters.step * np.sqrt(np.tanh(half_step) / half_step)
    return drift


def simulate_fractional_noise(process: Process) -> Paths:
    """Returns fractional Gaussian changes, by circulant embedding. All futures share them."""
    parameters, span = process.parameters, process.timeline.span
    half_size = fft.next_fast_len(span, real=True)
    power = np.abs(np.arange(-1.0, half_size + 2)) ** (2 * np.clip(parameters.hurst, 0.05, 0.95))
    spectrum = np.maximum(fft.dct(np.diff(power, 2) / 2, type=1), 0).astype(np.float32)
    noise = fft.irfft(fft.rfft(process.draw_row_normal(2 * half_size)) * np.sqrt(spectrum))
    scale = parameters.fractional * np.sqrt(parameters.step)
    return process.timeline.repeat_future(noise[:, :span] * scale)


def simulate_multi_scale(process: Process, volatility: Paths) -> Paths:
    """Returns two transient components, 16 times apart in timescale, of equal variance per step."""
    parameters = process.parameters
    fast, slow = (
        process.simulate_ornstein_uhlenbeck(timescale, process.draw_normal() * volatility)
        for timescale in (
            parameters.multi_scale_timescale / 4,
            parameters.multi_scale_timescale * 4,
        )
    )
    slow *= 4
    slow += fast
    slow *= parameters.multi_scale * np.sqrt(parameters.multi_scale_timescale / 8)
    return slow
