"""`backtest_risk`: from prices and positions to the replay, its tests and its verdict."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from exf_jax.errors import UserError
from exf_jax.evaluation.data.planning import find_first_unseen_origin
from exf_jax.evaluation.risk_backtest.chart import plot_backtest
from exf_jax.evaluation.risk_backtest.replay import (
    METHODS,
    MIN_HISTORY_LENGTH,
    Origins,
    Replay,
    find_eligible_origins,
    replay_forecasts,
)
from exf_jax.evaluation.risk_backtest.summary import POOLED_ID, summarize_replay
from exf_jax.evaluation.risk_backtest.verdict import format_verdict
from exf_jax.forecasting.paths.sampling import validate_path_request
from exf_jax.forecasting.preprocessing import LastValueReading, clean_prices
from exf_jax.forecasting.preprocessing.arrays import get_last_values
from exf_jax.formatting import format_list, format_quoted
from exf_jax.risk.inputs import PORTFOLIO_ID, RiskInputs, load_risk_inputs
from exf_jax.risk.settings import (
    BACKTEST_PATH_COUNT,
    DEFAULT_CONFIDENCE,
    DEFAULT_HORIZONS,
    RiskSettings,
    make_settings,
    resolve_model,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from exf_jax.forecasting import Forecaster

MIN_ORIGIN_COUNT = 20
MAX_HORIZON = MIN_HISTORY_LENGTH // 2
# Assets times origins times horizons times confidence levels. Each takes 64 bytes.
MAX_FORECAST_COUNT = 20_000_000


@dataclasses.dataclass(frozen=True)
class RiskBacktest:
    """The result of `backtest_risk`.

    Attributes:
        summary: A row for each id, horizon, confidence level and method, with its breaches, tests
            and scores. The columns are defined in docs/risk.md.
        verdict: Paragraphs that state the result in words.
        ids: The id of each row of `replay`.
        times: The timestamp of each origin of `replay`.
        replay: Every forecast and outcome, as arrays.
        settings: The horizons and the confidence levels.
        step_name: The noun for one step, such as "day".
    """

    summary: pd.DataFrame
    verdict: list[str]
    ids: list[str] = dataclasses.field(repr=False)
    times: pd.Index = dataclasses.field(repr=False)
    replay: Replay = dataclasses.field(repr=False)
    settings: RiskSettings = dataclasses.field(repr=False)
    step_name: str = dataclasses.field(repr=False)

    def to_forecast_frame(self) -> pd.DataFrame:
        """Returns each method's forecast at each origin, beside the realised loss."""
        index = pd.MultiIndex.from_product(
            [METHODS, self.ids, self.times, self.settings.horizons, self.settings.confidence],
            names=["method", "id", "origin", "horizon", "confidence"],
        )
        forecasts = self.replay.forecasts
        frame = pd.DataFrame(
            forecasts.reshape(-1, 2), index, ["value_at_risk", "expected_shortfall"]
        )
        frame["loss"] = np.broadcast_to(self.replay.losses[..., None], forecasts.shape[:-1]).ravel()
        return frame.dropna(subset="value_at_risk").reset_index()

    def plot(self) -> "Figure":
        """Plots the losses, the value at risk and the scores of the first id."""
        return plot_backtest(self.replay, self.ids, self.times, self.settings, self.step_name)


def backtest_risk(
    prices: Any,
    weights: Any = None,
    horizons: int | Sequence[int] = DEFAULT_HORIZONS,
    confidence: float | Sequence[float] = DEFAULT_CONFIDENCE,
    *,
    holdings: Any = None,
    portfolio_value: float | None = None,
    origin_count: int | None = None,
    model: Any = None,
    trust_code: bool = False,
    path_count: int = BACKTEST_PATH_COUNT,
    seed: int = 0,
    preprocess: bool = True,
    last_value: LastValueReading = "auto",
    progress: Callable[[int, int], object] | None = None,
    **reading_options: Any,
) -> RiskBacktest:
    """Replays `compute_risk` on every past step, beside historical simulation, EWMA and GJR-GARCH.

    Args:
        prices: As for `compute_risk`.
        weights: As for `compute_risk`. The portfolio has these weights at every origin.
        horizons: As for `compute_risk`.
        confidence: As for `compute_risk`.
        holdings: As for `compute_risk`. They are converted to weights at the last prices.
        portfolio_value: As for `compute_risk`.
        origin_count: Number of most recent origins to replay. By default, all.
        model: As for `compute_risk`.
        trust_code: As for `from_pretrained`.
        path_count: Number of simulated paths at each origin.
        seed: Seed of the simulation.
        preprocess: Whether to correct splits and bad ticks, for all methods.
        last_value: How to read an extreme last move of a window, as in `Forecaster.predict`.
        progress: Called with the number of origins that are done, and their total.
        **reading_options: The options of `read_table`.

    Returns:
        The backtest.

    Raises:
        UserError: As for `compute_risk`, and if the history is too short or the replay too large.
    """
    settings = make_settings(horizons, confidence, path_count, seed, preprocess, last_value)
    inputs = load_risk_inputs(prices, weights, holdings, portfolio_value, **reading_options)
    backtest = run_backtest(
        inputs, settings, resolve_model(model, trust_code), origin_count, progress
    )
    backtest.summary.attrs["report"] = inputs.issue_warnings()
    return backtest


