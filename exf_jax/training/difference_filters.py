"""Initialises part of the patch embedding as difference filters, for pretraining.

Volatility is a function of the changes within a patch, which are tiny relative to its level. From
fan-in weights alone, the units that read them take thousands of steps to grow large enough.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float32, PRNGKeyArray

from exf_jax.model import ModelConfig, Params, init_params

# Approximately the inverse of a scaled price's typical one-step change.
DIFFERENCE_GAIN = 8.0


def init_pretraining_params(config: ModelConfig, key: PRNGKeyArray) -> Params:
    """Returns `init_params`, with half of the embedding's hidden units set to difference filters.

    Args:
        config: The network.
        key: Seeds the other weights.

    Returns:
        The weights.
    """
    params = init_params(config, key)
    layer = params["embedding"]["hidden_layer"]
    filters = _make_difference_filters(config.patch_size, config.d_ff // 4)
    # Each filter is paired with its negation, so that the activation yields its absolute value.
    signed_filters = np.concatenate([filters, -filters], axis=1)
    # The time and mask channels, before and after the values, get zero weights.
    columns = np.pad(signed_filters, ((config.patch_size, config.patch_size), (0, 0)))
    layer["kernel"] = jax.lax.dynamic_update_slice(layer["kernel"], jnp.asarray(columns), (0, 0))
    return params


def _make_difference_filters(patch_size: int, count: int) -> Float32[np.ndarray, "patch filters"]:
    """Returns the first `count` of: all lag-1 differences, newest first, then lags 2, 4, 8..."""
    lags = [2**power for power in range(patch_size.bit_length())]
    spans = [(end, lag) for lag in lags for end in range(patch_size - 1, lag - 1, -1)][:count]
    filters = np.zeros((patch_size, len(spans)), np.float32)
    for column, (end, lag) in enumerate(spans):
        filters[[end, end - lag], column] = np.array([1, -1]) * DIFFERENCE_GAIN / lag**0.5
    return filters
