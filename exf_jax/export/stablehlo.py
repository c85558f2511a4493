"""The StableHLO export: `predict_fn` with a symbolic batch size, for CPU, CUDA and TPU.

The weights are arguments. Constants would be copied into the executable of every batch size.
"""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util
from jaxtyping import Array, Float, Int

from exf_jax.export.runtimes import write_runtime
from exf_jax.forecasting import Forecaster

PLATFORMS = ("cpu", "cuda", "tpu")


def write_export(model: Forecaster, directory: Path, context_length: int, horizon: int) -> None:
    """Writes the export's files into `directory`, for one `context_length` and `horizon`."""

    def predict_fn(
        weights: dict[str, Array],
        context: Float[Array, "batch length"],
        group_ids: Int[Array, " batch"],
        future_covariates: Float[Array, "batch horizon"],
    ) -> Float[Array, "batch levels horizon"]:
        params = traverse_util.unflatten_dict(weights, sep="/")
        return model.predict_fn(params, context, horizon, group_ids, future_covariates)

    weights = traverse_util.flatten_dict(model.params, sep="/")
    (batch,) = jax.export.symbolic_shape("batch")
    exported = jax.export.export(jax.jit(predict_fn, keep_unused=True), platforms=PLATFORMS)(
        jax.tree.map(lambda weight: jax.ShapeDtypeStruct(weight.shape, weight.dtype), weights),
        jax.ShapeDtypeStruct((batch, context_length), jnp.float32),
        jax.ShapeDtypeStruct((batch,), jnp.int32),
        jax.ShapeDtypeStruct((batch, horizon), jnp.float32),
    )
    (directory / "model.jaxexport").write_bytes(exported.serialize())
    (directory / "model.mlirbc").write_bytes(exported.mlir_module_serialized)
    # save_file would create the file with mode 0600.
    tensors = safetensors.numpy.save(jax.tree.map(np.ascontiguousarray, weights))
    (directory / "weights.safetensors").write_bytes(tensors)
    metadata = {
        "quantiles": model.quantiles,
        "context_length": model.context_length,
        "jax_version": jax.__version__,
        "training": model.metadata,
    }
    (directory / "metadata.json").write_text(json.dumps(metadata, indent=1) + "\n")
    write_runtime("stablehlo", directory)
