"""8-bit feed-forward layers for inference, applied by intercepting the network's modules.

These layers are two thirds of the report's network's arithmetic. The convolutions gain as much from
their Toom-Cook form, which needs float32, and the embedding and head carry the level of a series.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float, Int8

from exf_jax.model.initialization import Params
from exf_jax.model.network import FeedForward
from exf_jax.model.packing import Layout, Tokens, pack_grids


class Int8Kernel(NamedTuple):
    """A matrix quantised symmetrically, with one scale for each column."""

    values: Int8[Array | np.ndarray, "inner width"]
    scale: Float[Array | np.ndarray, " width"]
    column_sums: Float[Array | np.ndarray, " width"]

    @classmethod
    def from_kernel(cls, kernel: Float[np.ndarray, "inner width"]) -> "Int8Kernel":
        largest = np.abs(kernel).max(axis=0)
        scale = np.where(largest > 0, largest / 127, 1)
        values = np.rint(kernel / scale)
        return cls(values.astype(np.int8), scale, values.sum(axis=0) * scale)

    def multiply_tokens(self, x: Float[Array, "tokens inner"]) -> Float[Array, "tokens width"]:
        """`x @ kernel`. Each token is quantised over its own range, so rows stay independent."""
        low, high = x.min(1, keepdims=True, initial=0), x.max(1, keepdims=True, initial=0)
        scale = jnp.where(high > low, (high - low) / 254, 1)
        # An integer zero point keeps the zeros of a ReLU exact.
        zero_point = jnp.rint((low + high) / (2 * scale))
        values = jnp.clip(jnp.rint(x / scale) - zero_point, -128, 127).astype(jnp.int8)
        product = jax.lax.dot(values, self.values, preferred_element_type=jnp.int32)
        return (product * self.scale + zero_point * self.column_sums) * scale


def quantize(params: Params) -> Params:
    """Returns `params` with an `Int8Kernel` named "int8" beside each feed-forward kernel."""
    weights = traverse_util.flatten_dict(params)
    quantized = {
        (*path[:-1], "int8"): Int8Kernel.from_kernel(np.asarray(weight))
        for path, weight in weights.items()
        if path[1:2] == ("ffn",) and path[-1] == "kernel"
    }
    return traverse_util.unflatten_dict(weights | quantized)


def use_int8_kernels() -> AbstractContextManager[None]:
    """Within this context, the network uses the kernels that `quantize` added."""
    return nn.intercept_methods(_intercept_feed_forward)


def _intercept_feed_forward(
    call: Callable[..., Any], arguments: Any, options: Any, context: Any
) -> Any:
    module = context.module
    if not (
        isinstance(module, FeedForward)
        and module.name == "ffn"
        and context.method_name == "__call__"
    ):
        return call(*arguments, **options)
    # The newest patch and the tokens after it carry the last value, so they stay in float32.
    layout, (x,) = module.layout, arguments
    unbound, variables = module.unbind()
    newer = layout.crop(module.config.context_tokens - 1)
    pairs = zip(layout.spans, newer.spans, strict=True)
    older = Layout(tuple(span._replace(stop=suffix.start) for span, suffix in pairs))
    with nn.intercept_methods(_intercept_dense):
        older_output: Any = unbound.apply(variables, layout.select_tokens(x, older))
    older_grids = older.unpack_tokens(older_output)
    newer_grids = newer.unpack_tokens(call(layout.select_tokens(x, newer)))
    grids = zip(older_grids, newer_grids, strict=True)
    return pack_grids([jnp.concatenate(pair, axis=1) for pair in grids])


def _intercept_dense(
    call: Callable[..., Any], arguments: Any, options: Any, context: Any
) -> Tokens:
    if isinstance(context.module, nn.Dense) and context.method_name == "__call__":
        return context.module.get_variable("params", "int8").multiply_tokens(*arguments)
    return call(*arguments, **options)
