"""`predict` for the exported runtimes, which carry this package and run without exf-jax."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from .arrays import Contexts, Futures, Indices, Values
from .corrections import warn_of_corrections
from .pipeline import run_pipeline
from .scaling import Network


class ExportedModel(Protocol):
    """The attributes that every exported `ExaoneFinance` has."""

    quantiles: Sequence[float]
    context_length: int
    max_horizon: int
    metadata: Mapping[str, Any]


def predict(
    model: ExportedModel,
    network: Network,
    series: Any,
    horizon: int,
    group_ids: Any = None,
    future_covariates: Any = None,
    nonnegative: Any = None,
    **options: Any,
) -> np.ndarray:
    """Validates the inputs, forecasts, and issues a `PreprocessingWarning` for suspect values.

    Args:
        model: The quantile levels, the limits and the checkpoint's metadata.
        network: The bare network.
        series: One series, or a matrix or list of series of any lengths. Oldest value first, with
            NaN for missing values.
        horizon: Number of steps to forecast.
        group_ids: A label for each series. Series with equal labels inform one another.
        future_covariates: `(n, horizon)` values known in advance, with NaN where they are unknown.
        nonnegative: Whether to floor at zero, for all series or for each. By default, a series is
            floored if it has no negative value.
        **options: `preprocess`, `clean` and `last_value`, as in `run_pipeline`.

    Returns:
        Sorted float64 quantiles: `(levels, horizon)` for one series, else `(n, levels, horizon)`.

    Raises:
        ValueError: If `horizon` is out of range, an input has the wrong shape or an infinity, or a
            series has fewer than two values in its context.
    """
    if not 1 <= horizon <= model.max_horizon:
        raise ValueError(f"horizon {horizon} is outside 1 to {model.max_horizon}")
    if hasattr(series, "columns"):
        raise ValueError("series is a data frame: pass an array with one series in each row")
    is_single = np.ndim(next(iter(series), 0)) == 0
    rows = [np.asarray(row, np.float64) for row in ([series] if is_single else series)]
    contexts = _stack_contexts(rows, model.context_length)
    if nonnegative is None:
        nonnegative = [not (row < 0).any() for row in rows]
    result = run_pipeline(
        network,
        contexts,
        horizon,
        model.quantiles,
        None if group_ids is None else _number_groups(group_ids, len(rows)),
        None if future_covariates is None else _read_future(future_covariates, len(rows), horizon),
        np.asarray(nonnegative, bool),
        use_methods=bool(model.metadata.get("forecast_methods", True)),
        **options,
    )
    offsets = [len(row) - contexts.shape[1] for row in rows]
    corrections = [
        dataclasses.replace(correction, index=correction.index + offsets[correction.series])
        for correction in result.corrections
    ]
    warn_of_corrections(corrections, stacklevel=3)
    return result.quantiles[0] if is_single else result.quantiles


def _stack_contexts(rows: Sequence[Values], context_length: int) -> Contexts:
    width = min(max(map(len, rows)), context_length)
    contexts = np.full((len(rows), width), np.nan)
    for index, row in enumerate(rows):
        window = row[-width:]
        if np.isinf(row).any() or np.isfinite(window).sum() < 2:
            raise ValueError(f"series {index} has an infinity or fewer than two values")
        contexts[index, width - len(window) :] = window
    return contexts


def _number_groups(labels: Any, row_count: int) -> Indices:
    if len(labels) != row_count:
        raise ValueError(f"group_ids has {len(labels)} labels for {row_count} series")
    numbers: dict[Any, int] = {}
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels])


def _read_future(covariates: Any, row_count: int, horizon: int) -> Futures:
    future = np.atleast_2d(np.asarray(covariates, np.float64))
    if future.shape != (row_count, horizon):
        raise ValueError(f"future_covariates must have the shape {(row_count, horizon)}")
    if np.isinf(future).any():
        raise ValueError("future_covariates contains an infinity")
    return future
