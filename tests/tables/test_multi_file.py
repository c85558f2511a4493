import gzip

import numpy as np
import pandas as pd
import pytest

from exf_jax import UserError, read_table
from exf_jax.tables import load_table
from tests.tables.samples import CLOSE, DAYS, LONG, WIDE, get_values_by_id, make_walk


def write_bars(path, close=CLOSE, times=DAYS):
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame({"Open": close + 1, "Close": close}, times.rename("Date")).to_csv(path)
    return path


@pytest.fixture
def directory(tmp_path):
    write_bars(tmp_path / "AAPL.csv")
    write_bars(tmp_path / "BRK.B.csv.gz", make_walk(40, 1))
    for name in ("README.txt", "notes.md", ".hidden.csv", "~$AAPL.xlsx"):
        (tmp_path / name).write_bytes(gzip.compress(b"not a table"))
    return tmp_path


def test_a_directory_a_pattern_and_a_list_name_each_series_after_its_file(directory):
    expected = {"AAPL": CLOSE.tolist(), "BRK.B": make_walk(40, 1).tolist()}
    files = [directory / "AAPL.csv", directory / "BRK.B.csv.gz"]
    for source in (directory, str(directory / "*.csv*"), files, [directory, files[0]]):
        assert get_values_by_id(load_table(source)) == expected


def test_one_named_file_keeps_its_column_name_and_one_match_does_not(directory):
    assert list(get_values_by_id(load_table([directory / "AAPL.csv"]))) == ["Close"]
    assert list(get_values_by_id(load_table(str(directory / "A*.csv")))) == ["AAPL"]


def test_options_address_the_series_by_file_name(directory):
    table = load_table(directory, columns=["Open", "Close"], series="BRK.B", kind="BRK.B/Open=rate")
    kinds = {series.id: series.kind for series in table.series}
    assert kinds == {"BRK.B/Open": "rate", "BRK.B/Close": "price"}


def test_files_with_several_series_keep_their_ids_unless_these_collide(tmp_path):
    WIDE.to_csv(tmp_path / "wide.csv")
    write_bars(tmp_path / "SPY_5y.csv")
    table = load_table(tmp_path)
    assert (list(get_values_by_id(table)), table.series[0].kind) == (["SPY_5y", "A", "B"], "price")
    LONG.to_parquet(tmp_path / "long.parquet")
    expected = ["SPY_5y", "long/A", "long/B", "wide/A", "wide/B"]
    assert list(get_values_by_id(load_table(tmp_path))) == expected


def test_equal_file_names_are_prefixed_with_their_directories(tmp_path):
    for market in ("uk", "us"):
        write_bars(tmp_path / market / "BP.csv")
    assert list(get_values_by_id(load_table(str(tmp_path / "**/*.csv")))) == ["uk/BP", "us/BP"]


def test_an_invalid_file_is_a_warning_if_found_and_an_error_if_named(directory):
    (directory / "EMPTY.csv").write_text("Date,Close\n")
    with pytest.warns(UserWarning, match=r"EMPTY\.csv: there are no rows.*left out"):
        assert set(read_table(directory)["id"]) == {"AAPL", "BRK.B"}
    for source in ([directory / "AAPL.csv", directory / "EMPTY.csv"], str(directory / "E*")):
        with pytest.raises(UserError, match=r"EMPTY\.csv"):
            load_table(source)
    with pytest.raises(UserError, match="has no table file"):
        load_table(str(directory / "*.parquet"))


def test_each_series_keeps_the_rows_of_its_own_file(directory):
    write_bars(directory / "SONY.csv", CLOSE[2:], DAYS.delete([5, 6]))
    table = load_table(directory)
    assert [len(series.values) for series in table.series] == [40, 40, 38]
    assert np.isnan(table.to_wide_frame()["SONY"]).sum() == 2


def test_different_zones_become_local_dates_or_utc(tmp_path):
    hours = pd.date_range("2024-01-18", periods=40, freq="h", tz="UTC")
    for zone in ("Asia/Tokyo", "America/New_York"):
        write_bars(tmp_path / "daily" / f"{zone[:4]}.csv", times=DAYS.tz_localize(zone))
        write_bars(tmp_path / "hourly" / f"{zone[:4]}.csv", times=hours.tz_convert(zone))
    assert load_table(tmp_path / "daily").to_wide_frame().index.tolist() == DAYS.tolist()
    assert load_table(tmp_path / "hourly").to_wide_frame().index.tolist() == hours.tolist()
    write_bars(tmp_path / "hourly" / "naive.csv", times=hours.tz_localize(None))
    with pytest.raises(UserError, match="--timezone"):
        load_table(tmp_path / "hourly")


def test_dated_and_undated_files_are_rejected_together(directory):
    (directory / "plain.csv").write_text("1.5\n2.5\n3.5\n")
    with pytest.raises(UserError, match="plain has no dates"):
        load_table(directory)
