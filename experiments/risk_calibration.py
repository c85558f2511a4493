"""Measures the calibration of value at risk on random portfolios, for docs/risk.md.

    python -m experiments.risk_calibration DIRECTORY

DIRECTORY holds panels of daily prices, with a date column and a column for each asset. Seven panels
take about three minutes of CPU time.
"""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from exf_jax.errors import report_user_errors
from exf_jax.evaluation.arrays import compute_nanmean
from exf_jax.evaluation.metrics.bootstrap import make_block_bootstrap
from exf_jax.evaluation.risk_backtest import statistics
from exf_jax.evaluation.risk_backtest.replay import (
    METHODS,
    Replay,
    find_eligible_origins,
    replay_forecasts,
)
from exf_jax.forecasting import Forecaster, from_pretrained
from exf_jax.risk.settings import BACKTEST_PATH_COUNT, make_settings
from experiments.markdown import format_table
from experiments.price_panels import EXCLUDED_PREFIXES, PATTERN, draw_assets, find_panels

SETTINGS = make_settings((1, 10), (0.975, 0.99, 0.999), BACKTEST_PATH_COUNT)
PORTFOLIO_COUNT = 10
KINDS = {
    "long-only": slice(0, PORTFOLIO_COUNT),
    "long-short": slice(PORTFOLIO_COUNT, 2 * PORTFOLIO_COUNT),
    "single assets": slice(2 * PORTFOLIO_COUNT, None),
}


def draw_weights(asset_count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns fully invested long-only portfolios, then ones that are 100% long and 100% short."""
    long_only = rng.dirichlet(np.ones(asset_count), PORTFOLIO_COUNT)
    long_short = rng.standard_normal((PORTFOLIO_COUNT, asset_count))
    long_short -= long_short.mean(axis=1, keepdims=True)
    return np.vstack([long_only, 2 * long_short / np.abs(long_short).sum(axis=1, keepdims=True)])


def replay_panel(model: Forecaster, path: Path, origin_count: int, seed: int) -> Replay:
    """Replays random portfolios at origins that are spread evenly over the panel's history."""
    rng = np.random.default_rng(seed)
    prices = draw_assets(path, rng)
    eligible = np.flatnonzero(
        find_eligible_origins(prices)[:, : -SETTINGS.horizons[-1]].all(axis=0)
    )
    origins = eligible[np.unique(np.linspace(0, len(eligible) - 1, origin_count).astype(int))]
    return replay_forecasts(model, prices, draw_weights(len(prices), rng), origins, SETTINGS)


def score_panel(name: str, replay: Replay) -> Iterable[dict[str, object]]:
    """Yields a record for each kind of portfolio, horizon and method."""
    spacing = float(np.diff(replay.origins).mean())
    for kind, rows in KINDS.items():
        for index, horizon in enumerate(SETTINGS.horizons):
            losses, forecasts = replay.losses[rows, :, index], replay.forecasts[:, rows, :, index]
            breach_counts = (losses[..., None] > forecasts[..., 0]).sum(axis=(1, 2))
            pinball = statistics.compute_quantile_loss(losses, forecasts[..., 1, 0], 0.99)
            bootstrap = make_block_bootstrap(len(replay.origins), spacing, horizon)
            log_losses = np.log([[bootstrap.compute_mean(row) for row in part] for part in pinball])
            log_ratios = (log_losses - log_losses[METHODS.index("gjr-garch")]).mean(axis=1)
            value_at_risk, shortfall = np.moveaxis(forecasts[..., 0, :], -1, 0)
            scores = statistics.compute_joint_score(losses, value_at_risk, shortfall, 0.975)
            for method, counts, log_ratio, score in zip(
                METHODS, breach_counts, log_ratios, scores - scores[-1], strict=True
            ):
                rates = counts / np.isfinite(losses).sum()
                yield {
                    "panel": name,
                    "kind": kind,
                    "days": horizon,
                    "method": method,
                    **dict(zip(("97.5", "99", "99.9"), rates, strict=True)),
                    "log_ratio": log_ratio[0],
                    "margin": bootstrap.compute_margin(log_ratio),
                    "score": float(compute_nanmean(score.ravel())),
                }


def print_results(scores: pd.DataFrame) -> None:
    """Prints the means over the panels, and then the model's results on each panel."""
    rows = []
    for key, group in scores.groupby(["kind", "days", "method"], sort=False):
        margin = np.linalg.norm(group["margin"]) / len(group)
        rates = [f"{group[level].mean():.2%}" for level in ("97.5", "99", "99.9")]
        loss = f"{np.exp(group['log_ratio'].mean()):.3f}" + f" ± {margin:.3f}" * bool(margin)
        rows.append([*key, *rates, loss, f"{group['score'].mean():+.3f}"])
    rate_names = ["97.5% breached", "99% breached", "99.9% breached"]
    header = ["Held", "Days", "Method", *rate_names, "Quantile loss", "Joint score"]
    print(format_table(header, rows), end="\n\n")

    portfolios = scores[scores["kind"] != "single assets"].set_index(["panel", "kind", "days"])
    model_rows, garch = (portfolios[portfolios["method"] == name] for name in ("exf", "gjr-garch"))
    cells = pd.Series(
        [
            f"{rate:.1%} ({garch_rate:.1%}), {np.exp(log_ratio):.2f}"
            for rate, garch_rate, log_ratio in zip(
                model_rows["99"], garch["99"], model_rows["log_ratio"], strict=True
            )
        ],
        model_rows.index,
    ).unstack(["kind", "days"])
    header = ["Panel", *(f"{kind}, {days}-day" for kind, days in cells.columns)]
    print(format_table(header, cells.itertuples()))


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--pattern", default=PATTERN, help="the panels' file names")
    parser.add_argument("--exclude", nargs="*", default=EXCLUDED_PREFIXES, help="name prefixes")
    parser.add_argument("--model", help="a checkpoint; by default, the bundled model")
    parser.add_argument("--origin-count", type=int, default=1500, help="for each panel")
    parser.add_argument("--seed", type=int, default=1, help="selects the assets and the weights")
    options = parser.parse_args(arguments)
    paths = find_panels(options.directory, options.pattern, options.exclude)
    model = from_pretrained(options.model)
    records: list[dict[str, object]] = []
    for path in paths:
        replay = replay_panel(model, path, options.origin_count, options.seed)
        records += score_panel(path.stem.removesuffix("_daily"), replay)
    print_results(pd.DataFrame(records))


if __name__ == "__main__":
    with report_user_errors():
        main()
