import pandas as pd
import pytest

from exf_jax import UserError
from exf_jax.evaluation import Panel
from exf_jax.evaluation.data.loading import PanelLoader


@pytest.mark.parametrize(
    ("name", "series_count", "asset_class", "investable", "signed_count"),
    [
        ("equity_us_daily", 6, "equities", True, 0),
        ("Exchange Rates", 6, "fx", True, 0),
        ("rates_daily", 6, "rates", False, 6),
        ("macro_inflation", 6, "macro", False, 6),
        ("commodity_futures", 6, "commodities", False, 0),
        ("corporates", 6, "other", True, 0),
        ("AAPL", 1, "other", False, 0),
    ],
)
def test_defaults_follow_the_name(
    make_prices, name, series_count, asset_class, investable, signed_count
):
    (panel,) = PanelLoader().load_panels({name: make_prices(30, series_count)})
    actual = (panel.frequency, panel.asset_class, panel.investable, panel.is_signed.sum())
    assert actual == ("weekly", asset_class, investable, signed_count)


def test_options_apply_to_all_panels_or_to_one(make_prices):
    data = {"a": make_prices(30), "b": make_prices(30)}
    panels = PanelLoader({"a": "rates"}, options={"frequency": "monthly"}).load_panels(data)
    assert [(panel.asset_class, panel.investable, panel.frequency) for panel in panels] == [
        ("rates", False, "monthly"),
        ("other", False, "monthly"),
    ]
    assert all(panel.investable for panel in PanelLoader("macro", True).load_panels(data))
    with pytest.raises(UserError, match="no panel is named 'c': choose from a, b"):
        PanelLoader({"c": "fx"}).load_panels(data)


def test_long_ohlcv_table_is_scored_on_its_close(make_prices):
    closes = make_prices(30, 2)
    bars = closes.stack().rename_axis(["date", "symbol"]).rename("close").reset_index()
    bars = bars.assign(open=bars["close"] - 1, high=bars["close"] + 2, low=1.0, volume=10)
    (panel,) = PanelLoader().load_panels(bars)
    assert panel.frame.to_numpy().tolist() == closes.to_numpy().tolist()


def test_directory_skips_invalid_files_with_a_note(make_prices, tmp_path):
    make_prices(30).to_csv(tmp_path / "valid.csv")
    make_prices(30).to_parquet(tmp_path / "valid.parquet")
    make_prices(30, frequency="2W").to_csv(tmp_path / "biweekly.csv")
    (tmp_path / "empty.csv").touch()
    (tmp_path / "README.md").write_text("About these files.")
    loader = PanelLoader()
    assert [panel.name for panel in loader.load_panels(tmp_path)] == ["valid", "valid (2)"]
    prefixes = [note.partition(",")[0] for note in loader.notes]
    assert prefixes == ["biweekly: skipped", "empty: skipped"]
    with pytest.raises(UserError):
        PanelLoader().load_panels(tmp_path / "empty.csv")


def test_combine_reads_one_file_per_ticker_as_one_panel(make_prices, tmp_path):
    prices, directory = make_prices(30, 5), tmp_path / "stocks"
    directory.mkdir()
    for ticker, closes in prices.items():
        closes.rename("Close").to_csv(directory / f"{ticker}.csv")
    for data in (directory, str(directory / "*.csv"), sorted(directory.iterdir())):
        assert len(PanelLoader().load_panels(data)) == 5
        (panel,) = PanelLoader(combine=True).load_panels(data)
        assert (panel.name, panel.asset_class, panel.investable) == ("stocks", "equities", True)
        assert list(panel.frame) == list(prices)
        assert panel.frame.to_numpy() == pytest.approx(prices.to_numpy())


def test_polars_frame_is_one_panel(make_prices):
    polars = pytest.importorskip("polars")
    (panel,) = PanelLoader().load_panels(polars.from_pandas(make_prices(30).reset_index()))
    assert panel.frame.shape == (30, 6)


def test_seven_day_series_add_no_missing_values_to_five_day_series(make_prices):
    long_frame = pd.concat(
        pd.DataFrame({"id": name, "target": make_prices(400, 1, frequency)["S0"]}).reset_index()
        for name, frequency in (("coin", "D"), ("share", "B"))
    )
    panels = PanelLoader().load_panels(long_frame)
    assert [int(panel.frame.isna().sum().sum()) for panel in panels] == [0, 0]


def test_undated_table_needs_the_frequency_option(make_prices):
    frame, loader = make_prices(30, 1).reset_index(drop=True), PanelLoader()
    assert not loader.load_panels(frame)
    assert "set --frequency to one of hourly, daily" in loader.notes[0]
    (panel,) = PanelLoader(options={"frequency": "monthly"}).load_panels(frame)
    assert panel.frequency == "monthly"


def test_invalid_data_is_rejected(make_prices):
    with pytest.raises(UserError, match="an array has no frequency"):
        PanelLoader().load_panels(make_prices(30).to_numpy())
    with pytest.raises(UserError, match="no frequency is named 'biweekly'"):
        Panel("p", make_prices(30), "biweekly")
    with pytest.raises(UserError, match="infinity"):
        Panel("p", make_prices(30) / 0, "weekly")
