"""States a backtest's result in words."""

import math

import pandas as pd

from exf_jax.evaluation.risk_backtest.replay import METHODS
from exf_jax.evaluation.risk_backtest.summary import POOLED_ID
from exf_jax.formatting import escape_control_characters

SIGNIFICANCE_LEVEL = 0.05
METHOD_NAMES = dict(
    zip(METHODS, ("exf", "historical simulation", "EWMA", "GJR-GARCH"), strict=True)
)


def format_verdict(summary: pd.DataFrame, step_name: str = "step") -> list[str]:
    """Describes the first id of `summary`: the portfolio, or else all assets together.

    Args:
        summary: The result of `summarize_replay`.
        step_name: The noun for one step, such as "day".

    Returns:
        A paragraph for each horizon and confidence level, then one on the assets on which a
        baseline scores better.
    """
    subject = summary["id"].iloc[0]
    paragraphs = []
    for (horizon, confidence), rows in summary[summary["id"] == subject].groupby(
        ["horizon", "confidence"]
    ):
        heading = (
            f"{escape_control_characters(subject)}, {horizon}-{step_name} {100 * confidence:g}%"
        )
        sentences = _describe_calibration(rows.iloc[0]) + _describe_comparison(rows.iloc[1:])
        paragraphs.append(f"{heading}: {' '.join(sentences)}")
    assets = summary[~summary["id"].isin([subject, POOLED_ID]) & (summary["method"] != METHODS[0])]
    if len(assets):
        loss_count = (assets["score_difference_high"] < 0).sum()
        win_count = (assets["score_difference_low"] > 0).sum()
        paragraphs.append(
            f"In {len(assets):,} comparisons with a baseline on single assets, exf wins "
            f"{win_count:,} and loses {loss_count:,}. Between equal methods, chance gives about "
            f"{len(assets) * SIGNIFICANCE_LEVEL / 2:,.1f} of each."
        )
    return paragraphs


def _describe_calibration(row: pd.Series) -> list[str]:
    expected_rate = 1 - row["confidence"]
    sentences = [
        f"exf's value at risk was breached in {row['breach_count']:,} of {row['origin_count']:,} "
        f"forecasts ({row['breach_rate']:.2%}, against {100 * expected_rate:.3g}% expected)."
    ]
    if row["kupiec_p_value"] < SIGNIFICANCE_LEVEL:
        is_too_low = row["test_breach_count"] > expected_rate * row["test_count"]
        sentences.append(f"It {'understates' if is_too_low else 'overstates'} the risk (Kupiec).")
    elif not math.isnan(row["kupiec_p_value"]):
        has_power = expected_rate * row["test_count"] >= 3
        sentences.append(
            "The Kupiec test does not reject that rate"
            + ("." if has_power else f", but has only {row['test_count']:,} independent periods.")
        )
    if row["christoffersen_p_value"] < SIGNIFICANCE_LEVEL:
        sentences.append("Its breaches are not independent (Christoffersen).")
    if row["traffic_light"] in ("yellow", "red"):
        sentences.append(f"The Basel traffic light is {row['traffic_light']}.")
    if row["shortfall_p_value"] < SIGNIFICANCE_LEVEL:
        sentences.append(
            f"It understates expected shortfall: the realised one is {row['shortfall_ratio']:.2f} "
            "times as large."
        )
    return sentences


def _describe_comparison(baselines: pd.DataFrame) -> list[str]:
    low, high = baselines["score_difference_low"], baselines["score_difference_high"]
    if low.isna().all():
        return ["There are too few outcomes to compare the methods."]
    is_tied = (low <= 0) & (high >= 0)
    is_behind = baselines["score_difference"] < 0
    outcomes = {
        "loses to {}": high < 0,
        "beats {}": low > 0,
        "is behind {}, within sampling error": is_tied & is_behind,
        "is ahead of {}, within sampling error": is_tied & ~is_behind,
    }
    clauses = [
        template.format(" and ".join(baselines["method"][is_selected].map(METHOD_NAMES)))
        for template, is_selected in outcomes.items()
        if is_selected.any()
    ]
    return [f"On the joint score, exf {'; it '.join(clauses)}."]
