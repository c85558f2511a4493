"""Tier 3, the backtest of a long-only portfolio of the top predicted changes (section 5.2)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from exf_jax.evaluation.arrays import divide_or_nan
from exf_jax.evaluation.metrics.forecast_statistics import ForecastStatistics
from exf_jax.evaluation.metrics.scores import MetricKey, Score
from exf_jax.evaluation.metrics.targets import Grid, Targets

TIER = "3"
TOP_PERCENTS = (10, 20)
# The lower bound on a portfolio's gross return, which keeps its logarithm finite.
MIN_GROSS_RETURN = 1e-12


class Backtest(NamedTuple):
    """One strategy, started at each offset of its rebalancing cycle. NaN precedes each start."""

    returns: Float[np.ndarray, "offset origin stride"]
    turnover: Float[np.ndarray, "offset origin"]


def run_strategies(
    targets: Targets, statistics: ForecastStatistics, cost: float
) -> dict[tuple[int, int], Backtest]:
    """Backtests the medians of a backtest task, at a `cost` per unit of traded value.

    Returns:
        The backtest of each horizon and each of `TOP_PERCENTS`.
    """
    task, last_values = targets.task, targets.get_values(0)
    assert task.stride
    prices = targets.outcomes.values[:, task.origins[0] :].T
    backtests = {}
    for horizon, median in zip(task.horizons, statistics.medians[..., -1].T, strict=True):
        predicted = task.scatter_to_grid(divide_or_nan(median - last_values, last_values))
        for percent in TOP_PERCENTS:
            weights = compute_top_weights(predicted, percent)
            backtests[horizon, percent] = run_backtest(
                prices, weights, horizon // task.stride, cost
            )
    return backtests


def compute_scores(targets: Targets, backtests: dict[tuple[int, int], Backtest]) -> Iterator[Score]:
    """Yields each tier 3 metric of each result of `run_strategies`."""
    steps_per_year = targets.task.panel.annualization_factor
    for (horizon, percent), backtest in backtests.items():
        bootstrap = targets.make_bootstrap(horizon)
        metrics = compute_performance(backtest, steps_per_year, bootstrap.indices)
        for metric, replicates in metrics.items():
            key = MetricKey(TIER, metric, horizon, top_percent=percent)
            yield Score(key, replicates, bootstrap, backtest.returns[0].size)


def compute_top_weights(predicted: Grid, percent: int) -> Grid:
    """Returns equal weights on the top `percent` of the assets that have a prediction.

    Tied assets divide the remaining weight equally, so the column order has no effect.
    """
    frame = pd.DataFrame(-predicted)
    min_rank, max_rank = (frame.rank(axis=1, method=name).to_numpy() for name in ("min", "max"))
    holding_count = -(-np.isfinite(predicted).sum(axis=1, keepdims=True) * percent // 100)
    fractions = np.clip((holding_count - min_rank + 1) / (max_rank - min_rank + 1), 0, 1)
    return np.nan_to_num(divide_or_nan(fractions, holding_count))


def run_backtest(
    prices: Float[np.ndarray, "time series"], weights: Grid, rebalance_interval: int, cost: float
) -> Backtest:
    """Simulates one strategy from each offset.

    Args:
        prices: The prices from the first origin on: `1 + origin_count * stride` rows. An asset is
            held at its last price where they are missing.
        weights: The target weights at each origin.
        rebalance_interval: The number of origins between rebalances.
        cost: The cost per unit of value bought or sold.

    Returns:
        The returns and the one-way turnover, which excludes the initial purchase.
    """
    origin_count = len(weights)
    stride = (len(prices) - 1) // origin_count
    prices = pd.DataFrame(prices).ffill().clip(lower=0).to_numpy()
    returns = np.full((rebalance_interval, origin_count * stride), np.nan)
    turnover = np.full((rebalance_interval, origin_count), np.nan)
    for offset in range(rebalance_interval):
        returns[offset, offset * stride :], traded = _simulate_portfolio(
            prices[offset * stride :],
            weights[offset::rebalance_interval],
            rebalance_interval * stride,
            cost,
        )
        turnover[offset, offset:] = 0
        turnover[offset, offset + rebalance_interval :: rebalance_interval] = traded[1:] / 2
    return Backtest(returns.reshape(rebalance_interval, origin_count, stride), turnover)


def _simulate_portfolio(
    prices: Float[np.ndarray, "time series"], weights: Grid, horizon: int, cost: float
) -> tuple[Float[np.ndarray, " time-1"], Float[np.ndarray, " origin"]]:
    """Returns each step's return, and the fraction of the value traded at each rebalance."""
    periods = np.arange(len(prices) - 1) // horizon
    relative_prices = np.nan_to_num(divide_or_nan(prices[1:], prices[periods * horizon]))
    holdings, cash = weights[periods] * relative_prices, 1 - weights.sum(axis=1)
    growth = np.maximum(holdings.sum(axis=1) + cash[periods], MIN_GROSS_RETURN)
    drifted_weights = (holdings / growth[:, None])[horizon - 1 :: horizon][: len(weights) - 1]
    traded = np.abs(weights - np.vstack([np.zeros(weights.shape[1]), drifted_weights])).sum(axis=1)
    gross_returns = growth / np.roll(growth, 1)
    gross_returns[::horizon] = growth[::horizon] * (1 - cost * traded)
    return np.maximum(gross_returns, MIN_GROSS_RETURN) - 1, traded


