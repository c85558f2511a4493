"""`Task`: the windows of one panel at one context length, with the horizons to score."""

import functools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from exf_jax.evaluation.data.panels import Panel
from exf_jax.evaluation.data.windows import WindowSet, find_valid_origins


@dataclass(frozen=True, eq=False)
class Task:
    """The valid windows in a grid of origins and series.

    Attributes:
        panel: The data.
        setting: The name of the context length: "standard", "long" or "short".
        context_length: The number of steps that a model sees.
        horizons: The horizons to score, in ascending order.
        columns: The sampled columns of the panel.
        origins: The sampled rows of the panel, in ascending order.
        stride: For a portfolio backtest, the constant number of steps between origins.
        preprocess: Whether contexts are cleaned, and scaled by session position.
    """

    panel: Panel
    setting: str
    context_length: int
    horizons: tuple[int, ...]
    columns: Int[np.ndarray, " series"]
    origins: Int[np.ndarray, " origin"]
    stride: int | None = None
    preprocess: bool = True

    @property
    def is_backtest(self) -> bool:
        return self.stride is not None

    @property
    def label(self) -> str:
        purpose = "backtest" if self.is_backtest else f"horizon {self.horizons[-1]}"
        panel = self.panel
        return f"{panel.name}, {panel.frequency}, context {self.context_length}, {purpose}"

    @property
    def origin_spacing(self) -> float:
        """The median number of steps between consecutive origins."""
        return float(np.median(np.diff(self.origins))) if len(self.origins) > 1 else 1.0

    @property
    def window_count(self) -> int:
        return len(self.grid_indices[0])

    @functools.cached_property
    def values(self) -> Float[np.ndarray, "series time"]:
        """The sampled series, as given."""
        return np.ascontiguousarray(self.panel.frame.iloc[:, self.columns].to_numpy(float).T)

    @functools.cached_property
    def grid_indices(self) -> tuple[Int[np.ndarray, " window"], Int[np.ndarray, " window"]]:
        """Each window's index into `origins`, and its index into `columns`."""
        is_valid = find_valid_origins(self.values, self.context_length)[:, self.origins]
        origin_indices, series_indices = np.nonzero(is_valid.T)
        return origin_indices, series_indices

    @functools.cached_property
    def windows(self) -> WindowSet:
        origin_indices, series_indices = self.grid_indices
        return WindowSet(
            self.values,
            self.panel.series_kinds[self.columns],
            series_indices,
            self.origins[origin_indices],
            self.context_length,
            self.horizons[-1],
            self.panel.season_length,
            self.preprocess,
            self.panel.session_positions,
        )

    def scatter_to_grid(
        self, values: Float[np.ndarray, " window"]
    ) -> Float[np.ndarray, "origin series"]:
        """Arranges one value per window by origin and series, with NaN where there is no window."""
        grid = np.full((len(self.origins), len(self.columns)), np.nan)
        grid[self.grid_indices] = values
        return grid
