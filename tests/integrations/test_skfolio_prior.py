import numpy as np
import pandas as pd
import pytest

pytest.importorskip("skfolio")

from skfolio import RiskMeasure
from skfolio.optimization import MeanRisk

from exf_jax import UserError
from exf_jax.integrations.skfolio import ExfPrior

pytestmark = pytest.mark.slow


@pytest.fixture
def returns(walks):
    return pd.DataFrame(walks.T, columns=list("abcd")).pct_change().iloc[1:]


def test_scenarios_are_the_sample_paths(bundled_model, walks, returns, forecast_calls):
    distribution = ExfPrior(3, seed=1).fit(returns).return_distribution_
    assert forecast_calls == [4]
    expected = bundled_model.sample_paths(walks, 3, 2000, seed=1)[..., -1] / walks[:, -1] - 1
    # Rounding can exchange the ranks of neighbouring paths.
    assert np.isclose(distribution.returns, expected, atol=1e-5).mean() > 0.99
    np.testing.assert_allclose(distribution.covariance, np.cov(expected.T), atol=1e-6)


def test_the_optimiser_prefers_the_calm_asset_and_skips_a_delisted_one(bundled_model, returns):
    returns["a"] /= 10
    returns.iloc[:20, 1] = returns.iloc[-10:, 3] = np.nan
    optimizer = MeanRisk(
        risk_measure=RiskMeasure.CVAR, prior_estimator=ExfPrior(model=bundled_model)
    )
    weights = optimizer.fit(returns).weights_
    assert weights[0] > 0.8
    assert weights[3] == 0


def test_percentages_and_too_few_scenarios_are_refused(returns):
    with pytest.raises(UserError, match="'a' has a return of -1 or less"):
        ExfPrior().fit(100 * returns)
    with pytest.raises(UserError, match="more scenarios than assets"):
        ExfPrior(path_count=4).fit(returns)
