"""Draws joint paths: a simulated copula, whose ranks index each step's quantile function."""

import itertools
import math
import numbers
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Float32, Float64, Int

from exf_jax.errors import UserError
from exf_jax.forecasting.paths.dependence import Dependence, estimate_dependence
from exf_jax.forecasting.paths.tails import compute_stratified_values
from exf_jax.forecasting.paths.threads import run_in_threads

# Returns independent standard normal numbers of the given (row count, path count) shape.
NormalSampler = Callable[[tuple[int, int]], Float32[np.ndarray, "rows paths"]]

# Ranks among fewer paths would resolve neither the copula nor the tails.
MIN_SIMULATED_PATH_COUNT = 1000
MAX_PATH_COUNT = 1_000_000
MAX_BYTES = 8 << 30

_WORKING_BYTES_PER_VALUE = 32
_BLOCK_SIZE = 250_000
_MAX_INDEX_BITS = 15
# Share of the log scale's variance that belongs to the market and persists, and its decay per step.
_PERSISTENT_SHARE, _DECAY = 0.4, 0.9
# Response of the market's log volatility to its past falls, per unit of the log scale's deviation.
_LEVERAGE = 0.3
# A positive series whose forecast reaches the floor stays at this share of its lowest value.
_POSITIVE_FLOOR = 1e-6


def validate_path_request(series_count: int, horizon: int, path_count: int, seed: int) -> None:
    """Checks the arguments of a simulation, before any work is done.

    Args:
        series_count: Number of series.
        horizon: Number of steps that are held in memory together.
        path_count: Number of paths.
        seed: Seed of the random numbers.

    Raises:
        UserError: If `path_count` or `seed` is invalid, or the paths need over `MAX_BYTES`.
    """
    if not _is_integer(path_count) or not 1 <= path_count <= MAX_PATH_COUNT:
        raise UserError(
            f"path_count is {path_count!r}: choose an integer from 1 to {MAX_PATH_COUNT:,}"
        )
    if not _is_integer(seed) or seed < 0:
        raise UserError(f"seed is {seed!r}: choose a non-negative integer")
    path_bytes = int(series_count) * (8 * int(horizon) + _WORKING_BYTES_PER_VALUE)
    required_bytes = path_bytes * max(int(path_count), MIN_SIMULATED_PATH_COUNT)
    if required_bytes > MAX_BYTES:
        max_path_count = MAX_BYTES // path_bytes
        fix = (
            f"lower path_count to {max_path_count:,} or less"
            if max_path_count >= MIN_SIMULATED_PATH_COUNT
            else "use fewer series or a shorter horizon"
        )
        raise UserError(
            f"{path_count:,} paths of {series_count:,} series need {required_bytes / 2**30:,.1f} "
            f"GiB of memory, over the limit of {MAX_BYTES >> 30} GiB: {fix}"
        )


def draw_paths(
    quantiles: Float[np.ndarray, "series levels horizon"],
    levels: Sequence[float],
    contexts: Float[np.ndarray, "series length"],
    floored: Bool[np.ndarray, " series"],
    path_count: int,
    seed: int,
) -> Float64[np.ndarray, "paths series horizon"]:
    """Draws joint paths whose distribution at each step is that of `quantiles`.

    Args:
        quantiles: The forecast at all of the model's levels.
        levels: Those levels.
        contexts: The preprocessed contexts on one clock, with NaN where a value is missing.
        floored: The series that cannot go below zero.
        path_count: Number of paths.
        seed: Seed of the random numbers.

    Returns:
        The paths.
    """
    series_count, _, horizon = quantiles.shape
    paths = np.empty((horizon, series_count, path_count))
    if series_count:
        sampler = make_normal_sampler(seed)
        for step, values in simulate_steps(
            quantiles, levels, contexts, floored, path_count, sampler
        ):
            paths[step - 1] = values
    return paths.T


def make_normal_sampler(seed: int) -> NormalSampler:
    """Returns a sampler that draws from one stream, seeded with `seed`."""
    rng = np.random.default_rng(seed)
    return lambda shape: rng.standard_normal(shape, np.float32)


def simulate_steps(
    quantiles: Float[np.ndarray, "series levels horizon"],
    levels: Sequence[float],
    contexts: Float[np.ndarray, "series length"],
    floored: Bool[np.ndarray, " series"],
    path_count: int,
    sampler: NormalSampler,
    steps: Collection[int] | None = None,
) -> Iterator[tuple[int, Float64[np.ndarray, "series paths"]]]:
    """Simulates the paths of `draw_paths` one step at a time, in memory that does not grow.

    Args:
        quantiles: The forecast at all of the model's levels.
        levels: Those levels.
        contexts: The preprocessed contexts on one clock, with NaN where a value is missing.
        floored: The series that cannot go below zero.
        path_count: Number of paths.
        sampler: The source of random numbers.
        steps: The steps to yield, counted from 1. By default, all.

    Yields:
        A step, and each series' value at that step in each path, in an array that is reused.
    """
    simulated_count = max(path_count, MIN_SIMULATED_PATH_COUNT)
    lowest = np.fmin.reduce(contexts, axis=1)
    floors = np.where(floored, _POSITIVE_FLOOR * np.maximum(lowest, 0), -np.inf)
    dependence = estimate_dependence(contexts, quantiles.shape[2])
    shocks = _generate_shocks(dependence, simulated_count, sampler)
    latent = np.zeros((len(contexts), simulated_count), np.float32)
    values = np.empty(latent.shape)
    for index, share in enumerate(_compute_innovation_shares(quantiles, levels).T):
        latent *= np.sqrt(1 - share)[:, None]
        shock = next(shocks)
        latent += np.multiply(shock, np.sqrt(share)[:, None], out=shock)
        if steps is None or index + 1 in steps:
            _map_ranks_to_values(latent, quantiles[..., index], levels, floors, out=values)
            yield index + 1, values[:, :path_count]


