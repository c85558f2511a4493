"""KernelSynth (Ansari et al., 2024): draws from Gaussian processes with randomly composed kernels.

A composition expands to a short sum of products. In a product, the periodic kernels
have a spectrum of a few lines, and the smooth ones a covariance of low rank. A draw is then a
small matrix product, and no 1,024 x 1,024 matrix is built.
"""

import math
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex64, Float, Float32, Float64
from scipy.linalg import toeplitz
from scipy.special import ive

BLOCK_LENGTH = 32
LENGTH = BLOCK_LENGTH * BLOCK_LENGTH
MAX_KERNEL_COUNT = 5
# The share of a product's variance that the spectrum, or the low-rank factor, may omit.
TOLERANCE = 1e-5
TIME = np.linspace(0, 1, LENGTH)


class Kernel(NamedTuple):
    """A kernel family with its period, offset, length scale, alpha or variance."""

    family: str
    parameter: float


_PERIODS = (24, 48, 96, 168, 336, 672, 7, 14, 30, 60, 365, 730, 4, 26, 52, 4, 6, 12, 4, 40, 10)
KERNEL_BANK = (
    *(Kernel("periodic", period) for period in _PERIODS),
    *(Kernel("linear", offset) for offset in (0, 1, 10)),
    *(Kernel("rbf", length) for length in (0.1, 1, 10)),
    *(Kernel("rational_quadratic", alpha) for alpha in (0.1, 1, 10)),
    *(Kernel("white", variance) for variance in (0.1, 1)),
    Kernel("constant", 1),
)


class Composition(NamedTuple):
    """Kernels folded from the left; `multiplies[i]` joins kernel `i + 1` by x instead of +."""

    kernels: tuple[Kernel, ...]
    multiplies: tuple[bool, ...]

    def expand_products(self) -> list[tuple[Kernel, ...]]:
        """Returns the terms of the equivalent sum of products."""
        products = [self.kernels[:1]]
        for kernel, multiply in zip(self.kernels[1:], self.multiplies, strict=True):
            products = [(*p, kernel) for p in products] if multiply else [*products, (kernel,)]
        return products


def sample_compositions(rng: np.random.Generator, count: int) -> list[Composition]:
    """Samples `count` compositions of 1 to `MAX_KERNEL_COUNT` kernels from the bank."""
    sizes = rng.integers(1, MAX_KERNEL_COUNT + 1, count).tolist()
    kernel_indices = rng.integers(len(KERNEL_BANK), size=(count, MAX_KERNEL_COUNT)).tolist()
    multiplies = (rng.random((count, MAX_KERNEL_COUNT - 1)) < 0.5).tolist()
    return [
        Composition(tuple(KERNEL_BANK[i] for i in indices[:size]), tuple(multiply[: size - 1]))
        for size, indices, multiply in zip(sizes, kernel_indices, multiplies, strict=True)
    ]


def sample_series(rng: np.random.Generator, count: int) -> Float32[np.ndarray, "count 1024"]:
    """Samples `count` series, each from its own composition."""
    return draw_series(rng, sample_compositions(rng, count))


def draw_series(
    rng: np.random.Generator, compositions: list[Composition]
) -> Float32[np.ndarray, "count 1024"]:
    """Draws one series from the Gaussian process of each composition."""
    series = np.zeros((len(compositions), LENGTH), np.float32)
    for row, composition in zip(series, compositions, strict=True):
        for product in composition.expand_products():
            row += _draw_product(rng, product)
    return series


def compute_covariance(composition: Composition) -> Float64[np.ndarray, "1024 1024"]:
    """Returns the exact covariance, which `draw_series` approximates to `TOLERANCE`."""
    matrices = [
        _evaluate_kernel(kernel, TIME[:, None], TIME)
        if kernel.family == "linear"
        else toeplitz(_evaluate_kernel(kernel, TIME, 0.0))
        for kernel in composition.kernels
    ]
    total = matrices[0]
    for matrix, multiply in zip(matrices[1:], composition.multiplies, strict=True):
        (np.multiply if multiply else np.add)(total, matrix, out=total)
    return total


def sample_series_dense(rng: np.random.Generator, count: int) -> Float64[np.ndarray, "count 1024"]:
    """Samples the same distribution with dense Cholesky factors, as the benchmark's baseline."""
    series = []
    for composition in sample_compositions(rng, count):
        matrix = compute_covariance(composition)
        matrix[np.diag_indices(LENGTH)] += 1e-8 * matrix.diagonal().max()
        series.append(np.linalg.cholesky(matrix) @ rng.standard_normal(LENGTH))
    return np.array(series)


