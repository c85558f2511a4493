import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from exf_jax.evaluation.metrics.information_coefficient import compute_information_coefficient

CHANGES = st.one_of(st.integers(-4, 4).map(float), st.sampled_from([0.5, 1.5, np.nan]))


def compute_single_ic(predicted, actual):
    return compute_information_coefficient(np.array([predicted], float), np.array([actual], float))[
        0
    ]


def test_one_swapped_pair_of_five_gives_nine_tenths():
    assert compute_single_ic([1, 2, 3, 4, 5], [10, 20, 30, 50, 40]) == pytest.approx(0.9)


@given(st.lists(st.tuples(CHANGES, CHANGES), min_size=10, max_size=30))
def test_ic_equals_scipy_with_ties_and_missing_values(pairs):
    table = np.array(pairs)
    complete = table[np.isfinite(table).all(axis=1)]
    assume(len(complete) >= 5 and np.ptp(complete, axis=0).all())
    assert compute_single_ic(*table.T) == pytest.approx(spearmanr(*complete.T).statistic)


def test_constant_prediction_scores_zero():
    assert compute_single_ic([0] * 5, [1, 2, 3, 4, 5]) == 0


def test_ic_is_undefined_for_four_assets():
    assert np.isnan(compute_single_ic([1, 2, 3, 4, np.nan], [1, 2, 3, 4, 5]))


@pytest.mark.parametrize(("signed", "expected"), [((), -1), (range(5), 1)])
def test_prices_rank_by_relative_change_and_rates_by_difference(score_rows, signed, expected):
    # Larger series have larger actual differences but smaller relative changes. The model predicts
    # that both increase with the level.
    rows = [[0.9 * 10**power, 10**power, 10**power + 2**power] for power in range(5)]

    def predict_growth(request):
        return request.contexts[:, -1:] * (1.01 + 1e-9 * request.contexts[:, -1:])

    assert score_rows(predict_growth, rows, 2, (1,), signed)["ic", 1, 0] == expected
