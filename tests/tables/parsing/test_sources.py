# ruff: noqa: E501 (one case per line)

import bz2
import datetime
import gzip
import io
import json
import lzma
import os
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax import UserError, read_table
from exf_jax.tables import limits, load_table, parse_numbers, read_rows
from tests.tables.samples import (
    CLOSE,
    DAYS,
    LONG,
    MISREAD_FILES,
    WIDE,
    get_values_by_id,
    load_series,
    load_text,
    make_csv,
)


def make_zip(name, data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("Metadata_Country.csv", "a,b")
        archive.writestr(name, data)
    return buffer.getvalue()


SOURCES = {
    "wide frame": lambda: WIDE,
    "long frame": lambda: LONG,
    "shuffled": lambda: LONG.sample(frac=1, random_state=1),
    "blank rows": lambda: LONG.reindex([*range(30), -1, *range(30, 82)]),
    "multi-index": lambda: LONG.set_index(["id", "date"]),
    "two header levels": lambda: pd.concat({"Open": WIDE + 1, "Close": WIDE}, axis=1),
    "ticker above field": lambda: pd.concat({"Open": WIDE + 1, "Close": WIDE}, axis=1).swaplevel(axis=1),
    "periods": lambda: WIDE.to_period("D"),
    "date objects": lambda: LONG.assign(date=LONG["date"].dt.date),
    "categories": lambda: LONG.astype({"id": "category", "target": "Float64"}),
    "arrow types": lambda: LONG.convert_dtypes(dtype_backend="pyarrow"),
    "all text": lambda: LONG.astype(str),
    "dates across": lambda: WIDE.T,
    "parquet": lambda: io.BytesIO(LONG.to_parquet()),
    "parquet of periods": lambda: io.BytesIO(WIDE.to_period("D").to_parquet()),
    "parquet, two levels": lambda: io.BytesIO(pd.concat({"Close": WIDE}, axis=1).to_parquet()),
    "gzip": lambda: io.BytesIO(gzip.compress(WIDE.to_csv().encode())),
    "zip": lambda: io.BytesIO(make_zip("prices.csv", WIDE.to_csv())),
    "text stream": lambda: io.StringIO(WIDE.to_csv()),
    "csv across": lambda: io.StringIO(WIDE.T.to_csv()),
    "json": lambda: io.StringIO(json.dumps({"data": LONG.astype(str).to_dict("records")})),
    "bzip2, level 1": lambda: io.BytesIO(bz2.compress(WIDE.to_csv().encode(), 1)),
    "xz": lambda: io.BytesIO(lzma.compress(WIDE.to_csv().encode())),
    "parquet with a list column": lambda: io.BytesIO(LONG.assign(tags=[["a", "b"]] * 80).to_parquet()),
    "frame with a list column": lambda: LONG.assign(tags=[["a", "b"]] * 80),
    "dict of series": lambda: {"A": WIDE["A"], "B": WIDE["B"].rename("close")},
    "json lines": lambda: io.StringIO(LONG.to_json(orient="records", lines=True, date_format="iso")),
}  # fmt: skip


@pytest.mark.parametrize("name", SOURCES)
def test_every_container_gives_the_same_series(name):
    frame = read_table(SOURCES[name]()).sort_values(["id", "timestamp"])
    assert frame["id"].tolist() == LONG["id"].tolist()
    assert frame["timestamp"].tolist() == LONG["date"].tolist()
    assert frame["target"].tolist() == LONG["target"].tolist()


def test_a_workbook_cover_sheet_and_title_are_skipped(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on 2 series"])
    page = book.create_sheet("Data")
    for row in [["Monthly report"], [], [None, "Date", "Yield"]]:
        page.append(row)
    for day in DAYS:
        page.append([None, day.to_pydatetime(), 3.125])
    book.save(tmp_path / "book.xlsx")
    table = load_table(tmp_path / "book.xlsx")
    assert get_values_by_id(table) == {"Yield": [3.125] * 40}
    assert table.series[0].times.tolist() == DAYS.tolist()
    with pytest.raises(UserError, match="did you mean 'Data'"):
        load_table(tmp_path / "book.xlsx", sheet="Dat")


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_the_result_has_the_library_and_time_type_of_the_source(unit, zone):
    frame = LONG.assign(date=LONG["date"].dt.as_unit(unit).dt.tz_localize(zone))
    assert read_table(frame)["timestamp"].dtype == frame["date"].dtype
    expected = pl.from_pandas(frame).select("id", timestamp="date", target="target")
    assert read_table(pl.from_pandas(frame)).equals(expected)
    assert read_table(pl.from_pandas(frame).lazy()).schema == expected.schema
    arrow = read_table(pa.Table.from_pandas(frame))
    assert arrow["timestamp"].type == pa.timestamp(unit, zone)
    assert arrow["target"].to_pylist() == LONG["target"].tolist()


def test_polars_dates_categories_decimals_and_integer_ids_are_preserved():
    frame = pl.from_pandas(LONG).with_columns(pl.col("date").cast(pl.Date))
    typed = frame.with_columns(
        pl.col("id").cast(pl.Categorical), pl.col("target").cast(str).cast(pl.Decimal(10, 2))
    )
    result = read_table(typed)
    assert result.schema["timestamp"] == pl.Date
    assert result["target"].to_list() == LONG["target"].tolist()
    numbered = frame.with_columns(pl.col("id").replace_strict({"A": 7, "B": 9}))
    assert read_table(numbered)["id"].unique().sort().to_list() == [7, 9]
    assert read_table(pl.Series(CLOSE))["target"].to_list() == CLOSE.tolist()


def test_serial_numbers_follow_the_date_system_of_the_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.epoch = datetime.datetime(1904, 1, 1)
    book.active.append(["Date", "Close"])
    for day, close in zip(DAYS, CLOSE, strict=True):
        book.active.append([(day - book.epoch).days, close])
    book.save(tmp_path / "book.xlsx")
    assert load_table(tmp_path / "book.xlsx").series[0].times.tolist() == DAYS.tolist()


def test_the_report_and_errors_name_the_encoding():
    text = make_csv(DAYS.date, "Дата,Закрытие")
    assert "  encoding   windows-1251 (--encoding)" in load_text(text, "cp1251").describe()
    prices = make_csv(DAYS.date).replace(".5", ".5 €").encode("cp1252")
    with pytest.raises(UserError, match=r"decoded as cp737.*--encoding"):
        load_table(io.BytesIO(prices), encoding="cp737")
    with pytest.raises(UserError, match="not utf-8 text"):
        load_table(io.BytesIO(prices), encoding="utf-8")
    assert load_table(io.BytesIO(prices), encoding="cp1252").series[0].values[0] == 100.5


@given(st.text(st.characters(min_codepoint=0xC0, categories=["Lo", "Ll"]), min_size=1, max_size=8))
def test_utf8_is_never_taken_for_a_code_page(name):
    assert load_series(make_csv(DAYS.date, f"date,Acme {name}")).id == f"Acme {name}"


def test_rows_of_a_table_without_times_are_read_as_written():
    rows = read_rows(io.StringIO("id;weight\n\n7203;25,5%\nMAR;(3)"))
    assert rows == [(1, ["id", "weight"]), (3, ["7203", "25,5%"]), (4, ["MAR", "(3)"])]
    np.testing.assert_equal(parse_numbers([row[1] for _, row in rows]), [np.nan, 25.5, -3])


def test_a_table_over_a_limit_is_rejected_before_it_is_parsed(tmp_path, monkeypatch):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(UserError, match="over the limit of 4,294,967,296 bytes"):
        load_table(tmp_path / "large.csv")
    monkeypatch.setattr(limits, "MAX_CELLS", 50)
    for source in (io.BytesIO(LONG.to_parquet()), io.StringIO(WIDE.to_csv()), LONG):
        with pytest.raises(UserError, match="over the limit of 50"):
            load_table(source)


READ_UNDER_LIMITS = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (500_000_000, 500_000_000))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from exf_jax import UserError, read_table
for path in sys.argv[1:]:
    try:
        print(len(read_table(path)), "rows")
    except UserError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers mmap only on Linux")
def test_pathological_files_are_handled_under_memory_and_cpu_limits(tmp_path):
    rows = make_csv(pd.date_range("2000", periods=5000).date).encode()
    book = openpyxl.Workbook()
    for row in WIDE.reset_index()[["date", "A"]].itertuples(index=False):
        book.active.append(row)
    book.active["XFD1048576"] = "x"
    book.save(stray_cell := io.BytesIO())
    cases = {
        "commas.csv": (b"1," * 3_000_000, "bytes per line"),
        "spaces.csv": (b"1 " * 3_000_000, "bytes per line"),
        "columns.csv": (b"1," * 1_000_000, "100,000 columns"),
        "ragged.csv": (rows + b"\n" + b"1," * 90_000, "cells for its size"),
        "repeated.csv.gz": (gzip.compress(b"2024-01-02,100.5\n" * 300_000) * 900, "times its size"),
        "corner.xlsx": (stray_cell.getvalue(), "40 rows"),
        "stray.xlsx": ((MISREAD_FILES / "stray_cell.xlsx").read_bytes(), "60 rows"),
    }
    for name, (data, _) in cases.items():
        (tmp_path / name).write_bytes(data)
    process = subprocess.run(
        [sys.executable, "-c", READ_UNDER_LIMITS, *(tmp_path / name for name in cases)],
        capture_output=True,
        check=True,
        text=True,
        # Arrow's default allocator reserves address space that it never touches.
        env={**os.environ, "ARROW_DEFAULT_MEMORY_POOL": "system"},
    )
    for line, (_, expected) in zip(process.stdout.splitlines(), cases.values(), strict=True):
        assert expected in line
