import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gmean, rankdata

from exf_jax.evaluation import Panel
from exf_jax.evaluation.metrics import ranking
from exf_jax.evaluation.metrics.cells import KEY_COLUMNS
from exf_jax.evaluation.metrics.comparison import COMPARISONS, RandomWalkTest

CELLS = (
    ("1", "mase_raw", [1.0, 2.0, 3.0]),
    ("1", "hit_rate", [0.5, 0.6, 0.5 + 1e-15]),
    ("3", "max_drawdown", [-0.3, -0.1, -0.2, 0.0]),
    ("3", "turnover", [3, 2, 1]),
)


def rank_cells(*cells):
    """Ranks `(tier, metric, values)` cells, whose values are those of the models a, b and c."""
    rows = [
        dict.fromkeys(KEY_COLUMNS, 0)
        | {"tier": tier, "metric": metric, "horizon": horizon, "model": model, "value": value}
        for horizon, (tier, metric, values) in enumerate(cells)
        for model, value in zip(["a", "b", "c", "equal-weight"], values, strict=False)
    ]
    return ranking.add_ranks(pd.DataFrame(rows))


def test_standings_match_a_worked_example():
    table = ranking.compute_standings(rank_cells(*CELLS), {})
    assert list(table.index) == ["b", "a", "c"]
    assert list(table["tier_1_average_rank"]) == pytest.approx(np.sqrt([2 * 1, 1 * 2.5, 3 * 2.5]))
    assert list(table["tier_3_place"]) == [1, 3, 2]
    assert list(table["rank_sum"]) == [2, 5, 5]


@given(st.lists(st.sampled_from(COMPARISONS), min_size=3, max_size=3))
def test_standings_never_contradict_the_random_walk_tests(comparisons):
    tests = dict(zip("abc", map(RandomWalkTest, comparisons), strict=True))
    table = ranking.compute_standings(rank_cells(*CELLS), tests)
    assert list(table["versus_random_walk"]) == sorted(comparisons, key=COMPARISONS.index)
    is_worse = table["versus_random_walk"] == "worse"
    for column in ("tier_1_place", "tier_3_place", "rank_sum"):
        assert not table.loc[is_worse, column].min() <= table.loc[~is_worse, column].max()


@pytest.mark.slow
def test_seasonal_naive_is_last_on_random_walks_although_it_wins_tiers_by_chance(
    make_prices, run_evaluation
):
    panel = Panel("walks", make_prices(700, 8, "B", seed=1), "daily", investable=True)
    result = run_evaluation(panel, windows=100, weekly=False)
    assert result.standings.filter(like="average_rank").sum(axis=1).idxmin() == "seasonal-naive"
    headlines = {verdict.model: verdict.headline for verdict in result.verdicts}
    assert headlines["seasonal-naive"].startswith("Worse than the random walk")
    assert result.standings.index[-1] == result.standings["rank_sum"].idxmax() == "seasonal-naive"
    assert (result.scopes.query("model == 'seasonal-naive'")["percentile"] == 0).all()


def test_win_rates_count_a_tie_as_half():
    rates = ranking.compute_win_rates(rank_cells(*CELLS), ["a", "b", "c"])
    assert rates.loc["a", "b"] == pytest.approx(1 / 3)
    assert rates.loc["a", "c"] == pytest.approx(1.5 / 3)
    np.testing.assert_allclose(rates + rates.T, 1)


@given(st.lists(st.lists(st.integers(0, 3), min_size=3, max_size=3), min_size=1, max_size=6))
def test_average_ranks_equal_scipy(values):
    cells = rank_cells(*[("3", "volatility", cell) for cell in values])
    table = ranking.compute_tier_ranks(cells, {})
    np.testing.assert_allclose(table["average_rank"], gmean(rankdata(values, axis=1), axis=0))
