import numpy as np
import pytest

import exf_jax


@pytest.fixture(scope="session")
def bundled_model():
    return exf_jax.from_pretrained()


@pytest.fixture
def walks():
    return 100 * np.exp(0.01 * np.random.default_rng(0).normal(size=(4, 64)).cumsum(axis=1))


@pytest.fixture
def forecast_calls(monkeypatch):
    """The number of series in each call of the model."""
    calls, original = [], exf_jax.Forecaster.predict_with_report

    def record_call(self, series, *args, **options):
        calls.append(len(series))
        return original(self, series, *args, **options)

    monkeypatch.setattr(exf_jax.Forecaster, "predict_with_report", record_call)
    return calls
