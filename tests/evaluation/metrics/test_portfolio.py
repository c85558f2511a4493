import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax.evaluation.metrics.portfolio import (
    Backtest,
    compute_performance,
    compute_top_weights,
    run_backtest,
)


def compute_metrics(result, steps_per_year, order=None):
    order = np.arange(result.returns.shape[1]) if order is None else order
    return {
        name: values[0]
        for name, values in compute_performance(result, steps_per_year, np.array([order])).items()
    }


def test_holding_count_rounds_up_and_skips_assets_with_no_prediction():
    predicted = np.array([[1, 6, np.nan, 3, 2, 5, 4]])
    np.testing.assert_array_equal(compute_top_weights(predicted, 20), [[0, 0.5, 0, 0, 0, 0.5, 0]])
    np.testing.assert_array_equal(compute_top_weights(predicted, 10), [[0, 1, 0, 0, 0, 0, 0]])
    assert np.count_nonzero(compute_top_weights(np.arange(30.0)[None], 10)) == 3


def test_tied_assets_divide_the_remaining_weight():
    predicted = np.array([[9, 5, 5, 1, 1, 1.0], [0, 0, 0, 0, 0, 0]])
    expected = [[0.5, 0.25, 0.25, 0, 0, 0], [1 / 6] * 6]
    np.testing.assert_allclose(compute_top_weights(predicted, 20), expected)


def test_each_metric_matches_a_worked_example():
    # A is held for two steps, then B: the portfolio value is 1, 1.1, 0.99, 1.188, 1.188.
    prices = np.array([[100, 50], [110, 1], [99, 10], [1, 12], [1, 12.0]])
    result = run_backtest(prices, np.eye(2), rebalance_interval=1, cost=0)
    np.testing.assert_allclose(result.returns.ravel(), [0.1, -0.1, 0.2, 0], atol=1e-12)
    volatility = np.sqrt((0.05**2 + 0.15**2 + 0.15**2 + 0.05**2) / 3 * 2)
    annual = np.sqrt(1.188) - 1
    assert compute_metrics(result, steps_per_year=2) == pytest.approx(
        {
            "return": annual,
            "volatility": volatility,
            "sharpe": annual / volatility,
            "max_drawdown": -0.1,
            "turnover": 0.5,
        }
    )


def test_costs_are_paid_on_every_purchase_and_sale():
    result = run_backtest(np.ones((3, 2)), np.eye(2), rebalance_interval=1, cost=0.001)
    np.testing.assert_allclose(result.returns.ravel(), [-0.001, -0.002])


def test_an_asset_that_stops_trading_is_held_at_its_last_price():
    prices = np.array([[10, 10], [5, 10], [np.nan, 20]])
    result = run_backtest(prices, np.array([[0.5, 0.5]]), rebalance_interval=1, cost=0)
    np.testing.assert_allclose(np.cumprod(1 + result.returns.ravel()), [0.75, 1.25])


def test_portfolio_holds_cash_without_predictions():
    weights = compute_top_weights(np.full((1, 2), np.nan), 10)
    assert not run_backtest(np.array([[np.nan, 1], [2, 3.0]]), weights, 1, 0.01).returns.any()


@given(st.integers(1, 3), st.integers(1, 4), st.integers(0, 99))
def test_every_offset_equals_a_simulation_of_share_counts(stride, rebalance_interval, seed):
    rng, origin_count, cost = np.random.default_rng(seed), 9, 0.002
    prices = np.exp(rng.normal(0, 0.1, (origin_count * stride + 1, 7)).cumsum(axis=0))
    weights = compute_top_weights(rng.normal(size=(origin_count, 7)), 20)
    result = run_backtest(prices, weights, rebalance_interval, cost)
    for offset in range(rebalance_interval):
        shares, values = np.zeros(7), [1.0]
        for time in range(offset * stride, origin_count * stride):
            if (time - offset * stride) % (rebalance_interval * stride) == 0:
                target = weights[time // stride]
                traded = np.abs(target - shares * prices[time] / values[-1]).sum()
                shares = target * values[-1] * (1 - cost * traded) / prices[time]
            values.append(shares @ prices[time + 1])
        returns = result.returns[offset].ravel()[offset * stride :]
        np.testing.assert_allclose(np.cumprod(1 + returns), values[1:])


@pytest.mark.slow
@given(st.integers(0, 99))
def test_drawdown_and_volatility_equal_skfolio_in_any_order_of_origins(seed):
    measures = pytest.importorskip("skfolio.measures")
    rng = np.random.default_rng(seed)
    returns, order = rng.normal(0, 0.05, (1, 8, 5)), rng.integers(8, size=8)
    actual = compute_metrics(Backtest(returns, np.zeros((1, 8))), 52, order)
    path = returns[0, order].ravel()
    drawdowns = measures.get_drawdowns(np.r_[0, path], compounded=True)
    assert actual["max_drawdown"] == pytest.approx(-measures.max_drawdown(drawdowns))
    assert actual["volatility"] == pytest.approx(measures.standard_deviation(path) * np.sqrt(52))
