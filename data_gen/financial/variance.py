"""Table 4, conditional variance. Each function returns a term of the log volatility."""

import numpy as np

from data_gen.financial import profiles
from data_gen.financial.process import Process
from data_gen.financial.timeline import Paths

# Caps the squared innovation: one outlier raises real volatility far less than its square.
MAX_SQUARED_INNOVATION = 20.0
LEVERAGE_TO_CORRELATION = 0.7


def simulate_garch(process: Process, innovations: Paths) -> Paths:
    """Simulates an asymmetric GARCH(1,1). With `leverage` > 0, a fall raises variance most."""
    parameters, timeline = process.parameters, process.timeline
    persistence = process.compute_decay(parameters.clustering_timescale)
    reaction = np.minimum(parameters.clustering * np.sqrt(1 - persistence**2), 0.4 * persistence)
    normaliser = 1 + parameters.leverage**2
    decay = timeline.lag_paths(innovations)
    decay -= parameters.leverage
    np.minimum(np.square(decay, out=decay), MAX_SQUARED_INNOVATION * normaliser, out=decay)
    decay *= reaction / normaliser
    decay += persistence - reaction
    initial = np.exp(2 * parameters.clustering * (process.draw_row_normal() - 0.5))
    intercept = np.broadcast_to(1 - persistence, decay.shape)
    variance = timeline.solve_recurrence(decay, intercept, initial)
    np.log(np.clip(variance, 1e-2, 1e2, out=variance), out=variance)
    variance *= 0.5
    return variance


def simulate_fast_volatility(process: Process, innovations: Paths) -> Paths:
    """Simulates a stochastic volatility factor whose shocks follow negative innovations.

    With GARCH and the schedule, it gives volatility a memory of days, months and years.
    """
    parameters = process.parameters
    correlation = np.clip(LEVERAGE_TO_CORRELATION * parameters.leverage, -0.9, 0.9)
    shocks = process.timeline.lag_paths(innovations)
    np.clip(shocks, -4, 4, out=shocks)
    shocks *= -correlation
    shocks += np.sqrt(1 - correlation**2) * process.draw_standard_uniform()
    factor = process.simulate_ornstein_uhlenbeck(parameters.fast_volatility_timescale, shocks)
    factor -= parameters.fast_volatility  # Makes the mean of the variance factor 1.
    factor *= parameters.fast_volatility
    return factor


def simulate_schedule(process: Process) -> Paths:
    """Simulates a slow factor that is independent of the innovations. All futures share it."""
    parameters = process.parameters
    factor = process.merge_futures().simulate_ornstein_uhlenbeck(parameters.schedule_timescale)
    factor *= parameters.schedule
    return process.timeline.repeat_future(factor)


def simulate_intraday_volatility(process: Process) -> Paths:
    """Simulates a factor that repeats every `period` steps."""
    parameters = process.parameters
    pattern = profiles.draw_periodic_pattern(process, parameters.period)
    return process.timeline.repeat_future(parameters.intraday_volatility * pattern)
