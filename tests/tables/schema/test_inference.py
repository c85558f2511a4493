# ruff: noqa: E501 (one case per line)

import io

import numpy as np
import pandas as pd
import pytest

from exf_jax import UserError
from exf_jax.tables import load_table
from tests.tables.samples import (
    CLOSE,
    DAYS,
    LONG,
    WIDE,
    get_values_by_id,
    load_series,
    load_text,
    make_csv,
    make_walk,
)


def test_tickers_that_are_also_words_stay_series():
    names = ["T", "Y", "LOW", "KEY", "DAY", "NAV", "AAPL", "MSFT"]
    frame = pd.DataFrame({name: make_walk(40, seed) for seed, name in enumerate(names)}, DAYS)
    assert list(get_values_by_id(load_text(frame.to_csv()))) == names


def test_stock_codes_are_ids_or_headers_and_never_years():
    assert list(
        get_values_by_id(
            load_text(WIDE.set_axis([1925, 2002], axis=1).assign(**{"2181": 5.5}).to_csv())
        )
    ) == ["1925", "2002", "2181"]
    codes = LONG.rename(columns={"id": "コード", "target": "終値"}).replace(
        {"A": "0700", "B": "7203"}
    )
    assert list(get_values_by_id(load_text(codes.to_csv(index=False)))) == ["0700", "7203"]


def test_the_id_is_the_minimal_set_of_columns():
    frame = pd.concat([LONG.assign(unit=unit, source="x") for unit in ("EUR", "USD")])
    assert list(get_values_by_id(load_table(frame))) == ["A/EUR", "B/EUR", "A/USD", "B/USD"]


def test_a_comment_on_a_duplicate_date_is_not_an_id():
    rows = [f"{day:%F},{price},ok" for day, price in zip(DAYS, CLOSE, strict=True)]
    with pytest.raises(UserError, match="2024-01-18 is duplicated"):
        load_text("\n".join(["date,close,remark", *rows, "2024-01-18,1.5,revised"]))


def test_each_choice_can_be_overridden():
    frame = LONG.assign(open=LONG["target"] + 1, settled=LONG["date"] + pd.Timedelta(days=7))
    table = load_table(frame, columns=["Open", "target"], time_column="settled", series="B")
    assert list(get_values_by_id(table)) == ["B/open", "B/target"]
    assert table.series[0].times[0] == pd.Timestamp("2024-01-25")
    assert load_table(frame, kind="B=rate").series[1].kind == "rate"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "price") for name in ("Close", "Exchange rate", "Gold price", "收盘价")),
        *(
            (name, "rate")
            for name in ("DGS10", "10 Yr", "UST_3M", "Euribor 3M", "金利", "Zinssatz")
        ),
        *((name, "spread") for name in ("High Yield Spread", "T10Y2Y", "利差")),
        *((name, "return") for name in ("log_return", "Change %", "涨跌幅", "등락률")),
        *(
            (name, "level")
            for name in (
                "AAPL",
                "Corporate profits",
                "Total return index",
                "3M",
                "Thai rice 5%",
                "Growth",
            )
        ),
    ],
)
def test_the_column_name_determines_the_kind(name, kind):
    series = load_series(make_csv(DAYS.date, f"date,{name}"))
    assert series.kind == kind


def load_columns(columns, **options):
    return load_text(pd.DataFrame(columns, DAYS.rename("Date")).to_csv(), **options)


STEP_FUNCTION = np.repeat([1500.0, 1600.0], 20)
OTHER, THIRD = make_walk(40, 1), make_walk(40, 2, 300)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Target": STEP_FUNCTION, "Price": CLOSE}, ["Price"]),
        ({"price": CLOSE, "target": STEP_FUNCTION}, ["price"]),
        ({"close": CLOSE, "target": OTHER}, ["close"]),
        ({"target": CLOSE, "price": OTHER}, ["target"]),
        ({"y": CLOSE, "temperature": OTHER}, ["y"]),
        ({"Actual": CLOSE, "Target": STEP_FUNCTION}, ["Actual", "Target"]),
        ({"X": CLOSE, "Y": OTHER, "Z": THIRD}, ["X", "Y", "Z"]),
        ({"Value": CLOSE * 1000, "Benchmark": OTHER}, ["Value", "Benchmark"]),
        ({"Gold": CLOSE, "Date Fraction": 2024 + np.arange(40) / 261}, ["Gold"]),
        ({"growth": THIRD, "value": CLOSE}, ["growth", "value"]),
        ({"Value": CLOSE, "Change": np.diff(CLOSE, prepend=CLOSE[0]), "Base": 100}, ["Value"]),
        ({"Consolidated": CLOSE.round() * 100, "Raisin": OTHER.round()}, ["Consolidated", "Raisin"]),
    ],
)  # fmt: skip
def test_a_generic_name_does_not_hide_other_series(columns, expected):
    assert list(get_values_by_id(load_columns(columns))) == expected


