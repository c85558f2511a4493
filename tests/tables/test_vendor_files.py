import io
import json

import pandas as pd
import pytest

from exf_jax import UserError, read_table
from exf_jax.tables import load_table
from tests.tables.samples import VENDOR_FILES, format_next_times

EXPECTED = json.loads((VENDOR_FILES / "expected.json").read_text(encoding="utf-8"))
pytestmark = pytest.mark.filterwarnings("ignore:the series 'QMD'")


def format_like(expected, time):
    return pd.Timestamp(time).isoformat()[: len(expected)]


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_a_vendor_file_reads_as_expected(name):
    spec = EXPECTED["files"][name]
    frame, table = read_table(VENDOR_FILES / name), load_table(VENDOR_FILES / name)
    assert list(frame.columns) == ["id", "timestamp", "target"]
    for series, (expected_id, facts) in zip(table.series, spec["series"].items(), strict=True):
        assert series.id in (expected_id, *spec.get("also_acceptable", ()))
        assert series.frequency == spec["frequency"].removeprefix("business_")
        rows = frame[frame["id"] == series.id]
        assert (len(rows), rows["target"].isna().sum()) == (facts["rows"], facts["missing"])
        assert rows["target"].iloc[-1] == facts["last_value"]
        assert rows["timestamp"].is_monotonic_increasing
        times = (*rows["timestamp"].iloc[[0, -1]], format_next_times(series, 1)[0])
        for key, time in zip(("first", "last", "first_forecast"), times, strict=True):
            assert format_like(facts[f"{key}_date"], time) == facts[f"{key}_date"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("refuse_ambiguous_dates.csv", ["ambiguous", "day/month", "'Date'", "--date-order"]),
        ("refuse_conflicting_duplicates.csv", ["duplicated", "2024-03-04", "--duplicates"]),
        ("refuse_no_numeric_column.csv", ["no numeric column", "Date, Ticker, Rating"]),
        ("refuse_empty.csv", ["is empty"]),
    ],
)
def test_an_error_names_the_file_and_the_cause(name, words):
    with pytest.raises(UserError) as error:
        read_table(VENDOR_FILES / name)
    assert all(word in str(error.value) for word in [name, *words])


def test_the_suggested_option_resolves_each_ambiguity():
    days = VENDOR_FILES / "refuse_ambiguous_dates.csv"
    assert load_table(days, date_order="dmy").frequency == "daily"
    assert load_table(days, date_order="mdy").frequency == "monthly"
    for rule, value in {"first": 73.88, "last": 77.88, "mean": 75.88}.items():
        frame = read_table(VENDOR_FILES / "refuse_conflicting_duplicates.csv", duplicates=rule)
        assert frame.set_index("timestamp").loc["2024-03-04", "target"] == pytest.approx(value)


def test_the_report_says_what_was_read_and_left_out():
    report = read_table(VENDOR_FILES / "yahoo_daily.csv").attrs["report"]
    for fact in ("Adj Close", "Monday to Friday", "2024-01-18 to 2024-04-12", "3, in", "Volume"):
        assert fact in report


def test_an_empty_column_is_named_in_a_warning():
    with pytest.warns(UserWarning, match="'QMD' has no values"):
        read_table(VENDOR_FILES / "ecb_eurofxref_hist.csv")


@pytest.mark.filterwarnings("error")
def test_a_trailing_separator_does_not_shift_a_header_of_two_rows():
    path = VENDOR_FILES / "yfinance_two_tickers.csv"
    text = "".join(f"{line},\n" for line in path.read_text().splitlines())
    pd.testing.assert_frame_equal(read_table(io.StringIO(text)), read_table(path))
