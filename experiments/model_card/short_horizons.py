"""Quantiles of daily prices at 1 to 20 days, beside GJR-GARCH with filtered simulation."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from exf_jax.evaluation import Model, compute_pinball_loss
from exf_jax.evaluation.data.windows import extract_windows
from exf_jax.evaluation.risk_backtest import baselines
from exf_jax.forecasting.levels import LEVELS
from experiments.markdown import format_table
from experiments.model_card.variants import forecast_contexts
from experiments.price_panels import draw_assets, find_panels

HORIZONS = (1, 5, 20)
CONTEXT_LENGTH = 512
TAIL_LEVEL_COUNT = 2  # 1% and 5%.

Origins = Int[np.ndarray, " origins"]


def format_tables(models: Sequence[Model], directory: Path, origin_count: int) -> str:
    """Returns each model's scores, averaged over the series of a panel and then over the panels."""
    records = [
        {"panel": path.stem, **record}
        for path in find_panels(directory)
        for prices in draw_assets(path, np.random.default_rng(0))
        for record in score_series(models, prices[~np.isnan(prices)], origin_count)
    ]
    by_panel = pd.DataFrame(records).groupby(["model", "panel"], sort=False).mean()
    means = by_panel.groupby("model", sort=False).mean()
    rows = (
        (name, *(f"{np.exp(x):.3f}" for x in log_ratios), f"{prices:.2%}", f"{returns:.2%}")
        for name, *log_ratios, prices, returns in means.itertuples()
    )
    return format_table(["Model", *means.columns], rows)


def score_series(
    models: Sequence[Model], prices: Float[np.ndarray, " time"], origin_count: int
) -> Iterator[dict[str, object]]:
    """Yields each model's log loss ratios to GARCH, and its rates of next-day 1% breaches."""
    last_origin, steps = len(prices) - 1 - HORIZONS[-1], np.array(HORIZONS)
    origins = np.unique(np.linspace(CONTEXT_LENGTH, last_origin, origin_count).astype(int))
    windows = _extract_history(prices, origins, CONTEXT_LENGTH + 1)
    past_returns = windows[:, 1:] / windows[:, :-1] - 1
    actual = prices[origins[:, None] + steps] / prices[origins, None] - 1
    reference = forecast_garch_quantiles(prices, origins)

    for model in models:
        quantiles = forecast_contexts(model, windows[:, 1:], HORIZONS[-1])[..., steps - 1]
        quantiles = quantiles / prices[origins, None, None] - 1
        record: dict[str, object] = {"model": model.name}
        for label, count in (("All levels", len(LEVELS)), ("1% and 5%", TAIL_LEVEL_COUNT)):
            loss, reference_loss = (
                compute_pinball_loss(actual, forecast[:, :count], LEVELS[:count]).mean(axis=0)
                for forecast in (quantiles, reference)
            )
            names = (f"{label}, {horizon}-day" for horizon in HORIZONS)
            record |= dict(zip(names, np.log(loss / reference_loss), strict=True))
        from_returns = forecast_contexts(model, past_returns, 1)
        for label, forecast in (("prices", quantiles), ("returns", from_returns)):
            record[f"Under 1%, from {label}"] = np.mean(actual[:, 0] < forecast[:, 0, 0])
        yield record


def forecast_garch_quantiles(
    prices: Float[np.ndarray, " time"], origins: Origins
) -> Float[np.ndarray, "origins levels horizons"]:
    """Returns quantiles of simple returns, from models that are refitted as in a risk backtest."""

    def extract_log_returns(ends: Origins, length: int) -> baselines.Returns:
        return np.diff(np.log(_extract_history(prices, ends, length + 1)))

    periods = (origins - origins[0]) // baselines.GARCH_REFIT_INTERVAL
    batches = np.split(origins, np.flatnonzero(np.diff(periods)) + 1)
    refit_origins = np.array([batch[0] for batch in batches])
    fits = baselines.fit_garch_models(
        extract_log_returns(refit_origins, baselines.GARCH_FIT_LENGTH)
    )
    confidence, value_at_risk = [1 - level for level in LEVELS], []
    for fit, batch in zip(fits, batches, strict=True):
        assert fit is not None  # A floating price has nonzero returns.
        returns = extract_log_returns(batch, CONTEXT_LENGTH)
        value_at_risk.append(fit.forecast(returns, HORIZONS, confidence)[..., 0])
    return -np.concatenate(value_at_risk).swapaxes(1, 2)


def _extract_history(
    prices: Float[np.ndarray, " time"], origins: Origins, length: int
) -> Float[np.ndarray, "origins length"]:
    return extract_windows(prices[None], np.zeros_like(origins), origins, range(1 - length, 1))
