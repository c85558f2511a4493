"""Computes every method's forecast at every past origin, from the prices up to that origin."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float, Float32, Float64, Int

from exf_jax.evaluation.data.windows import extract_windows
from exf_jax.evaluation.risk_backtest import baselines
from exf_jax.forecasting.paths.sampling import MIN_SIMULATED_PATH_COUNT, NormalSampler
from exf_jax.forecasting.paths.threads import run_in_threads
from exf_jax.forecasting.preprocessing import clean_prices
from exf_jax.forecasting.preprocessing.arrays import fill_forward
from exf_jax.risk.measures import compute_tail_risk, count_tail_scenarios
from exf_jax.risk.panel import MAX_HOLIDAY_STEPS
from exf_jax.risk.scenarios import ReturnForecast, forecast_returns
from exf_jax.risk.settings import RiskSettings

if TYPE_CHECKING:
    from exf_jax.forecasting import Forecaster

METHODS = ("exf", "historical", "ewma", "gjr-garch")
MIN_HISTORY_LENGTH = 250

Prices = Float[np.ndarray, "assets time"]
Origins = Int[np.ndarray, " origins"]

_BASELINE_WINDOW_LENGTH = 512
_WINDOWS_PER_BATCH = 8192
_ASSET_SCENARIO_COUNT = 20_000
_NORMAL_POOL_SIZE = 1 << 22


@dataclasses.dataclass(frozen=True)
class Replay:
    """Forecasts and outcomes. A row is a portfolio or an asset, and the portfolios come first."""

    origins: Origins
    """The index of the last price that each forecast read."""
    forecasts: Float64[np.ndarray, "methods rows origins horizons confidence 2"]
    """Value at risk and expected shortfall on the last axis, for each of `METHODS`."""
    losses: Float64[np.ndarray, "rows origins horizons"]
    """The realised losses. NaN where there is no outcome, or where a method has no forecast."""


def find_eligible_origins(prices: Prices) -> Bool[np.ndarray, "assets time"]:
    """Returns where an asset has a current price, and enough recent ones for every method."""
    counts = np.cumsum(~np.isnan(prices), axis=1)

    def count_recent(length: int) -> np.ndarray:
        return counts - np.pad(counts, ((0, 0), (length, 0)))[:, :-length]

    has_history = count_recent(_BASELINE_WINDOW_LENGTH) > MIN_HISTORY_LENGTH
    return has_history & (count_recent(MAX_HOLIDAY_STEPS + 1) > 0)


def replay_forecasts(
    model: "Forecaster",
    prices: Prices,
    weights: Float[np.ndarray, "portfolios assets"],
    origins: Origins,
    settings: RiskSettings,
    include_assets: bool = True,
    progress: Callable[[int, int], object] | None = None,
) -> Replay:
    """Replays all methods. Each window is cleaned from its own prices, never from later ones.

    Args:
        model: The model.
        prices: Positive prices on one clock, with NaN where one is missing.
        weights: The portfolios, possibly none, whose weights are reset at each origin. They are
            forecast at the origins where every asset is eligible.
        origins: Increasing indices of the last price to read.
        settings: The horizons, the confidence levels and the options of the simulation.
        include_assets: Whether each asset also gets a row.
        progress: Called with the number of origins that are done, and their total.

    Returns:
        The replay.
    """
    replayer = _Replayer(model, prices, weights, settings, include_assets)
    batches = []
    for refit_origin, batch in _split_origins(origins, len(prices) + len(weights)):
        batches.append(replayer.forecast_batch(batch, refit_origin))
        if progress is not None:
            progress(int(np.searchsorted(origins, batch[-1])) + 1, len(origins))
    forecasts = np.concatenate(batches, axis=2)
    # An outcome may use hindsight: an unadjusted split is not a loss.
    cleaned = clean_prices(prices, settings.preprocess, settings.last_value).contexts
    losses = replayer.compute_losses(cleaned, origins)
    losses[np.isnan(forecasts).any(axis=(0, 4, 5))] = np.nan
    return Replay(origins, forecasts, losses)


def _split_origins(origins: Origins, row_count: int) -> Iterator[tuple[int, Origins]]:
    """Yields batches of origins, each with the origin at which its GARCH models are fitted."""
    periods = (origins - origins[0]) // baselines.GARCH_REFIT_INTERVAL
    batch_size = max(_WINDOWS_PER_BATCH // row_count, 1)
    for period in np.split(origins, np.flatnonzero(np.diff(periods)) + 1):
        for start in range(0, len(period), batch_size):
            yield int(period[0]), period[start : start + batch_size]


def _extract_contexts(
    prices: Prices, origins: Origins, length: int
) -> Float64[np.ndarray, "assets origins length"]:
    rows, columns = np.repeat(np.arange(len(prices)), len(origins)), np.tile(origins, len(prices))
    windows = extract_windows(prices, rows, columns, range(1 - length, 1))
    return windows.reshape(len(prices), len(origins), length)


class _Replayer:
    """Holds the arguments of a replay, the random numbers, and the current GARCH models."""

    def __init__(
        self,
        model: "Forecaster",
        prices: Prices,
        weights: Float[np.ndarray, "portfolios assets"],
        settings: RiskSettings,
        include_assets: bool,
    ) -> None:
        self.model, self.prices, self.weights, self.settings = model, prices, weights, settings
        self.row_count = len(weights) + include_assets * len(prices)
        self.is_eligible = find_eligible_origins(prices)
        self.garch_models: dict[int, list[baselines.GarchModel | None]] = {}
        draw_size = len(prices) * max(settings.path_count, MIN_SIMULATED_PATH_COUNT)
        pool_size = max(_NORMAL_POOL_SIZE, 8 * draw_size) if len(weights) else 0
        self.normals = np.random.default_rng(settings.seed).standard_normal(pool_size, np.float32)

    def forecast_batch(
        self, origins: Origins, refit_origin: int
    ) -> Float64[np.ndarray, "methods rows origins horizons confidence 2"]:
        horizons, confidence = self.settings.horizons, self.settings.confidence
        shape = (self.row_count, len(origins), len(horizons), len(confidence), 2)
        forecasts = np.full((len(METHODS), *shape), np.nan)
        self._forecast_with_model(origins, out=forecasts[0])
        returns = self._compute_past_returns(origins, _BASELINE_WINDOW_LENGTH)
        flat_returns = returns.reshape(-1, returns.shape[-1])
        forecasts[1].flat = baselines.forecast_historical(flat_returns, horizons, confidence)
        forecasts[2].flat = baselines.forecast_ewma(flat_returns, horizons, confidence)
        for row, garch_model in enumerate(self._get_garch_models(refit_origin)):
            if garch_model is not None:
                forecasts[3, row] = garch_model.forecast(returns[row], horizons, confidence)
        return forecasts

    def compute_losses(
        self, prices: Prices, origins: Origins
    ) -> Float64[np.ndarray, "rows origins horizons"]:
        ends = origins[:, None] + self.settings.horizons
        has_end, ends = ends < prices.shape[1], np.minimum(ends, prices.shape[1] - 1)
        asset_losses = 1 - prices[:, ends] / prices[:, origins, None]
        # A portfolio values an asset whose market is closed at its last price.
        filled = fill_forward(prices)
        marked_losses = np.where(
            self.is_eligible[:, ends], 1 - filled[:, ends] / filled[:, origins, None], np.nan
        )
        losses = np.concatenate([np.tensordot(self.weights, marked_losses, 1), asset_losses])
        return np.where(has_end, losses[: self.row_count], np.nan)

    def _compute_past_returns(
        self, origins: Origins, length: int
    ) -> Float64[np.ndarray, "rows origins returns"]:
        """Returns each row's log returns in the cleaned windows of `length` prices."""
        windows = _extract_contexts(self.prices, origins, length).reshape(-1, length)
        may_clean = self.is_eligible[:, origins].ravel() & self.settings.preprocess
        windows = clean_prices(windows, may_clean, self.settings.last_value).contexts
        filled, shape = fill_forward(windows), (len(self.prices), len(origins), length - 1)
        ratios = (filled[:, 1:] / filled[:, :-1]).reshape(shape)
        # A leveraged portfolio can lose more than its value, which has no logarithm.
        rows = [np.maximum(1 + np.tensordot(self.weights, ratios - 1, 1), 0.01)]
        if self.row_count > len(self.weights):
            rows.append(np.where(np.isnan(windows[:, 1:]).reshape(shape), np.nan, ratios))
        return np.log(np.concatenate(rows))

    def _get_garch_models(self, origin: int) -> list[baselines.GarchModel | None]:
        if origin not in self.garch_models:
            returns = self._compute_past_returns(np.array([origin]), baselines.GARCH_FIT_LENGTH + 1)
            # A row that is not yet eligible waits for the next fit.
            returns[np.isfinite(returns).sum(axis=2) < MIN_HISTORY_LENGTH] = np.nan
            self.garch_models = {origin: baselines.fit_garch_models(returns[:, 0])}
        return self.garch_models[origin]

    def _forecast_with_model(self, origins: Origins, out: np.ndarray) -> None:
        settings, portfolio_count = self.settings, len(self.weights)
        is_eligible = self.is_eligible[:, origins]
        if not is_eligible.any():
            return
        windows = _extract_contexts(self.prices, origins, self.model.context_length)[is_eligible]
        forecast, _ = forecast_returns(
            self.model,
            windows,
            settings.horizons[-1],
            None,
            settings.preprocess,
            settings.last_value,
        )
        if self.row_count > portfolio_count:
            lowest_count = count_tail_scenarios(_ASSET_SCENARIO_COUNT, settings.confidence)
            for index, horizon in enumerate(settings.horizons):
                lowest = forecast.compute_sorted_returns(
                    horizon, _ASSET_SCENARIO_COUNT, lowest_count
                )
                tail_risk = compute_tail_risk(lowest, _ASSET_SCENARIO_COUNT, settings.confidence)
                out[portfolio_count:, :, index][is_eligible] = np.stack(tail_risk, axis=-1)
        if not portfolio_count:
            return
        window_indices = np.cumsum(is_eligible).reshape(is_eligible.shape) - 1

        def fill_origin(index: int) -> None:
            assets = forecast.select(window_indices[:, index])
            out[:portfolio_count, index] = self._simulate_portfolios(assets, int(origins[index]))

        run_in_threads(fill_origin, np.flatnonzero(is_eligible.all(axis=0)).tolist())

    def _simulate_portfolios(self, forecast: ReturnForecast, origin: int) -> baselines.Forecasts:
        settings, results = self.settings, []
        sampler = self._make_sampler(origin)
        for _, returns in forecast.simulate_returns(
            settings.path_count, sampler, settings.horizons
        ):
            sorted_returns = np.sort(self.weights @ returns, axis=1)
            tail_risk = compute_tail_risk(sorted_returns, settings.path_count, settings.confidence)
            results.append(np.stack(tail_risk, axis=-1))
        return np.stack(results, axis=1)

    def _make_sampler(self, origin: int) -> NormalSampler:
        """Returns a sampler that reads the pool at random offsets, which is faster than drawing."""
        rng = np.random.default_rng([self.settings.seed, origin])

        def sample(shape: tuple[int, int]) -> Float32[np.ndarray, "rows paths"]:
            size = shape[0] * shape[1]
            start = rng.integers(len(self.normals) - size)
            return self.normals[start : start + size].reshape(shape)

        return sample
