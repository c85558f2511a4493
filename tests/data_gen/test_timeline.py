import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from data_gen.corpus import Corpus
from data_gen.financial import variates
from data_gen.financial.parameters import make_parameters
from data_gen.financial.process import Process
from data_gen.financial.timeline import Timeline
from data_gen.prior import PRIOR_NAMES, get_prior
from data_gen.shard import Bucket
from data_gen.windows import sample_windows

timelines = st.builds(Timeline, st.integers(1, 20), st.integers(0, 9), st.integers(1, 3))
seeds = st.integers(0, 99)


def split_branches(timeline, paths):
    context, futures = timeline.split_paths(paths)
    return [np.hstack([context, futures[:, index]]) for index in range(timeline.futures)]


@given(timelines, st.booleans(), seeds)
def test_recurrence_continues_the_context_on_every_branch(timeline, is_constant, seed):
    shape = (2, 3, timeline.column_count)
    decay, inputs = np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)
    decay = decay[:, :1] if is_constant else decay
    solution = timeline.solve_recurrence(decay, inputs, 0.5)
    arrays = np.broadcast_to(decay, inputs.shape), inputs, solution
    for branch_decay, branch_inputs, actual in zip(
        *(split_branches(timeline, array) for array in arrays), strict=True
    ):
        expected = np.full(3, 0.5)
        for step in range(timeline.span):
            expected = branch_decay[:, step] * expected + branch_inputs[:, step]
            np.testing.assert_allclose(actual[:, step], expected, atol=1e-5)


@given(timelines, st.integers(1, 12), seeds)
def test_sums_and_lags_continue_the_context_on_every_branch(timeline, lag, seed):
    paths = np.random.default_rng(seed).random((3, timeline.column_count), np.float32)
    arrays = paths, timeline.accumulate_changes(paths), timeline.lag_paths(paths, lag)
    for branch, summed, lagged in zip(
        *(split_branches(timeline, array) for array in arrays), strict=True
    ):
        np.testing.assert_allclose(summed, branch.cumsum(axis=1), atol=1e-5)
        np.testing.assert_array_equal(lagged, np.pad(branch, ((0, 0), (lag, 0)))[:, :-lag])


@given(timelines, seeds)
def test_held_values_match_the_equivalent_recurrence(timeline, seed):
    process = Process(np.random.default_rng(seed), timeline, make_parameters(4))
    events = np.nonzero(process.draw_uniform() < 0.2)
    values, initial = process.rng.random(len(events[0])), process.draw_row_normal()
    decay = np.ones(process.shape, np.float32)
    decay[events] = 0
    expected = timeline.solve_recurrence(decay, process.make_impulses(events, values), initial)
    np.testing.assert_array_equal(process.hold_values(events, values, initial), expected)


@pytest.mark.parametrize("prior_name", PRIOR_NAMES)
def test_futures_differ_but_have_one_distribution(prior_name):
    bucket = Bucket(32, 16, 4000)
    corpus = Corpus((bucket,), futures=3, kernel_synth=0, prior=get_prior(prior_name))
    target = sample_windows(np.random.default_rng(0), corpus, bucket).target[0]
    target = target[np.isfinite(target).all(axis=(1, 2))]
    for future in (1, 2):  # Antithetic, and independent.
        assert np.mean(target[:, 0] != target[:, future]) > 0.9
        for step in (0, 15):
            first, second = target[:, 0, step], target[:, future, step]
            assert stats.wilcoxon(first - second).pvalue > 0.001
            assert stats.wilcoxon(np.abs(first) - np.abs(second)).pvalue > 0.001


@given(timelines, seeds)
def test_antithetic_draws_negate_only_every_second_future(timeline, seed):
    draws = np.random.default_rng(seed).standard_normal((3, timeline.column_count), np.float32)
    original_context, original_futures = timeline.split_paths(draws.copy())
    context, futures = timeline.split_paths(timeline.make_antithetic(draws))
    np.testing.assert_array_equal(context, original_context)
    for index in range(timeline.futures):
        expected = -original_futures[:, index - 1] if index % 2 else original_futures[:, index]
        np.testing.assert_array_equal(futures[:, index], expected)


@pytest.mark.parametrize(
    ("draw_variates", "distribution"),
    [(variates.draw_normal, "norm"), (variates.draw_uniform, "uniform")],
)
@pytest.mark.parametrize("bit_generator", [np.random.SFC64, np.random.MT19937])
def test_variates_are_independent_and_distributed(draw_variates, distribution, bit_generator):
    values = draw_variates(np.random.Generator(bit_generator(0)), (100_001,))
    assert stats.kstest(values, distribution).pvalue > 0.01
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.01
