"""The order of the preprocessing stages around the network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Contexts, Futures, Indices, Quantiles, RowFlags
from .cleaning import LastValueReading, clean_prices
from .collapse import apply_floor
from .corrections import Correction
from .groups import GroupRules, restore_explained_jumps, split_groups
from .scaling import Network, call_network
from .univariate import SeriesForecaster


class PipelineResult(NamedTuple):
    """Sorted float64 quantiles, the cleaned contexts, and what preprocessing did."""

    quantiles: Quantiles
    contexts: Contexts
    corrections: list[Correction]


def run_pipeline(
    network: Network,
    contexts: Contexts,
    horizon: int,
    levels: Sequence[float],
    group_ids: "Indices | None" = None,
    future_covariates: "Futures | None" = None,
    nonnegative: "RowFlags | bool | None" = None,
    *,
    preprocess: bool = True,
    clean: "RowFlags | bool" = True,
    last_value: LastValueReading = "auto",
    use_methods: bool = True,
) -> PipelineResult:
    """Forecasts with any implementation of the network, as `Forecaster.predict` does.

    Args:
        network: The bare network. It may be called more than once, each time with the same
            `horizon` and context length, and with at most as many rows as `contexts` has.
        contexts: Right-aligned series no longer than the model's context, with NaN for missing
            values. Each row needs two values and no infinity.
        horizon: Number of steps to forecast.
        levels: The network's quantile levels, in ascending order.
        group_ids: An integer for each row. Rows with equal integers inform one another.
        future_covariates: Values known in advance, with NaN where they are unknown.
        nonnegative: Whether to floor at zero, for all rows or for each. By default, a row is
            floored if it has no negative value.
        preprocess: If False, only centring, sorting, constant series and the floor apply.
        clean: Whether a row may be a price, and so be cleaned, for all rows or for each.
        last_value: How to read an extreme final move. See `clean_prices`.
        use_methods: If False, seasons, covariates, bars and returns are left to the network, as
            suits one that was fine-tuned on them. A checkpoint records this in its metadata, under
            the key "forecast_methods".

    Returns:
        The result. `Correction.series` is a row and `Correction.index` a column of `contexts`.
    """
    contexts = np.asarray(contexts, np.float64)
    if nonnegative is None:
        nonnegative = ~(np.fmin.reduce(contexts, axis=1) < 0)
    floored, may_be_price = (np.broadcast_to(flag, len(contexts)) for flag in (nonnegative, clean))
    if not preprocess:
        quantiles = call_network(network, contexts, horizon, group_ids, future_covariates)
        apply_floor(quantiles, contexts, floored, soft=False)
        return PipelineResult(quantiles, contexts, [])

    groups = split_groups(None if group_ids is None else np.asarray(group_ids), future_covariates)
    cleaned = clean_prices(contexts, may_be_price, last_value)
    contexts, corrections = restore_explained_jumps(cleaned, contexts, groups)
    may_be_price = may_be_price & floored
    forecaster = SeriesForecaster(network, horizon, np.asarray(levels), use_methods)
    forecast = forecaster.forecast(contexts, may_be_price, group_ids, future_covariates)
    if groups and use_methods:
        rules = GroupRules(forecaster, contexts, may_be_price, future_covariates)
        corrections += rules.apply(forecast, groups)
    else:
        corrections += forecast.corrections
    apply_floor(forecast.quantiles, contexts, floored, soft=True)
    return PipelineResult(forecast.quantiles, contexts, corrections)
