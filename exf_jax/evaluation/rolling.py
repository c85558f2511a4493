"""`rolling_forecasts`: a model's forecasts from each past origin, with the outcomes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from exf_jax.errors import UserError
from exf_jax.evaluation.data.outcomes import find_context_corrections, format_timestamp
from exf_jax.evaluation.data.panels import infer_season_length
from exf_jax.evaluation.data.planning import find_first_unseen_origin
from exf_jax.evaluation.data.windows import WindowSet
from exf_jax.evaluation.models.inference import forecast_windows
from exf_jax.evaluation.models.interface import Model, ModelError
from exf_jax.evaluation.models.registry import BUNDLED, resolve_model
from exf_jax.forecasting import Correction
from exf_jax.forecasting.preprocessing import warn_of_corrections
from exf_jax.tables import Series, load_table, parse_time_like

MAX_ROW_COUNT = 20_000_000  # About 4 GB as a frame.


def rolling_forecasts(
    data: Any,
    horizon: int,
    model: Any = BUNDLED,
    *,
    every: int = 1,
    start: Any = None,
    context: int = 512,
    min_context: int = 32,
    preprocess: bool = True,
    trust_code: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Forecasts from each past origin, using only the values up to that origin.

    Args:
        data: Anything that `read_table` takes, at any frequency.
        horizon: The number of steps to forecast.
        model: Anything that `evaluate` takes as one model.
        every: The number of steps between origins.
        start: The earliest origin. Origins before the end of the model's training data are skipped.
        context: The maximum number of values in a context. Shorter ones are padded with NaN.
        min_context: The minimum number of observed values in a context.
        preprocess: Whether to preprocess each context, as `evaluate` does. Corrections are reported
            in a `PreprocessingWarning`.
        trust_code: Whether a checkpoint may import its custom mixers.
        **options: The options of `read_table`.

    Returns:
        The columns `id`, `origin`, `step`, `timestamp`, `target` (the outcome as given), and one
        for each quantile level.

    Raises:
        UserError: If an argument is invalid, no origin qualifies, the result would exceed
            `MAX_ROW_COUNT` rows, or the model fails.
    """
    for name, value, minimum in (
        ("horizon", horizon, 1),
        ("every", every, 1),
        ("min_context", min_context, 2),
        ("context", context, 2),
    ):
        if not isinstance(value, int | np.integer) or value < minimum:
            raise UserError(f"{name} is {value!r}: choose an integer of at least {minimum}")
    model, table = resolve_model(model, trust_code), load_table(data, **options)
    min_context = min(min_context, context)
    window_sets = {
        series: _make_windows(series, origins, context, horizon, preprocess)
        for series in table.series
        if len(origins := _find_origins(series, model, start, context, min_context)[::every])
    }
    if not (row_count := horizon * sum(map(len, window_sets.values()))):
        raise UserError(
            f"{table.name} has no origin with {min_context} values before it and one after: lower "
            "min_context, or check start and the end of the model's training data"
        )
    if row_count > MAX_ROW_COUNT:
        raise UserError(
            f"the result would have {row_count:,} rows, over the limit of {MAX_ROW_COUNT:,}: "
            "increase every, or set start"
        )
    try:
        frames = [frame for item in window_sets.items() for frame in _forecast_series(model, *item)]
    except ModelError as error:
        raise UserError(f"{model.name} failed: {error}") from error
    _warn_of_corrections(window_sets)
    return pd.concat(frames, ignore_index=True)


def _find_origins(
    series: Series, model: Model, start: Any, context_length: int, min_value_count: int
) -> Int[np.ndarray, " origin"]:
    counts = pd.Series(series.values).rolling(context_length, min_periods=0).count().to_numpy()
    origins = np.flatnonzero((np.isfinite(series.values) & (counts >= min_value_count))[:-1])
    cutoffs = [] if model.trained_until is None else [model.trained_until]
    first_origin = find_first_unseen_origin(cutoffs, series.times)
    if start is not None:
        start_index = series.times.searchsorted(parse_time_like(start, series.times))
        first_origin = max(first_origin, start_index)
    return origins[origins >= first_origin]


def _make_windows(
    series: Series, origins: np.ndarray, context_length: int, horizon: int, preprocess: bool
) -> WindowSet:
    return WindowSet(
        series.values[None],
        np.array([series.kind]),
        np.zeros_like(origins),
        origins,
        context_length,
        horizon,
        infer_season_length(series.frequency, series.times),
        preprocess,
        series.timeline.get_session_positions(series.timeline.timestamps),
    )


def _forecast_series(model: Model, series: Series, windows: WindowSet) -> Iterator[pd.DataFrame]:
    for rows, quantiles in forecast_windows(model, windows):
        origins = windows.origins[rows]
        has_outcome = origins[:, None] + np.arange(1, windows.horizon + 1) < len(series.times)
        window_indices, step_indices = np.nonzero(has_outcome)
        outcome_indices = origins[window_indices] + step_indices + 1
        columns = {
            "id": series.id,
            "origin": series.times[origins[window_indices]],
            "step": step_indices + 1,
            "timestamp": series.times[outcome_indices],
            "target": series.values[outcome_indices],
        }
        level_names = (f"{level:g}" for level in model.get_levels(quantiles))
        level_values = quantiles[window_indices, :, step_indices].T
        yield pd.DataFrame(columns | dict(zip(level_names, level_values, strict=True)))


def _warn_of_corrections(window_sets: dict[Series, WindowSet]) -> None:
    all_series = list(window_sets)
    # Many windows correct the same value. The last has the most evidence.
    corrections = {
        (series_index, correction.index): replace(correction, series=series_index)
        for series_index, windows in enumerate(window_sets.values())
        for correction in find_context_corrections(windows)
    }

    def describe_correction(correction: Correction) -> str:
        series = all_series[correction.series]
        timestamp = format_timestamp(series.times[correction.index])
        return f"{series.id}: {correction.describe(timestamp, keep_option='preprocess=False')}"

    warn_of_corrections(sorted(corrections.values()), describe_correction, stacklevel=3)
