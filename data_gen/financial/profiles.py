"""Seasonal profiles: sharp, evolving and modulated periodic shapes, with weekends and holidays."""

import numpy as np
from jaxtyping import Float32, Int32
from scipy import fft

from data_gen.financial.process import Process
from data_gen.financial.timeline import Paths, PerRow

GRID_SIZE = 256  # Points at which one period of a shape is tabulated.
HARMONIC_COUNT = 32
WORKDAY_COUNT, WEEK_LENGTH = 5, 7
HOLIDAY_PROBABILITY = 0.015

Shapes = Float32[np.ndarray, "rows grid"]
Pattern = Float32[np.ndarray, "rows span"]


def simulate_profile(process: Process) -> Paths:
    """Returns the seasonal term of the level, in absolute units. All futures share it."""
    shared, parameters = process.merge_futures(), process.parameters
    cycle, grid_index = _locate_steps(shared, parameters.period)
    shapes = _draw_shapes(shared, parameters.period)
    pattern = _gather_rows(shapes, grid_index)
    shared.add_component(parameters.profile_drift, _simulate_shape_drift, pattern)

    cycle_count = parameters.long_period / parameters.period
    is_week = (cycle_count == WORKDAY_COUNT) | (cycle_count == WEEK_LENGTH)
    # Amplitudes change around the value at the start of a cycle, usually the nightly minimum.
    baseline = shapes[:, :1] * shared.draw_row_uniform()
    pattern -= baseline
    shared.apply_component(is_week, _apply_weekdays, pattern, cycle, grid_index)
    shared.apply_component(parameters.modulation, _modulate_amplitude, pattern)
    pattern += baseline
    has_long_season = ~is_week * parameters.long_period * parameters.long_profile
    shared.add_component(has_long_season, _draw_long_season, pattern)
    pattern *= parameters.profile
    return process.timeline.repeat_future(pattern)


def draw_periodic_pattern(process: Process, period: PerRow) -> Pattern:
    """Returns a random shape of unit variance that repeats every `period` steps."""
    return _gather_rows(_draw_shapes(process, period), _locate_steps(process, period)[1])


def _locate_steps(
    process: Process, period: PerRow
) -> tuple[Int32[np.ndarray, "rows span"], Int32[np.ndarray, "rows span"]]:
    """Returns each step's cycle number and grid index, from a random initial phase."""
    offset = np.floor(process.draw_row_uniform() * period)
    # In float64, so that an integer period repeats exactly at any length.
    position = (np.arange(process.timeline.span) + (offset + 1e-3)) * (
        GRID_SIZE / period.astype(float)
    )
    index = position.astype(np.int32)
    return index // GRID_SIZE, index & (GRID_SIZE - 1)


