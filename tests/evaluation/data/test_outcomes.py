import numpy as np
import pandas as pd
import pytest

from exf_jax.evaluation import Panel
from exf_jax.evaluation.data.outcomes import Outcomes
from exf_jax.evaluation.data.planning import Budget, plan_evaluation
from exf_jax.evaluation.models.baselines import BASELINES, RANDOM_WALK
from exf_jax.evaluation.models.inference import forecast_windows


def add_data_errors(prices):
    corrupted = prices.copy()
    corrupted.iloc[:400, 0] *= 10
    corrupted.iloc[:600, 1] *= 2
    corrupted.iloc[450, 2] *= 100
    corrupted.iloc[500, 3] = 0
    return corrupted


@pytest.mark.slow
def test_splits_and_bad_ticks_do_not_change_the_scores(make_prices, run_evaluation):
    def evaluate_prices(frame, **options):
        panel = Panel("p", frame, "daily", investable=True)
        result = run_evaluation(panel, windows=100, weekly=False, **options)
        return result, result.summary().set_index(["model", "metric"])["value"]

    prices = make_prices(760, 5, "B")
    clean_result, expected = evaluate_prices(prices)
    result, actual = evaluate_prices(add_data_errors(prices))
    raw_result, uncorrected = evaluate_prices(add_data_errors(prices), preprocess=False)
    keys = [("garch-t", "skill"), (RANDOM_WALK, "pinball"), ("equal-weight", "volatility")]
    np.testing.assert_allclose(actual[keys], expected[keys], rtol=0.03)
    assert (np.abs(uncorrected[keys] / expected[keys] - 1) > 0.2).all()

    daily = result.corrections.query("frequency == 'daily'").sort_values("series")
    assert list(daily["kind"]) == ["split", "split", "bad_tick", "zero"]
    assert list(daily["timestamp"]) == list(prices.index[[400, 600, 450, 500]])
    assert any("S0" in note and str(prices.index[400].date()) in note for note in result.notes)
    assert clean_result.corrections.empty
    assert raw_result.corrections.empty


def test_every_scored_window_has_its_forecast_and_outcome_in_one_unit(make_prices):
    panel = Panel("p", add_data_errors(make_prices(760, 4, "B")), "daily")
    tasks, _ = plan_evaluation([(panel, Budget(5000, far_windows=0, backtest_windows=0))])
    assert {task.panel.frequency for task in tasks} == {"daily", "weekly"}
    for task in tasks:
        outcomes = Outcomes(task)
        for rows, medians in forecast_windows(BASELINES[RANDOM_WALK], task.windows, None, True):
            log_errors = np.log(outcomes.extract(range(1, 2), rows) / medians[:, 0, :1])
            assert np.nanmax(np.abs(log_errors)) < 0.25
    assert 0 < Outcomes(tasks[0]).excluded_count < 10


def test_rates_and_adjusted_panels_are_not_corrected():
    rates = pd.DataFrame({"rate": np.linspace(5, 6, 100) * np.where(np.arange(100) == 60, 100, 1)})
    panels = [
        Panel("p", rates, "weekly", **options)
        for options in ({}, {"signed": ["rate"]}, {"adjusted": True})
    ]
    plans = [plan_evaluation([(panel, Budget())]) for panel in panels]
    assert [len(plan.tasks[0].panel.corrections) for plan in plans] == [1, 0, 0]
