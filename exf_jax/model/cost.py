"""Counts the operations in a traced program's matrix products."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from exf_jax.model.config import ModelConfig
from exf_jax.model.initialization import param_shapes
from exf_jax.model.network import Network
from exf_jax.model.patches import Batch


def forward_flops(
    config: ModelConfig, shapes: Sequence[tuple[int, int, int, bool]], platform: str = "cpu"
) -> int:
    """Counts the matrix-product operations of one forward pass.

    Args:
        config: The network's sizes.
        shapes: `(rows, context length, horizon, is_grouped)` for each batch.
        platform: The compilation target, which selects the form of the convolutions.

    Returns:
        The operations performed after padding is shared and tokens are pruned.
    """
    batches = [
        Batch(jnp.zeros((rows, length)), jnp.zeros(rows, int), jnp.zeros((rows, horizon)))
        if is_grouped
        else Batch(jnp.zeros((rows, length)))
        for rows, length, horizon, is_grouped in shapes
    ]
    horizons = [horizon for _, _, horizon, _ in shapes]
    trace = jax.make_jaxpr(lambda p: Network(config).apply({"params": p}, batches, horizons))
    return count_matmul_flops(trace(param_shapes(config)).jaxpr, platform)


def count_matmul_flops(jaxpr: core.Jaxpr, platform: str) -> int:
    """Counts the matrix-product operations that `jaxpr` performs on `platform`."""
    total = 0
    for equation, repeat_count in iterate_equations(jaxpr, platform):
        if equation.primitive is core.primitives.dot_general_p:
            (contracted, _), _ = equation.params["dimension_numbers"]
            left: Any = equation.invars[0].aval
            result: Any = equation.outvars[0].aval
            total += repeat_count * 2 * result.size * math.prod(left.shape[a] for a in contracted)
    return total


def iterate_equations(
    jaxpr: core.Jaxpr, platform: str, repeat_count: int = 1
) -> Iterator[tuple[core.JaxprEqn, int]]:
    """Yields each equation that runs on `platform`, nested ones included, and its repeat count."""
    for equation in jaxpr.eqns:
        yield equation, repeat_count
        nested = list(core.jaxprs_in_params(equation.params))
        if targets := equation.params.get("branches_platforms"):
            # The default branch, marked None, is the last.
            pairs = zip(nested, targets, strict=True)
            nested = [next(branch for branch, names in pairs if names is None or platform in names)]
        length = equation.params["length"] if equation.primitive.name == "scan" else 1
        for inner in nested:
            yield from iterate_equations(inner, platform, repeat_count * length)
