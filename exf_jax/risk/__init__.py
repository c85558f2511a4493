"""Value at risk, expected shortfall and volatility of assets and portfolios."""

from exf_jax.risk.positions import read_positions
from exf_jax.risk.report import compute_risk

__all__ = ["compute_risk", "read_positions"]
