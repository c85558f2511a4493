from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import gmean, norm

import exf_jax
from exf_jax.errors import UserError
from exf_jax.evaluation import Model, Panel
from exf_jax.evaluation.models import baselines
from exf_jax.evaluation.models.registry import resolve_model
from exf_jax.evaluation.monitor import PanelScorer
from exf_jax.forecasting.levels import LEVELS

pytestmark = pytest.mark.slow
CHECKPOINT = "tests/reference/standard"


def make_oracle(frame):
    """Returns a model that locates each context's last value in `frame`, and reads its future."""
    values = frame.to_numpy()
    indices = {value: index for index, value in np.ndenumerate(values)}

    def predict_actual(contexts, horizon):
        padded = np.pad(values, ((0, horizon), (0, 0)), mode="edge")
        origins = [indices[last_value] for last_value in contexts[:, -1]]
        futures = np.array([padded[row + 1 : row + 1 + horizon, column] for row, column in origins])
        return np.repeat(futures[:, None], len(LEVELS), axis=1)

    return predict_actual


def make_scaled_random_walk(width_factor):
    def predict(request):
        last_values = request.contexts[:, -1, None, None]
        return last_values + width_factor * (baselines.predict_random_walk(request) - last_values)

    return Model("scaled", predict)


def predict_true_distribution(contexts, horizon):
    log_returns = 0.02 * norm.ppf(LEVELS)[:, None] * np.sqrt(np.arange(1, horizon + 1))
    return contexts[:, -1, None, None] * np.exp(log_returns)


def predict_noise(contexts, horizon):
    steps = np.random.default_rng(len(contexts)).normal(0, 0.05, (len(contexts), horizon))
    return contexts[:, -1:] * np.exp(steps.cumsum(axis=1))


def predict_nan_on_long_contexts(contexts, horizon):
    return predict_noise(contexts, horizon) * (np.nan if contexts.shape[1] > 52 else 1)


def raise_memory_error(contexts, horizon):
    raise RuntimeError("out of\nmemory")


@pytest.fixture(scope="module")
def result(make_prices, run_evaluation):
    frame = make_prices(700, 20, seed=1)
    models = {
        "oracle": make_oracle(frame),
        "noise": predict_noise,
        "calibrated": predict_true_distribution,
        "narrow": make_scaled_random_walk(0.7),
        "raises": raise_memory_error,
        "returns_nan": predict_nan_on_long_contexts,
        "wrong_shape": lambda contexts, horizon: contexts,
    }
    return run_evaluation(Panel("walks", frame, "weekly", investable=True), models, windows=1200)


@pytest.fixture(scope="module")
def verdicts(result):
    return {verdict.model: verdict for verdict in result.verdicts}


@pytest.fixture
def short_panel(make_prices):
    return Panel("short", make_prices(24, 5), "weekly")


def test_oracle_scores_perfectly(result, verdicts):
    values = result.cells.query("model == 'oracle'").groupby("metric")["value"]
    assert (values.max()[["mase_raw", "mase_difference", "mase_relative", "pinball"]] == 0).all()
    np.testing.assert_allclose(values.min()[["hit_rate", "hit_rate_1", "hit_rate_2", "ic"]], 1)
    assert (result.cells.query("model == 'oracle' and metric == 'return'")["rank"] == 1).all()
    assert result.standings.loc["oracle", "rank_sum"] == 3
    assert verdicts["oracle"].headline.startswith("Its median beats the last value.")


def test_noise_scores_as_chance(result, verdicts):
    scores = result.summary().query("model == 'noise'").set_index("metric")
    assert scores.loc["hit_rate", "value"] == pytest.approx(0.5, abs=0.02)
    assert abs(scores.loc["ic", "value"]) < scores.loc["ic", "margin"]
    assert abs(scores.loc["sharpe", "difference"]) < scores.loc["sharpe", "difference_margin"]
    assert "worse than a random walk" in verdicts["noise"].headline


def test_verdict_distinguishes_calibrated_bands_from_narrow_ones(result, verdicts):
    assert "no better than the last value. Its bands hold up" in verdicts["calibrated"].headline
    assert "hold up" not in verdicts["narrow"].headline
    p_values = result.value_at_risk.query("metric == 'var_5'").groupby("model")["kupiec_p"]
    assert p_values.max()["narrow"] < 1e-6 < p_values.min()["garch-t"]


def test_verdict_and_ranking_agree_on_which_models_are_worse(result, verdicts):
    worse = {name for name, verdict in verdicts.items() if "worse than" in verdict.headline.lower()}
    assert {"noise", "seasonal-naive"} <= worse
    assert set(result.standings.index[-len(worse) :]) == worse


def test_verdict_quotes_value_at_risk_at_the_long_context(make_prices, run_evaluation):
    def predict_narrow_on_long_contexts(request):
        width_factor = 0.3 if request.contexts.shape[1] == 260 else 1
        return make_scaled_random_walk(width_factor).predict(request)

    panel = Panel("p", make_prices(400, 1), "weekly")
    result = run_evaluation(panel, Model("m", predict_narrow_on_long_contexts))
    risks = result.value_at_risk.query("model == 'm' and metric == 'var_1'").set_index("setting")
    assert risks.loc["standard", "trials"] > risks.loc["long", "trials"]
    expected = f"value at risk, at context 260, was exceeded {risks.loc['long', 'value']:.1%}"
    assert any(expected in line for line in result.verdicts[0].evidence)


