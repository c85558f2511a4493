"""The CPU form of causal convolution: gathered tiles, in Toom-Cook (Winograd) form if cheaper.

The direct form takes one product for each of `k` taps. The Toom-Cook form computes a tile of `m`
outputs from `m + k - 1` products: for the report's 7 taps, as few as 2 for each output.
"""

import functools
from collections.abc import Iterable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from exf_jax.model.matmul import MatmulPolicy
from exf_jax.model.packing import Layout, Span, Tokens

Indices = Int[np.ndarray | Array, "..."]

ZERO_TOKEN_INDEX = -1
# Rounding error grows with the point count: at 12, it is about 30 times a direct product's.
MAX_POINT_COUNT = 12

# The cost of moving one element on a CPU, in multiply-adds.
_GATHER_COST = 10
_TRANSFORM_COST = 25
_WEIGHT_COST = 60
_ASSUMED_SYMBOLIC_ROWS = 64


def convolve_by_tiles(
    tokens: Tokens,
    kernel: Float[Array, "taps_by_width channels"],
    layout: Layout,
    output_layout: Layout,
    policy: MatmulPolicy,
) -> Tokens:
    """Convolves the tokens of `layout` to those of `output_layout`. The newest tap is last."""
    width, channels = tokens.shape[1], kernel.shape[1]
    tap_count = kernel.shape[0] // width
    # The transforms amplify rounding errors beyond what bfloat16 tolerates.
    can_tile = policy.is_float32 and not layout.has_symbolic_positions
    size = choose_tile_size(output_layout, tap_count, width, channels) if can_tile else 1
    indices = index_tile_inputs(layout, output_layout, tap_count, size)
    if size == 1:
        # Gathered in float32, so that the padding's gradient is summed in float32.
        columns = _gather_tokens(tokens.astype(jnp.float32), indices.T)
        return policy.multiply(columns.reshape(-1, tap_count * width), kernel)

    input_transform, tap_transform, output_transform = _make_transforms(tap_count, size)
    point_count = len(input_transform)
    inputs = jnp.matmul(input_transform, _gather_tokens(tokens, indices).reshape(point_count, -1))
    weights = jnp.matmul(tap_transform, kernel.reshape(tap_count, -1))
    products = inputs.reshape(point_count, -1, width) @ weights.reshape(-1, width, channels)
    outputs = jnp.matmul(output_transform, products.reshape(point_count, -1))
    return _gather_tokens(outputs.reshape(-1, channels), _index_tile_outputs(output_layout, size))


def choose_tile_size(output_layout: Layout, tap_count: int, width: int, channels: int) -> int:
    """The cheapest number of outputs in a tile, where 1 is the direct form."""
    spans = output_layout.spans
    rows = [_ASSUMED_SYMBOLIC_ROWS if _is_symbolic(span) else span.rows for span in spans]

    def estimate_cost(size: int) -> int:
        tile_count = int(np.dot(rows, [_count_tiles(span, size) for span in spans]))
        point_cost = width * (channels + _GATHER_COST)
        if size == 1:
            return tap_count * tile_count * point_cost
        point_cost += _TRANSFORM_COST * (width + channels)
        return (size + tap_count - 1) * (tile_count * point_cost + _WEIGHT_COST * width * channels)

    return min(range(1, max(MAX_POINT_COUNT - tap_count + 2, 2)), key=estimate_cost)


def index_tile_inputs(layout: Layout, output_layout: Layout, tap_count: int, size: int) -> Indices:
    """The index in `layout` of each input of each tile, `[points, tiles]`."""
    xp, lags = _get_namespace(layout), np.arange(1 - tap_count, size, dtype=np.int32)[:, None]
    # The last tile may extend past its span. Those outputs are discarded, so any input is valid.
    indices = (
        _index_positions(layout, number, xp.minimum(span.positions[::size] + lags, span.stop - 1))
        for number, span in enumerate(output_layout.spans)
    )
    return _flatten_indices(layout, indices)


def _index_tile_outputs(layout: Layout, size: int) -> Indices:
    """The index of each token of `layout` in the tiles' outputs, `[size, tiles]` flattened."""
    tiles = Layout(tuple(Span(0, _count_tiles(span, size), span.rows) for span in layout.spans))
    tile_count = _get_namespace(tiles).int32(sum(span.token_count for span in tiles.spans))
    coordinates = (np.divmod(span.positions - span.start, size) for span in layout.spans)
    indices = (
        _index_positions(tiles, number, tile) + offset * tile_count
        for number, (tile, offset) in enumerate(coordinates)
    )
    return _flatten_indices(tiles, indices)


def _index_positions(
    layout: Layout, number: int, positions: Int[np.ndarray, "*points time"]
) -> Int[np.ndarray | Array, "*points rows time"]:
    """Before its start, span `number` continues in the shared padding, and then in zeros."""
    xp, padding, span = _get_namespace(layout), layout.spans[0], layout.spans[number]
    offset = xp.int32(sum(earlier.token_count for earlier in layout.spans[:number]))
    positions = positions[..., None, :]
    in_span = offset + xp.arange(span.rows)[:, None] * span.length + (positions - span.start)
    is_shared = (positions >= padding.start) & (positions < padding.stop)
    shared = xp.where(is_shared, positions - padding.start, ZERO_TOKEN_INDEX)
    return xp.where(positions >= span.start, in_span, shared).astype(np.int32)


def _flatten_indices(layout: Layout, indices: Iterable[Indices]) -> Indices:
    flat = [x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1]) for x in indices]
    return _get_namespace(layout).concatenate(flat, axis=-1)


def _gather_tokens(tokens: Tokens, indices: Indices) -> Float[Array, "... width"]:
    def gather_rows(table: Tokens, rows: Indices) -> Array:
        # Traces several times faster than indexing, and omits its bounds checks.
        dimensions = jax.lax.GatherDimensionNumbers((rows.ndim,), (0,), (0,))
        sizes = (1, table.shape[1])
        return jax.lax.gather(table, rows[..., None], dimensions, sizes, mode="promise_in_bounds")

    if isinstance(indices, np.ndarray) and ZERO_TOKEN_INDEX not in indices:
        return gather_rows(tokens, indices)
    return gather_rows(jnp.pad(tokens, ((1, 0), (0, 0))), indices - ZERO_TOKEN_INDEX)


def _count_tiles(span: Span, size: int) -> int:
    return -(-span.length // size)


def _is_symbolic(span: Span) -> bool:
    return jax.export.is_symbolic_dim(span.rows)


def _get_namespace(layout: Layout) -> ModuleType:
    """Indices are NumPy constants, unless `jax.export` left a size symbolic."""
    return jnp if layout.has_symbolic_positions or any(map(_is_symbolic, layout.spans)) else np


@functools.cache
def _make_transforms(tap_count: int, size: int) -> tuple[np.ndarray, ...]:
    """The transforms of a tile's inputs, of the taps, and back to the tile's outputs.

    Polynomials are evaluated at points evenly spaced on the projective line, which keeps rounding
    errors within 1.5 times those of the best real points.
    """
    point_count = size + tap_count - 1
    angles = np.pi * (np.arange(point_count)[:, None] + 0.5) / point_count

    def evaluate_basis(term_count: int) -> Float[np.ndarray, "points terms"]:
        powers = np.arange(term_count)
        return np.sin(angles) ** powers * np.cos(angles) ** powers[::-1]

    interpolation = np.linalg.inv(evaluate_basis(point_count)).T
    matrices = interpolation, evaluate_basis(tap_count), evaluate_basis(size).T
    return tuple(matrix.astype(np.float32) for matrix in matrices)
