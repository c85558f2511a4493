"""The pipeline's rules, around a Gaussian random walk in place of a trained network."""

import shutil
import subprocess
import sys
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from exf_jax.forecasting import preprocessing
from exf_jax.forecasting.preprocessing import run_pipeline
from exf_jax.forecasting.preprocessing.arrays import get_last_values
from exf_jax.forecasting.preprocessing.bars import Bar, find_bars
from exf_jax.forecasting.preprocessing.periods import detect_periods

LEVELS = (0.01, 0.1, 0.5, 0.9, 0.99)
SCORES = np.array([NormalDist().inv_cdf(level) for level in LEVELS])


def forecast_random_walk(context, horizon, group_ids, future):
    assert context.dtype == np.float32
    assert ((~np.isnan(context)).sum(axis=1) >= 2).all()
    deviations = np.array([np.sqrt(np.mean(np.diff(row[~np.isnan(row)]) ** 2)) for row in context])
    band = SCORES[:, None] * np.sqrt(np.arange(1, horizon + 1))
    return get_last_values(context)[:, None, None] + deviations[:, None, None] * band


def run(contexts, horizon=12, *args, **options):
    return run_pipeline(forecast_random_walk, np.array(contexts), horizon, LEVELS, *args, **options)


def make_cycle(period, length, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    return np.resize(rng.normal(size=period), length) + noise * rng.normal(size=length)


def make_mixed_rows():
    rng = np.random.default_rng(0)
    walk = rng.normal(size=200).cumsum()
    short = np.r_[np.full(190, np.nan), walk[:10]]
    gaps = np.where(rng.random(200) < 0.1, np.nan, make_cycle(12, 200) + 0.1 * walk)
    weekly = make_cycle(8, 200) + 0.5 * (np.arange(200) // 8 % 7 > 4)
    return np.array([walk, short, gaps, weekly, make_cycle(24, 200), rng.standard_t(5, 200)])


@pytest.mark.parametrize(
    ("period", "expected"),
    # A calendar period that is a small multiple is preferred, and so is the day of a week.
    [(3, 12), (168, 24), *((period, period) for period in (4, 7, 12, 13, 24, 48, 52, 78, 169))],
)
def test_the_period_of_a_cycle_on_a_walk_is_detected(period, expected):
    walk = 0.2 * np.random.default_rng(1).normal(size=512).cumsum()
    assert detect_periods(np.array([make_cycle(period, 512) + walk])).tolist() == [expected]


@pytest.mark.parametrize("length", [12, 60, 512])
def test_series_without_a_cycle_rarely_get_a_period(length):
    steps = np.random.default_rng(0).standard_t(4, (300, length))
    line = np.tile(0.1 * np.arange(length), (10, 1))
    rows = np.vstack([steps, steps.cumsum(axis=1), steps.cumsum(axis=1).cumsum(axis=1), line])
    assert np.mean(detect_periods(rows) > 0) < 0.005


def test_ordinary_prices_get_exactly_the_networks_forecast():
    prices = 100 * np.exp(0.01 * np.random.default_rng(0).standard_t(5, (200, 260)).cumsum(axis=1))
    result = run(prices, 32)
    assert result.corrections == []
    assert_array_equal(result.quantiles, run(prices, 32, preprocess=False).quantiles)


def test_a_row_does_not_depend_on_its_batch_its_padding_or_the_horizon():
    rows = make_mixed_rows()
    together = run(rows, 100)
    kinds = {item.kind for item in together.corrections}
    assert kinds == {"season", "returns", "smoothing", "extrapolation"}
    for row, expected in zip(rows, together.quantiles, strict=True):
        padded = np.r_[np.full(77, np.nan), row]
        assert_allclose(run([padded], 41).quantiles[0], expected[:, :41], atol=1e-5)


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e12, 0), (1e-3, 1e6), (1e250, 0)])
def test_every_method_is_equivariant_to_scale_and_shift(scale, shift):
    rows = make_mixed_rows()
    transformed = run(rows * scale + shift, 50, nonnegative=False).quantiles
    assert_allclose((transformed - shift) / scale, run(rows, 50).quantiles, atol=1e-3)


