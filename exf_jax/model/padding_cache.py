"""Precomputed states of the shared padding, for forecasting with fixed weights.

The padding depends on the weights alone, and reaches a row only through the convolutions. With
each convolution's padding inputs stored beside its kernel, a pass computes only its own tokens.
"""

import flax.linen as nn
import jax.numpy as jnp

from exf_jax.model.packing import Layout, Tokens

COLLECTION = "padding"


def has_padding_cache(network: nn.Module) -> bool:
    return network.has_variable(COLLECTION, "block_0")


def restore_padding(convolution: nn.Module, x: Tokens, layout: Layout) -> tuple[Tokens, Layout]:
    """Prepends the cached padding tokens that `convolution` reads, if there is a cache.

    While the collection is mutable, records them instead. The recording pass must have a context
    of one patch, so that its padding ends at the last position that any padding can have.
    """
    padding, config = layout.spans[0], convolution.config
    if convolution.is_mutable_collection(COLLECTION) and not convolution.is_initializing():
        convolution.put_variable(COLLECTION, "inputs", x[: padding.length])
        return x, layout
    if not convolution.has_variable(COLLECTION, "inputs"):
        return x, layout
    cached: Tokens = convolution.get_variable(COLLECTION, "inputs")
    last = config.context_tokens - 1
    first, starts = last - len(cached), [span.start for span in layout.spans[1:]]
    stop = max(min(max(starts), last), first)
    start = min(max(min(starts) - config.cnn_kernel_size + 1, first), stop)
    tokens = jnp.concatenate([cached[start - first : stop - first], x])
    return tokens, layout.replace_padding(start, stop)
