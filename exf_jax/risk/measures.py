"""Risk measures of equally likely scenarios. A loss is a negative return, reported as positive."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float64


class TailRisk(NamedTuple):
    """Value at risk and expected shortfall, with one entry for each confidence level."""

    value_at_risk: Float64[np.ndarray, "*batch confidence"]
    expected_shortfall: Float64[np.ndarray, "*batch confidence"]


def count_tail_scenarios(scenario_count: int, confidence: Sequence[float]) -> int:
    """Returns how many of the lowest returns determine the measures at all `confidence` levels."""
    return min(math.ceil(scenario_count * (1 - min(confidence))) + 1, scenario_count)


def compute_tail_risk(
    sorted_returns: Float[np.ndarray, "*batch lowest"],
    scenario_count: int,
    confidence: Sequence[float],
) -> TailRisk:
    """Computes value at risk and expected shortfall.

    The scenario of rank k, from 0, stands for the level `(k + 1/2) / scenario_count`, as in
    NumPy's "hazen" quantiles.

    Args:
        sorted_returns: At least the `count_tail_scenarios` lowest returns, in increasing order.
        scenario_count: Number of scenarios from which they were taken.
        confidence: Confidence levels, such as 0.99.

    Returns:
        The measures.
    """
    losses = -sorted_returns[..., : count_tail_scenarios(scenario_count, confidence)]
    positions = np.maximum(scenario_count * (1 - np.asarray(confidence)) - 0.5, 0)
    interpolation = np.maximum(1 - np.abs(np.arange(losses.shape[-1])[:, None] - positions), 0)
    return TailRisk(losses @ interpolation, losses @ _get_tail_weights(scenario_count, confidence))


def compute_shortfall_contributions(
    position_returns: Float[np.ndarray, "positions scenarios"], confidence: Sequence[float]
) -> Float64[np.ndarray, "positions confidence"]:
    """Computes each position's mean loss in the portfolio's worst scenarios (Euler allocation).

    Args:
        position_returns: Each position's gain, as a fraction of the portfolio's value.
        confidence: Confidence levels.

    Returns:
        Contributions that sum to the portfolio's expected shortfall.
    """
    weights = _get_tail_weights(position_returns.shape[1], confidence)
    worst = position_returns.sum(axis=0).argsort()[: len(weights)]
    return -position_returns[:, worst] @ weights


def _get_tail_weights(
    scenario_count: int, confidence: Sequence[float]
) -> Float64[np.ndarray, "lowest confidence"]:
    """Returns each rank's weight in the tail's mean. The scenario on the edge counts in part."""
    tail_sizes = scenario_count * (1 - np.asarray(confidence))
    ranks = np.arange(count_tail_scenarios(scenario_count, confidence))[:, None]
    return np.clip(tail_sizes - ranks, 0, 1) / tail_sizes
