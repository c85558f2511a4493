"""Adapts a `Forecaster` to the evaluation's `Model` interface."""

import functools
import hashlib
import importlib.metadata
import inspect
import json
from pathlib import Path

import jax
import numpy as np

from exf_jax.evaluation.models.interface import GroupRequest, Model, Quantiles, Request
from exf_jax.forecasting import Forecaster, preprocessing, unusable


def wrap_forecaster(forecaster: Forecaster, name: str) -> Model:
    """Wraps `forecaster`, whose `predict` preprocesses each window from its own context.

    Args:
        forecaster: The model to evaluate.
        name: Its name in the results.

    Returns:
        A model whose store key covers the weights, the config and the preprocessing code.
    """
    return Model(
        name,
        functools.partial(_predict_windows, forecaster),
        tuple(forecaster.quantiles),
        key=_compute_store_key(forecaster),
        parameters=sum(leaf.size for leaf in jax.tree.leaves(forecaster.params)),
        max_horizon=forecaster.max_horizon,
        trained_until=forecaster.metadata.get("trained_until"),
        preprocesses=True,
        predict_groups=functools.partial(_predict_groups, forecaster),
    )


def _predict_windows(forecaster: Forecaster, request: Request) -> Quantiles:
    return forecaster.predict_with_report(
        request.contexts,
        request.horizon,
        nonnegative=False if request.signed else None,
        preprocess=request.preprocess,
        clean=request.may_be_price,
    ).quantiles


def _predict_groups(forecaster: Forecaster, request: GroupRequest) -> Quantiles:
    """Returns NaN for members with too few values, such as a security before its listing."""
    row_count, future_covariates = len(request.contexts), request.future_covariates
    invalid_rows = list(unusable(request.contexts, forecaster.context_length))
    rows = np.setdiff1d(np.arange(row_count), invalid_rows)
    contexts = request.contexts[rows]
    quantiles = np.full((row_count, len(forecaster.quantiles), request.horizon), np.nan)
    quantiles[rows] = forecaster.predict_with_report(
        contexts,
        request.horizon,
        request.group_ids[rows],
        None if future_covariates is None else future_covariates[rows],
        nonnegative=~request.signed[rows] & ~(contexts < 0).any(axis=1),
        preprocess=request.preprocess,
        clean=request.may_be_price[rows],
    ).quantiles
    return quantiles


def _compute_store_key(forecaster: Forecaster) -> str:
    version = importlib.metadata.version("exf-jax")
    settings = [version, forecaster.precision, forecaster.config.to_json()]
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    # The source is the preprocessing's version: a changed rule invalidates the stored forecasts.
    for path in sorted(Path(inspect.getfile(preprocessing)).parent.glob("*.py")):
        digest.update(path.read_bytes())
    for leaf in jax.tree.leaves(forecaster.params):
        digest.update(np.asarray(leaf).tobytes())
    return f"checkpoint-{digest.hexdigest()[:20]}"
