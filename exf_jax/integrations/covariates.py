"""Forecasts many targets in one call, each in a group with its own covariates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Float64

from exf_jax.forecasting import Forecaster


class Target(NamedTuple):
    """One series to forecast, and its covariates, which end at the same step as it."""

    name: str
    history: Float[np.ndarray, " time"]
    covariate_histories: Sequence[Float[np.ndarray, " _time"]] = ()
    covariate_futures: Sequence[Float[np.ndarray, " horizon"]] = ()
    """The known future of the first covariates, with NaN where it is unknown."""


def predict_targets(
    model: Forecaster, targets: Sequence[Target], horizon: int, **options: Any
) -> Float64[np.ndarray, "targets levels horizon"]:
    """Forecasts `targets`.

    Args:
        model: The model.
        targets: The series, with their covariates.
        horizon: Number of steps.
        **options: Options of `Forecaster.predict`, such as `quantiles`.

    Returns:
        The quantiles of the targets, without those of the covariates.

    Raises:
        UserError: As for `Forecaster.predict`.
    """
    histories, names = [target.history for target in targets], [target.name for target in targets]
    group_ids, futures = list(range(len(targets))), {}
    for group_id, target in enumerate(targets):
        for index, history in enumerate(target.covariate_histories):
            if index < len(target.covariate_futures):
                futures[len(histories)] = target.covariate_futures[index]
            histories.append(history)
            names.append(f"{target.name}/covariate {index}")
            group_ids.append(group_id)
    if len(histories) > len(targets):
        options |= {"group_ids": group_ids, "clean": np.arange(len(histories)) < len(targets)}
    if futures:
        options["future_covariates"] = np.full((len(histories), horizon), np.nan)
        options["future_covariates"][list(futures)] = list(futures.values())
    return model.predict(histories, horizon, names=names, **options)[: len(targets)]
