"""Ranks in each cell, their geometric mean (section 5.2, Eq. 13), rank sums and win rates.

Ranks ignore the size of a difference, so on unpredictable data a poor model can win the tiers by
chance. Placements therefore also use the test against the random walk, as the verdict does.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from exf_jax.evaluation.metrics.cells import KEY_COLUMNS
from exf_jax.evaluation.metrics.comparison import COMPARISONS, RandomWalkTest
from exf_jax.evaluation.models.registry import EQUAL_WEIGHT

# The metrics of Table 6, each with the sign that makes lower values better.
METRIC_SIGNS = {
    **dict.fromkeys(("mase_raw", "mase_difference", "mase_relative", "volatility"), 1),
    **dict.fromkeys(("hit_rate", "hit_rate_1", "hit_rate_2", "ic"), -1),
    **dict.fromkeys(("return", "sharpe", "max_drawdown"), -1),
}
# Values that agree to this many decimals are ties.
TIE_DECIMALS = 10


def add_ranks(cells: pd.DataFrame) -> pd.DataFrame:
    """Adds each model's `rank` in each cell of a Table 6 metric, with average ranks for ties."""
    losses = cells["value"] * cells["metric"].map(METRIC_SIGNS).astype(float)
    losses = losses.where(cells["model"] != EQUAL_WEIGHT).round(TIE_DECIMALS)
    return cells.assign(
        rank=cells.assign(loss=losses).groupby(KEY_COLUMNS, sort=False)["loss"].rank()
    )


def compute_tier_ranks(cells: pd.DataFrame, tests: Mapping[str, RandomWalkTest]) -> pd.DataFrame:
    """Ranks the models in each tier.

    Args:
        cells: The result of `add_ranks`.
        tests: Each model's test against the random walk, on the same cells.

    Returns:
        The columns `tier`, `model`, `average_rank` (Eq. 13), `place` and `percentile`. Models that
        are worse than the random walk are placed after all the others.
    """
    ranked = cells.dropna(subset="rank")
    log_ranks = ranked.assign(average_rank=np.log(ranked["rank"]))
    table = np.exp(log_ranks.groupby(["tier", "model"])[["average_rank"]].mean()).reset_index()
    worse_models = [model for model, test in tests.items() if test.comparison == "worse"]
    # The number of models is an upper bound on an average rank.
    penalties = table["model"].isin(worse_models) * table["model"].nunique()
    groups = (table["average_rank"].round(TIE_DECIMALS) + penalties).groupby(table["tier"])
    placements, model_counts = groups.rank(), groups.transform("size")
    percentiles = 100 * (model_counts - placements) / (model_counts - 1)
    return table.assign(place=placements, percentile=percentiles)


def compute_standings(cells: pd.DataFrame, tests: Mapping[str, RandomWalkTest]) -> pd.DataFrame:
    """Computes Table 7. The arguments are those of `compute_tier_ranks`.

    Returns:
        One row per model, ordered by `versus_random_walk` and then by `rank_sum`.
    """
    ranks = compute_tier_ranks(cells, tests)
    table = pd.DataFrame(index=pd.Index(ranks["model"].unique(), name="model"))
    for tier, rows in ranks.set_index("model").groupby("tier"):
        table[f"tier_{tier}_place"] = rows["place"]
        table[f"tier_{tier}_average_rank"] = rows["average_rank"]
    totals = ranks.groupby("model")[["place", "average_rank"]].sum()
    table["rank_sum"] = totals["place"]
    untested = RandomWalkTest("no better")
    table["versus_random_walk"] = [tests.get(model, untested).comparison for model in table.index]
    totals["comparison"] = table["versus_random_walk"].map(COMPARISONS.index)
    return table.loc[totals.sort_values(["comparison", "place", "average_rank"]).index]


def compute_win_rates(cells: pd.DataFrame, models: Sequence[str]) -> pd.DataFrame:
    """Returns the fraction of cells in which each row's model beats each column's (Figure 7).

    A tie counts as half a win. `models` orders both axes.
    """
    if not len(models):
        return pd.DataFrame()
    ranks = cells.dropna(subset="rank").pivot(index=KEY_COLUMNS, columns="model", values="rank")
    ranks = ranks[models]
    return pd.DataFrame(
        {model: (1 - np.sign(ranks.sub(ranks[model], axis=0))).mean() / 2 for model in models}
    )
