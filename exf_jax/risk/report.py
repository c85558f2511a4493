"""`compute_risk`: the table of risk measures for each asset and for a portfolio."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Float64

from exf_jax.errors import UserError
from exf_jax.forecasting.paths.sampling import make_normal_sampler, validate_path_request
from exf_jax.forecasting.preprocessing import LastValueReading
from exf_jax.risk.inputs import PORTFOLIO_ID, RiskInputs, load_risk_inputs
from exf_jax.risk.measures import compute_shortfall_contributions, compute_tail_risk
from exf_jax.risk.scenarios import ReturnForecast, forecast_returns
from exf_jax.risk.settings import (
    DEFAULT_CONFIDENCE,
    DEFAULT_HORIZONS,
    REPORT_PATH_COUNT,
    RiskSettings,
    make_settings,
    resolve_model,
)

if TYPE_CHECKING:
    from exf_jax.forecasting import Forecaster

_BLOCK_SIZE = 2_000_000
# Each column's values, with axes id, horizon and confidence.
Columns = dict[str, Float64[np.ndarray, "ids horizons confidence"]]


def compute_risk(
    prices: Any,
    weights: Any = None,
    horizons: int | Sequence[int] = DEFAULT_HORIZONS,
    confidence: float | Sequence[float] = DEFAULT_CONFIDENCE,
    *,
    holdings: Any = None,
    portfolio_value: float | None = None,
    stop_loss: float | None = None,
    model: Any = None,
    trust_code: bool = False,
    path_count: int = REPORT_PATH_COUNT,
    seed: int = 0,
    preprocess: bool = True,
    last_value: LastValueReading = "auto",
    **reading_options: Any,
) -> Any:
    """Computes value at risk, expected shortfall and volatility, for assets and for a portfolio.

    Losses are positive fractions of today's value. An asset's rows describe that asset held long.
    The portfolio is not rebalanced within the horizon.

    Args:
        prices: Anything that `read_table` takes.
        weights: `{id: share of the portfolio's value}`, negative for a short position, or a file
            of positions. Weights need not sum to 1, and are never normalised.
        horizons: Numbers of steps, which are trading days for daily prices.
        confidence: Confidence levels, from 0.5 to 0.999.
        holdings: `{id: number of units}`, or a file of positions, in place of `weights`.
        portfolio_value: The value that `holdings` are a part of, cash included. By default, their
            net market value.
        stop_loss: A loss, such as 0.05, whose probability of being reached is added.
        model: A `Forecaster`, or anything that `from_pretrained` takes. By default, the bundled.
        trust_code: As for `from_pretrained`.
        path_count: Number of simulated paths.
        seed: Seed of the simulation.
        preprocess: Whether to correct splits and bad ticks.
        last_value: How to read an extreme last move, as in `Forecaster.predict`.
        **reading_options: The options of `read_table`.

    Returns:
        The columns id, horizon, confidence, value_at_risk, expected_shortfall and volatility.
        Positions add rows with the id "portfolio", and the columns weight and
        shortfall_contribution. `stop_loss` adds stop_loss_probability. `attrs["report"]` says what
        was read and corrected, and each correction or omitted series is also a `UserWarning`.
        The frame is a polars or Arrow one if `prices` is, and otherwise a pandas one.

    Raises:
        UserError: If an argument is invalid, a position has no prices, a held asset is stale or is
            not a price, two held assets share too little history, or the simulation is too large.
    """
    settings = make_settings(horizons, confidence, path_count, seed, preprocess, last_value)
    inputs = load_risk_inputs(prices, weights, holdings, portfolio_value, **reading_options)
    report = build_risk_report(inputs, settings, resolve_model(model, trust_code), stop_loss)
    return inputs.table.convert_frame(report.frame, inputs.issue_warnings())


@dataclasses.dataclass(frozen=True)
class RiskReport:
    """The table of `compute_risk`, and the portfolio's simulated returns at the last horizon."""

    frame: pd.DataFrame
    portfolio_returns: Float64[np.ndarray, " paths"] | None


