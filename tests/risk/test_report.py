import numpy as np
import pandas as pd
import pytest
from scipy import stats

from exf_jax import UserError
from exf_jax.risk import compute_risk
from tests.risk.fixtures import LognormalModel, make_prices

pytestmark = pytest.mark.filterwarnings("error")
MEASURES = ["value_at_risk", "expected_shortfall", "volatility"]
WEIGHTS = {"AAA": 0.6, "BBB": 0.4}


def run_risk(prices, weights=None, **options):
    frame = compute_risk(prices, weights, **{"model": LognormalModel(), **options})
    return frame.set_index(["id", "horizon", "confidence"]).sort_index()


@pytest.fixture
def prices():
    return make_prices()


def test_asset_rows_match_the_lognormal_formulas(prices):
    frame = compute_risk(prices, model=LognormalModel())
    assert list(frame.columns) == ["id", "horizon", "confidence", *MEASURES]
    assert len(frame) == 3 * 2 * 2
    for row in frame.itertuples():
        deviation = np.log(prices[row.id]).diff().std(ddof=0) * np.sqrt(row.horizon)
        score = stats.norm.ppf(1 - row.confidence)
        tail_mean = (
            np.exp(deviation**2 / 2) * stats.norm.cdf(score - deviation) / stats.norm.cdf(score)
        )
        assert row.value_at_risk == pytest.approx(-np.expm1(score * deviation), rel=0.002)
        assert row.expected_shortfall == pytest.approx(1 - tail_mean, rel=0.005)
        assert row.volatility == pytest.approx(deviation, rel=0.005)


@pytest.mark.parametrize("weights", [(0.5, 0.3, 0.2), (1.0, -1.0, 0.0), (-2.0, 0.0, -1.0)])
def test_portfolio_matches_the_gaussian_formula(prices, weights):
    result = run_risk(prices, dict(zip(prices, weights, strict=True)))
    deviation = np.sqrt(weights @ np.log(prices).diff().cov().to_numpy() @ weights)
    for horizon in (1, 10):
        row = result.loc["portfolio", horizon, 0.99]
        assert row["volatility"] == pytest.approx(deviation * np.sqrt(horizon), rel=0.08)
        assert row["value_at_risk"] == pytest.approx(2.326 * row["volatility"], rel=0.06)
    contributions = result["shortfall_contribution"].drop("portfolio").groupby(level=[1, 2]).sum()
    np.testing.assert_allclose(contributions, result.loc["portfolio", "expected_shortfall"])


def test_weights_are_not_normalised_and_asset_order_is_irrelevant(prices):
    single = run_risk(prices, {"AAA": 2.0})[MEASURES]
    np.testing.assert_allclose(single.loc["portfolio"], 2 * single.loc["AAA"])
    reordered = run_risk(prices[["BBB", "AAA"]], WEIGHTS).loc["portfolio"]
    pd.testing.assert_frame_equal(reordered, run_risk(prices, WEIGHTS).loc["portfolio"])


def test_a_hedge_has_a_negative_contribution_and_cash_has_no_risk(prices):
    prices["TWIN"], prices["MMF"] = 2 * prices["AAA"], 1.0
    result = run_risk(prices, {"AAA": 1, "TWIN": -0.5, "MMF": 0.5})
    assert (result.loc["TWIN", "shortfall_contribution"] < 0).all()
    assert (result.loc["MMF", MEASURES] == 0).all(axis=None)
    np.testing.assert_allclose(
        result.loc["portfolio", MEASURES], result.loc["AAA", MEASURES] / 2, 0.01
    )


def test_holdings_are_valued_at_the_last_prices(prices):
    holdings = {"AAA": 30, "BBB": -10}
    values = pd.Series(holdings) * prices.iloc[-1][list(holdings)]
    for portfolio_value in (None, 10_000):
        actual = run_risk(prices, holdings=holdings, portfolio_value=portfolio_value)
        pd.testing.assert_frame_equal(
            actual, run_risk(prices, values / (portfolio_value or values.sum()))
        )
    with pytest.raises(UserError, match=r"net value of .* --portfolio-value"):
        run_risk(prices, holdings={"AAA": 1, "BBB": -10})


def test_stop_loss_probability_counts_every_step(prices):
    result = run_risk(prices, {"AAA": -1.0}, stop_loss=0.03, confidence=0.99)
    deviation = np.log(prices["AAA"]).diff().std()
    walks = np.expm1(deviation * np.random.default_rng(0).normal(size=(50_000, 10)).cumsum(axis=1))
    for name, losses in (("AAA", -walks), ("portfolio", walks)):
        expected = [(losses[:, :horizon].max(axis=1) >= 0.03).mean() for horizon in (1, 10)]
        np.testing.assert_allclose(result.loc[name, "stop_loss_probability"], expected, atol=0.01)


