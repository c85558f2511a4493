import numpy as np
import pytest
from scipy import stats

from exf_jax.evaluation.metrics.distribution import compute_kupiec_p_value
from exf_jax.evaluation.risk_backtest import statistics


def test_kupiec_is_the_binomial_likelihood_ratio():
    expected = stats.power_divergence([7, 243], [2.5, 247.5], lambda_="log-likelihood").pvalue
    assert compute_kupiec_p_value(7, 250, 0.01) == pytest.approx(expected)


def test_christoffersen_is_the_g_test_of_the_transitions():
    breaches = np.isin(np.arange(100), [10, 11, 12, 50, 51, 80])
    # Of 99 transitions, 3 start a run of breaches, 3 continue one, and 3 end one.
    expected = stats.chi2_contingency([[90, 3], [3, 3]], False, "log-likelihood").pvalue
    assert statistics.compute_christoffersen_p_value(breaches) == pytest.approx(expected)
    assert statistics.compute_christoffersen_p_value(np.zeros(100, bool)) == 1


@pytest.mark.parametrize(
    ("count", "zone"), [(0, "green"), (4, "green"), (5, "yellow"), (9, "yellow"), (10, "red")]
)
def test_traffic_light_has_the_basel_zones_of_the_last_250_days(count, zone):
    breaches = np.r_[np.ones(50, bool), np.arange(250) < count]
    assert statistics.classify_traffic_light(breaches, 0.99) == zone


def test_scores_of_a_worked_case():
    arguments = (np.array([1.0, 5.0]), np.array(2.0), np.array(4.0), 0.9)
    losses = statistics.compute_quantile_loss(*arguments[:2], 0.9)
    np.testing.assert_allclose(losses, [0.1 * 1, 0.9 * 3])
    np.testing.assert_allclose(statistics.compute_shortfall_ratio(*arguments), [2 / 4, 32 / 4])
    np.testing.assert_allclose(
        statistics.compute_joint_score(*arguments), np.log(4) + np.array([-0.5, 7])
    )


def test_the_true_pair_minimises_the_joint_score_and_has_a_ratio_of_one():
    losses = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)
    truth = np.array([1.95996, 2.33780])
    assert statistics.compute_shortfall_ratio(losses, *truth, 0.975).mean() == pytest.approx(
        1, 1e-4
    )
    best = statistics.compute_joint_score(losses, *truth, 0.975).mean()
    for factors in ([0.95, 1], [1.05, 1], [1, 0.95], [1, 1.05], [1.05, 1.05]):
        assert statistics.compute_joint_score(losses, *(truth * factors), 0.975).mean() > best
