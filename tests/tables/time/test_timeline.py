# ruff: noqa: E501 (one case per line)

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax import UserError, read_table
from exf_jax.tables import load_table
from tests.tables.samples import (
    DAYS,
    format_next_times,
    load_series,
    load_text,
    make_csv,
    make_walk,
)


def load_series_at(times, **options):
    (series,) = load_table(pd.Series(make_walk(len(times)), times), **options).series
    return series


def make_bar_times(days, first, last, step, zone=None):
    times = [pd.date_range(f"{day:%F} {first}", f"{day:%F} {last}", freq=step) for day in days]
    return times[0].append(times[1:]).tz_localize(zone)


@pytest.mark.parametrize(
    ("labels", "first"),
    [
        *((labels, "2023-10-01") for labels in (
            "2023Q4|2024Q1", "2023-Q4|2024-Q1", "Q4 2023|Q1 2024", "4Q23|1Q24", "2023-T4|2024-T1",
            "2023年第四季度|2024年第一季度", "2023 4/4분기|2024 1/4분기", "4. Quartal 2023|1. Quartal 2024",
            "2023M10|2023M11", "2023-10|2023-11", "10/2023|11/2023", "202310|202311", "Oct-23|Nov-23",
            "Okt 2023|Dez 2023", "2023年10月|2023年11月", "2023.1|2023.11|2023.12", "2023.75|2024|2024.25",
        )),
        ("2023-H2|2024-H1", "2023-07-01"),
        ("FY2023|FY2024", "2023-01-01"),
        ("2010-11|2011-12", "2010-01-01"),
        ("2023*|2024 (p)", "2023-01-01"),
        ("2024-W01|2024-W02", "2024-01-01"),
        ("1/18/2024 4:00:00 PM|1/19/2024 12:00:00 AM", "2024-01-18 16:00"),
        ("2024/1/18 下午3:00|2024/1/19 下午3:00", "2024-01-18 15:00"),
        ("202401180930|202401180931", "2024-01-18 09:30"),
        ("45309.5|45310.5", "2024-01-18 12:00"),
        ("1705536000|1705622400", "2024-01-18 00:00Z"),
        ("1705536000000|1705622400000000", "2024-01-18 00:00Z"),
        ("1705536000000000000|1705622400000000000", "2024-01-18 00:00Z"),
        ("20240118 09:30:00 US/Eastern|20240118 09:31:00 US/Eastern", "2024-01-18 14:30Z"),
        ("18.01.2024 09:15:00.000 GMT+0530|18.01.2024 09:16:00.000 GMT+0530", "2024-01-18 03:45Z"),
    ],
)  # fmt: skip
def test_a_period_parses_to_its_start(labels, first):
    times = load_series(make_csv(labels.split("|"))).times
    assert times[0] == pd.Timestamp(first)
    assert times[-1] - times[0] < pd.Timedelta(days=367)


def test_a_date_and_a_time_of_day_in_two_columns_are_joined():
    series = load_series("<DATE>,<TIME>,<CLOSE>\n20240118,93000,1.5\n20240118,100000,2.5")
    assert series.times.strftime("%F %R").tolist() == ["2024-01-18 09:30", "2024-01-18 10:00"]


def test_years_of_month_starts_are_not_twelve_days_of_each_january():
    months = pd.date_range("2020-01-01", periods=30, freq="MS")
    for pattern in ("%d/%m/%Y", "%m/%d/%Y"):
        assert load_series(make_csv(months.strftime(pattern))).times.tolist() == months.tolist()


def test_date_format_parses_an_unknown_format():
    assert (
        load_series(make_csv(DAYS.strftime("%d%m%Y")), date_format="%d%m%Y").times.tolist()
        == DAYS.tolist()
    )


SUNDAY_TO_THURSDAY = pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu")
SIX_DAYS = pd.offsets.CustomBusinessDay(weekmask="Mon Tue Wed Thu Fri Sat")
FREQUENCIES = [
    "B",
    "D",
    SUNDAY_TO_THURSDAY,
    SIX_DAYS,
    "W-FRI",
    "W-SUN",
    "W-MON",
    "2W-WED",
    "4W-FRI",
]
FREQUENCIES += ["MS", "ME", "BME", "BMS", "SME", "QS", "QE", "BQE", "QE-JAN", "YS", "YE", "YE-MAR"]
FREQUENCIES += ["h", "15min", "bh", "10D"]


