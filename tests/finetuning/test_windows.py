import chex
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen.prior import get_prior
from data_gen.shard import Windows
from exf_jax.finetuning.batches import BatchSource, make_synthetic_corpus, mix_windows
from exf_jax.finetuning.data import load_dataset
from exf_jax.finetuning.windows import SeriesGroup, TimeSplit, WindowPool

RNG = np.random.default_rng(0)
PRICES = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, 400).cumsum())


def make_group(values, start=0, is_price=False):
    flags = np.array([[True], [False], [is_price]])
    return SeriesGroup(np.arange(start, start + len(values)), np.array([values], float), *flags)


def make_batch(split, shards=(0, 1), start_step=3, corpus=None, mixup_share=0.5):
    source = BatchSource([split.training], 64, mixup_share, (32, 48), corpus, seed=0)
    return next(source.make_stream(shards, start_step, 0))


def extract_window(group, origin):
    pool = WindowPool([group], [origin], 32)
    return pool.extract_windows(np.array([0]), np.array([128]), (128, 16), RNG).normalize()[0]


@given(
    st.lists(st.tuples(st.integers(0, 100), st.integers(150, 300)), min_size=1, max_size=4),
    st.floats(0.15, 0.5),
)
def test_no_training_window_contains_a_value_from_the_validation_period(spans, share):
    groups = [make_group(np.arange(start, start + n) ** 2, start) for start, n in spans]
    split = TimeSplit(groups, share, 32)
    altered = [
        g._replace(values=np.where(g.timestamps < split.cutoff, g.values, -1e9)) for g in groups
    ]
    (windows,) = make_batch(split)
    np.testing.assert_equal(windows, make_batch(TimeSplit(altered, share, 32))[0])
    assert np.isfinite(windows.target[..., 0]).all()
    locations = zip(*split.validation.locate_windows(np.arange(len(split.validation))), strict=True)
    assert min(groups[group].timestamps[origin] for group, origin in locations) >= split.cutoff


def test_a_window_is_scaled_by_its_context_alone_in_float64():
    (windows,) = make_batch(
        TimeSplit([make_group(1e12 + np.arange(200.0))], 0.2, 32), mixup_share=0
    )
    expected = 1 / (np.isfinite(windows.context).sum(axis=-1) - 1)
    actual = windows.target[..., 0, 0] - windows.context[..., -1]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_mixup_combines_context_and_target_alike_and_adds_no_missing_value():
    windows = Windows(np.array([[np.nan, 4], [4, 4], [4, 4]]), np.full((3, 1, 1), 8))
    partners = Windows(
        np.array([[0, 0], [np.nan, 0], [0, 0]]), np.array([[[0]], [[0]], [[np.nan]]])
    )
    mixed = mix_windows(windows, partners, np.full(3, 0.25))
    np.testing.assert_array_equal(mixed.context, [[np.nan, 3], [4, 4], [4, 4]])
    np.testing.assert_array_equal(mixed.target.ravel(), [6, 8, 8])


def test_a_context_is_cleaned_without_its_future():
    split_prices = np.where(np.arange(400) < 200, 10 * PRICES, PRICES)
    clean, dirty, uncleaned = (
        make_group(PRICES, is_price=True),
        make_group(split_prices, is_price=True),
        make_group(split_prices),
    )
    expected = extract_window(clean, 230)
    np.testing.assert_allclose(extract_window(dirty, 230).context, expected.context, atol=0.1)
    assert np.abs(extract_window(uncleaned, 230).context - expected.context).max() > 0.3
    # Before the split, the context must not depend on it.
    before, expected = extract_window(dirty, 195), extract_window(clean, 195)
    np.testing.assert_allclose(before.context, expected.context, atol=1e-6)


@pytest.fixture
def grouped_dataset():
    steps = np.arange(200.0)
    frames = [
        pd.DataFrame({"id": name, "step": steps, "y": steps, "past": steps**2, "known": -steps})
        for name in "abc"
    ]
    options = {"columns": "y", "past_covariates": "past", "future_covariates": "known"}
    return lambda **more: load_dataset(pd.concat(frames), None, True, **options, **more)


def test_only_targets_are_scored_and_only_known_covariates_reveal_their_future(grouped_dataset):
    (windows,) = make_batch(TimeSplit(grouped_dataset().groups, 0.2, 64), shards=[0])
    chex.assert_shape(windows.context, (1, 63, 32))
    np.testing.assert_array_equal(windows.group_ids[0], np.arange(63) // 3 * 3)
    np.testing.assert_array_equal(np.isfinite(windows.target[0, :, 0, 0]), np.arange(63) % 3 == 0)
    known = windows.future_covariates[0]
    np.testing.assert_array_equal(np.isfinite(known).any(axis=1), np.arange(63) % 3 == 2)
    np.testing.assert_allclose(known[2::3], -windows.target[0, ::3, 0], atol=1e-5)


def test_a_group_above_the_row_limit_is_subsampled_with_a_target(grouped_dataset):
    (group,) = grouped_dataset(group_by="all").groups
    windows = WindowPool([group], [8], max_group_size=4).sample_windows(10, (32, 16), RNG)
    chex.assert_shape(windows.context, (40, 32))
    assert np.isfinite(windows.target[::4, 0]).all()


@pytest.mark.slow
def test_synthetic_windows_follow_the_recorded_prior_and_are_a_function_of_the_step():
    recorded = {"prior": get_prior("v2"), "sources": {"x": {"share": 1, "function": "os:abort"}}}
    corpus = make_synthetic_corpus({"started_from": {"config": {"corpus": recorded}}}, 8, (32, 48))
    assert (
        corpus.prior == make_synthetic_corpus({"config": {"corpus": recorded}}, 8, (32, 48)).prior
    )
    assert corpus.prior != make_synthetic_corpus({}, 8, (32, 48)).prior
    assert not corpus.sources
    split = TimeSplit([make_group(PRICES)], 0.2, 32)
    both, second = make_batch(split, corpus=corpus), make_batch(split, [1], corpus=corpus)
    chex.assert_shape([windows.context[0] for windows in both], [(64, 32), (8, 32)])
    for windows, expected in zip(both, second, strict=True):
        np.testing.assert_array_equal(windows.context[1], expected.context[0])
