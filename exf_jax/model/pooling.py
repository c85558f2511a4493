"""The group mean of Eq. 8, in the form that suits the compilation target."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from exf_jax.model.matmul import MatmulPolicy
from exf_jax.model.packing import Grid, Layout, Tokens, pack_grids

GroupIds = Int[Array, " rows"] | None

# The group mask is quadratic in the row count, so larger batches use a segment sum everywhere.
MAX_MASK_ROWS = 4096


@functools.partial(jax.jit, static_argnums=(3, 4), inline=True)
def project_with_group_mean(
    tokens: Tokens,
    kernel: Float[Array, "two_widths features"],
    group_ids: Sequence[GroupIds],
    layout: Layout,
    policy: MatmulPolicy,
) -> Tokens:
    """Computes `[tokens ‖ group mean of tokens] @ kernel`."""
    row_kernel, mean_kernel = jnp.split(kernel, 2)
    # An ungrouped row is its own mean, so the two halves of the kernel add into one.
    result = policy.multiply(tokens, row_kernel + mean_kernel)
    if all(ids is None for ids in group_ids):
        return result

    def compute_correction(grid: Grid, ids: GroupIds) -> Grid:
        shape = (*grid.shape[:2], kernel.shape[1])
        if ids is None:
            return jnp.zeros(shape, policy.dtype)
        projected = policy.multiply(jax.lax.collapse(grid, 0, 2), mean_kernel).reshape(shape)
        return (_average_groups(projected, ids, policy) - projected).astype(policy.dtype)

    grids = layout.unpack_tokens(tokens)
    return result + pack_grids(list(map(compute_correction, grids, (None, *group_ids))))


def _average_groups(grid: Grid, ids: Int[Array, " rows"], policy: MatmulPolicy) -> Grid:
    if jax.export.is_symbolic_dim(grid.shape[0]) or grid.shape[0] > MAX_MASK_ROWS:
        return average_by_segments(grid, ids)
    by_mask = functools.partial(average_by_mask, policy=policy)
    return jax.lax.platform_dependent(grid, ids, cpu=average_by_segments, default=by_mask)


def average_by_segments(grid: Grid, ids: Int[Array, " rows"]) -> Grid:
    """The CPU form: a scatter and a gather, linear in the row count."""

    def sum_groups(values: Array) -> Array:
        sums = jax.ops.segment_sum(values, ids, grid.shape[0], mode="promise_in_bounds")
        return sums.at[ids].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return sum_groups(grid.astype(jnp.float32)) / sum_groups(jnp.ones_like(ids))[:, None, None]


def average_by_mask(grid: Grid, ids: Int[Array, " rows"], policy: MatmulPolicy) -> Grid:
    """The accelerator form: a product with the group mask."""
    mask = ids[:, None] == ids
    # Zero times infinity would spread one row's overflow to the other groups.
    sums = policy.multiply(mask, jnp.where(jnp.isfinite(grid), grid, 0))
    return sums.astype(jnp.float32) / mask.sum(axis=1)[:, None, None]
