"""The copula, given exact quantiles in place of the network's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from exf_jax import UserError
from exf_jax.forecasting.paths import dependence
from exf_jax.forecasting.paths.dependence import estimate_dependence
from exf_jax.forecasting.paths.sampling import draw_paths, validate_path_request

LEVELS = (0.01, *np.round(np.arange(0.05, 0.96, 0.05), 2).tolist(), 0.99)


def make_shocks(correlation, series_count=2, length=512, seed=0):
    common, *specific = np.random.default_rng(seed).standard_normal((series_count + 1, length))
    return np.sqrt(correlation) * common + np.sqrt(1 - correlation) * np.array(specific)


def draw_gaussian_paths(contexts, deviations, path_count=20_000, seed=0):
    quantiles = np.tile(np.outer(stats.norm.ppf(LEVELS), deviations), (len(contexts), 1, 1))
    floored = np.zeros(len(contexts), bool)
    return draw_paths(quantiles, LEVELS, contexts, floored, path_count, seed)


def get_correlation(model):
    return model.loadings @ model.loadings.T + np.diag(model.specific_scale**2)


def test_marginals_match_the_quantiles_at_the_default_path_count():
    deviations = np.sqrt(np.arange(1, 6))
    paths = draw_gaussian_paths(make_shocks(0.5).cumsum(axis=1), deviations, 1000)
    assert paths.shape == (1000, 2, 5)
    for level in (0.001, 0.025, *LEVELS, 0.999):
        shares = (paths <= stats.norm.ppf(level) * deviations).mean(axis=0)
        np.testing.assert_allclose(shares, level, atol=1e-3)


def test_paths_are_seeded_and_a_small_count_is_a_subset():
    contexts = make_shocks(0.5).cumsum(axis=1)
    first, again, other = (draw_gaussian_paths(contexts, [1, 2], 1000, seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    np.testing.assert_array_equal(draw_gaussian_paths(contexts, [1, 2], 3, 1), first[:3])
    assert (first != other).mean() > 0.9


@pytest.mark.parametrize("barrier", [-2.0, -4.0, -8.0, 5.0])
def test_barrier_probability_of_a_gaussian_walk(barrier):
    contexts = make_shocks(0, 1).cumsum(axis=1)
    paths = draw_gaussian_paths(contexts, np.sqrt(np.arange(1, 21)))[:, 0]
    walks = np.random.default_rng(1).standard_normal((50_000, 20)).cumsum(axis=1)
    actual, expected = ((values / barrier >= 1).any(axis=1).mean() for values in (paths, walks))
    assert actual == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("coefficient", [0.0, 0.7, 1.0])
def test_dependence_over_time_is_that_of_an_autoregression(coefficient):
    contexts = signal.lfilter([1], [1, -coefficient], make_shocks(0, 1))
    deviations = np.sqrt(np.cumsum(coefficient ** (2 * np.arange(8))))
    paths = draw_gaussian_paths(contexts, deviations)[:, 0]
    assert np.polyfit(paths[:, -2], paths[:, -1], 1)[0] == pytest.approx(coefficient, abs=0.03)


@pytest.mark.parametrize("sign", [1, -1])
def test_correlation_survives_ragged_starts_gaps_and_holidays(sign):
    contexts = make_shocks(0.8).cumsum(axis=1) * [[1], [sign]]
    contexts[0, :300] = np.nan
    contexts[np.random.default_rng(1).random(contexts.shape) < 0.1] = np.nan
    paths = draw_gaussian_paths(contexts, np.sqrt(np.arange(1, 11)))
    for step in (0, -1):
        assert np.corrcoef(paths[:, :, step].T)[0, 1] == pytest.approx(0.8 * sign, abs=0.07)


def test_markets_that_close_at_different_times_are_more_correlated_over_many_steps():
    walk = make_shocks(0, 1, 1024)[0].cumsum()
    result = estimate_dependence(np.stack([walk[::2], walk[1::2]]), 2)
    assert get_correlation(result.first_step)[0, 1] == pytest.approx(0.5, abs=0.1)
    assert get_correlation(result.later_steps)[0, 1] == pytest.approx(0.75, abs=0.07)


def test_a_shared_season_is_not_a_shared_shock():
    contexts = 30 * np.sin(np.arange(512) * 2 * np.pi / 7) + make_shocks(0)
    assert abs(get_correlation(estimate_dependence(contexts, 1).first_step)[0, 1]) < 0.25


def test_near_twins_stay_a_hedge():
    contexts = make_shocks(0.3, 10).cumsum(axis=1)
    contexts[1] = contexts[0] + 0.05 * contexts[1]
    assert get_correlation(estimate_dependence(contexts, 1).first_step)[0, 1] > 0.995


def test_joint_crashes_exceed_a_gaussian_copula_only_when_the_context_has_them():
    shocks = make_shocks(0.4, 6)
    scale = np.sqrt(4 / np.random.default_rng(1).chisquare(4, 512))
    assert estimate_dependence(shocks.cumsum(axis=1), 1).scale_variance < 0.02
    paths = draw_gaussian_paths((shocks * scale).cumsum(axis=1), np.sqrt(np.arange(1, 11)), 40_000)
    pairs, threshold = np.triu_indices(6, 1), stats.norm.ppf(0.01)

    def compute_joint_probability(is_extreme):
        return (is_extreme.T.astype(float) @ is_extreme)[pairs].mean() / len(is_extreme)

    for scores in (paths[..., 0], paths[..., -1] / np.sqrt(10)):
        correlation = np.corrcoef(scores.T)[pairs].mean()
        gaussian = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]])
        assert compute_joint_probability(scores < threshold) > 1.4 * gaussian.cdf([threshold] * 2)
    assert compute_joint_probability(scores < threshold) > 1.2 * compute_joint_probability(
        scores > -threshold
    )


@pytest.mark.slow
@pytest.mark.parametrize("factor_count", [512, 100])
def test_more_series_than_steps_leave_no_riskless_portfolio(factor_count, monkeypatch):
    monkeypatch.setattr(dependence, "MAX_FACTOR_COUNT", factor_count)
    contexts = make_shocks(0.3, 500, 260).cumsum(axis=1)
    correlation = get_correlation(estimate_dependence(contexts, 1).first_step)
    np.testing.assert_allclose(np.diag(correlation), 1, atol=1e-5)
    assert correlation.mean() == pytest.approx(0.3, abs=0.06)
    assert np.linalg.eigvalsh(correlation)[0] > 0.1  # The true value is 0.7, and the sample's 0.


@given(st.integers(0, 2**32 - 1), st.integers(1, 4), st.integers(2, 80), st.floats(0, 0.9))
def test_any_positive_panel_gives_finite_positive_paths(seed, series_count, length, gap_share):
    rng = np.random.default_rng(seed)
    volatility = rng.choice([0, 0.01, 1], (series_count, 1))
    contexts = np.exp((volatility * rng.standard_normal((series_count, length))).cumsum(axis=1))
    contexts[:, :-2][rng.random((series_count, length - 2)) < gap_share] = np.nan
    moves = volatility[..., None] * np.outer(stats.t(3).ppf(LEVELS), [1, 2, 3])
    quantiles = np.maximum(contexts[:, -1:, None] * (1 + moves), 0)
    with np.errstate(all="raise", under="ignore"):
        paths = draw_paths(quantiles, LEVELS, contexts, np.ones(series_count, bool), 1000, 0)
    assert np.isfinite(paths).all()
    assert (paths > 0).all()
    assert (paths[:, volatility[:, 0] == 0] == 1).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, 10, 0, 0), "path_count is 0"),
        ((1, 10, 2.5, 0), "path_count is 2.5"),
        ((1, 10, 10, -1), "seed is -1"),
        ((5000, 10, 10**6, 0), "limit of 8 GiB: lower path_count to 15,339"),
        ((10**6, 10, 1, 0), "limit of 8 GiB: use fewer series"),
    ],
)
def test_invalid_requests_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        validate_path_request(*arguments)
