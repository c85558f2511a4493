import importlib.util

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen.frequencies import TABLE_5
from exf_jax import UserError
from exf_jax.evaluation import Panel
from exf_jax.evaluation.data.planning import (
    Budget,
    find_first_unseen_origin,
    plan_evaluation,
    plan_panel,
)
from exf_jax.evaluation.data.suite import load_built_in_suite
from exf_jax.evaluation.data.window_geometry import PROTOCOLS
from exf_jax.evaluation.data.windows import find_valid_origins


def test_long_panel_gets_table_5_and_the_long_context(make_prices):
    tasks, notes = plan_panel(Panel("p", make_prices(3000, 1, "B"), "daily"), Budget())
    assert [(task.context_length, task.horizons) for task in tasks] == [
        (length, horizons) for length in (260, 512) for horizons in ((5, 20), (65, 130, 260))
    ]
    assert not notes


def test_short_panel_gets_a_shorter_context_and_a_note(make_prices):
    tasks, notes = plan_panel(Panel("p", make_prices(250, 1, "B"), "daily"), Budget())
    assert [(task.context_length, task.horizons) for task in tasks] == [(125, (5, 20))]
    assert "the context is 125 steps, not 260" in notes[0]


@given(
    step_count=st.integers(2, 700),
    series_count=st.integers(1, 40),
    frequency=st.sampled_from(list(PROTOCOLS)),
    window_count=st.integers(1, 500),
    first_origin=st.integers(0, 300),
    seed=st.integers(0, 99),
)
def test_any_panel_gets_valid_tasks_or_a_note(
    step_count, series_count, frequency, window_count, first_origin, seed
):
    rng = np.random.default_rng(seed)
    values = np.exp(rng.normal(0, 0.1, (step_count, series_count)).cumsum(axis=0))
    start, end = np.sort(rng.integers(-step_count, 2 * step_count, (2, series_count)), axis=0)
    times = np.arange(step_count)[:, None]
    values[(times < start) | (times > end)] = np.nan
    panel = Panel("p", pd.DataFrame(values), frequency, investable=True)
    tasks, notes = plan_panel(panel, Budget(*[window_count] * 3), first_origin)
    assert tasks or notes
    for task in tasks:
        assert task.window_count
        assert task.origins[0] >= max(first_origin, task.context_length - 1)
        assert np.isfinite(task.windows.extract_contexts()[:, -1]).all()
        if task.is_backtest:
            assert (np.diff([*task.origins, step_count - 1]) == task.stride).all()
            assert not any(horizon % task.stride for horizon in task.horizons)
        else:
            assert (np.diff(task.origins) > 0).all()
            assert task.origins[-1] + task.horizons[-1] < step_count


def test_valid_origins_do_not_depend_on_later_values(make_prices):
    values = make_prices(100).to_numpy().T.copy()
    expected = find_valid_origins(values, 20)[:, :61]
    values[:, 61:] = np.nan
    np.testing.assert_array_equal(find_valid_origins(values, 20)[:, :61], expected)


def test_pegged_panel_is_skipped_with_a_note(make_prices):
    tasks, notes = plan_panel(Panel("peg", make_prices(400) * 0 + 7.8, "weekly"), Budget())
    assert not tasks
    assert "too few changes" in notes[0]


def test_pegged_series_among_prices_is_named(make_prices):
    tasks, notes = plan_panel(Panel("fx", make_prices(400).assign(HKD=7.8), "weekly"), Budget())
    assert len(tasks[0].columns) == 6
    assert "excluded HKD" in notes[0]


def test_weeks_end_on_friday_and_an_incomplete_week_is_dropped():
    frame = pd.DataFrame({"a": np.arange(12.0)}, pd.bdate_range("2024-01-01", periods=12))
    weeks = Panel("p", frame, "daily").resample_weekly().frame["a"]
    assert weeks.to_dict() == {pd.Timestamp("2024-01-05"): 4, pd.Timestamp("2024-01-12"): 9}


def test_intraday_origins_do_not_alias_with_the_time_of_day(make_prices):
    # Evenly spaced, these 100 origins would be exactly 24 hours apart.
    panel = Panel("p", make_prices(512 + 99 * 24 + 24, 1, "h"), "hourly")
    (task,), _ = plan_panel(panel, Budget(100))
    assert len(set(task.origins % 24)) > 20


@pytest.mark.parametrize(
    ("frequency", "trained_until", "expected"),
    [
        ("D", "2024-01-03", "2024-01-03"),
        ("W-FRI", "2024-01-03", "2024-01-05"),
        ("h", "2024-01-03", "2024-01-03 23:00"),
        ("h", "2024-01-03T10:00:00", "2024-01-03 10:00"),
    ],
)
def test_first_origin_has_no_outcome_in_the_training_data(frequency, trained_until, expected):
    times = pd.date_range("2024-01-01", periods=100, freq=frequency)
    assert times[find_first_unseen_origin(["2023-01-01", trained_until], times)] == pd.Timestamp(
        expected
    )


@pytest.mark.slow
def test_built_in_suite_covers_table_5_in_about_10_000_windows():
    pytest.importorskip("skfolio")
    tasks, _ = plan_evaluation(load_built_in_suite())
    planned = {(task.panel.frequency, horizon) for task in tasks for horizon in task.horizons}
    assert planned == {(name, h) for name, geometry in TABLE_5.items() for h in geometry.horizons}
    assert sum(task.window_count for task in tasks) == pytest.approx(10_000, rel=0.1)


def test_built_in_suite_names_its_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"skfolio is not installed.*\[skfolio\]"):
        load_built_in_suite()
