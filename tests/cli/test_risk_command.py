import io
import re
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from exf_jax import UserError
from exf_jax.cli import app
from exf_jax.risk import compute_risk, settings
from tests.risk.fixtures import LognormalModel, make_prices

pytestmark = pytest.mark.slow
PAGE = Path(__file__).parents[2] / "docs" / "risk.md"
IDS = ("AAPL", "MSFT", "XOM")


@pytest.fixture(autouse=True)
def prices(tmp_path, monkeypatch):
    """Writes a directory of ticker files and a weights file into the working directory."""
    monkeypatch.chdir(tmp_path)
    Path("prices").mkdir()
    frame = make_prices(300, IDS)
    for name, column in frame.items():
        column.rename("Close").to_csv(f"prices/{name}.csv")
    Path("weights.csv").write_text("id,weight\nAAPL,60%\nMSFT,50%\nXOM,-10%\n")
    return frame


@pytest.fixture
def lognormal_model(monkeypatch):
    monkeypatch.setattr(settings, "_load_bundled_model", LognormalModel)


def run_command(arguments):
    return CliRunner().invoke(app, ["risk", *arguments.split()], catch_exceptions=False)


def test_the_documented_python_examples_run():
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    exec("\n".join(examples), namespace := {})
    assert namespace["paths"].shape == (1000, 3, 10)
    assert namespace["risk"]["value_at_risk"].between(0.01, 0.15).all()


def test_piped_output_is_the_frame_of_compute_risk(prices, lognormal_model):
    result = run_command("prices --weights weights.csv -n 1,5 --confidence 95% --stop-loss 2%")
    weights = {"AAPL": 0.6, "MSFT": 0.5, "XOM": -0.1}
    expected = compute_risk(prices, weights, (1, 5), 0.95, stop_loss=0.02)
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(result.stdout)), expected, rtol=1e-4)
    assert "110.0% long, 10.0% short" in result.stderr


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("", "10-day 99%"),
        ("--weights weights.csv --portfolio-value 1e6", "the portfolio's VaR is"),
        ("--backtest", "all assets, 1-day 99%"),
        ("--weights weights.csv --backtest", "exf's value at risk was breached"),
    ],
)
def test_a_table_a_file_and_a_picture(options, phrase, lognormal_model):
    result = run_command(f"prices {options} --output risk.json --plot risk.svg")
    assert phrase in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert set(IDS) <= set(pd.read_json("risk.json")["id"])
    assert Path("risk.svg").stat().st_size > 5000


def test_a_weights_file_among_the_prices_is_not_read_as_prices(lognormal_model):
    expected = run_command("prices --weights weights.csv")
    Path("weights.csv").rename("prices/weights.csv")
    actual = run_command("prices --weights prices/weights.csv")
    assert actual.stdout == expected.stdout
    assert "warning" not in actual.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--weights weights.csv --output weights.csv --overwrite", "is the input"),
        ("--weights absent.csv", "there is no file at absent.csv"),
        ("--output risk.txt", "no known format"),
        ("--horizon ten", "--horizon is 'ten'"),
        ("--backtest --stop-loss 5%", "not backtested"),
        ("--origin-count 100", "add --backtest"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        run_command(f"prices {options}")
