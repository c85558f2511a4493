"""Synthetic prices, and a model whose forecasts are known in closed form."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from exf_jax.forecasting import Forecaster
from exf_jax.forecasting.forecaster import ForecastReport
from exf_jax.forecasting.preprocessing import clean_prices
from exf_jax.forecasting.preprocessing.arrays import get_last_values


class LognormalModel(Forecaster):
    """Forecasts a Gaussian walk in log prices, with the volatility of the cleaned context."""

    quantiles = (0.01, *np.round(np.arange(0.05, 0.96, 0.05), 2).tolist(), 0.99)
    context_length = 512

    def __init__(self, volatility_factor=1.0, **metadata):
        self.metadata = metadata
        self.volatility_factor = volatility_factor

    def predict_with_report(self, series, horizon, *, preprocess, last_value, **options):
        assert series.shape[1] <= self.context_length
        contexts, corrections = clean_prices(series, preprocess, last_value)
        volatility = self.volatility_factor * np.nanstd(np.diff(np.log(contexts)), axis=1)
        scores = np.outer(ndtri(self.quantiles), np.sqrt(np.arange(1, horizon + 1)))
        ratios = np.exp(volatility[:, None, None] * scores)
        quantiles = get_last_values(contexts)[:, None, None] * ratios
        return ForecastReport(quantiles, corrections, np.ones(len(series), bool), contexts)


def make_prices(length=400, ids=("AAA", "BBB", "CCC"), correlation=0.5, seed=0):
    """Returns Gaussian walks on business days, with a daily volatility of 1%."""
    common, *specific = np.random.default_rng(seed).standard_normal((len(ids) + 1, length))
    shocks = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * np.array(specific)
    dates = pd.bdate_range(end="2024-06-28", periods=length, name="date")
    return pd.DataFrame(100 * np.exp(0.01 * shocks.cumsum(axis=1)).T, dates, list(ids))