def build_risk_report(
    inputs: RiskInputs,
    settings: RiskSettings,
    model: "Forecaster",
    stop_loss: float | None = None,
) -> RiskReport:
    """Forecasts and simulates, and adds its corrections and notes to `inputs`.

    Args:
        inputs: The prices and the positions.
        settings: The horizons, the confidence levels and the options of the simulation.
        model: The model.
        stop_loss: As for `compute_risk`.

    Returns:
        The report.

    Raises:
        UserError: If `stop_loss` or a horizon is out of range, or the simulation is too large.
    """
    if stop_loss is not None and not (isinstance(stop_loss, numbers.Real) and 0 < stop_loss < 1):
        raise UserError(
            f"stop_loss is {stop_loss!r}: give a fraction between 0 and 1, such as 0.05"
        )
    ids = inputs.panel.ids
    position_count = 0 if inputs.positions is None else len(inputs.positions.amounts)
    validate_path_request(position_count, 1, settings.path_count, settings.seed)
    forecast, corrections = forecast_returns(
        model,
        inputs.panel.prices,
        settings.horizons[-1],
        ids,
        settings.preprocess,
        settings.last_value,
    )
    inputs.add_corrections(corrections)
    weights = inputs.compute_weights(forecast.last_prices)
    columns, portfolio_returns = _measure_assets(forecast, settings, stop_loss), None
    if weights is not None:
        # Sorting by id makes the simulation independent of the order of the files or columns.
        held = np.array(sorted(np.flatnonzero(weights), key=ids.__getitem__))
        portfolio, contributions, portfolio_returns = _measure_portfolio(
            forecast.select(held), weights[held], settings, stop_loss
        )
        columns["weight"] = np.broadcast_to(weights[:, None, None], columns["volatility"].shape)
        columns["shortfall_contribution"] = np.zeros(columns["volatility"].shape)
        columns["shortfall_contribution"][held] = contributions
        portfolio["weight"] = np.full_like(portfolio["volatility"], weights.sum())
        portfolio["shortfall_contribution"] = portfolio["expected_shortfall"]
        columns = {name: np.concatenate([portfolio[name], columns[name]]) for name in columns}
        ids = [PORTFOLIO_ID, *ids]
    index = pd.MultiIndex.from_product(
        [ids, settings.horizons, settings.confidence], names=["id", "horizon", "confidence"]
    )
    frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
    return RiskReport(frame.reset_index(), portfolio_returns)


def _allocate_columns(row_count: int, settings: RiskSettings, has_stop_loss: bool) -> Columns:
    names = ["value_at_risk", "expected_shortfall", "volatility"]
    names += ["stop_loss_probability"] * has_stop_loss
    shape = (row_count, len(settings.horizons), len(settings.confidence))
    return {name: np.empty(shape) for name in names}


def _fill_measures(
    columns: Columns,
    index: tuple[slice, int],
    sorted_returns: Float[np.ndarray, "rows paths"],
    confidence: Sequence[float],
) -> None:
    tail_risk = compute_tail_risk(sorted_returns, sorted_returns.shape[1], confidence)
    columns["value_at_risk"][index], columns["expected_shortfall"][index] = tail_risk
    columns["volatility"][index] = sorted_returns.std(axis=1, keepdims=True)


def _measure_assets(
    forecast: ReturnForecast, settings: RiskSettings, stop_loss: float | None
) -> Columns:
    asset_count = len(forecast.ratios)
    columns = _allocate_columns(asset_count, settings, stop_loss is not None)
    row_count = max(_BLOCK_SIZE // settings.path_count, 1)
    for start in range(0, asset_count, row_count):
        rows = slice(start, start + row_count)
        block = forecast.select(rows)
        for index, horizon in enumerate(settings.horizons):
            returns = block.compute_sorted_returns(horizon, settings.path_count)
            _fill_measures(columns, (rows, index), returns, settings.confidence)
    if stop_loss is not None:
        # Each asset is simulated alone, so that its row does not depend on the other assets.
        for row in range(asset_count):
            sampler, is_stopped = make_normal_sampler(settings.seed), False
            asset = forecast.select(slice(row, row + 1))
            for step, returns in asset.simulate_returns(settings.path_count, sampler):
                is_stopped |= returns[0] <= -stop_loss
                if step in settings.horizons:
                    index = settings.horizons.index(step)
                    columns["stop_loss_probability"][row, index] = np.mean(is_stopped)
    return columns


def _measure_portfolio(
    forecast: ReturnForecast,
    weights: Float[np.ndarray, " assets"],
    settings: RiskSettings,
    stop_loss: float | None,
) -> tuple[Columns, Float64[np.ndarray, "assets horizons confidence"], np.ndarray]:
    """Returns the portfolio's columns, the positions' contributions, and the last returns."""
    columns = _allocate_columns(1, settings, stop_loss is not None)
    contributions, is_stopped = [], np.zeros(settings.path_count, bool)
    steps = settings.horizons if stop_loss is None else None
    sampler = make_normal_sampler(settings.seed)
    for step, position_returns in forecast.simulate_returns(settings.path_count, sampler, steps):
        position_returns *= weights[:, None]
        returns = position_returns.sum(axis=0)
        if stop_loss is not None:
            is_stopped |= returns <= -stop_loss
        if step in settings.horizons:
            index = (slice(None), settings.horizons.index(step))
            _fill_measures(columns, index, np.sort(returns)[None], settings.confidence)
            contributions.append(
                compute_shortfall_contributions(position_returns, settings.confidence)
            )
            if stop_loss is not None:
                columns["stop_loss_probability"][index] = is_stopped.mean()
    return columns, np.stack(contributions, axis=1), returns
