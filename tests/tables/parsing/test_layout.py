# ruff: noqa: E501 (one case per line)

import contextlib
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exf_jax import UserError, read_table
from exf_jax.tables import load_table
from tests.tables.samples import (
    CLOSE,
    DAYS,
    VENDOR_FILES,
    get_values_by_id,
    load_series,
    load_text,
    make_csv,
    make_walk,
)


def test_year_columns_are_melted():
    table = load_text(
        '"Data Source","Indicators",\n\n"Last Updated Date","2024-06-28",\n\n'
        '"Country Name","Country Code","Indicator Name","2019","2020","2021","2022","2023",\n'
        '"Aland","ALD","Inflation (annual %)","1.5","","2.5","3.5","",\n'
        '"Borea, The","BOR","Inflation (annual %)","4","5","6","7","",\n'
    )
    np.testing.assert_equal(
        get_values_by_id(table), {"Aland": [1.5, np.nan, 2.5, 3.5], "Borea, The": [4, 5, 6, 7]}
    )
    assert (table.frequency, table.series[0].kind) == ("annual", "rate")


def test_eurostat_flags_and_missing_markers_are_parsed():
    text = "freq,geo\\TIME_PERIOD\t2023-Q1 \t2023-Q2 \t2023-Q3 \nQ,DE\t1.5 \t: \t2.5 p\nQ,FR\t1 \t2 \t3 e\n"
    np.testing.assert_equal(
        get_values_by_id(load_text(text)), {"Q,DE": [1.5, np.nan, 2.5], "Q,FR": [1, 2, 3]}
    )


def test_a_grid_of_years_by_months_is_one_series():
    header = "Year,Jan,Feb,Mar,Apr,May,Jun,Jul,Aug,Sep,Oct,Nov,Dec,Annual"
    series = load_series(f"{header}\n2023,1,2,3,4,5,6,7,8,9,10,11,12,6.5\n2024,13,14,,,,,,,,,,,")
    assert series.values.tolist() == list(range(1, 15))
    assert series.times[-1] == pd.Timestamp("2024-02-01")


@pytest.mark.parametrize(
    "text",
    [
        "Series ID,Year,Period,Label,Value\nC,2023,M11,2023 Nov,1\nC,2023,M12,2023 Dec,2\nC,2024,M01,2024 Jan,3",
        "series_id,year,period,value\nC,2023,M11,1\nC,2023,M12,2\nC,2023,M13,9\nC,2024,M01,3",
        "Jahr;Monat;Preisindex\n2023;November;1,0\n;Dezember;2,0\n2024;Januar;3,0",
        "Tabelle 6;;\n;;Preisindex\n;;2020=100\n2023;November;1,0\n2023;Dezember;2,0\n2024;Januar;3,0\n______\nStand: 14.03.2024",
        "年,月,値\n2023,11,1\n2023,12,2\n2024,1,3",
        "Title,An index\nCDID,D7BT\nRelease date,14-02-2024\n2022,9\n2023,9\n2023 Q3,9\n2023 Q4,9\n2023 NOV,1\n2023 DEC,2\n2024 JAN,3",
    ],
)
def test_months_are_parsed_from_split_and_stacked_columns(text):
    series = load_series(text)
    assert series.values.tolist() == [1, 2, 3]
    assert series.times.strftime("%Y-%m").tolist() == ["2023-11", "2023-12", "2024-01"]


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("5.5\n6.5\n7.5\n", [0, 1, 2]),
        ("sales\n5,5\n6,5\n7,5\n", [0, 1, 2]),
        ("step,value\n10,5.5\n20,6.5\n30,7.5", [10, 20, 30]),
        ("unique_id,ds,y\na,3,7.5\na,2,6.5\na,1,5.5", [1, 2, 3]),
        ("id,target\na,5.5\na,6.5\na,7.5", [0, 1, 2]),
        (",price\n0,5.5\n1,6.5\n2,7.5", [0, 1, 2]),
    ],
)
def test_undated_tables_are_numbered_by_step(text, steps):
    series = load_series(text)
    assert (series.times.tolist(), series.values.tolist()) == (steps, [5.5, 6.5, 7.5])


