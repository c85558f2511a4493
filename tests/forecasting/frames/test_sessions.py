import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax.forecasting.frames.sessions import fit_session_scaling, predict_with_sessions
from exf_jax.tables import load_table


def simulate_bars(series_count, session_count, minutes, gap_ratio, seed=0):
    """Returns prices with U-shaped volatility, whose opens move `gap_ratio` times as much."""
    days = pd.bdate_range("2024-01-02", periods=session_count)
    offsets = pd.timedelta_range("09:30:00", "15:59:00", freq=f"{minutes}min")
    scales = 0.7 + np.linspace(-1, 1, len(offsets)) ** 2
    scales[0] = gap_ratio
    noise = np.random.default_rng(seed).standard_t(5, (len(days) * len(offsets), series_count))
    moves = 0.001 * noise * np.tile(scales, len(days))[:, None]
    times = pd.DatetimeIndex([day + offset for day in days for offset in offsets])
    return pd.DataFrame(100 * np.exp(moves.cumsum(axis=0)), times).add_prefix("S")


@pytest.mark.slow
@pytest.mark.parametrize(("minutes", "session_count", "gap_ratio"), [(5, 8, 9), (60, 90, 3)])
def test_the_80_percent_band_covers_opens_and_other_bars(
    bundled_model, minutes, session_count, gap_ratio
):
    prices = simulate_bars(256, session_count, minutes, gap_ratio)
    bar_count = len(prices) // session_count
    # The first step is an open, the bar after an open, and a midday bar.
    for remaining in (bar_count, bar_count - 1, bar_count // 2):
        frame = bundled_model.predict_df(
            prices, 2, origin=prices.index[-remaining - 1], quantiles=[0.1, 0.9]
        )
        coverage = (
            frame["actual"].between(frame["0.1"], frame["0.9"]).groupby(frame["timestamp"]).mean()
        )
        assert coverage.between(0.7, 0.9).all(), coverage
    assert "256 series: the band follows the overnight gap" in frame.attrs["report"]


@pytest.mark.slow
def test_the_array_function_matches_predict_df(model):
    prices = simulate_bars(3, 12, 30, 5)
    timeline = load_table(prices).series[0].timeline
    positions = np.tile(timeline.get_session_positions(timeline.timestamps), (3, 1))
    quantiles = predict_with_sessions(
        lambda contexts: model.predict(contexts, 15),
        prices[:-15].to_numpy().T,
        positions,
        model.quantiles,
    )
    frame = model.predict_df(prices[:-15], 15)
    np.testing.assert_allclose(
        quantiles.transpose(0, 2, 1).reshape(45, -1), frame.iloc[:, 2:], rtol=1e-6
    )


@pytest.mark.slow
def test_a_split_between_sessions_is_still_corrected(model):
    prices = simulate_bars(1, 12, 30, 5)
    unadjusted = prices.mul(np.where(prices.index < "2024-01-16", 10, 1), axis=0)
    with pytest.warns(UserWarning, match="jump at 2024-01-16T09:30"):
        frame = model.predict_df(unadjusted, 5)
    np.testing.assert_allclose(frame["0.9"], model.predict_df(prices, 5)["0.9"], rtol=0.02)


def test_a_daily_profile_without_a_random_walk_is_not_rescaled():
    positions = np.tile(np.arange(13), 21)
    load = 50 + 10 * np.sin(positions[:260] / 4) + np.random.default_rng(0).normal(size=260)
    assert fit_session_scaling(load, positions) is None


@given(st.integers(0, 1000), st.sampled_from([-100, 0]), st.integers(1, 5))
def test_normalization_keeps_the_last_value_and_the_gaps(seed, shift, trailing_count):
    values = simulate_bars(1, 3, 30, 5, seed)["S0"].to_numpy() + shift
    values[[3, 4, 13, *range(-trailing_count, 0)]] = np.nan
    scaling = fit_session_scaling(values, np.tile(np.arange(13), 4))
    normalized = scaling.normalize_context(values)
    np.testing.assert_array_equal(np.isnan(normalized), np.isnan(values))
    assert normalized[-trailing_count - 1] == values[-trailing_count - 1]
    assert (scaling.spread_factors > 0).all()


@pytest.mark.slow
def test_grouped_intraday_bars_stay_consistent(model):
    close = simulate_bars(1, 12, 30, 5)["S0"]
    open_ = close.shift().bfill()
    bars = pd.DataFrame({"open": open_, "close": close})
    bars = bars.assign(high=bars.max(axis=1) + 0.05, low=bars.min(axis=1) - 0.05)
    frame = model.predict_df(bars, 5, group=True, columns="all").drop(columns="timestamp")
    high, close, low = (
        frame.set_index("id").loc[name].to_numpy() for name in ("high", "close", "low")
    )
    assert (high >= close - 1e-9).all()
    assert (close >= low - 1e-9).all()
