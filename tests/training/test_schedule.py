import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_collections import ConfigDict

from exf_jax.training.schedule import LearningRateTable, make_schedule


def compute_expected_rates(steps, warmup_steps, step_count):
    warmup_steps = min(warmup_steps, step_count)
    decay = (step_count + 1 - steps) / (step_count + 1 - warmup_steps)
    return np.where(steps <= warmup_steps, steps / max(warmup_steps, 1), decay)


@given(st.integers(1, 300), st.integers(0, 400))
def test_the_rate_rises_then_falls_and_is_never_zero(step_count, warmup_steps):
    config = ConfigDict({"learning_rate": 1.0, "warmup_steps": warmup_steps})
    steps = np.arange(1, 301, dtype=np.float32)
    rates = np.asarray(make_schedule(config, step_count)(steps))[:step_count]
    expected = compute_expected_rates(steps[:step_count], warmup_steps, step_count)
    np.testing.assert_allclose(rates, expected, atol=1e-6)
    assert rates.min() > 0


@pytest.mark.parametrize("step_count", [20_000, 2**32 - 1])
def test_the_table_matches_the_schedule_across_chunks(step_count):
    config = ConfigDict({"learning_rate": 1.0, "warmup_steps": 5000})
    table = LearningRateTable(make_schedule(config, step_count))
    steps = np.array([1, 4095, 4096, 4095, 8192, 20_000, 3])
    expected = compute_expected_rates(steps, 5000, step_count)
    np.testing.assert_allclose([table[step] for step in steps], expected, atol=1e-6)