def _gather_rows(table: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Computes `np.take_along_axis(table, index, 1)` with one flat gather, which is faster."""
    return table.take(index + np.arange(len(table))[:, None] * table.shape[1])


def _draw_shapes(process: Process, period: PerRow) -> Shapes:
    parameters = process.parameters
    order = np.arange(1, HARMONIC_COUNT + 1, dtype=np.float32)
    amplitude = np.exp(-parameters.profile_smoothness * np.log(order))
    amplitude *= (2 * order <= period) | (order == 1)
    spectrum = np.zeros((process.row_count, GRID_SIZE // 2 + 1), np.complex64)
    coefficients = process.draw_row_normal(2 * HARMONIC_COUNT).view(np.complex64)
    # The first harmonic has its minimum near the start of the cycle.
    coefficients[:, 0] = -np.abs(coefficients[:, 0]) + 0.4j * coefficients[:, 0].imag
    spectrum[:, 1 : HARMONIC_COUNT + 1] = coefficients * amplitude
    shapes = _standardise_shapes(fft.irfft(spectrum))
    process.apply_component(parameters.profile_sharpness > 0, _sharpen_peaks, shapes)
    process.apply_component(parameters.profile_sharpness < 0, _flatten_peaks, shapes)
    process.add_component(parameters.profile_peak, _draw_boundary_peak, shapes)
    return _standardise_shapes(shapes)


def _standardise_shapes(shapes: Shapes) -> Shapes:
    shapes -= shapes.mean(axis=1, keepdims=True)
    shapes *= (np.einsum("rg,rg->r", shapes, shapes)[:, None] / GRID_SIZE + 1e-12) ** -0.5
    return shapes


def _sharpen_peaks(process: Process, shapes: Shapes) -> Shapes:
    return _standardise_shapes(np.exp(np.minimum(process.parameters.profile_sharpness, 3) * shapes))


def _flatten_peaks(process: Process, shapes: Shapes) -> Shapes:
    gain = 0.1 - 2 * process.parameters.profile_sharpness
    return _standardise_shapes(np.tanh(gain * (shapes + 0.4 * process.draw_row_normal())))


def _draw_boundary_peak(process: Process) -> Shapes:
    """Returns a December peak, or the U shape of a trading session's open and close."""
    phase = np.arange(GRID_SIZE, dtype=np.float32) / GRID_SIZE
    rates = 18 * np.exp(0.6 * process.draw_row_normal(2))
    opening, closing = np.exp(-rates[:, :1] * phase), np.exp(rates[:, 1:] * (phase - 1))
    return process.parameters.profile_peak * (opening + process.draw_row_uniform(0, 1.2) * closing)


def _simulate_shape_drift(process: Process) -> Pattern:
    """Returns a seasonal autoregression: each phase of the cycle is an AR(1) across cycles."""
    parameters, timeline = process.parameters, process.timeline
    period = np.maximum(np.rint(parameters.period), 1)
    # Neighbouring phases of a smooth shape drift together.
    correlated_steps = period * parameters.profile_smoothness**2 / 20 + 0.1
    smoothing = np.exp(-process.draw_row_uniform(0.5, 1.5) / correlated_steps)
    shocks = process.draw_normal() * np.sqrt(1 - smoothing**2)
    shocks = timeline.solve_recurrence(smoothing, shocks, process.draw_row_normal())

    steps = np.arange(timeline.span, dtype=np.float32)
    cycle = np.floor((steps + 0.5) / period)
    phase = steps - cycle * period
    full_cycles, remainder = np.divmod(timeline.span, period)
    # The permutation that makes the steps of each phase contiguous.
    order = (phase * full_cycles + np.minimum(phase, remainder) + cycle).astype(np.intp)
    order += np.arange(process.row_count)[:, None] * timeline.span
    persistence = np.exp(-period * parameters.step / parameters.profile_drift_timescale)
    decay = persistence * (cycle > 0)
    permuted_decay, permuted_shocks = np.empty_like(shocks), np.empty_like(shocks)
    permuted_decay.ravel()[order] = decay
    permuted_shocks.ravel()[order] = shocks * np.sqrt(1 - decay**2)
    drift = timeline.solve_recurrence(permuted_decay, permuted_shocks).take(order)
    return parameters.profile_drift * drift


def _apply_weekdays(
    process: Process, pattern: Pattern, cycle: np.ndarray, grid_index: np.ndarray
) -> Pattern:
    """Gives each weekday a level, and weekends and holidays a lower level and another shape."""
    parameters = process.parameters
    week_length = (parameters.long_period / parameters.period).astype(int)
    first_weekday = process.rng.integers(week_length)
    weekday = (np.arange(cycle.max() + 1) + first_weekday) % week_length
    # 0 on a workday, 1 on a Sunday or holiday, and in between on a Saturday.
    saturday = np.minimum(process.draw_row_uniform(0.2, 1.6), 1)
    closure = np.where(weekday == WORKDAY_COUNT, saturday, weekday > WORKDAY_COUNT)
    has_holidays = process.draw_row_uniform() < 0.5
    closure[has_holidays & (process.rng.random(weekday.shape) < HOLIDAY_PROBABILITY)] = 1
    weekday_levels = process.draw_row_uniform(0, 0.3) * process.draw_row_normal(WEEK_LENGTH)
    level = parameters.long_profile * (_gather_rows(weekday_levels, weekday) - closure)
    damping = _gather_rows(closure * np.clip(parameters.weekend_damping, -0.5, 1), cycle)
    weekend_pattern = _gather_rows(_draw_shapes(process, parameters.period), grid_index)
    pattern += damping * (process.draw_row_uniform(0, 0.5) * weekend_pattern - pattern)
    pattern += _gather_rows(level, cycle)
    return pattern


def _modulate_amplitude(process: Process, pattern: Pattern) -> Pattern:
    parameters = process.parameters
    log_amplitude = process.simulate_ornstein_uhlenbeck(parameters.modulation_timescale)
    # Smoothing over a part of the cycle keeps the modulation from acting as noise.
    decay = np.exp(-4 / parameters.period)
    log_amplitude = process.timeline.solve_recurrence(
        decay, (1 - decay) * log_amplitude, log_amplitude[:, :1]
    )
    return pattern * np.exp(parameters.modulation * log_amplitude)


def _draw_long_season(process: Process) -> Pattern:
    parameters = process.parameters
    return parameters.long_profile * draw_periodic_pattern(process, parameters.long_period)
