import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from data_gen.sources import SeriesStore
from exf_jax.cli.convert import convert
from exf_jax.errors import UserError
from exf_jax.training.conversion import convert_series

DATES = pd.date_range("2020-01-01", periods=60, name="date")
RISING = 100.0 + np.arange(60)
WITH_GAPS = np.where(np.isin(np.arange(60), [0, 1, 10]), np.nan, 2 * RISING)


@pytest.fixture
def input_directory(tmp_path):
    directory = tmp_path / "input"
    directory.mkdir()
    pd.DataFrame({"a": RISING, "b": WITH_GAPS, "peg": 1.0}, DATES).to_csv(directory / "first.csv")
    pd.DataFrame({"date": DATES[:20], "close": RISING[:20]}).to_parquet(
        directory / "second.parquet"
    )
    return directory


def test_command_writes_the_values_up_to_the_end_of_the_until_period(input_directory, tmp_path):
    app, output = typer.Typer(), tmp_path / "store"
    app.command()(convert)
    result = CliRunner().invoke(app, [str(input_directory), "-o", str(output), "--until=2020-01"])
    assert "3 series (80 values, up to 2020-01-31)" in result.output
    assert "skipped 1 constant or short series" in result.output
    store = SeriesStore(output)
    np.testing.assert_equal(list(store), [RISING[:31], WITH_GAPS[2:31], RISING[:20]])
    assert store.manifest["last_timestamp"] == "2020-01-31"


def test_last_timestamp_is_a_step_number_without_dates(tmp_path):
    frame = pd.DataFrame({"id": "a", "step": np.arange(5, 65), "target": RISING})
    assert convert_series([frame], tmp_path / "store").last_timestamp == 64


def test_overwrite_replaces_only_a_store(input_directory, tmp_path):
    output = tmp_path / "store"
    convert_series([input_directory], output, until="2020-01-10")
    with pytest.raises(UserError, match="--overwrite"):
        convert_series([input_directory], output)
    convert_series([input_directory], output, overwrite=True)
    assert SeriesStore(output).manifest["last_timestamp"] == "2020-02-29"
    (output / "notes.txt").touch()
    with pytest.raises(UserError, match=r"notes\.txt"):
        convert_series([input_directory], output, overwrite=True)


@pytest.mark.parametrize(
    ("until", "third_file", "message"),
    [
        ("2019", None, "no series has 3 values .* --until 2019"),
        ("soon", None, "--until: .*not a date"),
        (None, "date,close\n", r"third\.csv"),
    ],
)
def test_failed_conversion_writes_nothing(input_directory, tmp_path, until, third_file, message):
    if third_file:
        (input_directory / "third.csv").write_text(third_file)
    with pytest.raises(UserError, match=message):
        convert_series([input_directory], tmp_path / "store", until=until)
    assert list(tmp_path.iterdir()) == [input_directory]
