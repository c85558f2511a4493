"""The interface between the evaluation and a model."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from exf_jax.forecasting.levels import DECILES, LEVELS

Contexts = Float[np.ndarray, "window context"]
Quantiles = Float[np.ndarray, "window level horizon"]

MEDIAN_LEVELS = (0.5,)
_LEVELS_BY_COUNT = {len(levels): levels for levels in (LEVELS, DECILES, MEDIAN_LEVELS)}


class ModelError(Exception):
    """A model raised an exception, or returned an invalid forecast."""


class Request(NamedTuple):
    """A batch of independent windows. It contains no value from after a window's own origin.

    Attributes:
        contexts: One row per window, oldest value first. NaN is missing.
        horizon: The number of steps to forecast.
        season: The seasonal period in steps.
        signed: Whether the series are rates, spreads or returns, which have no floor at zero.
        preprocess: Whether a model with `preprocesses=True` applies its preprocessing.
        may_be_price: Whether that preprocessing includes price cleaning.
    """

    contexts: Contexts
    horizon: int
    season: int = 1
    signed: bool = False
    preprocess: bool = False
    may_be_price: bool = False


class GroupRequest(NamedTuple):
    """A batch of groups. The fields are per-row arguments of `Forecaster.predict`."""

    contexts: Contexts
    horizon: int
    group_ids: Int[np.ndarray, " window"]
    future_covariates: Float[np.ndarray, "window horizon"] | None
    signed: Bool[np.ndarray, " window"]
    preprocess: bool
    may_be_price: Bool[np.ndarray, " window"]


@dataclass(frozen=True, eq=False)
class Model:
    """A forecaster under evaluation.

    Attributes:
        name: The model's name in the results.
        predict: Maps a `Request` to quantiles. It must forecast each row from that row alone.
        levels: The levels that `predict` returns. By default they follow from their count: 21 are
            the report's levels, 9 are the deciles, and 1 is the median.
        key: An identifier of the weights and settings. If set, forecasts are stored under it.
        parameters: The parameter count, for the plot of rank against size.
        batch_size: The maximum number of windows in a request.
        median: A cheaper function for the same median, which is all that a backtest uses.
        max_horizon: The longest horizon that the model accepts.
        trained_until: The last time in the model's training data, if that data is real.
        frequencies: If set, the frequencies at which the model runs. At any other, it is scored as
            the random walk.
        preprocesses: Whether `predict` cleans its contexts. Otherwise it receives cleaned ones.
        predict_groups: Maps a `GroupRequest` to quantiles, if the model supports groups.
        ungrouped_name: If set, the model uses `predict_groups` on panels with groups, and is
            compared with the earlier model of this name.
    """

    name: str
    predict: Callable[[Request], Quantiles]
    levels: tuple[float, ...] | None = None
    key: str | None = None
    parameters: int | None = None
    batch_size: int = 1024
    median: Callable[[Request], Quantiles] | None = None
    max_horizon: int | None = None
    trained_until: str | int | None = None
    frequencies: Collection[str] | None = None
    preprocesses: bool = False
    predict_groups: Callable[[GroupRequest], Quantiles] | None = None
    ungrouped_name: str | None = None

    def get_levels(self, quantiles: Quantiles) -> tuple[float, ...]:
        """Returns the levels of `quantiles`, which `predict` returned."""
        return self.levels or _LEVELS_BY_COUNT.get(quantiles.shape[1], LEVELS)