@pytest.mark.parametrize("frequency", FREQUENCIES, ids=str)
@given(
    start=st.dates(pd.Timestamp("1990").date(), pd.Timestamp("2030").date()),
    length=st.integers(40, 90),
)
def test_future_times_extend_the_inferred_schedule(frequency, start, length):
    times = pd.date_range(start, periods=length + 30, freq=frequency)
    assert list(map(pd.Timestamp, format_next_times(load_series_at(times[:length]), 30))) == list(
        times[length:]
    )


def test_holidays_and_one_saturday_do_not_change_the_weekmask():
    days = DAYS.delete([7, 12, 22]).union([pd.Timestamp("2024-03-02")])
    series = load_series_at(days)
    assert not np.isnan(series.values).any()
    assert format_next_times(series, 3) == ["2024-03-14", "2024-03-15", "2024-03-18"]


def test_the_most_recent_weekmask_is_used():
    days = pd.date_range("2020", "2021-12-30", freq=SUNDAY_TO_THURSDAY).append(
        pd.bdate_range("2022-01-03", "2022-03-03")
    )
    assert format_next_times(load_series_at(days), 2) == ["2022-03-04", "2022-03-07"]


def test_an_incomplete_last_period_does_not_shift_the_schedule():
    fridays = pd.date_range("2024-01-05", "2024-03-22", freq="W-FRI")
    assert format_next_times(load_series_at(fridays.union([pd.Timestamp("2024-03-28")])), 1) == [
        "2024-04-05"
    ]
    ends = pd.date_range("2023-01-31", "2024-02-29", freq="ME")
    assert format_next_times(load_series_at(ends.union([pd.Timestamp("2024-03-13")])), 1) == [
        "2024-04-30"
    ]


def test_an_empty_row_is_a_gap_unless_its_weekday_never_has_a_value():
    frame = pd.DataFrame(
        {"coin": make_walk(28), "stock": make_walk(28)}, pd.date_range("2024-01-01", periods=28)
    )
    frame.loc[(frame.index.day_of_week > 4) | (frame.index == "2024-01-15"), "stock"] = np.nan
    coin, stock = load_table(frame).series
    assert (len(coin.values), len(stock.values), stock.gap_count) == (28, 20, 1)
    assert (format_next_times(coin, 6)[-1], format_next_times(stock, 6)[-1]) == (
        "2024-02-03",
        "2024-02-05",
    )


def test_a_monthly_column_among_daily_ones_is_monthly():
    frame = pd.DataFrame({"stock": make_walk(200)}, pd.date_range("2023-01-01", periods=200))
    frame["cpi"] = frame["stock"].where(frame.index.day == 1)
    cpi = load_table(frame).series[1]
    assert (cpi.frequency, cpi.gap_count, format_next_times(cpi, 1)) == (
        "monthly",
        0,
        ["2023-08-01"],
    )


def test_an_absent_date_is_a_gap_where_a_series_on_the_same_week_has_it():
    days = {"full": DAYS, "halted": DAYS.delete([5, 6]), "coin": pd.date_range(DAYS[0], DAYS[-1])}
    frame = pd.concat(
        [pd.DataFrame({"id": name, "date": d, "y": make_walk(len(d))}) for name, d in days.items()]
    )
    assert [series.gap_count for series in load_table(frame).series] == [0, 2, 0]
    alone = frame[frame["id"] != "full"]
    assert [series.gap_count for series in load_table(alone).series] == [0, 0]


@pytest.mark.slow
def test_a_calendar_skips_holidays_and_marks_missing_sessions():
    days = pd.bdate_range("2024-02-01", "2024-03-27").drop(pd.Timestamp("2024-03-05"))
    prices = pd.Series(make_walk(len(days)), days).mask(days == "2024-02-19")
    (series,) = load_table(prices, calendar="XNYS").series
    assert series.times[np.isnan(series.values)].tolist() == [pd.Timestamp("2024-03-05")]
    assert format_next_times(series, 2) == ["2024-03-28", "2024-04-01"]
    with pytest.raises(UserError, match="did you mean 'XNYS'"):
        load_table(prices, calendar="XNYSE")


@pytest.mark.slow
def test_a_calendar_applies_early_closes_in_the_exchange_zone():
    days = pd.bdate_range("2024-11-18", "2024-11-27")
    times = make_bar_times(days, "09:30", "15:30", "h", "America/New_York").tz_convert("UTC")
    future = format_next_times(load_series_at(times, calendar="XNYS"), 5)
    assert (future[0], *future[3:]) == (
        "2024-11-29T14:30:00+00:00",
        "2024-11-29T17:30:00+00:00",
        "2024-12-02T14:30:00+00:00",
    )


