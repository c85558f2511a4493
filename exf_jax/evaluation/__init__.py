"""Backtests of forecasting models: the report's three tiers (section 5.2), and calibration.

`data/` plans the windows, `models/` forecasts them, `metrics/` scores the forecasts, and `report/`
renders the results. `benchmark.py` connects the four.
"""

from exf_jax.evaluation.benchmark import Evaluation, evaluate
from exf_jax.evaluation.data.panels import Panel
from exf_jax.evaluation.metrics.forecast_statistics import compute_pinball_loss
from exf_jax.evaluation.models.interface import Model, Request
from exf_jax.evaluation.rolling import rolling_forecasts

__all__ = [
    "Evaluation",
    "Model",
    "Panel",
    "Request",
    "compute_pinball_loss",
    "evaluate",
    "rolling_forecasts",
]
