import numpy as np
import pytest
from arch import arch_model

from exf_jax.evaluation.models import garch


@pytest.mark.slow
@pytest.mark.parametrize(("alpha", "gamma"), [(0.02, 0.15), (0.12, -0.08)])
def test_asymmetric_fit_reaches_the_likelihood_of_arch(alpha, gamma):
    variance, returns = 1.0, []
    for shock in np.random.default_rng(0).standard_t(6, 1500) * np.sqrt(4 / 6):
        returns.append(value := np.sqrt(variance) * shock)
        variance = 0.04 + (alpha + gamma * (value < 0)) * value**2 + 0.86 * variance
    returns = np.array(returns) / np.sqrt(np.mean(np.square(returns)))
    expected = arch_model(returns, mean="Zero", o=1, dist="t", rescale=False).fit(disp="off")
    parameters = garch.fit_garch(returns[None], asymmetric=True)
    log_likelihood = garch.Likelihood(returns[None]).compute_log_likelihood(parameters)[0]
    assert log_likelihood == pytest.approx(expected.loglikelihood, abs=0.05)
    fitted_gamma = 2 * garch.get_coefficients(parameters)[1][0] * parameters[0, 4]
    assert fitted_gamma == pytest.approx(expected.params["gamma[1]"], abs=0.01)
