"""Backtests of intraday bars, groups and covariates must forecast as `predict_df` does."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import exf_jax
from exf_jax.evaluation import Model, Request
from exf_jax.evaluation.data.loading import PanelLoader
from exf_jax.evaluation.data.tasks import Task
from exf_jax.evaluation.models import baselines
from exf_jax.evaluation.models.checkpoint import wrap_forecaster
from exf_jax.evaluation.models.group_inference import forecast_groups
from exf_jax.evaluation.models.inference import forecast_windows
from exf_jax.forecasting.levels import LEVELS

pytestmark = pytest.mark.slow
BARS_PER_SESSION = 13


def run_linear_network(contexts, horizon, group_ids, future_covariates):
    """Returns quantiles that depend on every input of each group, without compiling anything."""
    quantiles = baselines.predict_random_walk(Request(contexts, horizon))
    signals = np.nanstd(contexts, axis=1)
    if future_covariates is not None:
        signals += np.nansum(future_covariates, axis=1)
    if group_ids is not None:
        signals = np.bincount(group_ids, signals)[group_ids]
    return quantiles + 0.01 * signals[:, None, None]


class LinearForecaster(exf_jax.Forecaster):
    def predict_with_report(self, series, horizon, group_ids=None, future_covariates=None, **_):
        contexts = np.array(series)
        assert (np.isfinite(contexts).sum(axis=1) >= 2).all()
        quantiles = run_linear_network(contexts, horizon, group_ids, future_covariates)
        return SimpleNamespace(quantiles=quantiles, corrections=[])


@pytest.fixture(scope="module")
def forecaster():
    model = exf_jax.from_pretrained("tests/reference/standard")
    return LinearForecaster(model.config, model.params)


def make_bars(session_count, symbols="A"):
    """Returns 30-minute bars whose overnight move is eight times an ordinary one."""
    rng, days = np.random.default_rng(0), pd.bdate_range("2024-01-01", periods=session_count)
    offsets = pd.timedelta_range("9:30:00", periods=BARS_PER_SESSION, freq="30min")
    times = (days.to_numpy()[:, None] + offsets.to_numpy()).ravel()
    volatility = np.tile([0.008, *[0.001] * (BARS_PER_SESSION - 1)], session_count)
    frames = []
    for symbol in symbols:
        close = 100 * np.exp(rng.normal(0, volatility).cumsum())
        noise = np.exp(0.0005 * np.abs(rng.normal(size=(3, len(close)))))
        columns = {
            "open": close * noise[0],
            "high": close * noise[0] * noise[1],
            "low": close / noise[2],
        }
        frames.append(pd.DataFrame({"time": times, "symbol": symbol, **columns, "close": close}))
    return pd.concat(frames, ignore_index=True)


def test_intraday_bands_cover_opens_and_other_bars_alike():
    def compute_coverage(**options):
        past = exf_jax.rolling_forecasts(
            make_bars(150), 1, "random-walk", min_context=200, **options
        )
        is_open = past["timestamp"].dt.hour == 9
        return past["target"].between(past["0.1"], past["0.9"]).groupby(is_open).mean()

    assert compute_coverage().between(0.72, 0.88).all()
    assert not compute_coverage(preprocess=False).between(0.5, 0.95).any()


def test_intraday_panel_is_scored(run_evaluation):
    def predict_last_value(contexts, horizon):
        return np.repeat(contexts[:, -1:], horizon, axis=1)

    result = run_evaluation(make_bars(100), predict_last_value, windows=200)
    assert result.panels[["frequency", "investable"]].to_numpy().tolist() == [["intraday", False]]
    assert sorted(set(result.cells["horizon"])) == [1, 12, 48]
    assert "1 bar ahead" in result.verdicts[0].evidence[0]
    assert next(iter(result.evaluator.results)).panel.season_length == BARS_PER_SESSION


@pytest.mark.parametrize(
    ("is_intraday", "options"),
    [
        (True, {}),
        (True, {"group": True}),
        (False, {"group_by": "sector", "past_covariates": "driver"}),
        (False, {"future_covariates": "driver"}),
    ],
)
def test_backtest_forecast_equals_predict_df_at_the_same_origin(forecaster, is_intraday, options):
    frame = make_bars(8, "ABC")
    if not is_intraday:
        rng = np.random.default_rng(1)
        frame = frame.assign(
            time=np.tile(pd.bdate_range("2024-01-01", periods=len(frame) // 3), 3),
            sector=frame["symbol"].map({"A": "x", "B": "y", "C": "x"}),
            driver=rng.normal(size=len(frame)).cumsum(),
        )
    options = {"id_columns": "symbol", **options}
    (panel,) = PanelLoader(options=options).load_panels(frame)
    length = min(forecaster.context_length, 96)
    origins = np.array([length - 1, length + 1])
    task = Task(panel, "long", length, (4,), np.array([1, 2]), origins)
    model = wrap_forecaster(forecaster, "model")
    batches = (
        forecast_groups(model, task) if panel.groups else forecast_windows(model, task.windows)
    )
    ((rows, quantiles),) = batches
    expected = forecaster.predict_df(frame, 4, origin=panel.frame.index[origins[0]], **options)
    expected = expected.sort_values(["id", "timestamp"])
    expected = expected.filter(regex=r"^0\.").to_numpy().reshape(3, 4, -1).transpose(0, 2, 1)
    assert list(rows) == [0, 1, 2, 3]
    np.testing.assert_allclose(quantiles[:2], expected[1:], rtol=1e-9)


def test_verdict_tells_a_useful_covariate_from_a_past_only_one(make_prices, run_evaluation):
    def predict_from_driver(request):
        """Follows the known future of the next row, which is the group's covariate."""
        quantiles = baselines.predict_random_walk(request)
        if request.future_covariates is not None:
            quantiles[::2] += (request.future_covariates - request.contexts[:, -1:])[1::2, None]
        return quantiles

    model = Model("m", baselines.predict_random_walk, LEVELS, predict_groups=predict_from_driver)
    frame = make_prices(250, 1).rename(columns={"S0": "close"})
    frame["driver"] = frame["close"] + np.random.default_rng(0).normal(0, 0.1, 250)
    known = run_evaluation(frame, model, future_covariates="driver", windows=100)
    past = run_evaluation(frame, model, past_covariates="driver", windows=100)
    assert known.verdicts[1].model == "m + covariates"
    assert known.verdicts[1].headline.startswith("The added series help.")
    assert past.verdicts[1].headline.startswith("The added series make no measurable difference.")
    assert known.series.query("model == 'm + covariates'")["group_skill"].max() < 0.8


def test_group_member_that_is_not_yet_listed_does_not_fail_the_model(
    forecaster, make_prices, run_evaluation
):
    prices = make_prices(40, 3)
    prices.iloc[:30, 0] = np.nan
    result = run_evaluation(prices, forecaster, group_by="all", windows=20)
    assert not result.failures
    assert "model + groups" in result.standings.index
