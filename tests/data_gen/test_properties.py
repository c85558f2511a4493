"""Each property of Table 4 has a statistic that detects it only when it is enabled."""

import numpy as np
import pytest
from scipy import stats

from data_gen.financial.compose import simulate_series
from data_gen.financial.discontinuity import simulate_shocks
from data_gen.financial.parameters import (
    PROPERTIES,
    Quote,
    disable_property,
    make_parameters,
)
from data_gen.financial.process import Process
from data_gen.financial.timeline import Timeline
from data_gen.gallery import PANELS

ROW_COUNT, STEP_COUNT = 400, 1040
DAILY_DEVIATION = 0.2 / 260**0.5


def simulate_pairs(matrix, seed=0):
    process = Process(np.random.default_rng(seed), Timeline(STEP_COUNT), matrix)
    return simulate_series(process, np.arange(ROW_COUNT) // 2 * 2)


def compute_correlation(first, second):
    return np.mean(stats.zscore(first, axis=-1) * stats.zscore(second, axis=-1), axis=-1)


def compute_autocorrelation(values, lag):
    return compute_correlation(values[:, lag:], values[:, :-lag]).mean()


def compute_variance_ratio(level, lag):
    return np.mean((level[:, lag:] - level[:, :-lag]) ** 2) / lag / np.diff(level).var()


def split_changes(values, size):
    return np.diff(values, prepend=values[:, :1]).reshape(len(values), -1, size)


def estimate_hurst_exponent(level):
    sizes = np.array([2, 8, 32, 128])
    return (
        0.5
        + np.polyfit(np.log(sizes), np.log([compute_variance_ratio(level, s) for s in sizes]), 1)[0]
        / 2
    )


def compute_reversed_fraction(level, lag):
    """Returns the fraction of a very large move that is reversed within `lag`."""
    change = np.diff(level)[:, :-lag]
    later_change = level[:, lag + 1 :] - level[:, 1:-lag]
    is_large = np.abs(change) > 12 * DAILY_DEVIATION
    return -np.sum(later_change[is_large] * change[is_large]) / (
        np.sum(change[is_large] ** 2) + 1e-9
    )


def compute_volatility_bimodality(level):
    """Returns Sarle's bimodality coefficient of the monthly log volatility."""
    log_volatility = np.log(split_changes(level, 20).std(axis=2)).ravel()
    return (stats.skew(log_volatility) ** 2 + 1) / stats.kurtosis(log_volatility, fisher=False)


def compute_break_detection_rate(level):
    first, second = split_changes(level, STEP_COUNT // 2).swapaxes(0, 1)
    return np.mean(stats.ttest_ind(first, second, axis=1).pvalue < 0.01)


# Property: the parameters that enable it, and a predicate on the levels.
CASES = {
    "trend": ({"drift": 0.1}, lambda values: stats.ttest_1samp(values[:, -1], 0).pvalue < 1e-6),
    "seasonality": (
        {"season": 0.1, "period": 21},
        lambda values: compute_autocorrelation(np.diff(values), 21) > 0.2,
    ),
    "autocorrelation": (
        {"ar": 0.3, "ma": 0.1},
        lambda values: compute_autocorrelation(np.diff(values), 1) > 0.35,
    ),
    "mean_reversion": ({"reversion": 5}, lambda values: compute_variance_ratio(values, 260) < 0.3),
    "momentum": (
        {"momentum": 3, "momentum_timescale": 0.1},
        lambda values: compute_autocorrelation(split_changes(values, 20).sum(axis=2), 1) > 0.15,
    ),
    "long_range_dependence": (
        {"fractional": 200, "hurst": 0.75},
        lambda values: abs(estimate_hurst_exponent(values) - 0.75) < 0.03,
    ),
    "multi_scale": (
        {"multi_scale": 2, "multi_scale_timescale": 0.05},
        lambda values: (
            0.9
            > compute_variance_ratio(values, 5)
            > 1.5 * compute_variance_ratio(values, 50)
            > 2 * compute_variance_ratio(values, 400)
        ),
    ),
    "volatility": (
        {"volatility": 0.6},
        lambda values: abs(np.diff(values).std() * 260**0.5 - 0.6) < 0.01,
    ),
    "volatility_clustering": (
        {"clustering": 0.35},
        lambda values: compute_autocorrelation(np.diff(values) ** 2, 1) > 0.08,
    ),
    "heteroskedasticity": (
        {"schedule": 0.4},
        lambda values: (
            np.mean(stats.levene(*split_changes(values, 260).swapaxes(0, 1), axis=1).pvalue < 0.01)
            > 0.8
        ),
    ),
    "fat_tails": (
        {"tail": 1 / 5},
        lambda values: abs(stats.t.fit(np.diff(values[:20]).ravel() * 100)[0] - 5) < 0.6,
    ),
    "skewness": ({"skew": -0.3}, lambda values: stats.skew(np.diff(values), axis=None) < -0.4),
    "non_normality": (
        {"mixture": 0.05},
        lambda values: stats.jarque_bera(np.diff(values)).pvalue < 1e-9,
    ),
    "jumps": (
        {"jump_rate": 5, "jump_size": 0.5},
        lambda values: np.mean(np.abs(np.diff(values)) > 6 * DAILY_DEVIATION) > 1.5 / 260,
    ),
    "shocks": (
        {"shock_rate": 0.5, "shock_size": 2, "shock_timescale": 0.05},
        lambda values: compute_reversed_fraction(values, 60) > 0.8,
    ),
    "regime_switching": (
        {"regime_rate": 1, "regime_timescale": 1, "regime_volatility": 1.2},
        lambda values: compute_volatility_bimodality(values) > 5 / 9,
    ),
    "structural_breaks": (
        {"break_rate": 0.5, "break_drift": 3},
        lambda values: compute_break_detection_rate(values) > 0.2,
    ),
    "cross_asset_correlation": (
        {"loading": 0.7},
        lambda values: (
            abs(compute_correlation(np.diff(values[::2]), np.diff(values[1::2])).mean() - 0.49)
            < 0.02
        ),
    ),
    "time_varying_correlation": (
        {"loading": 0.95, "dynamic_correlation": 0.8},
        lambda values: (
            compute_autocorrelation(
                compute_correlation(
                    split_changes(values[::2], 26), split_changes(values[1::2], 26)
                ),
                1,
            )
            > 0.3
        ),
    ),
    "lead_lag": (
        {"loading": 0.9, "lag": np.arange(ROW_COUNT) % 2 * 3},
        lambda values: (
            compute_correlation(np.diff(values[::2])[:, :-3], np.diff(values[1::2])[:, 3:]).mean()
            > 0.5
        ),
    ),
    "cointegration": (
        {"cointegration": 0.5},
        lambda values: (
            compute_variance_ratio(values[::2] - values[1::2], 260) < 0.1
            and compute_variance_ratio(values, 260) > 0.6
        ),
    ),
    "liquidity": (
        {"illiquidity": 0.3},
        lambda values: abs(np.mean(np.diff(values) == 0) - 0.3) < 0.01,
    ),
}


def test_all_22_properties_are_tested_and_drawn():
    assert len(PROPERTIES) == 22
    assert list(CASES) == list(PROPERTIES) == list(PANELS)


@pytest.mark.parametrize("name", CASES)
def test_property_is_detected_only_when_enabled(name):
    parameters, is_detected = CASES[name]
    matrix = make_parameters(ROW_COUNT, **parameters)
    assert is_detected(simulate_pairs(matrix).values)
    disable_property(matrix, name)
    assert not is_detected(simulate_pairs(matrix).values)


def test_default_parameters_give_a_gaussian_random_walk():
    changes = np.diff(simulate_pairs(make_parameters(ROW_COUNT)).values) / DAILY_DEVIATION
    assert stats.kstest(changes.ravel(), "norm").pvalue > 0.01
    assert abs(compute_autocorrelation(changes, 1)) < 0.006


def test_innovations_have_unit_variance_with_tails_skew_and_mixture():
    innovations = simulate_pairs(
        make_parameters(ROW_COUNT, tail=1 / 6, skew=0.4, mixture=0.05)
    ).innovations
    assert innovations.mean() == pytest.approx(0, abs=0.006)
    assert innovations.std() == pytest.approx(1, abs=0.015)


def test_leverage_makes_falls_raise_volatility():
    changes = np.diff(
        simulate_pairs(make_parameters(ROW_COUNT, clustering=0.35, leverage=0.8)).values
    )
    assert compute_correlation(changes[:, :-1], changes[:, 1:] ** 2).mean() < -0.03


def test_drift_walk_variance_grows_with_the_cube_of_time():
    values = simulate_pairs(make_parameters(ROW_COUNT, drift_walk=100)).values
    assert values[:, -1].var() / values[:, STEP_COUNT // 2].var() == pytest.approx(8, rel=0.2)


def test_shock_onset_smooths_the_rise_and_preserves_the_peak():
    parameters = {"shock_rate": 0.5, "shock_size": 2, "shock_timescale": 0.2}
    sudden, slow = (
        simulate_shocks(Process(np.random.default_rng(0), Timeline(STEP_COUNT), matrix)).level
        for matrix in (
            make_parameters(ROW_COUNT, **parameters),
            make_parameters(ROW_COUNT, **parameters, shock_onset_timescale=0.05),
        )
    )
    assert np.abs(np.diff(slow)).max() < 0.2 * np.abs(np.diff(sudden)).max()
    assert np.abs(slow).max(axis=1).sum() / np.abs(sudden).max(axis=1).sum() == pytest.approx(
        1, abs=0.2
    )


def test_bars_are_ordered_and_their_range_and_volume_follow_volatility():
    simulation = simulate_pairs(make_parameters(ROW_COUNT, quote=Quote.EXPONENTIAL, clustering=0.4))
    close, high, low, opening, volume = simulation.simulate_bars(np.arange(ROW_COUNT))
    np.testing.assert_allclose(close, simulation.values)
    assert np.all((low <= np.minimum(opening, close)) & (high >= np.maximum(opening, close)))
    range_correlation = compute_correlation(np.log(high / low), simulation.volatility).mean()
    close_correlation = compute_correlation(
        np.abs(np.diff(np.log(close))), simulation.volatility[:, 1:]
    ).mean()
    assert range_correlation > 1.5 * close_correlation > 0
    assert compute_correlation(np.log(volume), simulation.volatility).mean() > 0.2


def test_fast_volatility_clusters_for_days_and_follows_falls():
    changes = np.diff(
        simulate_pairs(make_parameters(ROW_COUNT, fast_volatility=0.4, leverage=1)).values
    )
    assert changes.std() == pytest.approx(DAILY_DEVIATION, rel=0.03)
    assert compute_autocorrelation(np.abs(changes), 1) > 0.1
    assert abs(compute_autocorrelation(np.abs(changes), 40)) < 0.01
    assert compute_correlation(changes[:, :-1], np.abs(changes[:, 1:])).mean() < -0.1


def test_intraday_volatility_repeats_with_the_period():
    volatility = simulate_pairs(
        make_parameters(ROW_COUNT, intraday_volatility=0.4, period=24)
    ).volatility
    np.testing.assert_allclose(volatility[:, 24:], volatility[:, :-24], rtol=1e-6)
    assert np.log(volatility).std() == pytest.approx(0.4, abs=0.02)


def test_drift_halves_after_drift_timescale():
    matrix = make_parameters(ROW_COUNT, drift=1, drift_timescale=2, volatility=1e-6)
    slope = np.diff(simulate_pairs(matrix).values[0]) * 260
    assert slope[[0, 520]] == pytest.approx([1, 0.5], abs=0.01)


def test_return_quote_gives_the_changes_of_the_level():
    simulation = simulate_pairs(make_parameters(ROW_COUNT, quote=Quote.RETURN, clustering=0.3))
    np.testing.assert_array_equal(simulation.values[:, 1:], np.diff(simulation.level))


@pytest.mark.parametrize(("censoring", "get_bound"), [(0.3, np.min), (-0.3, np.max)])
def test_censoring_clips_its_share_at_a_floor_or_cap(censoring, get_bound):
    values = simulate_pairs(make_parameters(ROW_COUNT, censoring=censoring, reversion=50)).values
    assert np.mean(values == get_bound(values, 1, keepdims=True)) == pytest.approx(0.3, abs=0.02)


def test_outliers_and_autocorrelated_noise_are_transient():
    matrix = make_parameters(ROW_COUNT, outlier_rate=0.01, outlier_size=1e4, outlier_bias=1)
    assert np.mean(simulate_pairs(matrix).values > 10) == pytest.approx(0.01, rel=0.05)
    values = simulate_pairs(make_parameters(ROW_COUNT, noise=100, noise_ar=0.6)).values
    assert (values.std(), compute_autocorrelation(values, 1)) == pytest.approx((20, 0.6), rel=0.02)
