"""A penalty on steps in the quantiles along the horizon.

The head decodes each patch from its own token, so the errors of adjacent patches are independent.
The pinball loss hardly constrains their difference, which a plot shows as a step in the band. The
penalty covers all horizons: if it covered only the boundaries, the step would move beside them.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from data_gen.shard import Shard
from exf_jax.model import Prediction
from exf_jax.training.loss import Quantiles, compute_horizon_decay, compute_quantile_dispersion

# Over these first steps, a walk's true band is strongly curved.
EXEMPT_STEP_COUNT = 8
# Both are in units of the forecast's dispersion.
ROUGHNESS_SCALE = 0.1
HUBER_DELTA = 0.2


def compute_continuity_penalty(predictions: Sequence[Prediction], shard: Shard) -> Float[Array, ""]:
    """Sums the penalty over the windows and futures of `shard`, with the loss's horizon weights."""
    total = jnp.zeros(())
    for prediction, windows in zip(predictions, shard, strict=True):
        if windows.target.shape[-1] > EXEMPT_STEP_COUNT + 2:
            decay = compute_horizon_decay(jnp.isfinite(windows.target)).sum(axis=1)
            weights = decay[:, EXEMPT_STEP_COUNT + 2 :]
            total += _sum_penalties(prediction.quantiles[..., EXEMPT_STEP_COUNT:], weights)
    return total


def _sum_penalties(quantiles: Quantiles, weights: Float[Array, "rows inner"]) -> Float[Array, ""]:
    """Penalises second differences of the median, and of each quantile's offset from it."""
    curvature = jnp.diff(quantiles, 2) / compute_quantile_dispersion(quantiles)[:, None, 1:-1]
    median_curvature = curvature[:, curvature.shape[1] // 2]
    penalties = optax.huber_loss(median_curvature, delta=HUBER_DELTA)
    penalties += optax.huber_loss(curvature - median_curvature[:, None], delta=HUBER_DELTA).sum(1)
    # A median that is rough throughout follows a season, and its band's steps are real.
    roughness = jnp.sum(weights * jnp.abs(jax.lax.stop_gradient(median_curvature)), axis=1)
    roughness /= jnp.maximum(weights.sum(axis=1), 1e-9)
    return jnp.sum((weights * penalties).sum(axis=1) / (1 + (roughness / ROUGHNESS_SCALE) ** 4))
