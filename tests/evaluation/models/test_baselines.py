import warnings

import numpy as np
import pytest
from arch import arch_model
from arch.data import sp500
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from statsmodels.tsa.forecasting.theta import ThetaModel

from exf_jax.evaluation import Request
from exf_jax.evaluation.models import baselines, garch
from exf_jax.forecasting.levels import LEVELS

INDEX_10, INDEX_50, INDEX_90 = (LEVELS.index(level) for level in (0.1, 0.5, 0.9))


def test_random_walk_widens_with_the_square_root_of_the_horizon():
    quantiles = baselines.predict_random_walk(Request(np.array([[0, 3, -1.0]]), 4))[0]
    np.testing.assert_array_equal(quantiles[INDEX_50], -1)
    expected = -1 + norm.ppf(0.9) * np.sqrt(12.5 * np.arange(1, 5))
    np.testing.assert_allclose(quantiles[INDEX_90], expected)


def test_drift_extrapolates_the_mean_step():
    quantiles = baselines.predict_drift(Request(np.array([[1, 2, 5.0]]), 2))[0]
    np.testing.assert_allclose(quantiles[INDEX_50], [7, 9])


def test_seasonal_naive_repeats_the_last_season_and_fills_missing_values():
    request = Request(np.array([[9, 9, 1, np.nan, 3]]), 4, season=3)
    quantiles = baselines.predict_seasonal_naive(request)[0]
    np.testing.assert_array_equal(quantiles[INDEX_50], [1, 3, 3, 1])


@given(st.integers(0, 99), st.sampled_from([2, 4, 12, 70]), st.sampled_from([0, 1e-8, 1, 1e12]))
def test_baselines_are_finite_and_sorted_with_missing_values_at_any_scale(seed, length, scale):
    rng = np.random.default_rng(seed)
    contexts = scale * (3 + rng.standard_t(2, (3, length)).cumsum(axis=1))
    contexts[:, :-1][rng.random((3, length - 1)) < 0.05] = np.nan
    for model in baselines.BASELINES.values():
        quantiles = model.predict(Request(contexts, 3, season=12))
        assert np.isfinite(quantiles).all()
        assert (np.diff(quantiles, axis=1) >= 0).all()


@pytest.mark.parametrize("level", [0, 100])
def test_theta_median_equals_statsmodels(level):
    steps = np.arange(62)
    noise = np.random.default_rng(0).normal(0, 0.5, 62)
    values = level + 0.1 * steps + 5 * np.sin(steps * np.pi / 6) + noise
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = ThetaModel(values, period=12).fit().forecast(15)
    quantiles = baselines.predict_theta(Request(values[None], 15, season=12))[0]
    np.testing.assert_allclose(quantiles[INDEX_50], expected, atol=0.01)
    assert quantiles[INDEX_90, 0] - quantiles[INDEX_50, 0] == pytest.approx(0.64, rel=0.4)


@pytest.mark.slow
def test_theta_band_is_roughly_calibrated_on_a_local_level_process():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(120, 72)).cumsum(axis=1) + rng.normal(size=(120, 72))
    quantiles = baselines.predict_theta(Request(values[:, :66], 6))
    is_inside = (quantiles[:, INDEX_10] < values[:, 66:]) & (
        values[:, 66:] < quantiles[:, INDEX_90]
    )
    # The band ignores the error in the parameters, and the sampling error here is about 0.03.
    assert is_inside.mean() == pytest.approx(0.8, abs=0.09)


@pytest.fixture(scope="module")
def returns():
    windows = np.diff(np.log(sp500.load()["Close"].to_numpy()))[: 8 * 511].reshape(8, 511)
    return windows / np.sqrt((windows**2).mean(axis=1, keepdims=True))


def make_arch_model(window):
    return arch_model(window, mean="Zero", dist="t", rescale=False)


def test_garch_likelihood_is_as_high_as_that_of_arch(returns):
    parameters = garch.fit_garch(returns)
    actual = garch.Likelihood(returns).compute_log_likelihood(parameters)
    expected = np.array([make_arch_model(row).fit(disp="off").loglikelihood for row in returns])
    assert (actual > expected - 0.05).all()
    coefficients = np.column_stack([*garch.get_coefficients(parameters), 1 / parameters[:, 3]])
    assert actual[0] == pytest.approx(
        make_arch_model(returns[0]).fix(coefficients[0]).loglikelihood
    )


def test_garch_quantiles_match_the_simulation_of_arch(returns):
    parameters, rng = np.array([[0.05, 0.95, 0.1, 1 / 5]]), np.random.default_rng(0)
    reference = make_arch_model(returns[0]).fix([0.05, 0.095, 0.855, 5])
    paths = reference.forecast(
        horizon=10,
        method="simulation",
        simulations=100_000,
        rng=lambda size: rng.standard_t(5, size) * np.sqrt(3 / 5),
    ).simulations.values[0]
    variance = garch.Likelihood(returns[:1]).compute_variances(parameters)[-1]
    actual = garch.simulate_cumulative_quantiles(parameters, variance, 10, [0.01, 0.05, 0.9])[0]
    expected = np.quantile(paths.cumsum(axis=1), [0.01, 0.05, 0.9], axis=0)
    np.testing.assert_allclose(actual, expected, rtol=0.06)


def test_garch_forecast_does_not_depend_on_the_batch(returns):
    contexts = 100 * np.exp(0.01 * returns[:, :200].cumsum(axis=1))
    batched = baselines.predict_garch(Request(contexts, 5))
    single = baselines.predict_garch(Request(contexts[3:4], 5))
    np.testing.assert_allclose(batched[3], single[0], rtol=1e-6)
    np.testing.assert_array_equal(batched[:, INDEX_50, -1], contexts[:, -1])
