"""Superposes the families of Table 4 into series."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32

from data_gen.financial import (
    cross_series,
    discontinuity,
    marginal,
    observation,
    profiles,
    temporal,
    variance,
)
from data_gen.financial.cross_series import Leaders
from data_gen.financial.parameters import Quote
from data_gen.financial.process import Process, RowIndices
from data_gen.financial.timeline import Paths


class Simulation(NamedTuple):
    """The observed values of a process, and the latent paths behind them."""

    process: Process
    values: Paths
    level: Paths  # Before the quote.
    volatility: Paths  # A factor on the `volatility` parameter.
    innovations: Paths

    def simulate_bars(self, rows: RowIndices) -> Float32[np.ndarray, "fields selected time"]:
        """Returns the `BAR_FIELDS` of `rows`, which must have an exponential quote."""
        latent = self.level[rows], self.volatility[rows], self.innovations[rows]
        return observation.simulate_bars(self.process.select_rows(rows), *latent)


def simulate_series(process: Process, leaders: Leaders | None = None) -> Simulation:
    """Simulates every row of `process`.

    Args:
        process: The random generator, timeline and parameters.
        leaders: The first row of each row's group. By default each row is its own group.

    Returns:
        The observed and the latent paths.
    """
    parameters, add_component = process.parameters, process.add_component
    leaders = np.arange(process.row_count) if leaders is None else leaders
    innovations = marginal.draw_innovations(process)
    cross_series.mix_factors(process, leaders, innovations)

    changes, level, log_volatility = _sum_discontinuities(process)
    add_component(parameters.schedule, variance.simulate_schedule, log_volatility)
    add_component(
        parameters.intraday_volatility, variance.simulate_intraday_volatility, log_volatility
    )
    cross_series.blend_with_leader(process, leaders, log_volatility)
    add_component(parameters.clustering, variance.simulate_garch, log_volatility, innovations)
    add_component(
        parameters.fast_volatility, variance.simulate_fast_volatility, log_volatility, innovations
    )
    volatility = np.exp(log_volatility, out=log_volatility)

    level += _simulate_stochastic_trend(process, leaders, changes, innovations * volatility)
    level += temporal.compute_trend(process)
    add_component(parameters.drift_walk, temporal.simulate_drift_walk, level)
    add_component(parameters.cycle, temporal.simulate_business_cycle, level)
    add_component(parameters.multi_scale, temporal.simulate_multi_scale, level, volatility)
    cross_series.apply_cointegration(process, leaders, level)
    add_component(parameters.season, temporal.simulate_fourier_season, level)
    add_component(parameters.noise, observation.simulate_measurement_noise, level, volatility)
    add_component(parameters.outlier_rate, observation.simulate_outliers, level)
    level *= parameters.volatility
    add_component(parameters.profile, profiles.simulate_profile, level)

    process.apply_component(
        parameters.illiquidity, observation.apply_illiquidity, level, volatility
    )
    process.apply_component(parameters.censoring, observation.apply_censoring, level)
    is_volume = parameters.quote == Quote.VOLUME
    level[is_volume[:, 0]] = 0
    add_component(is_volume, observation.simulate_log_volume, level, volatility, innovations)
    values = observation.quote_values(process, level)
    return Simulation(process, values, level, volatility, innovations)


def _sum_discontinuities(process: Process) -> tuple[Paths, Paths, Paths]:
    """Returns the sum of the four components' `Effect`."""
    parameters = process.parameters
    totals = (process.make_zeros(), process.make_zeros(), process.make_zeros())
    for rate, component in (
        (parameters.jump_rate, discontinuity.simulate_jumps),
        (parameters.shock_rate, discontinuity.simulate_shocks),
        (parameters.regime_rate, discontinuity.simulate_regimes),
        (parameters.break_rate, discontinuity.simulate_breaks),
    ):
        rows = np.flatnonzero(rate)
        if len(rows):
            for total, term in zip(totals, component(process.select_rows(rows)), strict=True):
                if term is not None:
                    total[rows] += term
    return totals


def _simulate_stochastic_trend(
    process: Process, leaders: Leaders, changes: Paths, shocks: Paths
) -> Paths:
    parameters = process.parameters
    process.add_component(parameters.momentum, temporal.simulate_momentum, changes)
    cross_series.blend_with_leader(process, leaders, changes)
    shocks *= np.sqrt(parameters.step)
    has_moving_average = parameters.ma + parameters.averaged
    process.apply_component(has_moving_average, temporal.apply_moving_average, shocks)
    process.apply_component(parameters.ar, temporal.apply_autoregression, shocks)
    changes += shocks
    process.add_component(parameters.fractional, temporal.simulate_fractional_noise, changes)
    return temporal.integrate_changes(process, changes)
