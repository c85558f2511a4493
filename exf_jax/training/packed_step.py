"""The training step with its batch in one array and its metrics in another.

A batch holds up to four arrays for each bucket, and each transfer costs the host a fixed overhead.
Transferred one by one, they take longer than a small model's step on an accelerator.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32
from ml_collections import ConfigDict

from data_gen.shard import Shard
from exf_jax.model import ModelConfig
from exf_jax.model.cost import count_matmul_flops, iterate_equations
from exf_jax.training import sharding
from exf_jax.training.step import State, StepInputs, StepMetrics, TrainStep


class PackedStep:
    """Wraps `TrainStep`. This is the program that the training loop and a dry run compile.

    The compiled program maps `(state, packed_batch, stop_flags, inputs)` to
    `(state, packed_metrics)`, and donates `state`.

    Args:
        config: The training config.
        model: The network to train.
        mesh: The devices, which may be abstract.
        shard: An example without a leading axis. Only its shapes and 32-bit dtypes are read.
    """

    def __init__(
        self, config: ConfigDict, model: ModelConfig, mesh: sharding.AnyMesh, shard: Shard
    ) -> None:
        self.config, self.model, self.mesh, self.shard = config, model, mesh, shard
        self.train_step = TrainStep(config, model, mesh)
        leaves, self._structure = jax.tree.flatten(shard)
        self._signature = [(leaf.shape, leaf.dtype) for leaf in leaves]
        self._offsets = list(itertools.accumulate((math.prod(x.shape) for x in leaves), initial=0))
        split, replicated = (
            sharding.make_split_sharding(mesh),
            sharding.make_replicated_sharding(mesh),
        )
        self.traced = jax.jit(
            self._run_step,
            in_shardings=(self.train_step.shardings, split, split, replicated),
            out_shardings=(self.train_step.shardings, replicated),
            donate_argnums=0,
        ).trace(
            self.train_step.abstract_state,
            jax.ShapeDtypeStruct((config.shards, self._offsets[-1]), jnp.uint32),
            jax.ShapeDtypeStruct((mesh.size,), jnp.float32),
            make_step_inputs(0, 0, 0),
        )

    @property
    def window_count(self) -> int:
        """The number of windows in a global batch."""
        return self.config.shards * sum(len(windows.context) for windows in self.shard)

    def count_device_flops(self, platform: str) -> int:
        """Counts the FLOPs of one device's forward and backward passes, without the optimiser."""
        equations = iterate_equations(self.traced.jaxpr.jaxpr, platform)
        gradient_map = next(eqn for eqn, _ in equations if eqn.primitive.name == "shard_map")
        return count_matmul_flops(gradient_map.params["jaxpr"], platform)

    def pack_batch(self, batch: Shard) -> UInt32[np.ndarray, "shards words"]:
        """Concatenates the bits of each shard's arrays.

        Args:
            batch: Shards stacked along a leading axis.

        Returns:
            One row for each shard.

        Raises:
            ValueError: If the shapes or dtypes differ from those of the example shard.
        """
        leaves = jax.tree.leaves(batch)
        signature = [(leaf.shape[1:], leaf.dtype) for leaf in leaves]
        if signature != self._signature:
            raise ValueError(f"a batch has arrays {signature}, but expected {self._signature}")
        return np.concatenate([x.reshape(len(x), -1).view(np.uint32) for x in leaves], axis=1)

    def _run_step(
        self,
        state: State,
        packed_batch: UInt32[Array, "shards words"],
        stop_flags: Float[Array, " devices"],
        inputs: StepInputs,
    ) -> tuple[State, Float[Array, " metrics"]]:
        parts = jnp.split(packed_batch, self._offsets[1:-1], axis=1)
        leaves = [
            jax.lax.bitcast_convert_type(part, dtype).reshape(len(part), *shape)
            for part, (shape, dtype) in zip(parts, self._signature, strict=True)
        ]
        batch = jax.tree.unflatten(self._structure, leaves)
        state, metrics = self.train_step.jitted(state, batch, stop_flags, inputs)
        scalars = [metrics.loss, metrics.gradient_norm, metrics.skipped_in_a_row, metrics.stop]
        return state, jnp.concatenate([jnp.array(scalars, jnp.float32), metrics.shard_totals])


def make_step_inputs(seed: int, step: int, learning_rate: float) -> StepInputs:
    """Converts the scalars of the step that trains on batch `step`, numbered from 0."""
    return StepInputs(np.uint32(seed), np.uint32(step), np.float32(learning_rate))


def unpack_metrics(packed_metrics: Float[Array, " metrics"]) -> StepMetrics:
    """Waits for a step to finish, and returns its metrics as host values."""
    values = np.asarray(packed_metrics)
    loss, gradient_norm, skipped_count, stop = values[:4].tolist()
    return StepMetrics(
        loss=loss,
        gradient_norm=gradient_norm,
        shard_totals=values[4:],  # type: ignore[arg-type]
        skipped_in_a_row=skipped_count,
        stop=stop,
    )
