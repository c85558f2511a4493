"""Joint sample paths: the forecast's marginal distributions, their tails, and a copula."""
