"""Tests and scores of value at risk and expected shortfall. Losses are positive."""

import math

import numpy as np
from jaxtyping import Bool, Float, Float64
from scipy.special import bdtr, chdtrc, rel_entr

BASEL_WINDOW_LENGTH = 250

Values = Float[np.ndarray, "*batch"]
Breaches = Bool[np.ndarray, " trials"]


def compute_christoffersen_p_value(breaches: Breaches) -> float:
    """Tests that a breach is no more or less likely after a breach (Christoffersen, 1998).

    Args:
        breaches: Whether each of a sequence of periods that do not overlap had a breach.

    Returns:
        The p-value of the likelihood-ratio test of independence, or NaN with under two periods.
    """
    if len(breaches) < 2:
        return math.nan
    transitions = np.bincount(2 * breaches[:-1] + breaches[1:], minlength=4).reshape(2, 2)
    expected = np.outer(transitions.sum(axis=1), transitions.sum(axis=0)) / transitions.sum()
    return float(chdtrc(1, max(2 * rel_entr(transitions, expected).sum(), 0)))


def classify_traffic_light(breaches: Breaches, confidence: float) -> str:
    """Returns the Basel zone of the last `BASEL_WINDOW_LENGTH` periods.

    Args:
        breaches: Whether each of a sequence of periods that do not overlap had a breach.
        confidence: The confidence level of the value at risk.

    Returns:
        "green", "yellow" once the binomial probability of at most that many breaches reaches 95%,
        or "red" once it reaches 99.99%.
    """
    recent = breaches[-BASEL_WINDOW_LENGTH:]
    probability = bdtr(int(recent.sum()), len(recent), 1 - confidence)
    if probability < 0.95 or not recent.any():
        return "green"
    return "yellow" if probability < 0.9999 else "red"


def compute_quantile_loss(
    losses: Values, value_at_risk: Values, confidence: float
) -> Float64[np.ndarray, "*batch"]:
    """Returns the pinball loss of each value at risk."""
    excess = losses - value_at_risk
    return np.maximum(excess, 0) - (1 - confidence) * excess


def compute_shortfall_ratio(
    losses: Values, value_at_risk: Values, expected_shortfall: Values, confidence: float
) -> Float64[np.ndarray, "*batch"]:
    """Returns realised over forecast shortfall (Acerbi and Szekely, 2017).

    Its mean is 1 if the forecasts are right, and an error in the value at risk can only raise it.
    It is NaN where `expected_shortfall` is not positive.
    """
    realised = value_at_risk + np.maximum(losses - value_at_risk, 0) / (1 - confidence)
    return realised / np.where(expected_shortfall > 0, expected_shortfall, np.nan)


def compute_joint_score(
    losses: Values, value_at_risk: Values, expected_shortfall: Values, confidence: float
) -> Float64[np.ndarray, "*batch"]:
    """Returns the FZ0 score (Patton, Ziegel and Chen, 2019), which the true pair minimises.

    It is NaN where `expected_shortfall` is not positive.
    """
    ratio = compute_shortfall_ratio(losses, value_at_risk, expected_shortfall, confidence)
    return ratio + np.log(np.where(expected_shortfall > 0, expected_shortfall, np.nan)) - 1
