import numpy as np
import pytest
from arch.bootstrap import CircularBlockBootstrap

from exf_jax.evaluation.metrics.bootstrap import Bootstrap, make_block_bootstrap


@pytest.mark.parametrize(("origin_count", "length"), [(30, 1), (300, 1), (300, 20), (160, 20)])
def test_intervals_have_nominal_coverage_when_outcomes_overlap(origin_count, length):
    steps = np.random.default_rng(0).normal(size=(600, origin_count + length - 1))
    outcomes = np.lib.stride_tricks.sliding_window_view(steps, length, axis=1).sum(axis=-1)
    bootstrap = make_block_bootstrap(origin_count, spacing=1, outcome_length=length)
    margins = [bootstrap.compute_margin(bootstrap.compute_mean(row)) for row in outcomes]
    assert 0.91 < np.mean(np.abs(outcomes.mean(axis=1)) <= margins) < 0.98


def test_standard_error_matches_arch():
    values = np.convolve(np.random.default_rng(0).normal(size=300), np.ones(5), "valid")
    replicates = Bootstrap(len(values), 9).compute_mean(values)
    expected = CircularBlockBootstrap(9, values, seed=0).apply(np.mean, 2000)
    assert replicates[0] == pytest.approx(values.mean())
    assert replicates[1:].std() == pytest.approx(expected.std(), rel=0.1)


def test_too_few_blocks_give_no_interval():
    bootstrap = make_block_bootstrap(100, spacing=1, outcome_length=30)
    assert np.isnan(bootstrap.compute_margin(bootstrap.compute_mean(np.arange(100.0))))