def _is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _compute_innovation_shares(
    quantiles: Float[np.ndarray, "series levels horizon"], levels: Sequence[float]
) -> Float32[np.ndarray, "series horizon"]:
    """Returns the share of each step's variance that is new at that step.

    Each step adds a shock with the first step's variance. The share is then 1/h for a random
    walk, 1 for white noise, and exact for any first-order autoregression.
    """
    is_positive = (quantiles[:, :1] > 0).all(axis=2, keepdims=True)
    # The 95% interval's width is nearly proportional to the deviation, whatever the kurtosis.
    positions = np.interp([0.025, 0.975], levels, np.arange(len(levels)))
    weights = np.maximum(1 - np.abs(positions[:, None] - np.arange(len(levels))), 0)
    ends = weights @ quantiles
    width = np.diff(np.log(ends, out=ends, where=is_positive), axis=1)[:, 0]
    ratio = np.divide(width[:, :1], width, out=np.ones_like(width), where=width > width[:, :1])
    return np.square(ratio).astype(np.float32)


def _generate_shocks(
    dependence: Dependence, path_count: int, sampler: NormalSampler
) -> Iterator[Float32[np.ndarray, "series paths"]]:
    """Yields each step's shocks, which are uncorrelated over time and have a constant variance.

    A common scale makes large shocks coincide. The market component's volatility also persists, and
    rises after it falls, so that series fall together more than they rise together.
    """
    deviation = math.sqrt(dependence.scale_variance)
    leverage, persistent_deviation = _LEVERAGE * deviation, math.sqrt(_PERSISTENT_SHARE) * deviation
    persistent = sampler((1, path_count))[0]
    past_market, past_market_variance = np.zeros(path_count, np.float32), 0.0
    shocks, term = np.empty((2, len(dependence.first_step.loadings), path_count), np.float32)
    for model in itertools.chain([dependence.first_step], itertools.repeat(dependence.later_steps)):
        np.matmul(model.loadings, sampler((model.loadings.shape[1], path_count)), out=shocks)
        if model.specific_scale.any():
            shocks += np.multiply(model.specific_scale[:, None], sampler(shocks.shape), out=term)
        betas, market_scale = model.compute_market_betas()
        market = shocks.sum(axis=0) / market_scale
        log_volatility = persistent_deviation * persistent - leverage * past_market
        # Subtracting its variance keeps the market's mean variance at 1.
        log_volatility -= persistent_deviation**2 + leverage**2 * past_market_variance
        shocks += np.outer(betas, np.expm1(log_volatility) * market, out=term)
        transient, innovation = sampler((2, path_count))
        shocks *= np.exp(deviation * math.sqrt(1 - _PERSISTENT_SHARE) * transient)
        yield shocks
        persistent = _DECAY * persistent + math.sqrt(1 - _DECAY**2) * innovation
        past_market = _DECAY * past_market + market
        past_market_variance = _DECAY**2 * past_market_variance + 1


def _map_ranks_to_values(
    latent: Float32[np.ndarray, "series paths"],
    quantiles: Float[np.ndarray, "series levels"],
    levels: Sequence[float],
    floors: Float[np.ndarray, " series"],
    out: Float64[np.ndarray, "series paths"],
) -> None:
    """Gives the path of rank k among n the quantile at level (k + 1/2) / n.

    The marginal distributions are therefore stratified, and have no sampling error.
    """
    series_count, path_count = latent.shape

    def fill_block(rows: slice) -> None:
        ordered = compute_stratified_values(
            quantiles[rows], levels, np.isfinite(floors[rows]), path_count
        )
        np.maximum(ordered, floors[rows, None], out=ordered)
        offsets = path_count * np.arange(len(ordered))[:, None]
        out[rows].reshape(-1)[(_argsort_rows(latent[rows]) + offsets).ravel()] = ordered.ravel()

    row_count = max(_BLOCK_SIZE // path_count, 1)
    blocks = [slice(start, start + row_count) for start in range(0, series_count, row_count)]
    run_in_threads(fill_block, blocks)


def _argsort_rows(values: Float32[np.ndarray, "rows paths"]) -> Int[np.ndarray, "rows paths"]:
    """Returns the sorting indices, where values within 0.4% of each other may be in any order.

    The index replaces the low bits of the mantissa, because `sort` is five times as fast as
    `argsort`.
    """
    index_bits = (values.shape[1] - 1).bit_length()
    if index_bits > _MAX_INDEX_BITS:
        return values.argsort(axis=1)
    index_mask = (1 << index_bits) - 1
    keys = values.view(np.int32) & ~index_mask
    keys |= np.arange(values.shape[1], dtype=np.int32)
    keys.view(np.float32).sort(axis=1)
    return keys & index_mask
