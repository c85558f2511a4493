"""Reduces a replay to one row for each id, horizon, confidence level and method."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import ndtr

from exf_jax.evaluation.arrays import compute_nanmean
from exf_jax.evaluation.metrics.bootstrap import make_block_bootstrap
from exf_jax.evaluation.metrics.distribution import compute_kupiec_p_value
from exf_jax.evaluation.risk_backtest import statistics
from exf_jax.evaluation.risk_backtest.replay import METHODS, Replay
from exf_jax.risk.settings import RiskSettings

POOLED_ID = "all assets"

_COLUMNS = (
    "id", "horizon", "confidence", "method", "origin_count", "breach_count", "breach_rate",
    "test_count", "test_breach_count", "kupiec_p_value", "christoffersen_p_value", "traffic_light",
    "shortfall_ratio", "shortfall_p_value", "quantile_loss", "joint_score", "score_difference",
    "score_difference_low", "score_difference_high",
)  # fmt: skip


def summarize_replay(
    replay: Replay, ids: Sequence[str], settings: RiskSettings, portfolio_count: int
) -> pd.DataFrame:
    """Computes the tests and the scores.

    Args:
        replay: The forecasts and the outcomes, at consecutive origins.
        ids: The id of each row of `replay`.
        settings: The horizons and the confidence levels of `replay`.
        portfolio_count: Number of leading rows that are portfolios. If more than one row follows
            them, those are also pooled under `POOLED_ID`.

    Returns:
        The table that `RiskBacktest.summary` describes. A row without outcomes is absent.
    """
    groups = [(name, slice(row, row + 1)) for row, name in enumerate(ids)]
    if len(ids) > portfolio_count + 1:
        groups.insert(portfolio_count, (POOLED_ID, slice(portfolio_count, None)))
    records = []
    for (name, rows), (horizon_index, horizon), (level_index, confidence) in itertools.product(
        groups, enumerate(settings.horizons), enumerate(settings.confidence)
    ):
        losses = replay.losses[rows, :, horizon_index]
        forecasts = replay.forecasts[:, rows, :, horizon_index, level_index]
        key = {"id": name, "horizon": horizon, "confidence": confidence}
        records += [key | row for row in _score_methods(losses, forecasts, horizon, confidence)]
    summary = pd.DataFrame(records, columns=_COLUMNS)
    return summary.astype({"test_count": "Int64", "test_breach_count": "Int64"})


def _score_methods(
    losses: Float[np.ndarray, "rows origins"],
    forecasts: Float[np.ndarray, "methods rows origins 2"],
    horizon: int,
    confidence: float,
) -> Iterator[dict[str, Any]]:
    is_scored = ~np.isnan(losses)
    if not len(scored_origins := np.flatnonzero(is_scored.any(axis=0))):
        return
    value_at_risk, expected_shortfall = np.moveaxis(forecasts, -1, 0)
    arguments = (losses, value_at_risk, expected_shortfall, confidence)
    ratios = statistics.compute_shortfall_ratio(*arguments)
    scores = statistics.compute_joint_score(*arguments)
    # All methods are scored on the same outcomes.
    scores[:, np.isnan(scores).any(axis=0)] = np.nan
    bootstrap = make_block_bootstrap(len(scored_origins), 1, horizon)
    origin_indices = np.tile(np.arange(len(scored_origins)), len(losses))

    def resample_mean(values: Float[np.ndarray, "rows origins"]) -> np.ndarray:
        return bootstrap.compute_mean(values[:, scored_origins].ravel(), origin_indices)

    score_replicates = [resample_mean(values) for values in scores]
    for index, method in enumerate(METHODS):
        breaches = losses > value_at_risk[index]
        ratio, difference = (
            resample_mean(ratios[index]),
            score_replicates[index] - score_replicates[0],
        )
        margin = bootstrap.compute_margin(difference)
        quantile_losses = statistics.compute_quantile_loss(losses, value_at_risk[index], confidence)
        row = {
            "method": method,
            "origin_count": is_scored.sum(),
            "breach_count": breaches.sum(),
            "breach_rate": breaches.sum() / is_scored.sum(),
            "shortfall_ratio": ratio[0],
            "shortfall_p_value": _test_mean_above_one(ratio, bootstrap.compute_margin(ratio)),
            "quantile_loss": float(compute_nanmean(quantile_losses.ravel())),
            "joint_score": score_replicates[index][0],
            "score_difference": difference[0],
            "score_difference_low": difference[0] - margin,
            "score_difference_high": difference[0] + margin,
        }
        # Breaches of different assets are dependent, so pooled rows have no counting tests.
        if len(losses) == 1:
            row |= _test_breaches(breaches[0, scored_origins][::-horizon][::-1], confidence)
        yield row


def _test_mean_above_one(replicates: Float[np.ndarray, " replicates"], margin: float) -> float:
    if not margin > 0:
        return math.nan
    return float(ndtr((1 - replicates[0]) / np.nanstd(replicates[1:])))


def _test_breaches(breaches: statistics.Breaches, confidence: float) -> dict[str, Any]:
    count = int(breaches.sum())
    return {
        "test_count": len(breaches),
        "test_breach_count": count,
        "kupiec_p_value": compute_kupiec_p_value(count, len(breaches), 1 - confidence),
        "christoffersen_p_value": statistics.compute_christoffersen_p_value(breaches),
        "traffic_light": statistics.classify_traffic_light(breaches, confidence),
    }
