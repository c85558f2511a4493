"""Measures the loss of series forecast as a group, divided by their loss when ungrouped."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from jaxtyping import Float, Int

from data_gen.corpus import Corpus
from data_gen.prior import get_prior
from data_gen.shard import Bucket
from data_gen.windows import sample_windows
from exf_jax.errors import report_user_errors
from exf_jax.evaluation import compute_pinball_loss
from exf_jax.forecasting import Forecaster, from_pretrained
from exf_jax.tables import load_table
from experiments.markdown import format_table

CONTEXT_LENGTH, HORIZONS = 260, (1, 5, 20)
ROW_COUNT = 6000
FIELDS = ("close", "open", "high", "low", "volume")

Matrix = Float[np.ndarray, "rows steps"]


def compute_losses(
    model: Forecaster,
    context: Matrix,
    future: Matrix,
    group_ids: Int[np.ndarray, " rows"],
    future_covariates: Matrix | None = None,
) -> Float[np.ndarray, "2 rows steps"]:
    """Returns grouped and ungrouped pinball losses, over each context's mean absolute change."""
    forecasts = [
        model.predict(context, HORIZONS[-1], groups, covariates, nonnegative=False)
        for groups, covariates in ((group_ids, future_covariates), (None, None))
    ]
    scale = np.nanmean(np.abs(np.diff(context)), axis=1) + 0.01 * np.nanstd(context, axis=1)
    return (
        np.stack([compute_pinball_loss(future, f, model.quantiles) for f in forecasts])
        / scale[:, None]
    )


def score_synthetic_groups(model: Forecaster) -> Iterator[tuple[str, np.ndarray]]:
    bucket = Bucket(CONTEXT_LENGTH, HORIZONS[-1], ROW_COUNT, grouped=True)
    prior = get_prior("v2")
    corpus = Corpus((bucket,), groups=1, kernel_synth=0, holes=0, trailing_gap=0, prior=prior)
    for group_type in prior["groups"]:
        windows = sample_windows(
            np.random.default_rng(1), corpus, bucket, group_types=(group_type,)
        )
        context, target, group_ids, future_covariates = (np.asarray(array)[0] for array in windows)
        rows = (np.isfinite(context).sum(axis=1) > 30) & (np.nanstd(context, axis=1) > 0)
        loss = compute_losses(
            model, context[rows], target[rows, 0], group_ids[rows], future_covariates[rows]
        )
        yield f"Synthetic: {group_type.replace('_', '-')}", loss


def score_real_groups(
    model: Forecaster, panels: Float[np.ndarray, "groups members time"]
) -> np.ndarray:
    """Scores each group at evenly spaced origins where it has no gap."""
    span, member_count = CONTEXT_LENGTH + HORIZONS[-1], panels.shape[1]
    origin_count = max(40, 3 * ROW_COUNT // (len(panels) * member_count))
    starts = np.linspace(0, panels.shape[2] - span, origin_count).astype(int)
    windows = np.concatenate([panels[..., start : start + span] for start in starts])
    rows = windows[np.isfinite(windows).all(axis=(1, 2))].reshape(-1, span)
    return compute_losses(
        model,
        rows[:, :CONTEXT_LENGTH],
        rows[:, CONTEXT_LENGTH:],
        np.arange(len(rows)) // member_count,
    )


def _format_ratios(loss: Float[np.ndarray, "2 rows steps"]) -> list[str]:
    # Drops the 1% of windows with the largest loss, which would dominate the mean.
    window_loss = np.nansum(loss, axis=(0, 2))
    loss = loss[:, window_loss <= np.quantile(window_loss, 0.99)]
    ratios = (np.nansum(loss[0, :, :h]) / np.nansum(loss[1, :, :h]) for h in HORIZONS)
    return [f"{ratio:.3f}" for ratio in ratios]


def main(
    model: str | None = None, bars: Path | None = None, panel: list[Path] | None = None
) -> None:
    """Prints a Markdown table. BARS is a long Parquet file: date, symbol, and the five fields."""
    forecaster = from_pretrained(model)
    losses = dict(score_synthetic_groups(forecaster))
    if bars:
        wide = pd.read_parquet(bars).pivot(index="date", columns="symbol")
        loss = score_real_groups(
            forecaster, np.stack([wide[field].to_numpy().T for field in FIELDS], axis=1)
        )
        for index, field in enumerate(FIELDS):
            losses[f"{bars.stem}: {field}"] = loss[:, index :: len(FIELDS)]
    for path in panel or []:
        values = load_table(path).to_wide_frame().to_numpy().T
        name = f"{path.stem}: all {len(values)} as one"
        losses[name] = score_real_groups(forecaster, values[None])
    rows = ([name, *_format_ratios(loss)] for name, loss in losses.items())
    print(format_table(["Group", "1 step", "Up to 5", "Up to 20"], rows))


if __name__ == "__main__":
    with report_user_errors():
        typer.run(main)
