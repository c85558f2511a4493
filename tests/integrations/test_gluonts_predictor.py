import numpy as np
import pandas as pd
import pytest

pytest.importorskip("gluonts")

from gluonts.dataset.pandas import PandasDataset
from gluonts.evaluation import Evaluator, make_evaluation_predictions
from gluonts.model.predictor import Predictor

from exf_jax import UserError
from exf_jax.integrations.gluonts import ExfPredictor

pytestmark = pytest.mark.slow
START = pd.Period("2024-01-01", "D")


def test_entries_are_batched_and_equal_predict(bundled_model, walks, forecast_calls):
    entries = [
        {"start": START, "target": walks[0], "item_id": "a"},
        {"start": START, "target": walks[1:3]},
        {"start": START, "target": walks[3]},
    ]
    forecasts = list(ExfPredictor(3, bundled_model, batch_size=2).predict(iter(entries)))
    assert forecast_calls == [3, 1]
    assert (forecasts[0].item_id, forecasts[0].start_date) == ("a", START + 64)
    expected = bundled_model.predict(walks, 3, quantiles=[0.9])[:, 0]
    actual = np.vstack([forecast.quantile(0.9).T for forecast in forecasts])
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_covariates_are_known_or_past_only(bundled_model, walks):
    entry = {"start": START, "target": walks[0, :-3], "feat_dynamic_real": walks[1:2]}
    entry["past_feat_dynamic_real"] = walks[2:]
    known = np.full((4, 3), np.nan)
    known[1] = walks[1, -3:]
    expected = bundled_model.predict(walks[:, :-3], 3, [0] * 4, known)[0]
    np.testing.assert_allclose(ExfPredictor(3).predict_item(entry).forecast_array, expected, 1e-6)
    alone = ExfPredictor(3, use_covariates=False).predict_item(entry)
    np.testing.assert_allclose(alone.forecast_array, bundled_model.predict(walks[0, :-3], 3), 1e-6)
    with pytest.raises(UserError, match="has 10 values, and its target 61"):
        ExfPredictor(3).predict_item(entry | {"feat_dynamic_real": walks[1:2, :10]})


@pytest.mark.filterwarnings("ignore")
def test_a_deserialized_predictor_runs_in_the_evaluator(bundled_model, walks, tmp_path):
    ExfPredictor(3, quantiles=[0.1, 0.5, 0.9]).serialize(tmp_path)
    dataset = PandasDataset(dict(pd.DataFrame(walks.T, pd.period_range(START, periods=64))))
    forecasts, series = make_evaluation_predictions(dataset, Predictor.deserialize(tmp_path))
    metrics, _ = Evaluator([0.1, 0.5, 0.9], num_workers=0)(series, forecasts)
    expected = np.abs(bundled_model.point(walks[:, :-3], 3) - walks[:, -3:]).sum()
    assert metrics["abs_error"] == pytest.approx(expected, rel=1e-4)
