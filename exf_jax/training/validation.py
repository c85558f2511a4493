"""Scores fixed windows with the training loss, for the network and for a random walk."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float
from scipy.special import ndtri

from data_gen.shard import Shard, Windows
from exf_jax.model import Params, Prediction
from exf_jax.training import sharding
from exf_jax.training.loss import compute_shard_loss, predict
from exf_jax.training.sharding import AXIS
from exf_jax.training.step import TrainStep, gather_params


class Validator:
    """Compiles the validation pass. Every host scores the shards assigned to its devices.

    Args:
        step: Provides the network and the shardings of its weights.
        mesh: The devices.
        loss: The name of the loss.
        shards: Shards of one shape, identical on every host.
    """

    def __init__(self, step: TrainStep, mesh: Mesh, loss: str, shards: Sequence[Shard]) -> None:
        self._step, self._loss = step, loss
        padding_shard = tuple(w._replace(target=np.full_like(w.target, np.nan)) for w in shards[0])
        padded = [*shards, *[padding_shard] * (-len(shards) % mesh.size)]
        local = [padded[index] for index in sharding.list_local_shards(mesh, len(padded))]
        self._shards = sharding.to_global(mesh, jax.tree.map(lambda *x: np.stack(x), *local))
        sums = jax.shard_map(
            self._compute_device_sums,
            mesh=mesh,
            in_specs=(step.param_specs, PartitionSpec(AXIS)),
            out_specs=PartitionSpec(),
            check_vma=False,
        )
        # For occasional calls on a CPU, code optimisation costs more time than it saves.
        is_cpu = mesh.devices.flat[0].platform == "cpu"
        options: dict[str, Any] = {"xla_backend_optimization_level": 0} if is_cpu else {}
        self._compiled = (
            jax.jit(sums).lower(step.abstract_state.params, self._shards).compile(options)
        )

    def compute_scores(self, params: Params) -> dict[str, float]:
        """Returns `validation/loss`, `validation/random_walk` and `validation/coverage_80`."""
        sums = jax.device_get(self._compiled(params, self._shards))
        return {
            f"validation/{name}": float(total / max(count, 1))
            for name, (total, count) in sums.items()
        }

    def _compute_device_sums(self, params: Params, shards: Shard) -> dict[str, Float[Array, "2"]]:
        params = gather_params(params, self._step.param_specs)
        sums = jax.lax.map(functools.partial(self._compute_shard_sums, params), shards)
        return jax.lax.psum({name: pairs.sum(axis=0) for name, pairs in sums.items()}, AXIS)

    def _compute_shard_sums(self, params: Params, shard: Shard) -> dict[str, Float[Array, "2"]]:
        levels = self._step.network.config.quantiles
        predictions = predict(self._step.network, params, shard)
        pairs = list(zip(predictions, shard, strict=True))
        baselines = [
            prediction._replace(
                quantiles=prediction.scale.apply(forecast_random_walk(windows, levels))
            )
            for prediction, windows in pairs
        ]
        return {
            "loss": jnp.stack(compute_shard_loss(self._loss, levels, predictions, shard)),
            "random_walk": jnp.stack(compute_shard_loss(self._loss, levels, baselines, shard)),
            "coverage_80": jnp.stack([_count_covered(*pair, levels) for pair in pairs]).sum(axis=0),
        }


def forecast_random_walk(
    windows: Windows, levels: Sequence[float]
) -> Float[Array, "rows levels horizon"]:
    """Returns Gaussian quantiles around the last observed value, from the context's differences."""
    context = jnp.asarray(windows.context)
    gap = jnp.argmax(~jnp.isnan(context[:, ::-1]), axis=1)[:, None]
    last = jnp.nan_to_num(jnp.take_along_axis(context[:, ::-1], gap, axis=1))
    variance = jnp.nan_to_num(jnp.nanmean(jnp.diff(context, axis=1) ** 2, axis=1, keepdims=True))
    spread = jnp.sqrt(variance * (gap + np.arange(1, windows.target.shape[-1] + 1)))
    return last[:, None] + ndtri(np.asarray(levels, np.float32))[:, None] * spread[:, None]


def _count_covered(
    prediction: Prediction, windows: Windows, levels: Sequence[float]
) -> Float[Array, "2"]:
    """Counts the targets between the levels nearest 10% and 90%, and all observed targets."""
    target = prediction.scale.apply(windows.target)
    low, high = (
        prediction.quantiles[:, np.abs(np.subtract(levels, level)).argmin(), None]
        for level in (0.1, 0.9)
    )
    inside = (low <= target) & (target <= high)
    return jnp.stack([inside.sum(), jnp.isfinite(target).sum()]).astype(jnp.float32)
