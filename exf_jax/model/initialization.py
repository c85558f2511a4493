"""The parameter tree of a config: its shapes, its size and its initial values."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array, Float, PRNGKeyArray

from exf_jax.model.config import ModelConfig
from exf_jax.model.network import Network
from exf_jax.model.patches import Batch

Params = dict[str, Any]


# The report gives no scheme. This one is fan-in, with a small gain on the last layer of each
# residual branch, so that the first steps train a shallow network.
BRANCH_OUTPUTS, BRANCH_GAIN = ("proj", "fc2", "wo"), 0.3
HEAD_GAIN = 0.1

_CHUNK_SIZE = 1 << 16


@functools.partial(jax.jit, static_argnums=0)
def init_params(config: ModelConfig, key: PRNGKeyArray) -> Params:
    """Draws initial weights. A custom mixer's come from its own initialisers.

    Args:
        config: The network's sizes.
        key: The random key.

    Returns:
        The float32 parameter tree.
    """
    shapes = traverse_util.flatten_dict(param_shapes(config))
    sizes = [math.prod(leaf.shape) for leaf in shapes.values()]
    # One random stream for all weights compiles several times faster than one for each.
    keys = jax.random.split(key, -(-sum(sizes) // _CHUNK_SIZE))
    noise = jax.lax.map(lambda key: jax.random.normal(key, (_CHUNK_SIZE,), "float32"), keys).ravel()
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    defaults = _init_network(config, key) if config.has_custom_mixer else {}
    params = {
        path: _scale_noise(path, noise[start:stop].reshape(leaf.shape))
        for (path, leaf), (start, stop) in zip(shapes.items(), bounds, strict=True)
        if "mixer" not in path
    }
    return traverse_util.unflatten_dict(traverse_util.flatten_dict(defaults) | params)


def _scale_noise(path: Sequence[str], noise: Float[Array, "..."]) -> Float[Array, "..."]:
    match path:
        case (*_, "bias"):
            return jnp.zeros_like(noise)
        case (*_, "scale"):
            return jnp.ones_like(noise)
        case ("register",):
            return noise
        case ("head", "output_layer" | "residual_layer", _):
            gain = HEAD_GAIN
        case _:
            gain = BRANCH_GAIN if path[-2] in BRANCH_OUTPUTS else 1
    return noise * (gain / math.sqrt(len(noise)))


def param_shapes(config: ModelConfig) -> Params:
    """Returns the tree of `init_params`, with a `jax.ShapeDtypeStruct` for each weight."""
    return _init_network.eval_shape(config, jax.eval_shape(jax.random.key, 0))


@functools.partial(jax.jit, static_argnums=0)  # Jitted for the trace cache.
def _init_network(config: ModelConfig, key: PRNGKeyArray) -> Params:
    return dict(Network(config).init(key, [Batch(jnp.zeros((1, 1)))], [1])["params"])


def count_params(config: ModelConfig) -> int:
    """Returns the number of scalar parameters of the network."""
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(param_shapes(config)))
