"""Forecasts a table. `predict_df` and `exf forecast` both call `forecast_table`."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from exf_jax.errors import UserError
from exf_jax.forecasting import Forecaster, unusable
from exf_jax.forecasting.frames import sessions
from exf_jax.forecasting.frames.request import InputRow, TableRequest
from exf_jax.forecasting.frames.result import ColumnNames, TableForecast, validate_column_names
from exf_jax.forecasting.function import validate_horizon
from exf_jax.forecasting.preprocessing import LastValueReading, clean_prices, warn_of_corrections
from exf_jax.formatting import format_list
from exf_jax.tables import SIGNED_KINDS, Source, Timeline, limits
from exf_jax.tables.schema.column_names import BAR_ROLES, PRICE_ROLES, get_role
from exf_jax.tables.table import report_invalid_series

ProgressCallback = Callable[[int, int], object]


def predict_df(
    model: Forecaster,
    frame: Source,
    horizon: int,
    *,
    quantiles: Sequence[float] | None = None,
    nonnegative: bool | None = None,
    preprocess: bool = True,
    last_value: LastValueReading = "auto",
    column_names: ColumnNames = "default",
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Any:
    """Forecasts every series of a frame or of files.

    Args:
        model: The model.
        frame: Anything that `read_table` takes.
        horizon: Number of steps to forecast.
        quantiles: Levels to return. Defaults to the model's own.
        nonnegative: Whether to floor at zero. By default, a series is floored unless it is a rate,
            a spread or a return, or has a negative value.
        preprocess: Whether to clean prices, adapt to trading sessions, and apply the other
            preprocessing of `predict`. Corrections are listed in a `PreprocessingWarning`.
        last_value: How to read an extreme final move: "keep" as real, "drop" as a bad tick, or
            "auto".
        column_names: "nixtla" names the columns `unique_id`, `ds`, `Exf`, `Exf-lo-80`, `Exf-hi-80`
            and so on, and `y` in place of `actual`.
        progress: Called with the number of series finished, and their total.
        **options: Those of `read_table`, and these. `origin`: an earlier last date, which adds the
            column `actual`. `group`: whether to forecast each security with its open, high, low
            and volume. `group_by`: a column whose equal values form a group, or "all".
            `past_covariates`: columns known up to the origin. `future_covariates`: columns known
            over the horizon, from the rows after the target's last value or the table `future`.

    Returns:
        The columns `id`, `timestamp` and one for each level, in the library and time unit of
        `frame` (pandas for a file). In pandas, `attrs["report"]` says what was read and changed.

    Raises:
        UserError: If the table is invalid or ambiguous, or if an argument is invalid.
    """
    validate_column_names(column_names)
    request = TableRequest.from_source(frame, **options)
    forecast = forecast_table(
        model,
        request,
        horizon,
        quantiles=quantiles,
        nonnegative=nonnegative,
        preprocess=preprocess,
        last_value=last_value,
        progress=progress,
    )
    for warning in request.table.warnings + forecast.warnings:
        warnings.warn(warning, stacklevel=3)
    warn_of_corrections(forecast.corrections, forecast.describe_correction, stacklevel=3)
    report = "\n".join(forecast.describe())
    return request.table.convert_frame(forecast.to_frame(column_names), report)


def forecast_table(
    model: Forecaster,
    request: TableRequest,
    horizon: int,
    *,
    quantiles: Sequence[Any] | None = None,
    nonnegative: bool | None = None,
    preprocess: bool = True,
    last_value: LastValueReading = "auto",
    progress: ProgressCallback | None = None,
) -> TableForecast:
    """Forecasts `request`. The other arguments and the errors are those of `predict_df`."""
    horizon = validate_horizon(model.config, horizon)
    levels = list(model.quantiles) if quantiles is None else _parse_levels(quantiles)
    if (size := len(request.table.series) * horizon * len(levels)) > limits.MAX_CELLS:
        raise UserError(
            f"the forecast would have {size:,} values, over the limit of {limits.MAX_CELLS:,}:"
            " choose fewer --quantiles or --series, or a shorter horizon"
        )
    length = model.context_length
    rows, messages = _drop_unusable_rows(list(request.build_rows(horizon)), length, request)
    floored = [_is_floored(row) if nonnegative is None else nonnegative for row in rows]
    contexts = [row.history[-length:] for row in rows]
    scalings = _fit_session_scalings(rows, length) if preprocess else {}
    # A regression on known covariates needs the original levels, so only the spread is scaled.
    for index, (scaling, _) in () if request.future_covariates else scalings.items():
        contexts[index] = scaling.normalize_context(contexts[index])
    unknown = np.full(horizon, np.nan)
    known = [unknown if r.is_target or r.future_values is None else r.future_values for r in rows]
    model_levels = sorted({*levels, 0.5}) if scalings else levels
    report = model.predict_with_report(
        contexts,
        horizon,
        group_ids=np.array([row.group for row in rows]) if request.is_grouped else None,
        future_covariates=np.array(known) if request.future_covariates else None,
        nonnegative=floored,
        quantiles=None if model_levels == list(model.quantiles) else model_levels,
        names=[row.series.id for row in rows],
        progress=progress,
        preprocess=preprocess,
        clean=[_may_be_price(row) for row in rows],
        last_value=last_value,
    )
    result = report.quantiles
    offsets = {
        index: scaling.compute_offsets(result[index], model_levels)
        for index, (scaling, reference) in scalings.items()
        if index == reference
    }
    for index, (_, reference) in scalings.items():
        shifted = np.sort(result[index] + offsets[reference], axis=0)
        result[index] = np.maximum(shifted, 0) if floored[index] else shifted
    if model_levels != levels:
        result = np.delete(result, model_levels.index(0.5), axis=1)

    corrections = []
    for correction in report.corrections:
        history = rows[correction.series].history
        index = correction.index + max(len(history) - length, 0)
        corrections.append(dataclasses.replace(correction, index=index, value=history[index]))
    corrected = {correction.series for correction in corrections if correction.is_warning}
    indices = [index for index, row in enumerate(rows) if row.is_target]
    return TableForecast(
        request,
        inputs=rows,
        rows=[
            _clean_row(rows[i], length, last_value) if i in corrected else rows[i] for i in indices
        ],
        levels=levels,
        quantiles=result[indices] if len(indices) < len(rows) else result,
        floored=[floored[index] for index in indices],
        warnings=messages,
        corrections=corrections,
        session_count=len(scalings.keys() & indices),
    )


def _parse_levels(quantiles: Any) -> list[float]:
    try:
        return sorted({round(float(level), 6) for level in np.ravel(quantiles)})
    except (TypeError, ValueError) as error:
        raise UserError("the quantile levels are not all numbers: write 0.1,0.5,0.9") from error


def _is_floored(row: InputRow) -> bool:
    # Uses the history alone: a negative value after the origin must not change the forecast.
    return row.series.kind not in SIGNED_KINDS and not np.fmin.reduce(row.history) < 0


def _may_be_price(row: InputRow) -> bool:
    """Excludes known covariates, whose future values are in the unit of the original history."""
    is_known_covariate = not row.is_target and row.future_values is not None
    return row.series.kind in ("price", "level") and not is_known_covariate


def _clean_row(row: InputRow, context_length: int, last_value: LastValueReading) -> InputRow:
    """Replaces the history with the cleaned context, so that displays show the model's input."""
    history = np.full(len(row.history), np.nan)
    context = row.history[None, -context_length:]
    history[-context_length:] = clean_prices(context, True, last_value).contexts[0]
    return row._replace(history=history)