def test_target_is_preferred_in_the_schema_of_forecasting_libraries():
    frame = LONG.rename(columns={"date": "timestamp"}).assign(close=1.5)
    assert {series.column for series in load_table(frame).series} == {"target"}


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d.%m.%Y", "%Y%m%d"])
@pytest.mark.parametrize("names", [("Maturity", "Quoted"), ("Fälligkeit", "Datum"), ("Lejárat", "Nap"), ("Redemption Date", "Business Day")])  # fmt: skip
def test_the_quote_date_is_the_time_and_the_maturity_is_the_id(names, date_format):
    if date_format == "%Y%m%d" and names[1] != "Datum":
        names = names[0].replace("Lejárat", "Expiry"), "Date"
    maturities = pd.date_range("2026-01-15", periods=50, freq="183D").strftime(date_format)
    rows = [
        f"{m},{d:{date_format}},{c}" for d, c in zip(DAYS, CLOSE, strict=True) for m in maturities
    ]
    table = load_text("\n".join([",".join([*names, "Yield"]), *rows]))
    assert get_values_by_id(table) == dict.fromkeys(maturities, CLOSE.tolist())


def test_identifiers_are_not_series():
    codes = {"A": "03783310", "B": "59491E10"}
    frame = LONG.rename(columns={"target": "Yield"}).assign(
        NCUSIP=LONG["id"].map(codes),
        sector_id=LONG["id"].map({"A": 10, "B": 45}),
        Valor=LONG["id"].map({"A": 12, "B": 13}),
    )
    assert list(get_values_by_id(load_text(frame.to_csv(index=False)))) == ["A", "B"]


OPEN = np.roll(CLOSE, 1)
BAR_COLUMNS = [OPEN, np.maximum(OPEN, CLOSE) + 1, np.minimum(OPEN, CLOSE) - 1, CLOSE, THIRD]
SECONDS = DAYS.as_unit("s").asi8
UNNAMED_TIME_COLUMNS = {
    "milliseconds": [SECONDS * 1000],
    "seconds": [SECONDS],
    "counter and seconds": [np.arange(40), SECONDS],
    "start and end": [SECONDS * 1000, SECONDS * 1000 + 86_399_999],
    "year, month, day": [DAYS.year, DAYS.month, DAYS.day],
    "day, month, year": [DAYS.day, DAYS.month, DAYS.year],
    "year to minute": [DAYS.year, DAYS.month, DAYS.day, [16] * 40, [30] * 40],
    "date and clock": [DAYS.strftime("%Y%m%d"), ["093000"] * 40],
    "ticker and date": [["SYN"] * 40, DAYS.strftime("%Y%m%d")],
}
UNNAMED_WRITERS = {
    "no header": lambda frame: io.StringIO(frame.to_csv(header=False, index=False)),
    "positions": lambda frame: io.StringIO(frame.to_csv(index=False)),
    "positions and index": lambda frame: io.StringIO(frame.to_csv()),
    "generated names": lambda frame: io.StringIO(frame.add_prefix("V").to_csv(index=False)),
    "positions from 1": lambda frame: io.StringIO(
        frame.rename(columns=lambda n: n + 1).to_csv(index=False)
    ),
    "frame": lambda frame: frame,
}


@pytest.mark.parametrize("writer", UNNAMED_WRITERS)
@pytest.mark.parametrize("time_columns", UNNAMED_TIME_COLUMNS)
def test_unnamed_bars_give_the_time_and_the_close(time_columns, writer):
    frame = pd.DataFrame(dict(enumerate(UNNAMED_TIME_COLUMNS[time_columns] + BAR_COLUMNS)))
    (series,) = load_table(UNNAMED_WRITERS[writer](frame)).series
    assert series.values.tolist() == CLOSE.tolist()
    assert series.times.date.tolist() == DAYS.date.tolist()


def test_unnamed_round_prices_are_not_a_time_of_day():
    text = "\n".join(f"{day:%F},{71_000 + 100 * row}" for row, day in enumerate(DAYS))
    assert load_series(text).values[-1] == 74_900


def test_four_unnamed_series_are_not_bars():
    frame = pd.DataFrame({0: CLOSE * 3, 1: OTHER, 2: OTHER[::-1], 3: THIRD})
    assert list(get_values_by_id(load_table(frame))) == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("rows", "year"),
    [([20], "2042"), ([20], "2025"), ([20], "2023"), ([39], "2025"), ([39], "2023"), ([0], "2004"), ([38, 39], "2204")],
)  # fmt: skip
@pytest.mark.parametrize("step", [1, -1])
def test_a_mistyped_year_is_rejected_unless_the_option_resolves_it(rows, year, step):
    dates = [year + f"{d:-%m-%d}" if row in rows else f"{d:%F}" for row, d in enumerate(DAYS)]
    text = make_csv(dates[::step])
    with pytest.raises(UserError, match=rf"line \d+: '{year}-.*--outlying-dates"):
        load_text(text)
    assert load_series(text, outlying_dates="drop").times.tolist() == DAYS.delete(rows).tolist()
    assert np.isfinite(load_series(text, outlying_dates="keep").values).sum() == 40


def test_a_mistyped_month_does_not_become_the_origin():
    with pytest.raises(UserError, match="line 22: '2024-12-15'"):
        load_text(make_csv(DAYS.date).replace("2024-02-15", "2024-12-15"))


def test_upper_case_fields_of_a_long_table_are_not_tickers():
    frame = LONG.rename(columns={"target": "PRC"}).assign(SHROUT=np.arange(80) + 0.5, RET=0.01)
    assert {series.column for series in load_table(frame).series} == {"PRC"}
