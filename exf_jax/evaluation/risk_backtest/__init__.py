"""Replays risk forecasts over the past, beside three standard methods, and tests them."""

from exf_jax.evaluation.risk_backtest.backtest import RiskBacktest, backtest_risk

__all__ = ["RiskBacktest", "backtest_risk"]