def test_a_frame_index_is_the_step_only_if_it_is_consecutive():
    prices = pd.Series(CLOSE)
    assert read_table(prices[10:])["timestamp"].tolist() == list(range(10, 40))
    assert read_table(prices[::-1])["target"].tolist() == CLOSE[::-1].tolist()
    assert list(get_values_by_id(load_table(pd.DataFrame({"trend": range(40), "b": CLOSE})))) == [
        "trend",
        "b",
    ]


@given(
    st.sampled_from(sorted(VENDOR_FILES.glob("[a-qs-z]*.csv"))), st.randoms(use_true_random=False)
)
@settings(max_examples=100)
def test_a_corrupt_file_raises_only_user_error(path, random):
    data = bytearray(path.read_bytes()[: random.randrange(1, 900)])
    for _ in range(random.randrange(4)):
        at = random.randrange(len(data) + 1)
        data[at : at + random.randrange(12)] = random.choice(
            [b"", b",", b"\n", b'"', b"x", b"9", b";"]
        )
    with contextlib.suppress(UserError):
        assert load_table(io.BytesIO(data)).describe()


CLEAN = make_csv(DAYS.date)
INVALID_TABLES = {
    "mistyped date": (CLEAN.replace("2024-01-23", "2024-01-32"), "line 5: '2024-01-32'.*not a date"),
    "mistyped first date": (CLEAN.replace("2024-01-18", "2024-0118x"), "line 2: '2024-0118x'"),
    "mistyped last date": (CLEAN.replace("2024-03-13", "2024-03-1x"), "line 41: '2024-03-1x'"),
    "mistyped compact date": (make_csv(DAYS.strftime("%Y%m%d")).replace("20240123", "202401233"), "line 5: '202401233'"),
    "mistyped year": (make_csv(range(1990, 2020), "year,gdp").replace("1993", "19933"), "line 5: '19933'"),
    "unknown periods": ("when,cpi\n2024X03,1.5\n2024X02,1.6\n2024X01,1.7", "'2024X03'.*--date-format"),
    "cut date": (CLEAN.replace("2024-01-23", "2024-01"), "line 5: '2024-01'.*mixes days"),
    "another header": (CLEAN.replace("2024-01-23,103.5", "date,open"), "line 5 is another header"),
    "no date": (CLEAN.replace("2024-01-23", ""), "line 5 has values but no date"),
    "word in a number": (CLEAN.replace("103.5", "about 103"), "line 5: 'about 103'.*--missing"),
    "word in the first number": (CLEAN.replace("100.5", "about 100"), "line 2: 'about 100'"),
    "other decimal mark": (CLEAN.replace("103.5", '"103,5"'), "line 5: '103,5'"),
    "unquoted comma": (CLEAN.replace("103.5", "1,103.5"), "line 5 has more cells"),
    "unquoted decimal commas": (CLEAN.replace(".", ","), "line 2 has more cells"),
    "open quote": (CLEAN.replace("103.5", '"103.5'), "line 5 opens a quote"),
    "header alone": ("date,close\n", "no rows of data"),
    "one value": ("date,close\n2024-01-18,5\n", "'close' has only one value"),
    "infinity": (CLEAN.replace("103.5", "inf"), "'close' has an infinity at 2024-01-23"),
    "web page": ("<!DOCTYPE html><html>Too many requests</html>", "web page"),
    "side by side": ("Date,A,Date,B\n2024-01-18,1,2024-01-19,2\n2024-01-19,1,2024-01-22,2", "side by side"),
    "unknown dates": ("date,close\n18012024,1.5\n19012024,2.5\n22012024,3.5", "--date-format"),
    "words for dates": ("date,close\nMonday,1.5\nTuesday,2.5\nFriday,3.5", "'Monday'.*not a date"),
    "close of words": ("date,close,volume\n2024-01-18,a,1\n2024-01-19,b,2", "line 2: 'a' in the column 'close' is not a number"),
    "empty close": ("date,close,volume\n2024-01-18,,1\n2024-01-19,,2", "'close' has no values"),
    "no id": ("id,date,y\na,2024-01-18,1\na,2024-01-19,1\n,2024-01-22,1", "line 4: .* has no id"),
    "damaged parquet": ("PAR1 and no more", "damaged"),
}  # fmt: skip


