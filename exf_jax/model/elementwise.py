"""Activations and dropout, in forms that fuse into the neighbouring kernels."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from exf_jax.model.packing import Tokens

# The multipliers of MurmurHash3's 32-bit finaliser.
_MULTIPLIERS = np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35)


def gelu(x: Tokens) -> Tokens:
    """Exact GELU. `jax.nn.gelu` uses erfc, which costs several times as much."""
    return 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5)))


@jax.custom_jvp
def relu(x: Tokens) -> Tokens:
    """ReLU whose derivative reads the output, so that the input need not be stored."""
    return jnp.maximum(x, 0)


relu.defjvps(lambda tangent, output, _: jnp.where(output > 0, tangent, 0))

ACTIVATIONS: dict[str, Callable[[Tokens], Tokens]] = {"relu": relu, "gelu": gelu}


def apply_dropout(x: Tokens, rate: float, key: PRNGKeyArray) -> Tokens:
    return jnp.where(draw_keep_mask(key, x.shape, rate), x / (1 - rate), 0)


def draw_keep_mask(
    key: PRNGKeyArray, shape: tuple[int, ...], rate: float
) -> Bool[Array, "tokens width"]:
    """A Bernoulli mask from one random word for each row and each column.

    Their XOR is simple tabulation hashing, which is uniform and 3-wise independent. A bijective
    mix then removes the XOR relation between the corners of a rectangle. That is 6 integer
    operations for each element, against about 100 for Threefry, and the mask is never stored.
    """
    words = jax.random.bits(key, (sum(shape),), jnp.uint32)
    # Without the barrier, XLA may fuse Threefry into the consumer and run it for each element.
    row_words, column_words = jnp.split(jax.lax.optimization_barrier(words), shape[:1])
    bits = (row_words[:, None] ^ column_words) * _MULTIPLIERS[0]
    return (bits ^ (bits >> 15)) * _MULTIPLIERS[1] >= np.uint32(rate * 2**32)