def _evaluate_kernel(
    kernel: Kernel, s: Float[np.ndarray, "..."], t: Float[np.ndarray, "..."] | float
) -> Float64[np.ndarray, "..."]:
    family, value = kernel
    match family:
        case "linear":
            return value**2 + s * t
        case "periodic":
            return np.exp(-2 * np.sin(np.pi * (s - t) * (LENGTH - 1) / value) ** 2)
        case "rbf":
            return np.exp(-0.5 * ((s - t) / value) ** 2)
        case "rational_quadratic":
            return (1 + (s - t) ** 2 / (2 * value)) ** -value
        case "white":
            return value * (s == t)
    return np.full_like(s - t, value)


def _draw_product(
    rng: np.random.Generator, product: tuple[Kernel, ...]
) -> Float32[np.ndarray, " 1024"]:
    periods = tuple(sorted(int(k.parameter) for k in product if k.family == "periodic"))
    aperiodic = tuple(sorted(k for k in product if k.family != "periodic"))
    if aperiodic and aperiodic[-1].family == "white":
        return _compute_white_deviation(aperiodic) * rng.standard_normal(LENGTH, np.float32)
    envelopes = _compute_low_rank_factor(aperiodic)
    if not periods:
        return rng.standard_normal(len(envelopes), np.float32) @ envelopes
    # One periodic draw for each envelope, as exp(iw(32u + v)) = exp(32iwu) exp(iwv).
    coarse, fine = _compute_spectral_tables(periods)
    amplitudes = rng.standard_normal((len(envelopes), 1, len(fine)), np.float32)
    weighted = (coarse * amplitudes.view(np.complex64)).view(np.float32)
    waves = (weighted.reshape(-1, len(fine)) @ fine).reshape(-1, LENGTH)
    return np.einsum("rt,rt->t", envelopes, waves) if aperiodic else waves[0]


def _evaluate_product(
    kernels: tuple[Kernel, ...], t: Float[np.ndarray, " 1024"] | float
) -> Float64[np.ndarray, " 1024"]:
    return reduce(np.multiply, (_evaluate_kernel(k, TIME, t) for k in kernels), np.ones(LENGTH))


@lru_cache(maxsize=1024)
def _compute_white_deviation(kernels: tuple[Kernel, ...]) -> Float32[np.ndarray, " 1024"]:
    return np.sqrt(_evaluate_product(kernels, TIME)).astype(np.float32)


@lru_cache(maxsize=1024)
def _compute_low_rank_factor(kernels: tuple[Kernel, ...]) -> Float32[np.ndarray, "rank 1024"]:
    """Returns a pivoted Cholesky factor of a product of smooth kernels."""
    residual = _evaluate_product(kernels, TIME)
    # Far below TOLERANCE: scaling a window removes its level, which may be most of the variance.
    threshold = TOLERANCE**2 * residual.max()
    factor = np.empty((0, LENGTH))
    while residual[pivot := residual.argmax()] > threshold:
        column = _evaluate_product(kernels, TIME[pivot]) - factor[:, pivot] @ factor
        factor = np.vstack([factor, column / np.sqrt(residual[pivot])])
        residual = residual - factor[-1] ** 2
    return factor.astype(np.float32)


# exp(-2 sin^2(x / 2)) is the sum over all integers k of exp(-1) I_k(1) exp(ikx).
_HARMONICS = np.arange(-6, 7)
_HARMONIC_WEIGHTS = ive(_HARMONICS, 1)


# The cache is small because the tables of a long product take megabytes in every worker.
@lru_cache(maxsize=128)
def _compute_spectral_tables(
    periods: tuple[int, ...],
) -> tuple[Complex64[np.ndarray, "32 lines"], Float32[np.ndarray, "2*lines 32"]]:
    """Evaluates a periodic product's spectral lines at every 32nd step and at the first 32."""
    common_period = math.lcm(*periods)
    lines: np.ndarray = np.zeros(1, np.int64)
    weights: np.ndarray = np.ones(1)
    for period in periods:
        sums = (lines[:, None] + _HARMONICS * (common_period // period)).ravel() % common_period
        # In a real-valued process, a frequency and its negative are the same line.
        lines, line_index = np.unique(np.minimum(sums, common_period - sums), return_inverse=True)
        weights = np.bincount(line_index, np.outer(weights, _HARMONIC_WEIGHTS).ravel())
        order = np.argsort(weights)
        retained = order[np.cumsum(weights[order]) > TOLERANCE]
        lines, weights = lines[retained], weights[retained]
    steps = np.arange(BLOCK_LENGTH)[:, None]
    cycles = np.stack([BLOCK_LENGTH * steps * lines, steps * lines]) / common_period
    angles = (2 * np.pi * (cycles - np.floor(cycles))).astype(np.float32)
    coarse, fine = np.stack([np.cos(angles), np.sin(angles)], axis=-1).view(np.complex64)[..., 0]
    coarse = coarse * np.sqrt(weights).astype(np.float32)
    return coarse, np.ascontiguousarray(fine.conj().view(np.float32).T)
