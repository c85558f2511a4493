"""Table 4, marginal distribution: innovations with zero mean and unit variance."""

import numpy as np
from scipy.special import gammaln

from data_gen.financial.process import Process
from data_gen.financial.timeline import Paths, PerRow

WIDE_COMPONENT_SCALE = 3.0
# The maximum is indistinguishable from a normal, and keeps `exp(x) - 1` accurate in float32.
MIN_DEGREES_OF_FREEDOM, MAX_DEGREES_OF_FREEDOM = 2.8, 1000.0


def draw_innovations(process: Process) -> Paths:
    """Draws skewed Student-t variates, mixed with a wide component."""
    draws = process.timeline.make_antithetic(_draw_student_t(process))
    process.apply_component(process.parameters.skew, _apply_skew, draws)
    process.apply_component(process.parameters.mixture, _apply_scale_mixture, draws)
    return draws


def _draw_student_t(process: Process) -> Paths:
    """Uses Bailey's polar method, whose limit for infinite degrees of freedom is Box-Muller."""
    degrees = _get_degrees_of_freedom(process)
    # The radius sets the tails, so it takes 24 random bits.
    radius = process.rng.random(process.shape, np.float32)
    np.log(np.subtract(1, radius, out=radius), out=radius)
    radius *= -2 / degrees
    np.exp(radius, out=radius)
    radius -= 1
    radius *= degrees - 2
    np.sqrt(radius, out=radius)
    angle = process.draw_uniform(0, np.pi)
    radius *= np.cos(angle, out=angle)
    return radius


def _apply_skew(process: Process, draws: Paths) -> Paths:
    """Scales positive draws by `1 + skew` and negative ones by `1 - skew`, then standardises."""
    skew = np.clip(process.parameters.skew, -0.8, 0.8)
    degrees = _get_degrees_of_freedom(process).astype(np.float64)
    ratio = np.exp(gammaln((degrees - 1) / 2) - gammaln(degrees / 2))
    mean_magnitude = (np.sqrt((degrees - 2) / np.pi) * ratio).astype(np.float32)
    excess = np.abs(draws)
    excess -= mean_magnitude
    excess *= skew
    draws += excess
    draws *= (1 + skew**2 * (1 - mean_magnitude**2)) ** -0.5
    return draws


def _apply_scale_mixture(process: Process, draws: Paths) -> Paths:
    weight = process.parameters.mixture
    draws[process.draw_uniform() < weight] *= WIDE_COMPONENT_SCALE
    return draws / np.sqrt(1 + weight * (WIDE_COMPONENT_SCALE**2 - 1))


def _get_degrees_of_freedom(process: Process) -> PerRow:
    limits = 1 / MAX_DEGREES_OF_FREEDOM, 1 / MIN_DEGREES_OF_FREEDOM
    return 1 / np.clip(process.parameters.tail, *limits)
