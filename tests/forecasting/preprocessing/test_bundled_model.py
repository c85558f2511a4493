"""The forecasts that preprocessing guarantees with the bundled model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import exf_jax
from exf_jax.forecasting import PreprocessingWarning

pytestmark = pytest.mark.slow

DIRTY_PRICES = Path(__file__).parents[2] / "dirty_prices"
Z_90 = 1.2816


@pytest.fixture(scope="module")
def bundled():
    return exf_jax.from_pretrained()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_pinball_loss(model, quantiles, actual):
    levels, errors = np.array(model.quantiles)[:, None], actual[:, None] - quantiles
    return np.maximum(levels * errors, (levels - 1) * errors).mean()


def predict_targets(model, panels, known):
    """Forecasts the first row of each `(member, time)` panel, given the others' future."""
    group_count, member_count, length = panels.shape
    future = np.concatenate([np.full_like(known[:, :1], np.nan), known], axis=1)
    return model.predict_with_report(
        panels.reshape(-1, length),
        known.shape[2],
        np.repeat(np.arange(group_count), member_count),
        future.reshape(-1, known.shape[2]),
    ).quantiles[::member_count]


@pytest.mark.parametrize(
    ("name", "last_price", "volatility", "message"),
    [
        ("bad_tick", 100, 0.015, "value at 2024-12-16 as missing"),
        ("collapsed_price", 0.8853, 0.05, "a collapse"),
        ("one_price_100x", 458.45, 0.011, "45423 is 101 times"),
        ("split", 100, 0.015, "jump at 2024-12-11 by 0.1,"),
        ("steady_fall", 0.1, 0.025, "a collapse"),
        ("truncated_download", 108.96, 0.01, "at 2024-06-17 as a bad tick.*last_value='keep'"),
        ("zero_last", 99.7859, 0.015, "zero at 2024-12-17"),
    ],
)
def test_a_dirty_file_gets_a_sound_forecast_and_a_dated_warning(
    bundled, name, last_price, volatility, message
):
    prices = pd.read_csv(DIRTY_PRICES / f"{name}.csv", index_col="Date", parse_dates=True)
    with pytest.warns(PreprocessingWarning, match=f"series 'Close': .*{message}"):
        (forecast,) = bundled.predict(prices, 20)
    assert forecast[10, 0] == pytest.approx(last_price, rel=0.02)
    assert 0.7 < (forecast[18, 0] - forecast[2, 0]) / (2 * Z_90 * volatility * last_price) < 2
    assert forecast.min() > 0


def test_a_scenario_recovers_coefficients_of_either_sign_and_an_event(bundled, rng):
    coefficients = np.array([1.5, -0.8, 3])
    covariates = rng.normal(size=(64, 3, 128)).cumsum(axis=2)
    covariates[:, 2] = rng.random((64, 128)) < 0.1
    noise = 0.3 * rng.normal(size=(64, 128)).cumsum(axis=1)
    panels = np.concatenate([(coefficients @ covariates + noise)[:, None], covariates], axis=1)
    unchanged = np.repeat(covariates[..., -1:], 12, axis=2)
    baseline = predict_targets(bundled, panels, unchanged)[:, 10]
    for shock, coefficient in zip(np.eye(3), coefficients, strict=True):
        effect = predict_targets(bundled, panels, unchanged + shock[:, None])[:, 10] - baseline
        np.testing.assert_allclose(effect[:, 1:], coefficient, rtol=0.2)


def test_an_unrelated_covariate_costs_under_one_percent(bundled, rng):
    walks = rng.standard_t(5, (512, 2, 140)).cumsum(axis=2)
    past, future = walks[..., :128], walks[..., 128:]
    with_covariate, alone = (
        compute_pinball_loss(bundled, quantiles, future[:, 0])
        for quantiles in (
            predict_targets(bundled, past, future[:, 1:]),
            bundled.predict_with_report(past[:, 0], 12).quantiles,
        )
    )
    assert with_covariate < 1.01 * alone


@pytest.mark.parametrize("period", [24, 48, 52, 78, 168])
def test_a_sharp_cycle_is_forecast_better_than_by_seasonal_naive(bundled, rng, period):
    series = np.tile(rng.normal(size=(64, period)), 560 // period + 1)[:, :560]
    series += 0.2 * rng.normal(size=series.shape)
    past, future = series[:, :512], series[:, 512:]
    forecast = bundled.predict(past, 48)
    naive = np.tile(past[:, -period:], 2)[:, :48]
    assert np.abs(forecast[:, 10] - future).mean() < 0.9 * np.abs(naive - future).mean()
    assert 0.65 < np.mean((forecast[:, 2] <= future) & (future <= forecast[:, 18])) < 0.9


@pytest.mark.parametrize("length", [10, 16])
def test_a_short_walks_band_keeps_widening_and_covers_far_steps(bundled, rng, length):
    walks = rng.normal(size=(128, length + 512)).cumsum(axis=1)
    low, high = bundled.interval(walks[:, :length], 512, nonnegative=False)
    is_covered = (low <= walks[:, length:]) & (walks[:, length:] <= high)
    assert is_covered[:, [63, 255, 511]].mean(axis=0).min() > 0.7
    assert np.median((high - low)[:, 511] / (high - low)[:, 127]) > 1.9


def test_steady_growth_from_a_short_history_does_not_reverse(bundled, rng):
    series = np.cumsum(1 + 0.1 * rng.normal(size=(128, 10)), axis=1)
    gains = bundled.point(series, 512) - series[:, -1:]
    assert (np.diff(gains[:, 19:]) > 0).all()
    assert np.median(gains[:, -1]) == pytest.approx(512, rel=0.35)


def test_a_walks_band_has_no_steps_at_patch_boundaries(bundled, rng):
    low, high = bundled.interval(rng.normal(size=(64, 512)).cumsum(axis=1), 48)
    growth = np.diff(np.log(high - low))
    assert np.mean(growth[:, 15] > 0) > 0.95
    assert growth[:, 31:].min() > -1e-9
    assert growth[:, 31:].max() < 0.03


def test_grouped_bars_keep_the_closes_forecast_and_their_order(bundled, rng):
    days = 100 * np.exp(0.003 * rng.normal(size=(64, 1280)).cumsum(axis=1)).reshape(64, 128, 10)
    bars = np.stack([days[..., 0], days.max(axis=2), days.min(axis=2), days[..., -1]], axis=1)
    rows, unknown = bars.reshape(256, 128), np.full((256, 12), np.nan)
    grouped = bundled.predict(rows, 12, np.repeat(np.arange(64), 4), unknown)
    opening, high, low, close = np.moveaxis(grouped.reshape(64, 4, 21, 12), 1, 0)
    np.testing.assert_allclose(close, bundled.predict(rows, 12)[3::4], rtol=1e-5)
    assert (high >= np.maximum(opening, close)).all()
    assert (low <= np.minimum(opening, close)).all()


def test_returns_get_the_tails_that_their_prices_get(bundled, rng):
    volatility = np.exp(0.05 * rng.normal(size=(64, 512)).cumsum(axis=1).clip(-15, 15))
    returns = 0.005 * volatility * rng.standard_t(4, (64, 512))
    returns -= returns.mean(axis=1, keepdims=True)
    from_returns = bundled.predict(returns, 48)[..., 0]
    from_prices = bundled.predict(returns.cumsum(axis=1), 48, nonnegative=False)[..., 0]
    ratios = (from_returns[:, 10] - from_returns[:, 0]) / (from_prices[:, 10] - from_prices[:, 0])
    assert np.mean(np.abs(ratios - 1) < 0.01) > 0.95
