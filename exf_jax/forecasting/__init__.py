"""Forecasting with a trained network. Imports no training library."""

from exf_jax.forecasting.forecaster import Forecaster, ForecastReport
from exf_jax.forecasting.loading import from_pretrained
from exf_jax.forecasting.plots import fan_chart
from exf_jax.forecasting.preprocessing import Correction, PreprocessingWarning
from exf_jax.forecasting.series import unusable

__all__ = [
    "Correction",
    "ForecastReport",
    "Forecaster",
    "PreprocessingWarning",
    "fan_chart",
    "from_pretrained",
    "unusable",
]
