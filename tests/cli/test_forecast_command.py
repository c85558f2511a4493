import csv
import io
import json
import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import exf_jax
from exf_jax.cli import display, main
from tests.tables.samples import CLOSE, DAYS, DIRTY_PRICES, REFERENCE_MODEL, VENDOR_FILES

YAHOO = VENDOR_FILES / "yahoo_daily.csv"
UNSAFE_IDS = ["=1+1", "[red]x[/bold]", "$x^{$", 'a,"b"', "\x1b[31m"]


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model():
    return exf_jax.from_pretrained(REFERENCE_MODEL)


@pytest.fixture
def exf(monkeypatch, capsys, tmp_path):
    """Runs `exf forecast` in a temporary directory. Returns the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        flags = ["--horizon", "5", "--model", str(REFERENCE_MODEL), *map(str, arguments)]
        monkeypatch.setattr(sys, "argv", ["exf", "forecast", *flags])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def unsafe_file(tmp_path):
    pd.DataFrame(dict.fromkeys(UNSAFE_IDS, CLOSE), DAYS).to_parquet(tmp_path / "unsafe.parquet")
    return tmp_path / "unsafe.parquet"


def test_piped_output_is_csv_and_the_report_goes_to_stderr(tmp_path):
    command = ["-c", "from exf_jax.cli import main; main()", "forecast", "-", "--horizon", "5"]
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *command, "--model", REFERENCE_MODEL],
        input=(VENDOR_FILES / "german_excel.csv").read_bytes(),
        capture_output=True,
        check=True,
        env={**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    )
    frame, stderr = pd.read_csv(io.BytesIO(process.stdout)), process.stderr.decode()
    assert frame["timestamp"].tolist() == [f"2024-04-{day}" for day in range(15, 20)]
    assert "standard input: read 1 series" in stderr
    for heavy in ("matplotlib", "exchange_calendars", "babel", "orbax", "grain", "statsmodels"):
        assert f" {heavy}\n" not in stderr


@pytest.mark.parametrize("suffix", [".csv", ".json", ".parquet"])
def test_each_output_format_matches_predict_df(exf, model, tmp_path, suffix):
    source = VENDOR_FILES / "yfinance_tz_berlin.csv"
    assert exf(source, "--output", f"out{suffix}", "--origin", "2024-04-10")[:2] == (0, "")
    readers = {
        ".csv": pd.read_csv,
        ".json": lambda path: pd.DataFrame(json.loads(path.read_text())),
        ".parquet": pd.read_parquet,
    }
    actual = readers[suffix](tmp_path / f"out{suffix}")
    expected = model.predict_df(source, 5, origin="2024-04-10")
    assert list(actual.columns) == list(expected.columns)
    assert pd.Timestamp(actual["timestamp"][0]).isoformat() == "2024-04-11T00:00:00+02:00"
    np.testing.assert_allclose(actual.iloc[:, 2:], expected.iloc[:, 2:], rtol=1e-14)


def test_ids_are_escaped_in_csv(exf, unsafe_file):
    _, out, err = exf(unsafe_file)
    ids = list(dict.fromkeys(row["id"] for row in csv.DictReader(io.StringIO(out))))
    assert ids == ["'=1+1", *UNSAFE_IDS[1:]]
    assert "\x1b" not in err


def test_ids_are_escaped_on_a_terminal_and_in_a_chart(exf, unsafe_file, monkeypatch, tmp_path):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    status, out, _ = exf(unsafe_file, "--plot", "fan.svg")
    assert status == 0
    for text in (out, (tmp_path / "fan.svg").read_text(encoding="utf-8")):
        assert all(name in text for name in (*UNSAFE_IDS[:3], r"\x1b[31m"))


def test_a_narrow_terminal_does_not_truncate_numbers(exf, model, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "30")
    _, out, _ = exf(YAHOO)
    assert "Adj Close, last 78.08" in out
    assert f"{model.predict_df(YAHOO, 5)['0.95'].iloc[-1]:.2f}" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.csv"], "no file at absent.csv"),
        ([VENDOR_FILES / "refuse_ambiguous_dates.csv"], "--date-order"),
        ([YAHOO, "--column", "Clsoe"], "did you mean 'Close'"),
        ([YAHOO, "--series", "X"], "no series is named 'X'"),
        ([YAHOO, "--horizon", "0"], "horizon is 0"),
        ([YAHOO, "--quantiles", "low"], "not all numbers"),
        ([YAHOO, "--timezone", "Mars"], "not a time zone"),
        ([YAHOO, "--frequency", "often"], "--frequency cannot be"),
        ([YAHOO, "--plot", "fan.doc"], "no known format"),
    ],
)
def test_invalid_input_gives_a_one_line_error_and_no_output(exf, tmp_path, arguments, cause):
    message, out, err = exf(*arguments, "--output", "out.csv")
    assert cause in message
    assert "\n" not in message
    assert (out, err, list(tmp_path.iterdir())) == ("", "", [])


def test_overwrite_is_required_and_never_replaces_an_input(exf, tmp_path):
    (tmp_path / "mine.csv").write_bytes(YAHOO.read_bytes())
    assert "--overwrite" in exf(YAHOO, "--output", "mine.csv")[0]
    assert "is the input" in exf("mine.csv", "--output", "mine.csv", "--overwrite")[0]
    assert (tmp_path / "mine.csv").read_bytes() == YAHOO.read_bytes()
    assert exf(YAHOO, "--output", "mine.csv", "--overwrite")[0] == 0
    assert (tmp_path / "mine.csv").read_text().startswith("id,timestamp,0.01,")


def test_a_failed_chart_leaves_no_output_file(exf, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(display, "save_fan_charts", raise_disk_full)
    assert "No space" in exf(YAHOO, "--output", "out.csv", "--plot", "fan.png")[0]
    assert list(tmp_path.iterdir()) == []


def test_a_directory_is_one_table_and_its_files_are_never_replaced(exf, model, tmp_path):
    (tmp_path / "prices").mkdir()
    for name in ("AAA", "BBB"):
        (tmp_path / "prices" / f"{name}.csv").write_bytes(YAHOO.read_bytes())
    for arguments in (["prices"], ["prices/*.csv"], ["prices/AAA.csv", "prices/BBB.csv"]):
        frame = pd.read_csv(io.StringIO(exf(*arguments, "--group")[1]))
        assert frame["id"].unique().tolist() == ["AAA", "BBB"]
        expected = model.predict_df(YAHOO, 5, group=True)["0.5"]
        np.testing.assert_allclose(frame["0.5"], [*expected, *expected], rtol=1e-6)
        assert "is the input" in exf(*arguments, "--output", "prices/BBB.csv", "--overwrite")[0]


def test_an_ambiguous_last_value_is_reported_with_the_option_for_the_other_reading(exf):
    path = DIRTY_PRICES / "truncated_download.csv"
    _, dropped, stderr = exf(path, "--quiet")
    assert re.fullmatch(r"warning: Close: .* 2024-06-17 as a bad tick.*--last-value keep\n", stderr)
    _, retained, stderr = exf(path, "--last-value", "keep")
    assert "--last-value drop" in stderr
    assert retained != dropped
    assert "warning" not in exf(path, "--no-preprocess")[2]
