import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen import gaps
from data_gen.corpus import PROPERTY_NAMES, Corpus
from data_gen.frequencies import TABLE_5
from data_gen.prior import PRIOR_NAMES, get_prior
from data_gen.shard import Bucket
from data_gen.windows import sample_windows

NO_GAPS = {"masked_span": 0, "holes": 0, "trailing_gap": 0}


def sample_buckets(corpus, copy_count=1, seed=0, **options):
    rng = np.random.default_rng(seed)
    return [sample_windows(rng, corpus, bucket, copy_count, **options) for bucket in corpus.buckets]


def count_observed(windows):
    return np.isfinite(windows.context).sum(axis=-1).ravel()


@pytest.mark.slow
def test_every_context_length_occurs():
    corpus = Corpus(buckets=((16, 1, 500), (128, 1, 2000), (512, 1, 15000)), **NO_GAPS)
    lengths = np.concatenate([count_observed(windows) for windows in sample_buckets(corpus)])
    assert set(lengths) >= set(range(2, 513))


def test_report_corpus_has_exactly_the_geometry_of_table_5():
    corpus = Corpus(
        buckets=((16, 32, 200), (272, 272, 200)),
        table_5=1,
        report_only=True,
        kernel_synth=0,
        masked_span=0,
        without=("liquidity",),
    )
    shapes = set()
    for windows in sample_buckets(corpus):
        horizons = np.isfinite(windows.target).sum(axis=-1).ravel()
        shapes |= set(zip(count_observed(windows).tolist(), horizons.tolist(), strict=True))
    assert shapes == {(geometry.context, geometry.horizons[-1]) for geometry in TABLE_5.values()}


def test_v2_scores_short_steady_growth_at_step_512_where_it_has_continued():
    corpus = Corpus(buckets=((12, 512, 2500),), prior=get_prior("v2"), kernel_synth=0, **NO_GAPS)
    (windows,) = sample_buckets(corpus)
    changes, target = np.diff(windows.context[0, :, -8:]), windows.target[0, :, 0]
    is_steady = changes.mean(axis=1) > 2 * changes.std(axis=1)
    target = target[is_steady & np.isfinite(target[:, -1])][:, [7, 63, 511]]
    assert len(target) > 20
    low, median, high = np.quantile(target, [0.1, 0.5, 0.9], axis=0)
    assert np.all(np.diff(median) > 0)
    assert np.all(np.diff(high - low) > 0)


