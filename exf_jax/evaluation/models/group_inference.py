"""Runs a model on each window together with the window's group and covariates."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from exf_jax.evaluation.arrays import divide_or_nan
from exf_jax.evaluation.data.groups import Groups
from exf_jax.evaluation.data.tasks import Task
from exf_jax.evaluation.data.windows import PRICE_KINDS, WindowSet, extract_windows
from exf_jax.evaluation.models import inference
from exf_jax.evaluation.models.interface import Contexts, GroupRequest, Model, Quantiles
from exf_jax.tables import SIGNED_KINDS


def forecast_groups(model: Model, task: Task) -> Iterator[inference.ForecastBatch]:
    """Forecasts each group of `task.panel` once per origin.

    Args:
        model: A model with `predict_groups`.
        task: A task whose panel has `groups`.

    Yields:
        Batches that cover every window of `task` once. A backtest gets only the median's level.

    Raises:
        ModelError: If the model raises an exception or returns an invalid forecast.
    """
    groups, windows = task.panel.groups, task.windows
    assert groups is not None
    columns = task.columns[windows.series_indices]
    keys = np.column_stack([windows.origins, groups.group_indices[columns]])
    instances, instance_indices = np.unique(keys, axis=0, return_inverse=True)
    instances_per_batch = max(1, model.batch_size // max(map(len, groups.members)))
    for start in range(0, len(instances), instances_per_batch):
        origins, group_indices = instances[start : start + instances_per_batch].T
        members = [groups.members[index] for index in group_indices]
        group_ids = np.repeat(np.arange(len(members)), list(map(len, members)))
        member_windows = replace(
            windows,
            values=groups.values,
            kinds=groups.kinds,
            series_indices=np.concatenate(members),
            origins=origins[group_ids],
        )
        # Rows are sorted by group and then by series, so a binary search finds each target.
        rows = np.flatnonzero(
            (instance_indices >= start) & (instance_indices < start + len(members))
        )
        row_keys = group_ids * len(groups.values) + member_windows.series_indices
        target_keys = (instance_indices[rows] - start) * len(groups.values) + columns[rows]
        output = _predict_members(model, groups, member_windows, group_ids)
        output = output[row_keys.searchsorted(target_keys)]
        yield (
            rows,
            inference.validate_forecast(
                model, output, len(rows), windows.horizon, task.is_backtest
            ),
        )


def _predict_members(
    model: Model, groups: Groups, windows: WindowSet, group_ids: Int[np.ndarray, " row"]
) -> Quantiles:
    assert model.predict_groups is not None and model.levels is not None
    predict_groups, series_indices = model.predict_groups, windows.series_indices
    kinds, is_known = windows.kinds[series_indices], groups.is_known[series_indices]
    contexts, future_covariates = windows.extract_contexts(), None
    if is_known.any():
        steps = range(1, windows.horizon + 1)
        future_covariates = extract_windows(windows.values, series_indices, windows.origins, steps)
        future_covariates[~is_known] = np.nan
    request = GroupRequest(
        contexts,
        windows.horizon,
        group_ids,
        future_covariates,
        signed=np.isin(kinds, SIGNED_KINDS),
        preprocess=windows.preprocess,
        may_be_price=np.isin(kinds, PRICE_KINDS) & ~is_known,
    )
    all_rows = np.arange(len(windows))
    is_scaled = inference.has_session_scaling(windows, all_rows)
    if not is_scaled.any():
        return inference.convert_model_errors(functools.partial(predict_groups, request))

    # A bar's fields share one scaling, which keeps the high and the low around the close. The
    # history of a row without scaling is replaced by NaN, for which the scaling is the identity.
    references = replace(
        windows,
        values=np.vstack([windows.values, np.full(windows.values.shape[1], np.nan)]),
        series_indices=np.where(is_scaled, groups.reference_rows[series_indices], -1),
    )
    is_own_reference = (references.series_indices == series_indices)[:, None]

    def predict_scaled(scaled_references: Contexts) -> Quantiles:
        factors = divide_or_nan(scaled_references, references.extract_contexts())
        scaled = np.where(
            is_own_reference, scaled_references, contexts * np.nan_to_num(factors, nan=1)
        )
        # A regression on known covariates needs the original levels, so only the spread is scaled.
        scaled_request = request if is_known.any() else request._replace(contexts=scaled)
        return inference.convert_model_errors(functools.partial(predict_groups, scaled_request))

    return inference.predict_with_session_scaling(
        predict_scaled, references, all_rows, model.levels
    )