def _fit_session_scalings(
    rows: list[InputRow], context_length: int
) -> dict[int, tuple[sessions.SessionScaling, int]]:
    """Maps each intraday row's index to its scaling, and to the row that it was fitted on.

    A grouped open, high and low take the scaling of their close, which keeps the bar consistent.
    """
    candidates = [
        index
        for index, row in enumerate(rows)
        if row.series.frequency in ("hourly", "intraday")
        and row.series.kind not in ("volume", "return")
    ]
    keys = {index: (rows[index].group, rows[index].series.instrument) for index in candidates}
    roles = {index: get_role(rows[index].series.column) for index in candidates}
    closes = {keys[i]: i for i in candidates if roles[i] in PRICE_ROLES}
    closes |= {keys[i]: i for i in candidates if roles[i] == "close"}
    references = {
        i: closes.get(keys[i], i) if roles[i] in BAR_ROLES - set(PRICE_ROLES) else i
        for i in candidates
    }
    all_positions: dict[tuple[Timeline, int], np.ndarray | None] = {}
    scalings = {}
    for index in set(references.values()):
        row = rows[index]
        timeline, end = row.series.timeline, len(row.history)
        if (timeline, end) not in all_positions:
            timestamps = np.append(timeline.timestamps[:end], row.future_timestamps)
            all_positions[timeline, end] = timeline.get_session_positions(timestamps)
        if (positions := all_positions[timeline, end]) is not None:
            start = max(end - sessions.get_history_length(positions, context_length), 0)
            if scaling := sessions.fit_session_scaling(row.history[start:], positions[start:]):
                scalings[index] = scaling
    return {i: (scalings[fitted], fitted) for i, fitted in references.items() if fitted in scalings}


def _drop_unusable_rows(
    rows: list[InputRow], context_length: int, request: TableRequest
) -> tuple[list[InputRow], list[str]]:
    """Drops the rows with too few values in the model's context, and returns warnings."""
    reasons = unusable([row.history[-context_length - 1 :] for row in rows], context_length)
    targets = [index for index, row in enumerate(rows) if row.is_target]
    messages = report_invalid_series(
        request.table.name,
        [rows[index].series for index in targets],
        {position: reasons[index] for position, index in enumerate(targets) if index in reasons},
    )
    if dropped := dict.fromkeys(rows[i].series.id for i in reasons if not rows[i].is_target):
        names = format_list(dropped)
        messages.append(f"left out covariates with an infinity or too few values: {names}")
    retained = [row for index, row in enumerate(rows) if index not in reasons]
    incomplete = dict.fromkeys(
        row.series.id
        for row in retained
        if not row.is_target and row.future_values is not None and np.isnan(row.future_values).any()
    )
    if incomplete:
        messages.append(f"{format_list(incomplete)} is known for only part of the horizon")
    return retained, messages
