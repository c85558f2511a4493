"""The median's error on seasonal and trending series, relative to seasonal naive's."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from exf_jax.errors import UserError
from exf_jax.evaluation import Model
from exf_jax.evaluation.data.window_geometry import PROTOCOLS
from exf_jax.evaluation.data.windows import extract_windows
from exf_jax.evaluation.models.baselines import BASELINES
from exf_jax.forecasting.levels import find_level_indices
from experiments.markdown import format_table
from experiments.model_card.variants import forecast_contexts
from experiments.price_panels import find_panels

HORIZONS = {"hourly": 48, "weekly": 13, "monthly": 18, "quarterly": 8, "annual": 4}
CONTEXT_LENGTH = 512


def format_tables(models: Sequence[Model], directory: Path, window_count: int) -> str:
    """Returns the error ratio on each panel, their geometric mean, and the mean coverage."""
    records = [
        record
        for path in find_panels(directory, "*_*.parquet")
        for record in score_panel(models, path, window_count)
    ]
    scores = pd.DataFrame(records).pivot(index="panel", columns="model")
    table = scores["ratio"][[model.name for model in models]].copy()
    table.loc["All"] = np.exp(np.log(table).mean())
    table.loc["Share in the 80% band"] = scores["coverage"].mean()
    return format_table(["Panel", *table.columns], table.map("{:.3f}".format).itertuples())


def score_panel(
    models: Sequence[Model], path: Path, window_count: int
) -> Iterator[dict[str, object]]:
    """Yields each model's mean absolute scaled error over seasonal naive's, and its coverage.

    Raises:
        UserError: If the name of `path` does not end in a key of `HORIZONS`.
    """
    if (frequency := path.stem.rpartition("_")[2]) not in HORIZONS:
        raise UserError(f"the name of {path} must end in one of {', '.join(HORIZONS)}")
    season, horizon = PROTOCOLS[frequency].season_length, HORIZONS[frequency]
    series = [values.to_numpy(float) for _, values in pd.read_parquet(path).groupby("id")["target"]]
    origin_count = max(window_count // len(series), 1)
    windows = np.concatenate([_extract_windows(x, horizon, origin_count) for x in series])
    # Short series would otherwise cost a peer the whole context.
    windows = windows[:, np.isnan(windows).all(axis=0).argmin() :]
    contexts, actual = windows[:, :-horizon], windows[:, -horizon:]
    scale = np.nanmean(np.abs(contexts[:, season:] - contexts[:, :-season]), axis=1, keepdims=True)

    def score_model(model: Model) -> tuple[float, float]:
        quantiles = forecast_contexts(model, contexts, horizon, season)
        indices = find_level_indices((0.1, 0.5, 0.9), model.get_levels(quantiles))
        low, median, high = quantiles[:, indices].swapaxes(0, 1)
        return np.mean(np.abs(median - actual) / scale), np.mean((low <= actual) & (actual <= high))

    naive_error, _ = score_model(BASELINES["seasonal-naive"])
    for model in models:
        error, coverage = score_model(model)
        ratio = error / naive_error
        yield {"panel": path.stem, "model": model.name, "ratio": ratio, "coverage": coverage}


def _extract_windows(
    values: Float[np.ndarray, " time"], horizon: int, origin_count: int
) -> Float[np.ndarray, "window step"]:
    """Returns the last window, and evenly spaced earlier ones that have a full context."""
    last_origin = len(values) - 1 - horizon
    origins = np.linspace(last_origin, min(CONTEXT_LENGTH - 1, last_origin), origin_count)
    origins = np.unique(origins.astype(int))
    steps = range(1 - CONTEXT_LENGTH, horizon + 1)
    return extract_windows(values[None], np.zeros_like(origins), origins, steps)
