import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax import UserError
from exf_jax.forecasting.batching import plan_passes
from exf_jax.model import ModelConfig

CONFIG = ModelConfig()
SMALL, LARGE = 10**6, 2 * 10**8


@given(
    sizes=st.lists(st.sampled_from([1, 1, 2, 3, 17, 129, 2000]), min_size=1, max_size=40),
    horizon=st.integers(1, 600),
    weights=st.sampled_from([SMALL, LARGE]),
)
def test_each_series_is_in_one_pass_that_holds_it_and_its_whole_group(sizes, horizon, weights):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    lengths = rng.integers(2, 513, len(groups))

    passes = list(plan_passes(CONFIG, weights, lengths, horizon, groups))

    assert sorted(np.concatenate([each.series for each in passes])) == list(range(len(groups)))
    assert sum(each.rows for each in passes) < 1.1 * len(groups)
    for each in passes:
        assert each.context >= lengths[each.series].max()
        assert each.horizon >= horizon
        ids = np.arange(each.rows) if each.group_ids is None else each.group_ids
        assert 0 <= ids.min() <= ids.max() < each.rows == len(ids)
        member_ids = ids[: len(each.series)]
        assert np.array_equal(np.bincount(ids)[member_ids], np.array(sizes)[groups[each.series]])
        assert np.array_equal(groups[each.series[member_ids]], groups[each.series])


@pytest.mark.parametrize("weights", [SMALL, LARGE])
def test_row_padding_is_under_a_tenth_at_any_batch_size(weights):
    for count in (*range(1, 300), 1000, 100_001):
        rows = [each.rows for each in plan_passes(CONFIG, weights, np.full(count, 260), 20, None)]
        assert count <= sum(rows) < 1.1 * count
        assert max(rows) <= 128


def test_calls_of_many_shapes_need_few_programs():
    rng = np.random.default_rng(0)
    shapes = {
        (each.rows, each.context, each.horizon)
        for _ in range(2000)
        for each in plan_passes(
            CONFIG,
            SMALL,
            np.full(rng.integers(1, 50), rng.integers(2, 513)),
            rng.integers(1, 33),
            None,
        )
    }
    assert len(shapes) <= 2 * (1 + 5 * 10)  # Horizons, times rows, times contexts.


def test_a_few_ragged_series_share_one_program():
    passes = plan_passes(CONFIG, SMALL, np.arange(10, 510, 20), 20, None)
    assert len({each[1:4] for each in passes}) == 1


def test_a_group_too_large_for_memory_is_refused():
    with pytest.raises(UserError, match=r"a group has 100,000 series.*split it"):
        next(plan_passes(CONFIG, LARGE, np.full(100_000, 512), 20, np.zeros(100_000, int)))
