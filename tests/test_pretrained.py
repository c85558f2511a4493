"""The behaviour of the bundled weights, with preprocessing off."""

import functools

import numpy as np
import pytest

import exf_jax
from data_gen.corpus import Corpus
from data_gen.shard import Bucket
from data_gen.windows import sample_windows
from exf_jax.evaluation import compute_pinball_loss
from exf_jax.model import count_params

pytestmark = pytest.mark.slow

ROWS = 256
Z_90 = 1.2816


@pytest.fixture(scope="module")
def model():
    model = exf_jax.from_pretrained()
    model.predict = functools.partial(model.predict, preprocess=False)
    return model


@pytest.fixture
def steps():
    return np.random.default_rng(0).standard_normal((ROWS, 260))


def compute_band_width(model, series, horizon=1):
    low, high = model.interval(series, horizon, nonnegative=False)
    return high - low


def compute_mean_loss(model, forecast, actual):
    return np.nanmean(compute_pinball_loss(actual, forecast, model.quantiles))


def test_it_is_small_and_says_what_it_was_trained_for(model):
    assert count_params(model.config) < 1_000_000
    assert (model.context_length, model.max_horizon, len(model.quantiles)) == (512, 512, 21)
    with pytest.raises(exf_jax.UserError, match="512"):
        model.predict(np.arange(30.0), 513)


@pytest.mark.parametrize("length", [60, 260, 512])
def test_the_one_step_band_of_a_gaussian_walk_is_within_15_percent(model, length):
    walks = np.random.default_rng(length).standard_normal((ROWS, length)).cumsum(axis=1)
    assert np.median(compute_band_width(model, walks)) / (2 * Z_90) == pytest.approx(1, abs=0.15)


def test_tripled_volatility_widens_the_band(model, steps):
    baseline = compute_band_width(model, steps.cumsum(axis=1))
    steps[:, -20:] *= 3
    assert np.median(compute_band_width(model, steps.cumsum(axis=1)) / baseline) >= 1.6


def test_seven_missing_last_days_at_least_double_the_band(model, steps):
    walks = steps.cumsum(axis=1)
    complete = compute_band_width(model, walks)
    walks[:, -7:] = np.nan
    assert np.median(compute_band_width(model, walks) / complete) >= 2


def test_after_a_halt_the_forecast_starts_from_the_price_that_ended_it(model, steps):
    walks = steps.cumsum(axis=1)
    walks[:, -21:-1] = np.nan
    assert np.median(np.abs(model.point(walks, 1, nonnegative=False)[:, 0] - walks[:, -1])) < 0.6


@pytest.mark.parametrize("drift", [-0.4, 0.4])
def test_after_a_strong_run_the_median_starts_at_the_last_price(model, steps, drift):
    steps[:, -100:] += drift
    walks = steps.cumsum(axis=1)
    changes = model.point(walks, 20, nonnegative=False) - walks[:, -1:]
    assert np.median(np.abs(changes[:, 0])) < 0.5
    distance_to_mean = walks.mean(axis=1) - walks[:, -1]
    assert np.median(changes[:, -1] / distance_to_mean) < 0.03


def test_a_walks_band_keeps_widening(model, steps):
    widths = np.median(compute_band_width(model, steps.cumsum(axis=1), 512), axis=0)
    horizons = 2 ** np.arange(10)
    assert np.all(widths[horizons[1:] - 1] > 1.2 * widths[horizons[:-1] - 1])
    assert np.all(np.abs(np.log(widths[horizons - 1] / (2 * Z_90 * horizons**0.5))) < 0.4)


