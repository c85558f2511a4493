"""A skfolio prior estimator."""

# The check for the extra precedes the library's import.
# ruff: noqa: E402
from typing import Any, Self

import numpy as np

from exf_jax.errors import UserError, require_extra

require_extra("skfolio", "skfolio")

from skfolio.prior import BasePrior, ReturnDistribution
from sklearn.utils.validation import validate_data

from exf_jax.forecasting.paths.sampling import make_normal_sampler, validate_path_request
from exf_jax.forecasting.preprocessing import warn_of_corrections
from exf_jax.risk.panel import MAX_HOLIDAY_STEPS, MIN_RETURN_COUNT
from exf_jax.risk.scenarios import forecast_returns
from exf_jax.risk.settings import resolve_model


class ExfPrior(BasePrior):
    """Gives skfolio's optimisers joint scenarios of the next returns, in place of past returns.

    Args:
        horizon: Number of steps that each scenario's return spans.
        path_count: Number of scenarios. It must exceed the number of assets.
        seed: Seed of the simulation.
        model: A `Forecaster`, or anything that `from_pretrained` takes. By default, the bundled.
        preprocess: As for `Forecaster.predict`.

    Attributes:
        return_distribution_: The scenarios, with their mean and covariance. As in skfolio's own
            estimators, an asset without enough recent returns has NaN, and gets no weight.
    """

    def __init__(
        self,
        horizon: int = 1,
        path_count: int = 2000,
        seed: int = 0,
        model: Any = None,
        preprocess: bool = True,
    ) -> None:
        self.horizon = horizon
        self.path_count = path_count
        self.seed = seed
        self.model = model
        self.preprocess = preprocess

    def fit(self, X: Any, y: None = None, **fit_params: Any) -> Self:
        """Simulates the returns that follow `X`.

        Args:
            X: Linear returns, with a row for each step and a column for each asset. NaN is missing.
            y: Ignored.
            **fit_params: Ignored.

        Returns:
            This estimator.

        Raises:
            UserError: If `X` holds a return of -100% or less, if no asset has enough returns, or
                if `path_count` is too small for a covariance or too large for memory.
        """
        returns = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan").T
        names = np.asarray(getattr(self, "feature_names_in_", range(len(returns))), str)
        for name in names[(returns <= -1).any(axis=1)].tolist():
            raise UserError(f"{name!r} has a return of -1 or less: pass fractions, not percentages")
        validate_path_request(len(returns), 1, self.path_count, self.seed)
        if self.path_count <= len(returns):
            raise UserError(
                f"path_count is {self.path_count}: the covariance of {len(returns):,} assets needs "
                "more scenarios than assets"
            )
        model = resolve_model(self.model)
        prices = _compound_returns(returns[:, -model.context_length :])
        is_observed = ~np.isnan(prices)
        is_investable = is_observed[:, -MAX_HOLIDAY_STEPS - 1 :].any(axis=1)
        is_investable &= is_observed.sum(axis=1) > MIN_RETURN_COUNT
        if not is_investable.any():
            raise UserError(f"no asset of X has {MIN_RETURN_COUNT} recent returns: add history")
        names = names[is_investable].tolist()
        forecast, corrections = forecast_returns(
            model, prices[is_investable], self.horizon, names, self.preprocess
        )
        first_row = returns.shape[1] - prices.shape[1]
        warn_of_corrections(
            corrections,
            lambda item: (
                f"{names[item.series]!r}: {item.describe(f'row {first_row + item.index}')}"
            ),
        )
        sampler = make_normal_sampler(self.seed)
        scenarios = np.full((len(returns), self.path_count), np.nan)
        _, scenarios[is_investable] = next(
            forecast.simulate_returns(self.path_count, sampler, [self.horizon])
        )
        covariance = np.atleast_2d(np.cov(scenarios))
        self.return_distribution_ = ReturnDistribution(
            scenarios.mean(axis=1), covariance, scenarios.T
        )
        return self


def _compound_returns(returns: np.ndarray) -> np.ndarray:
    """Returns prices that start at 1 on the step before each asset's first return."""
    prices = np.insert(np.nancumprod(1 + returns, axis=1), 0, 1, axis=1)
    is_missing = np.insert(np.isnan(returns), 0, True, axis=1)
    is_missing[np.arange(len(returns)), np.isnan(returns).argmin(axis=1)] = False
    return np.where(is_missing, np.nan, prices)
