import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from data_gen.financial.parameters import make_parameters
from data_gen.financial.process import Process
from data_gen.financial.profiles import simulate_profile
from data_gen.financial.timeline import Timeline

ROW_COUNT = 100


def simulate_cycles(period=24, cycle_count=28, **parameters):
    matrix = make_parameters(ROW_COUNT, profile=1, period=period, step=1 / period, **parameters)
    process = Process(np.random.default_rng(0), Timeline(period * cycle_count), matrix)
    return simulate_profile(process).reshape(ROW_COUNT, cycle_count, period)


@given(st.integers(2, 400))
def test_static_profile_repeats_exactly(period):
    cycles = simulate_cycles(period, 3, profile_peak=2, profile_sharpness=0.5)
    np.testing.assert_array_equal(cycles[:, 0], cycles[:, 2])
    assert cycles.std(axis=2).min() > 0


def test_profile_is_the_standard_deviation():
    assert simulate_cycles(96, 1).std(axis=2) == pytest.approx(1, abs=0.03)


def test_sharpness_gives_peaks_if_positive_and_plateaus_if_negative():
    plateaus, plain, peaks = (
        stats.kurtosis(simulate_cycles(profile_sharpness=value)[:, 0], axis=1).mean()
        for value in (-1, 0, 1)
    )
    assert plateaus + 0.2 < plain < peaks - 1


def test_weekends_are_lower_and_flatter_and_recur_weekly():
    cycles = simulate_cycles(long_period=168, long_profile=2, weekend_damping=0.8)
    weeks = cycles.reshape(ROW_COUNT, 4, 7, 24)
    assert np.mean(weeks[:, 0] == weeks[:, 1]) > 0.9  # The others are holidays.
    levels, amplitudes = weeks[:, 0].mean(axis=2), weeks[:, 0].std(axis=2)
    assert np.mean(np.median(levels, axis=1) - levels.min(axis=1)) > 1.5
    assert np.mean(amplitudes.min(axis=1) / amplitudes.max(axis=1)) < 0.6


def test_shape_drift_is_autoregressive_across_cycles():
    cycles = simulate_cycles(12, 40, profile_drift=3, profile_drift_timescale=5)
    for lag in (1, 5):
        expected = 2 * 3**2 * (1 - np.exp(-lag / 5))
        assert np.mean((cycles[:, lag:] - cycles[:, :-lag]) ** 2) == pytest.approx(
            expected, rel=0.1
        )


def test_modulation_varies_the_amplitude_but_not_the_shape():
    cycles = simulate_cycles(modulation=0.4, modulation_timescale=5)
    assert np.log(cycles.std(axis=2)).std() == pytest.approx(0.4, abs=0.08)
    shapes = stats.zscore(cycles, axis=2)
    assert np.mean(shapes[:, 0] * shapes[:, -1]) > 0.95
