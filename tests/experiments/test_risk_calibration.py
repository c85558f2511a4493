import pytest

from exf_jax.evaluation.risk_backtest import baselines
from experiments import risk_calibration
from tests.risk.fixtures import LognormalModel, make_prices


@pytest.mark.slow
def test_the_true_model_is_calibrated(tmp_path, monkeypatch, capsys):
    make_prices(1000).to_parquet(tmp_path / "walks_daily.parquet")
    monkeypatch.setattr(risk_calibration, "from_pretrained", lambda _: LognormalModel())
    monkeypatch.setattr(baselines, "GARCH_REFIT_INTERVAL", 1000)
    risk_calibration.main([str(tmp_path), "--origin-count", "150"])
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()]
    (row,) = [row for row in rows if row[:3] == ["long-short", "1", "exf"]]
    assert 1 < float(row[3].removesuffix("%")) < 4.5
    assert float(row[6].split()[0]) == pytest.approx(1, abs=0.1)
    assert rows[-1][0] == "walks"
