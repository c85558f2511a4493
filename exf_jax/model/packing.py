"""Token packing: which tokens are computed, and their order in one flat array.

Every window is left-padded to the full context length. Convolutions are causal, so the padding has
the same states in every row, and is computed once, as a span of one row. Each batch is one further
span. Tokens too early to reach a future token are pruned.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import max_dim, min_dim
from jaxtyping import Array, Float, Int, Shaped

from exf_jax.model.config import ModelConfig

# The underscores leave the sizes unbound, because one signature often has several of these.
Tokens = Float[Array, "_tokens _width"]
Grid = Float[Array, "_rows _time _width"]


class Span(NamedTuple):
    """Token positions `start` to `stop` of `rows` rows, stored row by row."""

    start: int
    stop: int
    rows: int

    @property
    def length(self) -> int:
        return self.stop - self.start

    @property
    def token_count(self) -> int:
        return self.length * self.rows

    @property
    def has_symbolic_positions(self) -> bool:
        """Whether an export left the context length or the horizon symbolic."""
        return any(map(jax.export.is_symbolic_dim, (self.start, self.stop)))

    @property
    def positions(self) -> Int[Any, " length"]:
        if self.has_symbolic_positions:
            return jnp.arange(self.length, dtype=np.int32) + jnp.int32(self.start)
        return np.arange(self.start, self.stop, dtype=np.int32)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The span of the shared padding, then one span for each batch."""

    spans: tuple[Span, ...]

    @classmethod
    def from_shapes(cls, config: ModelConfig, shapes: Sequence[tuple[int, ...]]) -> "Layout":
        """The tokens to embed, for batches of the given (rows, context length, horizon)."""
        spans = []
        for rows, length, horizon in shapes:
            start = max_dim(config.context_tokens - config.count_patches(length), 0)
            stop = config.first_future_token + config.count_patches(horizon)
            # A custom mixer may be non-causal, so each row keeps its own padding.
            spans.append(Span(0 if config.has_custom_mixer else start, stop, rows))
        padding = Span(0, functools.reduce(max_dim, (span.start for span in spans)), 1)
        return cls((padding, *spans)).crop(find_first_position(config, config.num_layers))

    @property
    def has_symbolic_positions(self) -> bool:
        return any(span.has_symbolic_positions for span in self.spans)

    def crop(self, position: int) -> "Layout":
        """This layout without the tokens before `position`."""
        # JAX cannot prove that nested symbolic maxima are equal, so such a layout is not pruned.
        if any(jax.export.is_symbolic_dim(max_dim(span.start, position)) for span in self.spans):
            return self
        # In terms of lengths, which JAX can prove non-negative when they are symbolic.
        lengths = (min_dim(span.length, max_dim(span.stop - position, 0)) for span in self.spans)
        pairs = zip(self.spans, lengths, strict=True)
        return Layout(tuple(span._replace(start=span.stop - length) for span, length in pairs))

    def replace_padding(self, start: int, stop: int) -> "Layout":
        return Layout((Span(start, stop, 1), *self.spans[1:]))

    def select_tokens(self, tokens: Tokens, subset: "Layout") -> Tokens:
        """The tokens of `subset`, whose spans must lie within this layout's."""
        if subset == self:
            return tokens
        return pack_grids(
            [
                grid[:, part.start - span.start :][:, : part.length]
                for grid, span, part in zip(
                    self.unpack_tokens(tokens), self.spans, subset.spans, strict=True
                )
            ]
        )

    def unpack_tokens(self, tokens: Tokens) -> list[Grid]:
        """One grid for each span: the inverse of `pack_grids`."""
        pieces = jax.lax.split(tokens, [span.token_count for span in self.spans])
        return [
            jax.lax.reshape(piece, (span.rows, span.length, tokens.shape[1]))
            for piece, span in zip(pieces, self.spans, strict=True)
        ]

    def repeat_over_rows(
        self, values: Sequence[Shaped[Array | np.ndarray, "_ width"]]
    ) -> Shaped[Array, "tokens width"]:
        """Packs one `[time, width]` array for each span, repeated for each of its rows."""
        pairs = zip(values, self.spans, strict=True)
        return pack_grids([jax.lax.broadcast(value, (span.rows,)) for value, span in pairs])


def pack_grids(grids: Sequence[Shaped[Array, "_ _ width"]]) -> Shaped[Array, "tokens width"]:
    return jnp.concatenate([jax.lax.collapse(grid, 0, 2) for grid in grids])


def find_first_position(config: ModelConfig, remaining_blocks: int) -> int:
    """The earliest position that reaches a future token through `remaining_blocks` blocks."""
    if config.has_custom_mixer:
        return 0
    return config.first_future_token - remaining_blocks * config.block_receptive_field
