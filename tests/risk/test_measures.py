import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax.risk.measures import compute_shortfall_contributions, compute_tail_risk


def test_measures_of_a_worked_case():
    returns = np.array([-9, -5, -2, 0, 1, 1, 2, 2, 3, 4.0])
    actual = compute_tail_risk(returns, 10, [0.8, 0.75])
    np.testing.assert_allclose(actual.value_at_risk, [3.5, 2])
    np.testing.assert_allclose(actual.expected_shortfall, [(9 + 5) / 2, (9 + 5 + 0.5 * 2) / 2.5])


@given(st.integers(0, 2**32 - 1), st.integers(2, 300), st.floats(0.5, 0.999))
def test_value_at_risk_is_the_hazen_quantile_and_shortfall_is_subadditive(seed, count, confidence):
    positions = np.random.default_rng(seed).standard_t(3, (3, count))
    total = np.sort(positions.sum(axis=0))
    value_at_risk, shortfall = compute_tail_risk(total, count, [confidence])
    assert value_at_risk[0] == pytest.approx(-np.quantile(total, 1 - confidence, method="hazen"))
    assert shortfall[0] >= value_at_risk[0] - 1e-9
    contributions = compute_shortfall_contributions(positions, [confidence])
    assert contributions.sum() == pytest.approx(shortfall[0])
    alone = compute_tail_risk(np.sort(positions), count, [confidence]).expected_shortfall
    assert (contributions <= alone + 1e-9).all()
