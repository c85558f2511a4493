import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

from exf_jax.errors import UserError
from exf_jax.evaluation import Model
from exf_jax.evaluation.models.baselines import BASELINES
from exf_jax.forecasting.levels import LEVELS
from experiments.model_card import __main__ as model_card
from experiments.model_card import seasons, short_horizons
from tests.risk.fixtures import make_prices


def parse_rows(markdown):
    rows = [line.strip("| ").split(" | ") for line in markdown.splitlines()]
    return {row[0]: row[1:] for row in rows}


def write_cycles(path, series_count, length):
    rng = np.random.default_rng(0)
    values = np.tile(rng.normal(size=(series_count, 12)), length // 12)
    values += 0.1 * rng.normal(size=values.shape)
    ids = np.repeat(np.arange(series_count), length)
    pd.DataFrame({"id": ids, "target": values.ravel()}).to_parquet(path)


def make_lognormal_model(name, volatility):
    def predict(request):
        scores = np.outer(ndtri(LEVELS), np.sqrt(np.arange(1, request.horizon + 1)))
        return request.contexts[:, -1, None, None] * np.exp(volatility * scores)

    return Model(name, predict, LEVELS)


def test_the_true_model_ties_with_garch_and_a_narrow_one_loses():
    prices = make_prices(2500)["AAA"].to_numpy()
    models = [make_lognormal_model("true", 0.01), make_lognormal_model("narrow", 0.004)]
    true, narrow = short_horizons.score_series(models, prices, 1000)
    for horizon in short_horizons.HORIZONS:
        assert true[f"All levels, {horizon}-day"] == pytest.approx(0, abs=0.02)
        assert narrow[f"1% and 5%, {horizon}-day"] > 0.3
    assert true["Under 1%, from prices"] == pytest.approx(0.01, abs=0.008)


def test_garch_quantiles_read_no_price_after_the_origin():
    prices, origins = make_prices(900)["AAA"].to_numpy(), np.array([600, 700])
    changed = np.where(np.arange(900) > 700, 2 * prices, prices)
    np.testing.assert_array_equal(
        short_horizons.forecast_garch_quantiles(prices, origins),
        short_horizons.forecast_garch_quantiles(changed, origins),
    )


@pytest.mark.parametrize(("series_count", "length"), [(200, 72), (2, 1200)])
def test_seasonal_scores_are_relative_to_seasonal_naive(tmp_path, series_count, length):
    write_cycles(tmp_path / "cycles_monthly.parquet", series_count, length)
    models = [BASELINES["seasonal-naive"], BASELINES["random-walk"]]
    rows = parse_rows(seasons.format_tables(models, tmp_path, 200))
    assert rows["All"][0] == "1.000"
    assert float(rows["cycles_monthly"][1]) > 5
    assert float(rows["Share in the 80% band"][0]) == pytest.approx(0.83, abs=0.05)


def test_a_seasonal_file_without_a_frequency_is_refused(tmp_path):
    write_cycles(tmp_path / "cycles_other.parquet", 2, 72)
    with pytest.raises(UserError, match=r"cycles_other\.parquet must end in one of hourly"):
        seasons.format_tables([], tmp_path, 10)


@pytest.mark.slow
def test_the_command_scores_the_bundled_model_on_walks(tmp_path, capsys):
    make_prices(1200).to_parquet(tmp_path / "walks_daily.parquet")
    model_card.main(panels=tmp_path, windows=30)
    rows = parse_rows(capsys.readouterr().out)
    assert float(rows["Step 1"][0]) == pytest.approx(1, abs=0.1)
    assert float(rows["All"][0]) == pytest.approx(1, abs=0.15)
    assert rows["Panel"][:2] == ["Standard: default", "Standard: bare"]
