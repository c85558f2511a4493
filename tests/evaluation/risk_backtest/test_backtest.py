import numpy as np
import pandas as pd
import pytest

from exf_jax import UserError
from exf_jax.evaluation.risk_backtest import backtest_risk
from exf_jax.risk import compute_risk
from tests.risk.fixtures import LognormalModel, make_prices

pytestmark = pytest.mark.slow
WEIGHTS = {"AAA": 0.8, "BBB": -0.3}


@pytest.fixture(scope="module")
def prices():
    return make_prices(330)


@pytest.fixture(scope="module")
def backtest(prices):
    return backtest_risk(prices, WEIGHTS, model=LognormalModel())


def test_the_replay_equals_compute_risk_at_the_origin(prices, backtest):
    assert list(backtest.times) == list(prices.index[250:-1])
    frame = backtest.to_forecast_frame()
    actual = frame[(frame["method"] == "exf") & (frame["origin"] == prices.index[300])]
    expected = compute_risk(prices[list(WEIGHTS)][:301], WEIGHTS, model=LognormalModel())
    columns = ["value_at_risk", "expected_shortfall"]
    np.testing.assert_allclose(actual[columns][:4], expected[columns][:4], rtol=0.06)
    np.testing.assert_allclose(actual[columns][4:], expected[columns][4:], rtol=1e-9)
    loss = (1 - prices.iloc[310] / prices.iloc[300]).mul(pd.Series(WEIGHTS)).sum()
    assert actual["loss"].iloc[3] == pytest.approx(loss)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("model", [LognormalModel(), None], ids=["lognormal", "bundled"])
def test_no_price_after_an_origin_changes_its_forecast(prices, model):
    # Volatility clusters, so that GARCH responds to each return.
    volatility = np.exp(np.sin(np.arange(len(prices)) / 15))
    first = 100 * np.exp(np.log(prices).diff().fillna(0).mul(volatility, axis=0).cumsum())
    # The last price before the change is a bad tick in one future, and a split in the other.
    first.iloc[300, 0] /= 2
    second = first.copy()
    second.iloc[301:] = make_prices(29, seed=1).to_numpy() / 100 * first.iloc[300].to_numpy()
    replays = [backtest_risk(frame, WEIGHTS, model=model).replay for frame in (first, second)]
    is_before = replays[0].origins <= 300
    actual, expected = (replay.forecasts[:, :, is_before] for replay in replays)
    np.testing.assert_array_equal(actual[:-1], expected[:-1])
    # The last method, GJR-GARCH, shares a lattice among origins. Its size can change the last bit.
    np.testing.assert_allclose(actual[-1], expected[-1], rtol=1e-12)
    assert np.isfinite(replays[0].forecasts).all()
    assert (
        (replays[0].forecasts != replays[1].forecasts)[:, :, ~is_before]
        .any(axis=(1, 2, 3, 4, 5))
        .all()
    )


def test_the_summary_counts_the_replay(backtest):
    frame = backtest.to_forecast_frame().dropna()
    keys = ["id", "horizon", "confidence", "method"]
    expected = (frame["loss"] > frame["value_at_risk"]).groupby([frame[key] for key in keys]).sum()
    summary = backtest.summary.set_index(keys).sort_index()
    assert summary["breach_count"].drop("all assets").to_dict() == expected.to_dict()
    row = summary.loc["portfolio", 10, 0.99, "exf"]
    assert (row["origin_count"], row["test_count"], row["score_difference"]) == (70, 7, 0)
    assert summary.loc[("all assets", 1, 0.99, "ewma"), "origin_count"] == 2 * 79


def test_the_verdict_says_when_the_model_loses_and_accepts_the_truth():
    prices = make_prices(1300)[["AAA"]]
    options = {"horizons": 1, "confidence": 0.975}
    (narrow,) = backtest_risk(prices, model=LognormalModel(0.5), **options).verdict
    for phrase in ("understates the risk", "light is red", "understates expected shortfall"):
        assert phrase in narrow
    assert "exf loses to historical simulation and EWMA and GJR-GARCH." in narrow
    (correct,) = backtest_risk(prices, model=LognormalModel(), **options).verdict
    assert "does not reject" in correct
    assert "loses" not in correct
    assert "understates" not in correct


def test_a_split_is_not_a_loss_and_unscored_series_are_reported(prices):
    flawed = prices.assign(MMF=1.0)
    flawed.iloc[:290, 0] *= 10
    flawed.iloc[:200, 1] = np.nan
    with pytest.warns(UserWarning) as records:
        result = backtest_risk(flawed, model=LognormalModel())
    assert np.nanmax(result.replay.losses) < 0.2
    text = "\n".join(str(record.message) for record in records)
    assert "'AAA': multiplied" in text
    assert "not backtested, for a constant price or too little history: BBB, MMF" in text


def test_a_short_history_is_refused(prices):
    with pytest.raises(UserError, match="'AAA' has 200 prices, and 281 are needed"):
        backtest_risk(prices[-200:], WEIGHTS)


def test_a_fine_tuned_model_is_scored_only_after_its_training_data(prices):
    result = backtest_risk(prices, model=LognormalModel(trained_until="2024-04-30"))
    assert result.times[0] == pd.Timestamp("2024-04-30")
    with pytest.raises(UserError, match="up to 2024-06-27, which leaves 1 origins"):
        backtest_risk(prices, model=LognormalModel(trained_until="2024-06-27"))
