"""Table 4, discontinuity and regimes. Sizes are multiples of `volatility`."""

from typing import NamedTuple

import numpy as np

from data_gen.financial.process import MAX_EVENTS_PER_STEP, Process
from data_gen.financial.timeline import Paths

# The elasticity of volatility to the remaining size of a large shock.
SHOCK_VOLATILITY_ELASTICITY = 0.8


class Effect(NamedTuple):
    """A component's terms of the change per step, of the level and of the log volatility."""

    change: Paths | None = None
    level: Paths | None = None
    log_volatility: Paths | None = None


def simulate_jumps(process: Process) -> Effect:
    """Simulates a compound Poisson process, compensated so that the drift is unchanged."""
    parameters = process.parameters
    events = process.draw_events(parameters.jump_rate)
    sizes = process.draw_event_sizes(events, parameters.jump_size, parameters.jump_bias)
    events_per_step = np.minimum(parameters.jump_rate * parameters.step, MAX_EVENTS_PER_STEP)
    change = process.make_impulses(events, sizes)
    change -= events_per_step * parameters.jump_size * parameters.jump_bias
    return Effect(change=change)


def simulate_shocks(process: Process) -> Effect:
    """Simulates rare, large moves that decay over `shock_timescale` and raise volatility."""
    parameters = process.parameters
    events = process.draw_events(parameters.shock_rate)
    decay = process.compute_decay(parameters.shock_timescale)
    # A shock that decays within a step is observed as its mean over the step.
    observed_size = (
        parameters.shock_size * (1 - decay) * parameters.shock_timescale / parameters.step
    )
    sizes = process.draw_event_sizes(events, observed_size, parameters.shock_bias)
    impulses = process.make_impulses(events, sizes)
    impulses += 1e-12  # Keeps the decayed level above the subnormal range, which is slow.
    level = process.timeline.solve_recurrence(decay, impulses)
    process.apply_component(parameters.shock_onset_timescale, _smooth_onset, level)
    log_volatility = np.square(level / parameters.shock_size)
    log_volatility += 1
    np.log(log_volatility, out=log_volatility)
    log_volatility *= SHOCK_VOLATILITY_ELASTICITY / 2
    return Effect(level=level, log_volatility=log_volatility)


def _smooth_onset(process: Process, level: Paths) -> Paths:
    """Low-pass filters the shocks, with a gain that approximately preserves their peak."""
    parameters = process.parameters
    decay = process.compute_decay(parameters.shock_onset_timescale)
    gain = 1 + 1.5 * parameters.shock_onset_timescale / parameters.shock_timescale
    return process.timeline.solve_recurrence(decay, (1 - decay) * gain * level)


def simulate_regimes(process: Process) -> Effect:
    """Simulates a two-state Markov chain, with a drift and a volatility for each state."""
    parameters = process.parameters
    # Resampling the stationary distribution at the sum of the transition rates is that chain.
    resampling_rate = parameters.regime_rate + 1 / parameters.regime_timescale
    turbulent_share = parameters.regime_rate / resampling_rate
    events = process.draw_events(resampling_rate)
    event_share = turbulent_share[events[0], 0]
    centred_state = process.hold_values(
        events,
        (process.rng.random(len(event_share)) < event_share) - event_share,
        (process.draw_row_uniform() < turbulent_share) - turbulent_share,
    )
    duration = np.minimum(parameters.step, parameters.regime_timescale)
    return Effect(
        change=centred_state * (parameters.regime_drift * duration),
        log_volatility=centred_state * parameters.regime_volatility,
    )


def simulate_breaks(process: Process) -> Effect:
    """Simulates change-points, which resample the drift and the volatility and shift the level."""
    parameters, rng = process.parameters, process.rng
    events = process.draw_events(parameters.break_rate)
    event_count = len(events[0])
    drift, log_volatility = (
        process.hold_values(events, rng.standard_normal(event_count), process.draw_row_normal())
        for _ in range(2)
    )
    shifts = parameters.break_level[events[0], 0] * rng.standard_normal(event_count)
    changes = process.make_impulses(events, shifts)
    changes += drift * (parameters.break_drift * parameters.step)
    return Effect(
        level=process.timeline.accumulate_changes(changes),
        log_volatility=log_volatility * parameters.break_volatility,
    )
