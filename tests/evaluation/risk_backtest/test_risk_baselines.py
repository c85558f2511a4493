import numpy as np
import pandas as pd
import pytest
from arch import arch_model
from scipy import stats

from exf_jax.evaluation.risk_backtest import baselines


@pytest.fixture(scope="module")
def returns():
    variance, values = 1.0, []
    for shock in np.random.default_rng(0).standard_t(6, 1300) * np.sqrt(4 / 6):
        values.append(value := np.sqrt(variance) * shock)
        variance = 0.04 + (0.02 + 0.15 * (value < 0)) * value**2 + 0.86 * variance
    return 0.01 * np.array(values)


@pytest.mark.parametrize("length", [500, 300])
def test_historical_simulation_is_the_quantile_of_overlapping_returns(returns, length):
    padded = np.r_[np.full(511 - length, np.nan), returns[-length:]]
    actual = baselines.forecast_historical(padded[None], (1, 10), (0.99,))[0, :, 0, 0]
    totals = [pd.Series(returns[-length:]).rolling(horizon).sum().dropna() for horizon in (1, 10)]
    expected = [-np.quantile(np.expm1(total), 0.01, method="hazen") for total in totals]
    np.testing.assert_allclose(actual, expected)


def test_ewma_is_the_gaussian_with_the_variance_of_pandas(returns):
    actual = baselines.forecast_ewma(returns[None], (10,), (0.975,))[0, 0, 0]
    ratio = stats.lognorm(np.sqrt(10 * pd.Series(returns**2).ewm(alpha=0.06).mean().iloc[-1]))
    tail_mean = ratio.expect(lb=0.5, ub=ratio.ppf(0.025), conditional=True)
    np.testing.assert_allclose(actual, [1 - ratio.ppf(0.025), 1 - tail_mean], rtol=1e-6)


@pytest.mark.slow
def test_filtered_simulation_agrees_with_arch(returns):
    padded = np.r_[np.full(200, np.nan), returns]
    model, constant = baselines.fit_garch_models(np.stack([padded, 0 * padded]))
    assert constant is None
    fit = arch_model(100 * returns, mean="Zero", o=1, dist="t").fit(disp="off")
    shocks, rng = fit.std_resid - fit.std_resid.mean(), np.random.default_rng(0)
    forecast = fit.forecast(
        horizon=10,
        method="simulation",
        simulations=100_000,
        rng=lambda shape: rng.choice(shocks, shape),
    )
    variance = model.compute_next_variance(returns[None, -511:])[0] * (100 * model.scale) ** 2
    assert variance == pytest.approx(forecast.variance.iloc[0, 0], rel=0.01)
    losses = -np.expm1(forecast.simulations.values[0].cumsum(axis=1)[:, [0, 9]] / 100)
    worst = np.sort(losses, axis=0)[-2500:]
    actual = model.forecast(returns[None, -511:], (1, 10), (0.975,))[0, :, 0]
    np.testing.assert_allclose(actual, np.stack([worst[0], worst.mean(axis=0)], axis=1), rtol=0.05)
