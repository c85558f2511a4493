"""Custom temporal and variate mixers, named by `ModelConfig.temporal_mixer` and `variate_mixer`.

A mixer is a Flax module with the fields `config` and `dtype`. It maps normalised tokens
`[rows, time, d_model]` to the same shape; the block adds the norm, dropout and residual connection.

    temporal: __call__(x, train)
    variate:  __call__(x, group_ids, train)
"""

import functools
from typing import Any

import flax.linen as nn

from data_gen.references import import_reference
from exf_jax.errors import UserError
from exf_jax.model.packing import Grid


@functools.cache
def import_mixer(path: str) -> type[nn.Module]:
    """Imports `package.module:Class` or `FILE.py:Class`."""
    try:
        mixer = import_reference(path)
    except (AttributeError, ImportError, OSError, ValueError) as error:
        raise UserError(
            f"cannot import the mixer {path!r} ({type(error).__name__}: {error}): "
            "give package.module:Class or FILE.py:Class"
        ) from error
    if not (isinstance(mixer, type) and issubclass(mixer, nn.Module)):
        raise UserError(f"the mixer {path!r} is not a subclass of flax.linen.Module")
    return mixer


def apply_mixer(mixer: nn.Module, grid: Grid, *arguments: Any) -> Grid:
    result = mixer(grid, *arguments)
    if result.shape != grid.shape:
        raise UserError(
            f"the mixer {type(mixer).__name__} returned shape {result.shape}: "
            f"it must keep its input's shape, {grid.shape}"
        )
    return result