def run_backtest(
    inputs: RiskInputs,
    settings: RiskSettings,
    model: "Forecaster",
    origin_count: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> RiskBacktest:
    """Runs `backtest_risk` on loaded inputs, and adds its corrections and notes to `inputs`."""
    panel = inputs.panel
    cleaned, corrections = clean_prices(panel.prices, settings.preprocess, settings.last_value)
    weights = inputs.compute_weights(get_last_values(cleaned))
    if weights is None:
        rows, portfolios = np.arange(len(panel.ids)), np.empty((0, len(panel.ids)))
    else:
        rows = np.array(sorted(np.flatnonzero(weights), key=panel.ids.__getitem__))
        portfolios = weights[None, rows]
        validate_path_request(len(rows), 4, settings.path_count, settings.seed)
    prices, asset_ids = panel.prices[rows], [panel.ids[row] for row in rows]
    if POOLED_ID in asset_ids:
        raise UserError(f"a series has the id {POOLED_ID!r}, which is reserved: rename it")
    origins = _select_origins(prices, asset_ids, weights is not None, settings, origin_count)
    if (trained_until := model.metadata.get("trained_until")) is not None:
        origins = origins[origins >= find_first_unseen_origin([trained_until], panel.times)]
        cause = f"the model was trained on data up to {trained_until}"
        if len(origins) < MIN_ORIGIN_COUNT + settings.horizons[-1]:
            raise UserError(f"{cause}, which leaves {len(origins)} origins: add later prices")
        inputs.notes.append(f"{cause}, so only later outcomes are scored")
    replay = replay_forecasts(model, prices, portfolios, origins, settings, progress=progress)
    ids = [PORTFOLIO_ID] * len(portfolios) + asset_ids
    summary = summarize_replay(replay, ids, settings, len(portfolios))
    if summary.empty:
        raise UserError("no forecast can be scored, because no price changes: check the prices")
    inputs.add_corrections([item for item in corrections if item.series in rows])
    inputs.notes.append(
        f"replayed {len(origins):,} origins, from {panel.format_time(origins[0])} to "
        f"{panel.format_time(origins[-1])} (--origin-count)"
    )
    scored_ids = set(summary["id"])
    if unscored_ids := [name for name in ids if name not in scored_ids]:
        reason = "a constant price or too little history"
        inputs.warnings.append(f"not backtested, for {reason}: {format_list(unscored_ids)}")
    verdict = format_verdict(summary, panel.step_name)
    return RiskBacktest(
        summary, verdict, ids, panel.times[origins], replay, settings, panel.step_name
    )


def _select_origins(
    prices: np.ndarray,
    ids: Sequence[str],
    has_portfolio: bool,
    settings: RiskSettings,
    origin_count: int | None,
) -> Origins:
    if settings.horizons[-1] > MAX_HORIZON:
        raise UserError(
            f"a backtest's horizon is {settings.horizons[-1]}: choose at most {MAX_HORIZON}, or "
            "resample with --frequency"
        )
    min_origin_count = MIN_ORIGIN_COUNT + settings.horizons[-1]
    if origin_count is not None and origin_count < min_origin_count:
        raise UserError(f"origin_count is {origin_count}: choose at least {min_origin_count}")
    is_eligible = find_eligible_origins(prices)[:, :-1]
    is_usable = is_eligible.all(axis=0) if has_portfolio else is_eligible.any(axis=0)
    if is_usable.sum() < min_origin_count:
        counts = np.isfinite(prices).sum(axis=1)
        row = counts.argmin() if has_portfolio else counts.argmax()
        raise UserError(
            f"there is too little history for a backtest: {format_quoted(ids[row])} has "
            f"{counts[row]:,} prices, and {MIN_HISTORY_LENGTH + min_origin_count + 1} are needed "
            "without long gaps"
        )
    origins = np.arange(is_usable.argmax(), is_usable.size)[-(origin_count or is_usable.size) :]
    forecasts_per_origin = len(prices) * len(settings.horizons) * len(settings.confidence)
    if len(origins) * forecasts_per_origin > MAX_FORECAST_COUNT:
        raise UserError(
            f"the backtest has {len(origins) * forecasts_per_origin:,} forecasts, over the limit "
            f"of {MAX_FORECAST_COUNT:,}: pass --origin-count "
            f"{MAX_FORECAST_COUNT // forecasts_per_origin} or less, or choose fewer --series"
        )
    return origins
