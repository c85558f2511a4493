"""The ONNX graph: the translated Flax network, between its input checks and its postprocessing.

The nodes around the network are written by hand, because a jaxpr has no optional inputs, assertions
or data-dependent shapes. The graph equals `predict(preprocess=False)`.
"""

from typing import Any

import jax
import numpy as np
import onnx
from flax import traverse_util
from jax.extend.core import ClosedJaxpr
from jaxtyping import Array, Float, Int

from exf_jax.export.onnx.builder import GraphBuilder, Value
from exf_jax.export.onnx.translator import JaxprTranslator
from exf_jax.model import Batch, ModelConfig, Network, Params

_ZERO, _ONE, _NAN, _INFINITY = np.array([0, 1, np.nan, np.inf])
_END = np.iinfo(np.int64).max


def build_model(config: ModelConfig, params: Params) -> onnx.ModelProto:
    """Builds the graph for any batch size, context length and horizon.

    Raises:
        UnsupportedPrimitiveError: If the network has an operation with no translation.
    """
    graph = GraphBuilder("exf_jax_predict")
    node = graph.add_node
    context = graph.add_input("context", np.float64, ["batch", "length"])
    horizon = _check_horizon(graph, config, graph.add_input("horizon", np.int64, []))
    group_ids = graph.add_input("group_ids", np.int64, ["batch"], optional=True)
    future = graph.add_input("future_covariates", np.float64, ["batch", "horizon"], optional=True)
    nonnegative = graph.add_input("nonnegative", bool, [], optional=True)

    window = _select_window(graph, config, context)
    row_count = graph.add_axis_size(window, 0)
    future = _pad_future(graph, config, future, row_count, horizon)

    # float32 would lose small changes on a large level, so the level is removed in float64.
    is_missing = node("IsNaN", window)
    minimum = node("ReduceMin", node("Where", is_missing, _INFINITY, window), [1])
    maximum = node("ReduceMax", node("Where", is_missing, -_INFINITY, window), [1])
    spread = node("Sub", maximum, minimum)
    divisor = node("Where", node("Greater", spread, _ZERO), spread, _ONE)
    window, future = (
        graph.add_cast(node("Div", node("Sub", values, minimum), divisor), np.float32)
        for values in (window, future)
    )
    group_ids = _renumber_groups(graph, group_ids, row_count)
    forecast = _add_network(graph, config, params, window, group_ids, future)

    forecast, level_count = node("Slice", forecast, [0], horizon, [2]), len(config.quantiles)
    forecast, _ = graph.add_multi_output_node(2, "TopK", forecast, [level_count], axis=1, largest=0)
    # A constant series has a spread of zero, so it forecasts its own value.
    forecast = node("Mul", graph.add_cast(forecast, np.float64), node("Unsqueeze", spread, [2]))
    forecast = node("Add", forecast, node("Unsqueeze", minimum, [2]))
    forecast = node("Max", forecast, _compute_floor(graph, context, nonnegative))
    graph.add_output("quantiles", forecast, np.float64, ["batch", level_count, "horizon"])
    return graph.model


def _add_network(
    graph: GraphBuilder,
    config: ModelConfig,
    params: Params,
    window: Value,
    group_ids: Value,
    future: Value,
) -> Value:
    dimensions = {
        "rows": graph.add_axis_size(window, 0),
        "context_patches": graph.add_node("Div", graph.add_axis_size(window, 1), config.patch_size),
        "future_patches": graph.add_node("Div", graph.add_axis_size(future, 1), config.patch_size),
    }
    weights = traverse_util.flatten_dict(params, sep="/")
    initializers = [graph.add_initializer(key, np.asarray(weights[key])) for key in sorted(weights)]
    (forecast,) = JaxprTranslator(graph, dimensions).translate(
        _trace_network(config, weights), [*initializers, window, group_ids, future]
    )
    return forecast


