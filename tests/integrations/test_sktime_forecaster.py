from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("sktime")

from sktime.split import ExpandingWindowSplitter
from sktime.utils.estimator_checks import check_estimator

from exf_jax.integrations.sktime import ExfForecaster

pytestmark = pytest.mark.slow
# The checks compile 15 shapes, which is quicker with two small layers.
TINY_MODEL = str(Path(__file__).parents[1] / "reference" / "unusual")
DAYS = pd.period_range("2024-01-01", periods=67, freq="D", name="day")


def make_panel(values, days=DAYS[:64], column="y"):
    index = pd.MultiIndex.from_product([list("abcd")[: len(values)], days], names=["id", "day"])
    return pd.DataFrame({column: np.ravel(values)}, index)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model", [TINY_MODEL, pytest.param(None, marks=pytest.mark.long)], ids=["tiny", "bundled"]
)
def test_check_estimator_passes_with_no_test_skipped(model):
    results = check_estimator(ExfForecaster(model), raise_exceptions=True, verbose=False)
    assert len(results) > 300
    assert set(results.values()) == {"PASSED"}
    assert not ExfForecaster.get_class_tag("tests:skip_by_name")


def test_ragged_panel_is_one_call_and_equals_predict(bundled_model, walks, forecast_calls):
    walks[1, :20] = walks[2, -2:] = np.nan
    forecaster = ExfForecaster(bundled_model).clone().fit(make_panel(walks).dropna())
    actual = forecaster.predict_quantiles(fh=[1, 3], alpha=[0.005, 0.9])
    assert forecast_calls == [4]
    expected = bundled_model.predict(walks, 3, quantiles=[0.005, 0.9])[..., [0, 2]]
    np.testing.assert_allclose(actual, expected.swapaxes(1, 2).reshape(-1, 2), rtol=1e-6)
    assert actual.index[-1] == ("d", DAYS[66])


def test_exogenous_data_reaches_its_own_instance(bundled_model, walks):
    future = walks[2:, -1:] * [1.02, 1.04, 1.06]
    forecaster = ExfForecaster().fit(make_panel(walks[:2]), make_panel(walks[2:], column="x"))
    actual = forecaster.predict([1, 2, 3], make_panel(future, DAYS[64:], "x"))
    known = np.vstack([np.full((2, 3), np.nan), future])
    expected = bundled_model.point(walks, 3, [0, 1, 0, 1], known)[:2]
    np.testing.assert_allclose(actual["y"], expected.ravel(), rtol=1e-6)
    assert not np.allclose(actual, forecaster.predict([1, 2, 3]), rtol=1e-6)


def test_update_predict_reads_only_up_to_each_cutoff(bundled_model, walks):
    series = pd.Series(walks[0], DAYS[:64])
    forecaster = ExfForecaster().fit(series[:60], fh=1)
    actual = forecaster.update_predict(series[60:], ExpandingWindowSplitter(1, initial_window=1))
    expected = [bundled_model.point(walks[0, :end], 1)[0] for end in (61, 62, 63)]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
