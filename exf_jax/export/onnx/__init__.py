"""The ONNX export: one graph for any batch size, context length and horizon."""

import json
from importlib import metadata
from pathlib import Path

import jax
import onnx

from exf_jax.errors import UserError
from exf_jax.export.checkpoint import describe_custom_mixers
from exf_jax.export.onnx.graph import build_model
from exf_jax.export.onnx.translator import UnsupportedPrimitiveError
from exf_jax.export.runtimes import write_runtime
from exf_jax.forecasting import Forecaster

MAX_WEIGHT_BYTES = 2_100_000_000  # A protocol buffer holds at most 2 GiB, nodes included.

_DESCRIPTION = """\
EXAONE Finance: sorted quantile forecasts, (batch, levels, horizon), in the units of the input.
context has one series in each row, oldest value first, with NaN for gaps and for left padding.
The last context_length values are read, and horizon is at most max_horizon: see the metadata.
The graph does not correct splits or bad ticks. exf_onnx.py adds that preprocessing."""


def write_export(model: Forecaster, directory: Path) -> None:
    """Writes the export's files into `directory`.

    Raises:
        UserError: If the weights exceed `MAX_WEIGHT_BYTES`, or if the network has an operation
            with no translation to ONNX.
    """
    byte_count = sum(weight.nbytes for weight in jax.tree.leaves(model.params))
    if byte_count > MAX_WEIGHT_BYTES:
        raise UserError(
            f"the weights take {byte_count / 1e9:.1f} GB, and one ONNX file holds "
            f"{MAX_WEIGHT_BYTES / 1e9:.1f} GB: export to torch or stablehlo"
        )
    try:
        graph = build_model(model.config, model.params)
    except (UnsupportedPrimitiveError, jax.errors.InconclusiveDimensionOperation) as error:
        subject = describe_custom_mixers(model.config) or "the network"
        raise UserError(
            f"the onnx export cannot express {subject} "
            f"({type(error).__name__}: {str(error).splitlines()[0]}): export to stablehlo"
        ) from error
    graph.producer_name, graph.producer_version = "exf-jax", metadata.version("exf-jax")
    graph.doc_string = _DESCRIPTION
    properties = {
        "quantiles": model.quantiles,
        "context_length": model.context_length,
        "max_horizon": model.max_horizon,
        "training": model.metadata,
    }
    onnx.helper.set_model_props(graph, {k: json.dumps(v) for k, v in properties.items()})
    onnx.save(graph, directory / "model.onnx")
    write_runtime("onnx", directory)
