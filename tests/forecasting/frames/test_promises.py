"""The invariants of a forecast, tested through both `predict_df` and `exf forecast`."""

import io
import warnings

import jax
import numpy as np
import pandas as pd
import pytest

import exf_jax
from exf_jax import UserError
from exf_jax.cli import app
from tests.tables.samples import CLOSE, DAYS, REFERENCE_MODEL, make_walk

HORIZON = 5
pytestmark = pytest.mark.slow


def forecast_in_python(frame, horizon, source, options, _):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = exf_jax.from_pretrained(source).predict_df(frame, horizon, **options)
    return result, " ".join(str(warning.message) for warning in caught)


def forecast_with_command(frame, horizon, source, options, fixtures):
    directory, capture = fixtures
    frame.to_csv(directory / "in.csv")
    flags = [] if source is None else ["--model", str(source)]
    for name, value in options.items():
        flags += (
            [f"--{name}"] if value is True else [f"--{name}", ",".join(map(str, np.ravel(value)))]
        )
    app(
        ["forecast", str(directory / "in.csv"), f"--horizon={horizon}", *flags],
        standalone_mode=False,
    )
    printed = capture.readouterr()
    return pd.read_csv(io.StringIO(printed.out)), printed.err


@pytest.fixture(params=[forecast_in_python, forecast_with_command], ids=["python", "command"])
def forecast(request, tmp_path, capsys):
    """Returns each series' `(step, level)` quantiles, and stores the warnings in `warnings`."""

    def run(columns, horizon=HORIZON, source=REFERENCE_MODEL, **options):
        frame = pd.DataFrame({name: pd.Series(values) for name, values in columns.items()})
        frame.index = pd.bdate_range(DAYS[0], periods=len(frame), name="date")
        result, run.warnings = request.param(frame, horizon, source, options, (tmp_path, capsys))
        levels = result.drop(columns=["timestamp", "actual"], errors="ignore").set_index("id")
        return {name: levels.loc[[name]] for name in levels.index.unique()}

    return run


def test_quantiles_are_finite_labelled_and_never_cross(forecast):
    every = forecast({"a": CLOSE})["a"]
    assert np.isfinite(every.to_numpy()).all()
    assert (np.diff(every, axis=1) >= 0).all()
    selected = forecast({"a": CLOSE}, quantiles=[0.9, 0.1 + 1e-9, 0.33])["a"]
    assert list(selected.columns) == ["0.1", "0.33", "0.9"]
    np.testing.assert_allclose(selected[["0.1", "0.9"]], every[["0.1", "0.9"]])
    with pytest.raises(UserError, match=r"0\.0001 is outside"):
        forecast({"a": CLOSE}, quantiles=[0.0001])


def test_a_forecast_is_independent_of_the_batch(forecast):
    alone = forecast({"a": CLOSE})["a"]
    others = {"b": make_walk(40, 1), "c": make_walk(40, 2) * 1e6}
    for columns in ({"a": CLOSE, **others}, {**others, "a": CLOSE}):
        np.testing.assert_allclose(forecast(columns)["a"], alone, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"group": True}])
def test_nothing_after_the_origin_reaches_the_model(forecast, options):
    low = np.linspace(40, 0.01, 40) * np.tile([1, 0.01], 20)
    cut = forecast({"close": low[:36], "volume": CLOSE[:36]}, **options)["close"]
    corrupted = {
        "close": np.append(low[:36], [-1e9] * 4),
        "volume": np.append(CLOSE[:36], [1e9] * 4),
    }
    np.testing.assert_array_equal(forecast(corrupted, origin="2024-03-07", **options)["close"], cut)


def test_forecasts_are_equivariant_to_scale_and_shift(forecast):
    actual = forecast(
        {"a": CLOSE, "tiny": CLOSE * 1e-11, "huge": CLOSE * 1e9, "high": CLOSE + 1e10}
    )
    for restored in (actual["tiny"] * 1e11, actual["huge"] / 1e9, actual["high"] - 1e10):
        np.testing.assert_allclose(restored, actual["a"], rtol=1e-6)


def test_a_constant_is_forecast_exactly_and_a_price_is_nonnegative(forecast):
    crash = np.linspace(40, 0.01, 40) * np.tile([1, 0.01], 20)
    actual = forecast({"peg": np.full(40, 7.8125), "crash": crash})
    assert (actual["peg"].to_numpy() == 7.8125).all()
    assert actual["crash"].to_numpy().min() >= 0


def test_any_length_and_gaps_work_and_unusable_series_are_named(forecast):
    gapped = np.where(np.isin(np.arange(40), [0, 7, 8, 20, 38, 39]), np.nan, CLOSE)
    bad = {"single": [5.5], "infinite": np.append(CLOSE[:39], np.inf)}
    assert list(forecast({"gapped": gapped, "two": [5.5, 6.5], **bad})) == ["gapped", "two"]
    assert "'single' has only one value" in forecast.warnings
    assert "'infinite' has an infinity at 2024-03-13" in forecast.warnings
    with pytest.raises(UserError, match="'infinite' has an infinity"):
        forecast({"infinite": bad["infinite"]})


def test_the_bundled_model_starts_at_the_last_price_and_widens(forecast):
    run = make_walk(260, 5) * np.exp(np.linspace(0, 1.5, 260))
    actual = forecast({"run": run, "walk": make_walk(260, 6)}, horizon=60, source=None)
    assert actual["run"]["0.5"].iloc[0] == pytest.approx(run[-1], rel=0.02)
    assert actual["run"]["0.5"].iloc[-1] > (run[-1] + run.mean()) / 2
    widths = (actual["walk"]["0.9"] - actual["walk"]["0.1"]).to_numpy()
    assert (np.diff(widths[[0, 4, 19, 59]]) > 0).all()


def test_a_horizon_above_the_maximum_is_rejected(forecast, model):
    with pytest.raises(UserError, match=f"1 to {model.max_horizon} steps"):
        forecast({"a": CLOSE}, horizon=model.max_horizon + 1)


def test_many_shapes_compile_a_bounded_number_of_times(forecast, caplog):
    with jax.log_compiles():
        for length in range(33, 48):
            forecast({"a": make_walk(length)}, horizon=length - 32)
    assert sum("Compiling" in record.message for record in caplog.records) <= 2
