"""Runs a model on batches of windows: preprocessing, the forecast store, and output validation.

Every model gets the same preprocessing. Otherwise a split in a context would inflate the random
walk's variance, and any model that corrects it would appear to have skill.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from exf_jax.evaluation.data.windows import PRICE_KINDS, WindowSet, extract_windows
from exf_jax.evaluation.models.interface import (
    MEDIAN_LEVELS,
    Contexts,
    Model,
    ModelError,
    Quantiles,
    Request,
)
from exf_jax.evaluation.models.store import ForecastStore, compute_window_keys
from exf_jax.forecasting.frames import sessions
from exf_jax.forecasting.levels import find_level_indices
from exf_jax.forecasting.preprocessing import clean_prices
from exf_jax.forecasting.preprocessing.arrays import get_last_values
from exf_jax.tables import SIGNED_KINDS

# Window indices, and the quantiles of those windows.
ForecastBatch = tuple[Int[np.ndarray, " window"], Quantiles]

_KINDS_WITHOUT_SESSION_SCALING = ("volume", "return")


def forecast_windows(
    model: Model, windows: WindowSet, store: ForecastStore | None = None, median_only: bool = False
) -> Iterator[ForecastBatch]:
    """Forecasts each window from its own context.

    Args:
        model: The model to run.
        windows: The windows to forecast.
        store: The store of earlier forecasts, if any.
        median_only: Whether to return only the median's level.

    Yields:
        Batches that cover every window once.

    Raises:
        ModelError: If the model raises an exception or returns an invalid forecast.
    """
    kinds = windows.kinds[windows.series_indices]
    for kind in np.unique(kinds):
        kind_rows = np.flatnonzero(kinds == kind)
        for start in range(0, len(kind_rows), model.batch_size):
            rows = kind_rows[start : start + model.batch_size]
            yield rows, _forecast_batch(model, windows, rows, kind, store, median_only)


def _forecast_batch(
    model: Model,
    windows: WindowSet,
    rows: Int[np.ndarray, " window"],
    kind: str,
    store: ForecastStore | None,
    median_only: bool,
) -> Quantiles:
    def predict_contexts(contexts: Contexts) -> Quantiles:
        request = Request(contexts, windows.horizon, windows.season_length, kind in SIGNED_KINDS)
        if windows.preprocess and model.preprocesses:
            request = request._replace(preprocess=True, may_be_price=kind in PRICE_KINDS)
        elif windows.preprocess and kind in PRICE_KINDS:
            request = request._replace(contexts=_clean_contexts(contexts))
        return forecast_request(model, request, store, median_only)

    if not has_session_scaling(windows, rows).any():
        return predict_contexts(windows.extract_contexts(rows))
    levels = MEDIAN_LEVELS if median_only else model.levels
    levels = levels or model.get_levels(predict_contexts(windows.extract_contexts(rows[:1])))
    return predict_with_session_scaling(predict_contexts, windows, rows, levels)


def _clean_contexts(contexts: Contexts) -> Contexts:
    cleaned, corrections = clean_prices(contexts)
    if corrections:  # Models can rely on a finite value at the origin.
        cleaned[:, -1] = get_last_values(cleaned)
    return cleaned


def has_session_scaling(
    windows: WindowSet, rows: Int[np.ndarray, " window"]
) -> Bool[np.ndarray, " window"]:
    """Returns whether `predict_df` would adapt each of `rows` to the overnight gap."""
    is_enabled = windows.preprocess and windows.session_positions is not None
    kinds = windows.kinds[windows.series_indices[rows]]
    return is_enabled & ~np.isin(kinds, _KINDS_WITHOUT_SESSION_SCALING)


def predict_with_session_scaling(
    predict: Callable[[Contexts], Quantiles],
    windows: WindowSet,
    rows: Int[np.ndarray, " window"],
    levels: Sequence[float],
) -> Quantiles:
    """Calls `predict` on contexts with equalised moves, and rescales the spread of its result.

    As in `predict_df`, the scaling is fitted on a history that can exceed the context length.
    """
    assert windows.session_positions is not None
    history_length = sessions.get_history_length(windows.session_positions, windows.context_length)
    origins, steps = windows.origins[rows], range(1 - history_length, windows.horizon + 1)
    positions = extract_windows(
        windows.session_positions[None], np.zeros_like(origins), origins, steps
    )
    return sessions.predict_with_sessions(
        lambda histories: predict(histories[:, -windows.context_length :]),
        windows.extract_contexts(rows, history_length),
        np.nan_to_num(positions, nan=1).astype(int),
        levels,
    )


def forecast_request(
    model: Model, request: Request, store: ForecastStore | None = None, median_only: bool = False
) -> Quantiles:
    """Forecasts the windows of `request` that `store` lacks. See `forecast_windows`."""
    if median_only and model.median:
        return model.median(request)
    if store is None or model.key is None:
        return _call_model(model, request, median_only)
    keys = compute_window_keys(request, median_only)
    records = store.read(model.key, keys)
    # Offsets from the last value keep their precision in float32, which the levels would not.
    last_values = request.contexts[:, -1, None, None]
    if missing_rows := [row for row, key in enumerate(keys) if key not in records]:
        missing_request = request._replace(contexts=request.contexts[missing_rows])
        offsets = _call_model(model, missing_request, median_only) - last_values[missing_rows]
        new_records = {
            keys[row]: offset.tobytes()
            for row, offset in zip(missing_rows, offsets.astype("<f4"), strict=True)
        }
        store.write(model.key, new_records)
        records |= new_records
    offsets = np.frombuffer(b"".join(records[key] for key in keys), "<f4")
    return last_values + offsets.reshape(len(keys), -1, request.horizon)


def _call_model(model: Model, request: Request, median_only: bool) -> Quantiles:
    # A copy, because a model may modify its input.
    request = request._replace(contexts=request.contexts.copy())
    output = convert_model_errors(functools.partial(model.predict, request))
    return validate_forecast(model, output, len(request.contexts), request.horizon, median_only)


def convert_model_errors(predict: Callable[[], Any]) -> np.ndarray:
    """Returns `predict()` as a float array, and raises any exception in it as `ModelError`."""
    try:
        return np.asarray(predict(), float)
    except Exception as error:
        raise ModelError(f"{type(error).__name__}: {error}") from error


def validate_forecast(
    model: Model, output: np.ndarray, window_count: int, horizon: int, median_only: bool
) -> Quantiles:
    """Returns `output` with a level axis, or only its median's level if `median_only`.

    Raises:
        ModelError: If `output` has the wrong shape, is not finite, or has no median.
    """
    quantiles = np.atleast_2d(output)[:, None] if output.ndim < 3 else output
    levels = model.get_levels(quantiles)
    expected_shape = (window_count, len(levels), horizon)
    if quantiles.shape != expected_shape:
        raise ModelError(f"it returned shape {output.shape}, expected {expected_shape}")
    if not np.isfinite(quantiles).all():
        raise ModelError("it returned NaN or infinity")
    if (median_indices := find_level_indices(MEDIAN_LEVELS, levels)) is None:
        raise ModelError("its levels do not include 0.5")
    return quantiles[:, median_indices] if median_only else quantiles