def test_no_quantile_of_a_walk_steps_at_or_beside_a_patch_boundary(model, steps):
    quantiles = model.predict(steps.cumsum(axis=1), 64, nonnegative=False)
    offsets = (quantiles - quantiles[:, 10:11])[:, [0, 1, 2, 18, 19, 20]]
    excess_growth = np.diff(np.log(np.abs(offsets) / np.sqrt(np.arange(1, 65))))[..., 8:]
    assert np.median(np.abs(excess_growth), axis=0).max() < 0.04
    median_changes = np.diff(quantiles[:, 10]) / (quantiles[:, 18] - quantiles[:, 2])[:, 1:]
    assert np.median(np.abs(median_changes[:, 8:]), axis=0).max() < 0.008


def test_returns_get_a_flat_band_around_zero(model, steps):
    low, high = model.interval(steps, 20)
    np.testing.assert_allclose(np.median(low, axis=0), -Z_90, atol=0.2)
    np.testing.assert_allclose(np.median(high, axis=0), Z_90, atol=0.2)


@pytest.mark.parametrize(("period", "length"), [(4, 40), (12, 96), (7, 260), (24, 512)])
def test_a_strong_season_is_continued(model, period, length):
    rng, time = np.random.default_rng(period), np.arange(length + period)
    angle = 2 * np.pi * time / period + rng.uniform(0, 7, (ROWS, 1))
    series = np.sin(angle) + 0.4 * np.cos(2 * angle) + 0.1 * rng.standard_normal(angle.shape)
    error = model.point(series[:, :length], period) - series[:, length:]
    assert np.sqrt(np.mean(error**2)) < 0.35 * series.std()


def test_a_smooth_trend_is_continued(model, steps):
    series = np.cumsum(1 + 0.1 * steps[:, :60], axis=1)
    increase = model.point(series, 12)[:, -1] - series[:, -1]
    assert np.median(increase) == pytest.approx(12, rel=0.15)


def test_a_peg_with_a_little_noise_stays_at_its_level(model, steps):
    low, high = model.interval(7.8 + 0.001 * steps, 20)
    assert np.all((low > 7.79) & (high < 7.81))


def test_a_rate_near_zero_may_go_below_it(model, steps):
    rates = 0.02 * steps.cumsum(axis=1)
    rates += 0.01 - rates[:, -1:]
    assert np.mean(model.interval(rates, 20, nonnegative=False)[0][:, -1] < 0) > 0.9


@pytest.mark.parametrize("size", [2, 20, 500])
def test_grouping_unrelated_series_costs_under_one_percent(model, size):
    walks = np.random.default_rng(size).standard_t(6, (2000, 280)).cumsum(axis=1)
    past, future = walks[:, :260], walks[:, 260:]
    alone, grouped = (
        compute_mean_loss(model, model.predict(past, 20, ids, nonnegative=False), future)
        for ids in (None, np.arange(2000) // size)
    )
    assert grouped < 1.01 * alone


# Leading series carry little that this network uses, so they are only required to help.
@pytest.mark.parametrize(
    ("group_type", "max_loss_ratio"),
    [("bars", 0.99), ("lead_lag", 1), ("cointegrated", 0.99), ("covariate", 0.99)],
)
def test_related_series_are_forecast_better_together(model, group_type, max_loss_ratio):
    bucket = Bucket(128, 4, 1500, grouped=True)
    corpus = Corpus(buckets=(bucket,), groups=1, kernel_synth=0, trailing_gap=0, holes=0)
    windows = sample_windows(np.random.default_rng(1), corpus, bucket, group_types=(group_type,))
    context, target, ids, known = (array[0] for array in windows)
    rows = np.isfinite(context).sum(axis=1) > 30
    context, target, ids, known = context[rows], target[rows, 0], ids[rows], known[rows]
    scale = np.nanmean(np.abs(np.diff(context)), axis=1, keepdims=True) + 0.01
    together = model.predict(context, 4, ids, known, nonnegative=False) / scale[..., None]
    alone = model.predict(context, 4, nonnegative=False) / scale[..., None]
    assert compute_mean_loss(model, together, target / scale) < max_loss_ratio * compute_mean_loss(
        model, alone, target / scale
    )
