"""The pinball loss in the scaled space: the report's Eq. 10, and two weighted forms of it.

Losses are returned as a sum and a count, so that shards and devices add up before one division.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from data_gen.shard import Shard
from exf_jax.model import Network, Params, Prediction

LOSSES = ("pinball", "weighted", "adaptive")
NAIVE_LAGS = (1, 4, 5, 7, 12, 24, 52)
# In context deviations. They bound how much more one window can weigh than another.
MIN_ERROR, MAX_ERROR = 0.025, 1.5
MIN_DISPERSION = 0.01

Quantiles = Float[Array, "rows levels horizon"]
Targets = Float[Array, "rows futures horizon"]


class LossSum(NamedTuple):
    """The loss is `total / scored`."""

    total: Float[Array, "*shards"]
    scored: Float[Array, "*shards"]


def predict(
    network: Network, params: Params, shard: Shard, dropout_key: Array | None = None
) -> Sequence[Prediction]:
    """Forecasts every bucket of `shard`, to the horizon of its target."""
    horizons = tuple(windows.target.shape[-1] for windows in shard)
    rngs = None if dropout_key is None else {"dropout": dropout_key}
    predictions: Any = network.apply(
        {"params": params}, shard, horizons, train=rngs is not None, rngs=rngs
    )
    return predictions


def compute_shard_loss(
    name: str, levels: Sequence[float], predictions: Sequence[Prediction], shard: Shard
) -> LossSum:
    total = count = jnp.zeros(())
    for prediction, windows in zip(predictions, shard, strict=True):
        target = prediction.scale.apply(windows.target)
        scored = jnp.isfinite(target)
        if name == "pinball":
            weights, is_counted = scored.astype(jnp.float32), scored
        elif name == "weighted":
            weights, is_counted = (
                compute_horizon_weights(prediction.context, scored),
                scored.any(axis=2),
            )
        else:
            dispersion = compute_quantile_dispersion(prediction.quantiles)[:, None]
            weights, is_counted = compute_horizon_decay(scored) / dispersion, scored.any(axis=2)
            # Has no gradient. Without it the loss would not fall as the forecasts get sharper.
            total += (
                len(levels)
                / 3
                * jnp.sum(compute_horizon_decay(scored) * jnp.log(dispersion / MIN_DISPERSION))
            )
        total += sum_pinball_loss(
            prediction.quantiles, jnp.where(scored, target, 0), weights, tuple(levels)
        )
        count += is_counted.sum()
    return LossSum(total, count)


def compute_horizon_weights(
    context: Float[Array, "rows length"], scored: Bool[Array, "rows futures horizon"]
) -> Targets:
    """Keeps far horizons and noisy contexts from dominating the loss.

    No weight depends on a target's value, so the best quantiles are those of Eq. 10.
    """
    steps_ahead = np.arange(1, scored.shape[2] + 1, dtype=np.float32)
    return compute_horizon_decay(scored) / estimate_naive_error(context, steps_ahead)[:, None]


def compute_horizon_decay(scored: Bool[Array, "rows futures horizon"]) -> Targets:
    """Weights that decay with the horizon, and sum to one in each future."""
    steps_ahead = np.arange(1, scored.shape[2] + 1, dtype=np.float32)
    weights = jnp.where(scored, (steps_ahead + 2) ** -0.75, 0)
    return weights / jnp.maximum(weights.sum(axis=2, keepdims=True), 1e-9)


def compute_quantile_dispersion(quantiles: Quantiles) -> Float[Array, "rows horizon"]:
    """The mean absolute deviation of the predicted quantiles, with no gradient.

    Dividing by it makes a gain of 1% weigh the same in every window, however predictable.
    """
    detached = jax.lax.stop_gradient(quantiles)
    dispersion = jnp.abs(detached - detached.mean(axis=1, keepdims=True)).mean(axis=1)
    return jnp.clip(dispersion, MIN_DISPERSION, MAX_ERROR)


def estimate_naive_error(
    context: Float[Array, "rows length"], steps_ahead: Float[np.ndarray, " horizon"]
) -> Float[Array, "rows horizon"]:
    """The expected error of the better of the naive and seasonal naive forecasts.

    Recent changes weigh most, so a series whose volatility has fallen gets a larger weight.
    """
    length = context.shape[1]
    decay_length = jnp.maximum(jnp.isfinite(context).sum(axis=1, keepdims=True) / 5, 2)
    recency = jnp.exp(-np.arange(length, dtype=np.float32)[::-1] / decay_length)
    lags = [lag for lag in NAIVE_LAGS if lag < length] or [1]
    padded = jnp.pad(context, ((0, 0), (lags[-1], 0)), constant_values=jnp.nan)
    changes = jnp.abs(context - jnp.stack([padded[:, -length - lag : -lag] for lag in lags]))
    is_observed = jnp.isfinite(changes)
    size = jnp.where(is_observed, changes * recency, 0).sum(axis=2) / (
        (is_observed * recency).sum(axis=2) + 1e-30
    )
    # A seasonal lag is used only after one full repetition.
    lag = np.asarray(lags, np.float32)[:, None]
    size = jnp.where(is_observed.sum(axis=2) >= np.where(lag > 1, lag + 4, 1), size, jnp.inf)
    errors = jnp.maximum(size, MIN_ERROR)[..., None] * np.sqrt(np.ceil(steps_ahead / lag))[:, None]
    return jnp.minimum(errors.min(axis=0), MAX_ERROR)


def sum_pinball_loss(
    quantiles: Quantiles, target: Targets, weights: Targets, levels: tuple[float, ...]
) -> Float[Array, ""]:
    """The weighted sum of pinball losses. Its gradient flows to `quantiles` alone.

    The loss is piecewise linear, so one pass gives both its value and its slope. That pass is a
    loop over the futures: unrolled, XLA would compute its inputs again for every future and level.
    """
    level = np.asarray(levels, np.float32)[:, None]
    detached = jax.lax.stop_gradient(quantiles)

    def add_future(
        sums: tuple[Quantiles, Quantiles], future: Float[Array, "2 rows horizon"]
    ) -> tuple[tuple[Quantiles, Quantiles], None]:
        (value, slope), (actual, weight) = sums, future[:, :, None]
        excess = detached - actual
        future_slope = weight * jnp.where(excess > 0, 1 - level, -level)
        return (value + future_slope * excess, slope + future_slope), None

    futures = jax.lax.stop_gradient(jnp.stack([target, weights]).transpose(2, 0, 1, 3))
    (value, slope), _ = jax.lax.scan(add_future, (jnp.zeros_like(detached),) * 2, futures)
    return jnp.sum(value + slope * (quantiles - detached))
