import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from exf_jax import UserError
from exf_jax.forecasting.paths.tails import compute_stratified_values, extrapolate_quantiles

LEVELS = (0.01, *np.round(np.arange(0.05, 0.96, 0.05), 2).tolist(), 0.99)
TAIL_LEVELS = (0.001, 0.005, 0.9975, 0.999)
NOT_FLOORED = np.array([False])


@pytest.mark.parametrize("distribution", [stats.norm(), stats.t(3), stats.t(4.5), stats.t(12)])
@pytest.mark.parametrize("levels", [LEVELS, (0.1, 0.3, 0.5, 0.7, 0.9)])
def test_tails_recover_a_student_t(distribution, levels):
    quantiles = distribution.ppf(levels)[None, :, None]
    actual = extrapolate_quantiles(quantiles, levels, TAIL_LEVELS, NOT_FLOORED)
    np.testing.assert_allclose(actual[0, :, 0], distribution.ppf(TAIL_LEVELS), rtol=2e-3)


def test_each_tail_is_fitted_separately():
    def compute_quantiles(levels):
        return np.where(np.less(levels, 0.5), stats.t(3).ppf(levels), stats.norm.ppf(levels))

    quantiles = compute_quantiles(LEVELS)[None, :, None]
    actual = extrapolate_quantiles(quantiles, LEVELS, TAIL_LEVELS, NOT_FLOORED)
    np.testing.assert_allclose(actual[0, :, 0], compute_quantiles(TAIL_LEVELS), rtol=2e-3)


def test_constant_forecast_has_constant_tails():
    quantiles = np.array([7.0, 0.0])[:, None, None] * np.ones((2, len(LEVELS), 3))
    actual = extrapolate_quantiles(quantiles, LEVELS, TAIL_LEVELS, np.array([True, True]))
    np.testing.assert_array_equal(actual, quantiles[:, :4])


def test_too_few_levels_are_refused():
    with pytest.raises(UserError, match="at least 3 quantile levels"):
        extrapolate_quantiles(np.ones((1, 2, 1)), (0.1, 0.9), [0.01], NOT_FLOORED)


@given(st.integers(0, 2**32 - 1), st.floats(1e-8, 1e12))
def test_quantile_function_is_monotone_positive_and_passes_through_the_quantiles(seed, scale):
    increments = np.random.default_rng(seed).lognormal(0, 2, (4, len(LEVELS)))
    quantiles = scale * increments.cumsum(axis=1)
    actual = compute_stratified_values(quantiles, LEVELS, np.ones(4, bool), 1250)
    assert (np.diff(actual) >= 0).all()
    assert (actual > 0).all()
    # Strata 12 and 62 of 1,250 are centred on the levels 0.01 and 0.05.
    np.testing.assert_allclose(actual[:, [12, 62, -13]], quantiles[:, [0, 1, -1]], rtol=1e-9)
    lowest = compute_stratified_values(quantiles, LEVELS, np.ones(4, bool), 1250, 30)
    np.testing.assert_allclose(lowest, actual[:, :30])


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e3))
def test_tails_are_equivariant_to_shift_and_scale(shift, scale):
    quantiles = stats.t(5).ppf(LEVELS)[None, :, None]
    expected = extrapolate_quantiles(quantiles, LEVELS, TAIL_LEVELS, NOT_FLOORED)
    actual = extrapolate_quantiles(shift + scale * quantiles, LEVELS, TAIL_LEVELS, NOT_FLOORED)
    np.testing.assert_allclose((actual - shift) / scale, expected, rtol=1e-4)
