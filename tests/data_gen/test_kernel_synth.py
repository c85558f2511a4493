import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.gaussian_process import kernels as sk

from data_gen import kernel_synth
from data_gen.kernel_synth import (
    KERNEL_BANK,
    LENGTH,
    TIME,
    Composition,
    Kernel,
    compute_covariance,
    draw_series,
)

pytestmark = pytest.mark.slow


class UnitVectorGenerator:
    """A fake generator whose normal variates are 0, except for a 1 at `nonzero_index`."""

    def __init__(self, nonzero_index):
        self.nonzero_index, self.draw_count = nonzero_index, 0

    def standard_normal(self, shape, dtype):
        indices = self.draw_count + np.arange(np.prod(shape)).reshape(shape)
        self.draw_count += indices.size
        return (indices == self.nonzero_index).astype(dtype)


def assert_exact_covariance(composition):
    """A draw is linear in its normal variates, so unit vectors give its covariance factor."""
    counter = UnitVectorGenerator(-1)
    draw_series(counter, [composition])
    factor = np.array(
        [draw_series(UnitVectorGenerator(i), [composition])[0] for i in range(counter.draw_count)],
        float,
    )
    exact = compute_covariance(composition)
    assert np.abs(factor[:, ::9].T @ factor - exact[::9]).max() < 1e-4 * exact.max()


def test_kernel_bank_and_composition_sizes_match_chronos():
    assert len(KERNEL_BANK) == 33
    sizes = [
        len(c.kernels) for c in kernel_synth.sample_compositions(np.random.default_rng(0), 500)
    ]
    assert set(sizes) == {1, 2, 3, 4, 5}


@pytest.mark.parametrize("kernel", sorted(set(KERNEL_BANK)), ids=str)
def test_each_kernel_is_sampled_with_its_exact_covariance(kernel):
    assert_exact_covariance(Composition((kernel,), ()))


@settings(max_examples=12)
@given(
    st.lists(st.sampled_from(KERNEL_BANK), min_size=2, max_size=3), st.tuples(*[st.booleans()] * 2)
)
def test_compositions_are_sampled_with_their_exact_covariance(kernels, multiplies):
    assert_exact_covariance(Composition(tuple(kernels), multiplies[: len(kernels) - 1]))


@pytest.mark.parametrize(
    "kernel_indices", [(0, 6, 10, 14, 12), (1, 22, 21, 27, 7), (6, 23, 30, 24, 32)]
)
def test_products_of_five_are_sampled_with_their_exact_covariance(kernel_indices):
    assert_exact_covariance(Composition(tuple(KERNEL_BANK[i] for i in kernel_indices), (True,) * 4))


def test_exact_covariance_agrees_with_scikit_learn():
    names = ("periodic", "linear", "rbf", "rational_quadratic", "white", "constant")
    kernels = tuple(map(Kernel, names, (24, 10, 0.1, 0.1, 0.1, 1)))
    periodic = sk.ExpSineSquared(periodicity=24 / (LENGTH - 1))
    smooth = (periodic * sk.DotProduct(10) + sk.RBF(0.1)) * sk.RationalQuadratic(alpha=0.1)
    expected = (smooth + sk.WhiteKernel(0.1) + sk.ConstantKernel())(TIME[:, None])
    actual = compute_covariance(Composition(kernels, (True, False, True, False, False)))
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


def test_a_product_of_kernels_gives_gaussian_draws():
    composition = Composition((Kernel("periodic", 7), Kernel("rbf", 0.1)), (True,))
    values = draw_series(np.random.default_rng(0), [composition] * 3000)[:, 500]
    assert stats.kstest(values, "norm").pvalue > 0.01


def test_cached_tables_stay_under_40_mb():
    tracemalloc.start()
    try:
        kernel_synth.sample_series(np.random.default_rng(1), 6000)
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < 40e6
