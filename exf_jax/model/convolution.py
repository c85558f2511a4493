"""Causal convolution of packed tokens (Eq. 6), in the form that suits the compilation target."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from exf_jax.model.matmul import MatmulPolicy
from exf_jax.model.packing import Layout, Tokens
from exf_jax.model.toom_cook import convolve_by_tiles

Kernel = Float[Array, "taps_by_width channels"]


# Blocks with equal layouts share one trace.
@functools.partial(jax.jit, static_argnums=(2, 3, 4), inline=True)
def convolve_causally(
    tokens: Tokens, kernel: Kernel, layout: Layout, output_layout: Layout, policy: MatmulPolicy
) -> Tokens:
    """Convolves the tokens of `layout` to those of `output_layout`. The newest tap is last."""
    options: dict[str, Any] = {"layout": layout, "output_layout": output_layout, "policy": policy}
    if layout.has_symbolic_positions:  # The ONNX export, whose runtime does not fuse the shifts.
        return convolve_by_tiles(tokens, kernel, layout, output_layout, policy)
    return jax.lax.platform_dependent(
        tokens,
        kernel,
        cpu=functools.partial(convolve_by_tiles, **options),
        default=functools.partial(convolve_by_shifts, **options),
    )


def convolve_by_shifts(
    tokens: Tokens, kernel: Kernel, layout: Layout, output_layout: Layout, policy: MatmulPolicy
) -> Tokens:
    """The accelerator form: one product of each token with every tap, then a sum of shifts.

    Neither it nor its gradient has a gather or a scatter. Rows are contiguous, so one shift of the
    flat array serves all spans, with a mask where it crosses the start of a row.
    """
    width, channels = tokens.shape[1], kernel.shape[1]
    tap_count = kernel.shape[0] // width
    by_lag = kernel.reshape(tap_count, width, channels)[::-1].swapaxes(0, 1).reshape(width, -1)
    products = jnp.split(policy.multiply(tokens, by_lag), tap_count, axis=1)

    offsets = layout.repeat_over_rows([(s.positions - s.start)[:, None] for s in layout.spans])
    total = _convolve_padding(tokens, by_lag, layout, policy, tap_count)
    for lag, product in enumerate(products):
        shifted = jnp.pad(product, ((lag, 0), (0, 0)))[: product.shape[0]]
        total += jnp.where(offsets >= lag, shifted, 0).astype(jnp.float32)
    return layout.select_tokens(total.astype(policy.dtype), output_layout)


def _convolve_padding(
    tokens: Tokens,
    by_lag: Float[Array, "width lags_by_channels"],
    layout: Layout,
    policy: MatmulPolicy,
    tap_count: int,
) -> Float[Array, "..."]:
    """The shared padding's contribution to the first `tap_count - 1` tokens of every row.

    It is float32, so that its gradient is summed over the rows in float32.
    """
    padding, channels = layout.spans[0], by_lag.shape[1] // tap_count
    if padding.length == 0:
        return jnp.zeros((), jnp.float32)
    products = policy.multiply(tokens[: padding.length], by_lag).reshape(-1, channels)
    source = padding.positions[:, None]
    target = (source + np.arange(tap_count, dtype=np.int32)).ravel()
    # The product of a padding token with a tap goes to the position `lag` later, in each span
    # that starts after that token.
    is_before = [(source < s.start).repeat(tap_count) for s in layout.spans]
    selection = jnp.concatenate(
        [(s.positions[:, None] == target) & m for s, m in zip(layout.spans, is_before, strict=True)]
    )
    sums = policy.multiply(selection, products).astype(jnp.float32)
    return layout.repeat_over_rows(jax.lax.split(sums, [span.length for span in layout.spans]))
