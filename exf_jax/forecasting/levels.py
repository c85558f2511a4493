"""Quantile levels: the standard sets, matching with a tolerance, and interpolation."""

import dataclasses
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from exf_jax.errors import UserError
from exf_jax.forecasting.paths.tails import MIN_LEVEL, extrapolate_quantiles
from exf_jax.forecasting.series import convert_to_floats

TOLERANCE = 1e-6
LEVELS = (0.01, *(step / 20 for step in range(1, 20)), 0.99)
DECILES = tuple(step / 10 for step in range(1, 10))


def find_level_indices(requested: Sequence[float], levels: Sequence[float]) -> list[int] | None:
    """Returns the index in `levels` of each requested level, or None if any is absent."""
    matches = np.abs(np.subtract.outer(requested, levels)) <= TOLERANCE
    return matches.argmax(axis=1).tolist() if matches.any(axis=1).all() else None


def get_level_range(levels: Sequence[float]) -> tuple[float, float]:
    """Returns the lowest and highest level that a model with these levels can forecast."""
    if len(levels) < 3:  # Too few to fit a tail.
        return levels[0], levels[-1]
    return min(levels[0], MIN_LEVEL), max(levels[-1], 1 - MIN_LEVEL)


@dataclasses.dataclass(frozen=True)
class LevelSelector:
    """Computes quantiles at the `requested` levels from those at a model's `levels`."""

    levels: Sequence[float]
    requested: Sequence[float]

    @classmethod
    def create(cls, levels: Sequence[float], requested: Any) -> "LevelSelector":
        """Validates `requested`, and rounds each level to a known one within `TOLERANCE`.

        Raises:
            UserError: If `requested` is empty, or has a level outside `get_level_range(levels)`.
        """
        values = np.ravel(convert_to_floats(requested, "quantiles")).tolist()
        if not values:
            raise UserError("quantiles is empty: pass at least one level")
        return cls(levels, [_validate_level(levels, level) for level in values])

    def select(
        self,
        quantiles: Float[np.ndarray, "rows levels horizon"],
        floored: Bool[np.ndarray, " rows"] | None = None,
    ) -> Float[np.ndarray, "rows requested horizon"]:
        """Interpolates in normal scores, and fits tails, above zero in the `floored` rows."""
        score = NormalDist().inv_cdf
        known_scores, indices = list(map(score, self.levels)), np.arange(len(self.levels))
        positions = np.interp(list(map(score, self.requested)), known_scores, indices)
        lower, upper = (quantiles[:, f(positions).astype(int)] for f in (np.floor, np.ceil))
        selected = np.minimum(lower + (positions % 1)[:, None] * (upper - lower), upper)
        requested = np.asarray(self.requested)
        in_tail = (requested < self.levels[0]) | (requested > self.levels[-1])
        if in_tail.any():
            floored = np.zeros(len(quantiles), bool) if floored is None else floored
            tail_levels = requested[in_tail].tolist()
            selected[:, in_tail] = extrapolate_quantiles(
                quantiles, self.levels, tail_levels, floored
            )
        return selected


def _validate_level(levels: Sequence[float], level: float) -> float:
    lowest, highest = get_level_range(levels)
    nearest = min([*levels, lowest, highest], key=lambda known: abs(known - level))
    if abs(nearest - level) <= TOLERANCE:
        return nearest
    if not lowest < level < highest:
        raise UserError(
            f"quantile level {level:g} is outside this model's range: "
            f"choose one from {lowest:g} to {highest:g}"
        )
    return level
