"""Table 4, cross-series structure. A group is a run of rows; its first row is the leader."""

import numpy as np
from jaxtyping import Int

from data_gen.financial import marginal
from data_gen.financial.process import Process, RowIndices
from data_gen.financial.timeline import Paths, PerRow

Leaders = Int[np.ndarray, " rows"]

CORRELATION_DECAY = 0.98
# The share of a follower's factor variance that is lagged.
LAGGED_SHARE = 0.8
# An event's effect on the level, relative to that of a continuous driver with the same `effect`.
EVENT_EFFECT_SCALE = 2.5


def mix_factors(process: Process, leaders: Leaders, innovations: Paths) -> None:
    """Mixes two common factors into the `innovations` of rows with a `loading`, in place."""
    rows = np.flatnonzero(process.parameters.loading)
    if not len(rows):
        return
    unique_leaders, group_index = np.unique(leaders[rows], return_inverse=True)
    factors = _simulate_factors(process.select_rows(unique_leaders))
    members = process.select_rows(rows)
    # Members alternate between the factors, so that a group of two is exposed to both.
    common = factors[(rows - leaders[rows]) % 2, group_index]
    members.apply_component(members.parameters.lag, _mix_lagged_factor, common)
    loading = np.clip(members.parameters.loading, -0.999, 0.999)
    innovations[rows] = loading * common + np.sqrt(1 - loading**2) * innovations[rows]


def _mix_lagged_factor(process: Process, factor: Paths) -> Paths:
    return (1 - LAGGED_SHARE) ** 0.5 * factor + LAGGED_SHARE**0.5 * _lag_rows(process, factor)


def _lag_rows(process: Process, paths: Paths) -> Paths:
    """Delays each row by its own `lag`."""
    lags, lagged = process.parameters.lag[:, 0], paths.copy()
    for lag in np.unique(lags[lags > 0]):
        lagged[lags == lag] = process.timeline.lag_paths(paths[lags == lag], int(lag))
    return lagged


def _simulate_factors(groups: Process) -> np.ndarray:
    """Returns two factors per group, whose conditional correlation follows their past products."""
    first, second = marginal.draw_innovations(groups), marginal.draw_innovations(groups)
    decay = np.full((groups.row_count, 1), CORRELATION_DECAY, np.float32)
    products = groups.timeline.lag_paths(first * second) * (1 - CORRELATION_DECAY**2) ** 0.5
    state = groups.timeline.solve_recurrence(decay, products, groups.draw_row_normal())
    intensity = groups.parameters.dynamic_correlation
    correlation = np.tanh(3 / (1 + 3 * intensity) + intensity * state)
    return np.stack([first, correlation * first + np.sqrt(1 - correlation**2) * second])


def blend_with_leader(process: Process, leaders: Leaders, paths: Paths) -> None:
    """Mixes the leader's row of `paths` into each member's, by its `loading`, in place."""
    is_follower = leaders != np.arange(process.row_count)
    rows = np.flatnonzero(process.parameters.loading[:, 0] * is_follower)
    if len(rows):
        loading = np.minimum(np.abs(process.parameters.loading[rows]), 1)
        paths[rows] = loading * paths[leaders[rows]] + np.sqrt(1 - loading**2) * paths[rows]


def apply_cointegration(process: Process, leaders: Leaders, level: Paths) -> None:
    """Sets each row with `cointegration` to its leader's level plus a stationary spread."""
    rows = np.flatnonzero(process.parameters.cointegration)
    if len(rows):
        members = process.select_rows(rows)
        timescale = members.parameters.cointegration_steps * members.parameters.step
        spread = members.simulate_ornstein_uhlenbeck(timescale, marginal.draw_innovations(members))
        spread *= members.parameters.cointegration * np.sqrt(timescale / 2)
        level[rows] = level[leaders[rows]] + spread


def add_driver_effects(
    process: Process, drivers: RowIndices, targets: RowIndices, values: Paths
) -> None:
    """Adds a multiple of each driver's lagged values to its target's, in place.

    Args:
        process: The process of all rows.
        drivers: Rows that become drivers. Their futures are made identical, so that one known
            future holds for every future of the target.
        targets: The target row of each driver.
        values: The observed values of all rows.
    """
    timeline, selected = process.timeline, process.select_rows(drivers)
    parameters = selected.parameters
    inputs = np.nan_to_num(values[drivers, : timeline.span])
    selected.merge_futures().apply_component(parameters.event_rate, _draw_indicator, inputs)
    values[drivers] = timeline.repeat_future(inputs)

    # Coefficients depend on the context alone, so that they reveal nothing of the future.
    input_scale = _compute_change_scale(inputs[:, : timeline.context])
    input_scale = np.where(parameters.event_rate > 0, 1 / EVENT_EFFECT_SCALE, input_scale)
    target_scale = _compute_change_scale(values[targets, : timeline.context])
    sign = np.sign(selected.draw_row_normal())
    coefficient = (
        sign * parameters.effect * target_scale / np.where(input_scale, input_scale, np.inf)
    )
    lagged = _lag_rows(selected.merge_futures(), inputs - inputs[:, :1])
    effects = timeline.repeat_future(np.clip(coefficient * lagged, -1e36, 1e36).astype(np.float32))
    for position in np.unique(drivers - targets):  # A target occurs once per position.
        at_position = drivers - targets == position
        values[targets[at_position]] += effects[at_position]


def _compute_change_scale(context: Paths) -> PerRow:
    changes = np.nan_to_num(np.diff(context).astype(np.float64))
    return np.sqrt(np.mean(changes**2, axis=1, keepdims=True))


def _draw_indicator(process: Process, _values: Paths) -> Paths:
    """Returns 1 during events that last `event_steps` steps, and 0 otherwise."""
    duration = np.maximum(np.rint(process.parameters.event_steps), 1).astype(int)
    block = (process.timeline.steps + process.rng.integers(duration)) // duration
    is_event = process.draw_uniform() < np.minimum(process.parameters.event_rate, 0.5)
    return np.take_along_axis(is_event, block, axis=1).astype(np.float32)
