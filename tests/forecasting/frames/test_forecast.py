"""`predict_df`: each result equals that of `predict` on the equivalent arrays."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from exf_jax import UserError
from exf_jax.forecasting import PreprocessingWarning
from tests.tables.samples import CLOSE, DAYS, DIRTY_PRICES, LONG, make_walk

pytestmark = pytest.mark.slow

HORIZON = 5
BARS = pd.DataFrame(
    {
        "open": make_walk(40, 1),
        "high": CLOSE + 9,
        "low": CLOSE - 9,
        "close": CLOSE,
        "volume": make_walk(40, 2),
    },
    DAYS,
)
PAIR = pd.DataFrame({"A": CLOSE, "B": make_walk(40, 3)}, DAYS)


def assert_quantiles_equal(frame, expected):
    levels = frame.drop(columns=["id", "timestamp", "actual"], errors="ignore")
    actual = levels.to_numpy().reshape(-1, HORIZON, levels.shape[1]).transpose(0, 2, 1)
    np.testing.assert_allclose(actual, np.reshape(expected, actual.shape), rtol=1e-6, atol=1e-4)


def test_the_result_has_ids_dates_and_a_column_for_each_level(model):
    frame = model.predict_df(PAIR, HORIZON)
    assert list(frame.columns) == ["id", "timestamp", *map(str, model.quantiles)]
    assert frame["id"].tolist() == ["A"] * HORIZON + ["B"] * HORIZON
    assert frame["timestamp"].tolist() == 2 * list(pd.bdate_range("2024-03-14", periods=HORIZON))
    assert_quantiles_equal(frame, model.predict(PAIR, HORIZON))


def test_integer_ids_and_steps_stay_integers(model):
    frame = model.predict_df(pd.DataFrame({"unique_id": 7, "ds": range(40), "y": CLOSE}), HORIZON)
    assert frame[["id", "timestamp"]].to_numpy().tolist() == [[7, step] for step in range(40, 45)]


def test_group_uses_the_bars_and_returns_only_the_close(model):
    long = pd.concat({"X": BARS, "Y": BARS[::-1].set_axis(DAYS)}, names=["symbol", "date"])
    frame = model.predict_df(long, HORIZON, group=True)
    assert frame["id"].unique().tolist() == ["X", "Y"]
    assert_quantiles_equal(frame[:HORIZON], model.predict(BARS, HORIZON, group_ids=[0] * 5)[3])
    assert not np.allclose(frame["0.5"][:HORIZON], model.point(CLOSE, HORIZON))


def test_group_by_aligns_and_groups_series(model):
    parts = [("A", "bank", CLOSE), ("B", "bank", make_walk(38, 3)), ("C", "oil", make_walk(40, 4))]
    long = pd.concat(
        pd.DataFrame({"id": name, "sector": sector, "date": DAYS[: len(values)], "y": values})
        for name, sector, values in parts
    )
    aligned = [CLOSE, np.append(make_walk(38, 3), [np.nan] * 2), make_walk(40, 4)]
    frame = model.predict_df(long, HORIZON, group_by="sector")
    assert_quantiles_equal(frame, model.predict(aligned, HORIZON, group_ids=[0, 0, 1]))


def test_known_covariates_come_from_later_rows_or_a_second_table(model):
    days = pd.bdate_range(DAYS[0], periods=45, name="date")
    table = pd.DataFrame(
        {"sales": make_walk(45), "promo": make_walk(45, 1), "rain": make_walk(45, 2)}, days
    )
    future = np.full((3, HORIZON), np.nan)
    future[1] = table["promo"][40:]
    expected = model.predict(table[:40], HORIZON, [0, 0, 0], future)[0]
    names = {"past_covariates": "rain", "future_covariates": "promo"}

    blanked = table.assign(sales=table["sales"][:40])
    assert_quantiles_equal(model.predict_df(blanked, HORIZON, **names), expected)
    separate = model.predict_df(
        table[:40], HORIZON, past_covariates="rain", future=table[["promo"]][40:]
    )
    assert_quantiles_equal(separate, expected)
    assert_quantiles_equal(model.predict_df(table, HORIZON, origin=days[39], **names), expected)
    with pytest.raises(UserError, match="'promo' has no value from 2024-03-21"):
        model.predict_df(table, HORIZON, **names)
    with pytest.raises(UserError, match="both a past and a future"):
        model.predict_df(table, HORIZON, past_covariates="rain", future_covariates="rain")


def test_an_earlier_origin_adds_the_actual_values(model):
    holiday = PAIR.drop(pd.Timestamp("2024-03-11"))
    frame = model.predict_df(holiday, HORIZON, origin="2024-03-07", series="A")
    assert frame["timestamp"].dt.day.tolist() == [8, 12, 13, 14, 15]
    np.testing.assert_array_equal(frame["actual"], [*holiday["A"][-3:], np.nan, np.nan])
    assert_quantiles_equal(frame, model.predict(CLOSE[:36], HORIZON))


@pytest.mark.parametrize(("origin", "first"), [("2024-03-07", "03-08"), ("2024-02", "03-01")])
def test_an_origin_includes_its_whole_day_or_month(model, origin, first):
    closes = PAIR.set_axis((DAYS + pd.Timedelta(hours=16)).tz_localize("Asia/Tokyo"))
    frame = model.predict_df(closes, HORIZON, origin=origin)
    assert frame["timestamp"][0] == pd.Timestamp(f"2024-{first} 16:00", tz="Asia/Tokyo")


@pytest.mark.parametrize("origin", ["2023-12-29", "2024-06-03", "03/04/2024", "soon"])
def test_an_out_of_range_or_ambiguous_origin_is_rejected(model, origin):
    with pytest.raises(UserError, match=r"outside|YYYY-MM-DD"):
        model.predict_df(PAIR, HORIZON, origin=origin)


def test_a_rate_is_not_floored_and_the_report_says_so(model):
    falling = np.linspace(40, 0.01, 40) * np.tile([1, 0.01], 20)
    table = pd.DataFrame({"10Y yield": falling, "price": falling}, DAYS)
    frame = model.predict_df(table, HORIZON, columns="all", preprocess=False)
    unfloored = model.predict(falling, HORIZON, nonnegative=False, preprocess=False)
    assert unfloored.min() < 0
    assert_quantiles_equal(frame, [unfloored, np.maximum(unfloored, 0)])
    assert "none for 10Y yield (a rate); zero for the rest" in frame.attrs["report"]
    assert model.predict_df(table, HORIZON, nonnegative=False, preprocess=False)["0.01"].min() < 0


def test_a_series_that_ends_before_the_context_is_skipped(model):
    length = model.context_length + 20
    table = pd.DataFrame(
        {"active": pd.Series(make_walk(length)), "delisted": pd.Series(make_walk(10))}
    )
    with pytest.warns(UserWarning, match="'delisted' has fewer than two values in its last"):
        assert set(model.predict_df(table, HORIZON)["id"]) == {"active"}


def test_the_result_has_the_library_and_time_unit_of_the_input(model):
    frame = LONG.assign(date=LONG["date"].dt.as_unit("ms"))
    expected = model.predict_df(frame, HORIZON)
    assert expected["timestamp"].dt.unit == "ms"
    assert model.predict_df(pl.from_pandas(frame), HORIZON).equals(pl.from_pandas(expected))
    arrow = model.predict_df(pa.Table.from_pandas(frame), HORIZON)
    assert arrow["0.5"].to_pylist() == expected["0.5"].tolist()
    assert b"read 2 series" in arrow.schema.metadata[b"report"]


def test_nixtla_column_names_label_the_central_intervals(model):
    options = {"quantiles": [0.025, 0.1, 0.5, 0.9], "origin": "2024-03-07"}
    frame = model.predict_df(PAIR, HORIZON, column_names="nixtla", **options)
    assert list(frame) == ["unique_id", "ds", "Exf-lo-95", "Exf-lo-80", "Exf", "Exf-hi-80", "y"]
    np.testing.assert_array_equal(frame["Exf"], model.predict_df(PAIR, HORIZON, **options)["0.5"])
    with pytest.raises(UserError, match="column_names is 'darts'"):
        model.predict_df(PAIR, HORIZON, column_names="darts")


@pytest.mark.parametrize(
    ("name", "last_valid_price", "volatility", "reason"),
    [
        ("bad_tick.csv", 100, 0.015, r"at 2024-12-16 as missing.*bad tick"),
        ("collapsed_price.csv", 0.8853, 0.05, r"at 2024-01-22 \(a collapse"),
        ("one_price_100x.csv", 458.45, 0.011, r"at 2024-\d\d-\d\d"),
        ("split.csv", 100, 0.015, r"jump at 2024-12-\d\d by 0\.1"),
        ("steady_fall.csv", 0.1, 0.025, r"at 20\d\d-\d\d-\d\d \(a collapse"),
        ("truncated_download.csv", 108.96, 0.01, r"at 2024-06-17 as a bad tick.*last_value='keep'"),
        ("zero_last.csv", 99.7859, 0.015, r"1 zero at 2024-12-17"),
    ],
)
def test_dirty_prices_are_corrected_and_reported(
    bundled_model, name, last_valid_price, volatility, reason
):
    with pytest.warns(PreprocessingWarning, match=f"Close: .*{reason}"):
        frame = bundled_model.predict_df(DIRTY_PRICES / name, HORIZON)
    first = frame.iloc[0]
    assert first["0.5"] == pytest.approx(last_valid_price, rel=0.02)
    assert 0.7 < (first["0.9"] - first["0.1"]) / (2.563 * volatility * last_valid_price) < 2
    assert frame["0.01"].min() > 0
    assert "warning: Close: " in frame.attrs["report"]


@pytest.mark.filterwarnings("error")
def test_a_rate_and_a_request_without_preprocessing_are_not_corrected(model):
    frame = pd.DataFrame({"close": np.where(np.arange(40) == 30, 100, 1) * CLOSE}, DAYS)
    expected = model.predict(frame["close"], HORIZON, preprocess=False)
    assert_quantiles_equal(model.predict_df(frame, HORIZON, preprocess=False), expected)
    assert "warning" not in model.predict_df(frame, HORIZON, kind="rate").attrs["report"]


def test_a_correction_is_dated_within_a_history_longer_than_the_context(model):
    prices = pd.Series(
        make_walk(length := model.context_length + 50), pd.bdate_range("2015", periods=length)
    )
    prices.iloc[-20] *= 100
    with pytest.warns(PreprocessingWarning, match=f"target: .* at {prices.index[-20]:%F}"):
        model.predict_df(prices, HORIZON)


def test_grouped_bars_are_consistent_and_do_not_change_the_close(model):
    open_ = np.append(CLOSE[0], CLOSE[:-1])
    bars = BARS.assign(
        open=open_, high=np.maximum(open_, CLOSE) + 2, low=np.minimum(open_, CLOSE) - 2
    )
    frame = model.predict_df(bars, HORIZON, group=True, columns="all").drop(columns="timestamp")
    high, close, low = (frame.set_index("id").loc[n].to_numpy() for n in ("high", "close", "low"))
    assert (high >= close).all()
    assert (close >= low).all()
    np.testing.assert_allclose(close.T, model.predict(CLOSE, HORIZON), rtol=1e-6)