VALUES = st.sampled_from([0, 1, 1.01, 100, 1e-6, 1e9, np.nan]) | st.floats(0.9, 1.1)


@pytest.mark.filterwarnings("error")
@given(st.lists(VALUES, min_size=2, max_size=24), st.integers(1, 6), st.sampled_from([1, 9, 70]))
def test_any_group_gets_finite_ordered_quantiles(values, repeat_count, horizon):
    row = np.r_[1, np.tile(values, repeat_count), 1.02]
    future = np.full((3, horizon), np.nan)
    future[2, 0] = 1
    quantiles = run([row, 2 * row, row[::-1]], horizon, np.zeros(3, int), future).quantiles
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles, axis=1) >= 0).all()
    assert quantiles.min() >= 0


def test_a_positive_series_stays_strictly_positive():
    prices = np.exp(0.05 * np.random.default_rng(0).normal(size=(20, 260)).cumsum(axis=1))
    assert run(prices, 260, preprocess=False).quantiles.min() == 0
    assert run(prices, 260).quantiles.min() > 0


def test_a_partly_known_covariate_is_held_and_the_band_widens_afterwards():
    covariate, noise = np.random.default_rng(0).normal(size=(2, 200)).cumsum(axis=1)
    rows, future = [2 * covariate + 0.1 * noise, covariate], np.full((2, 12), np.nan)
    future[1, 3] = covariate[-1] + 4
    target = run(rows, 12, np.zeros(2, int), future).quantiles[0]
    assert_allclose(target[2] - rows[0][-1], np.minimum(np.arange(1, 13), 4) * 2, rtol=0.03)
    widths = target[3] - target[1]
    assert widths[3] < 0.7
    assert widths[11] == pytest.approx(2 * SCORES[3] * 2 * np.sqrt(8), rel=0.15)


def test_a_jump_that_a_known_event_explains_is_not_a_bad_tick():
    event = np.isin(np.arange(200), [30, 77, 150]) * 1.0
    sales = 100 + np.random.default_rng(0).normal(size=200).cumsum() + 150 * event
    assert {item.kind for item in run([sales]).corrections} == {"bad_tick"}
    result = run([sales, event], 2, np.zeros(2, int), np.array([[np.nan, np.nan], [0, 1]]))
    assert [item.kind for item in result.corrections] == ["regression"]
    assert np.diff(result.quantiles[0, 2]) == pytest.approx(150, rel=0.02)


def test_bars_are_found_in_any_order_but_ordered_yields_are_not():
    rng = np.random.default_rng(0)
    days = 100 + rng.normal(size=1000).cumsum().reshape(100, 10)
    rows = np.array(
        [days.min(axis=1), days[:, 0], np.exp(days[:, 3] / 9), days[:, -1], days.max(axis=1)]
    )
    assert find_bars(rows, np.arange(5)) == [Bar(high=4, low=0, inner=[3, 1])]
    yields = days[:, 0] + np.arange(3)[:, None] + 0.02 * rng.normal(size=(3, 100)).cumsum(axis=1)
    assert find_bars(yields, np.arange(3)) == []


def test_without_methods_a_cycle_is_left_to_the_network():
    rows = [make_cycle(12, 200)]
    assert_array_equal(
        run(rows, use_methods=False).quantiles, run(rows, preprocess=False).quantiles
    )


def test_a_copy_of_the_package_needs_only_numpy(tmp_path):
    shutil.copytree(Path(preprocessing.__file__).parent, tmp_path / "copied")
    script = "import sys, copied; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert not {"exf_jax", "jax", "jaxtyping", "scipy", "pandas"} & set(modules.split())