def test_a_split_is_corrected_and_reported_with_its_date(prices):
    expected = run_risk(prices, WEIGHTS)
    prices.iloc[:-5, 0] *= 10
    with pytest.warns(UserWarning, match="'AAA': multiplied .* 2024-06-24"):
        actual = run_risk(prices, WEIGHTS)
    np.testing.assert_allclose(actual[MEASURES], expected[MEASURES], rtol=0.02)
    uncorrected = run_risk(prices, WEIGHTS, preprocess=False)
    assert (uncorrected.loc["AAA", "volatility"] > 5 * expected.loc["AAA", "volatility"]).all()


def test_weekend_prices_are_sampled_on_business_days(prices):
    daily = prices["BBB"].asfreq("D").interpolate()
    table = pd.concat({"AAA": prices["AAA"], "BBB": daily}, names=["id"]).rename("close")
    actual = compute_risk(table.reset_index(), WEIGHTS, model=LognormalModel())
    assert "BBB are taken at the trading times of AAA" in actual.attrs["report"]
    expected = compute_risk(prices[["AAA", "BBB"]], WEIGHTS, model=LognormalModel())
    pd.testing.assert_frame_equal(actual, expected)


def test_a_holiday_at_the_end_is_reported(prices):
    prices.iloc[-2:, 1] = np.nan
    with pytest.warns(UserWarning, match=r"no price at 2024-06-28 for BBB \(2024-06-26\)"):
        run_risk(prices, WEIGHTS)


def test_a_last_price_of_zero_is_reported_and_is_no_loss(prices):
    expected = run_risk(prices[["AAA"]][:-1])
    prices.iloc[-1] = 0
    with pytest.warns(UserWarning, match=r"zero or less as missing: AAA \(2024-06-28\)"):
        pd.testing.assert_frame_equal(run_risk(prices[["AAA"]]), expected)


FLAWS = {
    "has a stale price: its last is of 2024-06-14": lambda x: x.iloc[:-10],
    "has not changed in the 10 steps since 2024-06-14": lambda x: (
        x.iloc[:-10].reindex(x.index).ffill()
    ),
    "has too little history: 9 recent returns": lambda x: x.iloc[-10:],
    "of zero or less, so it is a return": lambda x: x.pct_change(),
}


@pytest.mark.parametrize("message", FLAWS)
def test_an_unusable_series_is_refused_if_held_and_otherwise_reported(prices, message):
    prices["BBB"] = FLAWS[message](prices["BBB"])
    with pytest.raises(UserError, match=f"'BBB' .*{message}"):
        run_risk(prices, WEIGHTS)
    with pytest.warns(UserWarning, match=f"left out: 'BBB' .*{message}"):
        assert set(run_risk(prices).index.unique("id")) == {"AAA", "CCC"}


def test_a_rate_is_refused_until_it_is_declared_a_price(prices):
    rates = prices[["AAA"]].set_axis(["10Y yield"], axis=1) / 25
    with pytest.raises(UserError, match="'10Y yield' is a rate, not a price"):
        run_risk(rates)
    assert len(run_risk(rates, kind="price")) == 4


def test_bars_with_sessions_are_refused_until_they_are_resampled(prices):
    bars = pd.concat([prices.shift(hour, freq="h") for hour in range(10, 16)]).sort_index()
    with pytest.raises(UserError, match="no overnight gap: pass --frequency business"):
        run_risk(bars)
    pd.testing.assert_frame_equal(run_risk(bars, frequency="business"), run_risk(prices))


def test_too_little_shared_history_names_the_pair(prices):
    prices.iloc[:-100, 0] = prices.iloc[-100:-30, 1] = np.nan
    with pytest.raises(
        UserError, match=r"'(AAA|BBB)' and '(AAA|BBB)' have too little shared history: 29"
    ):
        run_risk(prices, WEIGHTS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"AAB": 1}}, "no series is named 'AAB': did you mean"),
        ({"weights": {"AAA": 0.5, "Cash": 0.5}}, "Cash has no risk"),
        ({"weights": {"AAA": np.nan}}, "the weight of 'AAA' is nan"),
        ({"weights": {}}, "no position has a nonzero weight"),
        ({"weights": [0.5, 0.5]}, "have no ids"),
        ({"weights": WEIGHTS, "holdings": WEIGHTS}, "pass only one"),
        ({"horizons": [0]}, r"horizons is \[0\]"),
        ({"confidence": 99}, "confidence is 99"),
        ({"path_count": 50}, "use at least 100"),
        ({"stop_loss": 5}, "stop_loss is 5"),
        ({"portfolio_value": 5}, "without positions"),
    ],
)
def test_invalid_arguments_are_refused(prices, options, message):
    with pytest.raises(UserError, match=message):
        run_risk(prices, **options)