def test_future_bars_skip_breaks_nights_and_weekends():
    days = pd.bdate_range("2024-01-15", "2024-01-26")
    times = make_bar_times(days, "09:00", "11:00", "h").union(
        make_bar_times(days, "12:30", "14:30", "h")
    )
    assert format_next_times(load_series_at(times[:-4]), 5) == [
        *(f"2024-01-26T{clock}:00" for clock in ("11:00", "12:30", "13:30", "14:30")),
        "2024-01-29T09:00:00",
    ]


def test_a_market_open_from_sunday_evening_to_friday_evening_keeps_those_hours():
    hours = pd.date_range("2024-01-07 17:00", "2024-02-05", freq="h")
    position = (hours.day_of_week * 24 + hours.hour + 7) % 168
    times = hours[position < 120]
    assert list(map(pd.Timestamp, format_next_times(load_series_at(times[:-40]), 40))) == list(
        times[-40:]
    )


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (pd.bdate_range("2023-10-02", "2024-03-08", tz="America/New_York"), "2024-03-11T00:00:00-04:00"),
        (make_bar_times(pd.bdate_range("2023-10-30", "2024-03-08"), "09:30", "15:30", "h", "America/New_York"), "2024-03-11T09:30:00-04:00"),
        (make_bar_times(DAYS, "09:15", "15:15", "h", "Asia/Kolkata"), "2024-03-14T09:15:00+05:30"),
        (pd.bdate_range("2023-09-01", "2024-04-05", tz="Australia/Adelaide"), "2024-04-08T00:00:00+09:30"),
        (pd.date_range("2023-10-20", "2024-03-31 01:00", freq="h", tz="Europe/Berlin"), "2024-03-31T03:00:00+02:00"),
    ],
)  # fmt: skip
def test_zones_and_daylight_saving_are_preserved(times, expected):
    assert format_next_times(load_series_at(times), 1) == [expected]
    series = load_series(make_csv(times))
    assert (format_next_times(series, 1), series.times.tolist()) == ([expected], times.tolist())


def test_the_timezone_option_resolves_the_repeated_hour():
    times = pd.date_range("2024-10-26", periods=60, freq="h", tz="Europe/Berlin")
    text = make_csv(times.tz_localize(None))
    with pytest.raises(UserError, match="duplicated"):
        load_text(text)
    assert load_series(text, timezone="Europe/Berlin").times.tolist() == times.tolist()


def test_daily_rows_of_several_markets_keep_their_local_dates():
    rows = [
        f"{name},{day:%F} 00:00:00{offset},1.5"
        for name, offset in (("US", "-05:00"), ("JP", "+09:00"))
        for day in DAYS
    ]
    assert all(
        item.times.tolist() == DAYS.tolist()
        for item in load_text("\n".join(["id,date,y", *rows])).series
    )


@pytest.mark.parametrize(("frequency", "rule"), [("weekly", "W-FRI"), ("monthly", "ME"), ("quarterly", "QE"), ("daily", "D"), ("business", "B")])  # fmt: skip
def test_resampling_takes_the_last_value_of_each_period(frequency, rule):
    prices = pd.Series(make_walk(300), pd.bdate_range("2023-01-04", periods=300)).drop(
        pd.Timestamp("2023-07-04")
    )
    frame, expected = read_table(prices, frequency=frequency), prices.resample(rule).last()
    assert frame["timestamp"].tolist() == expected.index.tolist()
    np.testing.assert_array_equal(frame["target"], expected)


@pytest.mark.parametrize("frequency", ["B", "D", "W-FRI", "MS", "BME", "QE", "YS", "h", "bh"])
def test_a_hole_is_filled_with_missing_values_and_reported(frequency):
    count = 800 if frequency.endswith("h") else 100
    times = pd.date_range("1950-01-03", periods=count, freq=frequency)
    retained = times.delete(range(count // 10, count // 4))
    table = load_table(pd.Series(make_walk(len(retained)), retained))
    assert table.series[0].times.tolist() == times.tolist()
    assert table.series[0].gap_count == count - len(retained)
    assert f"no rows between {retained[count // 10 - 1]:%F}" in table.notes[0]


def test_a_week_of_holidays_is_not_a_hole():
    assert load_series_at(DAYS.delete(range(16, 23))).gap_count == 0


def test_session_positions_mark_only_the_first_bar_of_each_session():
    days = pd.bdate_range("2024-01-15", "2024-01-26")
    morning, afternoon = (
        make_bar_times(days, *hours, "h") for hours in (("09:00", "11:00"), ("13:00", "14:00"))
    )
    timeline = load_series_at(morning.union(afternoon)).timeline
    assert timeline.get_session_positions(timeline.timestamps)[5:].tolist() == [0, 2, 3, 4, 5] * 9
    assert load_series_at(DAYS).timeline.get_session_positions(timeline.timestamps) is None
