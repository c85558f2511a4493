"""Random variates from 16 bits each, several times faster than NumPy's float32 samplers."""

import math

import numpy as np
from jaxtyping import Float32, Int16
from scipy.special import ndtri

_LEVEL_COUNT = 2**16
_NORMAL_QUANTILES = ndtri((np.arange(_LEVEL_COUNT) + 0.5) / _LEVEL_COUNT).astype(np.float32)


def draw_uniform(
    rng: np.random.Generator, shape: tuple[int, ...], low: float = 0.0, high: float = 1.0
) -> Float32[np.ndarray, "*shape"]:
    """Draws from 65,536 equally spaced values strictly between `low` and `high`."""
    spacing = (high - low) / _LEVEL_COUNT
    values = _draw_int16(rng, shape).astype(np.float32)
    values *= spacing
    values += (low + high + spacing) / 2
    return values


def draw_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Float32[np.ndarray, "*shape"]:
    """Draws from 65,536 equally probable quantiles of the standard normal, all within ±4.33."""
    return _NORMAL_QUANTILES.take(_draw_int16(rng, shape).view(np.uint16), mode="wrap")


def _draw_int16(rng: np.random.Generator, shape: tuple[int, ...]) -> Int16[np.ndarray, "*shape"]:
    count = math.prod(shape)
    if isinstance(rng.bit_generator, np.random.MT19937):  # Its raw outputs have only 32 bits.
        return rng.integers(-(2**15), 2**15, shape, np.int16)
    words = rng.bit_generator.random_raw(-(-count // 4))
    return words.view(np.int16)[:count].reshape(shape)
