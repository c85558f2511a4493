"""One training step, on any number of devices.

Each device runs its own shards, with no communication. Only the gradients and the loss sums are
then added across devices; with FSDP the weights are gathered first.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import PartitionSpec
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32
from ml_collections import ConfigDict

from data_gen.shard import Shard
from exf_jax.model import ModelConfig, Network, Params, param_shapes
from exf_jax.training import sharding
from exf_jax.training.continuity import compute_continuity_penalty
from exf_jax.training.loss import LossSum, compute_shard_loss, predict
from exf_jax.training.optimizer import make_optimizer
from exf_jax.training.sharding import AXIS, AnyMesh


class State(NamedTuple):
    params: Params
    optimizer: optax.OptState
    skipped_in_a_row: Int[Array, ""]


class StepInputs(NamedTuple):
    """The scalars of one step. As arguments, they never cause a compilation."""

    seed: UInt32[ArrayLike, ""]
    step: UInt32[ArrayLike, ""]  # From 0, as the batches are numbered.
    learning_rate: Float[ArrayLike, ""]

    @classmethod
    def from_values(cls, seed: int, step: int, learning_rate: float) -> "StepInputs":
        return cls(np.uint32(seed), np.uint32(step), np.float32(learning_rate))


class StepMetrics(NamedTuple):
    """Replicated on every host, so that all make the same decisions at the same step."""

    loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]
    shard_totals: Float[Array, " shards"]
    skipped_in_a_row: Int[Array, ""]
    stop: Bool[Array, ""]


class TrainStep:
    """Builds the step for a config, a network and a mesh. Nothing is compiled until `jitted` runs.

    `jitted(state, batch, stop, inputs) -> (state, metrics)` donates its state. `stop` holds a
    number for each device, which its host sets to 1 to have all hosts stop.
    """

    def __init__(self, config: ConfigDict, model: ModelConfig, mesh: AnyMesh) -> None:
        sharding.check_layout(config.shards, config.accumulation, mesh.size)
        self.mesh = mesh
        is_float32 = config.precision == "float32"
        self.network = Network(
            model, jnp.dtype(config.precision), "highest" if is_float32 else None, config.remat
        )
        self._config = config
        self._optimizer = make_optimizer(config.optimizer)
        shapes = jax.eval_shape(self.make_state, param_shapes(model))
        self.shardings = sharding.choose_state_shardings(mesh, shapes, config.fsdp)
        self.abstract_state = jax.tree.map(_attach_sharding, shapes, self.shardings)
        self.param_specs = jax.tree.map(lambda placed: placed.spec, self.shardings.params)
        split, replicated = (
            sharding.make_split_sharding(mesh),
            sharding.make_replicated_sharding(mesh),
        )
        self.jitted = jax.jit(
            self._take_step,
            in_shardings=(self.shardings, split, split, replicated),
            out_shardings=(self.shardings, replicated),
            donate_argnums=0,
        )

    def make_state(self, params: Params) -> State:
        return State(params, self._optimizer.init(params), jnp.zeros((), jnp.int32))

    def initialize_state(self, params: Params) -> State:
        """Builds the state from a copy of `params`, which must be the same on every host."""
        initialize = jax.jit(self.make_state, out_shardings=self.shardings)
        return initialize(jax.tree.map(np.array, params))

    def trace(self, shard: Shard) -> jax.stages.Traced:
        """The step for batches of shards like `shard`, of which only the shapes are read."""
        batch = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((self._config.shards, *leaf.shape), leaf.dtype), shard
        )
        stop = jax.ShapeDtypeStruct((self.mesh.size,), jnp.float32)
        return self.jitted.trace(self.abstract_state, batch, stop, StepInputs.from_values(0, 0, 0))

    def compute_microbatch_loss(
        self, params: Params, shards: Shard, keys: Array
    ) -> tuple[Float[Array, ""], LossSum]:
        """The forward pass of the shards that one device runs at once."""

        def compute_loss(shard: Shard, key: Array) -> LossSum:
            predictions = predict(self.network, params, shard, key)
            levels = self.network.config.quantiles
            total, count = compute_shard_loss(self._config.loss, levels, predictions, shard)
            if weight := self._config.continuity_weight:
                total += weight * compute_continuity_penalty(predictions, shard)
            return LossSum(total, count)

        sums = _map_shards(compute_loss, shards, keys)
        return sums.total.sum(), sums

    def _take_step(
        self, state: State, batch: Shard, stop: Float[Array, " devices"], inputs: StepInputs
    ) -> tuple[State, StepMetrics]:
        split, replicated = PartitionSpec(AXIS), PartitionSpec()
        gradients, totals, count, stops = jax.shard_map(
            self._sum_gradients,
            mesh=self.mesh,
            in_specs=(self.param_specs, split, split, replicated),
            out_specs=(self.param_specs, replicated, replicated, replicated),
            check_vma=False,  # Or autodiff would add the gradients across devices in every pass.
        )(state.params, batch, stop, inputs)

        count = jnp.maximum(count, 1)
        loss, norm = totals.sum() / count, optax.tree.norm(gradients) / count
        clip = jnp.minimum(1, self._config.optimizer.clip_norm / norm)
        gradients = optax.tree.scale(clip / count, gradients)
        # Muon and SOAP multiply matrices too, which an accelerator would round by default.
        with jax.default_matmul_precision(self.network.precision):
            updates, optimizer = self._optimizer.update(gradients, state.optimizer, state.params)
        params = optax.tree.add_scale(state.params, inputs.learning_rate, updates)

        is_finite = jnp.isfinite(loss) & jnp.isfinite(norm)
        skipped = state._replace(skipped_in_a_row=state.skipped_in_a_row + 1)
        state = optax.tree.where(is_finite, State(params, optimizer, jnp.int32(0)), skipped)
        return state, StepMetrics(loss, norm, totals, state.skipped_in_a_row, stops > 0)

    def _sum_gradients(
        self, params: Params, shards: Shard, stop: Float[Array, "1"], inputs: StepInputs
    ) -> tuple[Params, Float[Array, " shards"], Float[Array, ""], Float[Array, ""]]:
        """The per-device program."""
        per_device = self._config.shards // self.mesh.size
        indices = jax.lax.axis_index(AXIS) * per_device + jnp.arange(per_device)
        step_key = jax.random.fold_in(jax.random.key(inputs.seed), inputs.step)
        keys = jax.vmap(functools.partial(jax.random.fold_in, step_key))(indices)

        gradients, sums = self._accumulate(gather_params(params, self.param_specs), shards, keys)
        totals = jnp.zeros(self._config.shards).at[indices].set(sums.total)
        gradients = jax.tree.map(_sum_across_devices, gradients, self.param_specs)
        return gradients, *jax.lax.psum((totals, sums.scored.sum(), stop[0]), AXIS)

    def _accumulate(self, params: Params, shards: Shard, keys: Array) -> tuple[Params, LossSum]:
        gradient = functools.partial(jax.grad(self.compute_microbatch_loss, has_aux=True), params)
        microbatch_count = self._config.accumulation
        if microbatch_count == 1:
            return gradient(shards, keys)

        def add_gradients(total: Params, microbatch: tuple[Shard, Array]) -> tuple[Params, LossSum]:
            gradients, sums = gradient(*microbatch)
            return optax.tree.add(total, gradients), sums

        microbatches = jax.tree.map(
            lambda x: x.reshape(microbatch_count, -1, *x.shape[1:]), (shards, keys)
        )
        gradients, sums = jax.lax.scan(add_gradients, optax.tree.zeros_like(params), microbatches)
        return gradients, jax.tree.map(jnp.ravel, sums)


def gather_params(params: Params, specs: Any) -> Params:
    """Inside `shard_map`: the full weights, from each device's part of them."""

    def gather_leaf(part: Array, spec: PartitionSpec) -> Array:
        if AXIS not in spec:
            return part
        return jax.lax.all_gather(part, AXIS, axis=tuple(spec).index(AXIS), tiled=True)

    return jax.tree.map(gather_leaf, params, specs)


def _sum_across_devices(gradient: Array, spec: PartitionSpec) -> Array:
    if AXIS not in spec:
        return jax.lax.psum(gradient, AXIS)
    axis = tuple(spec).index(AXIS)
    return jax.lax.psum_scatter(gradient, AXIS, scatter_dimension=axis, tiled=True)


def _map_shards(function: Any, shards: Shard, keys: Array) -> Any:
    """`vmap`, but a single shard keeps plain two-dimensional matrix products, which are faster."""
    if len(keys) > 1:
        return jax.vmap(function)(shards, keys)
    result = function(*jax.tree.map(lambda x: x[0], (shards, keys)))
    return jax.tree.map(lambda x: x[None], result)


def _attach_sharding(
    leaf: jax.ShapeDtypeStruct, target: jax.sharding.Sharding
) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=target)
