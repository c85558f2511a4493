import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error

from exf_jax.evaluation.metrics.point_accuracy import compute_hits
from exf_jax.evaluation.models.baselines import predict_random_walk

# The context is 10, 12, 9, with steps of size 2 and 3, or 20% and 25%. The outcomes are 11, 12.
SERIES = [10, 12, 9, 11, 12]


def make_fixed_model(median):
    return lambda request: np.array([median], float)


def test_each_mase_matches_a_worked_example(score_rows):
    scores = score_rows(make_fixed_model([10, 15]), [SERIES], 3, (1, 2))
    assert scores["mase_raw", 1, 0] == pytest.approx(1 / 2.5)
    assert scores["mase_raw", 2, 0] == pytest.approx(mean_absolute_error([11, 12], [10, 15]) / 2.5)
    assert scores["mase_difference", 2, 0] == pytest.approx(3 / 2.5)
    assert scores["mase_relative", 2, 0] == pytest.approx((3 / 9) / 0.225)
    assert scores["mase_relative", 2, 1] == pytest.approx((3 / 12) / 0.225)
    assert scores["mase_relative", 2, 2] == pytest.approx((3 / 10) / 0.225)


# At step 2 the actual change is +3, the first difference +1, and the second difference -1.
@pytest.mark.parametrize(
    ("median", "expected"),
    [
        ([12, 13], (1, 1, 1)),
        ([10, 15], (1, 1, 0)),
        ([12, 10], (1, 0, 0)),
        ([7, 8], (0, 0, 0)),
        ([9, 9], (0.5, 0.25, 0.125)),
        ([9.1, 9.2], (1, 1, 0.5)),
    ],
)
def test_stricter_hit_rates_require_the_signs_of_the_differences(score_rows, median, expected):
    scores = score_rows(make_fixed_model(median), [SERIES], 3, (2,))
    metrics = ("hit_rate", "hit_rate_1", "hit_rate_2")
    assert tuple(scores[metric, 2, 0] for metric in metrics) == expected


def test_change_period_credits_the_random_walk_with_a_known_move(score_rows):
    scores = score_rows(predict_random_walk, [[5, 7, 9, 8.5]], 3, (1,))
    assert scores["hit_rate", 1, 0] == scores["hit_rate_1", 1, 0] == 0.5
    assert scores["hit_rate", 1, 1] == 1


def test_missing_or_zero_actual_change_is_not_counted():
    hits = compute_hits(np.array([1.0, 1, -1, 0, 1]), np.array([np.nan, 0, -2, 3, -1]))
    np.testing.assert_array_equal(hits, [np.nan, np.nan, 1, 0.5, 0])


def test_missing_outcome_is_excluded_from_the_error(score_rows):
    scores = score_rows(make_fixed_model([100, 15]), [[10, 12, 9, np.nan, 12]], 3, (2,))
    assert scores["mase_raw", 2, 0] == pytest.approx(3 / 2.5)


@pytest.mark.parametrize(("series", "signed"), [(SERIES, (0,)), ([-1, 2, 1, 3, 4], ())])
def test_rates_and_negative_series_have_no_relative_change(score_rows, series, signed):
    scores = score_rows(make_fixed_model([10, 15]), [series], 3, (2,), signed)
    assert "mase_difference" in scores
    assert "mase_relative" not in scores