def test_random_walk_has_no_skill_and_holds_equal_weights(result):
    cells = result.cells.query("model == 'random-walk'")
    assert (cells.query("metric == 'skill'")["value"] == 1).all()
    assert (cells.query("metric == 'ic' and change_period == 0")["value"] == 0).all()
    equal_weight = result.cells.query("model == 'equal-weight'")
    np.testing.assert_array_equal(cells.query("tier == '3'")["value"], equal_weight["value"])
    assert equal_weight["rank"].isna().all()


def test_series_metrics_aggregate_to_the_cells(result):
    selection = "model == 'narrow' and setting == 'long'"
    series = result.series.query(f"{selection} and horizon == 4")
    cells = result.cells.query(f"{selection} and change_period == 0 and tier != '3'").set_index(
        ["horizon", "metric"]
    )
    assert list(series["series"]) == [f"S{index}" for index in range(20)]
    assert gmean(series["skill"]) == pytest.approx(cells.loc[(4, "skill"), "value"])
    assert (series["skill_margin"] > cells.loc[(4, "skill"), "margin"]).all()
    for key in ((4, "mase_raw"), (4, "hit_rate"), (4, "coverage_80"), (1, "var_5")):
        mean = np.average(series[key[1]], weights=series["windows"])
        assert mean == pytest.approx(cells.loc[key, "value"])


@pytest.mark.parametrize(
    ("model", "message"),
    [("raises", "RuntimeError: out of memory"), ("returns_nan", "NaN"), ("wrong_shape", "shape")],
)
def test_failed_model_is_reported_and_not_ranked(result, verdicts, model, message):
    assert message in result.failures[model]
    assert verdicts[model].headline.startswith("Failed")
    assert model not in {*result.cells["model"], *result.series["model"], *result.standings.index}


def test_model_sees_nothing_after_an_origin(run_evaluation):
    recorded_contexts = []

    def extrapolate(contexts, horizon):
        recorded_contexts.append(contexts)
        return contexts[:, -1:] + np.arange(1, horizon + 1)

    # On a ramp, this extrapolation is exact only if the last value is that of the origin.
    panel = Panel("ramp", pd.DataFrame({"a": np.arange(60.0)}), "annual")
    cells = run_evaluation(panel, extrapolate).cells
    assert all((np.diff(contexts) == 1).all() for contexts in recorded_contexts)
    assert (cells.query("model == 'extrapolate' and metric == 'mase_raw'")["value"] == 0).all()


def test_theta_runs_only_on_slow_series(short_panel, run_evaluation):
    assert "theta" not in run_evaluation(short_panel).standings.index
    trend = Panel("trend", pd.DataFrame({"a": np.arange(24.0) ** 1.1}), "annual")
    summary = run_evaluation([short_panel, trend]).summary("panel")
    skills = summary.query("model == 'theta' and metric == 'skill'").set_index("panel")["value"]
    assert skills["short"] == 1
    assert skills["trend"] < 0.9


def test_model_trained_on_real_data_is_scored_only_after_it(make_prices, run_evaluation):
    forecaster = exf_jax.from_pretrained(CHECKPOINT)
    forecaster.metadata["trained_until"] = "2003-06-03"
    # The network's forecasts are irrelevant here, and would compile for six shapes.
    model = replace(resolve_model(forecaster), predict=baselines.predict_drift)
    result = run_evaluation(Panel("p", make_prices(1100, 1, "B"), "daily"), model, windows=20)
    assert list(result.panels["frequency"]) == ["daily", "weekly"]
    assert (result.panels["first_origin"] >= pd.Timestamp("2003-06-03")).all()
    assert "scored only after that" in result.notes[0]


def test_shortest_maximum_horizon_limits_all_models(short_panel, run_evaluation):
    result = run_evaluation(short_panel, Model("m", baselines.predict_drift, max_horizon=3))
    assert result.cells["horizon"].max() == 1
    assert "a model stops at 3 steps" in result.notes[0]


def test_short_history_supports_no_claim(make_prices, run_evaluation):
    frame = make_prices(40, 1, "B")
    result = run_evaluation(Panel("p", frame, "daily"), make_oracle(frame))
    assert result.verdicts[0].headline.startswith("Too little data to tell")


def test_unknown_model_error_lists_the_choices(short_panel, run_evaluation):
    with pytest.raises(UserError, match=r"no model chronos2: .*chronos-2"):
        run_evaluation(short_panel, "chronos2")


def test_checkpoints_get_unique_names(short_panel, run_evaluation):
    model = exf_jax.from_pretrained(CHECKPOINT)
    changed = exf_jax.Forecaster(
        model.config, model.params | {"register": model.params["register"] + 1}
    )
    summary = run_evaluation(short_panel, [CHECKPOINT, model, model, changed]).summary()
    skills = summary.query("metric == 'skill'").set_index("model")["value"]
    assert list(skills.index[-3:]) == ["standard", "model", "model (2)"]
    assert skills["standard"] == skills["model"] != skills["model (2)"]


def test_panel_scorer_matches_evaluate_and_returns_nan_after_divergence(
    short_panel, run_evaluation
):
    model, scorer = exf_jax.from_pretrained(CHECKPOINT), PanelScorer(short_panel)
    summary = run_evaluation(short_panel, model).summary()
    expected = summary.query("metric == 'skill' and model == 'model'")["value"].item()
    scores = scorer(model)
    assert scores["real/skill"] == scores["real/short/skill"] == expected
    params = model.params | {"register": model.params["register"] * np.nan}
    diverged_scores = scorer(exf_jax.Forecaster(model.config, params))
    assert diverged_scores.keys() == scores.keys()
    assert np.isnan(list(diverged_scores.values())).all()
