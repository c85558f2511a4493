"""A config_name training config, written to files that both implementations read."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from experiments.benchmarks.case import Settings
from experiments.benchmarks.inputs import TINY_SIZES, make_random_params

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from data_gen.corpus import Corpus
    from data_gen.shard import Shard

_TINY_BUCKETS = ((16, 32, 3, False), (64, 16, 4, True))


class TrainingSetup(NamedTuple):
    """`label` names its files. Dropout is off, so that the two sides' losses can be compared."""

    settings: Settings
    label: str
    config_name: str
    overrides: Mapping[str, Any] = {}

    @property
    def checkpoint(self) -> Path:
        return self.settings.scratch_directory / self.label

    def build_config(self) -> "ConfigDict":
        from exf_jax.training.config import apply_overrides, load_config
        from experiments.train import find_config

        overrides = {"model.dropout_rate": 0.0, "loss": "weighted", **self.overrides}
        if self.settings.tiny:
            overrides |= {f"model.{name}": size for name, size in TINY_SIZES.items()}
            overrides |= {"corpus.buckets": _TINY_BUCKETS, "shards": 2, "workers": 0}
        return apply_overrides(load_config(find_config(self.config_name)), overrides)

    def write_files(self) -> None:
        """Writes the config as JSON, a checkpoint of random weights, and the loss's weights."""
        from exf_jax.export.checkpoint import save_checkpoint
        from exf_jax.training.config import to_json_values
        from exf_jax.training.pretrain import resolve_config

        if not self.checkpoint.exists():
            _, model, _ = resolve_config(config := self.build_config())
            save_checkpoint(self.checkpoint, model, make_random_params(model))
            (self.checkpoint / "setup.json").write_text(json.dumps(to_json_values(config)))
            np.savez(
                self.checkpoint / "loss.npz",
                *_compute_loss_weights(self.make_batch(), model.use_arcsinh),
            )

    # The methods below read those files, and do not import JAX.

    def read_values(self) -> dict[str, Any]:
        return json.loads((self.checkpoint / "setup.json").read_text())

    def build_corpus(self) -> "Corpus":
        from data_gen.corpus import Corpus

        return Corpus(**self.read_values()["corpus"])

    def count_windows(self) -> int:
        values = self.read_values()
        return values["shards"] * sum(bucket[2] for bucket in values["corpus"]["buckets"])

    def read_loss_weights(self) -> list[np.ndarray]:
        with np.load(self.checkpoint / "loss.npz") as buckets:
            return list(buckets.values())

    def make_batch(self) -> "Shard":
        from data_gen import pipeline

        shards = range(self.read_values()["shards"])
        return pipeline.stack_shards(
            [pipeline.make_shard(self.build_corpus(), 0, 0, shard) for shard in shards]
        )


def _compute_loss_weights(batch: "Shard", use_arcsinh: bool) -> list[Any]:
    """PyTorch receives these precomputed, while JAX computes them in every timed step."""
    import jax
    import jax.numpy as jnp

    from exf_jax.model import Scale
    from exf_jax.training.loss import compute_horizon_weights

    def compute_for_shard(shard: Any) -> list[Any]:
        return [
            compute_horizon_weights(
                Scale.fit(w.context, use_arcsinh).apply(w.context), jnp.isfinite(w.target)
            )
            for w in shard
        ]

    return jax.jit(jax.vmap(compute_for_shard))(batch)
