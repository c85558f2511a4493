import numpy as np
from scipy import stats

from data_gen.shard import Windows
from exf_jax.training.validation import forecast_random_walk


def test_the_random_walk_starts_at_the_last_value_and_widens_from_its_index():
    context = np.array([[1, 3, 1, 3], [5, 7, 9, np.nan], [np.nan] * 4], np.float32)
    quantiles = forecast_random_walk(Windows(context, np.zeros((3, 1, 2))), (0.5, 0.9))
    width = 2 * stats.norm.ppf(0.9)
    np.testing.assert_allclose(quantiles[:, 0], [[3, 3], [9, 9], [0, 0]], atol=1e-6)
    np.testing.assert_allclose(quantiles[0, 1], 3 + width * np.sqrt([1, 2]), rtol=1e-6)
    np.testing.assert_allclose(quantiles[1, 1], 9 + width * np.sqrt([2, 3]), rtol=1e-6)