def _trace_network(config: ModelConfig, weights: dict[str, Array]) -> ClosedJaxpr:
    def apply_network(
        weights: dict[str, Array],
        window: Float[Array, "rows length"],
        group_ids: Int[Array, " rows"],
        future: Float[Array, "rows horizon"],
    ) -> Float[Array, "rows levels horizon"]:
        variables = {"params": traverse_util.unflatten_dict(weights, sep="/")}
        batch = Batch(window, group_ids, future)
        predictions: Any = Network(config).apply(variables, [batch], [future.shape[1]])
        return predictions[0].scale.invert(predictions[0].quantiles)

    rows, context_patches, future_patches = jax.export.symbolic_shape(
        "rows, context_patches, future_patches",
        constraints=[f"context_patches <= {config.context_tokens}"],
    )
    return jax.make_jaxpr(apply_network)(
        weights,
        jax.ShapeDtypeStruct((rows, context_patches * config.patch_size), np.float32),
        jax.ShapeDtypeStruct((rows,), np.int32),
        jax.ShapeDtypeStruct((rows, future_patches * config.patch_size), np.float32),
    )


def _check_horizon(graph: GraphBuilder, config: ModelConfig, horizon: Value) -> Value:
    node, limit = graph.add_node, config.max_horizon
    horizon = node("Reshape", horizon, [1])
    is_outside = node("Or", node("Less", horizon, 1), node("Greater", horizon, limit))
    return graph.add_assertion(horizon, is_outside, f"horizon must be from 1 to {limit}")


def _select_window(graph: GraphBuilder, config: ModelConfig, context: Value) -> Value:
    """Returns the last `context_length` values in whole patches, from the first observed patch."""
    node = graph.add_node
    context = graph.add_assertion(context, node("IsInf", context), "context must hold no infinity")
    window = node("Slice", context, [-config.context_length], [_END], [1])
    padding = node("Mod", node("Neg", graph.add_axis_size(window, 1)), config.patch_size)
    window = node("Pad", window, node("Concat", padding, [0], axis=0), _NAN, [1])

    is_observed = graph.add_cast(node("Not", node("IsNaN", window)), np.float32)
    is_too_short = node("Less", node("ReduceSum", is_observed, [1]), np.float32(2))
    window = graph.add_assertion(
        window, is_too_short, "every series needs two values in its context"
    )
    first_index = node("ArgMax", node("ReduceMax", is_observed, [0]), axis=1, keepdims=0)
    start = node("Sub", first_index, node("Mod", first_index, config.patch_size))
    return node("Slice", window, start, [_END], [1])


def _pad_future(
    graph: GraphBuilder, config: ModelConfig, covariates: Value, row_count: Value, horizon: Value
) -> Value:
    """Returns the known future values in whole patches, with NaN for unknown ones."""
    node = graph.add_node
    shape = node("Concat", row_count, horizon, axis=0)
    future = graph.add_optional_branch(
        covariates, np.float64, lambda values: values, node("Expand", _NAN, shape)
    )
    is_misshapen = node("Not", node("Equal", node("Shape", future), shape))
    future = graph.add_assertion(future, is_misshapen, "future_covariates must be (batch, horizon)")
    future = graph.add_assertion(
        future, node("IsInf", future), "future_covariates must hold no infinity"
    )
    padding = node("Mod", node("Neg", horizon), config.patch_size)
    return node("Pad", future, node("Concat", [0], padding, axis=0), _NAN, [1])


def _renumber_groups(graph: GraphBuilder, group_ids: Value, row_count: Value) -> Value:
    """Maps arbitrary ids to `[0, row_count)`. By default, each row is its own group."""
    node = graph.add_node

    def renumber_ids(ids: Value) -> Value:
        is_misshapen = node("Not", node("Equal", node("Shape", ids), row_count))
        ids = graph.add_assertion(
            ids, is_misshapen, "group_ids must have one entry for each series"
        )
        return graph.add_multi_output_node(3, "Unique", ids)[2]

    default = node("Range", 0, node("Squeeze", row_count), 1)
    group_ids = graph.add_optional_branch(group_ids, np.int64, renumber_ids, default)
    return graph.add_cast(group_ids, np.int32)


def _compute_floor(graph: GraphBuilder, context: Value, nonnegative: Value) -> Value:
    """Returns zero or minus infinity for each row, with shape `[rows, 1, 1]`."""
    node = graph.add_node
    negative_count = node("ReduceSum", graph.add_cast(node("Less", context, _ZERO), np.int64), [1])
    default = node("Unsqueeze", node("Equal", negative_count, 0), [2])
    is_floored = graph.add_optional_branch(
        nonnegative, bool, lambda flag: node("Expand", flag, node("Shape", default)), default
    )
    return node("Where", is_floored, _ZERO, -_INFINITY)
