"""Forecasts returns from windows of prices, and simulates them jointly."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Float64

from exf_jax.forecasting.paths.sampling import NormalSampler, simulate_steps
from exf_jax.forecasting.paths.tails import compute_stratified_values
from exf_jax.forecasting.preprocessing import Correction, LastValueReading
from exf_jax.forecasting.preprocessing.arrays import get_last_values

if TYPE_CHECKING:
    from exf_jax.forecasting import Forecaster


@dataclasses.dataclass(frozen=True)
class ReturnForecast:
    """Each asset's future price as a multiple of its last valid price, and its cleaned context."""

    levels: Sequence[float]
    ratios: Float64[np.ndarray, "assets levels horizon"]
    contexts: Float64[np.ndarray, "assets length"]
    """Also as multiples of the last valid price."""
    last_prices: Float64[np.ndarray, " assets"]

    def select(self, rows: np.ndarray | slice) -> "ReturnForecast":
        """Returns the forecast of some assets."""
        return ReturnForecast(
            self.levels, self.ratios[rows], self.contexts[rows], self.last_prices[rows]
        )

    def compute_sorted_returns(
        self, horizon: int, scenario_count: int, lowest_count: int | None = None
    ) -> Float64[np.ndarray, "assets scenarios"]:
        """Returns equally likely returns of each asset alone, which have no sampling error.

        Args:
            horizon: Number of steps.
            scenario_count: Number of returns that represent the distribution.
            lowest_count: How many of them to compute, from the lowest. By default, all.
        """
        quantiles, floored = self.ratios[..., horizon - 1], np.ones(len(self.ratios), bool)
        return (
            compute_stratified_values(quantiles, self.levels, floored, scenario_count, lowest_count)
            - 1
        )

    def simulate_returns(
        self, path_count: int, sampler: NormalSampler, steps: Collection[int] | None = None
    ) -> Iterator[tuple[int, Float64[np.ndarray, "assets paths"]]]:
        """Yields each of `steps` (by default, all), and the joint cumulative returns up to it."""
        floored = np.ones(len(self.ratios), bool)
        for step, ratios in simulate_steps(
            self.ratios, self.levels, self.contexts, floored, path_count, sampler, steps
        ):
            yield step, np.subtract(ratios, 1, out=ratios)


def forecast_returns(
    model: "Forecaster",
    prices: Float[np.ndarray, "assets time"],
    horizon: int,
    names: Sequence[str] | None = None,
    preprocess: bool = True,
    last_value: LastValueReading = "auto",
) -> tuple[ReturnForecast, list[Correction]]:
    """Runs the network once over each row of `prices`.

    Args:
        model: The model.
        prices: Positive prices, oldest first, with NaN where one is missing.
        horizon: Number of steps.
        names: The name of each row in an error message.
        preprocess: Whether to correct splits and bad ticks.
        last_value: How to read an extreme last move, as in `Forecaster.predict`.

    Returns:
        The forecast, and the corrections of suspect prices, whose indices are those of `prices`.

    Raises:
        UserError: If `horizon` exceeds the model's, or a row has fewer than two recent prices.
    """
    result = model.predict_with_report(
        prices,
        horizon,
        names=names,
        preprocess=preprocess,
        last_value=last_value,
        return_contexts=True,
    )
    assert result.contexts is not None
    last_prices = get_last_values(result.contexts)
    forecast = ReturnForecast(
        model.quantiles,
        result.quantiles / last_prices[:, None, None],
        result.contexts / last_prices[:, None],
        last_prices,
    )
    return forecast, [correction for correction in result.corrections if correction.is_warning]
