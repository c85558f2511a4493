"""The input pipeline (section 4.2): from values to the patches `[time ‖ values ‖ mask]`."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
import numpy as np
from jax.core import max_dim
from jaxtyping import Array, ArrayLike, Float, Int

from exf_jax.model.config import ModelConfig
from exf_jax.model.packing import Grid, Span
from exf_jax.model.scaling import Scale


class Batch(NamedTuple):
    """Rows of one shape. NaN is missing. Group ids lie in [0, rows); without, each row is alone."""

    context: Float[ArrayLike, "rows length"]
    group_ids: Int[ArrayLike, " rows"] | None = None
    future_covariates: Float[ArrayLike, "rows horizon"] | None = None


@runtime_checkable
class BatchLike(Protocol):
    """Any object with the fields of a `Batch`, such as the generator's windows."""

    @property
    def context(self) -> Any: ...
    @property
    def group_ids(self) -> Any: ...
    @property
    def future_covariates(self) -> Any: ...


class ScaledBatch(NamedTuple):
    """A batch after instance normalisation. `future` holds the known future values."""

    context: Float[Array, "rows length"]
    future: Float[Array, "rows known"]
    scale: Scale


def scale_batch(config: ModelConfig, batch: BatchLike, horizon: int) -> ScaledBatch:
    window = jnp.asarray(batch.context, jnp.float32)[:, -config.context_length :]
    scale, future = Scale.fit(window, config.use_arcsinh), window[:, :0]
    if batch.future_covariates is not None:
        future = scale.apply(jnp.asarray(batch.future_covariates, jnp.float32)[:, :horizon])
    return ScaledBatch(scale.apply(window), future, scale)


def make_patches(config: ModelConfig, span: Span, batch: ScaledBatch | None) -> Grid:
    """The patches of `span` (Eq. 5), all missing if `batch` is None.

    The register token's position gets a missing patch, whose embedding the network replaces.
    """
    size, shape = config.patch_size, (span.rows, span.length, config.patch_size)
    if batch is None:
        values = jnp.full(shape, jnp.nan, jnp.float32)
    else:
        context_steps = (config.context_tokens - span.start) * size
        future_steps = (span.stop - config.first_future_token) * size
        context = batch.context[:, max_dim(batch.context.shape[1] - context_steps, 0) :]
        before = (context_steps - context.shape[1], config.use_reg_token * size)
        after = (0, future_steps - batch.future.shape[1])
        parts = (
            jnp.pad(part, ((0, 0), widths), constant_values=jnp.nan)
            for part, widths in ((context, before), (batch.future, after))
        )
        values = jnp.concatenate(list(parts), axis=1).reshape(shape)

    index = span.positions - config.context_tokens
    index -= config.use_reg_token * (index > 0)
    steps = index[:, None] * size + np.arange(size, dtype=np.int32)
    time = jnp.broadcast_to(steps.astype(np.float32) / config.time_scale, shape)
    observed = ~jnp.isnan(values)
    return jnp.concatenate([time, jnp.where(observed, values, 0), observed], axis=2)


def unpatch_quantiles(
    config: ModelConfig, grid: Grid, horizon: int
) -> Float[Array, "rows levels horizon"]:
    """Rearranges the head's quantile-major patches into trajectories."""
    (rows, patch_count, _), level_count = grid.shape, len(config.quantiles)
    patches = grid.reshape(rows, patch_count, level_count, config.patch_size).swapaxes(1, 2)
    return patches.reshape(rows, level_count, patch_count * config.patch_size)[:, :, :horizon]
