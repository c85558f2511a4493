"""`Forecaster.sample_paths`, with the bundled model."""

import numpy as np
import pytest

import exf_jax

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bundled_model():
    return exf_jax.from_pretrained()


@pytest.fixture(scope="module")
def prices():
    common, *specific = 0.01 * np.random.default_rng(0).standard_normal((17, 512))
    return 100 * np.exp((0.6 * common + 0.8 * np.array(specific)).cumsum(axis=1))


def test_each_step_has_the_distribution_of_predict(bundled_model, prices):
    levels = [0.001, 0.005, 0.025, *bundled_model.quantiles, 0.999]
    paths = bundled_model.sample_paths(prices, 10)
    assert paths.shape == (1000, 16, 10)
    shares = (paths[:, :, None] <= bundled_model.predict(prices, 10, quantiles=levels)).mean(axis=0)
    assert np.abs(shares - np.array(levels)[:, None]).max() < 0.002


def test_barrier_probability_on_gaussian_walks(bundled_model, prices):
    paths = np.log(bundled_model.sample_paths(prices, 10, 4000) / prices[:, -1:])
    walks = 0.01 * np.random.default_rng(1).standard_normal((100_000, 10)).cumsum(axis=1)
    # The tolerance covers the error of the network's marginals. With exact ones it is 0.01.
    for barrier in (-0.02, -0.03, -0.05, -0.08):
        expected = (walks.min(axis=1) <= barrier).mean()
        assert (paths.min(axis=2) <= barrier).mean() == pytest.approx(expected, abs=0.05)


def test_a_bad_tick_does_not_hide_the_correlation(bundled_model, prices):
    twins = np.tile(prices[0], (16, 1))
    twins[0, -50] *= 100
    with pytest.warns(UserWarning, match="bad tick"):
        paths = bundled_model.sample_paths(twins, 10)
    assert np.corrcoef(paths[:, :2, -1].T)[0, 1] > 0.98


def test_one_series_has_no_series_axis_and_a_huge_request_is_refused(bundled_model, prices):
    assert bundled_model.sample_paths(prices[0], 10, 7).shape == (7, 10)
    with pytest.raises(exf_jax.UserError, match="limit of 8 GiB"):
        bundled_model.sample_paths(prices, 500, 1_000_000)
