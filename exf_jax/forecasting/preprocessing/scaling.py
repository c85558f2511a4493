"""Calls the float32 network on float64 series: centring, sorting and constant series."""

from typing import Any, Protocol

import numpy as np

from .arrays import Contexts, Futures, Indices, Quantiles, compute_row_means


class Network(Protocol):
    """The bare network, with the arguments of `predict_fn` after `params`."""

    def __call__(
        self,
        context: Contexts,
        horizon: int,
        group_ids: "Indices | None",
        future_covariates: "Futures | None",
        /,
    ) -> Any:
        """Maps float32 inputs to `(rows, levels, horizon)` quantiles that NumPy can convert."""


def standardize_contexts(contexts: Contexts) -> tuple[Contexts, Contexts, Contexts]:
    """Removes each row's level in float64, where float32 would lose small changes on a large one.

    Args:
        contexts: One series in each row, with NaN for missing values.

    Returns:
        The float32 contexts, and each row's mean and range as columns. A constant row has range 0.
    """
    low = np.fmin.reduce(contexts, axis=1, keepdims=True)
    spread = np.fmax.reduce(contexts, axis=1, keepdims=True) - low
    scaled = (contexts - low) / np.where(spread > 0, spread, 1)
    mean = compute_row_means(scaled)[:, None]
    return (scaled - mean).astype(np.float32), low + spread * mean, spread


def call_network(
    network: Network,
    contexts: Contexts,
    horizon: int,
    group_ids: "Indices | None" = None,
    future_covariates: "Futures | None" = None,
) -> Quantiles:
    """Returns sorted float64 quantiles in the unit of `contexts`. A constant row stays constant."""
    scaled, centre, spread = standardize_contexts(contexts)
    if future_covariates is not None:
        unit = np.where(spread > 0, spread, 1)
        future_covariates = ((future_covariates - centre) / unit).astype(np.float32)
    quantiles = np.sort(np.asarray(network(scaled, horizon, group_ids, future_covariates)), axis=1)
    return quantiles * spread[:, None] + centre[:, None]
