import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exf_jax import UserError, rolling_forecasts
from exf_jax.evaluation import Model
from exf_jax.evaluation.models import baselines
from exf_jax.forecasting import PreprocessingWarning

CHECKPOINT = "tests/reference/standard"


def test_each_forecast_is_paired_with_its_outcome():
    days = pd.bdate_range("2024-01-01", periods=5)
    frame = pd.DataFrame({"date": days, "a": [1.5, 2.5, 4.5, 8.5, 16.5]})
    past = rolling_forecasts(frame, 2, "random-walk", min_context=3)
    assert list(past.columns[:6]) == ["id", "origin", "step", "timestamp", "target", "0.01"]
    assert past[["origin", "step", "timestamp", "target", "0.5"]].to_numpy().tolist() == [
        [days[2], 1, days[3], 8.5, 4.5],
        [days[2], 2, days[4], 16.5, 4.5],
        [days[3], 1, days[4], 16.5, 8.5],
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::exf_jax.forecasting.PreprocessingWarning")
@pytest.mark.parametrize("model", [*baselines.BASELINES, CHECKPOINT])
@settings(max_examples=3)
@given(origin=st.integers(66, 75), factor=st.sampled_from([0.1, -3]))
def test_values_after_an_origin_change_no_forecast(make_prices, model, origin, factor):
    frame = make_prices(80, 1)
    changed = frame.copy()
    changed.iloc[origin + 1 :] *= factor
    expected, actual = (
        rolling_forecasts(data, 4, model, context=64, min_context=64).drop(columns="target")
        for data in (frame, changed)
    )
    is_past = expected["origin"] <= frame.index[origin]
    pd.testing.assert_frame_equal(actual[is_past], expected[is_past], rtol=1e-6)
    assert not np.allclose(actual.loc[~is_past, "0.9"], expected.loc[~is_past, "0.9"])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["random-walk", CHECKPOINT])
def test_split_in_a_context_is_corrected_and_reported_once(make_prices, model):
    prices = make_prices(80, 1)
    unadjusted = prices.copy()
    unadjusted.iloc[:50] *= 10

    def forecast_upper_decile(frame, **options):
        return rolling_forecasts(frame, 4, model, context=64, min_context=64, **options)["0.9"]

    with pytest.warns(PreprocessingWarning, match=f"S0: .*{prices.index[50].date()}") as caught:
        corrected = forecast_upper_decile(unadjusted)
    assert str(caught.pop(PreprocessingWarning).message).count("S0") == 1
    expected = forecast_upper_decile(prices)
    np.testing.assert_allclose(corrected, expected, rtol=0.01)
    assert not np.allclose(forecast_upper_decile(unadjusted, preprocess=False), expected, rtol=0.2)


def test_origins_begin_after_start_and_after_the_training_data(make_prices):
    frame = make_prices(100, 1)
    model = Model("tuned", baselines.predict_drift, trained_until=frame.index[60].isoformat())
    for start, first_row in ((frame.index[50], 60), (str(frame.index[70].date()), 70)):
        past = rolling_forecasts(frame, 1, model, every=10, start=start)
        assert list(past["origin"]) == list(frame.index[first_row::10])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"horizon": 0}, "horizon is 0"), ({"horizon": 1, "min_context": 200}, "no origin")],
)
def test_invalid_options_are_rejected(make_prices, options, message):
    with pytest.raises(UserError, match=message):
        rolling_forecasts(make_prices(100, 1), model="drift", **options)