def compute_performance(
    backtest: Backtest, steps_per_year: float, indices: Int[np.ndarray, "replicate origin"]
) -> dict[str, Float[np.ndarray, " replicate"]]:
    """Computes the annualised metrics, averaged over offsets.

    Args:
        backtest: The result of `run_backtest`.
        steps_per_year: The annualisation factor.
        indices: For each replicate, the order in which the origins' segments are concatenated.

    Returns:
        Each metric's replicates.
    """

    def sum_steps(values: np.ndarray) -> np.ndarray:
        return np.nansum(values, axis=-1)[:, indices].sum(axis=-1)

    returns = backtest.returns
    step_count, log_returns = sum_steps(np.isfinite(returns)), np.nan_to_num(np.log1p(returns))
    annual_return = np.expm1(divide_or_nan(sum_steps(log_returns), step_count) * steps_per_year)
    squares = sum_steps(returns**2) - divide_or_nan(sum_steps(returns) ** 2, step_count)
    volatility = np.sqrt(divide_or_nan(np.maximum(squares, 0), step_count - 1) * steps_per_year)
    total_turnover = sum_steps(backtest.turnover[..., None])
    metrics = {
        "return": annual_return,
        "sharpe": np.where(volatility > 0, divide_or_nan(annual_return, volatility), 0),
        "volatility": volatility,
        "max_drawdown": np.expm1(_compute_max_drawdown(log_returns, indices)),
        "turnover": divide_or_nan(total_turnover, step_count) * steps_per_year,
    }
    return {name: by_offset.mean(axis=0) for name, by_offset in metrics.items()}


def _compute_max_drawdown(
    log_returns: Float[np.ndarray, "offset origin stride"],
    indices: Int[np.ndarray, "replicate origin"],
) -> Float[np.ndarray, "offset replicate"]:
    """Returns the exact log drawdown, from each segment's end, high, low and inner drawdown."""
    path = np.cumulative_sum(log_returns, axis=-1, include_initial=True)
    inner = (path - np.maximum.accumulate(path, axis=-1)).min(axis=-1)
    end, high, low, inner = (
        values[:, indices] for values in (path[..., -1], path.max(-1), path.min(-1), inner)
    )
    start = end.cumsum(axis=-1) - end
    from_earlier_peak = (start + low)[..., 1:] - np.maximum.accumulate(start + high, -1)[..., :-1]
    return np.minimum(inner.min(axis=-1), from_earlier_peak.min(axis=-1, initial=0))


def compute_equity_curve(targets: Targets, backtest: Backtest) -> pd.Series:
    """Returns the value over time of one unit that is divided equally among the offsets."""
    returns = np.nan_to_num(backtest.returns).reshape(len(backtest.returns), -1)
    values = np.cumulative_prod(1 + returns, axis=1, include_initial=True).mean(axis=0)
    return pd.Series(values, targets.task.panel.frame.index[targets.task.origins[0] :])
