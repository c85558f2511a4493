import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import mean_pinball_loss

from exf_jax.evaluation import compute_pinball_loss
from exf_jax.evaluation.metrics.distribution import compute_kupiec_p_value
from exf_jax.forecasting.levels import DECILES, LEVELS


@pytest.fixture
def score_uniform(score_rows):
    """Returns a function that scores a forecast of the uniform distribution on 0 to 100."""

    def compute_scores(rows, levels):
        quantiles = np.tile(100 * np.array(levels)[:, None], (len(rows), 1, 1))
        return score_rows(lambda request: quantiles, rows, 2, (1,)).droplevel([1, 2])

    return compute_scores


@given(st.integers(0, 99))
def test_pinball_loss_equals_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    actual, quantiles = rng.normal(size=(5, 3)), rng.normal(size=(5, 9, 3))
    losses = [
        mean_pinball_loss(actual, quantiles[:, index], alpha=level)
        for index, level in enumerate(DECILES)
    ]
    assert compute_pinball_loss(actual, quantiles, DECILES).mean() == pytest.approx(np.mean(losses))


def test_coverage_and_exceedances_match_a_worked_example(score_uniform):
    rows = [[49, 50, outcome] for outcome in (0.5, 3, 7, 20, 50, 70, 92, 99.5)]
    metrics = ["coverage_50", "coverage_80", "coverage_90", "coverage_98", "var_1", "var_5"]
    assert list(score_uniform(rows, LEVELS)[metrics] * 8) == [2, 3, 5, 6, 1, 2]


def test_deciles_give_only_the_80_percent_band(score_uniform):
    scores = score_uniform([[49, 50, 51]], DECILES)
    assert set(scores.filter(regex="coverage|var_").index) == {"coverage_80"}


def test_skill_is_the_geometric_mean_of_the_series_loss_ratios(score_uniform):
    rows = [[40, 45, 60], [70, 68, 20]]
    scores = score_uniform(rows, DECILES)

    def compute_loss(outcome, quantiles):
        pairs = zip(quantiles, DECILES, strict=True)
        return np.mean([mean_pinball_loss([outcome], [q], alpha=level) for q, level in pairs])

    ratios = [
        compute_loss(outcome, range(10, 100, 10))
        / compute_loss(outcome, stats.norm.ppf(DECILES, last, abs(last - first)))
        for first, last, outcome in rows
    ]
    assert scores["skill"] == pytest.approx(stats.gmean(ratios), rel=1e-3)
    assert scores["median_skill"] == pytest.approx(np.sqrt(10 / 15 * 30 / 48), rel=1e-3)


def test_kupiec_matches_a_worked_example():
    # With no exceedance, the likelihood ratio statistic is -2 n ln(1 - level).
    expected = stats.chi2.sf(-500 * np.log(0.99), 1)
    assert compute_kupiec_p_value(0, 250, 0.01) == pytest.approx(expected)
    assert compute_kupiec_p_value(5, 100, 0.05) == pytest.approx(1)


@given(st.integers(1, 249), st.sampled_from([0.01, 0.05]))
def test_kupiec_equals_the_likelihood_ratio_test_of_scipy(count, level):
    observed, expected = [count, 250 - count], [250 * level, 250 * (1 - level)]
    reference = stats.power_divergence(observed, expected, lambda_="log-likelihood")
    assert compute_kupiec_p_value(count, 250, level) == pytest.approx(reference.pvalue)
