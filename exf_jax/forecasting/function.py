"""`predict_fn`: the bare network as one jitted function of weights and values."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec, reshard
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int

from exf_jax.errors import UserError
from exf_jax.model import Batch, ModelConfig, Network, Params, padding_cache
from exf_jax.model.int8 import use_int8_kernels

Quantiles = Float[Array, "rows levels horizon"]


# By default, XLA transforms every block's convolution weights before it runs the first block:
# 360 MB of scratch space for the report's network, in place of 25.
_STANDALONE_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


@functools.cache  # Models of one config share their compilations.
def make_predict_fn(
    config: ModelConfig, dtype: DTypeLike = jnp.float32, *, standalone: bool = False
) -> Callable[..., Quantiles]:
    """`standalone` sets compiler options, which JAX refuses inside a caller's own `jit`."""
    network = Network(config, dtype)

    def predict_fn(
        params: Params,
        context: Float[ArrayLike, "rows length"],
        horizon: int = 20,
        group_ids: Int[ArrayLike, " rows"] | None = None,
        future_covariates: Float[ArrayLike, "rows horizon"] | None = None,
    ) -> Quantiles:
        """Unsorted float32 quantiles. NaN is missing; rows with equal `group_ids` are mixed."""
        horizon = validate_horizon(config, horizon)
        batch = _validate_batch(context, horizon, group_ids, future_covariates)
        return _map_over_shards(functools.partial(_forecast, network, horizon), params, batch)

    options = _STANDALONE_OPTIONS if standalone else None
    return jax.jit(predict_fn, static_argnames="horizon", compiler_options=options)


@functools.cache
def make_embed_fn(
    config: ModelConfig, dtype: DTypeLike = jnp.float32
) -> Callable[[Params, Float[ArrayLike, "rows length"]], Float[Array, "rows d_model"]]:
    """Returns a jitted function giving each row's first future token after the final norm."""

    def embed_fn(params: Params, context: Float[ArrayLike, "rows length"]) -> Array:
        _, captured = _apply_network(
            Network(config, dtype),
            params,
            _validate_batch(context, 1, None, None),
            1,
            capture_intermediates=lambda module, _: module.name == "final_norm",
        )
        return captured["intermediates"]["final_norm"]["__call__"][0]

    return jax.jit(embed_fn)


def add_padding_cache(config: ModelConfig, dtype: DTypeLike, params: Params) -> Params:
    """Returns `params` with the padding's states, which `predict_fn` then does not recompute.

    This costs one compilation, which only a large model repays. The cache is valid for these
    weights only, and no gradient flows through it.
    """
    if config.has_custom_mixer:
        return params
    return {**params, **_compute_padding_states(Network(config, dtype), params)}


@functools.partial(jax.jit, static_argnums=0, compiler_options=_STANDALONE_OPTIONS)
def _compute_padding_states(network: Network, params: Params) -> Params:
    batch = Batch(jnp.zeros((1, 1)))
    return _apply_network(network, params, batch, 1, mutable=padding_cache.COLLECTION)[1]


def _forecast(network: Network, horizon: int, params: Params, batch: Batch) -> Quantiles:
    if batch.group_ids is not None:
        batch = batch._replace(group_ids=_renumber_groups(jnp.asarray(batch.group_ids)))
    (prediction,) = _apply_network(network, params, batch, horizon)
    return prediction.scale.invert(prediction.quantiles)


def _apply_network(
    network: Network, params: Params, batch: Batch, horizon: int, **options: Any
) -> Any:
    """Applies `network`, with the int8 kernels and the padding cache if `params` has them."""
    weights = {name: value for name, value in params.items() if name != padding_cache.COLLECTION}
    variables = {
        "params": weights,
        padding_cache.COLLECTION: params.get(padding_cache.COLLECTION, {}),
    }
    is_quantized = "int8" in params["block_0"]["ffn"]["wi"]
    with use_int8_kernels() if is_quantized else contextlib.nullcontext():
        return network.apply(variables, [batch], [horizon], **options)


def _map_over_shards(
    forecast: Callable[[Params, Batch], Quantiles], params: Params, batch: Batch
) -> Quantiles:
    """Follows an explicit sharding of the rows, which the flat array of tokens cannot express."""
    sharding = jax.typeof(batch.context).sharding
    if not sharding.mesh.explicit_axes:
        return forecast(params, batch)
    rows = sharding.update(spec=PartitionSpec(sharding.spec[0]))
    replicated = sharding.update(spec=PartitionSpec())
    # A group may span devices, so each device then forecasts all rows and keeps its own.
    input_sharding = rows if batch.group_ids is None else replicated
    sharded_forecast = jax.shard_map(forecast, mesh=sharding.mesh, out_specs=input_sharding.spec)
    return reshard(
        sharded_forecast(reshard(params, replicated), reshard(batch, input_sharding)), rows
    )


def validate_horizon(config: ModelConfig, horizon: int) -> int:
    try:
        steps = operator.index(horizon)
    except TypeError:
        raise UserError(f"horizon is {horizon!r}: give a whole number of steps") from None
    if not 1 <= steps <= config.max_horizon:
        raise UserError(
            f"horizon is {steps}, but this model forecasts 1 to {config.max_horizon} steps: "
            "choose a horizon in that range"
        )
    return steps


def _validate_batch(
    context: ArrayLike, horizon: int, group_ids: ArrayLike | None, covariates: ArrayLike | None
) -> Batch:
    extras = (None if x is None else jnp.asarray(x) for x in (group_ids, covariates))
    batch = Batch(jnp.asarray(context), *extras)
    shape = jnp.shape(batch.context)
    if len(shape) != 2:
        raise UserError(f"context has shape {shape}: give a row for each series, (n, length)")
    for name, expected in (("group_ids", shape[:1]), ("future_covariates", (shape[0], horizon))):
        argument = getattr(batch, name)
        if argument is not None and argument.shape != expected:
            raise UserError(f"{name} has shape {argument.shape}: it must be {expected}")
    return batch


def _renumber_groups(labels: Int[Array, " rows"]) -> Int[Array, " rows"]:
    """Renumbers arbitrary labels from zero. Unlike `jnp.unique`, it takes a symbolic length."""
    order = jnp.argsort(labels)
    ranked = labels[order]
    ranks = jnp.cumsum(jnp.diff(ranked, prepend=ranked[:1]) != 0, dtype=jnp.int32)
    return jnp.zeros_like(ranks).at[order].set(ranks)
