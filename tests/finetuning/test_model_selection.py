import numpy as np
import pytest

from exf_jax.finetuning.model_selection import EarlyStopping, ValidationResult, estimate_gain
from exf_jax.finetuning.windows import BLOCK_COUNT, TimeSplit
from tests.finetuning.test_windows import make_group


def test_a_gain_must_hold_throughout_the_validation_period():
    before = np.array([1.0, 3, 1, 2, 1, 1, 5, 1])
    uniform = estimate_gain(before, 0.9 * before, 200)
    one_block = estimate_gain(before, before - np.eye(8)[0] * 0.9, 200)
    assert (uniform.share, uniform.margin) == (pytest.approx(0.1), pytest.approx(0))
    assert 0.05 < one_block.share < one_block.margin


def test_a_fitted_drift_is_rarely_significant_on_a_random_walk():
    def is_significant(seed, drift=0.05):
        split = TimeSplit(
            [make_group(np.random.default_rng(seed).normal(size=900).cumsum())], 0.2, 1
        )
        period_length = split.validation.max_horizon
        windows = split.sample_validation_windows(256, (8, period_length // BLOCK_COUNT))
        changes = windows.target - windows.context[:, -1:]
        forecasts = (0, drift * np.arange(1, changes.shape[1] + 1))
        errors = (np.nansum(np.abs(changes - x).reshape(BLOCK_COUNT, -1), 1) for x in forecasts)
        gain = estimate_gain(*errors, period_length)
        return gain.share > gain.margin

    assert np.mean([is_significant(seed) for seed in range(200)]) <= 0.05


def test_early_stopping_retains_the_best_moving_average():
    def score_params(params):
        return ValidationResult(abs(params["weight"] - 3), np.zeros(BLOCK_COUNT), 0.8)

    stopping = EarlyStopping(score_params, random_walk_loss=9, patience=2, decay=0.5)
    # The averages are 0, 2, 3, 7 and NaN.
    stops = [stopping(step, {"weight": x})[1] for step, x in enumerate([0, 4, 4, 11, np.nan])]
    assert stops == [False] * 4 + [True]
    assert (stopping.best_step, stopping.best_params) == (2, {"weight": 3})