@pytest.mark.parametrize("name", INVALID_TABLES)
def test_invalid_input_is_rejected_with_its_location(name):
    text, message = INVALID_TABLES[name]
    with pytest.raises(UserError, match=message):
        load_text(text)


def make_rows(count, template):
    days = pd.bdate_range("2021-01-04", periods=count)
    values = make_walk(count).tolist()
    return [
        template.format(d=day, c=value) for day, value in zip(days, values, strict=True)
    ], values


@pytest.mark.parametrize("row_count", [8, 700])
@pytest.mark.parametrize(
    "template", ["{d:%F},{c},1.5", "{d:%Y%m%d},{c},1.5", "{d:%d %b %Y},{c},1.5"]
)
@pytest.mark.parametrize(
    "lines",
    [
        [",provisional,estimate"],
        ["* Revised in 2021."],
        ['Bars of 5" and more'],
        ["Date,Gold,Tin"],
        ["", "Page 2", "", "Date,Gold,Tin", ",USD/oz,USD/t"],
        ["", ",provisional,", ""],
    ],
)
def test_notes_units_and_repeated_headers_are_skipped_at_any_row(lines, template, row_count):
    rows, values = make_rows(row_count, template)
    text = "\n".join(["Date,Gold,Tin", ",USD/oz,USD/t", *rows[:-3], *lines, *rows[-3:], *lines])
    assert get_values_by_id(load_text(text)) == {"Gold": values, "Tin": [1.5] * row_count}


def test_a_titled_block_that_repeats_the_dates_is_another_table():
    rows, values = make_rows(10, "{d:%F},{c}")
    second = [row[:11] + "7.5" for row in rows]
    table = load_text("\n".join(["Date,Gold", *rows, "", "Equal weights", "Date,Gold", *second]))
    assert get_values_by_id(table) == {"Gold": values}
    assert "another starts near line 14" in table.notes[-1]


@pytest.mark.parametrize("first_row", [0, 1, 5])
@pytest.mark.parametrize("cells", [",,mean,776.9", ",mean,776.9", ",,,776.9"])
def test_side_cells_are_not_series(cells, first_row):
    rows, values = make_rows(30, "{d:%F},{c}")
    lines = ["Date,Gold", *rows]
    for row in (first_row, first_row + 1) if cells.startswith(",,") else (first_row + 1,):
        lines[row] += cells
    assert get_values_by_id(load_text("\n".join(lines))) == {"Gold": values}


BARS = pd.DataFrame({"Open": CLOSE + 1, "Adj Close": CLOSE, "Change": -CLOSE / 1000}, DAYS)
PRINTED_FRAMES = {
    "unnamed index": BARS,
    "named index": BARS.rename_axis("Date"),
    "one word each": BARS.rename(columns={"Adj Close": "Close"}),
    "row numbers": BARS.rename_axis("Date").reset_index(),
    "times of day": BARS.set_axis(DAYS + pd.Timedelta(hours=16)).assign(End=DAYS + pd.Timedelta(hours=23)),
    "names with spaces": BARS.assign(Name="Acme Holdings Inc")[["Name", *BARS]],
    "blank cells": BARS.assign(Open=BARS["Open"].mask(BARS.index.day % 5 == 0)),
}  # fmt: skip


@pytest.mark.parametrize("name", PRINTED_FRAMES)
def test_a_printed_frame_keeps_each_name_above_its_column(name):
    series = load_series(PRINTED_FRAMES[name].to_string(na_rep="") + "\n\n[40 rows x 3 columns]")
    assert series.values.tolist() == CLOSE.tolist()
    assert series.times.normalize().tolist() == DAYS.tolist()


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_a_header_without_a_name_for_the_row_labels_is_shifted(separator):
    rows, values = make_rows(20, separator.join(['"{d:%F}"', "1.5", "{c}"]))
    assert load_series("\n".join([f'"Open"{separator}"Close"', *rows])).values.tolist() == values