@pytest.mark.parametrize("length", [4, 12, 260])
def test_masked_span_is_one_run_of_at_most_a_quarter_of_the_context(length):
    age = np.arange(length)[::-1]
    mask = gaps.sample_masked_span(np.random.default_rng(0), np.full((5000, 1), length), age)
    assert set(mask.sum(axis=1)) == set(range(1, length // 4 + 1))
    assert np.all(np.abs(np.diff(mask.astype(int), prepend=0, append=0)).sum(axis=1) == 2)
    assert mask.any(axis=0).all()


def test_trailing_gap_is_one_run_at_or_near_the_end():
    age = np.arange(260)[::-1]
    mask = gaps.sample_trailing_gap(np.random.default_rng(0), np.full((5000, 1), 260), age)
    min_age = mask[:, ::-1].argmax(axis=1)
    assert np.all(np.diff(mask, prepend=False, append=False).sum(axis=1) == 2)
    assert np.mean(min_age > 0) == pytest.approx(gaps.RESUMED_SHARE, abs=0.03)
    assert np.median(min_age[min_age > 0]) <= 2


def test_windows_are_standardised_after_masking():
    (windows,) = sample_buckets(Corpus(buckets=((64, 8, 300),), masked_span=1))
    scored = windows.context[np.isfinite(windows.target).any(axis=(-2, -1))]
    np.testing.assert_allclose(np.nanmean(scored, axis=1), 0, atol=1e-5)
    np.testing.assert_allclose(np.nanstd(scored, axis=1), 1, atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("prior_name", PRIOR_NAMES)
@given(
    st.builds(Bucket, st.integers(4, 512), st.integers(1, 512), st.integers(1, 40), st.booleans()),
    st.integers(1, 3),
    st.sets(st.sampled_from(PROPERTY_NAMES), max_size=3),
    st.integers(0, 2**32),
)
def test_any_corpus_gives_its_shapes_and_no_infinity(prior_name, bucket, futures, without, seed):
    corpus = Corpus((bucket,), futures, without=tuple(without), prior=get_prior(prior_name))
    (windows,) = sample_buckets(corpus, 3, seed)
    assert windows.context.shape == (3, bucket.rows, bucket.context)
    assert windows.target.shape == (3, bucket.rows, futures, bucket.horizon)
    assert windows.context.dtype == windows.target.dtype == np.float32
    assert (windows.group_ids is not None) == bucket.grouped
    assert not any(np.isinf(array).any() for array in windows if array is not None)
    if bucket.grouped:
        assert np.all((windows.group_ids >= 0) & (windows.group_ids < bucket.rows))


@pytest.mark.parametrize("prior_name", PRIOR_NAMES)
def test_known_covariates_are_never_scored(prior_name):
    corpus = Corpus(buckets=((32, 16, 40, True),), futures=2, prior=get_prior(prior_name))
    (windows,) = sample_buckets(corpus, 20)
    is_known = np.isfinite(windows.future_covariates).any(axis=-1)
    assert is_known.mean() > 0.03
    assert np.isnan(windows.target[is_known]).all()


@pytest.mark.parametrize(
    ("group_type", "low", "high"), [("factor", 0.25, 1), ("unrelated", -0.05, 0.05)]
)
def test_group_members_are_correlated_unless_unrelated(group_type, low, high):
    corpus = Corpus(buckets=((128, 1, 400, True),), groups=1, table_5=0, kernel_synth=0, **NO_GAPS)
    (windows,) = sample_buckets(corpus, group_types=(group_type,))
    changes, leaders = np.nan_to_num(np.diff(windows.context[0])), windows.group_ids[0]
    changes /= np.linalg.norm(changes, axis=1, keepdims=True) + 1e-9
    is_follower = leaders != np.arange(len(leaders))
    assert low < np.sum(changes * changes[leaders], axis=1)[is_follower].mean() < high


def test_regression_drivers_have_either_sign_or_no_effect_in_every_future():
    corpus = Corpus(((64, 32, 2000, True),), 2, groups=1, prior=get_prior("v2"), **NO_GAPS)
    (windows,) = sample_buckets(corpus, group_types=("regression",))
    context, target, leaders, covariates = (array[0] for array in windows)
    drivers = np.flatnonzero(np.isfinite(covariates).all(axis=1) & np.isfinite(context[:, -32]))
    targets = leaders[drivers]

    def correlate_changes(first, second):
        first, second = np.diff(first), np.diff(second)
        norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        return np.sum(first * second, axis=1) / (norms + 1e-9)

    past = correlate_changes(context[drivers, -32:], context[targets, -32:])
    assert min(np.mean(past > 0.5), np.mean(past < -0.5), np.mean(np.abs(past) < 0.2)) > 0.12
    for future in range(2):
        later = correlate_changes(covariates[drivers], target[targets, future])
        assert np.corrcoef(past, later)[0, 1] > 0.8
    assert np.mean(target[targets, 0] != target[targets, 1]) > 0.9
    assert np.mean([len(np.unique(row)) == 2 for row in covariates[drivers]]) > 0.1  # Events.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": 2}, "corpus.groups"),
        ({"without": ("jump",)}, "'jump'"),
        ({"buckets": ((1024, 64, 1),)}, "KernelSynth"),
        ({"buckets": ((16,),)}, "corpus.buckets"),
        ({"futures": 0}, "corpus.futures"),
    ],
)
def test_invalid_corpus_raises_an_error_that_names_the_key(options, message):
    with pytest.raises(ValueError, match=message):
        Corpus(**options)
